"""A cloud to a preamble and tiles, and back."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from hybridinr_jax import files
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing.box import coordinates, inside
from hybridinr_jax.packing.discarding import keeps_order, reduce
from hybridinr_jax.packing.learned import Learned
from hybridinr_jax.packing.preamble import read_preamble, refuse_unstorable, write_preamble
from hybridinr_jax.packing.rows import row_limit, take
from hybridinr_jax.packing.sensors import Sensor, read_sensor, write_sensor
from hybridinr_jax.packing.sensors.search import find_sensor
from hybridinr_jax.packing.sensors.tiles import pack_measured, unpack_measured
from hybridinr_jax.packing.split import is_finite, split
from hybridinr_jax.packing.tile import pack_tile, unpack_tile
from hybridinr_jax.packing.types import (
    POINT_ORDER,
    USUAL_EFFORT,
    Box,
    Counted,
    DecodedTile,
    Effort,
    Mode,
    Packed,
    Parts,
    Tile,
)
from hybridinr_jax.packing.wire import Reader, Writer, check

T = TypeVar("T")
R = TypeVar("R")
_NO_PLACES = np.empty(0, np.int64)
_CLOSE = 8  # rows of a frame for each one of a tile
_TILES_AT_ONCE = 3  # Each takes hundreds of megabytes, so many cores must not mean many tiles.


def pack(
    cloud: Cloud,
    mode: Mode,
    pool: Executor | None = None,
    effort: Effort = USUAL_EFFORT,
    sensor_of: Callable[[np.ndarray, Mode, Effort], Sensor | None] = find_sensor,
) -> Packed:
    """`pool` shares the tiles of a large cloud. `sensor_of` is given the positions."""
    refuse_unstorable(cloud)
    kept, max_error = reduce(cloud, mode)
    ordered = keeps_order(kept, mode)
    mode = replace(mode, any_order=not ordered)
    sensor, limit = sensor_of(kept.positions, mode, effort), row_limit(kept)
    if sensor and not mode.geometry_only:  # Its rows stay in the order of measuring, empty ones and all.
        groups = np.array_split(np.arange(len(kept), dtype=np.uint32), -(-len(kept) // limit))
    else:
        groups = split(kept.positions, limit, ordered, mode.geometry_only)
    ends = np.cumsum([len(rows) for rows in groups])
    placed = ordered and any(rows[-1] != end - 1 for rows, end in zip(groups, ends, strict=True))
    several = len(groups) > 1
    pack_rows = partial(_pack_rows, kept, sensor, mode, effort, placed)
    tiles = tuple(_each(pack_rows, groups, pool if several else None))
    discarded = _discarded(cloud, mode, sum(tile.rows for tile in tiles), max_error)
    preamble = Parts(write_preamble(kept, placed), write_sensor(sensor) if sensor else b"")
    return Packed(preamble, tiles, discarded, max_error)


def _each(work: Callable[[T], R], items: Iterable[T], pool: Executor | None) -> Iterator[R]:
    if pool is None:
        yield from map(work, items)
        return
    # The pool sets the pace, but always the same few threads work: malloc keeps what each one has freed.
    few = ThreadPoolExecutor(_TILES_AT_ONCE)
    try:
        yield from pool.map(lambda item: few.submit(work, item).result(), items)
    finally:
        few.shutdown(cancel_futures=True)


def _pack_rows(
    cloud: Cloud, sensor: Sensor | None, mode: Mode, effort: Effort, placed: bool, rows: np.ndarray
) -> Tile:
    is_run = rows[-1] - rows[0] == len(rows) - 1
    part = take(cloud, slice(int(rows[0]), int(rows[-1]) + 1) if is_run else rows)
    tile = pack_measured(part, sensor, mode, effort) if sensor else pack_tile(part, mode, effort)
    if placed:
        jumps, out = np.diff(rows.astype(np.int64), prepend=-1) - 1, Writer()
        out.sparse(jumps, jumps > 0)
        framed = Writer()
        framed.blob(bytes(out))
        tile = replace(tile, parts=tile.parts._replace(order=bytes(framed) + tile.parts.order))
    finite = part.positions
    if not np.isfinite(finite).all():
        finite = finite.compress(is_finite(finite), axis=0)
    if len(finite):
        ends = np.array([(axis.min(), axis.max()) for axis in finite.T]).T
        low, high = np.sort(coordinates(ends, cloud), axis=0).tolist()
        tile = replace(tile, box=(tuple(low), tuple(high)))
    return tile


def _discarded(cloud: Cloud, mode: Mode, rows: int, max_error: float) -> tuple[str | Counted, ...]:
    lost: list[str | Counted] = [*files.extras(cloud)] if mode.geometry_only else []
    if rows < len(cloud):
        finite = int(is_finite(cloud.positions).sum())
        counts = {"duplicate": finite - rows, "non-finite": len(cloud) - finite}
        lost += [Counted(count, f"{kind} point") for kind, count in counts.items() if count]
    if mode.any_order:
        lost.append(POINT_ORDER)
    if max_error:
        lost.append(f"precision finer than {mode.step:g}")
    if cloud.layout.format == "copc" and not mode.geometry_only and max_error:
        lost.append("COPC index")
    return tuple(lost)


def unpack(preamble: Parts, tiles: Iterable[DecodedTile], count: int, pool: Executor | None = None) -> Cloud:
    """The cloud of `count` points from all of its tiles, in order."""
    empty, placed = read_preamble(preamble.header)
    pieces = _each(partial(_unpack_rows, empty, preamble.positions, placed, None), tiles, pool)
    return _joined(empty, pieces, count, placed)


def unpack_box(
    preamble: Parts, tiles: Iterable[DecodedTile], box: Box, pool: Executor | None = None
) -> Cloud:
    """The points within `box`, faces included, in their order, from any tiles that may hold some."""
    empty, placed = read_preamble(preamble.header)
    pieces = list(_each(partial(_unpack_rows, empty, preamble.positions, placed, box), tiles, pool))
    everyone = np.sort(np.concatenate([_NO_PLACES, *(places for _, places in pieces)]))
    renumbered = ((piece, np.searchsorted(everyone, places)) for piece, places in pieces)
    return _joined(empty, renumbered, sum(len(piece) for piece, _ in pieces), placed)


def unpack_alone(preamble: Parts, tile: DecodedTile) -> Cloud:
    """One tile's rows, finite or not, in the order in which they were coded."""
    empty, placed = read_preamble(preamble.header)
    return _unpack_rows(empty, preamble.positions, placed, None, tile)[0]


