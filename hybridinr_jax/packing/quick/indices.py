"""The quickest coding of a column that can still guide others: its indices, left to pcodec."""

import numpy as np

from hybridinr_jax.packing.quick.sampling import some_runs
from hybridinr_jax.packing.side_information import ERROR_BITS, Known, SideInformation
from hybridinr_jax.packing.wire import Reader, Writer


def estimate(column: Known, side: SideInformation) -> float:
    """Bits a row."""
    return array_bits(column.index[:-1])


def array_bits(values: np.ndarray) -> float:
    """About the bits that pcodec takes for each value."""
    out, sample = Writer(), values[some_runs(len(values), 12, 640).rows]
    out.array(sample)
    return 8 * len(out) / len(sample)


def write(out: Writer, column: Known, side: SideInformation) -> None:
    """Fills `column.errors`."""
    out.array(column.index[:-1])
    _take_steps_as_errors(column)


def read(source: Reader, side: SideInformation) -> Known:
    column = Known.unfilled(side.rows)
    source.fill(column.index[:-1])
    _take_steps_as_errors(column)
    return column


def _take_steps_as_errors(column: Known) -> None:
    np.subtract(column.index[1:-1], column.index[:-2], out=column.errors[1:-1])
    column.errors[0] = 0
    np.left_shift(column.errors, ERROR_BITS, out=column.errors)
