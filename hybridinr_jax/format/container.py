"""A stream is a header, records that each follow their blobs, an index and a footer."""

import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec
import zstandard

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.format.names import FileId, file_id, printable
from hybridinr_jax.format.records import CHECK, Damaged, Entry, Notes, Record

MAGIC = b"\x89HPC"
VERSION = 1
HEADER = struct.Struct("<4sB?H")  # magic, version, made from one file, tag
FOOTER = struct.Struct("<I")  # the size of the index record
MAX_TABLE_BYTES = 1 << 30
SALVAGE = "`decode --salvage` recovers what is intact"

Stream = str | os.PathLike[str] | bytes | bytearray | memoryview
R = TypeVar("R", bound=Record)


class TooNew(CodecError):
    """The stream has a later version of the format."""


class Kind(IntEnum):
    SUPPORT = 0  # a model or a refiner
    FRAME = 1
    FILE = 2
    FOLDER = 3
    LINK = 4


@dataclass(frozen=True, slots=True)
class Slot:
    """Where a record is, and what it is about."""

    number: int
    kind: Kind
    name: bytes
    offset: int
    size: int
    blob_bytes: int
    check: bytes = field(compare=False)

    @classmethod
    def of(cls, record: Record, offset: int, data: bytes) -> "Slot":
        """For a record that is stored as `data`."""
        kind, name = Kind.SUPPORT, b""
        if isinstance(record, Entry):
            kinds = {records.Folder: Kind.FOLDER, records.Link: Kind.LINK}
            kind = kinds.get(type(record), Kind.FILE if record.points is None else Kind.FRAME)
            name = record.name
        return cls(record.number, kind, name, offset, len(data), record.blob_bytes, data[-CHECK.size :])


def inflate(data: bytes, limit: int) -> bytes:
    """Decompress one Zstandard frame that declares a size of at most `limit`."""
    try:
        if not 0 <= zstandard.frame_content_size(data) <= limit:
            raise Damaged("it claims more bytes than it can hold")
        return zstandard.decompress(data)
    except zstandard.ZstdError as error:
        raise Damaged(str(error)) from None


class Writer:
    """Appends to a file. `tag` tells this stream's records from those of a stream stored inside it."""

    def __init__(self, file: BinaryIO, single: bool, tag: int) -> None:
        self._file, self._tag = file, tag
        self._header = HEADER.pack(MAGIC, VERSION, single, tag)
        self._slots: list[Slot] = []
        file.write(self._header)

    @property
    def number(self) -> int:
        """The number that the next record must have."""
        return len(self._slots)

    def write_blob(self, blob: bytes) -> None:
        self._file.write(blob)

    def write(self, record: Record) -> None:
        if record.number + 1 >= records.MAX_RECORDS:
            raise CodecError(f"a stream holds at most {records.MAX_RECORDS:,} records; split the input")
        data = records.dump(record, self._tag)
        self._slots.append(Slot.of(record, self._file.tell(), data))
        self._file.write(data)

    def finish(self, notes: Notes) -> None:
        slots = self._slots
        table = records.Contents(
            self._header,
            notes,
            bytes(slot.kind for slot in slots),
            [slot.size for slot in slots],
            [slot.blob_bytes for slot in slots],
            [slot.name for slot in slots],
            b"".join(slot.check for slot in slots),
        )
        packed = zstandard.compress(msgspec.msgpack.encode(table), 9)
        data = records.dump(records.Index(self.number, packed), self._tag)
        self._file.write(data + FOOTER.pack(len(data)))
        self._file.flush()


