"""One tile: its positions in an octree or listed in order, whichever is smaller, and its attributes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.geometry import octree
from hybridinr_jax.packing.cells import estimated_bytes, fit_axes, read_axis, small_cells
from hybridinr_jax.packing.columns import AXES, Table, read_column, write_column
from hybridinr_jax.packing.evidence import Known
from hybridinr_jax.packing.grid import Grid
from hybridinr_jax.packing.order import read_order, write_order
from hybridinr_jax.packing.planner import Choice, Planner, write_quickly
from hybridinr_jax.packing.quantise import Quantised, distinct_values, quantise
from hybridinr_jax.packing.rows import (
    often_repeats,
    read_repeats,
    row_limit,
    to_cloud,
    to_columns,
    write_repeats,
)
from hybridinr_jax.packing.types import Mode, Parts, Tile
from hybridinr_jax.packing.wire import Reader, Writer, check

# Attributes that tell where a scanner's next point will be, and so are listed before the positions.
_TIME = re.compile("time|^t$", re.IGNORECASE)
_LEADING = re.compile(f"{_TIME.pattern}|return|bit_fields|ring|channel|laser", re.IGNORECASE)
# How often values on no grid must recur to be coded by rank. Ranks distort space, so axes need more.
_AXIS_REPEATS, _ATTRIBUTE_REPEATS = 32, 4


@dataclass(frozen=True, eq=False)
class _Spatial:
    """A tile with an octree, as yet without its attributes."""

    tree: octree.Octree
    parts: Parts
    axes: Sequence[Quantised]
    rows: np.ndarray | slice  # of the cloud, in the order that they will come back in

    @property
    def is_dense(self) -> bool:
        return self.tree.nodes < self.tree.points

    def needs_no_trial(self, mode: Mode) -> bool:
        """Is this a dense surface in a cheap order, a sorted file or a bare set? Those suit the networks."""
        if self.is_dense:
            return len(self.parts.order) < 16 + self.tree.points // 4
        return mode.geometry_only or (
            not mode.any_order and len(self.parts.order) < 16 + self.tree.points // 64
        )

    @property
    def size(self) -> float:
        return _size(self.tile())

    def tile(self, attributes: bytes = b"") -> Tile:
        return Tile(self.tree, self.parts._replace(attributes=attributes), len(self.axes[0].index), None)


def _size(tile: Tile) -> float:
    return sum(map(len, tile.parts)) + (estimated_bytes(tile.octree) if tile.octree else 0)


def pack_tile(cloud: Cloud, mode: Mode) -> Tile:
    """`mode.any_order` must be set wherever the order may go, as with `geometry_only`."""
    if (cells := small_cells(cloud.positions, signed_zero=not mode.geometry_only)) is not None:
        tree = octree.build(cells)
        if not cloud.attributes and _says_all(tree, cells, mode):
            return Tile(tree, Parts(), tree.points, None)
        spatial = _as_cells(cloud, tree, cells, mode)
        if spatial.needs_no_trial(mode):
            return _with_attributes(spatial, _attributes(cloud))
    if mode.geometry_only:
        return _smallest(_distinct(cloud), mode)
    tile = _smallest(cloud, mode)
    if often_repeats(cloud):
        repeats = Writer()
        once = _smallest(write_repeats(repeats, cloud), replace(mode, any_order=False))
        parts = once.parts._replace(order=once.parts.order + bytes(repeats))
        tile = min(tile, Tile(once.octree, parts, len(cloud), None), key=_size)
    return tile


def _says_all(tree: octree.Octree, cells: np.ndarray, mode: Mode) -> bool:
    distinct = tree.points == len(cells)
    return mode.geometry_only or (distinct and (mode.any_order or np.array_equal(tree.cells(), cells)))


def _distinct(cloud: Cloud) -> Cloud:
    """The first row with each position."""
    positions = cloud.positions + 0  # -0 is 0.
    rows = np.lexsort(positions.T)
    first = np.append(True, (positions[rows[1:]] != positions[rows[:-1]]).any(axis=1))
    return replace(cloud, positions=positions[np.sort(rows[first])])


def _attributes(cloud: Cloud) -> list[Quantised]:
    return [quantise(np.array(column), _ATTRIBUTE_REPEATS) for _, column in to_columns(cloud)[AXES:]]


def _as_cells(cloud: Cloud, tree: octree.Octree, cells: np.ndarray, mode: Mode) -> _Spatial:
    rows = octree.morton_order(cells) if mode.any_order else slice(None)
    cells, order = cells[rows], Writer()
    write_order(order, cells, tree.points)
    axes = [Quantised(Grid(), cells[:, axis], cloud.positions[rows, axis]) for axis in range(AXES)]
    return _Spatial(tree, Parts(order=bytes(order)), axes, rows)


def _on_grids(columns: Sequence[Quantised], mode: Mode) -> _Spatial:
    axes = fit_axes(columns)
    cells = np.stack([axis.cells() for axis in axes], axis=1)
    rows = octree.morton_order(cells) if mode.any_order else slice(None)
    axes = [replace(axis, column=axis.column.take(rows)) for axis in axes]
    positions, order, tree = Writer(), Writer(), octree.build(cells)
    for axis in axes:
        axis.write(positions)
    write_order(order, cells[rows], tree.points)
    return _Spatial(tree, Parts(b"", bytes(positions), bytes(order)), [axis.column for axis in axes], rows)


def _smallest(cloud: Cloud, mode: Mode) -> Tile:
    names, values = zip(*to_columns(cloud), strict=True)
    axes = [quantise(np.array(axis), _AXIS_REPEATS, mode.step) for axis in values[:AXES]]
    spatial, attributes = _on_grids(axes, mode), _attributes(cloud)
    if spatial.needs_no_trial(mode) and not any(axis.grid.binary for axis in axes):
        return _with_attributes(spatial, attributes)
    planner, choices = _plan_list(names, axes + attributes, mode)
    spatial_wins = not mode.any_order and spatial.size < _total(choices[-AXES:])
    tiles = [] if spatial_wins else [_listed(planner, choices)]
    del planner, choices  # They hold a copy of every column.
    if spatial_wins or mode.any_order:  # A new order changes what the attributes cost, so try them too.
        tiles.append(_with_attributes(spatial, attributes))
    return min(tiles, key=_size)


def _plan_list(names: Sequence[str], columns: list[Quantised], mode: Mode) -> tuple[Planner, list[Choice]]:
    """The positions and what leads them, in the file's order or, if allowed and smaller, by time."""
    leading, orders = [column for column, name in enumerate(names) if _LEADING.search(name)], [columns]
    if mode.any_order and (by_time := _by_time(names, [column.values for column in columns])) is not None:
        orders.append([column.take(by_time) for column in columns])
    plans = ((planner, planner.plan_positions(leading)) for planner in map(Planner, orders))
    return min(plans, key=lambda plan: _total(plan[1]))


