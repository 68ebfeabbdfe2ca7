"""What a value network reads of a block of rows, and the terms that its curves blend.

A row's record has eight fields: its cell, two guides and three columns. A column's base is the nearest
reference's value, and the networks predict the row's own value less that base.
"""

from typing import Any, NamedTuple

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.kernels.mixture import TERM_LIMIT, TERM_ONE
from hybridinr_jax.kernels.program import BLOCK, ONE, SIGNED, Input, rows_of
from hybridinr_jax.kernels.vector import LANES, aligned_zeros, clip, load, logarithm, minimum, store, where
from hybridinr_jax.signals.values.groups import GROUPS
from hybridinr_jax.signals.values.references import NONE, REFERENCES
from hybridinr_jax.signals.values.table import COLUMNS, GUIDES, Search

GUIDE, COLUMN, FIELDS = 3, 3 + GUIDES, 3 + GUIDES + COLUMNS  # where those start in a record
OWN = REFERENCES  # the row's own record follows those of its references
# A column's problem is a few numbers a row: the terms that need no network, and then these.
NUMBER, LOW, HIGH, SHIFT, SNAPS = range(REFERENCES, REFERENCES + 5)
PROBLEM = REFERENCES + 5
_OFFSETS, _REFERENCES, _GUIDES, _FIRST, _SECOND, _SETTING = range(len(GROUPS))
_KNOWN_WORDS = GROUPS["first"].words
_CHAIN = int(Search.CHAIN)
U = np.uint64


class Tile(NamedTuple):
    """All rows of some values, in the order of coding."""

    records: np.ndarray  # int32 [rows + 1, FIELDS]; the last is zeros, and is the record of turn NONE
    references: np.ndarray
    shifts: np.ndarray  # [FIELDS]: the bits by which a field's differences exceed those of a colour
    bits: np.ndarray  # [FIELDS]: of a field's largest value
    lows: np.ndarray  # [COLUMNS], the bounds of each column
    highs: np.ndarray
    columns: int
    search: int
    chained: int


class Block(NamedTuple):
    """Room for the work on BLOCK rows."""

    records: np.ndarray  # int32 [REFERENCES + 1, FIELDS, BLOCK]
    present: np.ndarray  # int32 [REFERENCES, BLOCK]
    context: np.ndarray  # int32 [words, BLOCK], packed, with the groups that are not read at its end
    starts: np.ndarray  # of each group in `context`
    read: int  # words
    problem: np.ndarray  # int32 [PROBLEM, BLOCK], of one column


def block_for(inputs: tuple[Input, ...]) -> Block:
    rows = rows_of((*inputs, *(group for group in GROUPS.values() if group not in inputs)))
    shapes = (REFERENCES + 1, FIELDS), (REFERENCES,), (sum(group.words for group in rows),), (PROBLEM,)
    records, present, context, problem = (aligned_zeros((*shape, BLOCK)) for shape in shapes)
    starts = np.array([rows[group].start for group in GROUPS.values()])
    return Block(records, present, context, starts, sum(group.words for group in inputs), problem)


@inlined
def _squashed(difference: Any, shift: int) -> Any:
    """Six steps for each doubling of its size, with its sign."""
    octaves = logarithm(minimum(abs(difference), 1 << 23) + (1 << shift)) - 256 * shift
    size = minimum((6 * octaves + 128) >> 8, SIGNED[1])
    return where(difference < 0, -size, size)


@inlined
def _level(value: Any, bits: int) -> Any:
    return clip((value << 6) >> bits, SIGNED[0], SIGNED[1])


