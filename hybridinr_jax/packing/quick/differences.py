"""The quick coding of a measured column in a scanner's order.

A row differs from one reference row: the one a fixed distance back, or the last with the same beam or tick.
That difference is predicted by a weighted sum of a few others, whose weights are fitted to the column.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.quick.groups import Residuals, estimated_bits, next_residual
from hybridinr_jax.packing.quick.sampling import Runs, all_rows, some_runs
from hybridinr_jax.packing.side_information import ERROR_BITS, Known, SideInformation, level, minus, plus
from hybridinr_jax.packing.wire import Reader, Writer, check

FEATURES = 7
WEIGHT_BITS = 10
MOST_WEIGHT = 1 << 20
_OWN_LEVELS, _GUIDE_LEVELS = 40, 8
CONTEXTS = 2 * _GUIDE_LEVELS * _OWN_LEVELS
_RATIO = 4  # The one feature that takes a division, and so is skipped if it has no weight.
_NO_FEATURES = np.empty((FEATURES + 1, 0))
_NO_WEIGHTS = np.zeros(FEATURES, np.int64)
U = np.uint64


def estimate(column: Known, side: SideInformation) -> float:
    """Bits a row."""
    residuals = np.rint(_fit(_features(column, side, some_runs(side.rows, 32, 32)))[1])
    last = np.frexp(residuals[:-1])[1]
    return estimated_bits(residuals[1:], last > np.median(last))


def write(out: Writer, column: Known, side: SideInformation) -> None:
    """Fills `column.errors`."""
    features = _features(column, side, some_runs(side.rows, 64, 32))
    weights = _fit(features)[0]
    if abs(weights[_RATIO]) < 1 / 16:
        weights[_RATIO] = 0
    whole = np.rint(weights * (1 << WEIGHT_BITS)).clip(-MOST_WEIGHT, MOST_WEIGHT).astype(np.int64)
    shift = max(int(np.abs(features[_RATIO + 1]).mean()).bit_length() - 4, 0)
    for number in *whole.tolist(), shift:
        out.integer(number)
    residuals = Residuals.blank(side.rows)
    _run(column, side, all_rows(side.rows), (whole, shift), residuals)
    residuals.write(out, CONTEXTS)


def read(source: Reader, side: SideInformation) -> Known:
    *weights, shift = (source.integer() for _ in range(FEATURES + 1))
    check(max(map(abs, weights)) <= MOST_WEIGHT and 0 <= shift < 32, "prediction")
    column, residuals = Known.unfilled(side.rows), Residuals.read(source, side.rows, CONTEXTS)
    _run(column, side, all_rows(side.rows), (np.array(weights, np.int64), shift), residuals)
    residuals.check_used()
    return column


def _features(column: Known, side: SideInformation, runs: Runs) -> np.ndarray:
    """Float64 [FEATURES + 1, rows]. The last holds the differences that the others predict."""
    features = np.empty((FEATURES + 1, len(runs.starts) * runs.length))
    _run(column, side, runs, (_NO_WEIGHTS, 0), Residuals.blank(0), features)
    return features


def _fit(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and what they miss. Bits grow as the logarithm of an error, so large ones count for little."""
    known, wanted = features[:-1], features[-1]
    weights, missed = np.zeros(FEATURES), wanted
    fits, floor = [(weights, missed)], 0.5 + np.median(np.abs(wanted)) / 32
    for power in 1, 1, 2, 2, 2:
        trusted = known / (np.abs(missed) + floor) ** power
        moments = trusted @ known.T
        moments[np.diag_indices(FEATURES)] = moments.diagonal() * (1 + 1e-6) + 1e-6
        weights = np.linalg.solve(moments, trusted @ wanted)
        missed = wanted - weights @ known
    fits.append((weights, missed))
    return min(fits, key=lambda fit: np.log2(0.5 + np.abs(np.rint(fit[1]))).sum())


def _run(
    column: Known,
    side: SideInformation,
    runs: Runs,
    fit: tuple[np.ndarray, int],
    residuals: Residuals,
    features: np.ndarray = _NO_FEATURES,
) -> None:
    first, second, _ = side.guides
    sides = side.references.rows.reshape(-1), first.index, first.errors, second.errors
    _code_rows(column.index, column.errors, sides, tuple(runs), fit, residuals.arrays, features)


@inlined
def _short(value: int) -> int:
    """The low 32 bits, with their sign, so that no sum of weighted features can overflow."""
    return np.int64(np.int32(value))


@inlined
def _median(a: int, b: int, c: int) -> int:
    return max(min(a, b), min(max(a, b), c))


@compiled
def _code_rows(
    values: np.ndarray,
    errors: np.ndarray,
    sides: tuple,
    runs: tuple,
    fit: tuple,
    coded: tuple,
    features: np.ndarray,
) -> None:
    """With cursors, decode. With room for features, only gather those. Otherwise, fill the residuals."""
    references, guide, first, second = sides
    weights, shift = fit
    residuals, contexts, cursors = coded
    w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
    w4, w5, w6 = weights[4], weights[5], weights[6]
    gathering, gathered, none = features.shape[1] > 0, 0, len(references)
    for start in runs[0]:
        before = U(start - 1 if start else none)
        last, last_error, last_guide = values[before], 0, guide[before]
        step0 = step1 = step2 = rise = run = 0
        for row in range(start, start + runs[1]):
            i, reference = U(row), U(references[U(row)])
            base, guide_step = values[reference], _short(minus(guide[i], last_guide))
            beside = _short(minus(last, base))
            slope = _short(minus(base, values[reference - U(1 if 0 < reference < U(none) else 0)]))
            trend, edge = _median(step0, step1, step2), _median(beside, 0, beside + slope)
            # The step that this column has lately made for such a step of its guide.
            ratio = _short((guide_step << 12) // (run + 1) * rise >> 12) if w4 or gathering else 0
            error0, error1 = _short(first[i] >> ERROR_BITS), _short(second[i] >> ERROR_BITS)
            if gathering:
                wanted = _short(minus(values[i], base))
                for k, feature in enumerate((beside, slope, trend, edge, ratio, error0, error1, wanted)):
                    features[k, gathered] = feature
                gathered += 1
                value = values[i]
            else:
                guess = w0 * beside + w1 * slope + w2 * trend + w3 * edge + w4 * ratio
                guess += w5 * error0 + w6 * error1 + (1 << (WEIGHT_BITS - 1))
                expected = plus(base, guess >> WEIGHT_BITS)
                sign = ((guess >> (WEIGHT_BITS - 2)) & 2) - 1  # Turns the likelier side to the positive.
                own = min(level((abs(errors[reference]) >> ERROR_BITS) + last_error), _OWN_LEVELS - 1)
                guided = min(64 - leading_zeros(abs(error0) >> shift), _GUIDE_LEVELS - 1)
                context = (2 * guided + (reference + U(1) == i)) * _OWN_LEVELS + own
                if len(cursors):
                    residual = next_residual(residuals, cursors, contexts[U(context)])
                    value = values[i] = plus(expected, sign * residual)
                else:
                    value = values[i]
                    residual = sign * minus(value, expected)
                    residuals[i], contexts[i] = residual, context
                errors[i] = _short(sign * residual) << ERROR_BITS
                last_error = abs(_short(residual))
            step0, step1, step2 = _short(minus(value, last)), step0, step1
            if guide_step:
                rise = (rise >> 1) + (step0 if guide_step > 0 else -step0) * 4
                run = (run >> 1) + abs(guide_step) * 4
            last, last_guide = value, guide[i]
