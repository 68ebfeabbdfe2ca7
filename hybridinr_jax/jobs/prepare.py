"""The first step of encoding: read one input, decide how to keep it, and pack its cloud into tiles."""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud, Doubtful, NotACloud
from hybridinr_jax.format.checks import array_check, cloud_check
from hybridinr_jax.format.container import within
from hybridinr_jax.format.names import printable, suffix_of
from hybridinr_jax.format.records import MAX_FRAME_POINTS, checksum
from hybridinr_jax.jobs.readings import Readings
from hybridinr_jax.jobs.sources import CloudSource, FileSource, Source
from hybridinr_jax.packing.discarding import keeps_order
from hybridinr_jax.packing.frame import unpack
from hybridinr_jax.packing.types import POINT_ORDER, Counted, Mode, Packed, Tile

Pack = Callable[[Cloud, Mode], Packed]


@dataclass(frozen=True)
class Prepared:
    source: Source
    points: int | None = None  # None if the source holds no cloud
    packed: Packed | None = None  # None if it is to be kept as it is
    cells_checks: tuple[int, ...] = ()  # one for each tile
    cloud_check: int | None = None
    file_check: int | None = None
    discarded: tuple[str | Counted, ...] = ()
    reading: bytes | None = None
    remark: str = ""  # without points, why a file that may be a cloud is to be kept whole under any switch

    @property
    def tiles(self) -> tuple[Tile, ...]:
        return self.packed.tiles if self.packed else ()


def may_store(mode: Mode) -> bool:
    """Do a file's own bytes keep all that this mode promises?"""
    return not mode.geometry_only and mode.step is None


def memory(source: Source) -> int:
    """About how many bytes preparing a source takes."""
    return 8 * source.size


def prepare(source: Source, mode: Mode, pack: Pack, readings: Readings, pool: Executor) -> Prepared:
    if isinstance(source, CloudSource):
        with within(f"frame {os.fsdecode(source.name)}"):
            return _packed(source, source.load(), mode, pack, pool)
    with within(source.path):
        if not (source.is_file or source.is_folder or source.is_link or mode.geometry_only):
            raise CodecError("not a file, a folder or a link; move it away")
        if not source.is_file or not (readings.alone or files.has_cloud_suffix(source.path)):
            return Prepared(source)
        try:
            return _from_file(source, mode, pack, readings, pool)
        except MemoryError:
            raise CodecError("too large for this machine's memory; split it") from None


def _unread(source: FileSource, error: CodecError, mode: Mode, alone: bool) -> Prepared:
    """A file whose points are not certain is left as it is, unless the user asked for those of this file."""
    if isinstance(error, NotACloud):
        refused = alone
    elif isinstance(error, Doubtful):
        refused = alone and mode != Mode()
    else:
        refused = source.named
    if refused:
        raise error
    return Prepared(source, remark="" if isinstance(error, NotACloud) else printable(error))


def _from_file(source: FileSource, mode: Mode, pack: Pack, readings: Readings, pool: Executor) -> Prepared:
    data, suffix = source.read(), suffix_of(source.name)
    try:
        reading = files.settle(data, suffix, readings.options(source))
        cloud = files.read(data, suffix, reading)
    except CodecError as error:
        return _unread(source, error, mode, readings.alone)
    passed = files.passed_over(data, suffix, reading)
    remarks = [f"{Counted(passed, 'row')} read as comments or totals, and not as points"] * bool(passed)
    may_reorder = not (mode.geometry_only or keeps_order(cloud, mode))
    if may_reorder and (partner := readings.partner(source, len(cloud))):
        mode = replace(mode, any_order=False)
        remarks.append(printable(f"it keeps its order, because {partner} may go with it row by row"))
    comes_back = mode.geometry_only or files.matches(cloud, data)
    file_check = checksum(data) if mode == Mode() and files.is_identical(cloud) else None
    del data
    if not comes_back and may_store(mode):
        prepared = Prepared(source, len(cloud))
    else:
        cloud = cloud if mode.step is None else files.for_step(cloud, mode.step)
        lost = ("the exact layout of the file",) * (not comes_back)
        prepared = _packed(source, cloud, mode, pack, pool, file_check, lost)
    return replace(prepared, reading=reading.to_bytes(), remark="; ".join(remarks))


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
    packed = pack(cloud, mode)
    checks = tuple((pool.map if len(packed.tiles) > 1 else map)(_cells_check, packed.tiles))
    if mode == Mode():
        whole = cloud_check(cloud)
    elif any(any(tile.parts) for tile in packed.tiles):
        tiles = (tile.decoded() for tile in packed.tiles)
        count = sum(tile.rows for tile in packed.tiles)
        whole = cloud_check(unpack(packed.preamble, tiles, count, pool if len(packed.tiles) > 1 else None))
    else:
        whole = None
    lost = [*packed.discarded, *discarded]
    if POINT_ORDER in lost and not mode.geometry_only and whole == cloud_check(cloud):
        lost.remove(POINT_ORDER)  # It was free to go, but it was cheapest to keep.
    return Prepared(source, len(cloud), packed, checks, whole, file_check, tuple(lost))


def _cells_check(tile: Tile) -> int:
    return array_check(tile.octree.cells()) if tile.octree else 0
