"""A tile of a frame with a sensor: a list of what was measured, and what makes the positions exact."""

from dataclasses import replace

import numpy as np

from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing.columns import AXES
from hybridinr_jax.packing.grid import Grid
from hybridinr_jax.packing.learned import Learned
from hybridinr_jax.packing.listing import pack_list, unpack_list
from hybridinr_jax.packing.order import SORTS, likeliest_sort, looks_sorted, sorted_rows
from hybridinr_jax.packing.quantise import Quantised, spaced
from hybridinr_jax.packing.rows import row_limit, take, to_cloud, to_columns
from hybridinr_jax.packing.sensors import Sensor, measure, restore, write_rest
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.tile import distinct_positions, quantised_attributes
from hybridinr_jax.packing.types import Effort, Mode, Parts, Tile
from hybridinr_jax.packing.wire import Reader, Writer, damaged


def pack_measured(cloud: Cloud, sensor: Sensor, mode: Mode, effort: Effort) -> Tile:
    cloud = distinct_positions(cloud) if mode.geometry_only else cloud
    columns, notes = measure(sensor, cloud.positions)
    rows, sort = _listed_order(cloud.positions, columns, sensor.rounding, mode)
    if rows is not None:
        cloud, columns = take(cloud, rows), columns.take(rows, axis=1)
    names = [*sensor.names, *(name for name, _ in to_columns(take(cloud, slice(0)))[AXES:])]
    measured = [Quantised(Grid(), column.astype(np.int64), column) for column in columns]
    tile, out = (
        pack_list(names, measured + quantised_attributes(cloud, effort), mode, effort, sensor.raster),
        Writer(),
    )
    out.blob(write_rest(sensor, columns, notes, cloud.positions))
    out.count(sort)
    return replace(tile, parts=tile.parts._replace(positions=bytes(out) + tile.parts.positions))


def _cells(positions: np.ndarray, rounding: Rounding) -> np.ndarray | None:
    """Positions on a grid, as uint32 that can be sorted."""
    if not (rounding.step and rounding.holds(positions).all()):
        return None
    codes = rounding.codes(positions)
    return (codes - codes.min(axis=0).clip(max=0)).astype(np.uint32)


def _listed_order(
    positions: np.ndarray, columns: np.ndarray, rounding: Rounding, mode: Mode
) -> tuple[np.ndarray | None, int]:
    """The rows by where they look, if that is cheaper; and which sort, from 1, brings the file's back."""
    if not (mode.any_order or (rounding.step and looks_sorted(rounding.codes(_middle(positions)).T))):
        return None, 0
    rows = np.lexsort(columns[::-1])
    if _disorder(columns[:, rows]) + 1 >= _disorder(columns):
        return None, 0
    if mode.any_order:
        return rows, 0
    if (cells := _cells(positions, rounding)) is not None:
        sort = likeliest_sort(cells)
        if (np.diff(rows[sorted_rows(cells[rows], sort)]) > 0).all():
            return rows, sort + 1
    return None, 0


def _middle(positions: np.ndarray) -> np.ndarray:
    return positions[len(positions) // 2 :][:256]


def _disorder(columns: np.ndarray) -> float:
    """The entropy, in bits, of the move from where one row looks to where the next does."""
    moves = spaced(np.diff(columns[0].astype(np.int64) << 32 | columns[1], prepend=0), 4096)
    shares = np.unique(moves, return_counts=True)[1] / len(moves)
    return float(-(shares * np.log2(shares)).sum())


def unpack_measured(empty: Cloud, sensor: Sensor, parts: Parts, learned: Learned) -> Cloud:
    """`empty` is the frame without its rows."""
    types = [np.dtype(np.int32)] * AXES + [column.dtype for _, column in to_columns(empty)[AXES:]]
    source = Reader(parts.positions)
    rest, sort, learned.raster = source.blob(), source.count(len(SORTS)), sensor.raster
    columns = unpack_list(parts._replace(positions=source.remaining()), types, row_limit(empty), learned)
    cloud = to_cloud(empty, restore(sensor, columns[:AXES], rest, empty.positions.dtype), columns[AXES:])
    if not sort:
        return cloud
    if (cells := _cells(cloud.positions, sensor.rounding)) is None:
        raise damaged("order")
    return take(cloud, sorted_rows(cells, sort - 1))