class Reader:
    """Checked, thread-safe access to the records that `slots` lists. `read_index` or a salvage fills it."""

    def __init__(self, stream: Stream) -> None:
        self._source: bytes | BinaryIO
        self.file_id: FileId | None = None
        if isinstance(stream, bytes | bytearray | memoryview):
            self.name, self._source, self.permissions = "the stream", bytes(stream), 0o666
            self.size = len(self._source)
        else:
            self.name, status = printable(os.fspath(stream)), Path(stream).stat()
            if not stat.S_ISREG(status.st_mode):
                raise CodecError(f"{self.name}: not a regular file; give an .hpc file")
            self._source = Path(stream).open("rb", buffering=0)  # noqa: SIM115
            self.size, self.permissions, self.file_id = status.st_size, status.st_mode, file_id(status)
        self.slots: dict[int, Slot] = {}
        self.single, self.tag, self.notes = False, 0, Notes()

    def close(self) -> None:
        if not isinstance(self._source, bytes):
            self._source.close()

    def read(self, offset: int, size: int) -> bytes:
        if offset < 0 or offset + size > self.size:
            raise Damaged("it lies outside the file")
        if isinstance(self._source, bytes):
            return self._source[offset : offset + size]
        try:
            data = os.pread(self._source.fileno(), size, offset)
        except OSError as error:  # a bad sector, which a salvage should step over
            raise Damaged(f"it cannot be read: {error.strerror}") from None
        if size and not data:
            raise Damaged("the file was cut while it was being read")
        return data if len(data) == size else data + self.read(offset + len(data), size - len(data))

    def read_index(self) -> None:
        header = self.read(0, min(self.size, HEADER.size))
        if len(header) < HEADER.size or not header.startswith(MAGIC):
            cause = "not an .hpc stream, or its start is damaged" if header else "the file is empty"
            raise CodecError(f"{self.name}: {cause}; give a file that `encode` wrote")
        _, version, self.single, self.tag = HEADER.unpack(header)
        newer = TooNew(f"{self.name}: has format {version}, newer than {VERSION}; upgrade HybridINR")
        try:
            original = self._read_table()
        except Damaged as error:
            cause = f"cut short, or its header or index is damaged ({error})"
            raise (newer if version > VERSION else Damaged(f"{self.name}: {cause}; {SALVAGE}")) from None
        if original != header or version < VERSION:
            raise Damaged(f"{self.name}: its header is damaged; {SALVAGE}")
        if version > VERSION:
            raise newer

    def _read_table(self) -> bytes:
        """Fill `slots` and `notes`, and return the index's copy of the header."""
        (size,) = FOOTER.unpack(self.read(self.size - FOOTER.size, FOOTER.size))
        start = self.size - FOOTER.size - size
        if self.read(start, len(records.SYNC)) != records.SYNC:
            raise Damaged("no index at its end")
        index = records.load(self.read(start, size), self.tag)
        if not isinstance(index, records.Index):
            raise Damaged("no index at its end")
        try:
            # Each row of the table repeats part of a record, which bounds it by the size of the stream.
            data = inflate(index.table, min(self.size + (1 << 20), MAX_TABLE_BYTES))
            table = msgspec.msgpack.decode(data, type=records.Contents)
            rows = zip(table.kinds, table.names, table.record_sizes, table.blob_sizes, strict=True)
            slots, end = {}, HEADER.size
            for number, (kind, name, record_size, blob_size) in enumerate(rows):
                check = table.checks[CHECK.size * number : CHECK.size * (number + 1)]
                slots[number] = Slot(number, Kind(kind), name, end + blob_size, record_size, blob_size, check)
                end += blob_size + max(record_size, records.PREFIX.size)
                if end > start:
                    break
        except (msgspec.DecodeError, ValueError) as error:
            raise Damaged(str(error)) from None
        if (end, len(slots)) != (start, index.number):
            raise Damaged("the index describes a file of another size")
        self.slots, self.notes = slots, table.notes
        return table.header

    @cached_property
    def entries(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.kind != Kind.SUPPORT]

    @cached_property
    def frames(self) -> list[Slot]:
        return [slot for slot in self.entries if slot.kind == Kind.FRAME]

    def record(self, number: int, expected: type[R]) -> R:
        if (slot := self.slots.get(number)) is None:
            raise Damaged("its record is lost")
        record = records.load(data := self.read(slot.offset, slot.size), self.tag)
        found = Slot.of(record, slot.offset, data)
        if found != slot or not isinstance(record, expected):
            raise Damaged("another record stands in its place")
        records.require(found.check, slot.check, "its record, which belongs to another stream")
        return record

    def blob_offsets(self, record: Record) -> list[int]:
        slot = self.slots[record.number]
        return list(accumulate((blob.size for blob in record.blobs), initial=slot.offset - slot.blob_bytes))

    def blob(self, offset: int, blob: records.TileBlob | records.Chunk) -> bytes:
        data = self.read(offset, blob.size)
        records.require(records.checksum(data), blob.check, "its stored bytes")
        return data

    def all_records(self) -> Iterator[tuple[Slot, Record]]:
        for slot in self.slots.values():
            with self.blame(slot):
                record = self.record(slot.number, Record)
            yield slot, record

    def label(self, slot: Slot) -> str:
        if slot.kind == Kind.SUPPORT:
            user = next((printable(s.name) for s in self.frames if s.number > slot.number), "no frame")
            return f"the model data before {user}"
        return f"{slot.kind.name.lower()} {printable(slot.name)}"

    @contextmanager
    def blame(self, slot: Slot) -> Iterator[None]:
        """Name the stream and the entry in any error."""
        try:
            yield
        except Damaged as error:
            raise Damaged(f"{self.name}: {self.label(slot)} is damaged: {error}; {SALVAGE}") from None
        except CodecError as error:
            raise CodecError(f"{self.name}: {self.label(slot)}: {error}") from None
        except MemoryError:
            raise CodecError(f"{self.name}: {self.label(slot)} needs more memory than there is") from None


@contextmanager
def within(place: object) -> Iterator[None]:
    """Say where an error happened."""
    try:
        yield
    except CodecError as error:
        raise type(error)(f"{printable(place)}: {error}") from None


@contextmanager
def reading(stream: Stream) -> Iterator[Reader]:
    reader = Reader(stream)
    try:
        reader.read_index()
        yield reader
    finally:
        reader.close()
