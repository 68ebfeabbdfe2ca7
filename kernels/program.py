"""The integer program: what a trained model becomes, and all that a backend knows of it.

A program is a straight list of ops. Op `i` writes value `i`, a small integer for each node and channel,
and reads earlier values only. `Emit` ops hand logits to the coder: one op for each of a node's eight
children, or for each column of a row of values.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

ONE = 16  # the activation that stands for 1.0
WEIGHT_ONE = 128  # the weight or bias that stands for 1.0
LOGIT_ONE = 64  # the logit that stands for one nat
WEIGHT_LIMIT = 127
BIAS_LIMIT = 2047
LOGIT_LIMIT = 767
# Activations span seven bits, so that no vector instruction that multiplies bytes can saturate.
UNSIGNED, SIGNED, LOGIT = (0, 127), (-64, 63), (-LOGIT_LIMIT, LOGIT_LIMIT)
CURVE_LOGITS, MOST_CURVES = 16, 4  # of the mixture that describes a number; see mixture.py
BLOCK = 64  # arrays of nodes are padded to a multiple of this

MAX_OPS = 4096
MAX_WIDTH = 1024
MAX_FAN_IN = 1 << 15  # keeps every sum within 32 bits
MAX_MULTIPLY_ADDS = 1 << 24  # for one node


@dataclass(frozen=True)
class Input:
    """A named group of context. Packed, it is one bit (0 or ONE) or one signed byte a channel."""

    name: str
    width: int
    bits: bool

    @property
    def words(self) -> int:
        return -(-self.width // (32 if self.bits else 4))

    @property
    def bounds(self) -> tuple[int, int]:
        return UNSIGNED if self.bits else SIGNED


@dataclass(frozen=True)
class Earlier:
    """Eight channels: ONE for each occupied child before `child`, and zero elsewhere."""

    child: int
    width = 8
    bounds = UNSIGNED


@dataclass(frozen=True)
class Conv:
    """`clip((x @ weight + ONE * bias + half) >> shift)`, for `width` columns starting at `column`.

    `x` is the sources side by side. With 27 taps it is that row for each of the node's 3³ neighbours in
    turn, and zero where there is none.
    """

    sources: tuple[int, ...]
    weight: str
    bias: str
    taps: int
    column: int
    width: int
    shift: int
    bounds: tuple[int, int]


@dataclass(frozen=True)
class Mul:
    """`clip((a * b + ONE / 2) // ONE)`, channel by channel."""

    sources: tuple[int, int]
    width: int
    bounds: tuple[int, int]


@dataclass(frozen=True)
class Emit:
    """Code the next symbol of each node with the logits in `sources[0]`."""

    sources: tuple[int]
    width = 0
    bounds = UNSIGNED


Op = Input | Earlier | Conv | Mul | Emit


def sources_of(op: Op) -> tuple[int, ...]:
    return () if isinstance(op, Input | Earlier) else op.sources


def limit_of(tensor: np.ndarray) -> int:
    return WEIGHT_LIMIT if tensor.ndim == 2 else BIAS_LIMIT


def as_floats(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: tensor.astype(np.float32) / WEIGHT_ONE for name, tensor in tensors.items()}


def padded(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


@dataclass(frozen=True, eq=False)
class Program:
    """Ops and their tensors: int16 weights [taps * inputs, columns] and biases [columns].

    Making one checks it, so a backend may index by it freely. A fault raises ValueError.
    """

    ops: tuple[Op, ...]
    tensors: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        _require(len(self.ops) <= MAX_OPS, f"more than {MAX_OPS} ops")
        for name, tensor in self.tensors.items():
            fits = tensor.dtype == np.int16 and (abs(tensor.astype(np.int32)) <= limit_of(tensor)).all()
            _require(fits, f"tensor {name!r} is out of range")
        emitted = 0
        for index, op in enumerate(self.ops):
            _require(all(0 <= source < index for source in sources_of(op)), "an op reads a later value")
            sources = [self.ops[source] for source in sources_of(op)]
            if isinstance(op, Emit):
                _require([source.bounds for source in sources] == [LOGIT], "only logits can be coded")
                emitted += 1
                continue
            _require(0 < op.width <= MAX_WIDTH, f"a width is not within 1 to {MAX_WIDTH}")
            _require(all(s.width and s.bounds != LOGIT for s in sources), "logits can only be coded")
            if isinstance(op, Earlier):
                _require(0 <= op.child <= emitted, "a bit is read before it is coded")
            elif isinstance(op, Mul):
                _require([s.width for s in sources] == [op.width] * 2, "factors differ in width")
                _require(op.bounds in (UNSIGNED, SIGNED), "unknown bounds")
            elif isinstance(op, Conv):
                self._check(op)
        _require(emitted and isinstance(self.ops[-1], Emit), "it does not end by coding a symbol")
        _require(self.multiply_adds <= MAX_MULTIPLY_ADDS, f"over {MAX_MULTIPLY_ADDS} multiply-adds a node")

    def _check(self, op: Conv) -> None:
        _require(op.taps in (1, 27) and 1 <= op.shift <= 15, "unknown taps or shift")
        _require(op.bounds in (UNSIGNED, SIGNED, LOGIT), "unknown bounds")
        _require(op.weight in self.tensors and op.bias in self.tensors, "a tensor is missing")
        _require(0 < self.fan_in(op) <= MAX_FAN_IN, f"a layer's inputs are not within 1 to {MAX_FAN_IN}")
        weight, bias = self.tensors[op.weight], self.tensors[op.bias]
        _require(bias.ndim == 1 and weight.shape == (self.fan_in(op), len(bias)), "a shape is wrong")
        _require(0 <= op.column <= len(bias) - op.width, "a layer's columns are out of range")

    def fan_in(self, op: Conv) -> int:
        return op.taps * sum(self.ops[source].width for source in op.sources)

    def parameters(self, op: Conv) -> tuple[np.ndarray, np.ndarray]:
        """The weight [fan-in, width] and bias [width] that `op` uses."""
        columns = slice(op.column, op.column + op.width)
        return self.tensors[op.weight][:, columns], self.tensors[op.bias][columns]

    @property
    def multiply_adds(self) -> int:
        return sum(self.fan_in(op) * op.width for op in self.ops if isinstance(op, Conv))

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        """The groups of context that it reads, in the order in which they are packed."""
        return tuple(sorted({op for op in self.ops if isinstance(op, Input)}, key=lambda op: op.name))

    @cached_property
    def emits(self) -> tuple[int, ...]:
        """How many logits each `Emit` hands over."""
        return tuple(self.ops[op.sources[0]].width for op in self.ops if isinstance(op, Emit))

    @cached_property
    def reads_neighbours(self) -> bool:
        return any(isinstance(op, Conv) and op.taps > 1 for op in self.ops)


def rows_of(inputs: tuple[Input, ...]) -> dict[Input, slice]:
    """Where each group lies in packed context, an int32 array [words, nodes]."""
    ends = accumulate(group.words for group in inputs)
    return {group: slice(end - group.words, end) for group, end in zip(inputs, ends, strict=True)}


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
