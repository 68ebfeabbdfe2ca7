"""The reference backend: an integer program under jit, on whichever device JAX has.

The program is cut after each `Emit`. Values that a later segment reads stay on the device, and only logits
and coded bits cross to and from the host. Weights are arguments, so a new enhancement compiles nothing.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hybridinr_jax.kernels import PLACE
from hybridinr_jax.kernels.coder import Coder
from hybridinr_jax.kernels.hashing import bucket, neighbours_in_patches
from hybridinr_jax.kernels.jit import keep_compiled_code
from hybridinr_jax.kernels.program import (
    LOGIT,
    ONE,
    Conv,
    Earlier,
    Emit,
    Input,
    Mul,
    Op,
    Program,
    rows_of,
    sources_of,
)
from hybridinr_jax.kernels.sparse_conv import TAPS, gather

BATCHED_BELOW = 1 << 14  # nodes; smaller stages of different frames share their calls to the device
GATHERED_ROWS = 1 << 15  # bounds the memory of a 27-fold copy

Values = dict[int, jax.Array]  # [nodes, width], by the number of the op that made each
Parameters = dict[int, Any]  # by op, in the form that `Layers.parameters` gave them


def unpack(group: Input, words: jax.Array) -> jax.Array:
    """Packed context, int32 [nodes, words], as int8 [nodes, width]."""
    values = jax.lax.bitcast_convert_type(words, jnp.int8)
    if group.bits:
        values = (values[..., None] >> jnp.arange(8, dtype=jnp.int8) & 1) * jnp.int8(ONE)
    return values.reshape(len(words), -1)[:, : group.width]


def finish(op: Conv | Mul, sums: jax.Array) -> jax.Array:
    """An op's value from its int32 sums, bias included."""
    shift = op.shift if isinstance(op, Conv) else ONE.bit_length() - 1
    rounded = jnp.clip((sums + (1 << shift - 1)) >> shift, *op.bounds)
    return rounded if op.bounds == LOGIT else rounded.astype(jnp.int8)


def multiply(op: Mul, values: Values) -> jax.Array:
    a, b = (values[source].astype(jnp.int32) for source in op.sources)
    return finish(op, a * b)


def widened(array: Any, *widths: int) -> Any:
    """A NumPy or JAX array with zeros added to its last axes, up to these sizes."""
    spare = [(0, width - size) for width, size in zip(widths, array.shape[-len(widths) :], strict=True)]
    pad = np.pad if isinstance(array, np.ndarray) else jnp.pad
    return pad(array, [(0, 0)] * (array.ndim - len(widths)) + spare)


