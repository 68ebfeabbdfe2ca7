"""The quick coding of categories that follow one another by habit, such as beams and return numbers.

Each category remembers the two that last followed it. A row names one of those or, failing that, how far on
its own is. So a firing order costs next to nothing, and a beam that falls silent is paid for once.
"""

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.quick.groups import Residuals, estimated_bits, next_residual
from hybridinr_jax.packing.quick.sampling import Runs, all_rows, some_runs
from hybridinr_jax.packing.side_information import ERROR_BITS, Known, SideInformation, minus, plus
from hybridinr_jax.packing.wire import Reader, Writer

CATEGORIES = 256  # A column's indices must span no more than this.
CONTEXTS = 1 << 10
_TRIAL_RUNS, _TRIAL_LENGTH = 4, 1024
U = np.uint64


def estimate(column: Known, side: SideInformation) -> float:
    """Bits a row."""
    runs, residuals = some_runs(side.rows, _TRIAL_RUNS, _TRIAL_LENGTH), Residuals.blank(side.rows)
    _run(column, runs, _span(column), residuals)
    rows = runs.rows[runs.length // 2 :]  # At first, nothing is remembered.
    return estimated_bits(residuals.values[rows], residuals.contexts[rows] & 15)


def write(out: Writer, column: Known, side: SideInformation) -> None:
    """Fills `column.errors`."""
    residuals, (low, count) = Residuals.blank(side.rows), _span(column)
    out.integer(low)
    out.count(count - 1)
    _run(column, all_rows(side.rows), (low, count), residuals)
    residuals.write(out, CONTEXTS)


def read(source: Reader, side: SideInformation) -> Known:
    span = source.integer(), source.count(CATEGORIES - 1) + 1
    column, residuals = Known.unfilled(side.rows), Residuals.read(source, side.rows, CONTEXTS)
    _run(column, all_rows(side.rows), span, residuals)
    residuals.check_used()
    return column


def _span(column: Known) -> tuple[int, int]:
    low = int(column.index[:-1].min())
    return low, int(column.index[:-1].max()) - low + 1


def _run(column: Known, runs: Runs, span: tuple[int, int], residuals: Residuals) -> None:
    memory = np.zeros((2 * CATEGORIES, 4), np.uint8)
    _code_rows(column.index, column.errors, tuple(runs), span, memory, residuals.arrays)


@compiled
def _code_rows(
    values: np.ndarray, errors: np.ndarray, runs: tuple, span: tuple, memory: np.ndarray, coded: tuple
) -> None:
    """With cursors, decode. With none, fill the residuals."""
    low, count = span
    residuals, contexts, cursors = coded
    last = slot = outcome = 0
    for start in runs[0]:
        for row in range(start, start + runs[1]):
            i, at = U(row), U(slot)
            first, second, history = np.int64(memory[at, 0]), np.int64(memory[at, 1]), np.int64(memory[at, 2])
            context = (history << 2) | outcome
            if len(cursors):
                residual = next_residual(residuals, cursors, contexts[U(context)])
                if residual == 0:
                    value = first
                else:
                    value = second if residual == 1 else (last + (residual & 511) - 2) % count
                values[i] = plus(low, value)
            else:
                value = minus(values[i], low)
                residual = 0 if value == first else 1 if value == second else 2 + (value - last) % count
                residuals[i], contexts[i] = residual, context
            outcome = 0
            if residual:
                outcome = 1 if residual == 1 else 2
                memory[at, 0], memory[at, 1] = value, first
            memory[at, 2], errors[i] = (history << 2) | outcome, outcome << ERROR_BITS
            last, slot = value, 2 * value + (value == last)  # Dual returns repeat each beam.
