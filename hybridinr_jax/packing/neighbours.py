"""Which earlier rows a row is predicted from, when that depends on the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.predictor import chain
from hybridinr_jax.packing.side_information import SHARE_ONE, References
from hybridinr_jax.packing.space import coordinates, core
from hybridinr_jax.signals.occupancy.octree import morton_order

REACH = 4  # Candidates on each side along the Morton curve.
_FAR, _ROW_BITS = 1 << 40, 21
_ROW_MASK = (1 << _ROW_BITS) - 1
U = np.uint64
S: Any = np.int64


def alike(key: np.ndarray) -> References:
    """The last two rows with the same key (a beam's number, say), then the row before and its last."""
    count = len(key)
    last = np.append(last_alike(key), np.int32(count))
    plain = chain(count, 1)
    before = plain.rows[:, 0]
    return References(np.stack([last[:-1], last[last[:-1]], before, last[before]], axis=1), plain.shares)


def last_alike(key: np.ndarray) -> np.ndarray:
    """For each row, the last (int32) whose key (int64) has the same low 16 bits, or `n` if none has."""
    rows = np.empty(len(key), np.int32)
    _link(key, np.full(1 << 16, len(key), np.int32), rows)
    return rows


@compiled
def _link(key: np.ndarray, latest: np.ndarray, rows: np.ndarray) -> None:
    for i in range(len(key)):
        slot = U(key[i] & 0xFFFF)
        rows[i], latest[slot] = latest[slot], i


def single(count: int, lag: int, key: np.ndarray) -> References:
    """One reference a row: the row `lag` back or, without a lag, the last alike; failing that, the last."""
    if lag:
        rows = np.arange(-lag, count - lag, dtype=np.int32)
        rows[:lag] = np.arange(-1, min(lag, count) - 1)
    else:
        rows = last_alike(key)
        firsts = np.flatnonzero(rows == count)
        rows[firsts] = firsts - 1
    rows[0] = count
    return References(rows[:, None], np.empty((0, 1), np.uint8))


def scaled_cells(axes: Sequence[np.ndarray]) -> np.ndarray:
    """The rows in 21 bits an axis, of which all but strays span 16: uint32 [n + 1, 3], ending in zeros."""
    count = len(axes[0])
    exact = coordinates(axes)
    cores = [core(axis) for axis in exact]
    shift = max(max(high - low for low, high in cores).bit_length() - 16, 0)
    cells = np.zeros((count + 1, 3), np.uint32)
    for cell, axis, (low, _) in zip(cells.T, exact, cores, strict=False):
        cell[:-1] = ((axis - low >> shift) + 2**19).clip(0, 2**21 - 1)
    return cells


def nearest(axes: Sequence[np.ndarray]) -> References:
    """About the four nearest earlier rows, given the values of two or three axes."""
    count, cells = len(axes[0]), scaled_cells(axes)
    order = morton_order(cells[:-1] >> 6)
    links = np.full((count + 1, 2), count, np.int32)
    links[order[1:], 0], links[order[:-1], 1] = order[:-1], order[1:]
    references = References(np.full((count + 1, 4), count, np.int32), np.empty((count, 4), np.uint8))
    _search(
        cells,
        links,
        references.rows,
        references.shares,
        np.full(count + 1, -1, np.int32),
        np.empty(32, np.int64),
    )
    return references


@compiled
def _search(
    cells: np.ndarray,
    links: np.ndarray,
    rows: np.ndarray,
    shares: np.ndarray,
    seen: np.ndarray,
    found: np.ndarray,
) -> None:
    count = len(shares)
    # A candidate is its squared distance and then its inverted row, so that the least is the best.
    nothing = _FAR << _ROW_BITS | count ^ _ROW_MASK
    # Unlinking the rows from the last to the first leaves each with its links to earlier rows alone.
    for i in range(count - 1, -1, -1):
        before, after = U(links[i, 0]), U(links[i, 1])
        links[before, 1], links[after, 0] = after, before
    links[count, 0] = links[count, 1] = count
    for i in range(count):
        for side in range(2):
            row = U(i)
            for step in range(REACH):
                row = U(links[row, side])
                found[side * REACH + step] = row
        before, after = U(links[i, 0]), U(links[i, 1])
        links[before, 1], links[after, 0] = i, i
        links[count, 0] = links[count, 1] = count
        # A scanner's next point lies near the last one, and near what followed that one's neighbours.
        last = i - 1 if i else count
        found[2 * REACH] = last
        for k in range(4):
            found[2 * REACH + 1 + k] = rows[last, k]
            found[2 * REACH + 5 + k] = rows[last, k] + 1
        b0 = b1 = b2 = b3 = nothing
        for c in range(2 * REACH + 13):
            row = U(found[c] if c < 2 * REACH + 9 else rows[U(~b0 & _ROW_MASK), c - 2 * REACH - 9])
            row = min(row, U(count))
            square = 0
            for axis in range(3):
                gap = S(cells[i, axis]) - S(cells[row, axis])
                square += gap * gap
            fresh = (S(row) < i) & (seen[row] != i)
            seen[row] = i
            entry = min(square, _FAR - 1) << _ROW_BITS | S(row) ^ _ROW_MASK if fresh else nothing
            b0, entry = min(b0, entry), max(b0, entry)
            b1, entry = min(b1, entry), max(b1, entry)
            b2, b3 = min(b2, entry), min(b3, max(b2, entry))
        weights = _weight(b0, b0), _weight(b1, b0), _weight(b2, b0), _weight(b3, b0)
        total = weights[0] + weights[1] + weights[2] + weights[3]
        for k, entry in enumerate((b0, b1, b2, b3)):
            rows[i, k] = ~entry & _ROW_MASK
            shares[i, k] = U(SHARE_ONE * weights[k] + (total >> 1)) // U(total)


@inlined
def _weight(entry: int, best: int) -> int:
    """The inverse of a candidate's squared distance, where the best one's is 2¹⁶."""
    return S(U((best >> _ROW_BITS) + 1 << 16) // U((entry >> _ROW_BITS) + 1))
