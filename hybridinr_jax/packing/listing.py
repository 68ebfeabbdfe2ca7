"""A tile without an octree: a table whose columns are coded one after another, with its rows in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from hybridinr_jax.packing import scanner
from hybridinr_jax.packing.columns import AXES, KnownColumns, read_column, write_column
from hybridinr_jax.packing.grid import Grid
from hybridinr_jax.packing.learned import Learned, Raster
from hybridinr_jax.packing.offers import with_networks
from hybridinr_jax.packing.planner import Choice, Planner
from hybridinr_jax.packing.quantise import Quantised, recurring, without_raw_bits
from hybridinr_jax.packing.quick.choosing import Chooser, cheaper_by_rank, plain_plan
from hybridinr_jax.packing.quick.groups import NOTHING
from hybridinr_jax.packing.types import Effort, Mode, Parts, Tile
from hybridinr_jax.packing.wire import Reader, Writer, check
from hybridinr_jax.signals.values.table import Search

_HINT = np.dtype(np.uint8)  # The type of a column that follows the table's own, and only helps to predict.


def _is_position(column: int, width: int) -> bool:
    """Is this an axis, or the hint that a list of format 1 may add after the table's `width` columns?"""
    return column < AXES or column == width


@dataclass(frozen=True, eq=False)
class PlannedList:
    """A list whose positions are planned, so that it can be compared with an octree before it is written."""

    planner: Planner
    first: Sequence[Choice]  # the axes, and the columns that go before them
    names: Sequence[str]

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def position_bytes(self) -> float:
        return sum(choice.size for choice in self.first if _is_position(choice.column, self.width))

    def write(self, effort: Effort, raster: Raster | None = None) -> Tile:
        planner, positions, attributes, learned = self.planner, Writer(), Writer(), Learned(raster=raster)
        table = KnownColumns(planner.table.rows, references=planner.table.references, learned=learned)
        rest = [column for column in range(len(planner.columns)) if column not in planner.table.values]
        choices, search = [*self.first, *map(planner.plan, rest)], Search.RASTER if raster else Search.NEAREST
        for choice in with_networks(self.names, planner, choices, search, learned, effort):
            out = positions if _is_position(choice.column, self.width) else attributes
            write_column(out, table, choice.column, planner.columns[choice.column], choice.plan)
        header = _header(table.rows, [choice.column for choice in self.first])
        parts = Parts(header, bytes(positions), b"", bytes(attributes))
        return Tile(None, parts, table.rows, offered=tuple(learned.offered))


def _header(rows: int, first: Sequence[int]) -> bytes:
    out = Writer()
    for number in rows, len(first), *first:
        out.count(number)
    return bytes(out)


@dataclass(frozen=True, eq=False)
class QuickList:
    """A list by the quick methods, which take no longer to write than to plan."""

    tile: Tile

    @property
    def position_bytes(self) -> float:
        return len(self.tile.parts.positions)

    def write(self, effort: Effort, raster: Raster | None = None) -> Tile:
        return self.tile


def plan_list(
    names: Sequence[str], columns: Sequence[Quantised], mode: Mode, effort: Effort
) -> PlannedList | QuickList:
    """The positions and what leads them: as the file has them, by rank, or by time."""
    if effort.quick:
        return QuickList(_list_quickly(names, columns))
    if names[0]:
        planner = Planner(columns, names=names)
        return PlannedList(planner, [planner.plan_leading(axis) for axis in range(AXES)], names)
    leading, values = scanner.leading_columns(names), [column.values for column in columns]
    ways = [(columns, leading)]
    if any(ranked := [recurring(axis) for axis in columns[:AXES]]):
        ways.append(([own or axis for own, axis in zip_longest(ranked, columns)], leading))
    if mode.any_order and (rows := scanner.by_time(names, values)) is not None:
        ways.append(([column.take(rows) for column in columns], leading))
    planners = ((Planner(columns, names=names), first) for columns, first in ways)
    plans = (PlannedList(planner, planner.plan_positions(first), names) for planner, first in planners)
    return min(plans, key=lambda plan: sum(choice.size for choice in plan.first))


def pack_list(
    names: Sequence[str],
    columns: Sequence[Quantised],
    mode: Mode,
    effort: Effort,
    raster: Raster | None = None,
) -> Tile:
    """Columns 0 to 2 are the positions. If they have names, a sensor measured them, and they go first."""
    return plan_list(names, columns, mode, effort).write(effort, raster)


def _list_quickly(names: Sequence[str], columns: Sequence[Quantised]) -> Tile:
    columns = [without_raw_bits(column) for column in columns]
    if not names[0]:
        columns[:AXES] = map(cheaper_by_rank, columns[:AXES])
    table, positions, attributes = KnownColumns(len(columns[0].values)), Writer(), Writer()
    chooser = Chooser(table, names, columns)
    for column in dict.fromkeys([*chooser.first, *range(len(columns))]):
        out = positions if column < AXES else attributes
        write_column(out, table, column, columns[column], chooser.plan(column))
    header = _header(table.rows, chooser.first)
    return Tile(None, Parts(header, bytes(positions), b"", bytes(attributes)), table.rows)


def plain_list(columns: Sequence[np.ndarray]) -> Tile:
    """For so few rows that any search would take longer than all the rest of their file's coding."""
    table, positions, attributes = KnownColumns(len(columns[0])), Writer(), Writer()
    for column, values in enumerate(columns):
        quantised = Quantised(Grid(), NOTHING, values)
        write_column(positions if column < AXES else attributes, table, column, quantised, plain_plan(values))
    return Tile(None, Parts(_header(table.rows, ()), bytes(positions), b"", bytes(attributes)), table.rows)


def unpack_list(
    parts: Parts, types: Sequence[np.dtype], most_rows: int, learned: Learned
) -> list[np.ndarray]:
    header, positions, attributes = Reader(parts.header), Reader(parts.positions), Reader(parts.attributes)
    table, width = KnownColumns(header.count(most_rows), learned=learned), len(types)
    first = [header.count(width) for _ in range(header.count(width + 1))]
    check(table.rows, "tile")
    for column in *first, *range(width):
        if column not in table.values:
            source = positions if _is_position(column, width) else attributes
            read_column(source, table, column, types[column] if column < width else _HINT)
    check(header.finished and positions.finished and attributes.finished, "length")
    return [table.values[column] for column in range(width)]
