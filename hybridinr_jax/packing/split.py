"""The k-d split of a large cloud into tiles."""

from collections.abc import Iterator

import numpy as np

_SAMPLE = 1 << 14
_CHUNK = 1 << 18


def is_finite(positions: np.ndarray) -> np.ndarray:
    finite = np.isfinite(positions)
    return finite[:, 0] & finite[:, 1] & finite[:, 2]


def split(positions: np.ndarray, limit: int, ordered: bool, distinct: bool) -> list[np.ndarray]:
    """Increasing row numbers (uint32), at most `limit` for each tile. Rows that are not finite come last.

    With `distinct`, those are left out and equal positions never land in two tiles.
    """
    if len(positions) <= limit and np.isfinite(positions).all():
        return [np.arange(len(positions), dtype=np.uint32)] if len(positions) else []
    finite, rows = is_finite(positions), np.arange(len(positions), dtype=np.uint32)
    strays = rows[:0] if distinct else rows[~finite]
    tiles, pending = [], [rows[finite]]
    del rows, finite
    while pending:
        rows = pending.pop()
        if len(rows) <= limit:
            tiles.append(rows)
        elif halves := _halve(positions, rows, limit, ordered):
            pending += reversed(halves)
        else:
            tiles += [rows[:1]] if distinct else _runs(rows, limit)
    return [rows for rows in (*tiles, *_runs(strays, limit)) if len(rows)]


def _runs(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _halve(positions: np.ndarray, rows: np.ndarray, limit: int, ordered: bool) -> list[np.ndarray]:
    """Two parts that will each split into nearly full tiles, or none if all positions are equal."""
    tiles = max(2, -(-len(rows) * 21 // (limit * 20)))  # 5% spare, as the pivot comes from a sample.
    share = tiles // 2 / tiles
    sample = positions[rows[np.sort(np.random.default_rng(0).integers(len(rows), size=_SAMPLE))]]
    low, high = np.sort(sample, axis=0)[[_SAMPLE // 100, -_SAMPLE // 100]].astype(np.float64) / 2
    if ordered and _halves_lie_apart(sample, int(share * _SAMPLE), low * 2, (high - low).max()):
        return np.split(rows, [int(share * len(rows))])
    for axis in np.argsort(low - high, kind="stable"):
        pivot = np.sort(sample[:, axis])[int(share * _SAMPLE)]
        for compare in np.less, np.less_equal:
            below = np.concatenate([compare(positions[run, axis], pivot) for run in _runs(rows, _CHUNK)])
            if below.any() and not below.all():
                return [rows[below], rows[~below]]
    return []


def _halves_lie_apart(sample: np.ndarray, cut: int, low: np.ndarray, half_extent: float) -> bool:
    """Does cutting the file in two also cut space in two? Then that cut keeps the order for free."""
    with np.errstate(all="ignore"):
        bins = np.nan_to_num((sample - low) / half_extent * 8).clip(0, 15).astype(np.int64) @ (256, 16, 1)
    first, second = (np.bincount(part, minlength=4096) for part in (bins[:cut], bins[cut:]))
    return bool(np.minimum(first, second).sum() < len(sample) // 12)
