"""The quick coding of a column that seldom changes, or that seldom changes its step."""

import numpy as np

from hybridinr_jax.packing.side_information import Known, SideInformation
from hybridinr_jax.packing.wire import Reader, Writer, check

ORDERS = 0, 1  # The plan's argument: are the runs of the indices, or of their steps?


def write(out: Writer, column: Known, side: SideInformation) -> None:
    series = np.diff(column.index[:-1], prepend=0) if side.argument else column.index[:-1]
    out.sparse(series, np.append(True, series[1:] != series[:-1]))
    column.errors[:] = 0


def read(source: Reader, side: SideInformation) -> Known:
    starts, values = source.sparse(side.rows)
    check(side.argument in ORDERS and len(starts) and starts[0] == 0, "run")
    index = np.repeat(np.append(values, 0), np.diff(starts, append=(side.rows, side.rows + 1)))
    if side.argument:
        np.cumsum(index[:-1], out=index[:-1])
    return Known(index, np.zeros(len(index), np.int64))
