"""The order of a tile's rows and their duplicates, given its cells.

Rows are listed by one of twelve common sorts. Each is then named by its rank among those still
unnamed, which is always zero for sorted rows, near the last rank for coherent ones, and wastes
nothing on shuffled ones.
"""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.predictor import decode_series, encode_series
from hybridinr_jax.packing.wire import Reader, Writer, check
from hybridinr_jax.signals.occupancy.octree import morton_order

# Morton sorts, then lexicographic ones, each with its axes from the most to the least significant.
SORTS = tuple((morton, list(axes)) for morton in (True, False) for axes in permutations(range(3)))
_SAMPLE = 2048


def sorted_rows(cells: np.ndarray, sort: int, keys: int = 3) -> np.ndarray:
    """Cells in Morton order need only two `keys`: those alike in two axes are sorted by the third."""
    morton, axes = SORTS[sort]
    if morton:
        return morton_order(cells[:, axes])
    narrow = np.min_scalar_type(cells.max())  # NumPy has a radix sort for 16 bits.
    return np.lexsort([cells[:, axis].astype(narrow) for axis in reversed(axes[:keys])])


def _disorder(cells: np.ndarray, sort: int) -> float:
    return np.log2(1 + np.abs(np.diff(sorted_rows(cells, sort)) - 1)).sum()


def looks_sorted(axes: Sequence[np.ndarray] | np.ndarray) -> bool:
    """Is a short run of these three columns of indices in one of the common orders?"""
    run = np.stack([axis[len(axis) // 2 :][:128] for axis in axes], axis=1).astype(np.int64)
    cells = (run - run.min(axis=0).clip(max=0)).astype(np.uint32)
    return any(not _disorder(cells, sort) for sort in range(len(SORTS)))


def likeliest_sort(cells: np.ndarray) -> int:
    """The one that two runs of the uint32 `cells` [n, 3] are closest to."""
    blocks = [cells[len(cells) * quarter // 4 :][:_SAMPLE] for quarter in (0, 2)]
    return min(range(len(SORTS)), key=lambda sort: sum(_disorder(block, sort) for block in blocks))


def write_order(out: Writer, cells: np.ndarray, distinct: int) -> None:
    """Enough to rebuild the uint32 `cells` [n, 3] from the `distinct` ones in Morton order."""
    copies = np.empty(0, np.int64)
    if distinct < len(cells):
        x, y, z = (np.diff(axis) for axis in cells[morton_order(cells)].T)
        copies = np.diff(np.flatnonzero(np.r_[True, x | y | z != 0, True])) - 1
    out.sparse(copies, copies > 0)
    sort = likeliest_sort(cells)
    rows = sorted_rows(cells, sort)
    if (np.diff(rows) > 0).all():
        out.count(2 * sort)
    else:
        places = np.empty_like(rows)
        places[rows] = np.arange(len(rows))
        _exchange_ranks(places, False)
        out.count(2 * sort + 1)
        out.blob(encode_series(places))


def read_order(source: Reader, distinct: np.ndarray, most_rows: int) -> np.ndarray:
    repeated, copies = source.sparse(len(distinct))
    check(
        ((copies > 0) & (copies < most_rows)).all() and len(distinct) + copies.sum() <= most_rows,
        "duplicates",
    )
    cells = distinct
    if len(repeated):
        counts = np.ones(len(distinct), np.int64)
        counts[repeated] += copies
        cells = np.repeat(distinct, counts, axis=0)
    sort, ranked = divmod(source.count(2 * len(SORTS) - 1), 2)
    if sort:
        cells = cells.take(sorted_rows(cells, sort, keys=2), axis=0)
    if ranked:
        ranks = decode_series(source.blob(), len(cells))
        check(((ranks >= 0) & (ranks < np.arange(len(ranks), 0, -1))).all(), "order")
        _exchange_ranks(ranks, True)
        cells = cells.take(ranks, axis=0)
    return cells


def _exchange_ranks(values: np.ndarray, to_places: bool) -> None:
    """Turn a permutation into each entry's rank among the later ones, or back, in place."""
    nodes = np.arange(1 << len(values).bit_length(), dtype=np.int32)
    _walk_fenwick_tree(values, nodes & -nodes, to_places)


@compiled
def _walk_fenwick_tree(values: np.ndarray, unnamed: np.ndarray, to_places: bool) -> None:
    for i in range(len(values)):
        place, rank, stride = 0, 0, len(unnamed) >> 1
        while stride:
            count = unnamed[np.uint64(place + stride)]
            past = int((rank + count if to_places else place + stride) <= values[i])
            unnamed[np.uint64(place + stride)] = count - 1 + past
            place, rank, stride = place + stride * past, rank + count * past, stride >> 1
        values[i] = place if to_places else rank
