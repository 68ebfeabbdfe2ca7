"""The ranges that start the bytes of some values, and the records that a walk makes of them."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.signals.values.context import COLUMN, FIELDS, GUIDE, Tile
from hybridinr_jax.signals.values.references import NONE, Rounds
from hybridinr_jax.signals.values.table import COLUMNS, VALUE_BITS, Surroundings, Values

DAMAGED = "the values are damaged"
MOST_SHIFT = 15
USUAL_BITS = 4  # of a difference, to which a field's shift brings it
_SAMPLE = 2048
_Shift = Annotated[int, msgspec.Meta(ge=0, le=MOST_SHIFT)]
_Bound = Annotated[int, msgspec.Meta(ge=0, lt=1 << VALUE_BITS)]


@dataclass(frozen=True)
class Ranges:
    shifts: list[int]  # of the cells, each guide and each column
    bounds: list[tuple[int, int]]  # each column's least and greatest value

    def to_bytes(self) -> bytes:
        data = msgspec.msgpack.encode((self.shifts, self.bounds))
        return bytes([len(data)]) + data

    @staticmethod
    def from_bytes(data: bytes, columns: int) -> tuple["Ranges", bytes]:
        """The ranges, and the bytes after them."""
        try:
            end, fields = 1 + data[0], tuple[list[_Shift], list[tuple[_Bound, _Bound]]]
            shifts, bounds = msgspec.msgpack.decode(data[1:end], type=fields)
        except (IndexError, msgspec.MsgspecError) as error:
            raise CodecError(DAMAGED) from error
        if len(shifts) != FIELDS - 2 or len(bounds) != columns or any(low > high for low, high in bounds):
            raise CodecError(DAMAGED)
        return Ranges(shifts, bounds), data[end:]

    def tile(self, surroundings: Surroundings, rounds: Rounds) -> Tile:
        """With zeros for the columns."""
        records, tops = np.zeros((surroundings.rows + 1, FIELDS), np.int32), np.zeros(FIELDS, np.int64)
        known = np.vstack([surroundings.cells, surroundings.guides]).astype(np.int32, order="C")
        _copy(records, 0, known, rounds.order, True)
        tops[: len(known)] = known.max(axis=1)
        lows, highs = np.array(self.bounds + [(0, 0)] * (COLUMNS - len(self.bounds))).T.copy()
        tops[COLUMN:] = highs.max() if surroundings.chained else highs
        shifts, bits = np.array(self.shifts[:1] * 2 + self.shifts), np.frexp(tops)[1].astype(np.int64)
        setting = len(self.bounds), int(surroundings.search), int(surroundings.chained)
        return Tile(records, rounds.references, shifts, bits, lows, highs, *setting)


def arrange(values: Values, rounds: Rounds) -> tuple[Tile, Ranges]:
    """An encoder's tile, which has its columns, with the shifts that suit it."""
    bounds, chained = [(int(c.min()), int(c.max())) for c in values.columns], values.surroundings.chained
    tile = Ranges([0] * (FIELDS - 2), bounds).tile(values.surroundings, rounds)
    columns = values.columns.astype(np.int32, order="C")
    if chained:
        columns[1:] -= values.columns[:-1]
    _copy(tile.records, COLUMN, columns, rounds.order, True)
    turns = np.arange(_SAMPLE) * 0x9E3779B9 % 2**32 * values.nodes >> 32  # spread by the golden ratio
    nearest = rounds.references[turns, 0]
    gaps = abs(tile.records[turns] - tile.records[nearest]) * (nearest != NONE)[:, None]
    gaps[:, :GUIDE] = 8 * gaps[:, :GUIDE].max(axis=1, keepdims=True)
    usual = np.sort(gaps, axis=0)[_SAMPLE * 2 // 3]
    tile.shifts[:] = (np.frexp(usual)[1] - USUAL_BITS).clip(0, MOST_SHIFT)
    if chained:
        tile.shifts[COLUMN:] = tile.shifts[COLUMN]
    return tile, Ranges(tile.shifts[2:].tolist(), bounds)


def columns_of(tile: Tile, rounds: Rounds) -> np.ndarray:
    """The reverse of `arrange`: int32 [columns, rows]."""
    columns = np.empty((tile.columns, len(rounds.order)), np.int32)
    _copy(tile.records, COLUMN, columns, rounds.order, False)
    for column in range(1, tile.columns * tile.chained):
        columns[column] += columns[column - 1]
    return columns


@compiled
def _copy(records: np.ndarray, first: int, fields: np.ndarray, order: np.ndarray, inwards: bool) -> None:
    """Between the records, which are by turn, and some of their fields, [fields, rows]."""
    for turn, row in enumerate(order):
        for field in range(len(fields)):
            if inwards:
                records[turn, first + field] = fields[field, row]
            else:
                fields[field, row] = records[turn, first + field]