def _joined(empty: Cloud, pieces: Iterable[tuple[Cloud, np.ndarray]], count: int, placed: bool) -> Cloud:
    """Each piece is copied in as it arrives, so that memory holds the cloud only once."""
    attributes = {name: np.empty(count, kind.dtype) for name, kind in empty.attributes.items()}
    whole = replace(empty, positions=np.empty((count, 3), empty.positions.dtype), attributes=attributes)
    seen, filled = np.zeros(count * placed, bool), 0
    for piece, places in pieces:
        rows = places if placed else slice(filled, filled + len(piece))
        filled += len(piece)
        check(filled <= count and (places < count).all(), "number of points")
        seen[places] = True
        if len(piece) == count and not placed:
            whole = piece
        elif len(piece):
            _put(whole, rows, piece)
    check(filled == count and seen.all(), "number of points")
    return whole


def _put(whole: Cloud, rows: np.ndarray | slice, piece: Cloud) -> None:
    """`rows` increase. Where they lie close together, a mask is far quicker, as it copies whole runs."""
    window = slice(None)
    if not isinstance(rows, slice) and rows[-1] - rows[0] < _CLOSE * len(rows):
        window, mask = slice(rows[0], rows[-1] + 1), np.zeros(rows[-1] + 1 - rows[0], bool)
        mask[rows - rows[0]] = True
        rows = mask
    point = f"V{3 * whole.positions.itemsize}"
    whole.positions.view(point)[window, 0][rows] = np.ascontiguousarray(piece.positions).view(point)[:, 0]
    for name, column in piece.attributes.items():
        whole.attributes[name][window][rows] = column


def _unpack_rows(
    empty: Cloud, sensor: bytes, placed: bool, box: Box | None, tile: DecodedTile
) -> tuple[Cloud, np.ndarray]:
    cells, parts, readers = DecodedTile(*tile)
    order, places, learned = Reader(parts.order), _NO_PLACES, Learned(iter(readers))
    placing = Reader(order.blob() if placed else b"")
    if sensor:
        check(cells is None and order.finished, "tile")
        cloud = unpack_measured(empty, read_sensor(sensor, empty.positions.dtype), parts, learned)
    else:
        cloud = unpack_tile(empty, cells, parts, order, learned)
    learned.finish()
    if placed:
        rows, jumps = placing.sparse(len(cloud))
        check(placing.finished and ((jumps > 0) & (jumps < 2**32)).all(), "order")
        steps = np.ones(len(cloud), np.int64)
        steps[rows] += jumps
        places = np.cumsum(steps) - 1
    if box:
        rows = inside(cloud, box)
        return take(cloud, rows), places[rows] if placed else places
    return cloud, places
