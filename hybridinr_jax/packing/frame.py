"""A cloud to a head and tiles, and back."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from hybridinr_jax import files
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing.head import read_head, refuse_unstorable, write_head
from hybridinr_jax.packing.loss import keeps_order, reduce
from hybridinr_jax.packing.rows import row_limit, take
from hybridinr_jax.packing.split import is_finite, split
from hybridinr_jax.packing.tile import pack_tile, unpack_tile
from hybridinr_jax.packing.types import Corner, Mode, Packed, Parts, Tile
from hybridinr_jax.packing.wire import Reader, Writer, check

DecodedTile = tuple[np.ndarray | None, Parts]  # The cells of the tile's octree, if it has one.
T, R = TypeVar("T"), TypeVar("R")
_TILES_AT_ONCE = 3  # Each takes hundreds of megabytes, so many cores must not mean many tiles.


def pack(cloud: Cloud, mode: Mode, pool: Executor | None = None) -> Packed:
    """`pool` shares the tiles of a large cloud; it must not be the pool that runs this call."""
    refuse_unstorable(cloud)
    kept, max_error = reduce(cloud, mode)
    ordered = keeps_order(kept, mode)
    mode = replace(mode, any_order=not ordered)
    groups = split(kept.positions, row_limit(kept), ordered, mode.geometry_only)
    ends = np.cumsum([len(rows) for rows in groups])
    placed = ordered and any(rows[-1] != end - 1 for rows, end in zip(groups, ends, strict=True))
    tiles = _each(
        partial(_pack_rows, kept, mode, placed, len(groups) > 1), groups, pool if len(groups) > 1 else None
    )
    discarded = _discarded(cloud, mode, sum(tile.rows for tile in tiles), max_error)
    return Packed(Parts(write_head(kept, placed)), tuple(tiles), discarded, max_error)


def _each(work: Callable[[T], R], items: Iterable[T], pool: Executor | None) -> list[R]:
    gate = threading.Semaphore(_TILES_AT_ONCE)

    def gated(item: T) -> R:
        with gate:
            return work(item)

    return list((pool.map if pool else map)(gated, items))


def _pack_rows(cloud: Cloud, mode: Mode, placed: bool, boxed: bool, rows: np.ndarray) -> Tile:
    is_run = rows[-1] - rows[0] == len(rows) - 1
    part = take(cloud, slice(int(rows[0]), int(rows[-1]) + 1) if is_run else rows)
    tile = pack_tile(part, mode)
    if placed:
        jumps, out = np.diff(rows.astype(np.int64), prepend=-1) - 1, Writer()
        out.sparse(jumps, jumps > 0)
        framed = Writer()
        framed.blob(bytes(out))
        tile = replace(tile, parts=tile.parts._replace(order=bytes(framed) + tile.parts.order))
    if boxed and np.isfinite(part.positions[0]).all():
        ends = np.array([(axis.min(), axis.max()) for axis in part.positions.T]).T
        low, high = np.sort(_coordinates(ends, cloud), axis=0).tolist()
        tile = replace(tile, box=(tuple(low), tuple(high)))
    return tile


@np.errstate(all="ignore")
def _coordinates(positions: np.ndarray, cloud: Cloud) -> np.ndarray:
    return positions * np.array(cloud.scale) + cloud.offset


def _discarded(cloud: Cloud, mode: Mode, rows: int, max_error: float) -> tuple[str, ...]:
    lost = files.extras(cloud) if mode.geometry_only else []
    if rows < len(cloud):
        finite = int(is_finite(cloud.positions).sum())
        counts = {"duplicate": finite - rows, "non-finite": len(cloud) - finite}
        lost += [f"{count:,} {kind} point{'s' * (count > 1)}" for kind, count in counts.items() if count]
    if mode.any_order:
        lost.append("point order")
    if max_error:
        lost.append(f"precision finer than {mode.step:g}")
    if cloud.layout.format == "copc" and not mode.geometry_only and max_error:
        lost.append("COPC index")
    return tuple(lost)


def unpack(head: Parts, tiles: Iterable[DecodedTile], pool: Executor | None = None) -> Cloud:
    """The cloud from all of its tiles, in order."""
    return _unpack(head, tiles, None, pool)


def unpack_box(
    head: Parts, tiles: Iterable[DecodedTile], box: tuple[Corner, Corner], pool: Executor | None = None
) -> Cloud:
    """The points within `box`, faces included, in their order, from any tiles that may hold some."""
    return _unpack(head, tiles, box, pool)


def _unpack(
    head: Parts, tiles: Iterable[DecodedTile], box: tuple[Corner, Corner] | None, pool: Executor | None
) -> Cloud:
    empty, placed = read_head(head.header)
    pieces = _each(partial(_unpack_rows, empty, placed, box), tiles, pool)
    if len(pieces) <= 1 and not placed:
        return pieces[0][0] if pieces else empty
    places = [rows for _, rows in pieces]
    columns = [[cloud.positions, *cloud.attributes.values()] for cloud, _ in pieces]
    del pieces
    total = sum(len(tile[0]) for tile in columns)
    if placed and box:
        everyone = np.sort(np.concatenate([np.empty(0, np.uint32), *places]))
        places = [np.searchsorted(everyone, rows) for rows in places]
    if placed:
        seen = np.zeros(total + 1, bool)
        for rows in places:
            seen[np.minimum(rows, total)] = True
        check(seen[:total].all(), "order")
    whole = []
    for kind in (empty.positions, *empty.attributes.values()):
        # Each tile's column is let go once it is copied, so that memory holds the cloud about once.
        whole.append(np.empty((total, *kind.shape[1:]), kind.dtype))
        start = 0
        for tile, rows in zip(columns, places, strict=True):
            column = tile.pop(0)
            whole[-1][rows if placed else slice(start, start + len(column))] = column
            start += len(column)
    return replace(empty, positions=whole[0], attributes=dict(zip(empty.attributes, whole[1:], strict=True)))


def _unpack_rows(
    empty: Cloud, placed: bool, box: tuple[Corner, Corner] | None, tile: DecodedTile
) -> tuple[Cloud, np.ndarray]:
    cells, parts = tile
    order, rows = Reader(parts.order), np.empty(0, np.uint32)
    places = Reader(order.blob() if placed else b"")
    cloud = unpack_tile(empty, cells, parts, order)
    if placed:
        at, jumps = places.sparse(len(cloud))
        check(places.finished and ((jumps > 0) & (jumps < 2**32)).all(), "order")
        check(jumps.sum() + len(cloud) <= 2**32, "order")
        rows = np.zeros(len(cloud), np.uint32)
        rows[at] = jumps
        rows = np.cumsum(rows, dtype=np.uint32) + np.arange(len(cloud), dtype=np.uint32)
    if box:
        coordinates = _coordinates(cloud.positions, cloud)
        inside = is_finite(coordinates) & ((coordinates >= box[0]) & (coordinates <= box[1])).all(axis=1)
        return take(cloud, np.flatnonzero(inside)), rows[inside] if placed else rows
    return cloud, rows
