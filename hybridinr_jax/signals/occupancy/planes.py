"""A tail for points that keep to some planes and lines, as those of lattices, CAD models and buildings do.

Along each axis a node's children fill its lower half, its upper half or both. The networks see only nodes
nearby. Here the evidence is what the earlier nodes of the same plane, and of the same two lines in it, did.
Each piece of evidence picks a weight, and their sum is the logit.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from hybridinr_jax.kernels.coder import (
    DECODING,
    LOW,
    POSITION,
    PRECISION,
    RANGE,
    SIGMOID,
    Coder,
    Interval,
    code_bit,
)
from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.kernels.program import LOGIT_LIMIT

LOWER, UPPER, BOTH = 1, 2, 3
_UPPER_CHILDREN = np.array([0xF0, 0xCC, 0xAA])
_FRACTION = 12  # bits of a weight, below a logit's
_SETTLED = 1023  # uses, after which a weight keeps its pace
_RATE, _HEAVIEST = 5, 1 << 24
_SPREAD = 0x9E3779B1
# Where each kind of evidence has its weights, among those of one question about one axis.
_PLANE, _CROWDS, _LINES, _SHAPE, _QUESTION = 0, 1024, 8192, 9216, 10240
_CHILDREN = 6 * _QUESTION
_SYMBOLS = 14  # at most, for a node


def code(cells: np.ndarray, codes: np.ndarray, coder: Coder) -> None:
    """Code the uint8 `codes` of one scale's nodes, which a decoder passes as zeros."""
    size = 2 << len(cells).bit_length()
    crowds = np.array([_crowds(np.bincount(axis & (size - 1), minlength=size)) for axis in cells.T])
    weights = np.zeros((_CHILDREN + 64 * 256, 2), np.int32)
    planes, lines = np.zeros((3, size), np.uint16), np.zeros((3, 2, size), np.uint8)
    coder.reserve(_SYMBOLS * len(codes))
    _code(cells, codes, crowds, planes, lines, weights, coder.state, coder.buffer)


def _crowds(counts: np.ndarray) -> np.ndarray:
    """From 0 to 2: how full each plane is, against the two beside it."""
    beside = np.roll(counts, 1) + np.roll(counts, -1)
    return (4 * counts > beside).view(np.uint8) + (counts > beside + 2)


@inlined
def _weighed(
    bit: int,
    weights: np.ndarray,
    rows: tuple[int, ...],
    interval: Interval,
    buffer: np.ndarray,
    decoding: int,
) -> tuple[int, Interval]:
    """Code a bit by the sum of some weights, and move each towards it. One that is much used moves less."""
    total = 0
    for row in rows:
        total += weights[np.uint64(row), 0]
    chance = np.int64(
        SIGMOID[np.uint64(min(max(total >> _FRACTION, -LOGIT_LIMIT), LOGIT_LIMIT) + LOGIT_LIMIT)]
    )
    bit, interval = code_bit(bit, chance, interval, buffer, decoding)
    error = (bit << PRECISION) - chance
    for row in rows:
        uses = np.int64(weights[np.uint64(row), 1])
        moved = weights[np.uint64(row), 0] + ((_RATE * error) >> ((64 - leading_zeros(uses + 1)) >> 1))
        weights[np.uint64(row), 0] = min(max(moved, -_HEAVIEST), _HEAVIEST)
        weights[np.uint64(row), 1] = min(uses + 1, _SETTLED)
    return bit, interval


@compiled
def _code(
    cells: np.ndarray,
    codes: np.ndarray,
    crowds: np.ndarray,
    planes: np.ndarray,
    lines: np.ndarray,
    weights: np.ndarray,
    state: np.ndarray,
    buffer: np.ndarray,
) -> None:
    interval, decoding = (state[LOW], state[RANGE], state[POSITION]), state[DECODING]
    mask = planes.shape[1] - 1
    for node in range(len(codes)):
        code, crowd = np.int64(codes[node]), 0
        for axis in range(3):
            crowd = 3 * crowd + crowds[axis, np.uint64(cells[node, axis] & mask)]
        shape = surprises = thick = 0
        possible = 255
        for axis in range(2, -1, -1):
            own, upper = np.int64(cells[node, axis]), _UPPER_CHILDREN[axis]
            place, spread = np.uint64(own & mask), ((own * _SPREAD) >> 8) & mask
            first = np.uint64((spread + cells[node, (axis + 1) % 3]) & mask)
            second = np.uint64((spread + cells[node, (axis + 2) % 3]) & mask)
            plane, a, b = (
                np.int64(planes[axis, place]),
                np.int64(lines[axis, 0, first]),
                np.int64(lines[axis, 1, second]),
            )
            halves = BOTH
            for question in range(2):  # Does it fill both halves? If not, is it the upper one?
                at = (2 * axis + question) * _QUESTION
                rows = (
                    at + _PLANE + plane,
                    at + _CROWDS + 16 * (16 * crowd + surprises) + (plane & 15),
                    at + _LINES + 64 * a + 4 * b + (plane & 3),
                    at + _SHAPE + 16 * crowd + shape,
                )
                truth = np.int64((code & upper != 0) & ((code & ~upper != 0) | question))
                bit, interval = _weighed(truth, weights, rows, interval, buffer, decoding)
                if question:
                    halves, possible = LOWER + bit, possible & (upper if bit else ~upper)
                elif bit:
                    break
            shape, thick = 4 * shape + halves, thick + (halves == BOTH)
            surprises = 4 * surprises + (halves != plane & 3) * (1 + (halves == BOTH))
            planes[axis, place] = (4 * plane + halves) & 1023
            lines[axis, 0, first], lines[axis, 1, second] = (4 * a + halves) & 15, (4 * b + halves) & 15
        if thick > 1:  # Otherwise the halves have said it all.
            found = 1  # the bits so far, behind a leading one
            for child in range(8):
                if (possible >> child) & 1:
                    row = (_CHILDREN + 256 * shape + found,)
                    bit, interval = _weighed((code >> child) & 1, weights, row, interval, buffer, decoding)
                    found, possible = 2 * found + bit, possible ^ ((1 - bit) << child)
        codes[node] = possible
    state[LOW], state[RANGE], state[POSITION] = interval