@dataclass(frozen=True)
class Layers:
    """How `Conv` and `Mul` are computed. Pallas replaces this, and nothing else of the backend."""

    def parameters(self, program: Program, op: Conv) -> Any:
        weight, bias = program.parameters(op)
        shape = -(-len(weight) // 32) * 32, -(-op.width // 4) * 4  # as a GPU's int8 products need them
        return widened(weight.astype(np.int8), *shape), ONE * bias.astype(np.int32)

    def run(
        self,
        ops: dict[int, Conv | Mul],
        wanted: set[int],
        values: Values,
        parameters: Parameters,
        neighbours: Any,
    ) -> Values:
        """At least the `wanted` values among those of `ops`."""
        values = dict(values)
        for number, op in ops.items():
            if isinstance(op, Mul):
                values[number] = multiply(op, values)
            else:
                x = jnp.concatenate([values[source] for source in op.sources], axis=1)
                weight, bias = parameters[number]
                values[number] = _conv(op, x, weight, bias, neighbours)
        return values


def _conv(op: Conv, x: jax.Array, weight: jax.Array, bias: jax.Array, neighbours: jax.Array) -> jax.Array:
    def layer(rows: jax.Array) -> jax.Array:
        sums = jnp.dot(widened(rows, len(weight)), weight, preferred_element_type=jnp.int32)
        return finish(op, sums[:, : op.width] + bias)

    if op.taps == 1:
        return layer(x)
    parts = neighbours.reshape(-1, min(len(x), GATHERED_ROWS), TAPS)
    return jax.lax.map(lambda part: layer(gather(x, part)), parts).reshape(len(x), op.width)


@lru_cache(maxsize=16)
def segments(ops: tuple[Op, ...], inputs: tuple[Input, ...], layers: Layers) -> list[tuple[range, Callable]]:
    """For each `Emit`: the numbers of its ops, and `_segment` for them under jit."""
    ends = [number + 1 for number, op in enumerate(ops) if isinstance(op, Emit)]
    spans = [range(*pair) for pair in pairwise([0, *ends])]
    return [(span, jax.jit(partial(_segment, ops, rows_of(inputs), layers, span))) for span in spans]


def parameters_of(program: Program, span: range, layers: Layers) -> Parameters:
    return {n: layers.parameters(program, op) for n in span if isinstance(op := program.ops[n], Conv)}


def _segment(
    ops: tuple[Op, ...],
    rows: dict[Input, slice],
    layers: Layers,
    span: range,
    parameters: Parameters,
    earlier: Values,
    context: jax.Array,
    neighbours: jax.Array | None,
    codes: jax.Array,
) -> tuple[jax.Array, Values]:
    """One emit's logits, int16 [width, nodes], and the new values that later segments need."""
    values, computed = dict(earlier), {}
    for number in span:
        match op := ops[number]:
            case Input():
                values[number] = unpack(op, context[rows[op]].T)
            case Earlier():
                bits = (codes & np.uint8((1 << op.child) - 1))[:, None] >> jnp.arange(8, dtype=jnp.uint8) & 1
                values[number] = bits.astype(jnp.int8) * ONE
            case Conv() | Mul():
                computed[number] = op
    wanted = _read_from(ops, span[-1])
    values |= layers.run(computed, wanted, values, parameters, neighbours)
    logits = values[sources_of(ops[span[-1]])[0]].T.astype(jnp.int16)
    return logits, {number: values[number] for number in _read_from(ops, span.stop).intersection(span)}


def _read_from(ops: tuple[Op, ...], first: int) -> set[int]:
    return {source for op in ops[first:] for source in sources_of(op)}


@dataclass(frozen=True)
class Stage:
    """The arguments of one call to `Backend.code`."""

    context: np.ndarray
    neighbours: np.ndarray | None
    codes: np.ndarray
    coder: Coder
    done: Future[None] = field(default_factory=Future)


class Backend:
    def __init__(self, program: Program, layers: Layers = Layers()) -> None:
        keep_compiled_code()
        self.reads_neighbours, self.segments = program.reads_neighbours, []
        for span, segment in segments(program.ops, program.inputs, layers):
            own = jax.device_put(parameters_of(program, span, layers))
            self.segments.append((partial(segment, own), _read_from(program.ops, span.stop)))
        self.waiting: deque[Stage] = deque()
        self.turn = threading.Lock()

    def code(
        self, context: np.ndarray, neighbours: np.ndarray | None, codes: np.ndarray, coder: Coder
    ) -> None:
        """As `cpu.Backend.code`. Small stages that arrive while another is being coded then go together.

        In place of their neighbours it takes the nodes' cells, uint32 [n, 3], and hashes them on the device.
        """
        stage = Stage(context, neighbours, codes, coder)
        if len(codes) >= BATCHED_BELOW:
            return self.code_together([stage])
        self.waiting.append(stage)
        with self.turn:
            if not stage.done.done():
                batch = [self.waiting.popleft() for _ in range(len(self.waiting))]
                try:
                    self.code_together(batch)
                except BaseException as error:
                    for member in batch:
                        member.done.set_exception(error)
                    raise
                for member in batch:
                    member.done.set_result(None)
        return stage.done.result()

    def code_together(self, stages: list[Stage]) -> None:
        """Lay the stages' nodes end to end. No node sees another stage's, so the bytes are as if alone."""
        *starts, count = accumulate((len(stage.codes) for stage in stages), initial=0)
        size = bucket(count)
        context = widened(np.concatenate([s.context[:, : len(s.codes)] for s in stages], axis=1), size)
        context = jax.device_put(context)
        neighbours = _joined_neighbours(stages, starts, size) if self.reads_neighbours else None

        def logits_by_child() -> Any:
            values: Values = {}
            for segment, needed in self.segments:
                codes = widened(np.concatenate([stage.codes for stage in stages]), size)
                logits, made = segment(values, context, neighbours, codes)
                logits.copy_to_host_async()
                values = {number: value for number, value in (values | made).items() if number in needed}
                yield logits

        # An encoder knows every bit, so the device can run ahead of the coder.
        decoding = any(stage.coder.decoding for stage in stages)
        for child, logits in enumerate(logits_by_child() if decoding else list(logits_by_child())):
            for stage, own in zip(stages, np.split(np.asarray(logits)[0], starts[1:]), strict=True):
                stage.coder.code(own, stage.codes, child)

    def machine(self) -> Callable[[int, np.ndarray], jax.Array]:
        """What `cpu.evaluate` runs."""
        values: Values = {}

        def logits_of(emit: int, context: np.ndarray) -> jax.Array:
            segment, _ = self.segments[emit]
            logits, made = segment(values if emit else {}, context, None, None)
            if not emit:
                values.clear()
            values.update(made)
            return logits

        return logits_of


def _joined_neighbours(stages: list[Stage], starts: list[int], size: int) -> jax.Array:
    """One kernel map on the device, from the stages that gave their cells and those that gave a map."""
    places, given = np.zeros((size, PLACE), np.uint32), None
    for patch, (stage, start) in enumerate(zip(stages, starts, strict=True), 1):
        assert stage.neighbours is not None
        own, count = stage.neighbours.view(np.int32), len(stage.codes)
        rows = slice(start, start + count)
        if own.shape[1] == TAPS:
            given = np.full((size, TAPS), size, np.int32) if given is None else given
            np.add(own, start, out=given[rows], where=own < count)
        else:
            places[rows, :3], places[rows, 3] = stage.neighbours, patch
    if given is None:
        return neighbours_in_patches(places)
    return jnp.minimum(given, neighbours_in_patches(places)) if places.any() else jax.device_put(given)
