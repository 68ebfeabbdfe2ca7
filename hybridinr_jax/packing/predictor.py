"""The coding of a column of whole numbers, each predicted from four earlier rows and from other columns.

`fit` makes the prediction, and `mixer` codes its error. All of it is integer. A sum
that could overflow uses `plus` or `minus`, and all others are of bounded terms.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from hybridinr_jax.kernels.coder import POSITION, Coder
from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.least_squares import INPUTS, new_fit, predict, update
from hybridinr_jax.packing.mixer import MOST_BYTES, code_number, new_contexts
from hybridinr_jax.packing.side_information import (
    ERROR_BITS,
    ERROR_ONE,
    GUIDES,
    SHARE_BITS,
    SHARE_ONE,
    Known,
    References,
    SideInformation,
    level,
    minus,
    plus,
)
from hybridinr_jax.packing.space import scattered_rows

MEMORIES = (0, 4, 6, 8)  # A fit forgets one part in 2 to this power at each update. The first means no fit.
_SLOW_MEMORY = MEMORIES[-1]  # Updated at every fourth row only.
_LARGEST = 1 << 55  # Leaves room to add a few up, even in sixteenths.
U = np.uint64


def chain(count: int, lag: int) -> References:
    """Rows at fixed distances, for scanners that interleave `lag` beams or for images that wide."""
    backs = (1, 2, 3, 4) if lag == 1 else (lag, 2 * lag, 1, lag + 1)
    rows = np.arange(count, dtype=np.int32)[:, None] - np.array(backs, np.int32)
    rows[: 2 * lag + 2][rows[: 2 * lag + 2] < 0] = count
    return References(rows, np.array([[0, SHARE_ONE, 0, 0]], np.uint8))


def _run(column: Known, side: SideInformation, shifts: bytes, rows: np.ndarray, coder: Coder) -> bool:
    references, guides = side.references, side.guides
    return _code_rows(
        (column.index, column.errors, rows),
        (references.rows, references.shares, side.key, side.distance),
        tuple(guide.index for guide in guides),
        tuple(guide.errors for guide in guides),
        tuple(shift & 63 for shift in shifts.ljust(GUIDES, b"\0")),
        MEMORIES[side.memory],
        new_fit(),
        new_contexts(len(rows)),
        (coder.state, coder.buffer),
        coder.decoding,
    )


def _guide_shifts(column: Known, side: SideInformation) -> bytes:
    """The low bits to drop from guides that change more than the column, to keep them in the fit's range."""
    rows = scattered_rows(side.rows)
    before = side.references.rows[rows, 0]
    own, *others = (
        int(np.sort(np.abs(known.index[rows] - known.index[before]))[len(rows) * 7 // 8]).bit_length()
        for known in (column, *side.guides)
    )
    return bytes(max(other - own, 0) for other in others)


def encode(column: Known, side: SideInformation, rows: np.ndarray | None = None) -> bytes:
    """Fills `column.errors`. A trial codes only some `rows`."""
    rows = np.arange(side.rows) if rows is None else rows
    shifts = _guide_shifts(column, side) if side.memory else b""
    for room in 12, MOST_BYTES:
        coder = Coder()
        coder.buffer = np.empty(room * len(rows) + MOST_BYTES, np.uint8)
        if _run(column, side, shifts, rows, coder):
            break
    return shifts + coder.finish()


def decode(payload: bytes, side: SideInformation) -> Known:
    """Any payload decodes to something, in time proportional to the number of rows."""
    column, start = Known.blank(side.rows), GUIDES if side.memory else 0
    _run(column, side, bytes(payload[:start]), np.arange(side.rows), Coder(payload[start:]))
    return column


def _alone(count: int) -> SideInformation:
    nothing = Known.blank(count)
    return SideInformation(chain(count, 1), 0, (nothing,) * GUIDES, nothing.index, np.empty(0, np.int64))


def encode_series(values: np.ndarray) -> bytes:
    return encode(Known.of(values), _alone(len(values)))


def decode_series(payload: bytes, count: int) -> np.ndarray:
    return decode(payload, _alone(count)).index[:-1]


@inlined
def _signed_level(value: int) -> int:
    return level(value) if value >= 0 else -level(-value)


@inlined
def _bounded(value: int) -> int:
    return min(max(value, -_LARGEST), _LARGEST)


@inlined
def _hash(slot: int, a: int, b: int, c: int) -> int:
    mixed = plus(plus(a * 0x2545F4914F6CDD1D, b) * 0x5851F42D4C957F2D, c)
    return (mixed << 3 | slot) * 0x14057B7EF767814F >> 40


@inlined
def _along_ray(value: int, there: int, here: int) -> int:
    """The change of `value`, in sixteenths, if its point moved along its ray between these distances."""
    dropped = 38 - leading_zeros(abs(value) | 1 << 25)
    return _bounded(((value >> dropped) * (here - there) << ERROR_BITS) // there << dropped)


@compiled
def _code_rows(
    column: tuple,
    sides: tuple,
    guides: tuple,
    guide_errors: tuple,
    shifts: tuple,
    memory: int,
    fit: np.ndarray,
    contexts: tuple,
    coder: tuple,
    decoding: bool,
) -> bool:
    values, errors, rows = column
    references, shares, key, distance = sides
    usual, last, before = 0, 0, 0
    for i in rows:
        if not decoding and coder[0][POSITION] + MOST_BYTES > len(coder[1]):
            return False
        r0, r1, r2, r3 = U(references[i, 0]), U(references[i, 1]), U(references[i, 2]), U(references[i, 3])
        base = values[r0]
        d1, d2 = _bounded(minus(values[r1], base)), _bounded(minus(values[r2], base))
        d3 = _bounded(minus(values[r3], base))
        guess, largest = 0, 0
        if memory:
            s = min(i, len(shares) - 1)
            mean = plus(plus(shares[s, 1] * d1, shares[s, 2] * d2), shares[s, 3] * d3)
            fit[INPUTS] = mean >> SHARE_BITS - ERROR_BITS
            fit[INPUTS + 1], fit[INPUTS + 2] = d2 - d1 << ERROR_BITS, d3 - d2 << ERROR_BITS
            for g in range(GUIDES):
                guide, shift = guides[g], shifts[g]
                fit[INPUTS + 3 + g] = _bounded(minus(guide[i], guide[r0])) << ERROR_BITS >> shift
                fit[INPUTS + 6 + g] = _bounded(minus(guide[r1], guide[r0])) << ERROR_BITS >> shift
                fit[INPUTS + 9 + g] = 0 if len(distance) else _bounded(guide_errors[g][i]) >> shift
            if len(distance):
                here, a, b, c = distance[i], distance[r0], distance[r1], distance[r2]
                if here < 32 * min(a, b, c) and max(a, b, c) < 32 * here:
                    a = _along_ray(base, a, here)
                    b, c = _along_ray(values[r1], b, here), _along_ray(values[r2], c, here)
                    fit[INPUTS + 9], fit[INPUTS + 10], fit[INPUTS + 11] = a, a - b, a - 2 * b + c
            guess, largest = predict(fit)
        step = plus(guess, ERROR_ONE // 2) >> ERROR_BITS
        fraction = minus(guess, step << ERROR_BITS)
        e0, e1 = errors[r0], errors[r1]
        near = 4 * abs(e0) + 2 * abs(e1) + abs(errors[r2]) + abs(errors[r3])
        scale = level(near + 8 * usual >> 6)
        g0, g1 = level(abs(guide_errors[0][i]) >> 3), level(abs(guide_errors[1][i]) >> 3)
        h0 = _hash(0, scale, level(usual >> 4) >> 1, fraction + 4 >> 3)
        h1 = _hash(1, g0, g1 >> 1, scale >> 2)
        h2 = _hash(2, plus(key[i] * 65599, key[r0]), scale >> 1, 0)
        if memory:
            g2 = level(abs(guide_errors[2][i]) >> 4)
            h3 = _hash(3, _signed_level(step) >> 1, _signed_level(d1 - step) >> 2, 0)
            h4 = _hash(4, base + step if -1024 < base < 1024 else 0, 0, 0)
            h5 = _hash(5, _signed_level(e0 >> 4) >> 2, _signed_level(e1 >> 4) >> 2, g2 >> 1)
        else:
            h3 = _hash(3, plus(base * 65599, d1), d2, d3)
            h4 = _hash(4, base, guides[0][i], key[i])
            h5 = _hash(5, last, before, g0 >> 1)
        expected, hashes = plus(base, step), (h0, h1, h2, h3, h4, h5)
        error = code_number(minus(values[i], expected), not memory, hashes, contexts, coder, decoding)
        values[i] = plus(expected, error)
        miss = (_bounded(error) << ERROR_BITS) - fraction
        errors[i] = _bounded(miss)
        usual += min(abs(errors[i]), 4 * usual + 2 * ERROR_ONE) - usual + 8 >> 4
        if error:
            last, before = error, last
        if memory and (memory < _SLOW_MEMORY or i & 3 == 0):
            update(fit, largest, miss, (7 * abs(miss) + 2 * usual >> 2) + 6, memory)
    return True
