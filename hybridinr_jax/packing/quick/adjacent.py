"""The quick coding of a column of a dense cloud, whose octree takes too little time to hide `predictor`'s.

A row is predicted by the mean of the earlier rows in touching cells, and by the errors of two other
columns.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.quantise import spaced_rows
from hybridinr_jax.packing.quick.groups import Residuals, next_residual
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

FIXED_GROUPS, FITTED_GROUPS = 0, 1  # The plan's argument. Only format 1 has fixed groups.
LEVELS = 20
CONTEXTS = 2 * LEVELS * LEVELS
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
    residuals, weights = Residuals.blank(side.rows), np.zeros(2, np.int64)
    _run(column, side, weights, residuals)
    sample = spaced_rows(side.rows, 4096)
    known = np.stack([guide.errors[sample] for guide in side.guides[:2]], axis=1).astype(float)
    if known.any():
        trust = (np.abs(known).sum(axis=1) + np.abs(column.errors[sample]) + 4 * ERROR_ONE) ** -0.5
        fitted = np.linalg.lstsq(known * trust[:, None], column.errors[sample] * trust, rcond=1e-3)[0]
        weights = np.rint(fitted * (1 << WEIGHT_BITS)).astype(np.int64)
        _run(column, side, weights, residuals)
    for weight in weights.tolist():
        out.integer(weight)
    residuals.write(out, CONTEXTS, kinds=2, thorough=True)


def read(source: Reader, side: SideInformation) -> Known:
    check(side.argument in (FIXED_GROUPS, FITTED_GROUPS), "prediction")
    weights, column = np.array([source.integer(), source.integer()], np.int64), Known.unfilled(side.rows)
    if side.argument == FITTED_GROUPS:
        residuals = Residuals.read(source, side.rows, CONTEXTS)
    else:
        residuals = Residuals.read_fixed(source, side.rows, 2 * LEVELS)
    _run(column, side, weights, residuals)
    residuals.check_used()
    return column


def _run(column: Known, side: SideInformation, weights: np.ndarray, residuals: Residuals) -> None:
    references, (first, second, _) = side.references, side.guides
    sides = references.rows, references.shares, first.errors, second.errors, weights
    _code_rows(column.index, column.errors, sides, side.argument == FITTED_GROUPS, residuals.arrays)


@inlined
def _level(activity: int) -> int:
    return min(level((activity >> ERROR_BITS) & 0xFFFFFFFF), LEVELS - 1)


@compiled
def _code_rows(values: np.ndarray, errors: np.ndarray, sides: tuple, fitted: bool, coded: tuple) -> None:
    """With cursors, decode. With none, fill the residuals and their contexts."""
    rows, shares, first, second, weights = sides
    residuals, contexts, cursors = coded
    for i in range(len(rows)):
        base = lowest = highest = values[U(rows[i, 0])]
        mean = activity = 0
        for k in range(4):
            row = U(rows[i, k])
            mean += shares[i, k] * (values[row] - base)
            activity += abs(errors[row])
            lowest, highest = min(lowest, values[row]), max(highest, values[row])
        guided = plus(weights[0] * first[i], weights[1] * second[i])
        guess = (mean >> (SHARE_BITS - ERROR_BITS)) + (guided >> WEIGHT_BITS)
        step = (guess + ERROR_ONE // 2) >> ERROR_BITS
        fraction = guess - step * ERROR_ONE
        sign, guides = 1 | (fraction >> 63), 2 * abs(first[i]) + abs(second[i])
        doubtful = np.int64(abs(fraction) > ERROR_ONE // 4)
        if fitted:
            activity += ERROR_ONE // 2 * (highest - lowest)
            context = (LEVELS * doubtful + _level(guides)) * LEVELS + _level(activity)
        else:
            context = 2 * _level(activity + guides) + doubtful
        if len(cursors):
            values[i] = np.int32(base + step + sign * next_residual(residuals, cursors, contexts[U(context)]))
        else:
            residuals[i], contexts[i] = sign * (values[i] - base - step), context
        errors[i] = (values[i] - base) * ERROR_ONE - guess
