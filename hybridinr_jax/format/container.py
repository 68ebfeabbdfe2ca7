"""A stream is a header, records that each follow their blobs, an index and a footer.

It grows by more records and another index. They count from the moment that the header points at their end.
"""

import io
import os
import shutil
import stat
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import Any, BinaryIO, NamedTuple, TypeVar

import msgspec
import zstandard

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.format.names import FileId, file_id, printable
from hybridinr_jax.format.records import CHECK, Damaged, Entry, Notes, Record

MAGIC = b"\x89HPC"
VERSION = 2
IDENTITY = struct.Struct("<4sB?H")  # magic, version, made from one file, tag
EXTENT_BYTES = 6  # follow the identity, from format 2 on
FOOTER = struct.Struct("<I")  # the size of the index record
MAX_TABLE_BYTES = 1 << 30
READ_TRIES = 8
SPOOL_BYTES = 64 << 20  # More of a pipe than this waits in a temporary file, and not in memory.
SALVAGE = "`decode --salvage` recovers what is intact"

Stream = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO
R = TypeVar("R", bound=Record)


class TooNew(CodecError):
    """The stream has a later version of the format."""


class Kind(IntEnum):
    SUPPORT = 0  # a model or a refiner
    FRAME = 1
    FILE = 2
    FOLDER = 3
    LINK = 4
    INDEX = 5  # one that a later index continues or replaces


class Extent(NamedTuple):
    """Where a stream ends."""

    end: int = 0  # 0 in a stream that was written in one pass, and ends with its file
    growing: bool = False  # A writer has not closed it, so unfinished records may lie after `end`.

    def __bytes__(self) -> bytes:
        return (2 * self.end + self.growing).to_bytes(EXTENT_BYTES, "little")

    @classmethod
    def from_bytes(cls, data: bytes) -> "Extent":
        end, growing = divmod(int.from_bytes(data, "little"), 2)
        return cls(end, bool(growing))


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
        kind, name = Kind.INDEX if isinstance(record, records.Index) else Kind.SUPPORT, b""
        if isinstance(record, Entry):
            kinds = {records.Folder: Kind.FOLDER, records.Link: Kind.LINK}
            kind = kinds.get(type(record), Kind.FILE if record.points is None else Kind.FRAME)
            name = record.name
        return cls(record.number, kind, name, offset, len(data), record.blob_bytes, data[-CHECK.size :])

    @property
    def is_entry(self) -> bool:
        return self.kind not in (Kind.SUPPORT, Kind.INDEX)

    @property
    def start(self) -> int:
        return self.offset - self.blob_bytes

    @property
    def end(self) -> int:
        return self.offset + self.size + FOOTER.size * (self.kind == Kind.INDEX)


def inflate(data: bytes, limit: int) -> bytes:
    """Decompress one Zstandard frame that declares a size of at most `limit`."""
    try:
        if not 0 <= zstandard.frame_content_size(data) <= limit:
            raise Damaged("it claims more bytes than it can hold")
        return zstandard.decompress(data)
    except zstandard.ZstdError as error:
        raise Damaged(str(error)) from None


def write_all(file: BinaryIO, data: bytes) -> None:
    """A file without a buffer may take only a part."""
    while (count := file.write(data)) is not None and count < len(data):
        data = data[count:]


class Writer:
    """Writes in one pass. `tag` tells its records from those of a stream stored inside it."""

    def __init__(self, file: BinaryIO, single: bool, tag: int) -> None:
        self._file, self.single, self.tag = file, single, tag
        self.slots: list[Slot] = []
        self.chain: list[int] = []
        self.position = 0

    @classmethod
    def continuing(cls, file: BinaryIO, reader: "Reader") -> "Writer":
        """For more records after those of `reader`, in a file that is at their end."""
        writer = cls(file, reader.single, reader.tag)
        writer.slots, writer.chain, writer.position = list(reader.slots.values()), reader.chain, reader.end
        return writer

    @property
    def identity(self) -> bytes:
        return IDENTITY.pack(MAGIC, VERSION, self.single, self.tag)

    @property
    def number(self) -> int:
        """The number that the next record must have."""
        return len(self.slots)

    def write_blob(self, blob: bytes) -> None:
        if not self.position:
            blob = self.identity + bytes(Extent()) + blob
        write_all(self._file, blob)
        self.position += len(blob)

    def write(self, record: Record) -> None:
        if record.number + 1 >= records.MAX_RECORDS:
            raise CodecError(f"a stream holds at most {records.MAX_RECORDS:,} records; split the input")
        self.write_stored(record, records.dump(record, self.tag))

    def write_stored(self, record: Record, data: bytes) -> None:
        """Write a record whose bytes are `data`."""
        self.write_blob(data)
        self.slots.append(Slot.of(record, self.position - len(data), data))

    def finish(self, notes: Notes) -> None:
        """Write an index. More records may follow it, and another index."""
        # It replaces the indexes that list under twice as many records. So the chain that a reader follows,
        # and the times that a record is listed, both grow as the logarithm of the stream's length.
        starts = [0, *self.chain]
        while len(starts) > 1 and starts[-1] - starts[-2] < 2 * (self.number - starts[-1]):
            starts.pop()
        slots = self.slots[starts[-1] :]
        table = records.encode(
            records.Contents(
                self.identity,
                notes,
                bytes(slot.kind for slot in slots),
                [slot.size for slot in slots],
                [slot.blob_bytes for slot in slots],
                [slot.name for slot in slots],
                b"".join(slot.check for slot in slots),
            )
        )
        self.chain = [*starts[1:], self.number]
        self.write(records.Index(self.number, min(table, zstandard.compress(table, 9), key=len)))
        self.write_blob(FOOTER.pack(self.slots[-1].size))
        self._file.flush()


