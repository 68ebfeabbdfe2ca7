"""The last step of encoding: turn prepared inputs and their payloads into records."""

import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import xxhash
import zstandard

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import boxes, records
from hybridinr_jax.format.checks import values_check
from hybridinr_jax.format.container import within
from hybridinr_jax.format.writer import Writer
from hybridinr_jax.jobs.grouping import Gopc
from hybridinr_jax.jobs.journal import Coded
from hybridinr_jax.jobs.prepare import Prepared, may_store
from hybridinr_jax.jobs.sources import FileSource
from hybridinr_jax.jobs.tiles import Network
from hybridinr_jax.packing.types import Box, Counted, Mode, Tile

ZSTD_LEVEL = 12
MAX_PHRASES = 200
SMALL_BYTES = 4096
SENSOR_REACH = 128  # records. A fit is then written again, so that one damaged copy loses few frames.
_COUNTED = re.compile(r"(\d[\d,]{0,30}) (duplicate point|non-finite point|other file)s?")
Sized = TypeVar("Sized", bytes, int)


@dataclass
class _Shared:
    """A GoPC's refiner, which is written just before its first use, so not at all for stored files."""

    network: Network
    users: int
    number: int | None = None


Payloads = list[list[tuple[_Shared, bytes]]]  # of each tile of a frame: its octree's, and then its values'


