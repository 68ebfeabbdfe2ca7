"""One tile: its positions in an octree or in the file's own order, whichever is smaller, and its attributes."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.geometry import octree
from hybridinr_jax.packing.cells import Axis, estimated_bytes, fit_axes, read_axis, small_cells
from hybridinr_jax.packing.columns import AXES, Table, read_column, write_column
from hybridinr_jax.packing.model import Known
from hybridinr_jax.packing.order import read_order, write_order
from hybridinr_jax.packing.planner import Choice, Planner
from hybridinr_jax.packing.quantise import Quantised, quantise
from hybridinr_jax.packing.types import Mode, Parts, Tile
from hybridinr_jax.packing.wire import Reader, Writer, check

MAX_TILE_VALUES = 1 << 24  # Rows times columns, which bounds a tile's memory.
PACKED_COLOURS = ("rgb", "rgba")  # Four bytes in one number, as PCL writes them.
_LEADING = re.compile("time|^t$|return|bit_fields|ring|channel|laser", re.IGNORECASE)


def _is_packed_colour(name: str, column: np.ndarray) -> bool:
    return name in PACKED_COLOURS and column.itemsize == 4


def _storable(column: np.ndarray) -> np.ndarray:
    """Half floats and booleans are coded as the unsigned integers with their bits."""
    return column.view(f"u{column.itemsize}") if column.dtype in (np.float16, bool) else column


def _columns(cloud: Cloud) -> list[tuple[str, np.ndarray]]:
    columns = [("", _storable(axis)) for axis in cloud.positions.T]
    for name, column in cloud.attributes.items():
        if _is_packed_colour(name, column):
            columns += [
                (name, (column.view(np.uint32) >> shift).astype(np.uint8)) for shift in (0, 8, 16, 24)
            ]
        else:
            columns.append((name, _storable(column)))
    return columns


def _cloud(empty: Cloud, table: Table) -> Cloud:
    columns = (table.values[column] for column in range(len(table.values)))
    positions = np.stack([next(columns) for _ in range(AXES)], axis=1).view(empty.positions.dtype)
    attributes = {}
    for name, kind in empty.attributes.items():
        column = next(columns)
        if _is_packed_colour(name, kind):
            column = np.stack([column, *(next(columns) for _ in range(3))], axis=1).view("<u4")[:, 0]
        attributes[name] = column.view(kind.dtype)
    return replace(empty, positions=positions, attributes=attributes)


def row_limit(cloud: Cloud) -> int:
    columns = AXES + sum(4 if _is_packed_colour(*item) else 1 for item in cloud.attributes.items())
    return min(octree.MAX_TILE_POINTS, MAX_TILE_VALUES // columns)


def take(cloud: Cloud, rows: np.ndarray) -> Cloud:
    """The given increasing rows."""
    run = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    chosen = slice(int(rows[0]), int(rows[-1]) + 1) if run else rows
    attributes = {name: column[chosen] for name, column in cloud.attributes.items()}
    return replace(cloud, positions=cloud.positions[chosen], attributes=attributes)


def plain_tile(cloud: Cloud, mode: Mode) -> Tile | None:
    """The tile, if its octree says everything about it."""
    if cloud.attributes or (cells := small_cells(cloud.positions, not mode.geometry_only)) is None:
        return None
    tree = octree.build(cells)
    if mode.geometry_only or (
        tree.points == len(cells) and (mode.any_order or (tree.cells() == cells).all())
    ):
        return Tile(tree, Parts(), tree.points, None)
    return None


def pack_tile(cloud: Cloud, mode: Mode) -> Tile:
    if mode.geometry_only:
        cloud = _distinct(cloud)
    names, values = zip(*_columns(cloud), strict=True)
    columns = [quantise(np.array(axis), 32, mode.step) for axis in values[:AXES]]
    columns += [quantise(np.array(column), 4) for column in values[AXES:]]
    leading = [column for column, name in enumerate(names) if _LEADING.search(name)]
    axes = fit_axes(columns[:AXES])
    cells = np.stack([axis.cells() for axis in axes], axis=1)
    rows = octree.morton_order(cells) if mode.any_order else np.arange(len(cells))
    spatial, size = _with_octree(axes, cells[rows], rows)
    if mode.geometry_only and not any(column.grid.binary for column in columns):
        return spatial
    in_space = [*(axis.column for axis in axes), *columns[AXES:]]
    listed = Planner(columns, leading)
    choices = [*map(listed.plan, leading), *listed.plan_axes()]
    rest = [column for column in range(AXES, len(columns)) if column not in leading]
    if mode.any_order:
        placed = Planner([column.take(rows) for column in in_space], ())
        placed.given_axes()
        attributes = [placed.plan(column) for column in range(AXES, len(columns))]
        choices += map(listed.plan, rest)
        if size + sum(c.size for c in attributes) < sum(c.size for c in choices):
            return _with_attributes(spatial, placed, attributes)
    elif size < sum(choice.size for choice in choices[-AXES:]):
        placed = Planner(in_space, ())
        placed.given_axes()
        return _with_attributes(
            spatial, placed, [placed.plan(column) for column in range(AXES, len(columns))]
        )
    else:
        choices += map(listed.plan, rest)
    return _without_octree(listed, choices, len(leading) + AXES)


def _distinct(cloud: Cloud) -> Cloud:
    """The first row with each position."""
    positions = cloud.positions + 0  # -0 is 0.
    rows = np.lexsort(positions.T)
    first = np.append(True, (positions[rows[1:]] != positions[rows[:-1]]).any(axis=1))
    return replace(cloud, positions=positions[np.sort(rows[first])])


def _with_octree(axes: Sequence[Axis], cells: np.ndarray, rows: np.ndarray) -> tuple[Tile, float]:
    """The tile without its attributes, and its estimated bytes."""
    positions, order, tree = Writer(), Writer(), octree.build(cells)
    for axis in axes:
        axis.write(positions, rows)
    write_order(order, cells)
    tile = Tile(tree, Parts(positions=bytes(positions), order=bytes(order)), len(rows), None)
    return tile, estimated_bytes(tree) + len(positions) + len(order)


def _with_attributes(tile: Tile, planner: Planner, choices: Sequence[Choice]) -> Tile:
    table, out = planner.table.emptied(), Writer()
    for axis, column in enumerate(planner.columns[:AXES]):
        table.add(axis, column.values, Known.of(column.index))
    for choice in choices:
        write_column(out, table, choice.column, planner.columns[choice.column], choice.plan)
    return replace(tile, parts=tile.parts._replace(attributes=bytes(out)))


def _without_octree(planner: Planner, choices: Sequence[Choice], reordered: int) -> Tile:
    table, header, positions, attributes = planner.table.emptied(), Writer(), Writer(), Writer()
    for number in table.rows, reordered, *(choice.column for choice in choices[:reordered]):
        header.count(number)
    for choice in choices:
        out = positions if choice.column < AXES else attributes
        write_column(out, table, choice.column, planner.columns[choice.column], choice.plan)
    return Tile(None, Parts(bytes(header), bytes(positions), b"", bytes(attributes)), table.rows, None)


def unpack_tile(empty: Cloud, cells: np.ndarray | None, parts: Parts, order: Reader) -> Cloud:
    """`empty` is the frame without its rows; `order` reads what is left of `parts.order`."""
    if cells is not None and not (empty.attributes or parts.header or parts.positions or parts.attributes):
        check(order.finished, "order")
        return replace(empty, positions=cells.view(np.int32).astype(empty.positions.dtype))
    types = [column.dtype for _, column in _columns(empty)]
    header, positions, attributes = Reader(parts.header), Reader(parts.positions), Reader(parts.attributes)
    if cells is None:
        table = Table(header.count(row_limit(empty)))
        first = [header.count(len(types) - 1) for _ in range(header.count(len(types)))]
        check(table.rows, "tile")
    else:
        cells = read_order(order, cells, row_limit(empty))
        table, first = Table(len(cells)), []
        for axis in range(AXES):
            index, values = read_axis(positions, cells[:, axis], types[axis])
            table.add(axis, values, Known.of(index) if empty.attributes else None)
    for column in *first, *range(len(types)):
        if column not in table.values:
            read_column(positions if column < AXES else attributes, table, column, types[column])
    check(all(source.finished for source in (header, positions, order, attributes)), "length")
    return _cloud(empty, table)
