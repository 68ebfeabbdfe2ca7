"""Octrees: from cells to one occupancy byte a node, and back.

Bit `4x + 2y + z` of a node's byte stands for its child at (x, y, z). Nodes are in Morton order.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.signals.occupancy.viewpoint import Viewpoint, estimate

KEY_DEPTH = 21  # scales that fit one 64-bit Morton key

CHILD_COUNT = np.array([code.bit_count() for code in range(256)], np.uint8)


class Tail(NamedTuple):
    """An octree's `tail` and `by_planes`."""

    scales: int
    by_planes: int


@dataclass(frozen=True, eq=False)
class Octree:
    """`levels[s]` holds the uint8 occupancy of the nodes at scale `s`, from the root down."""

    levels: tuple[np.ndarray, ...]
    points: int
    tail: int = 0  # how many of the finest scales are left to `tail.py`
    by_planes: int = 0  # a bit for each scale, from the finest: in the tail, `planes.py` codes it
    _found: dict[str, Viewpoint] = field(default_factory=dict, repr=False)  # shared by every `with_tail`
    role = "occupancy"  # All octrees of a GoPC share a refiner.

    @property
    def trunk(self) -> tuple[np.ndarray, ...]:
        """The levels that the networks code."""
        return self.levels[: len(self.levels) - self.tail]

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.levels

    @property
    def nodes(self) -> int:
        """In the trunk."""
        return sum(map(len, self.trunk))

    def cells(self) -> np.ndarray:
        """The distinct cells, uint32 [points, 3], in Morton order."""
        cells = np.zeros((1, 3), np.uint32)
        for codes in self.levels:
            cells = children_of(cells, codes)
        return cells

    @property
    def viewpoint(self) -> Viewpoint:
        if "viewpoint" not in self._found:
            self._found["viewpoint"] = estimate(self.cells())
        return self._found["viewpoint"]

    def with_tail(self, tail: int | Tail) -> "Octree":
        """A number changes only its length."""
        scales, by_planes = tail if isinstance(tail, Tail) else (tail, self.by_planes)
        return replace(self, tail=scales, by_planes=by_planes)

    def without(self, scales: int) -> "Octree":
        """The coarser cloud that is left without this many of the finest scales."""
        return Octree(self.levels[:-scales], len(self.levels[-scales])) if scales else self


def build(cells: np.ndarray) -> Octree:
    """The octree of one or more uint32 cells [n, 3], in any order and with any duplicates."""
    cells = np.ascontiguousarray(cells, np.uint32)
    depth = max(1, int(cells.max()).bit_length())
    if depth <= KEY_DEPTH:
        keys = _keys(cells, 0, np.empty(len(cells), np.uint32 if depth <= 10 else np.uint64))
        if (keys[1:] < keys[:-1]).any():  # voxelised files often come in this order
            keys.sort()
        levels = _reduce_keys(keys, depth)
    else:
        levels = _reduce_cells(cells[morton_order(cells)], depth)
    return Octree(tuple(reversed(levels)), count_children(levels[0]))


def count_nodes(octrees: Iterable[Octree]) -> int:
    return sum(octree.nodes for octree in octrees)


def morton_order(cells: np.ndarray) -> np.ndarray:
    """The stable permutation that puts uint32 cells [n, 3] in Morton order."""
    cells = np.ascontiguousarray(cells, np.uint32)
    depth = int(cells.max(initial=0)).bit_length()
    low = _keys(cells, 0, np.empty(len(cells), np.uint64))
    index_bits = len(cells).bit_length()
    if 3 * depth + index_bits <= 64:  # NumPy sorts values several times faster than it sorts indices
        low <<= np.uint64(index_bits)
        low |= np.arange(len(cells), dtype=np.uint64)
        low.sort()
        return (low & np.uint64((1 << index_bits) - 1)).view(np.int64)
    if depth <= KEY_DEPTH:
        return np.argsort(low, kind="stable")
    return np.lexsort((low, _keys(cells, KEY_DEPTH, np.empty_like(low))))


def children_of(cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The cells [n, 3] of the next scale."""
    count = count_children(codes)
    return _children_of(cells, codes, np.empty((count + 8, 3), np.uint32))[:count]


@compiled
def count_children(codes: np.ndarray) -> np.int64:
    count = np.int64(0)
    for code in codes:
        count += np.int64(CHILD_COUNT[code])
    return count


@compiled
def _children_of(cells: np.ndarray, codes: np.ndarray, children: np.ndarray) -> np.ndarray:
    at = np.uint64(0)
    for node in range(len(codes)):
        x, y, z, code = 2 * cells[node, 0], 2 * cells[node, 1], 2 * cells[node, 2], codes[node]
        # Writing all eight and keeping some beats a branch that cannot be predicted.
        for child in range(8):
            children[at, 0] = x + (child >> 2)
            children[at, 1] = y + (child >> 1 & 1)
            children[at, 2] = z + (child & 1)
            at += np.uint64(code >> child & 1)
    return children


@inlined
def _spread(value: np.int64) -> np.int64:
    """Move each of the low 21 bits to three times its place."""
    value &= 0x1FFFFF
    value = (value | value << 32) & 0x001F00000000FFFF
    value = (value | value << 16) & 0x001F0000FF0000FF
    value = (value | value << 8) & 0x100F00F00F00F00F
    value = (value | value << 4) & 0x10C30C30C30C30C3
    return (value | value << 2) & 0x1249249249249249


@compiled
def _keys(cells: np.ndarray, shift: int, keys: np.ndarray) -> np.ndarray:
    for i in range(len(cells)):
        x, y, z = np.int64(cells[i, 0]), np.int64(cells[i, 1]), np.int64(cells[i, 2])
        keys[i] = _spread(x >> shift) << 2 | _spread(y >> shift) << 1 | _spread(z >> shift)
    return keys


def _reduce_keys(keys: np.ndarray, depth: int) -> list[np.ndarray]:
    levels = []
    for _ in range(depth):
        codes = np.empty(len(keys), np.uint8)
        keys = keys[: _merge_siblings(keys, codes)]
        levels.append(codes[: len(keys)].copy())
    return levels


@compiled
def _merge_siblings(keys: np.ndarray, codes: np.ndarray) -> int:
    """Replace sorted keys by their parents', in place, and count those."""
    at, code, previous = np.uint64(0), np.int64(0), np.int64(keys[0]) >> 3
    for i in range(len(keys)):
        key = np.int64(keys[i])
        same = np.int64(key >> 3 == previous)
        at += np.uint64(1 - same)
        code, previous = code & -same | 1 << (key & 7), key >> 3
        keys[at], codes[at] = previous, code
    return int(at) + 1


def _reduce_cells(cells: np.ndarray, depth: int) -> list[np.ndarray]:
    """As `_reduce_keys`, for sorted cells that are too wide for one key."""
    levels = []
    for _ in range(depth - KEY_DEPTH):
        bits = np.uint8(1) << (cells & 1).astype(np.uint8) @ np.array([4, 2, 1], np.uint8)
        cells = cells >> 1
        starts = np.flatnonzero(np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)])
        levels.append(np.bitwise_or.reduceat(bits, starts))
        cells = cells[starts]
    return levels + _reduce_keys(_keys(cells, 0, np.empty(len(cells), np.uint64)), KEY_DEPTH)