class EntryWriter:
    def __init__(self, writer: Writer, mode: Mode, pool: Executor, earlier: records.Notes) -> None:
        self._writer, self._mode, self._pool = writer, mode, pool
        self._payloads: deque[tuple[_Shared, bytes]] = deque()
        self._models: dict[bytes, int] = {}
        self._sensors: dict[bytes, int] = {}
        self._discarded: Counter[tuple[str, bool]] = Counter()
        self.frames, self.resumed, self.max_error = 0, 0, earlier.max_error or 0.0
        self.unread = 0  # files that may be clouds, and are kept whole
        self.skipped: list[str] = []
        self.folders: set[bytes] = set()  # that the mode leaves out
        for phrase in earlier.discarded:  # An append goes on counting, and the notes keep only the words.
            counted = _COUNTED.fullmatch(phrase)
            self._discard(Counted(int(counted[1].replace(",", "")), counted[2]) if counted else phrase)

    def add(self, gopc: Gopc, coded: Coded | None) -> None:
        if coded:
            users = Counter(part.role for part in gopc.parts)
            shared = {role: _Shared(network, users[role]) for role, network in coded.networks.items()}
            self.resumed += coded.resumed
            self._payloads.extend(
                zip((shared[part.role] for part in gopc.parts), coded.payloads, strict=True)
            )
        for prepared in gopc.finished:
            source = prepared.source
            payloads = [[self._payloads.popleft() for _ in tile.signals] for tile in prepared.tiles]
            self.frames += prepared.points is not None
            self.unread += prepared.points is None and bool(prepared.remark)
            if not isinstance(source, FileSource) or (
                prepared.packed and not self._grows(source, prepared, payloads)
            ):
                self._write_frame(prepared, payloads)
            elif prepared.remark or not self._mode.geometry_only:
                with within(source.path):
                    self._writer.write(self._keep(source, prepared))
            elif not source.is_folder:
                self.skipped.append(os.fsdecode(source.name))
                self._discard(Counted(1, "other file"))
            else:
                self.folders.add(source.name)

    def add_bytes(self, name: bytes, data: bytes) -> None:
        pieces = (data[at : at + records.CHUNK_BYTES] for at in range(0, len(data), records.CHUNK_BYTES))
        chunks = tuple(self._write_chunks(pieces, xxhash.xxh3_64()))
        self._writer.write(
            records.File(self._writer.number, name, None, chunks, records.checksum(data), None)
        )

    @property
    def discarded(self) -> tuple[str, ...]:
        """Each phrase once, with the counts of all frames added up."""
        phrases = [
            str(Counted(count, what)) if counted else what
            for (what, counted), count in self._discarded.items()
        ]
        return (*(phrase[:200] for phrase in phrases[:MAX_PHRASES]), *["more"] * (len(phrases) > MAX_PHRASES))

    def _discard(self, loss: str | Counted) -> None:
        count, what = loss if isinstance(loss, Counted) else (0, loss)
        self._discarded[what, isinstance(loss, Counted)] += count

    def _grows(self, source: FileSource, prepared: Prepared, payloads: Payloads) -> bool:
        """Is the file itself smaller than its coded form and its share of the enhancement?"""
        if not may_store(self._mode):
            return False
        stored = source.size
        if stored <= SMALL_BYTES:  # Zstandard may win where a header outweighs the points, and costs nothing.
            stored = len(_compressed(source.read())[1])
        return self._coded_bytes(prepared, payloads) >= stored

    def _coded_bytes(self, prepared: Prepared, payloads: Payloads) -> float:
        assert prepared.packed
        size: float = sum(
            len(part)
            for parts in (prepared.packed.preamble, *(t.parts for t in prepared.tiles))
            for part in parts
        )
        for shared, payload in chain.from_iterable(payloads):
            size += len(payload) + len(shared.network.enhancement) / shared.users
        return size

    def _box(self, box: Box | None, prepared: Prepared, size: float) -> bytes | None:
        """A small file that is alone in its stream has none, which would add over 0.5% and spare no time."""
        data = boxes.pack(box)
        alone = self._writer.single and prepared.reading is not None and len(prepared.tiles) == 1
        return None if data and alone and size < 200 * len(data) else data

    def _write_frame(self, prepared: Prepared, payloads: Payloads) -> None:
        assert prepared.packed
        refiners = [[self._refiner(shared) for shared, _ in own] for own in payloads]
        sensor = self._sensor(prepared.packed.preamble.positions)
        number, size = self._writer.number, self._coded_bytes(prepared, payloads)
        each = zip(prepared.tiles, payloads, refiners, prepared.cells_checks, strict=True)
        tiles = [
            self._write_tile(
                tile, [data for _, data in own], used, check, self._box(tile.box, prepared, size)
            )
            for tile, own, used, check in each
        ]
        source, preamble = prepared.source, _trimmed(prepared.packed.preamble._replace(positions=b""))
        stat = None if self._mode.geometry_only else source.stat
        checks, back = (prepared.cloud_check, prepared.file_check), 0 if sensor is None else number - sensor
        self._writer.write(
            records.Frame(
                number,
                source.name,
                stat,
                preamble,
                tuple(tiles),
                *checks,
                back,
                prepared.reading,
                prepared.remark,
            )
        )
        self.max_error = max(self.max_error, prepared.packed.max_error)
        for phrase in prepared.discarded:
            self._discard(phrase)

    def _write_tile(
        self, tile: Tile, payloads: list[bytes], refiners: list[int], check: int, box: bytes | None
    ) -> records.TileBlob:
        blob, backs = b"".join((*tile.parts, *payloads)), [self._writer.number - own for own in refiners]
        self._writer.write_blob(blob)
        cells, back = (tile.octree.points, backs[0]) if tile.octree else (0, 0)
        values = tuple(
            records.ValuePayload(len(payloads[at]), backs[at], values_check(offered.values.columns))
            for at, offered in enumerate(tile.offered, bool(tile.octree))
        )
        sizes = _trimmed([len(part) for part in tile.parts])
        return records.TileBlob(
            len(blob), records.checksum(blob), sizes, back, cells, check, tile.rows - cells, box, values
        )

    def _sensor(self, fit: bytes) -> int | None:
        """The number of a record that holds this fit."""
        number = self._writer.number
        self._sensors = {data: at for data, at in self._sensors.items() if number - at <= SENSOR_REACH}
        if fit and fit not in self._sensors:
            self._sensors[fit] = number
            self._writer.write(records.SensorFit(number, fit))
        return self._sensors.get(fit)

    def _refiner(self, shared: _Shared) -> int:
        writer, network = self._writer, shared.network
        if shared.number is None:
            if max(len(network.weights or b""), len(network.enhancement)) > records.MAX_MODEL_BYTES:
                raise CodecError(f"the model is over {records.MAX_MODEL_BYTES:,} bytes; use a smaller one")
            if network.weights and network.model_hash not in self._models:
                self._models[network.model_hash] = writer.number
                writer.write(records.EmbeddedModel(writer.number, network.weights))
            shared.number = writer.number
            back = writer.number - self._models[network.model_hash] if network.weights else 0
            writer.write(records.Refiner(writer.number, network.model_hash, back, network.enhancement))
        return shared.number

    def _keep(self, source: FileSource, prepared: Prepared) -> records.Entry:
        identity = self._writer.number, source.name, source.stat
        if source.is_folder:
            return records.Folder(*identity)
        if source.is_link:
            return records.Link(*identity, source.link_target())
        digest = xxhash.xxh3_64()
        chunks = tuple(self._write_chunks(source.chunks(), digest))
        bounds = boxes.union(tile.box for tile in prepared.tiles)
        box = self._box(bounds, prepared, sum(chunk.size for chunk in chunks))
        return records.File(
            *identity, chunks, records.finish(digest), prepared.points, box, prepared.reading, prepared.remark
        )

    def _write_chunks(self, pieces: Iterable[bytes], digest: xxhash.xxh3_64) -> Iterator[records.Chunk]:
        for chunk, blob in self._pool.map(_compressed, pieces):
            digest.update(chunk)
            self._writer.write_blob(blob)
            yield records.Chunk(len(blob), records.checksum(blob), len(chunk))


def _compressed(chunk: bytes) -> tuple[bytes, bytes]:
    return chunk, min(chunk, zstandard.compress(chunk, ZSTD_LEVEL), key=len)


def _trimmed(parts: Sequence[Sized]) -> tuple[Sized, ...]:
    """Without the empty ones at the end."""
    return tuple(parts[: max((i + 1 for i, part in enumerate(parts) if part), default=0)])
