"""One tile: its positions in an octree or listed in order, whichever is smaller, and its attributes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing.cells import estimated_bytes, fit_axes, may_suit_octree, read_axis, small_cells
from hybridinr_jax.packing.columns import AXES, KnownColumns, Plan, read_column, write_column
from hybridinr_jax.packing.grid import Grid
from hybridinr_jax.packing.learned import Learned
from hybridinr_jax.packing.listing import pack_list, plan_list, unpack_list
from hybridinr_jax.packing.offers import with_networks
from hybridinr_jax.packing.order import read_order, write_order
from hybridinr_jax.packing.planner import Planner, write_quickly
from hybridinr_jax.packing.quantise import ATTRIBUTE_REPEATS, AXIS_REPEATS, Quantised, quantise
from hybridinr_jax.packing.rows import (
    often_repeats,
    read_repeats,
    row_limit,
    to_cloud,
    to_columns,
    write_repeats,
)
from hybridinr_jax.packing.side_information import Known
from hybridinr_jax.packing.types import Effort, Mode, Offered, Parts, Tile
from hybridinr_jax.packing.wire import Reader, Writer, check
from hybridinr_jax.signals.occupancy import octree
from hybridinr_jax.signals.values.table import Search

_OCTREE_MARGIN = 1.03  # Both sizes are estimates, and a list decodes faster, so it gets the near ties.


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

    def tile(self, attributes: bytes = b"", offered: Sequence[Offered] = ()) -> Tile:
        parts = self.parts._replace(attributes=attributes)
        return Tile(self.tree, parts, len(self.axes[0].index), offered=tuple(offered))


def _size(tile: Tile) -> float:
    learned = sum(size for _, size in tile.offered) + (estimated_bytes(tile.octree) if tile.octree else 0)
    return sum(map(len, tile.parts)) + learned


def pack_tile(cloud: Cloud, mode: Mode, effort: Effort) -> Tile:
    """`mode.any_order` must be set wherever the order may go, as with `geometry_only`."""
    hurried = effort.quick and not mode.any_order
    cells = small_cells(cloud.positions, signed_zero=not mode.geometry_only)
    if cells is not None and (not hurried or may_suit_octree(cells.T)):
        tree = octree.build(cells)
        if not cloud.attributes and _says_all(tree, cells, mode):
            return Tile(tree, Parts(), tree.points, None)
        spatial = _as_cells(cloud, tree, cells, mode)
        if spatial.needs_no_trial(mode):
            return _with_attributes(
                spatial, [name for name, _ in to_columns(cloud)], quantised_attributes(cloud), effort
            )
    if hurried:
        return _without_trials(cloud, mode, effort)
    if mode.geometry_only:
        return _smallest(distinct_positions(cloud), mode, effort)
    tile = _smallest(cloud, mode, effort)
    if often_repeats(cloud):
        repeats = Writer()
        once = _smallest(write_repeats(repeats, cloud), replace(mode, any_order=False), effort)
        parts = once.parts._replace(order=once.parts.order + bytes(repeats))
        tile = min(tile, replace(once, parts=parts, rows=len(cloud)), key=_size)
    return tile


def _says_all(tree: octree.Octree, cells: np.ndarray, mode: Mode) -> bool:
    distinct = tree.points == len(cells)
    return mode.geometry_only or (distinct and (mode.any_order or np.array_equal(tree.cells(), cells)))


def distinct_positions(cloud: Cloud) -> Cloud:
    """The first row with each position."""
    positions = cloud.positions + 0  # -0 is 0.
    rows = np.lexsort(positions.T)
    first = np.append(True, (positions[rows[1:]] != positions[rows[:-1]]).any(axis=1))
    return replace(cloud, positions=positions[np.sort(rows[first])])


def quantised_attributes(cloud: Cloud) -> list[Quantised]:
    return [quantise(np.array(column), ATTRIBUTE_REPEATS) for _, column in to_columns(cloud)[AXES:]]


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


def _without_trials(cloud: Cloud, mode: Mode, effort: Effort) -> Tile:
    """An octree only for what is plainly dense or sorted, and otherwise a list."""
    names, values = zip(*to_columns(cloud), strict=True)
    axes = [quantise(np.array(axis), AXIS_REPEATS, mode.step) for axis in values[:AXES]]
    attributes = quantised_attributes(cloud)
    if not any(axis.grid.binary for axis in axes) and may_suit_octree([axis.index for axis in axes]):
        spatial = _on_grids(axes, mode)
        if spatial.is_dense or spatial.needs_no_trial(mode):
            return _with_attributes(spatial, names, attributes, effort)
    return pack_list(names, axes + attributes, mode, effort)


def _smallest(cloud: Cloud, mode: Mode, effort: Effort) -> Tile:
    names, values = zip(*to_columns(cloud), strict=True)
    axes = [quantise(np.array(axis), AXIS_REPEATS, mode.step) for axis in values[:AXES]]
    spatial, attributes = _on_grids(axes, mode), quantised_attributes(cloud)
    if spatial.needs_no_trial(mode) and not any(axis.grid.binary for axis in axes):
        return _with_attributes(spatial, names, attributes, effort)
    listed = plan_list(names, axes + attributes, mode)
    spatial_wins = not mode.any_order and spatial.size * _OCTREE_MARGIN < listed.position_bytes
    tiles = [] if spatial_wins else [listed.write(effort)]
    del listed  # It holds a copy of every column.
    if spatial_wins or mode.any_order:  # A new order changes what the attributes cost, so try them too.
        tiles.append(_with_attributes(spatial, names, attributes, effort))
    return min(tiles, key=_size)


def _with_attributes(
    spatial: _Spatial, names: Sequence[str], attributes: Sequence[Quantised], effort: Effort
) -> Tile:
    if not attributes:
        return spatial.tile()
    columns = [*spatial.axes, *(column.take(spatial.rows) for column in attributes)]
    table, out = KnownColumns(len(columns[0].index)), Writer()
    for number, axis in enumerate(spatial.axes):
        table.add(number, axis.values, Known.of(axis.index))
    search = Search.VOXELS if spatial.is_dense else Search.NEAREST

    @cache
    def plans() -> dict[int, Plan]:
        planner = Planner(columns, table.copy())
        choices = [planner.plan(column) for column in range(AXES, len(columns))]
        return {
            c.column: c.plan for c in with_networks(names, planner, choices, search, table.learned, effort)
        }

    given = {column: plan for column, plan in plans().items() if plan.member} if effort.network_bytes else {}
    if len(given) == len(attributes) or not (spatial.is_dense and write_quickly(out, table, columns, given)):
        for column, plan in plans().items():
            write_column(out, table, column, columns[column], plan)
    return spatial.tile(bytes(out), table.learned.offered)


def unpack_tile(
    empty: Cloud, cells: np.ndarray | None, parts: Parts, order: Reader, learned: Learned
) -> Cloud:
    """`empty` is the frame without its rows; `order` reads what is left of `parts.order`."""
    types = [column.dtype for _, column in to_columns(empty)]
    if cells is None:
        columns = unpack_list(parts, types, row_limit(empty), learned)
        cloud = to_cloud(empty, np.stack(columns[:AXES], axis=1), columns[AXES:])
    else:
        cells = cells if order.finished else read_order(order, cells, row_limit(empty))
        check(len(cells) <= row_limit(empty), "tile")
        cloud = to_cloud(empty, *_unpack_spatial(cells, parts, types, learned))
    cloud = cloud if order.finished else read_repeats(order, cloud)
    check(order.finished, "length")
    return cloud


def _unpack_spatial(
    cells: np.ndarray, parts: Parts, types: Sequence[np.dtype], learned: Learned
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The positions and the other columns of a tile whose rows have these cells."""
    table = KnownColumns(len(cells), learned=learned)
    positions, attributes = Reader(parts.positions), Reader(parts.attributes)
    whole = None if parts.positions else cells.view(np.int32).astype(types[0])
    for axis, cell in enumerate(cells.T):
        index, values = read_axis(positions, cell, types[0]) if whole is None else (cell, whole[:, axis])
        table.add(axis, values, Known.of(index) if len(types) > AXES else None)
    for column in range(AXES, len(types)):
        read_column(attributes, table, column, types[column])
    check(not parts.header and positions.finished and attributes.finished, "length")
    columns = [table.values[column] for column in range(len(types))]
    return np.stack(columns[:AXES], axis=1) if whole is None else whole, columns[AXES:]
