"""A coordinate as its rank in a table of the values that a tile has."""

import numpy as np

from hybridinr_jax.packing.grid import read_remainder, write_remainder
from hybridinr_jax.packing.quantise import distinct_values, quantise
from hybridinr_jax.packing.wire import Reader, Writer, check


def write_table(out: Writer, values: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Return each value's rank from 1, or 0 where it is not usable."""
    table = distinct_values(values[usable])
    out.count(len(table))
    if len(table):
        column = quantise(table, 2)
        out.array(column.index)
        write_remainder(out, column.grid, column.index, table)
    return (np.searchsorted(table, values) + 1) * usable


def read_table(source: Reader, ranks: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """What each rank stands for, as float64."""
    table = np.zeros(source.count(len(ranks)) + 1)
    if len(table) > 1:
        table[1:] = read_remainder(source, source.array(len(table) - 1), dtype)
    check(0 <= ranks.min() <= ranks.max() < len(table), "rank")
    return table
