"""The coding of a column of whole numbers, each predicted from four earlier rows and from other columns.

A least-squares fit that follows the data makes the prediction, and `mixer` codes its error. The fit
uses float64 sums, products and quotients in a fixed order, so it is the same on every machine.
"""

from dataclasses import dataclass

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.mixer import AT, CONTEXTS, LOW, RAW_AT, bit_length, code_number, new_weights
from hybridinr_jax.packing.wire import Reader, Writer, check

GUIDES = 3
FEATURES = 12
MEMORIES = (0.0, 0.9, 0.98, 0.998)  # What a fit keeps of its past at each row. The first means no fit.
_TINY = 1e-30  # Keeps decaying sums away from subnormal numbers, which some processes flush to zero.
U = np.uint64


@dataclass(frozen=True, eq=False)
class References:
    """Four earlier rows for each row, likeliest first. Row `n`, which holds zero, stands for none."""

    rows: np.ndarray  # int32 [n, 4]
    shares: np.ndarray  # float32 [n, 4] or, for all rows alike, [1, 4]: the weights of their mean


@dataclass(frozen=True, eq=False)
class Known:
    """A column that both sides have, each array with a zero after its last row."""

    index: np.ndarray  # int64 [n + 1]
    errors: np.ndarray  # float32 [n + 1], of its own prediction

    @staticmethod
    def of(index: np.ndarray) -> "Known":
        return Known(np.append(index, 0), np.zeros(len(index) + 1, np.float32))


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a column is predicted from."""

    references: References
    memory: int  # into MEMORIES
    guides: tuple[Known, ...]  # GUIDES columns that vary with it
    key: np.ndarray  # int64 [n + 1], a column of categories
    distance: np.ndarray  # float64 [n + 1] from a sensor at the origin, along the known axes; or empty


def chain(count: int, lag: int) -> References:
    """Rows at fixed distances, for scanners that interleave `lag` beams or for images that wide."""
    rows = np.arange(count, dtype=np.int32)[:, None] - np.int32(
        (1, 2, 3, 4) if lag == 1 else (lag, 2 * lag, 1, lag + 1)
    )
    rows[: 2 * lag + 2][rows[: 2 * lag + 2] < 0] = count
    return References(rows, np.array([[0, 1, 0, 0]], np.float32))


def _run(
    column: Known, evidence: Evidence, rows: np.ndarray, data: np.ndarray, raw: np.ndarray, decoding: bool
) -> np.ndarray:
    state = np.array([0, 2**32 - 1, int.from_bytes(data[:4].tobytes().ljust(4, b"\0")), 0, 0])
    counters = np.zeros(1 << min(20, len(column.index).bit_length() + 5), np.int32)
    references, guides = evidence.references, evidence.guides
    _code_rows(
        (column.index, column.errors, rows),
        (references.rows, references.shares, evidence.key, evidence.distance),
        (*(guide.index for guide in guides),),
        (*(guide.errors for guide in guides),),
        MEMORIES[evidence.memory],
        (counters, new_weights()),
        (state, data, raw),
        decoding,
    )
    return state


def encode(column: Known, evidence: Evidence, rows: np.ndarray | None = None) -> bytes:
    """Fills `column.errors`. A trial codes only some `rows`."""
    rows = np.arange(len(column.index) - 1) if rows is None else rows
    for room in 12, 524:  # Bytes a row. No number takes over 130 decisions, nor a decision over 4 bytes.
        data, raw = np.zeros(room * len(rows), np.uint8), np.zeros(8 * len(rows), np.uint8)
        state, out = _run(column, evidence, rows, data, raw, False), Writer()
        if state[AT] < len(data):
            break
    data[state[AT]] = (state[LOW] >> 24) + 1
    out.blob(data[: state[AT] + 1].data)
    out.blob(raw[: (state[RAW_AT] + 7) // 8].data)
    return bytes(out)


def decode(source: Reader, count: int, evidence: Evidence) -> Known:
    column = Known.of(np.zeros(count, np.int64))
    data, raw = (np.frombuffer(source.blob(), np.uint8).copy() for _ in range(2))
    state = _run(column, evidence, np.arange(count), data, raw, True)
    check(state[AT] + 1 == len(data) and (state[RAW_AT] + 7) // 8 == len(raw), "column")
    return column


def _alone(count: int) -> Evidence:
    nothing = Known.of(np.zeros(count, np.int64))
    return Evidence(chain(count, 1), 0, (nothing,) * GUIDES, nothing.index, np.empty(0))


def encode_series(values: np.ndarray) -> bytes:
    return encode(Known.of(values), _alone(len(values)))


def decode_series(source: Reader, count: int) -> np.ndarray:
    return decode(source, count, _alone(count)).index[:-1]


@inlined
def _level(size: float) -> int:
    """About twice the logarithm of a size that is not negative."""
    return np.float32(size + 1.0).view(np.int32) - 0x3F800000 >> 22


@inlined
def _signed_level(value: float) -> int:
    return _level(value) if value >= 0 else -_level(-value)


@inlined
def _hash(slot: int, a: int, b: int, c: int) -> int:
    return (((a * 0x2545F4914F6CDD1D + b) * 0x5851F42D4C957F2D + c) * 8 + slot) * 0x14057B7EF767814F >> 40


@inlined
def _refit(fit: np.ndarray, target: float, weight: float, memory: float) -> None:
    """Add a row to the normal equations, and take one Gauss-Seidel sweep towards their solution."""
    features, weights, slopes, inverses = FEATURES, FEATURES + 1, FEATURES + 2, FEATURES + 3
    for j in range(FEATURES):
        scaled = fit[features, j] * weight
        for k in range(FEATURES):
            fit[j, k] = fit[j, k] * memory + (scaled * fit[features, k] + _TINY)
        fit[slopes, j] = fit[slopes, j] * memory + (scaled * target + _TINY)
    for j in range(FEATURES):
        fit[inverses, j] = 1.0 / (fit[j, j] + 0.5)
    for j in range(FEATURES):
        change = fit[slopes, j] * fit[inverses, j]
        fit[weights, j] += change
        for k in range(FEATURES):
            fit[slopes, k] -= change * fit[j, k]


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
) -> None:
    values, errors, rows = column
    references, shares, key, distance = sides
    hashes, fit = np.zeros(CONTEXTS, np.int64), np.zeros((FEATURES + 4, FEATURES))
    usual, last, before = 0.0, 0, 0
    for i in rows:
        if coder[0][AT] >= len(coder[1]):
            return
        r0, r1, r2, r3 = U(references[i, 0]), U(references[i, 1]), U(references[i, 2]), U(references[i, 3])
        base = values[r0]
        d1, d2, d3 = values[r1] - base, values[r2] - base, values[r3] - base
        guess = 0.0
        if memory:
            s = min(i, len(shares) - 1)
            fit[FEATURES, 0] = (
                shares[s, 1] * np.float64(d1) + shares[s, 2] * np.float64(d2) + shares[s, 3] * np.float64(d3)
            )
            fit[FEATURES, 1], fit[FEATURES, 2] = d2 - d1, d3 - d2
            for g in range(GUIDES):
                guide = guides[g]
                fit[FEATURES, 3 + g] = guide[i] - guide[r0]
                fit[FEATURES, 6 + g] = guide[r1] - guide[r0]
                fit[FEATURES, 9 + g] = guide_errors[g][i]
            if len(distance):
                here = distance[i]
                a, b, c = here / distance[r0], here / distance[r1], here / distance[r2]
                steady = min(a, b, c) > 1 / 32 and max(a, b, c) < 32
                a, b, c = base * a, values[r1] * b, values[r2] * c
                fit[FEATURES, 9] = a - base if steady else 0.0
                fit[FEATURES, 10] = a - b if steady else 0.0
                fit[FEATURES, 11] = (a - b) - (b - c) if steady else 0.0
            for j in range(FEATURES):
                guess += fit[FEATURES, j] * fit[FEATURES + 1, j]
            if not abs(guess) < 2.0**62:
                guess = 0.0
        step = np.int64(np.rint(guess))
        e0, e1 = np.float64(errors[r0]), np.float64(errors[r1])
        near = (
            2.0 * abs(e0) + abs(e1) + (abs(np.float64(errors[r2])) + abs(np.float64(errors[r3]))) * 0.5
        ) * 0.25
        scale = _level(3.0 * near + usual)
        g0, g1, g2 = (
            _level(2.0 * abs(guide_errors[0][i])),
            _level(2.0 * abs(guide_errors[1][i])),
            _level(abs(guide_errors[2][i])),
        )
        category = key[i] * 65599 + key[r0]
        hashes[0] = _hash(0, scale, _level(usual) >> 1, np.int64((guess - step) * 4.0))
        hashes[1] = _hash(1, g0, g1 >> 1, scale >> 2)
        hashes[2] = _hash(2, category, scale >> 1, 0)
        if memory:
            hashes[3] = _hash(3, _signed_level(guess), _signed_level(d1 - guess) >> 1, key[i])
            hashes[4] = _hash(4, base + step, 0, 0)
            hashes[5] = _hash(5, _signed_level(e0) >> 1, _signed_level(e1) >> 1, g2 >> 1)
        else:
            hashes[3] = _hash(3, base * 65599 + d1, d2, d3)
            hashes[4] = _hash(4, base, guides[0][i], key[i])
            hashes[5] = _hash(5, last, before, g0 >> 1)
        length = max(1, min(63, scale // 2 - 2)) if memory else min(63, max(1, bit_length(abs(last))))
        error = code_number(
            values[i] - base - step, length, 3 if memory else 63, hashes, model, coder, decoding
        )
        values[i] = base + step + error
        miss = np.float64(step + error) - guess
        errors[i] = miss if abs(miss) > 2.0**-20 else 0.0
        usual += (min(abs(miss), 4.0 * usual + 2.0) - usual) * 0.0625 + _TINY
        if error:
            last, before = error, last
        if memory:
            _refit(fit, miss, 1.0 / (miss * miss + usual * usual + 0.25), memory)
