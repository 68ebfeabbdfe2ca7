"""A tile of a frame with a sensor: a list of what was measured, and what makes the positions exact."""

from dataclasses import replace

import numpy as np

from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing.columns import AXES
from hybridinr_jax.packing.grid import Grid
from hybridinr_jax.packing.learned import Learned
from hybridinr_jax.packing.listing import pack_list, unpack_list
from hybridinr_jax.packing.quantise import Quantised, spaced
from hybridinr_jax.packing.rows import row_limit, take, to_cloud, to_columns
from hybridinr_jax.packing.sensors import Sensor, measure, restore, write_rest
from hybridinr_jax.packing.tile import distinct_positions, quantised_attributes
from hybridinr_jax.packing.types import Effort, Mode, Parts, Tile
from hybridinr_jax.packing.wire import Reader, Writer


def pack_measured(cloud: Cloud, sensor: Sensor, mode: Mode, effort: Effort) -> Tile:
    cloud = distinct_positions(cloud) if mode.geometry_only else cloud
    columns, notes = measure(sensor, cloud.positions)
    if mode.any_order:
        rows = np.lexsort(columns[::-1])
        if _disorder(columns[:, rows]) + 1 < _disorder(columns):
            cloud, columns = take(cloud, rows), columns.take(rows, axis=1)
    names = [*sensor.names, *(name for name, _ in to_columns(take(cloud, slice(0)))[AXES:])]
    measured = [Quantised(Grid(), column.astype(np.int64), column) for column in columns]
    tile, out = (
        pack_list(names, measured + quantised_attributes(cloud), mode, effort, sensor.raster),
        Writer(),
    )
    out.blob(write_rest(sensor, columns, notes, cloud.positions))
    return replace(tile, parts=tile.parts._replace(positions=bytes(out) + tile.parts.positions))


def _disorder(columns: np.ndarray) -> float:
    """The entropy, in bits, of the move from where one row looks to where the next does."""
    moves = spaced(np.diff(columns[0].astype(np.int64) << 32 | columns[1], prepend=0), 4096)
    shares = np.unique(moves, return_counts=True)[1] / len(moves)
    return float(-(shares * np.log2(shares)).sum())


def unpack_measured(empty: Cloud, sensor: Sensor, parts: Parts, learned: Learned) -> Cloud:
    """`empty` is the frame without its rows."""
    types = [np.dtype(np.int32)] * AXES + [column.dtype for _, column in to_columns(empty)[AXES:]]
    source = Reader(parts.positions)
    rest, learned.raster = source.blob(), sensor.raster
    columns = unpack_list(parts._replace(positions=source.remaining()), types, row_limit(empty), learned)
    return to_cloud(empty, restore(sensor, columns[:AXES], rest, empty.positions.dtype), columns[AXES:])
