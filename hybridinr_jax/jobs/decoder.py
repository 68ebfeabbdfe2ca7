"""Entries back to clouds and bytes, with every checksum compared on the way."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import xxhash

from hybridinr_jax import files
from hybridinr_jax.files import format1
from hybridinr_jax.files.cloud import Buffer, Cloud, Reading, ReadOptions
from hybridinr_jax.format import records
from hybridinr_jax.format.checks import array_check, cloud_check, values_check
from hybridinr_jax.format.container import Slot, inflate, within
from hybridinr_jax.format.names import suffix_of
from hybridinr_jax.format.reader import Reader
from hybridinr_jax.format.records import Entry, File, Frame
from hybridinr_jax.jobs import tiles
from hybridinr_jax.jobs.tiles import Network
from hybridinr_jax.jobs.workers import Workers
from hybridinr_jax.packing.box import inside, reaches
from hybridinr_jax.packing.frame import unpack, unpack_box
from hybridinr_jax.packing.preamble import read_preamble
from hybridinr_jax.packing.rows import take
from hybridinr_jax.packing.types import Box, DecodedTile, Parts
from hybridinr_jax.signals.occupancy.octree import Octree, Tail, build
from hybridinr_jax.signals.occupancy.payload import Payload
from hybridinr_jax.signals.values.table import Surroundings

T = TypeVar("T")
FRAME_BYTES_A_POINT = 24


class Decoder:
    """Thread-safe. Errors name the tile; `Reader.blame` adds the frame."""

    def __init__(
        self, reader: Reader, workers: Workers, report: Callable[[float], None] | None = None
    ) -> None:
        self.reader, self.workers, self._report = reader, workers, report or workers.report
        self._counting = threading.Lock()
        self._bytes_done = self._bytes_asked = 0
        self._network = lru_cache(maxsize=32)(self._load_network)
        self._sensor = lru_cache(maxsize=8)(self._load_sensor)

    def map(self, function: Callable[[Entry], T], slots: Sequence[Slot]) -> Iterator[T]:
        """Apply `function` to entries on all threads, in order and within the memory budget."""

        def load(slot: Slot) -> Entry:
            with self.reader.blame(slot):
                return self.reader.record(slot.number, Entry)

        def run(entry: Entry) -> T:
            with self.reader.blame(self.reader.slots[entry.number]):
                return function(entry)

        self._bytes_done, self._bytes_asked = 0, sum(slot.blob_bytes for slot in slots)
        return self.workers.ahead(run, map(load, slots), _memory)

    def cloud(self, entry: Entry, box: Box | None = None) -> Cloud:
        if isinstance(entry, File):
            cloud = self.read(b"".join(self.file_bytes(entry)), entry)
            return take(cloud, inside(cloud, box)) if box else cloud
        assert isinstance(entry, Frame)
        cloud = self._unpack(entry, box)
        if not box and entry.cloud_check is not None:
            records.require(cloud_check(cloud), entry.cloud_check, "its points")
        return cloud

    def outline(self, entry: Entry) -> Cloud:
        """A frame's cloud without its rows, for which no tile is decoded."""
        if isinstance(entry, Frame):
            return read_preamble(Parts(*entry.preamble).header)[0]
        return take(self.cloud(entry), slice(0))

    def read(self, data: bytes, entry: File | Frame) -> Cloud:
        """Read a file as the encoder read that of this entry."""
        notes, suffix = self.reader.notes, suffix_of(entry.name)
        if entry.reading is None:
            options = ReadOptions(notes.columns, notes.decimal)
            return files.read(data, suffix, format1.reading(data, suffix[1:], options))
        cloud = files.read(data, suffix, Reading.from_bytes(entry.reading))
        return cloud if notes.step is None else files.for_step(cloud, notes.step)

    def is_exact(self, entry: File | Frame) -> bool:
        """Does it come back byte for byte? Format 1 says so of COPC, but there that is up to lazrs."""
        if isinstance(entry, Frame) and entry.file_check is not None and suffix_of(entry.name) == ".laz":
            return self.outline(entry).layout.format != "copc"
        return entry.file_check is not None

    def file_bytes(self, entry: File | Frame) -> Iterator[Buffer]:
        """The file in its own format. Its checksum is compared after the last chunk."""
        file_check = entry.file_check if self.is_exact(entry) else None
        if isinstance(entry, File):
            chunks: Iterable[Buffer] = map(self._chunk, self.reader.blob_offsets(entry), entry.chunks)
        else:
            cloud = self.cloud(entry) if file_check is None else self._unpack(entry, None)
            named = suffix_of(entry.name) in files.SUFFIXES and not cloud.layout.format
            chunks = files.write(cloud, suffix_of(entry.name) if named else None)
        if file_check is None:
            yield from chunks
            return
        digest = xxhash.xxh3_64()
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
        records.require(records.finish(digest), file_check, "the rebuilt file")

    def preamble(self, frame: Frame) -> Parts:
        """With the fit of its sensor, if it has one."""
        sensor = self._sensor(frame.number - frame.sensor) if frame.sensor else b""
        return Parts(*frame.preamble)._replace(positions=sensor)

    def tiles(self, frame: Frame, box: Box | None = None) -> Iterator[DecodedTile]:
        """The cells and parts of each tile that may reach into `box`."""
        wanted = list(range(len(frame.tiles)))
        if box and frame.bounds:  # Then a tile without bounds has no finite point.
            wanted = [i for i, tile in enumerate(frame.tiles) if tile.box and reaches(tile.box, box)]
        decode = partial(self._tile, frame, self.reader.blob_offsets(frame))
        if len(wanted) == 1:
            return map(decode, wanted)
        return self.workers.ahead(decode, wanted, lambda i: _tile_memory(frame.tiles[i]))

    def codec(self, frame: Frame, part: records.TileBlob | records.ValuePayload) -> Any:
        """What coded the octree of a tile that has one, or some of its values."""
        return tiles.codec(self._network(frame.number - part.refiner), self.workers.runtime.backend)

    def octree(self, frame: Frame, index: int, cells: np.ndarray) -> Octree:
        """The octree of that tile's cells, with the tail that it was coded with."""
        tile = frame.tiles[index]
        blob = self.reader.blob(self.reader.blob_offsets(frame)[index], tile)
        layout = Payload.from_bytes(blob[sum(tile.part_sizes) :])
        return build(cells).with_tail(Tail(layout.tail, layout.by_planes))

    def _unpack(self, frame: Frame, box: Box | None) -> Cloud:
        preamble, tiles = self.preamble(frame), self.tiles(frame, box)
        pool = self.workers if len(frame.tiles) > 1 else None
        if box:
            return unpack_box(preamble, tiles, box, pool)
        return unpack(preamble, tiles, frame.points, pool)

    def _tile(self, frame: Frame, offsets: list[int], index: int) -> DecodedTile:
        tile, cells, parts, start = frame.tiles[index], None, [], 0
        with within(f"tile {index}"):
            blob = self.reader.blob(offsets[index], tile)
            for size in tile.part_sizes:
                parts.append(blob[start : (start := start + size)])
            if tile.cells:
                network = self._network(frame.number - tile.refiner)
                cells = tiles.decode(
                    self.workers, network, blob[start : start + tile.octree_size], tile.cells
                )
                records.require(array_check(cells), tile.cells_check, "its cells")
        start, readers = start + tile.octree_size, []
        for payload in tile.values:
            data = blob[start : (start := start + payload.size)]
            readers.append(partial(self._values, frame, index, payload, data))
        self._advance(tile.size)
        return DecodedTile(cells, Parts(*parts), tuple(readers))

    def _values(
        self,
        frame: Frame,
        index: int,
        payload: records.ValuePayload,
        data: bytes,
        surroundings: Surroundings,
        count: int,
    ) -> np.ndarray:
        with within(f"tile {index}"):
            network = self._network(frame.number - payload.refiner)
            columns = tiles.decode_values(self.workers, network, data, surroundings, count)
            records.require(values_check(columns), payload.check, "its values")
        return columns

    def _chunk(self, offset: int, chunk: records.Chunk) -> bytes:
        blob = self.reader.blob(offset, chunk)
        self._advance(chunk.size)
        return blob if chunk.size == chunk.original_size else inflate(blob, chunk.original_size)

    def _advance(self, size: int) -> None:
        with self._counting:
            self._bytes_done += size
            self._report(self._bytes_done / max(self._bytes_asked, self._bytes_done, 1))

    def _load_sensor(self, number: int) -> bytes:
        with within("the fit of its sensor"):
            return self.reader.record(number, records.SensorFit).data

    def _load_network(self, number: int) -> Network:
        with within("the model data of its GoPC"):
            refiner = self.reader.record(number, records.Refiner)
            model = (
                self.reader.record(number - refiner.model, records.EmbeddedModel) if refiner.model else None
            )
        return Network(refiner.model_hash, model.weights if model else None, refiner.enhancement)


def _tile_memory(tile: records.TileBlob) -> int:
    values = tiles.VALUE_BYTES_A_ROW * tile.points * bool(tile.values)
    return values + tiles.memory(tile.cells, dense=4 * tile.octree_size < tile.cells)


def _memory(entry: Entry) -> int:
    cloud = FRAME_BYTES_A_POINT * (entry.points or 0)
    if not isinstance(entry, Frame):
        return cloud + min(8 * entry.blob_bytes, 2 * records.CHUNK_BYTES)
    # Attributes are seldom compressed more than eight times.
    return cloud + sum(8 * sum(tile.part_sizes) + _tile_memory(tile) for tile in entry.tiles)
