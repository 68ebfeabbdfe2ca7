"""The first step of encoding: read one input, decide how to keep it, and pack its cloud into tiles."""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud, NotACloud, ReadOptions
from hybridinr_jax.format.checks import array_check, cloud_check
from hybridinr_jax.format.container import within
from hybridinr_jax.format.names import suffix_of
from hybridinr_jax.format.records import MAX_FRAME_POINTS, checksum
from hybridinr_jax.jobs.sources import CloudSource, FileSource, Source
from hybridinr_jax.packing.frame import unpack
from hybridinr_jax.packing.types import Mode, Packed, Tile

Pack = Callable[[Cloud], Packed]


@dataclass(frozen=True)
class Prepared:
    source: Source
    points: int | None = None  # None if the source holds no cloud
    packed: Packed | None = None  # None if it is to be kept as it is
    cells_checks: tuple[int, ...] = ()  # one for each tile
    cloud_check: int | None = None
    file_check: int | None = None
    discarded: tuple[str, ...] = ()

    @property
    def tiles(self) -> tuple[Tile, ...]:
        return self.packed.tiles if self.packed else ()


def may_store(mode: Mode) -> bool:
    """Do a file's own bytes keep all that this mode promises?"""
    return not mode.geometry_only and mode.step is None


def memory(source: Source) -> int:
    """About how many bytes preparing a source takes."""
    return 8 * source.size


def prepare(
    source: Source, mode: Mode, pack: Pack, options: ReadOptions, alone: bool, pool: Executor
) -> Prepared:
    """A source that is `alone` in its job is read as a cloud whatever its name."""
    if isinstance(source, CloudSource):
        with within(f"frame {os.fsdecode(source.name)}"):
            return _packed(source, source.load(), mode, pack, pool)
    with within(source.path):
        if not (source.is_file or source.is_folder or source.is_link or mode.geometry_only):
            raise CodecError("not a file, a folder or a link; move it away")
        if not source.is_file or not (alone or files.holds_points(source.path)):
            return Prepared(source)
        try:
            return _from_file(source, mode, pack, options, pool)
        except NotACloud:
            if source.named:
                raise
            return Prepared(source)
        except MemoryError:
            raise CodecError("too large for this machine's memory; split it") from None


def _from_file(source: FileSource, mode: Mode, pack: Pack, options: ReadOptions, pool: Executor) -> Prepared:
    data = source.read()
    cloud = files.read(data, suffix_of(source.name), options)
    if mode.geometry_only or files.matches(cloud, data):
        exact = mode == Mode() and files.is_identical(cloud)
        file_check = checksum(data) if exact else None
        del data
        return _packed(source, cloud, mode, pack, pool, file_check)
    if may_store(mode):
        return Prepared(source, len(cloud))
    return _packed(source, cloud, mode, pack, pool, discarded=("the exact layout of the file",))


def _packed(
    source: Source,
    cloud: Cloud,
    mode: Mode,
    pack: Pack,
    pool: Executor,
    file_check: int | None = None,
    discarded: tuple[str, ...] = (),
) -> Prepared:
    if len(cloud) > MAX_FRAME_POINTS:
        raise CodecError(f"has more than {MAX_FRAME_POINTS:,} points; split it")
    packed = pack(cloud)
    checks = tuple((pool.map if len(packed.tiles) > 1 else map)(_cells_check, packed.tiles))
    if mode == Mode():
        whole = cloud_check(cloud)
    elif any(any(tile.parts) for tile in packed.tiles):
        tiles = ((tile.octree.cells() if tile.octree else None, tile.parts) for tile in packed.tiles)
        count = sum(tile.rows for tile in packed.tiles)
        whole = cloud_check(unpack(packed.preamble, tiles, count, pool if len(packed.tiles) > 1 else None))
    else:
        whole = None
    return Prepared(source, len(cloud), packed, checks, whole, file_check, (*packed.discarded, *discarded))


def _cells_check(tile: Tile) -> int:
    return array_check(tile.octree.cells()) if tile.octree else 0