def _total(choices: Sequence[Choice]) -> float:
    return sum(choice.size for choice in choices)


def _by_time(names: Sequence[str], columns: Sequence[np.ndarray]) -> np.ndarray | None:
    """The order in which the points were scanned, if the file tells it and is not in it."""
    for name, times in zip(names, columns, strict=True):
        if (
            _TIME.search(name)
            and (times[1:] < times[:-1]).any()
            and len(distinct_values(times)) > len(times) // 16
        ):
            return np.argsort(times, kind="stable")
    return None


def _with_attributes(spatial: _Spatial, attributes: Sequence[Quantised]) -> Tile:
    if not attributes:
        return spatial.tile()
    columns = [*spatial.axes, *(column.take(spatial.rows) for column in attributes)]
    table, out = Table(len(columns[0].index)), Writer()
    for number, axis in enumerate(spatial.axes):
        table.add(number, axis.values, Known.of(axis.index))
    if not (spatial.is_dense and write_quickly(out, table, columns)):
        planner = Planner(columns, table.copy())
        for column in range(AXES, len(columns)):
            write_column(out, table, column, columns[column], planner.plan(column).plan)
    return spatial.tile(bytes(out))


def _listed(planner: Planner, first: Sequence[Choice]) -> Tile:
    """The tile without an octree. `first` holds the axes and the columns that go before them."""
    table, header, positions, attributes = Table(planner.table.rows), Writer(), Writer(), Writer()
    table.references = planner.table.references
    for number in table.rows, len(first), *(choice.column for choice in first):
        header.count(number)
    rest = [column for column in range(len(planner.columns)) if column not in planner.table.values]
    for choice in *first, *map(planner.plan, rest):
        out = positions if choice.column < AXES else attributes
        write_column(out, table, choice.column, planner.columns[choice.column], choice.plan)
    return Tile(None, Parts(bytes(header), bytes(positions), b"", bytes(attributes)), table.rows, None)


def unpack_tile(empty: Cloud, cells: np.ndarray | None, parts: Parts, order: Reader) -> Cloud:
    """`empty` is the frame without its rows; `order` reads what is left of `parts.order`."""
    types = [column.dtype for _, column in to_columns(empty)]
    header, positions, attributes = Reader(parts.header), Reader(parts.positions), Reader(parts.attributes)
    first, whole = [], None
    if cells is None:
        table = Table(header.count(row_limit(empty)))
        first = [header.count(len(types) - 1) for _ in range(header.count(len(types)))]
        check(table.rows, "tile")
    else:
        cells = cells if order.finished else read_order(order, cells, row_limit(empty))
        check(len(cells) <= row_limit(empty), "tile")
        table, whole = Table(len(cells)), None if parts.positions else cells.view(np.int32).astype(types[0])
        for axis, cell in enumerate(cells.T):
            index, values = read_axis(positions, cell, types[0]) if whole is None else (cell, whole[:, axis])
            table.add(axis, values, Known.of(index) if empty.attributes else None)
    for column in *first, *range(len(types)):
        if column not in table.values:
            read_column(positions if column < AXES else attributes, table, column, types[column])
    columns = [table.values[column] for column in range(len(types))]
    cloud = to_cloud(empty, np.stack(columns[:AXES], axis=1) if whole is None else whole, columns[AXES:])
    cloud = cloud if order.finished else read_repeats(order, cloud)
    check(all(source.finished for source in (header, positions, order, attributes)), "length")
    return cloud
