"""Each node's nearest nodes, however far away, chosen among the children of its parent's."""

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.kernels.vector import LANES, count_lanes, load, maximum, minimum, store, where

COUNT = 12
CANDIDATES = 2 * LANES
CODE_SHIFT = 48
_PRESENT = 1 << 56
_REACH = 2047  # offsets are clipped to this, so that a squared distance and a rank share 31 bits
_FAR = 1 << 30
_RANKS = np.arange(CANDIDATES, dtype=np.int32)


@compiled
def records_of(cells: np.ndarray) -> np.ndarray:
    """What a node shows to those near it, int64 [nodes + 1]: 16 bits of x, y and z, its byte, and a 1."""
    records = np.empty(len(cells) + 1, np.int64)
    for node in range(len(cells)):
        x, y, z = cells[node, 0] & 0xFFFF, cells[node, 1] & 0xFFFF, cells[node, 2] & 0xFFFF
        records[node] = x | y << 16 | z << 32 | _PRESENT
    records[len(cells)] = 0
    return records


@compiled
def inherit(
    start: int, stop: int, parent_lists: np.ndarray, first: np.ndarray, cells: np.ndarray, lists: np.ndarray
) -> None:
    """Fill the lists of these parents' children, nearest first. `len(cells)` stands for no node.

    The candidates are a node's siblings, then the children of the parent's list, up to CANDIDATES with the
    node itself. Ties go to the earlier candidate. Where none would be dropped, they keep that order.
    """
    found = np.zeros(8 * COUNT + LANES, np.uint32)
    ranked = np.zeros(CANDIDATES, np.uint32)
    places = np.zeros((3, CANDIDATES), np.int32)
    keys = np.zeros(CANDIDATES, np.int32)
    for parent in range(np.uint64(start), np.uint64(stop)):
        count = np.uint64(0)
        for k in range(COUNT + 1):
            other = parent_lists[parent, k - 1] if k else np.uint32(parent)
            begin = first[other]
            store(found, count, load(_RANKS, 0) + begin)
            count += np.uint64(first[other + np.uint32(1)] - begin)
        own = np.int64(first[parent])
        siblings = np.int64(first[parent + np.uint64(1)]) - own
        if count <= COUNT + 1:
            for k in range(np.int64(count), COUNT + 1):
                found[k] = len(cells)
            for sibling in range(siblings):
                for k in range(COUNT):
                    lists[np.uint64(own + sibling), k] = found[k + (k >= sibling)]
            continue
        used = min(np.int64(count), np.int64(CANDIDATES))
        for k in range(used):
            for axis in range(3):
                places[axis, k] = cells[found[k], axis]
        for sibling in range(siblings):
            for half in range(0, CANDIDATES, LANES):
                key = rank = load(_RANKS, half)
                for axis in range(3):
                    offset = load(places, axis * CANDIDATES + half) - places[axis, sibling]
                    offset = minimum(maximum(offset, -_REACH), _REACH)
                    key += offset * offset * CANDIDATES
                store(keys, half, where(rank < used, key, _FAR))
            low, high = load(keys, 0), load(keys, LANES)
            for k in range(used):
                ranked[np.uint32(count_lanes(low < keys[k]) + count_lanes(high < keys[k]))] = found[k]
            for k in range(COUNT):
                lists[np.uint64(own + sibling), k] = ranked[k + 1]  # the node itself comes first
