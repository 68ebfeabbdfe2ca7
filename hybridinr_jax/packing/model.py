"""The coding of a column of whole numbers, each predicted from four earlier rows and from other columns.

A least-squares fit that follows the data makes the prediction, and `mixer` codes its error. The fit
uses only float64 operations that IEEE 754 defines to the last bit, in a fixed order and never fused,
so it is the same on every machine.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hybridinr_jax.kernels.coder import _POSITION, Coder
from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.evidence import ERROR_ONE, GUIDES, SHARE_ONE, Evidence, Known, References, level
from hybridinr_jax.packing.mixer import MOST_BYTES, code_number, new_model

FEATURES = 12
MEMORIES = (0.0, 0.9, 0.98, 0.995)  # What a fit keeps of its past at each row. The first means no fit.
_TINY = 1e-30  # Keeps decaying sums away from subnormal numbers, which some processes flush to zero.
_LARGEST = 2.0**55  # Leaves room to add a few errors up.
U = np.uint64


def chain(count: int, lag: int) -> References:
    """Rows at fixed distances, for scanners that interleave `lag` beams or for images that wide."""
    backs = (1, 2, 3, 4) if lag == 1 else (lag, 2 * lag, 1, lag + 1)
    rows = np.arange(count, dtype=np.int32)[:, None] - np.array(backs, np.int32)
    rows[: 2 * lag + 2][rows[: 2 * lag + 2] < 0] = count
    return References(rows, np.array([[0, SHARE_ONE, 0, 0]], np.uint8))


def _run(column: Known, evidence: Evidence, rows: np.ndarray, coder: Coder) -> bool:
    references, guides = evidence.references, evidence.guides
    return _code_rows(
        (column.index, column.errors, rows),
        (references.rows, references.shares, evidence.key, evidence.distance),
        tuple(guide.index for guide in guides),
        tuple(guide.errors for guide in guides),
        MEMORIES[evidence.memory],
        new_model(len(rows)),
        (coder.state, coder.buffer),
        coder.decoding,
    )


def encode(column: Known, evidence: Evidence, rows: np.ndarray | None = None) -> bytes:
    """Fills `column.errors`. A trial codes only some `rows`."""
    rows = np.arange(evidence.rows) if rows is None else rows
    for room in 12, MOST_BYTES:
        coder = Coder()
        coder.buffer = np.empty(room * len(rows) + MOST_BYTES, np.uint8)
        if _run(column, evidence, rows, coder):
            break
    return coder.finish()


def decode(payload: bytes, evidence: Evidence) -> Known:
    """Any payload decodes to something, in time proportional to the number of rows."""
    column = Known.blank(evidence.rows)
    _run(column, evidence, np.arange(evidence.rows), Coder(payload))
    return column


def _alone(count: int) -> Evidence:
    nothing = Known.blank(count)
    return Evidence(chain(count, 1), 0, (nothing,) * GUIDES, nothing.index, np.empty(0))


def encode_series(values: np.ndarray) -> bytes:
    return encode(Known.of(values), _alone(len(values)))


def decode_series(payload: bytes, count: int) -> np.ndarray:
    return decode(payload, _alone(count)).index[:-1]


@inlined
def _signed_level(value: int) -> int:
    return level(value) if value >= 0 else -level(-value)


@inlined
def _bounded(value: float) -> int:
    return int(min(max(value, -_LARGEST), _LARGEST))


@inlined
def _hash(slot: int, a: int, b: int, c: int) -> int:
    return (((a * 0x2545F4914F6CDD1D + b) * 0x5851F42D4C957F2D + c) * 8 + slot) * 0x14057B7EF767814F >> 40


@intrinsic
def _blend(_: Any, fit: Any, row: Any, keep: Any, other: Any, share: Any) -> Any:
    """`fit[row] = fit[row] * keep + (fit[other] * share + _TINY)`, which Numba would not vectorise."""
    vector = ir.VectorType(ir.DoubleType(), FEATURES)

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        data = context.make_array(fit)(context, builder, values[0]).data

        def address(row: Any) -> Any:
            return builder.bitcast(
                builder.gep(data, [builder.mul(row, row.type(FEATURES))]), vector.as_pointer()
            )

        def product(row: Any, factor: Any) -> Any:
            one = builder.insert_element(vector(None), factor, ir.IntType(32)(0))
            repeated = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), FEATURES)(None))
            return builder.fmul(builder.load(address(row), typ=vector, align=8), repeated)

        added = builder.fadd(product(*values[3:]), vector([_TINY] * FEATURES))
        builder.store(builder.fadd(product(*values[1:3]), added), address(values[1]), align=8)

    return types.none(fit, types.int64, types.float64, types.int64, types.float64), build


@inlined
def _refit(fit: np.ndarray, target: float, weight: float, memory: float) -> None:
    """Add a row to the normal equations, and take one Gauss-Seidel sweep towards their solution."""
    features, weights, slopes = FEATURES, FEATURES + 1, FEATURES + 2
    _blend(fit, slopes, memory, features, weight * target)
    for j in range(FEATURES):
        _blend(fit, j, memory, features, weight * fit[features, j])
        change = fit[slopes, j] * (1.0 / (fit[j, j] + 0.5))
        fit[weights, j] += change
        _blend(fit, slopes, 1.0, j, -change)


@compiled
def _code_rows(
    column: tuple,
    sides: tuple,
    guides: tuple,
    guide_errors: tuple,
    memory: float,
    model: tuple,
    coder: tuple,
    decoding: bool,
) -> bool:
    values, errors, rows = column
    references, shares, key, distance = sides
    fit = np.zeros((FEATURES + 3, FEATURES))
    usual, last, before = 0, 0, 0
    for i in rows:
        if not decoding and coder[0][_POSITION] + MOST_BYTES > len(coder[1]):
            return False
        r0, r1, r2, r3 = U(references[i, 0]), U(references[i, 1]), U(references[i, 2]), U(references[i, 3])
        base = values[r0]
        d1, d2, d3 = values[r1] - base, values[r2] - base, values[r3] - base
        guess = 0.0
        if memory:
            s = min(i, len(shares) - 1)
            fit[FEATURES, 0] = (shares[s, 1] * d1 + shares[s, 2] * d2 + shares[s, 3] * d3) / SHARE_ONE
            fit[FEATURES, 1], fit[FEATURES, 2] = d2 - d1, d3 - d2
            for g in range(GUIDES):
                guide = guides[g]
                fit[FEATURES, 3 + g] = guide[i] - guide[r0]
                fit[FEATURES, 6 + g] = guide[r1] - guide[r0]
                fit[FEATURES, 9 + g] = guide_errors[g][i] / ERROR_ONE
            if len(distance):
                here = distance[i]
                a, b, c = here / distance[r0], here / distance[r1], here / distance[r2]
                steady = min(a, b, c) > 1 / 32 and max(a, b, c) < 32
                a, b, c = base * a, values[r1] * b, values[r2] * c
                fit[FEATURES, 9] = a - base if steady else 0.0
                fit[FEATURES, 10] = a - b + d1 if steady else 0.0
                fit[FEATURES, 11] = (a - b) - (b - c) + d1 + d1 - d2 if steady else 0.0
            for j in range(FEATURES):
                guess += fit[FEATURES, j] * fit[FEATURES + 1, j]
            if not abs(guess) < _LARGEST:
                guess = 0.0
        step = np.int64(np.rint(guess))
        e0, e1 = errors[r0], errors[r1]
        near = 4 * abs(e0) + 2 * abs(e1) + abs(errors[r2]) + abs(errors[r3])
        scale = level(near + 8 * usual >> 6)
        g0, g1 = level(abs(guide_errors[0][i]) >> 3), level(abs(guide_errors[1][i]) >> 3)
        category = key[i] * 65599 + key[r0]
        h0 = _hash(0, scale, level(usual >> 4) >> 1, np.int64((guess - step) * 4.0))
        h1 = _hash(1, g0, g1 >> 1, scale >> 2)
        h2 = _hash(2, category, scale >> 1, 0)
        if memory:
            g2 = level(abs(guide_errors[2][i]) >> 4)
            h3 = _hash(3, _signed_level(step) >> 1, _signed_level(_bounded(d1 - guess)) >> 2, 0)
            h4 = _hash(4, base + step if -1024 < base < 1024 else 0, 0, 0)
            h5 = _hash(5, _signed_level(e0 >> 4) >> 2, _signed_level(e1 >> 4) >> 2, g2 >> 1)
        else:
            h3 = _hash(3, base * 65599 + d1, d2, d3)
            h4 = _hash(4, base, guides[0][i], key[i])
            h5 = _hash(5, last, before, g0 >> 1)
        error = code_number(
            values[i] - base - step, not memory, (h0, h1, h2, h3, h4, h5), model, coder, decoding
        )
        values[i] = base + step + error
        miss = (step + error) - guess
        errors[i] = _bounded(miss * ERROR_ONE)
        usual += min(abs(errors[i]), 4 * usual + 2 * ERROR_ONE) - usual + 8 >> 4
        if error:
            last, before = error, last
        if memory and (memory < 0.99 or i & 3 == 0):
            spread = usual / ERROR_ONE
            _refit(fit, miss, 1.0 / (2 * miss * miss + spread * spread + 0.25), memory)
    return True