class Reader:
    """Checked, thread-safe access to the records that `slots` lists. `read_index` or a salvage fills it."""

    def __init__(self, stream: Stream) -> None:
        self.name, self.permissions = "the stream", 0o666
        self.file_id: FileId | None = None
        self._file, self._ours = self._open(stream)
        self._seeking, self._descriptor = Lock(), None
        if isinstance(getattr(self._file, "raw", self._file), io.FileIO):
            status = os.fstat(self._file.fileno())
            self.permissions, self.file_id = status.st_mode, file_id(status)
            # Threads and forked processes share a file's position, so it is best not used.
            self._descriptor = self._file.fileno() if hasattr(os, "pread") else None
        self.start, self.size = 0, self._file.seek(0, os.SEEK_END)  # where the stream lies in the file
        self.kept: dict[int, bytes] = {}  # records that the file no longer holds, by their offsets
        self.slots: dict[int, Slot] = {}
        self.chain: list[int] = []  # the numbers of the indexes that together list every record
        self.version, self.single, self.tag = VERSION, False, 0
        self.extent, self.notes = Extent(), Notes()

    def _open(self, stream: Any) -> tuple[Any, bool]:
        """A file that can seek, and whether it is this reader's to close."""
        if isinstance(stream, bytes | bytearray | memoryview):
            return io.BytesIO(stream), True
        if not hasattr(stream, "read"):
            if not isinstance(stream, str | os.PathLike):
                raise CodecError(
                    f"{type(stream).__name__} is not a stream; give a path, bytes or an open file"
                )
            self.name = printable(os.fspath(stream))
            if not stat.S_ISREG(Path(stream).stat().st_mode):
                raise CodecError(f"{self.name}: not a regular file; give an .hpc file, or - for a pipe")
            return Path(stream).open("rb", buffering=0), True
        if isinstance(name := getattr(stream, "name", None), str):
            self.name = printable(name)
        if isinstance(stream, io.TextIOBase) or getattr(stream, "closed", False):
            raise CodecError(f"{self.name}: is not open for reading bytes; open it with mode rb")
        if getattr(stream, "seekable", bool)() and not getattr(stream, "isatty", bool)():
            return stream, False
        if getattr(stream, "isatty", bool)():
            raise CodecError("a stream is not read from a terminal; redirect the input, or give a path")
        copy = SpooledTemporaryFile(SPOOL_BYTES)  # noqa: SIM115 (The index comes last, so a pipe is read whole.)
        shutil.copyfileobj(stream, copy)
        return copy, True

    def close(self) -> None:
        self._descriptor = None
        if self._ours:
            self._file.close()

    @property
    def end(self) -> int:
        """Of the stream's last footer."""
        return self.extent.end if self.extent.growing else self.size

    def read(self, offset: int, size: int) -> bytes:
        if offset < 0 or offset + size > self.size:
            raise Damaged("it lies outside the file")
        if offset in self.kept:
            return self.kept[offset]
        try:
            if self._descriptor is not None:
                data = os.pread(self._descriptor, size, self.start + offset)
            else:
                with self._seeking:
                    self._file.seek(self.start + offset)
                    data = self._file.read(size)
        except OSError as error:  # a bad sector, which a salvage should step over
            raise Damaged(f"it cannot be read: {error.strerror or error}") from None
        if size and not data:
            raise Damaged("the file was cut while it was being read")
        return data if len(data) == size else data + self.read(offset + len(data), size - len(data))

    def read_index(self) -> None:
        """Of the whole file. A writer may be changing it, so a failure counts only if it stood still."""
        state = self._header(), self.size
        for _ in range(READ_TRIES):
            try:
                return self.read_index_once()
            except Damaged:
                self.size = self._file.seek(0, os.SEEK_END)
                if state == (state := (self._header(), self.size)):
                    raise
        return self.read_index_once()

    def _header(self) -> bytes:
        return self.read(0, min(self.size, IDENTITY.size + EXTENT_BYTES))

    def read_index_once(self) -> None:
        header = self._header()
        if len(header) < IDENTITY.size or not header.startswith(MAGIC):
            cause = "not an .hpc stream, or its start is damaged" if header else "the file is empty"
            raise CodecError(f"{self.name}: {cause}; give a file that `encode` wrote")
        _, self.version, self.single, self.tag = IDENTITY.unpack_from(header)
        newer = TooNew(f"{self.name}: has format {self.version}, newer than {VERSION}; upgrade HybridINR")
        try:
            identity = self._read_chain(header)
        except Damaged as error:
            cause = f"cut short, or its header or index is damaged ({error})"
            raise (newer if self.version > VERSION else Damaged(f"{self.name}: {cause}; {SALVAGE}")) from None
        if identity != header[: IDENTITY.size] or not self.version:
            raise Damaged(f"{self.name}: its header is damaged; {SALVAGE}")
        if self.version > VERSION:
            raise newer

    def check_index(self, index: Slot, slots: Sequence[Slot]) -> None:
        """Does an index that was just written list these records?"""
        _, table = self._read_table(index.offset, index.size)
        if any((s, s.check) != (slots[s.number], slots[s.number].check) for s in _listed(table, index)):
            raise Damaged("it lists other records than were written")

    def _read_chain(self, header: bytes) -> bytes:
        """Fill `slots` and `notes` from the indexes, and return the last one's copy of the identity."""
        self.extent = Extent.from_bytes(header[IDENTITY.size :]) if self.version > 1 else Extent()
        if self.extent.end not in (0, end := self.end):
            raise Damaged("the file does not end where its header says")
        (size,) = FOOTER.unpack(self.read(end - FOOTER.size, FOOTER.size))
        if self.read(offset := end - FOOTER.size - size, len(records.SYNC)) != records.SYNC:
            raise Damaged("no index at its end")
        index, last = self._read_table(offset, size)
        slots, chain, table = [index], [], last
        while True:
            chain.append(index.number)
            slots += _listed(table, index)
            if not slots[-1].number:
                break
            if slots[-1].number >= index.number:
                raise Damaged("an index lists no records")
            index, table = self._read_table(slots[-1].offset, slots[-1].size)
            if (index, index.check) != (slots[-1], slots[-1].check):
                raise Damaged("an index is out of place")
        if slots[-1].start != IDENTITY.size + EXTENT_BYTES * (self.version > 1):
            raise Damaged("the index describes a file of another size")
        self.slots = {slot.number: slot for slot in reversed(slots)}
        self.chain, self.notes = chain[::-1], last.notes
        return last.header

    def _read_table(self, offset: int, size: int) -> tuple[Slot, records.Contents]:
        index = records.load(data := self.read(offset, size), self.tag)
        if not isinstance(index, records.Index):
            raise Damaged("no index at its end")
        table = index.table
        if table.startswith(zstandard.FRAME_HEADER):
            # Each row of the table repeats part of a record, which bounds it by the size of the stream.
            table = inflate(table, min(self.size + (1 << 20), MAX_TABLE_BYTES))
        try:
            return Slot.of(index, offset, data), msgspec.msgpack.decode(table, type=records.Contents)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise Damaged(str(error)) from None

    @cached_property
    def entries(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.is_entry]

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
        if slot.kind == Kind.INDEX and self.read(slot.end - FOOTER.size, FOOTER.size) != FOOTER.pack(
            slot.size
        ):
            raise Damaged("its footer is wrong")
        return record

    def blob_offsets(self, record: Record) -> list[int]:
        slot = self.slots[record.number]
        return list(accumulate((blob.size for blob in record.blobs), initial=slot.start))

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
        if slot.kind == Kind.INDEX:
            return "an index"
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


def _listed(table: records.Contents, index: Slot) -> Iterator[Slot]:
    """The records of an index's table, from the last to the first."""
    count, start = len(table.kinds), index.offset
    lengths = {
        len(table.names),
        len(table.record_sizes),
        len(table.blob_sizes),
        len(table.checks) / CHECK.size,
    }
    if lengths != {count} or count > index.number or max(table.kinds, default=0) > max(Kind):
        raise Damaged("the index contradicts itself")
    for row in reversed(range(count)):
        kind, size, blob_bytes = Kind(table.kinds[row]), table.record_sizes[row], table.blob_sizes[row]
        offset = start - size - FOOTER.size * (kind == Kind.INDEX)
        if (start := offset - blob_bytes) < 0 or size < records.PREFIX.size:
            raise Damaged("the index describes a file of another size")
        check = table.checks[CHECK.size * row : CHECK.size * (row + 1)]
        yield Slot(index.number - count + row, kind, table.names[row], offset, size, blob_bytes, check)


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
