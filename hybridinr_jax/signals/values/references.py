"""The rounds in which rows are coded, and each row's references: rows of earlier rounds, nearest first.

Every row has a time. On a lattice that is its wavefront, `4x + 2y + z`, which no two touching cells share,
so each sees half of its neighbours. In a list it is the row's number. Time is then folded, so that distant
parts of the tile advance together and a round has enough rows to fill a block.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.kernels.vector import LANES, load, minimum, store, where
from hybridinr_jax.signals.occupancy.octree import morton_order
from hybridinr_jax.signals.values.table import Search, Surroundings

REFERENCES = 12
ROUND_ROWS, FEWEST_ROUNDS = 60, 256
NONE = -1
_FRONT = np.array([4, 2, 1])
_SLOTS, _ROW_BITS, _KEY_MASK = 1 << 17, 21, (1 << 42) - 1
_STRIDES = np.array([(1 << 30) + 98939, (1 << 17) + 74691, 1])  # Their low bits spread a surface well.
_WINDOW, _CANDIDATES, _REACH = 32, 64, 3300
_FAR = (1 << 31) - _CANDIDATES
_LANE = np.arange(LANES, dtype=np.int32)
U = np.uint64
S: Any = np.int64


def _earlier(steps: Any, reach: int) -> list[tuple[int, ...]]:
    """Those steps that lead to an earlier front within this squared distance, nearest first."""
    near = [step for step in steps if _FRONT @ step < 0 and np.dot(step, step) <= reach]
    return sorted(near, key=lambda step: (int(np.dot(step, step)), -int(_FRONT @ step), step))


_FLAT = _earlier(product((0,), range(-4, 5), range(-4, 5)), 20)
_STEPS = {
    Search.VOXELS: np.array(_earlier(product(range(-2, 3), repeat=3), 6)),
    # A shot's echo before this one, the same echo of other shots, and then their echoes before.
    Search.RASTER: np.array([(-1, 0, 0), *_FLAT, (-1, 0, -1), (-1, 0, 1), (-1, -1, 0), (-1, 1, 0)]),
}


class Rounds(NamedTuple):
    """A row's turn is its place in the order of coding."""

    order: np.ndarray  # [rows], the row at each turn
    ends: np.ndarray  # [rounds], the turn after each round's last
    references: np.ndarray  # int32 [rows, REFERENCES] of turns, by turn; NONE where there are no more


