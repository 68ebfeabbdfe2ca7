"""One tile: its positions in an octree or listed in order, whichever is smaller, and its attributes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing.cells import estimated_bytes, fit_axes, may_suit_octree, read_axis, small_cells
from hybridinr_jax.packing.columns import AXES, KnownColumns, read_column, write_column
from hybridinr_jax.packing.grid import Grid
from hybridinr_jax.packing.learned import Learned
from hybridinr_jax.packing.listing import pack_list, plain_list, plan_list, unpack_list
from hybridinr_jax.packing.offers import with_networks
from hybridinr_jax.packing.order import looks_sorted, read_order, write_order
from hybridinr_jax.packing.planner import Planner, write_quickly
from hybridinr_jax.packing.quantise import (
    ATTRIBUTE_REPEATS,
    AXIS_REPEATS,
    Quantised,
    quantise,
    quantise_quickly,
)
from hybridinr_jax.packing.quick.choosing import FEW_ROWS, Chooser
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

_OCTREE_MARGIN = 1.03  # An octree's size is an estimate, and a list decodes faster, so it gets the near ties.
_SORTED_MARGIN = 0.8  # A sorted cloud suits the networks, so a list must win clearly.
_MODEL_BYTES = 60  # A stream with an octree also names its model.
_CLEAR_WIN = 0.7  # An octree this much smaller than a list's plan spares the writing of the list.


@dataclass(frozen=True, eq=False)
class _Spatial:
    """A tile with an octree, as yet without its attributes."""

    tree: octree.Octree
    parts: Parts
    axes: Sequence[Quantised]  # empty if the octree says all
    rows: np.ndarray | slice  # of the cloud, in the order that they will come back in
    is_sorted: bool  # the cloud, as it was given

    @property
    def is_dense(self) -> bool:
        return self.tree.nodes < self.tree.points

    @property
    def needs_no_trial(self) -> bool:
        """Is this a dense surface in a cheap order, whose cells hold nearly all of its positions?"""
        little = 16 + self.tree.points // 4
        return self.is_dense and len(self.parts.order) < little and len(self.parts.positions) < 128 + little

    def tile(self, attributes: bytes = b"", offered: Sequence[Offered] = ()) -> Tile:
        rows = len(self.axes[0].index) if self.axes else self.tree.points
        return Tile(self.tree, self.parts._replace(attributes=attributes), rows, offered=tuple(offered))


def estimated_size(tile: Tile) -> float:
    learned = sum(size for _, size in tile.offered) + (estimated_bytes(tile.octree) if tile.octree else 0)
    return sum(map(len, tile.parts)) + learned


def pack_tile(cloud: Cloud, mode: Mode, effort: Effort) -> Tile:
    """`mode.any_order` must be set wherever the order may go, as with `geometry_only`."""
    hurried = effort.quick and not mode.any_order
    if hurried and len(cloud) < FEW_ROWS:
        return plain_list([column for _, column in to_columns(cloud)])
    cells, spatial = small_cells(cloud.positions, signed_zero=not mode.geometry_only), None
    if cells is not None and (not hurried or may_suit_octree(cells.T)):
        spatial = _as_cells(cloud, cells, mode)
        if spatial.needs_no_trial:
            names = [name for name, _ in to_columns(cloud)]
            return _with_attributes(spatial, names, quantised_attributes(cloud, effort), effort)
        if not (spatial.is_sorted or mode.geometry_only):
            spatial = None  # A coarser grid may do better.
    if mode.geometry_only and not (spatial and spatial.tree.points == len(cloud)):
        cloud = distinct_positions(cloud)
    tile = _smallest(cloud, mode, effort, spatial)
    if not (effort.quick or mode.geometry_only or spatial) and often_repeats(cloud):
        repeats = Writer()
        once = _smallest(write_repeats(repeats, cloud), replace(mode, any_order=False), effort)
        parts = once.parts._replace(order=once.parts.order + bytes(repeats))
        tile = min(tile, replace(once, parts=parts, rows=len(cloud)), key=estimated_size)
    return tile


def distinct_positions(cloud: Cloud) -> Cloud:
    """The first row with each position."""
    positions = cloud.positions + 0  # -0 is 0.
    rows = np.lexsort(positions.T)
    first = np.append(True, (positions[rows[1:]] != positions[rows[:-1]]).any(axis=1))
    return replace(cloud, positions=positions[np.sort(rows[first])])


def quantised_attributes(cloud: Cloud, effort: Effort) -> list[Quantised]:
    search = quantise_quickly if effort.quick else quantise
    return [search(np.array(column), ATTRIBUTE_REPEATS) for _, column in to_columns(cloud)[AXES:]]


def _as_cells(cloud: Cloud, cells: np.ndarray, mode: Mode) -> _Spatial:
    tree = octree.build(cells)
    if not cloud.attributes and _says_all(tree, cells, mode):
        return _Spatial(tree, Parts(), (), slice(None), tree.nodes < tree.points or looks_sorted(cells.T))
    rows, order, is_sorted = _ordering(cells, tree, mode, bool(cloud.attributes))
    axes = [Quantised(Grid(), cells[rows, axis], cloud.positions[rows, axis]) for axis in range(AXES)]
    return _Spatial(tree, Parts(order=order), axes, rows, is_sorted)


def _says_all(tree: octree.Octree, cells: np.ndarray, mode: Mode) -> bool:
    distinct = tree.points == len(cells)
    return mode.geometry_only or (distinct and (mode.any_order or np.array_equal(tree.cells(), cells)))


def _on_grids(columns: Sequence[Quantised], mode: Mode, has_attributes: bool) -> _Spatial:
    axes = fit_axes(columns)
    cells = np.stack([axis.cells() for axis in axes], axis=1)
    positions, tree = Writer(), octree.build(cells)
    rows, order, is_sorted = _ordering(cells, tree, mode, has_attributes)
    axes = [replace(axis, column=axis.column.take(rows)) for axis in axes]
    for axis in axes:
        axis.write(positions)
    return _Spatial(
        tree, Parts(b"", bytes(positions), order), [axis.column for axis in axes], rows, is_sorted
    )


def _ordering(
    cells: np.ndarray, tree: octree.Octree, mode: Mode, has_attributes: bool
) -> tuple[np.ndarray | slice, bytes, bool]:
    """The rows as they will come back, the bytes that say so, and whether the cloud was sorted.

    An order that is free is kept even if it may go, as the attributes could cost more in another.
    """
    is_sorted = mode.any_order and looks_sorted(cells.T)
    if not mode.any_order or (is_sorted and has_attributes):
        write_order(kept := Writer(), cells, tree.points)
        is_sorted = len(kept) < 16 + tree.points // 64
        if is_sorted or not mode.any_order:
            return slice(None), bytes(kept), is_sorted
    rows = octree.morton_order(cells)
    write_order(order := Writer(), cells[rows], tree.points)
    return rows, bytes(order), is_sorted


def _smallest(cloud: Cloud, mode: Mode, effort: Effort, spatial: _Spatial | None = None) -> Tile:
    names, values = zip(*to_columns(cloud), strict=True)
    hurried = effort.quick and not mode.any_order
    axes = [
        (quantise_quickly if hurried else quantise)(np.array(axis), AXIS_REPEATS, mode.step)
        for axis in values[:AXES]
    ]
    attributes, on_grid = (
        quantised_attributes(cloud, effort),
        not any(axis.grid.binary or axis.grid.ordered for axis in axes),
    )
    if hurried and not (spatial or (on_grid and may_suit_octree([axis.index for axis in axes]))):
        return pack_list(names, axes + attributes, mode, effort)
    spatial = spatial or _on_grids(axes, mode, bool(attributes))
    if on_grid and spatial.needs_no_trial:
        return _with_attributes(spatial, names, attributes, effort)
    margin, bare_size = _OCTREE_MARGIN, estimated_size(spatial.tile())
    if on_grid and spatial.is_sorted:
        # A list wins here only by a pattern as plain as a grid's, which the quick methods find too.
        if len(pack_list(names[:AXES], axes, mode, Effort(quick=True)).parts.positions) > bare_size:
            return _with_attributes(spatial, names, attributes, effort)
        margin = _SORTED_MARGIN
    listed = plan_list(names, axes + attributes, mode, effort)
    if isinstance(spatial.rows, slice) and not mode.geometry_only:
        if margin * bare_size >= listed.position_bytes:
            return listed.write(effort)
        del listed  # It holds a copy of every column.
        return _with_attributes(spatial, names, attributes, effort)
    if not attributes and margin * bare_size < _CLEAR_WIN * listed.position_bytes:
        return spatial.tile()
    # A new order changes what the attributes cost, so both tiles are made.
    in_order = listed.write(effort)
    del listed
    reordered = _with_attributes(spatial, names, attributes, effort)
    handicap = (margin - 1) * bare_size + _MODEL_BYTES + 4 * bare_size**0.5  # Small estimates are too low.
    return reordered if estimated_size(reordered) + handicap < estimated_size(in_order) else in_order


def _with_attributes(
    spatial: _Spatial, names: Sequence[str], attributes: Sequence[Quantised], effort: Effort
) -> Tile:
    if not attributes:
        return spatial.tile()
    columns = [*spatial.axes, *(column.take(spatial.rows) for column in attributes)]
    table, out = KnownColumns(len(columns[0].index)), Writer()
    for number, axis in enumerate(spatial.axes):
        table.add(number, axis.values, Known.of(axis.index))
    if effort.quick and not spatial.is_dense:
        chooser = Chooser(table, names, columns)
        for column in range(AXES, len(columns)):
            write_column(out, table, column, columns[column], chooser.plan(column))
        return spatial.tile(bytes(out))
    if spatial.is_dense and not effort.network_bytes and write_quickly(out, table, columns):
        return spatial.tile(bytes(out))
    planner, search = Planner(columns, table.copy()), Search.VOXELS if spatial.is_dense else Search.NEAREST
    choices = [planner.plan(column) for column in range(AXES, len(columns))]
    for choice in with_networks(names, planner, choices, search, table.learned, effort):
        write_column(out, table, choice.column, columns[choice.column], choice.plan)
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
