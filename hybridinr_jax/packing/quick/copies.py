"""The quick coding of a column that another one decides, as a beam decides its ring."""

import numpy as np

from hybridinr_jax.packing.quantise import spaced_rows
from hybridinr_jax.packing.side_information import Known, SideInformation
from hybridinr_jax.packing.wire import Reader, Writer, check

# The plan's argument: is the index the key's plus a constant, or looked up by the key's low byte?
SHIFTED, LOOKED_UP = 0, 1
_ENTRIES = 1, 256
_SAMPLE = 512


def fits(index: np.ndarray, key: np.ndarray, argument: int) -> bool:
    """Does the key decide every row of a sample?"""
    rows = spaced_rows(len(index), _SAMPLE)
    index, key = index[rows].astype(np.int64), key[rows]
    if argument == LOOKED_UP and 4 * np.count_nonzero(np.bincount(key & 255)) > len(rows):
        return False  # With few rows for each entry, any column would fit.
    return np.array_equal(_copied(_table(index, key, argument), key, argument), index)


def _table(index: np.ndarray, key: np.ndarray, argument: int) -> np.ndarray:
    if argument == SHIFTED:
        return (index - key)[len(index) // 2 :][:1]
    table = np.zeros(_ENTRIES[LOOKED_UP], np.int64)
    table[key & 255] = index
    return table


def _copied(table: np.ndarray, key: np.ndarray, argument: int) -> np.ndarray:
    return key + table[0] if argument == SHIFTED else table.take(key.astype(np.uint8))


def write(out: Writer, column: Known, side: SideInformation) -> None:
    index, key = column.index[:-1], side.key[:-1]
    table = _table(index, key, side.argument)
    out.sparse(table, table != 0)
    out.sparse(index, index != _copied(table, key, side.argument))


def read(source: Reader, side: SideInformation) -> Known:
    check(side.argument in (SHIFTED, LOOKED_UP), "prediction")
    table = np.zeros(_ENTRIES[side.argument], np.int64)
    places, entries = source.sparse(len(table))
    table[places] = entries
    index = _copied(table, side.key, side.argument)
    rows, exceptions = source.sparse(side.rows)
    index[rows], index[-1] = exceptions, 0
    return Known.without_errors(index)
