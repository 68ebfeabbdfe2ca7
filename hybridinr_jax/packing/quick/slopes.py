"""The quick coding of a scan's coordinate, which moves with the other coordinates and with the clock.

From one return to the next, a point moves along the scan line and along the ray. Both directions turn
slowly, so a step is a weighted sum of the guides' steps, with weights of their own for each block of rows.
"""

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.quick.arithmetic import median, short
from hybridinr_jax.packing.quick.groups import NOTHING, estimated_bits
from hybridinr_jax.packing.quick.sampling import Runs, some_runs
from hybridinr_jax.packing.quick.spreads import read_residuals, write_residuals
from hybridinr_jax.packing.side_information import ERROR_BITS, Known, SideInformation, minus, plus
from hybridinr_jax.packing.wire import Reader, Writer

BLOCK = 128
FEATURES = 5
WEIGHT_BITS = 28
_STRIDE = 3  # A block's weights are fitted to one row in so many.
_FITTED = BLOCK // _STRIDE
_WEIGHT_COST = 0.25  # About what the weights add, in bits a row.
U = np.uint64


def estimate(column: Known, side: SideInformation) -> float:
    """Bits a row."""
    runs = some_runs(side.rows, 16, BLOCK)
    runs = runs if len(runs.starts) > 1 else _blocks(side.rows)
    weights, shifts = _fit(column, side, runs)
    residuals, rows = np.empty(side.rows, np.int64), runs.rows[runs.rows < side.rows]
    _run(column, side, runs, weights << shifts, residuals)
    last = np.frexp(residuals[rows[:-1]])[1]
    return estimated_bits(residuals[rows[1:]], last > last.mean()) + _WEIGHT_COST


def write(out: Writer, column: Known, side: SideInformation) -> None:
    """Fills `column.errors`."""
    weights, shifts = _fit(column, side, _blocks(side.rows))
    for series, shift in zip(weights.T, shifts.tolist(), strict=True):
        out.count(shift)
        out.array(series)
    residuals = np.empty(side.rows, np.int64)
    _run(column, side, _blocks(side.rows), weights << shifts, residuals)
    write_residuals(out, residuals, side)


def read(source: Reader, side: SideInformation) -> Known:
    blocks, column = _blocks(side.rows), Known.unfilled(side.rows)
    weights = np.empty((len(blocks.starts), FEATURES), np.int64)
    for series in weights.T:
        shift = source.count(63)
        series[:] = source.array(len(series)) << shift
    read_residuals(source, column.index[:-1], side)
    _run(column, side, blocks, weights, NOTHING)
    return column


def _blocks(rows: int) -> Runs:
    return Runs(np.arange(0, rows, BLOCK), BLOCK)


def _guides(side: SideInformation) -> tuple[np.ndarray, ...]:
    return tuple(guide.index for guide in side.guides)


def _run(
    column: Known, side: SideInformation, runs: Runs, weights: np.ndarray, residuals: np.ndarray
) -> None:
    _code_rows(column.index, column.errors, _guides(side), runs.starts, weights, residuals)


