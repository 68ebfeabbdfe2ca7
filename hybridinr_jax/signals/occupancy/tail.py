"""The tail: an octree's finest scales, where they are left to a few adaptive counters and not the networks.

Once points are alone in their nodes, the bits left are often noise, which no network predicts. Or they put
the points on a lattice, as marching cubes does: then nodes that share a coordinate choose the same half.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from hybridinr_jax.kernels.coder import DECODING, LOW, POSITION, PRECISION, RANGE, Coder, Interval, code_bit
from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.signals.occupancy import planes
from hybridinr_jax.signals.occupancy.octree import CHILD_COUNT

REMEMBERED = 5  # bits of history for each coordinate of each axis
SLOWEST = 10  # a counter moves by at least one part in two to this power
_CHANCE_BITS = 24
_HISTORIES = 2 << REMEMBERED
_BYTES = 3 * _HISTORIES  # where the counters for a whole byte start; the first says whether it has one child
_SYMBOLS = 9  # at most, for a node


def code(cells: np.ndarray, codes: np.ndarray, coder: Coder, by_planes: int = 0) -> None:
    """Code the uint8 `codes` of one scale's nodes, which a decoder passes as zeros."""
    if by_planes:
        return planes.code(cells, codes, coder)
    counters = np.zeros((_BYTES + 256, 2), np.int32)
    counters[:] = 1 << _CHANCE_BITS - 1, 4
    histories = np.ones((3, 1 << len(cells).bit_length() + 2), np.uint8)
    coder.reserve(_SYMBOLS * len(codes))
    _code(cells, codes, counters, histories, coder.state, coder.buffer)


def bits(cells: np.ndarray, codes: np.ndarray, by_planes: int = 0) -> int:
    """What one scale would take."""
    coder = Coder()
    code(cells, codes.copy(), coder, by_planes)
    return 8 * len(coder.finish())


@inlined
def _counted(
    bit: int, counters: np.ndarray, which: int, interval: Interval, buffer: np.ndarray, decoding: int
) -> tuple[int, Interval]:
    """Code a bit with a counter's chance, and move the counter towards it."""
    chance, uses = np.int64(counters[np.uint64(which), 0]), np.int64(counters[np.uint64(which), 1])
    bit, interval = code_bit(bit, chance >> _CHANCE_BITS - PRECISION | 1, interval, buffer, decoding)
    counters[np.uint64(which), 0] = chance + (
        (bit << _CHANCE_BITS) - bit - chance >> 63 - leading_zeros(uses)
    )
    counters[np.uint64(which), 1] = min(uses + 1, 1 << SLOWEST)
    return bit, interval


@compiled
def _code(
    cells: np.ndarray,
    codes: np.ndarray,
    counters: np.ndarray,
    histories: np.ndarray,
    state: np.ndarray,
    buffer: np.ndarray,
) -> None:
    interval, decoding = (state[LOW], state[RANGE], state[POSITION]), state[DECODING]
    mask = histories.shape[1] - 1
    for node in range(len(codes)):
        code = np.int64(codes[node])
        single, interval = _counted(
            np.int64(CHILD_COUNT[codes[node]] == 1), counters, _BYTES, interval, buffer, decoding
        )
        found = 1  # the bits so far, behind a leading one
        if single:
            child = trailing_zeros(code | 256)
            for axis in range(3):
                place = np.uint64(cells[node, axis] & mask)
                history = np.int64(histories[axis, place])
                bit, interval = _counted(
                    child >> 2 - axis & 1, counters, axis * _HISTORIES + history, interval, buffer, decoding
                )
                history, found = 2 * history + bit, 2 * found + bit
                # A history's bits follow a leading one, which stays put once it is full.
                histories[axis, place] = history & _HISTORIES - 1 | (history >> 1) & _HISTORIES // 2
            codes[node] = 1 << (found & 7)
        else:
            for j in range(8):
                bit, interval = _counted(
                    code >> 7 - j & 1, counters, _BYTES + found, interval, buffer, decoding
                )
                found = 2 * found + bit
            codes[node] = found & 255
    state[LOW], state[RANGE], state[POSITION] = interval
