"""The records of a stream, each declared once for writing, reading and validation.

A row grows by a last field with a default, which must mean what earlier formats meant without it. So a record
needs no version, and an append carries old records into a new format unchanged.
"""

import os
import struct
from typing import Annotated, Literal

import msgspec
import xxhash

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import boxes
from hybridinr_jax.limits import MAX_MODEL_BYTES, MAX_TILE_POINTS
from hybridinr_jax.packing.types import Box, Mode

MAX_RECORDS = 1 << 24
MAX_FRAME_POINTS = 1 << 31
MAX_NAME_BYTES = 4096
MAX_NAME_PARTS = 256
MAX_SENSOR_BYTES = 1 << 20
CHUNK_BYTES = 1 << 22

SYNC = b"\xc1\x9e\xfa\x48"
PREFIX = struct.Struct("<4sHI")  # sync, the stream's tag, the length of the body
CHECK = struct.Struct("<I")

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
Check = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
Number = Annotated[int, msgspec.Meta(ge=0, lt=MAX_RECORDS)]
Name = Annotated[bytes, msgspec.Meta(min_length=1, max_length=MAX_NAME_BYTES)]
Weights = Annotated[bytes, msgspec.Meta(max_length=MAX_MODEL_BYTES)]
ChunkSize = Annotated[int, msgspec.Meta(ge=1, le=CHUNK_BYTES)]


class Damaged(CodecError):
    """Some bytes of a stream are not what its encoder wrote."""


class Row(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True, gc=False):
    """Stored as a MessagePack array of the tag, if there is one, and then the fields."""


def encode(row: Row) -> bytes:
    return msgspec.msgpack.encode(_shortened(row))


def _shortened(value: object) -> object:
    """Rows as lists, without the fields at their ends that have their defaults."""
    if not isinstance(value, Row):
        return list(map(_shortened, value)) if isinstance(value, tuple) else value
    fields, defaults = list(msgspec.structs.astuple(value)), list(value.__struct_defaults__)
    while defaults and fields[-1] == defaults.pop():
        fields.pop()
    tag = value.__struct_config__.tag
    return [tag] * (tag is not None) + list(map(_shortened, fields))


def _check_box(stored: Box | bytes | None) -> None:
    if isinstance(stored, bytes) and len(stored) not in boxes.LAYOUTS:
        raise ValueError("a box does not have six numbers")


class Stat(Row, frozen=True):
    permissions: Annotated[int, msgspec.Meta(ge=0, le=0o777)]
    modified: Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]  # nanoseconds since 1970

    @classmethod
    def of(cls, status: os.stat_result) -> "Stat":
        return cls(status.st_mode & 0o777, status.st_mtime_ns)


class ValuePayload(Row, frozen=True):
    """Describes the bytes of some columns that a value network coded."""

    size: Count
    refiner: Annotated[int, msgspec.Meta(ge=1, lt=MAX_RECORDS)]  # how many records back
    check: Check  # of the values


class TileBlob(Row, frozen=True):
    """Describes a blob that holds packing's parts, the coded octree, and then the coded values."""

    size: Count
    check: Check
    part_sizes: Annotated[tuple[Count, ...], msgspec.Meta(max_length=4)]
    refiner: Number  # how many records back; 0 if the tile has no octree
    cells: Count
    cells_check: Check
    extra_rows: Count  # points beyond one a cell
    stored_box: bytes | Box | None  # from `boxes.pack`, or as numbers in format 1
    values: tuple[ValuePayload, ...] = ()

    def __post_init__(self) -> None:
        _check_box(self.stored_box)
        if self.points > MAX_TILE_POINTS:
            raise ValueError(f"a tile may have at most {MAX_TILE_POINTS:,} points")

    @property
    def points(self) -> int:
        return self.cells + self.extra_rows

    @property
    def octree_size(self) -> int:
        return self.size - sum(self.part_sizes) - sum(payload.size for payload in self.values)

    @property
    def box(self) -> Box | None:
        return boxes.unpack(self.stored_box) if isinstance(self.stored_box, bytes) else self.stored_box


class Chunk(Row, frozen=True):
    """Describes a blob of a stored file: a Zstandard frame, or the bytes themselves if that is no smaller."""

    size: ChunkSize
    check: Check
    original_size: ChunkSize


class Record(Row, frozen=True):
    number: Number

    @property
    def blobs(self) -> tuple[TileBlob | Chunk, ...]:
        """What lies just before this record in the stream."""
        return ()

    @property
    def blob_bytes(self) -> int:
        return sum(blob.size for blob in self.blobs)


class EmbeddedModel(Record, frozen=True, tag=0):
    weights: Weights


class Refiner(Record, frozen=True, tag=1):
    model_hash: Annotated[bytes, msgspec.Meta(min_length=8, max_length=8)]
    model: Number  # how many records back; 0 if the package ships the model
    enhancement: Weights


