"""The quick coding of a column that seldom changes, or that seldom changes its step."""

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.side_information import Known, SideInformation, plus
from hybridinr_jax.packing.wire import Reader, Writer, check

ORDERS = 0, 1  # The plan's argument: are the runs of the indices, or of their steps?


def write(out: Writer, column: Known, side: SideInformation) -> None:
    series = np.diff(column.index[:-1], prepend=0) if side.argument else column.index[:-1]
    out.sparse(series, np.append(True, series[1:] != series[:-1]))


def read(source: Reader, side: SideInformation) -> Known:
    starts, values = source.sparse(side.rows)
    check(side.argument in ORDERS and len(starts) and starts[0] == 0, "run")
    column = Known.without_errors(np.empty(side.rows + 1, np.int64))
    _fill(column.index, np.append(starts, side.rows), values, side.argument)
    return column


@compiled
def _fill(index: np.ndarray, bounds: np.ndarray, values: np.ndarray, order: int) -> None:
    last = index[-1] = 0
    for run, value in enumerate(values):
        first, step = (plus(last, value), value) if order else (value, 0)
        for k in range(bounds[run + 1] - bounds[run]):
            last = index[np.uint64(bounds[run] + k)] = plus(first, k * step)
