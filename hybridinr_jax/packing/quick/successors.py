"""The quick coding of categories that follow one another by habit, such as beams and return numbers.

Each category lists all the others, with those that have lately followed it first, and a row names a place in
the last row's list. So a firing order costs next to nothing, and a beam that falls silent is paid for once.
"""

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.quick.groups import Residuals, estimated_bits, next_residual
from hybridinr_jax.packing.quick.sampling import Runs, all_rows, some_runs
from hybridinr_jax.packing.side_information import ERROR_BITS, Known, S, SideInformation, minus, plus
from hybridinr_jax.packing.wire import Reader, Writer

CATEGORIES = 256  # A column's indices must span no more than this.
CONTEXTS = 1 << 10
_VARIANTS = 32  # lists for each category: by a hash of the key, and by whether the last row was a repeat
_TRIAL_RUNS, _TRIAL_LENGTH = 16, 256
U = np.uint64


def estimate(column: Known, side: SideInformation) -> float:
    """Bits a row."""
    runs, residuals = some_runs(side.rows, _TRIAL_RUNS, _TRIAL_LENGTH), Residuals.blank(side.rows)
    _run(column, side, runs, _span(column), residuals)
    rows = runs.rows[len(runs.starts) * runs.length // 4 :]  # At first, nothing is remembered.
    return estimated_bits(residuals.values[rows], residuals.contexts[rows] & 15)


def write(out: Writer, column: Known, side: SideInformation) -> None:
    """Fills `column.errors`."""
    residuals, (low, count) = Residuals.blank(side.rows), _span(column)
    out.integer(low)
    out.count(count - 1)
    _run(column, side, all_rows(side.rows), (low, count), residuals)
    residuals.write(out, CONTEXTS)


def read(source: Reader, side: SideInformation) -> Known:
    span = source.integer(), source.count(CATEGORIES - 1) + 1
    column, residuals = Known.unfilled(side.rows), Residuals.read(source, side.rows, CONTEXTS)
    _run(column, side, all_rows(side.rows), span, residuals)
    residuals.check_used()
    return column


def _span(column: Known) -> tuple[int, int]:
    low = int(column.index[:-1].min())
    return low, int(column.index[:-1].max()) - low + 1


def _run(
    column: Known, side: SideInformation, runs: Runs, span: tuple[int, int], residuals: Residuals
) -> None:
    count = span[1]
    onward = (np.arange(count, dtype=np.int16)[:, None] + np.arange(1, count + 1, dtype=np.int16)) % count
    lists = np.tile(onward.astype(np.uint8), (_VARIANTS, 1))
    memory = lists, np.zeros(len(lists), np.uint8)
    _code_rows((column.index, column.errors, side.key), tuple(runs), span, memory, residuals.arrays)


@compiled
def _code_rows(column: tuple, runs: tuple, span: tuple, memory: tuple, coded: tuple) -> None:
    """With cursors, decode. With none, fill the residuals."""
    values, errors, key = column
    low, count = span
    lists, histories = memory
    residuals, contexts, cursors = coded
    last = repeated = outcome = 0
    for start in runs[0]:
        for row in range(start, start + runs[1]):
            i = U(row)
            slot = U((((key[i] & 255) * 37 >> 4) % (_VARIANTS // 2) * 2 + repeated) * count + last)
            history, place = np.int64(histories[slot]), 0
            context = (history << 2) | outcome
            if len(cursors):
                place = next_residual(residuals, cursors, contexts[U(context)])
            else:
                while lists[slot, U(place)] != minus(values[i], low):
                    place += 1
                residuals[i], contexts[i] = place, context
            if place == 0:
                value, outcome = S(lists[slot, 0]), 0
            else:
                place = min(max(place, 1), count) % count
                value, outcome = S(lists[slot, U(place)]), min(place, 2)
                # One exception does not break a habit: a category takes the lead at its second miss in a row.
                front = 0 if history & 3 else 1
                for later in range(place, front, -1):
                    lists[slot, U(later)] = lists[slot, U(later - 1)]
                lists[slot, U(min(front, place))] = value
            histories[slot], errors[i], values[i] = (
                (history << 2) | outcome,
                outcome << ERROR_BITS,
                plus(low, value),
            )
            last, repeated = value, int(value == last)  # Dual returns repeat each beam.
