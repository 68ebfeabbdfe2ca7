"""Columns that are left to the value networks. Packing says which, and in what surroundings.

Their bytes are made later, once the networks have been overfitted to the GoPC, and follow the tile's parts.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from hybridinr_jax.packing.bits import read_bits, write_bits
from hybridinr_jax.packing.neighbours import scaled_cells
from hybridinr_jax.packing.types import Offered, ValueReader
from hybridinr_jax.packing.wire import Reader, Writer, check
from hybridinr_jax.signals.values.table import CELL_BITS, COLUMNS, GUIDES, VALUE_BITS, Search, Surroundings

Columns = Mapping[int, np.ndarray]
Raster = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # a sensor's lines and ticks
PITCH_ONE = 256
_MOST_ECHOES = 8


@dataclass(frozen=True)
class Group:
    """Columns that are coded together, row by row."""

    members: tuple[int, ...]
    search: Search
    chained: bool = False
    guides: tuple[tuple[int, int], ...] = ()  # each a column, and how many of its low bits to ignore
    pitch: int = PITCH_ONE  # the ticks from one shot of a raster's line to the next, in 256ths

    def write(self, out: Writer) -> None:
        numbers = (number for guide in self.guides for number in guide)
        for number in len(self.members), *self.members, len(self.guides), *numbers:
            out.count(number)
        for number in self.search, self.chained, self.pitch:
            out.count(int(number))

    @staticmethod
    def read(source: Reader) -> "Group":
        members = tuple(source.count(1 << 20) for _ in range(source.count(COLUMNS)))
        guides = tuple((source.count(1 << 20), source.count(63)) for _ in range(source.count(GUIDES)))
        search, chained, pitch = Search(source.count(max(Search))), source.count(1), source.count(1 << 32)
        check(pitch and len(set(members)) == len(members), "group")
        return Group(members, search, bool(chained), guides, pitch)


@dataclass(frozen=True, eq=False)
class Member:
    """A column's indices are `origin + (value << dropped)`, plus low bits that are stored raw."""

    group: Group
    offered: Offered
    origin: int
    dropped: int


@dataclass(eq=False)
class Learned:
    """One tile's dealings with the value networks."""

    readers: Iterator[ValueReader] = field(
        default_factory=lambda: iter(())
    )  # a decoder's, one for each group
    raster: Raster | None = None
    offered: list[Offered] = field(default_factory=list)  # an encoder's groups so far
    _pending: dict[int, np.ndarray] = field(
        default_factory=dict
    )  # columns that are decoded, and not yet read
    _cells: dict[tuple, np.ndarray] = field(default_factory=dict)

    def write(self, out: Writer, member: Member, index: np.ndarray) -> None:
        if not any(member.offered is earlier for earlier in self.offered):
            self.offered.append(member.offered)
            member.group.write(out)
        out.integer(member.origin)
        out.count(member.dropped)
        if member.dropped:
            write_bits(out, index - member.origin, np.full(len(index), member.dropped))

    def read(self, source: Reader, column: int, rows: int, values: Columns, indices: Columns) -> np.ndarray:
        """A column's indices, given the columns before it: their values and, if they have them, indices."""
        if column not in self._pending:
            group, reader = Group.read(source), next(self.readers, None)
            check(reader and column in group.members, "group")
            assert reader
            columns = reader(self.surroundings(group, rows, values, indices), len(group.members))
            self._pending.update(zip(group.members, columns, strict=True))
        origin, dropped, index = (
            source.integer(),
            source.count(63),
            self._pending.pop(column).astype(np.int64),
        )
        if dropped:
            index = index << dropped | read_bits(source, np.full(rows, dropped))
        return index + origin if origin else index

    def finish(self) -> None:
        check(not self._pending and next(self.readers, None) is None, "group")

    def surroundings(self, group: Group, rows: int, values: Columns, indices: Columns) -> Surroundings:
        check(all(guide in indices for guide, _ in group.guides), "guide")
        if (
            name := (group.search, group.pitch, tuple(axis in values for axis in range(3)))
        ) not in self._cells:
            self._cells[name] = narrowest(self._find_cells(group, rows, values, indices))
        guides = np.empty((len(group.guides), rows), np.uint32)
        for own, (guide, ignored) in zip(guides, group.guides, strict=True):
            own[:] = _from_zero(indices[guide][:rows], ignored, VALUE_BITS)
        return Surroundings(group.search, self._cells[name], narrowest(guides), group.chained)

    def _find_cells(self, group: Group, rows: int, values: Columns, indices: Columns) -> np.ndarray:
        if group.search == Search.CHAIN:
            return np.zeros((3, rows), np.uint8)
        if group.search == Search.RASTER:
            check(self.raster and 0 in values and 1 in values, "raster")
            assert self.raster
            return _shots(*self.raster(values[0], values[1]), group.pitch)
        if group.search == Search.NEAREST:
            check(axes := [values[axis] for axis in range(3) if axis in values], "group")
            return scaled_cells(axes)[:-1].T
        check(all(axis in indices for axis in range(3)), "group")
        cells = np.empty((3, rows), np.uint32)
        for axis in range(3):
            cells[axis] = _from_zero(indices[axis][:rows], 0, CELL_BITS)
        return cells


def narrowest(numbers: np.ndarray) -> np.ndarray:
    """In the smallest unsigned type, since a GoPC holds them until it is coded."""
    return np.ascontiguousarray(numbers, np.min_scalar_type(int(numbers.max(initial=0))))


def _from_zero(index: np.ndarray, ignored: int, bits: int) -> np.ndarray:
    index = index - index.min()
    index >>= ignored
    index &= (1 << bits) - 1
    return index


def along_lines(lines: np.ndarray, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows by line and then tick, and in that order their keys: the line above 32 bits of tick."""
    order = np.argsort(lines.astype(np.uint16), kind="stable")  # This leaves little for the second sort.
    keys = (lines[order].astype(np.int64) & 0xFFFF) << 32 | (ticks[order].astype(np.int64) & 0xFFFFFFFF)
    again = np.argsort(keys, kind="stable")
    return order[again], keys[again]


def _shots(lines: np.ndarray, ticks: np.ndarray, pitch: int) -> np.ndarray:
    """Each row's echo, line and place along it. A shot lies at least one place beyond the one before."""
    order, keys = along_lines(lines, ticks)
    fresh, counted = np.diff(keys, prepend=-1) > 0, np.arange(len(keys))
    shots, lines = np.cumsum(fresh), keys >> 32
    wanted = ((keys & 0xFFFFFFFF) * PITCH_ONE + pitch // 2) // pitch + (lines << 42)
    cells = np.empty((3, len(keys)), np.uint32)
    cells[0, order] = np.minimum(counted - np.maximum.accumulate(counted * fresh), _MOST_ECHOES - 1)
    cells[1, order] = lines
    cells[2, order] = (shots + np.maximum.accumulate(wanted - shots)) & ((1 << CELL_BITS) - 1)
    return cells
