"""Lay a program out for the CPU: where each value lives, and its weights in the order they are read.

A value is stored by blocks of BLOCK nodes. A block is a run of words for each four channels, with one
32-bit word a node, and signed values are raised by 64. Ops are cut into passes; a pass takes each block
through all its ops while it is in the cache. Only values that a later pass reads are kept for every block.
"""

from dataclasses import dataclass
from itertools import count

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.kernels.program import (
    BLOCK,
    LOGIT,
    ONE,
    UNSIGNED,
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
from hybridinr_jax.kernels.vector import HALVES

BITS, BYTES, EARLIER, GATHER, CONV, MUL, EMIT = range(7)
STEP = np.dtype(
    [
        (field, np.int64)
        for field in (
            "kind",
            "value",
            "first_source",
            "last_source",
            "data",
            "shift",
            "low",
            "high",
            "first_run",
        )
    ]
)
# A value starts at word `fixed + blocks * per_block`, and moves on by `stride` words with each block.
PLACE = np.dtype([(field, np.int64) for field in ("fixed", "per_block", "stride", "words", "zero")])


@dataclass(frozen=True, eq=False)
class Plan:
    passes: np.ndarray  # where each starts in `steps`, and the end
    steps: np.ndarray
    places: np.ndarray
    sources: np.ndarray  # numbers of values
    weights: np.ndarray  # int32; for each four outputs, their biases, then their weights by word of input
    runs: np.ndarray  # for each four outputs, the word of input after each run of `dot`; see vector.py
    fixed: int  # words of memory, in all
    per_block: int


def plan(program: Program) -> Plan:
    sources: list[int] = []
    runs: list[int] = []
    steps, weights, passes = [], [np.zeros(0, np.int32)], [0]
    shapes = [(_words(op), 64 * (op.bounds[0] == -64)) for op in program.ops]
    made_in, read_in = {}, {}
    rows, children, filled = rows_of(program.inputs), count(), 0

    def add(kind: int, value: int, reads: tuple[int, ...], data: int = 0, *rounding: int) -> None:
        reading = len(sources), len(sources) + len(reads)
        steps.append((kind, value, *reading, data, *(rounding or (0, 0, 0)), len(runs)))
        sources.extend(reads)
        made_in[value] = read_in[value] = len(passes)
        read_in.update(dict.fromkeys(reads, len(passes)))

    for value, op in enumerate(program.ops):
        reads = sources_of(op)
        match op:
            case Input():
                add(BITS if op.bits else BYTES, value, (), rows[op].start)
            case Earlier():
                add(EARLIER, value, (), (1 << op.child) - 1)
            case Mul():
                add(MUL, value, reads, 0, 4, *op.bounds)
            case Emit():
                add(EMIT, value, reads, next(children))
                passes.append(len(steps))  # the coder takes all nodes' bits for one child before the next
            case Conv():
                if op.taps > 1:
                    if any(made_in[read] == len(passes) for read in reads):
                        passes.append(len(steps))  # neighbours lie in any block
                    shapes.append((op.taps * sum(shapes[read][0] for read in reads), 0))
                    add(GATHER, len(shapes) - 1, reads)
                add(CONV, value, (len(shapes) - 1,) if op.taps > 1 else reads, filled, op.shift, *op.bounds)
                weights.append(_packed(program, op, [shapes[read][1] for read in reads]))
                filled += len(weights[-1])
                runs += _runs(program, op, weights[-1])
    places, fixed, per_block = _place(shapes, made_in, read_in)
    return Plan(
        np.array(passes),
        np.array(steps, STEP),
        places,
        np.array(sources),
        np.concatenate(weights),
        np.array(runs, np.uint32),
        fixed,
        per_block,
    )


def _words(op: Op) -> int:
    """Four channels share a word, but a logit has one of its own."""
    return -(-op.width // 4) * (4 if op.bounds == LOGIT else 1)


def _place(
    shapes: list[tuple[int, int]], made_in: dict[int, int], read_in: dict[int, int]
) -> tuple[np.ndarray, int, int]:
    """Passes share the same scratch words, and a kept value takes over the room of one that is done with."""
    places = np.zeros(len(shapes), PLACE)
    scratch = dict.fromkeys(made_in.values(), 0)
    rooms: dict[int, int] = {}  # start: the value that is there
    end = 0
    for value, made in made_in.items():
        words, zero = shapes[value]
        size = words * BLOCK
        if read_in[value] == made:
            places[value] = scratch[made], 0, 0, words, zero
            scratch[made] += size
            continue
        start = next(
            (at for at, last in rooms.items() if read_in[last] < made and shapes[last][0] == words), end
        )
        rooms[start], end = value, max(end, start + size)
        places[value] = 0, start, size, words, zero
    fixed = max(scratch.values())
    places["fixed"][places["stride"] > 0] = fixed
    return places, fixed, end


def _packed(program: Program, op: Conv, zeros: list[int]) -> np.ndarray:
    weight, bias = program.parameters(op)
    widths = [program.ops[source].width for source in op.sources] * op.taps
    parts = np.split(weight.astype(np.int32), np.cumsum(widths)[:-1])
    offset = ONE * bias.astype(np.int32) + (1 << op.shift - 1)
    offset -= sum(zero * part.sum(axis=0) for zero, part in zip(zeros * op.taps, parts, strict=True))
    if op.bounds != LOGIT:
        offset -= op.bounds[0] << op.shift
    spare = -op.width % 4
    matrix = np.concatenate([np.pad(part, ((0, -len(part) % 4), (0, spare))) for part in parts]).astype(
        np.int8
    )
    words = np.ascontiguousarray(matrix.T).view(np.int32)  # [outputs, words of input]
    table = np.column_stack([np.pad(offset, (0, spare)), words])
    return table.reshape(-1, 4, table.shape[1]).transpose(0, 2, 1).ravel()


def _runs(program: Program, op: Conv, packed: np.ndarray) -> list[int]:
    """Cut the words of input into runs whose sums fit 16 bits whatever the input, if `dot` needs that."""
    sources = [program.ops[source] for source in op.sources] * op.taps
    is_bits = [
        isinstance(source, Earlier) or (isinstance(source, Input) and source.bits) for source in sources
    ]
    tops = np.repeat(np.where(is_bits, ONE, UNSIGNED[1]), [_words(source) for source in sources])
    pairs = packed.view(np.int8).reshape(-1, 1 + len(tops), 8, 2)[:, 1:].copy()
    return _cut(pairs, tops) if HALVES else [len(tops)] * len(pairs)


@compiled
def _cut(pairs: np.ndarray, tops: np.ndarray) -> list[int]:
    ends, reach, own = [], np.zeros(16, np.int64), np.zeros(16, np.int64)  # upwards and downwards for 8 sums
    for quad in range(len(pairs)):
        reach[:] = 0
        for word in range(len(tops)):
            fits = True
            for k in range(16):
                a, b = pairs[quad, word, k >> 1, 0], pairs[quad, word, k >> 1, 1]
                sign = 1 - 2 * (k & 1)
                own[k] = tops[word] * (max(sign * a, 0) + max(sign * b, 0))
                fits &= reach[k] + own[k] < 1 << 15
            if not fits:
                ends.append(word)
            for k in range(16):
                reach[k] = reach[k] * fits + own[k]
        ends.append(len(tops))
    return ends
