"""The quick coding of a measured column in a scanner's order.

A row differs from one reference row: the one a fixed distance back, or the last with the same beam or tick.
That difference is predicted by a weighted sum of a few others, whose weights are fitted to the column.
"""

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.quick.arithmetic import median, short
from hybridinr_jax.packing.quick.groups import NOTHING, estimated_bits
from hybridinr_jax.packing.quick.sampling import Runs, all_rows, some_runs
from hybridinr_jax.packing.quick.spreads import read_residuals, write_residuals
from hybridinr_jax.packing.side_information import ERROR_BITS, Known, SideInformation, minus, plus
from hybridinr_jax.packing.wire import Reader, Writer, check

FEATURES = 6
WEIGHT_BITS = 10
MOST_WEIGHT = 1 << 20
_PRICE = 0.07  # The bits a row that a feature must save to be worth its time.
_NO_FEATURES = np.empty((FEATURES + 1, 0))
_ALL_FEATURES = np.ones(FEATURES, np.int64)
U = np.uint64


def estimate(column: Known, side: SideInformation) -> float:
    """Bits a row."""
    residuals = np.rint(_fit(_features(column, side, some_runs(side.rows, 48, 24)), (1, 2, 2))[1])
    last = np.frexp(residuals[:-1])[1]
    return estimated_bits(residuals[1:], last > last.mean())


def write(out: Writer, column: Known, side: SideInformation) -> None:
    """Fills `column.errors`."""
    features = _features(column, side, some_runs(side.rows, 64, 32))
    weights, missed = _fit(features, (1, 1, 2, 2))
    useful = _bits(missed + weights[:, None] * features[:-1]) > _bits(missed) + _PRICE
    weights = _fit(features * np.append(useful, True)[:, None], (2, 2), missed)[0]
    whole = np.rint(weights * (1 << WEIGHT_BITS)).clip(-MOST_WEIGHT, MOST_WEIGHT).astype(np.int64)
    for weight in whole.tolist():
        out.integer(weight)
    residuals = np.empty(side.rows, np.int64)
    _run(column, side, all_rows(side.rows), whole, residuals, _NO_FEATURES)
    write_residuals(out, residuals, side)


def read(source: Reader, side: SideInformation) -> Known:
    weights = [source.integer() for _ in range(FEATURES)]
    check(max(map(abs, weights)) <= MOST_WEIGHT, "prediction")
    column = Known.unfilled(side.rows)
    read_residuals(source, column.index[:-1], side)
    _run(column, side, all_rows(side.rows), np.array(weights, np.int64), NOTHING, _NO_FEATURES)
    return column


def _features(column: Known, side: SideInformation, runs: Runs) -> np.ndarray:
    """Float64 [FEATURES + 1, rows]. The last holds the differences that the others predict."""
    features = np.empty((FEATURES + 1, len(runs.starts) * runs.length))
    _run(column, side, runs, _ALL_FEATURES, NOTHING, features)
    return features


def _fit(
    features: np.ndarray, powers: tuple[int, ...], missed: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and what they miss, by least squares that trust a row less by these powers of its last miss.

    Bits grow only as the logarithm of an error, so a large one must count for little.
    """
    known, wanted = features[:-1], features[-1]
    missed = wanted if missed is None else missed
    floor = 0.5 + 2 ** _bits(wanted) / 32
    for power in powers:
        trusted = known / (np.abs(missed) + floor) ** power
        moments = trusted @ known.T
        moments.flat[:: FEATURES + 1] = moments.diagonal() * (1 + 1e-6) + 1e-6
        weights = np.linalg.solve(moments, trusted @ wanted)
        missed = wanted - weights @ known
    return (weights, missed) if _bits(missed) < _bits(wanted) else (np.zeros(FEATURES), wanted)


def _bits(missed: np.ndarray) -> np.ndarray:
    return np.log2(1 + np.abs(np.rint(missed)), dtype=np.float32).sum(axis=-1) / missed.shape[-1]


def _run(
    column: Known,
    side: SideInformation,
    runs: Runs,
    weights: np.ndarray,
    residuals: np.ndarray,
    features: np.ndarray,
) -> None:
    first, second, _ = side.guides
    sides = side.references.rows.reshape(-1), first.errors, second.errors
    _code_rows(column.index, column.errors, sides, tuple(runs), weights, residuals, features)


@compiled
def _code_rows(
    values: np.ndarray,
    errors: np.ndarray,
    sides: tuple,
    runs: tuple,
    weights: np.ndarray,
    residuals: np.ndarray,
    features: np.ndarray,
) -> None:
    """Fill the residuals or the features, if either has room. Otherwise turn residuals into `values`."""
    references, first, second = sides
    gathered, none = 0, U(len(references))
    # A feature without a weight is not computed, which makes most columns twice as quick.
    uses_corner, uses_trend = (weights[0] | weights[1] | weights[2]) != 0, weights[3] != 0
    uses_errors = (weights[4] | weights[5]) != 0
    for start in runs[0]:
        last, step0, step1, step2 = values[U(start - 1) if start else none], 0, 0, 0
        for row in range(start, start + runs[1]):
            i, reference = U(row), U(references[U(row)])
            base, guess = values[reference], 1 << (WEIGHT_BITS - 1)
            beside = slope = edge = trend = error0 = error1 = 0
            if uses_corner:
                corner = values[reference - U(1) if U(0) < reference < none else reference]
                beside, slope = short(minus(last, base)), short(minus(base, corner))
                edge = median(beside, 0, beside + slope)
                guess += weights[0] * beside + weights[1] * slope + weights[2] * edge
            if uses_trend:
                trend, step1, step2 = median(step0, step1, step2), step0, step1
                guess += weights[3] * trend
            if uses_errors:
                error0, error1 = short(first[i] >> ERROR_BITS), short(second[i] >> ERROR_BITS)
                guess += weights[4] * error0 + weights[5] * error1
            value, expected = values[i], plus(base, guess >> WEIGHT_BITS)
            if features.shape[1]:
                features[0, gathered], features[1, gathered], features[2, gathered] = beside, slope, edge
                features[3, gathered], features[4, gathered], features[5, gathered] = trend, error0, error1
                features[FEATURES, gathered] = short(minus(value, base))
                gathered += 1
            elif len(residuals):
                residuals[i] = residual = minus(value, expected)
                errors[i] = short(residual) << ERROR_BITS
            else:
                errors[i] = short(value) << ERROR_BITS
                values[i] = value = plus(expected, value)
            step0, last = short(minus(value, last)), value