class SensorFit(Record, frozen=True, tag=7):
    """The `positions` part of the preambles of the frames that point here."""

    data: Annotated[bytes, msgspec.Meta(min_length=1, max_length=MAX_SENSOR_BYTES)]


class Entry(Record, frozen=True):
    name: Name
    stat: Stat | None

    @property
    def points(self) -> int | None:
        """None for an entry that is not a frame."""
        return None

    @property
    def bounds(self) -> Box | None:
        """Of a frame's finite points. None if it has none, or if the stream does not say."""
        return None


class Frame(Entry, frozen=True, tag=2):
    preamble: Annotated[tuple[bytes, ...], msgspec.Meta(max_length=4)]
    tiles: tuple[TileBlob, ...]
    cloud_check: Check | None  # None where the cells are the whole cloud
    file_check: Check | None  # None unless the file comes back byte for byte
    sensor: Number = 0  # how many records back its SensorFit is; 0 if it has none
    reading: bytes | None = None  # a `files.Reading`; None for arrays, and in format 1
    remark: str = ""  # for the user

    def __post_init__(self) -> None:
        if self.points > MAX_FRAME_POINTS:
            raise ValueError(f"a frame may have at most {MAX_FRAME_POINTS:,} points")
        if any(t.octree_size < 0 or bool(t.refiner) != bool(t.cells) for t in self.tiles):
            raise ValueError("a tile contradicts itself")

    @property
    def blobs(self) -> tuple[TileBlob, ...]:
        return self.tiles

    @property
    def points(self) -> int:
        return sum(tile.points for tile in self.tiles)

    @property
    def bounds(self) -> Box | None:
        return boxes.union(tile.box for tile in self.tiles)


class File(Entry, frozen=True, tag=3):
    """A file stored as bytes. It is still a frame if it holds a cloud."""

    chunks: tuple[Chunk, ...]
    file_check: Check
    cloud_points: Count | None
    stored_box: bytes | None = None
    reading: bytes | None = None  # as a Frame's
    remark: str = ""  # if it has no points, why they could not be read

    def __post_init__(self) -> None:
        _check_box(self.stored_box)

    @property
    def bounds(self) -> Box | None:
        return boxes.unpack(self.stored_box) if self.stored_box else None

    @property
    def blobs(self) -> tuple[Chunk, ...]:
        return self.chunks

    @property
    def points(self) -> int | None:
        return self.cloud_points


class Folder(Entry, frozen=True, tag=4):
    pass


class Link(Entry, frozen=True, tag=5):
    target: Name


class Notes(Row, frozen=True):
    """How the stream was made."""

    geometry_only: bool = False
    step: float | None = None
    any_order: bool = False
    columns: str | None = None  # a line for each time that the option was given
    decimal: Literal["point", "comma"] | None = None
    discarded: tuple[str, ...] = ()
    max_error: float | None = None
    root: Stat | None = None  # of the folder that holds the entries

    @property
    def mode(self) -> Mode:
        return Mode(self.geometry_only, self.step, self.any_order)


class Index(Record, frozen=True, tag=6):
    table: bytes  # a Contents, compressed by Zstandard if that is smaller


class Contents(Row, frozen=True):
    """One item in each column for each record before the index, back to the first or to an earlier index."""

    header: bytes
    notes: Notes
    kinds: bytes
    record_sizes: list[Count]
    blob_sizes: list[Count]
    names: list[bytes]
    checks: bytes  # each record's own, so that no other stream's record can stand in for it


_DECODER = msgspec.msgpack.Decoder(EmbeddedModel | Refiner | SensorFit | Frame | File | Folder | Link | Index)


def checksum(data: bytes | memoryview) -> int:
    return finish(xxhash.xxh3_64(data))


def finish(digest: xxhash.xxh3_64) -> int:
    return digest.intdigest() & 0xFFFFFFFF


def require(found: int | bytes, expected: int | bytes, what: str) -> None:
    """Every checksum is compared here."""
    if found != expected:
        raise Damaged(f"wrong checksum of {what}")


def dump(record: Record, tag: int) -> bytes:
    body = encode(record)
    if len(body) >> 32:
        raise CodecError("a file has over 4 GB of compressed header or faces; split it")
    data = PREFIX.pack(SYNC, tag, len(body)) + body
    return data + CHECK.pack(checksum(data))


def load(data: bytes, tag: int) -> Record:
    length = len(data) - PREFIX.size - CHECK.size
    if length < 0 or PREFIX.unpack_from(data) != (SYNC, tag, length):
        raise Damaged("its record is not where it should be")
    covered = memoryview(data)[: -CHECK.size]
    require(checksum(covered), CHECK.unpack_from(data, len(covered))[0], "its record")
    try:
        record: Record = _DECODER.decode(covered[PREFIX.size :])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Damaged(f"its record is malformed or past a limit ({error})") from None
    return record