def rounds_of(surroundings: Surroundings) -> Rounds:
    count, cells, search = surroundings.rows, surroundings.cells, surroundings.search
    period, times = max(-(-count // ROUND_ROWS), FEWEST_ROUNDS), np.arange(count, dtype=np.int32)
    if search in _STEPS:
        times = _weighted(cells, _FRONT.astype(np.int32))
        times -= times.min()
    elif search == Search.NEAREST:
        along = morton_order(np.ascontiguousarray(cells.T, np.uint32))
        places = _inverse(along)
        if 2 * np.count_nonzero(abs(np.diff(places)) > period) > count:  # The list jumps about.
            times = places
    rounds = (times % period).astype(np.uint16)
    order, ends = np.argsort(rounds, kind="stable"), np.cumsum(np.bincount(rounds))
    references = np.empty((count, REFERENCES), np.int32)
    if search in _STEPS:
        keys = _weighted(cells, _STRIDES).take(order)
        _probe(keys, ends, _STEPS[search] @ _STRIDES, np.full(_SLOTS, -1), references)
    elif search == Search.NEAREST:
        points = np.pad(
            np.vstack([cells, rounds]).astype(np.int32).take(along, axis=1), ((0, 0), (0, _WINDOW))
        )
        points[3, count:] = period  # never earlier
        _nearest(points, places[_inverse(times)], times[along], _inverse(order)[along], references)
    else:
        turns = _inverse(order)
        for back in range(1, REFERENCES + 1):
            references[:, back - 1] = np.where(
                rounds[order] >= back, turns[np.maximum(order - back, 0)], NONE
            )
    return Rounds(order, ends, references)


def _weighted(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`weights @ cells`, in the weights' type. NumPy has no quick product of integer matrices."""
    x, y, z = (
        np.multiply(axis, weight, dtype=weights.dtype) for axis, weight in zip(cells, weights, strict=True)
    )
    return x + y + z


def _inverse(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty(len(permutation), np.int32)
    inverse[permutation] = np.arange(len(permutation), dtype=np.int32)
    return inverse


@compiled
def _probe(
    keys: np.ndarray, ends: np.ndarray, steps: np.ndarray, slots: np.ndarray, references: np.ndarray
) -> None:
    """Look each step up in a table of earlier cells, in which a later cell may displace an earlier one."""
    found, start = np.empty(len(steps) + LANES, np.int32), 0
    for end in ends:
        for turn in range(start, end):
            count = U(0)
            for step in steps:
                wanted = (keys[turn] + step) & _KEY_MASK
                entry = slots[U(wanted & (_SLOTS - 1))]
                found[count] = entry & ((1 << _ROW_BITS) - 1)
                count += U(entry >> _ROW_BITS == wanted)
            if not count:
                found[0], count = start - 1, U(1)
            for k in range(REFERENCES):
                references[turn, k] = found[k] if k < S(count) else NONE
        for turn in range(start, end):
            slots[U(keys[turn] & (_SLOTS - 1))] = (keys[turn] & _KEY_MASK) << _ROW_BITS | turn
        start = end


@inlined
def _ranking(points: np.ndarray, at: int, own: np.ndarray, place: int, slot: int) -> Any:
    """For 16 points from `at`: the squared distance and then the slot, or _FAR if it is not earlier."""
    size, square = points.shape[1], load(_LANE, 0) & 0
    for axis in range(3):
        gap = minimum(abs(load(points, axis * size + at) - own[axis, place]), _REACH)
        square += gap * gap
    earlier = load(points, 3 * size + at) < own[3, place]
    return where(earlier, square * _CANDIDATES + load(_LANE, 0) + slot, _FAR)


@compiled
def _nearest(
    points: np.ndarray, by_time: np.ndarray, times: np.ndarray, turns: np.ndarray, references: np.ndarray
) -> None:
    """`points` holds x, y, z and the round along the Morton curve, as do `times` and `turns`.

    The candidates are a window on that curve and, since a scanner's next point lies near its last, the
    point before, that one's references, and the points that followed them.
    """
    count = len(by_time)
    others, places = np.zeros((4, _CANDIDATES - _WINDOW), np.int32), np.zeros(_CANDIDATES, np.int32)
    keys, ranks = np.zeros(_CANDIDATES, np.int32), np.zeros(_CANDIDATES, np.int32)
    best, seen = np.full(_CANDIDATES, NONE, np.int32), np.full(count, NONE, np.int32)
    for time in range(count):
        place = by_time[time]
        first, previous, used = max(place - _WINDOW // 2, 0), by_time[max(time - 1, 0)], 0
        others[3] = points[3, place]
        for k in range(2 * REFERENCES + 1):
            other = previous if k == 0 or best[(k - 1) >> 1] == NONE else best[(k - 1) >> 1]
            other = other if k & 1 or k == 0 else by_time[U(min(times[U(other)] + 1, count - 1))]
            places[_WINDOW + used] = other
            fresh = (seen[U(other)] != time) & (U(other - first) >= U(_WINDOW))
            seen[U(other)], used = time, used + fresh
        for k in range(used):
            for field in range(4):
                others[field, k] = points[field, U(places[_WINDOW + k])]
        for slot in range(0, _WINDOW, LANES):
            store(places, slot, load(_LANE, 0) + (first + slot))
            store(keys, slot, _ranking(points, first + slot, points, place, slot))
            store(keys, _WINDOW + slot, _ranking(others, slot, points, place, _WINDOW + slot))
        for slot in range(0, _CANDIDATES, LANES):
            own = load(keys, slot)
            rank = own & 0
            for k in range(_WINDOW + used):
                rank += keys[k] < own
            store(ranks, slot, where(own == _FAR, _CANDIDATES - 1, rank))
        best[:REFERENCES] = NONE
        for k in range(_WINDOW + used):
            best[U(ranks[k])] = places[k]
        turn = U(turns[place])
        for k in range(REFERENCES):
            references[turn, k] = NONE if best[k] == NONE else turns[U(best[k])]
        if points[3, previous] < points[3, place]:  # However far off, it was measured just before.
            references[turn, REFERENCES - 1] = turns[previous]
