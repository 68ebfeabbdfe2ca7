"""What every backend must compute, in plain NumPy, and a small program that tries every op at its limits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np

from hybridinr_jax.kernels.coder import Coder
from hybridinr_jax.kernels.program import (
    BIAS_LIMIT,
    BLOCK,
    LOGIT,
    ONE,
    SIGNED,
    UNSIGNED,
    WEIGHT_LIMIT,
    Conv,
    Earlier,
    Emit,
    Input,
    Mul,
    Op,
    Program,
    padded,
    rows_of,
)


class Backend(Protocol):
    def code(
        self, context: np.ndarray, neighbours: np.ndarray | None, codes: np.ndarray, coder: Coder
    ) -> None:
        """See `cpu.Backend.code`."""

    def machine(self) -> Any:
        """See `cpu.evaluate`."""


@dataclass(frozen=True, eq=False)
class Question:
    """Nodes to code, in the form that `Backend.code` takes."""

    context: np.ndarray
    neighbours: np.ndarray
    codes: np.ndarray

    @staticmethod
    def random(program: Program, nodes: int, seed: int = 0) -> "Question":
        """Half of the neighbours are absent and the rest are near, as on a surface."""
        rng = np.random.default_rng(seed)
        rows: list[np.ndarray] = [np.zeros((0, 4 * padded(nodes)), np.int8)]
        for group in program.inputs:
            shape = group.words, 4 * padded(nodes)
            rows.append(rng.integers(-128, 128, shape) if group.bits else _extreme(rng, *SIGNED, shape))
        near = (np.arange(nodes)[:, None] + rng.integers(-100, 100, (nodes, 27))) % nodes
        neighbours = np.where(rng.random(near.shape) < 0.5, near, nodes).astype(np.uint32)
        context = np.concatenate(rows).astype(np.int8).view(np.int32)
        return Question(context, neighbours, rng.integers(1, 256, nodes, np.uint8))

    def encode(self, backend: Backend) -> bytes:
        coder = Coder()
        backend.code(self.context, self.neighbours, self.codes.copy(), coder)
        return coder.finish()

    def decode(self, backend: Backend, payload: bytes) -> np.ndarray:
        codes = np.zeros_like(self.codes)
        backend.code(self.context, self.neighbours, codes, Coder(payload))
        return codes

    def is_answered(self, backend: Backend, answer: bytes) -> bool:
        return self.encode(backend) == answer and np.array_equal(self.decode(backend, answer), self.codes)

    def logits(self, backend: Backend, emits: int) -> np.ndarray:
        """Of the first block of rows, from a backend whose `machine` is a function."""
        machine = backend.machine()
        return np.concatenate([machine(emit, self.context[:, :BLOCK]) for emit in range(emits)])


def gives_right_logits(backend: Backend, program: Program) -> bool:
    """For a program that codes values. The known answer has only one logit a symbol, and these have many."""
    question, emits = Question.random(program, BLOCK), len(program.emits)
    return np.array_equal(question.logits(backend, emits), question.logits(Definition(program), emits))


@dataclass(frozen=True)
class Definition:
    """A backend that spells each op out. It is far too slow for anything but checks."""

    program: Program

    def code(
        self, context: np.ndarray, neighbours: np.ndarray | None, codes: np.ndarray, coder: Coder
    ) -> None:
        for child, logits in enumerate(self._emits(context, neighbours, codes)):
            coder.code(logits[0], codes, child)

    def machine(self) -> Callable[[int, np.ndarray], np.ndarray]:
        return lambda emit, context: list(self._emits(context, None, np.zeros(BLOCK, np.uint8)))[emit]

    def _emits(
        self, context: np.ndarray, neighbours: np.ndarray | None, codes: np.ndarray
    ) -> Iterator[np.ndarray]:
        values: dict[int, np.ndarray] = {}
        rows = rows_of(self.program.inputs)
        for number, op in enumerate(self.program.ops):
            match op:
                case Input():
                    x: np.ndarray = np.ascontiguousarray(context[rows[op], : len(codes)].T).view(np.int8)
                    x = ONE * np.unpackbits(x.view(np.uint8), axis=1, bitorder="little") if op.bits else x
                    values[number] = x[:, : op.width].astype(np.int64)
                case Earlier():
                    values[number] = ONE * (codes[:, None] >> np.arange(8) & 1) * (np.arange(8) < op.child)
                case Mul():
                    product = values[op.sources[0]] * values[op.sources[1]]
                    values[number] = ((product + ONE // 2) // ONE).clip(*op.bounds)
                case Conv():
                    x = np.hstack([values[source] for source in op.sources])
                    if op.taps > 1:
                        x = np.vstack([x, 0 * x[:1]])[neighbours].reshape(len(x), -1)
                    weight, bias = (tensor.astype(np.int64) for tensor in self.program.parameters(op))
                    values[number] = (x @ weight + ONE * bias + (1 << op.shift - 1) >> op.shift).clip(
                        *op.bounds
                    )
                case Emit():
                    yield values[op.sources[0]].T


def _extreme(rng: np.random.Generator, low: int, high: int, shape: tuple[int, ...]) -> np.ndarray:
    """Half of the numbers lie at a limit."""
    return rng.integers(low - (high - low) // 2, high + (high - low) // 2, shape).clip(low, high)


def extreme_program(seed: int = 0) -> Program:
    """Odd widths, both signs, and shifts that let some values reach their bounds and leave most within."""
    rng = np.random.default_rng(seed)
    ops: list[Op] = []
    tensors = {}

    def add(op: Op) -> int:
        ops.append(op)
        return len(ops) - 1

    def conv(sources: tuple[int, ...], taps: int, width: int, shift: int, bounds: tuple[int, int]) -> int:
        weight, bias, inputs = (
            f"{len(ops)}/weight",
            f"{len(ops)}/bias",
            taps * sum(ops[s].width for s in sources),
        )
        tensors[weight] = _extreme(rng, -WEIGHT_LIMIT, WEIGHT_LIMIT, (inputs, width + 1)).astype(np.int16)
        tensors[bias] = _extreme(rng, -BIAS_LIMIT, BIAS_LIMIT, (width + 1,)).astype(np.int16)
        return add(Conv(sources, weight, bias, taps, 1, width, shift, bounds))

    bits, numbers = add(Input("bits", 37, bits=True)), add(Input("numbers", 7, bits=False))
    unsigned = conv((bits, numbers), 1, 35, 7, UNSIGNED)
    signed = conv((unsigned, numbers), 27, 5, 12, SIGNED)
    for child in range(8):
        earlier = add(Earlier(child))
        if child in (2, 5):
            gate = conv((signed, earlier), 27 if child == 2 else 1, 5, 10, UNSIGNED)
            signed = add(Mul((gate, signed), 5, SIGNED if child == 2 else UNSIGNED))
        add(Emit((conv((unsigned, signed, earlier), 1, 1, 7, LOGIT),)))
    return Program(tuple(ops), tensors)


@cache
def known_answer() -> tuple[Program, Question, bytes]:
    program = extreme_program()
    question = Question.random(program, 70)
    return program, question, question.encode(Definition(program))
