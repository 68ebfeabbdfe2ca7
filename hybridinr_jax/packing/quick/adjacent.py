"""The quick coding of a column of a dense cloud, whose octree takes too little time to hide `predictor`'s.

A row is predicted by the mean of the earlier rows in touching cells, and by the errors of two other
columns. Its residual joins one of a fixed set of groups.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.quantise import spaced_rows
from hybridinr_jax.packing.quick.groups import NOTHING, next_residual, read_groups, write_groups
from hybridinr_jax.packing.side_information import (
    ERROR_BITS,
    ERROR_ONE,
    SHARE_BITS,
    SHARE_ONE,
    Known,
    References,
    SideInformation,
    level,
    plus,
)
from hybridinr_jax.packing.wire import Reader, Writer, check

LEVELS = 20
WEIGHT_BITS = 8
_SLOTS = 1 << 16
_KEY_MASK, _ROW_BITS = (1 << 42) - 1, 20
_STRIDES = ((1 << 29) + 49471, (1 << 16) + 37345, 1)  # Their low bits spread a surface over the slots.
_OFFSETS = np.array(
    [step for axes in (1, 2) for step in product((-1, 0, 1), repeat=3) if sum(map(abs, step)) == axes]
)
_FACES = 6
U = np.uint64


def _shares(used: int, faces: int) -> list[int]:
    """A neighbour across a face counts four times as much as one across an edge."""
    weights = [4 if k < faces else k < used for k in range(4)]
    total = max(sum(weights), 1)
    return [(SHARE_ONE * weight + total // 2) // total for weight in weights]


_SHARES = np.array([[_shares(used, faces) for faces in range(5)] for used in range(5)], np.uint8)


def touching(axes: Sequence[np.ndarray]) -> References:
    """Up to four earlier rows whose indices (int64 [n]) are a step away: across faces, then edges."""
    count = len(axes[0])
    keys = np.zeros(count, np.int64)
    for axis, stride in zip(axes, _STRIDES, strict=True):
        keys += axis * stride
    references = References(np.empty((count, 4), np.int32), np.empty((count, 4), np.uint8))
    _search(keys, _OFFSETS @ _STRIDES, np.full(_SLOTS, -1), references.rows, references.shares)
    return references


@compiled
def _search(
    keys: np.ndarray, steps: np.ndarray, slots: np.ndarray, rows: np.ndarray, shares: np.ndarray
) -> None:
    found = np.zeros(len(_OFFSETS) + 1, np.int32)
    for i in range(len(keys)):
        key, count, faces = keys[i] & _KEY_MASK, U(0), U(0)
        for k in range(len(_OFFSETS)):
            wanted = key + steps[k] & _KEY_MASK
            entry = slots[U(wanted & _SLOTS - 1)]
            found[count] = entry & (1 << _ROW_BITS) - 1
            count += U(entry >> _ROW_BITS == wanted)
            faces = count if k < _FACES else faces
        slots[U(key & _SLOTS - 1)] = key << _ROW_BITS | i
        used, heavy = min(count, U(4)), min(faces, U(4))
        first = found[0] if used else i - 1 if i else len(keys)
        for k in range(4):
            rows[i, k], shares[i, k] = found[k] if k < np.int64(used) else first, _SHARES[used, heavy, k]


def write(out: Writer, column: Known, side: SideInformation) -> None:
    """Fills `column.errors`. The indices must fit int32."""
    residuals, groups = np.empty(side.rows, np.int32), np.empty(side.rows, np.uint8)
    weights = np.zeros(2, np.int64)
    _run(column, side, weights, (residuals, groups, NOTHING))
    sample = spaced_rows(side.rows, 4096)
    known = np.stack([guide.errors[sample] for guide in side.guides[:2]], axis=1).astype(float)
    if known.any():
        trust = (np.abs(known).sum(axis=1) + np.abs(column.errors[sample]) + 4 * ERROR_ONE) ** -0.5
        fitted = np.linalg.lstsq(known * trust[:, None], column.errors[sample] * trust, rcond=1e-3)[0]
        weights = np.rint(fitted * (1 << WEIGHT_BITS)).astype(np.int64)
        _run(column, side, weights, (residuals, groups, NOTHING))
    for weight in weights.tolist():
        out.integer(weight)
    write_groups(out, residuals, groups, 2 * LEVELS)


def read(source: Reader, side: SideInformation) -> Known:
    weights = np.array([source.integer(), source.integer()], np.int64)
    residuals, bounds = read_groups(source, side.rows, 2 * LEVELS, np.int32)
    column, cursors = Known.unfilled(side.rows), bounds[:-1].copy()
    _run(column, side, weights, (residuals, np.empty(0, np.uint8), cursors))
    check(np.array_equal(cursors, bounds[1:]), "column")
    return column


def _run(column: Known, side: SideInformation, weights: np.ndarray, coded: tuple[np.ndarray, ...]) -> None:
    references, (first, second, _) = side.references, side.guides
    sides = references.rows, references.shares, first.errors, second.errors, weights
    _code_rows(column.index, column.errors, sides, coded)


@compiled
def _code_rows(values: np.ndarray, errors: np.ndarray, sides: tuple, coded: tuple) -> None:
    """With cursors into the grouped residuals, decode. With none, fill the residuals and their groups."""
    rows, shares, first, second, weights = sides
    residuals, groups, cursors = coded
    for i in range(len(rows)):
        base, mean, activity = values[U(rows[i, 0])], 0, 2 * abs(first[i]) + abs(second[i])
        for k in range(4):
            row = U(rows[i, k])
            mean += shares[i, k] * (values[row] - base)
            activity += abs(errors[row])
        guided = plus(weights[0] * first[i], weights[1] * second[i])
        guess = (mean >> SHARE_BITS - ERROR_BITS) + (guided >> WEIGHT_BITS)
        step = guess + ERROR_ONE // 2 >> ERROR_BITS
        fraction = guess - step * ERROR_ONE
        sign = 1 | fraction >> 63
        expected = min(level(activity >> ERROR_BITS & 0xFFFFFFFF), LEVELS - 1)
        group = 2 * expected + (abs(fraction) > ERROR_ONE // 4)
        if len(cursors):
            values[i] = np.int32(base + step + sign * next_residual(residuals, cursors, group))
        else:
            residuals[i], groups[i] = sign * (values[i] - base - step), group
        errors[i] = (values[i] - base) * ERROR_ONE - guess