@np.errstate(all="ignore")
def _fit(column: Known, side: SideInformation, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
    """Each block's weights, int64 [blocks, FEATURES], and the shifts that bring them to `WEIGHT_BITS`."""
    weights, reaches = np.zeros((2, len(runs.starts), FEATURES))
    scratch = np.empty((_FITTED, FEATURES + 1)), np.empty((FEATURES, FEATURES + 1))
    _fit_blocks(column.index, _guides(side), runs.starts, weights, reaches, scratch)
    # A weight is rounded so that a usual block's predictions move by a small part of their errors.
    bits = np.ceil(np.log2(4 * np.median(reaches, axis=0))).clip(0, WEIGHT_BITS).astype(np.int64)
    return np.rint(np.nan_to_num(weights).clip(-(2**16), 2**16) * 2.0**bits).astype(
        np.int64
    ), WEIGHT_BITS - bits


@inlined
def _step(values: np.ndarray, row: int) -> int:
    """From the row before. There is none before the second row."""
    return short(minus(values[U(row)], values[U(row - 1)])) if row > 0 else 0


@compiled
def _code_rows(
    values: np.ndarray,
    errors: np.ndarray,
    guides: tuple,
    starts: np.ndarray,
    weights: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Fill the residuals, if they have room. Otherwise turn the residuals in `values` into values."""
    first, second, third = guides
    for block, start in enumerate(starts):
        w0, w1, w2 = weights[block, 0], weights[block, 1], weights[block, 2]
        w3, w4, before = weights[block, 3], weights[block, 4], U(start - 1 if start else len(values) - 1)
        step0, step1, step2 = _step(values, start - 1), _step(values, start - 2), _step(values, start - 3)
        for row in range(start, min(start + BLOCK, len(values) - 1)):
            i = U(row)
            guess = plus(w0 * short(minus(first[i], first[before])), 1 << (WEIGHT_BITS - 1))
            guess = plus(guess, w1 * short(minus(second[i], second[before])))
            guess = plus(guess, w2 * short(minus(third[i], third[before])))
            guess = plus(plus(guess, w3 * step0), w4 * median(step0, step1, step2)) >> WEIGHT_BITS
            if len(residuals):
                step = minus(values[i], values[before])
                residuals[i] = residual = minus(step, guess)
            else:
                residual = values[i]
                step = plus(guess, residual)
                values[i] = plus(values[before], step)
            errors[i] = short(residual) << ERROR_BITS
            step0, step1, step2, before = short(step) if row else 0, step0, step1, i


@compiled
def _fit_blocks(
    values: np.ndarray,
    guides: tuple,
    starts: np.ndarray,
    weights: np.ndarray,
    reaches: np.ndarray,
    scratch: tuple,
) -> None:
    """Least squares that trust a row less the more it was missed, starting from the last block's weights.

    A feature's reach is how many times larger it is than what the prediction misses.
    """
    rows, equations = scratch
    for block, start in enumerate(starts):
        count = min(_FITTED, (len(values) - 1 - start) // _STRIDE)
        for k in range(count):
            row = start + _STRIDE * k
            last = _step(values, row - 1)
            rows[k, 0], rows[k, 1] = _step(guides[0], row), _step(guides[1], row)
            rows[k, 2], rows[k, 3] = _step(guides[2], row), last
            rows[k, 4] = median(last, _step(values, row - 2), _step(values, row - 3))
            rows[k, FEATURES] = _step(values, row)
        for j in range(FEATURES):
            weights[block, j] = weights[max(block - 1, 0), j]
        for attempt in range(2):
            for j in range(FEATURES):
                for m in range(FEATURES + 1):
                    equations[j, m] = 0
            for k in range(count):
                missed = rows[k, FEATURES]
                for j in range(FEATURES):
                    missed -= weights[block, j] * rows[k, j]
                trust = 1 / (abs(missed) + 1)
                trust *= trust if attempt else 1
                for j in range(FEATURES):
                    trusted = trust * rows[k, j]
                    for m in range(FEATURES + 1):
                        equations[j, m] += trusted * rows[k, m]
            for j in range(FEATURES):  # Where the rows do not settle a weight, it stays as it was.
                reaches[block, j], pull = np.sqrt(equations[j, j] / _FITTED), 1e-3 + 1e-6 * equations[j, j]
                equations[j, j] += pull
                equations[j, FEATURES] += pull * weights[block, j]
            for j in range(FEATURES):
                for other in range(FEATURES):
                    factor = equations[other, j] / equations[j, j] if other != j else 0.0
                    for m in range(FEATURES + 1):
                        equations[other, m] -= factor * equations[j, m]
            for j in range(FEATURES):
                weights[block, j] = equations[j, FEATURES] / equations[j, j]