@inlined
def _put(block: Block, word: int, i: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store(block.context, word * BLOCK + i, (a & 255) | (b & 255) << 8 | (c & 255) << 16 | d << 24)


@inlined
def _field(block: Block, k: int, field: int, i: int) -> Any:
    return load(block.records, (k * FIELDS + field) * BLOCK + i)


@inlined
def _put_differences(block: Block, word: int, i: int, field: int, origin: Any, shift: int) -> None:
    """Three words: each reference's value less `origin`."""
    for k in range(0, REFERENCES, 4):
        packed = origin & 0
        for byte in range(4):
            packed |= (_squashed(_field(block, k + byte, field, i) - origin, shift) & 255) << (8 * byte)
        store(block.context, (word + k // 4) * BLOCK + i, packed)


@inlined
def _put_steps(block: Block, word: int, i: int, field: int, shift: int) -> None:
    """Four words: the eleven steps along a chain, and twice the changes between the first six."""
    for quad in range(4):
        packed = _field(block, 0, field, i) & 0
        for byte in range(4):
            k = (4 * quad + byte) % (REFERENCES - 1)
            step = _field(block, k + 1, field, i) - _field(block, k, field, i)
            if 4 * quad + byte > k:
                step = 2 * (_field(block, k + 2, field, i) - _field(block, k + 1, field, i) - step)
            packed |= (_squashed(step, shift) & 255) << (8 * byte)
        store(block.context, (word + quad) * BLOCK + i, packed)


@inlined
def _put_summary(tile: Tile, block: Block, word: int, i: int, field: int, origin: Any) -> None:
    """One word: the level of `origin`, and how far the nearest four and all twelve lie from it."""
    near = near_size = size = origin & 0
    for k in range(REFERENCES):
        difference = _field(block, k, field, i) - origin
        size += abs(difference)
        if k < 4:
            near, near_size = near + difference, size
    shift, level = tile.shifts[field], _level(origin, tile.bits[field])
    sizes = _squashed(near_size, shift + 1), _squashed(size, shift + 2)
    _put(block, word, i, level, _squashed(near, shift + 1), sizes[0], sizes[1])


@inlined
def _put_known(tile: Tile, block: Block, word: int, field: int) -> None:
    """Six words on a field that the row has. References that resemble it here will in other fields too."""
    for i in range(0, BLOCK, LANES):
        own, shift = _field(block, OWN, field, i), tile.shifts[field]
        _put_differences(block, word, i, field, own, shift)
        _put_summary(tile, block, word + 3, i, field, own)
        for k in range(2):  # the sizes of the first eight differences
            signed = load(block.context, (word + k) * BLOCK + i)
            negative = (signed >> 7) & 0x01010101
            store(block.context, (word + 4 + k) * BLOCK + i, (signed ^ (negative * 255)) + negative)


@inlined
def _gather(tile: Tile, turn: int, block: Block, k: int, i: int) -> None:
    for field in range(FIELDS):
        block.records.flat[U((k * FIELDS + field) * BLOCK + i)] = tile.records.flat[U(turn * FIELDS + field)]


@compiled
def describe(tile: Tile, block: Block, turns: np.ndarray) -> None:
    """Fill in all that is known of these rows before their first column is coded."""
    for i in range(len(turns)):
        turn = U(turns[i])
        nearest = tile.references[turn, 0]
        nearest = len(tile.references) if nearest == NONE else nearest
        _gather(tile, turn, block, OWN, i)
        for k in range(REFERENCES):
            other = tile.references[turn, k]
            block.present[k, i] = other != NONE
            _gather(tile, nearest if other == NONE else other, block, k, i)
    starts, shift, columns = block.starts, tile.shifts[0], tile.columns
    for i in range(0, BLOCK, LANES):
        x, y, z = _field(block, OWN, 0, i), _field(block, OWN, 1, i), _field(block, OWN, 2, i)
        zero = found = x & 0
        for k in range(REFERENCES):
            present = load(block.present, k * BLOCK + i)
            a, b, c = _field(block, k, 0, i) - x, _field(block, k, 1, i) - y, _field(block, k, 2, i) - z
            a, b, c, found = 4 * a * present, 4 * b * present, 4 * c * present, found + present
            size = where(present, _squashed(abs(a) + abs(b) + abs(c), shift), 2 * ONE) - ONE
            a, b, c = _squashed(a, shift), _squashed(b, shift), _squashed(c, shift)
            _put(block, starts[_OFFSETS] + k, i, a, b, c, size)
        for column in range(COLUMNS):
            word, field = starts[_REFERENCES] + 4 * column, COLUMN + column
            base = _field(block, 0, field, i)
            _put_differences(block, word, i, field, base, tile.shifts[field])
            _put_summary(tile, block, word + 3, i, field, base)
            if tile.search == _CHAIN:  # It has no offsets, so their room is free.
                _put_steps(block, starts[_OFFSETS] + 4 * column, i, field, tile.shifts[field])
        word, bits = starts[_SETTING], tile.bits
        store(block.context, word * BLOCK + i, zero + (ONE << (8 * tile.search)))
        kind = zero + ONE * tile.chained, zero + 8 * columns, zero + 4 * min(tile.shifts[COLUMN], 15)
        _put(block, word + 1, i, kind[0], kind[1], kind[2], 2 * (REFERENCES - found))
        _put(block, word + 2, i, _level(x, bits[0]), _level(y, bits[1]), _level(z, bits[2]), (z & 1) * ONE)
        _put(block, word + 3, i, (y & 1) * ONE, (y & 2) * 8, (y & 4) * 4, (y & 8) * 2)
    for guide in range(GUIDES if starts[_GUIDES] < block.read else 0):
        _put_known(tile, block, starts[_GUIDES] + guide * _KNOWN_WORDS, GUIDE + guide)


@inlined
def rescaled(term: Any, own: int, wanted: int) -> Any:
    """A term from a field with its `own` shift, for a column with the `wanted` one."""
    up = max(wanted - own, 0)
    return clip(term >> max(own - wanted, 0), -(TERM_LIMIT >> up), TERM_LIMIT >> up) << up


@compiled
def pose(tile: Tile, block: Block, column: int) -> None:
    """Fill in a column's problem, and the context that the column before it adds."""
    field, problem = COLUMN + column, block.problem
    if column:
        _put_known(tile, block, block.starts[_FIRST + column - 1], field - 1)
    for i in range(0, BLOCK, LANES):
        base, shift = _field(block, 0, field, i), tile.shifts[field]
        for k in range(1, REFERENCES):
            origin = _field(block, k - 1, field, i) if tile.search == _CHAIN else base
            term = TERM_ONE * (_field(block, k, field, i) - origin)
            store(problem, (k - 1) * BLOCK + i, clip(term, -TERM_LIMIT, TERM_LIMIT))
        guided = TERM_ONE * (_field(block, OWN, GUIDE, i) - _field(block, 0, GUIDE, i))
        store(problem, (REFERENCES - 1) * BLOCK + i, rescaled(guided, tile.shifts[GUIDE], shift))
        store(problem, NUMBER * BLOCK + i, _field(block, OWN, field, i) - base)
        for earlier in range(COLUMN, field if tile.chained else COLUMN):
            base += _field(block, OWN, earlier, i)
        store(problem, LOW * BLOCK + i, tile.lows[column] - base)
        store(problem, HIGH * BLOCK + i, tile.highs[column] - base)
        store(problem, SHIFT * BLOCK + i, (base & 0) + shift)
        # Colours are best blended from many references, and other measurements copied from a few.
        store(problem, SNAPS * BLOCK + i, (base & 0) + (1 - tile.chained))
