"""The quick coding of a clock or an angle, which steps by a fixed time between any two beams.

The stream holds the usual step for each pair of categories. The loop carries the fraction that the column's
type rounded away, so it also predicts which way the next value will round.
"""

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.grid import from_ordered_bits
from hybridinr_jax.packing.quick.arithmetic import short
from hybridinr_jax.packing.quick.groups import Residuals, estimated_bits, next_residual
from hybridinr_jax.packing.quick.sampling import Runs, all_rows, some_runs
from hybridinr_jax.packing.side_information import ERROR_BITS, Known, SideInformation, minus, plus
from hybridinr_jax.packing.wire import Reader, Writer, check

WIDTHS = 0, 4, 8  # The plan's argument: the bytes of the floats whose bits the indices are, if they are.
PAIRS = 1 << 16
CONTEXTS = 2 * 4 * 8
_STEP_BITS = 10  # A step is stored to this many bits below the column's usual precision.
_LARGEST = 2.0**60
_SAMPLE_RUNS, _SAMPLE_LENGTH = 8, 384
U = np.uint64


def estimate(column: Known, side: SideInformation) -> float:
    """Bits a row."""
    runs, residuals = some_runs(side.rows, _SAMPLE_RUNS, _SAMPLE_LENGTH), Residuals.blank(side.rows)
    rows = runs.rows[1:]
    pairs, steps, unit = _usual_steps(column, side, rows)
    _run(column, side, runs, _table(pairs, steps, unit), residuals)
    bits = estimated_bits(residuals.values[rows], residuals.contexts[rows] >> 3)
    return bits + 8 * len(pairs) / len(rows)


def write(out: Writer, column: Known, side: SideInformation) -> None:
    """Fills `column.errors`."""
    rows = some_runs(side.rows, 4 * _SAMPLE_RUNS, _SAMPLE_LENGTH).rows[1:]
    pairs, steps, unit = _usual_steps(column, side, rows)
    out.real(unit)
    out.count(len(pairs))
    out.array(np.diff(pairs, prepend=-1))
    out.array(steps)
    residuals = Residuals.blank(side.rows)
    _run(column, side, all_rows(side.rows), _table(pairs, steps, unit), residuals)
    residuals.write(out, CONTEXTS)


def read(source: Reader, side: SideInformation) -> Known:
    unit, (pairs, steps) = source.real(), source.sparse(PAIRS)
    check(side.argument in WIDTHS and 1 / _LARGEST <= unit <= _LARGEST, "prediction")
    column, residuals = Known.unfilled(side.rows), Residuals.read(source, side.rows, CONTEXTS)
    _run(column, side, all_rows(side.rows), _table(pairs, steps, unit), residuals)
    residuals.check_used()
    return column


