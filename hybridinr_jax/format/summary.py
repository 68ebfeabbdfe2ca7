"""What a stream holds and where its bytes go, from its records alone."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain

from hybridinr_jax.format import records
from hybridinr_jax.format.container import Kind, Slot
from hybridinr_jax.format.names import printable
from hybridinr_jax.format.reader import Reader
from hybridinr_jax.packing.types import Box, Mode, Parts


@dataclass(frozen=True)
class Sizes:
    """Bytes by part. They add up to the size of the stream."""

    geometry: int = 0  # the coded octrees
    enhancement: int = 0
    model: int = 0  # models that the package does not ship
    header: int = 0  # file headers, faces and other non-point data
    positions: int = 0  # what the octrees leave of the coordinates
    order: int = 0
    attributes: int = 0
    stored: int = 0  # files stored as bytes
    container: int = 0  # names, checksums and the index
    values: int = 0  # the colours, ranges and other columns that the value networks code


@dataclass(frozen=True)
class EntryInfo:
    name: str
    kind: str  # frame, file, folder or link
    bytes: int  # in the stream, without the enhancement that a GoPC shares
    points: int | None
    tiles: int
    stored_as_bytes: bool
    bounds: Box | None  # of a frame's finite points; None also where format 1 did not store them
    remark: str  # why a file was not read as a cloud, or what is unusual about a frame
    # Known only to `info`, which reads each frame's header for them.
    attributes: tuple[str, ...] | None = None
    crs: str | None = None


@dataclass(frozen=True)
class Info:
    bytes: int
    frames: int
    points: int
    bits_per_point: float | None
    parts: Sizes
    mode: Mode
    discarded: tuple[str, ...]
    max_error: float  # the furthest that `step` moved a coordinate
    gopcs: int
    models: tuple[str, ...]  # hashes, in hexadecimal
    single: bool  # decodes to one file, and not to a folder
    entries: tuple[EntryInfo, ...]
    unflushed_bytes: int = 0  # after the stream's end, from a writer that is at work or was killed
    # Known only to the encode that wrote the stream.
    output: str | None = None
    input_bytes: int | None = None
    skipped: tuple[str, ...] = ()
    resumed: int = 0  # GoPCs taken over from an interrupted run
    earlier_entries: int = 0  # before an append, whose other counts are those of what it added


@dataclass(frozen=True)
class Extracted:
    """What a decode wrote."""

    output: str
    files: int
    frames: int
    points: int
    lost: tuple[str, ...]  # what a salvage could not recover
    joined: tuple[str, ...] = field(default=(), repr=False)  # where a salvage put further streams of the file
    unread: tuple[str, ...] = field(default=(), repr=False)  # files whose points are not known, and why


class Tally:
    """Adds up records, one at a time."""

    def __init__(self) -> None:
        self._sizes: Counter[str] = Counter()
        self._entries: list[EntryInfo] = []
        self._hashes: list[str] = []

    def add(self, slot: Slot, record: records.Record) -> None:
        sizes, tiles = self._sizes, record.tiles if isinstance(record, records.Frame) else ()
        match record:
            case records.EmbeddedModel():
                sizes["model"] += len(record.weights)
            case records.Refiner():
                sizes["enhancement"] += len(record.enhancement)
                self._hashes.append(record.model_hash.hex())
            case records.SensorFit():
                sizes["positions"] += len(record.data)
            case records.File():
                sizes["stored"] += slot.blob_bytes
            case records.Frame():
                sizes["geometry"] += sum(tile.octree_size for tile in tiles)
                sizes["values"] += sum(payload.size for tile in tiles for payload in tile.values)
                for part_sizes in chain([tuple(map(len, record.preamble))], (t.part_sizes for t in tiles)):
                    sizes.update(dict(zip(Parts._fields, part_sizes, strict=False)))
        if isinstance(record, records.Entry):
            name, kind, size = os.fsdecode(slot.name), slot.kind.name.lower(), slot.size + slot.blob_bytes
            stored = isinstance(record, records.File)
            remark = record.remark if isinstance(record, records.Frame | records.File) else ""
            self._entries.append(
                EntryInfo(name, kind, size, record.points, len(tiles), stored, record.bounds, remark)
            )

    def info(self, size: int, notes: records.Notes, single: bool) -> Info:
        points = sum(entry.points or 0 for entry in self._entries)
        return Info(
            bytes=size,
            frames=sum(entry.kind == "frame" for entry in self._entries),
            points=points,
            bits_per_point=8 * size / points if points else None,
            parts=Sizes(**self._sizes, container=size - self._sizes.total()),
            mode=notes.mode,
            discarded=notes.discarded,
            max_error=notes.max_error or 0.0,
            gopcs=len(self._hashes),
            models=tuple(dict.fromkeys(self._hashes)),
            single=single,
            entries=tuple(self._entries),
        )


def unread(reader: Reader, slots: Iterable[Slot]) -> tuple[str, ...]:
    """Those of the entries that may be clouds but were not read as such, each with the cause."""
    found = []
    for slot in slots:
        if slot.kind == Kind.FILE:
            with reader.blame(slot):
                remark = reader.record(slot.number, records.File).remark
            found += [printable(f"{os.fsdecode(slot.name)} is stored as bytes: {remark}")] * bool(remark)
    return tuple(found)


def summarise(reader: Reader) -> Info:
    tally = Tally()
    for slot, record in reader.all_records():
        tally.add(slot, record)
    return replace(
        tally.info(reader.end, reader.notes, reader.single), unflushed_bytes=reader.size - reader.end
    )