@np.errstate(all="ignore")
def _usual_steps(
    column: Known, side: SideInformation, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The pairs that occur, in order; each one's step, as a whole number of units; and the unit."""
    here, before = column.index[rows], column.index[rows - 1]
    steps, gaps = (here - before).astype(np.float64), np.ones(len(rows))
    if side.argument:
        times, earlier = (from_ordered_bits(bits, np.dtype(f"f{side.argument}")) for bits in (here, before))
        steps, gaps = times.astype(np.float64) - earlier, np.spacing(np.abs(times)).astype(np.float64)
        steps = np.where(np.abs(steps) < _LARGEST, steps, 0)
        gaps = np.nan_to_num(gaps, nan=_LARGEST).clip(2**_STEP_BITS / _LARGEST, _LARGEST)
    pairs = ((side.key[rows - 1] & 255) << 8 | side.key[rows] & 255).astype(np.uint16)
    order = np.argsort(steps)
    order = order[np.argsort(pairs[order], kind="stable")]
    pairs, steps, gaps = pairs[order].astype(np.int64), steps[order], gaps[order]
    starts = np.flatnonzero(np.diff(pairs, prepend=-1))
    counts = np.diff(starts, append=len(pairs))
    # The mean of the steps that differ from the median by no more than rounding. Finer floats tell more.
    middles = starts + counts // 2
    offsets, usual_gap = steps - np.repeat(steps[middles], counts), float(np.median(gaps))
    near = np.abs(offsets) <= 1.5 * np.maximum(gaps, np.repeat(gaps[middles], counts))
    trust = near / (gaps + usual_gap / 8) ** 2
    means = steps[middles] + np.add.reduceat(offsets * trust, starts) / np.add.reduceat(trust, starts)
    unit = usual_gap / 2**_STEP_BITS
    whole = np.rint(means / unit).clip(-_LARGEST, _LARGEST).astype(np.int64)
    return pairs[starts][whole != 0], whole[whole != 0], unit


def _table(pairs: np.ndarray, steps: np.ndarray, unit: float) -> np.ndarray:
    table = np.zeros(PAIRS)
    table[pairs] = (steps * unit).clip(-_LARGEST, _LARGEST)
    return table


def _run(column: Known, side: SideInformation, runs: Runs, table: np.ndarray, residuals: Residuals) -> None:
    _code_rows(column.index, column.errors, (side.key, table, side.argument), tuple(runs), residuals.arrays)


@inlined
def _real(index: int, width: int) -> float:
    """The float with these ordered bits. One that is huge or no number counts as zero."""
    if width == 4:
        bits32 = np.int32(index)
        real = np.float64(np.int32(bits32 ^ ((bits32 >> 31) & 0x7FFFFFFF)).view(np.float32))
    else:
        real = np.int64(index ^ ((index >> 63) & 0x7FFFFFFFFFFFFFFF)).view(np.float64)
    return real if abs(real) < _LARGEST else 0.0


@inlined
def _nearest(real: float, width: int) -> np.int64:
    """The ordered bits of the nearest float."""
    if width == 4:
        bits32 = np.int64(np.float32(real).view(np.int32))
        return bits32 ^ ((bits32 >> 63) & 0x7FFFFFFF)
    bits = np.float64(real).view(np.int64)
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@inlined
def _gap(real: float, width: int) -> float:
    """The spacing of the normal floats of this width around a number."""
    power = np.int64(np.float64(real).view(np.int64) & 0x7FF0000000000000).view(np.float64)
    return power * (2.0**-23 if width == 4 else 2.0**-52)


@compiled
def _code_rows(values: np.ndarray, errors: np.ndarray, sides: tuple, runs: tuple, coded: tuple) -> None:
    """With cursors, decode. With none, fill the residuals."""
    key, table, width = sides
    residuals, contexts, cursors = coded
    for start in runs[0]:
        before = U(start - 1 if start else len(values) - 1)
        last, pair, carry, misses = values[before], key[before] & 255, 0.0, 0
        time = _real(last, width) if width else 0.0
        for row in range(start, start + runs[1]):
            i = U(row)
            pair = ((pair & 255) << 8) | (key[i] & 255)
            ahead = carry + table[U(pair)]
            if width:
                near = np.float64(np.float32(time + ahead)) if width == 4 else time + ahead
                expected = _nearest(near, width)
                lean, gap = ahead - (near - time), _gap(near, width)
            else:
                near = np.rint(ahead)
                expected, lean, gap = plus(last, np.int64(near)), ahead - near, 1.0
            sign, size = -1 if lean < 0 else 1, 8 * abs(lean)
            doubt = np.int64(size > gap) + np.int64(size > 2 * gap) + np.int64(size > 3 * gap)
            context = (4 * np.int64(table[U(pair)] != 0) + doubt) * 8 + misses
            if len(cursors):
                residual = next_residual(residuals, cursors, contexts[U(context)])
            else:
                residual = sign * minus(values[i], expected)
                residuals[i], contexts[i] = residual, context
            misses = (misses << 1) & 7
            if residual == 0:
                last, time, carry = expected, near, lean
            else:
                # A miss by one shows that the true time lay just past the middle between two values.
                last, misses = plus(expected, sign * residual), misses | 1
                time, carry = _real(last, width), -0.375 * sign * gap if residual == 1 else 0.0
            values[i], errors[i] = last, short(sign * residual) << ERROR_BITS
