"""Open a stream, follow its indexes, and give its records and blobs with every check compared."""

import io
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import Any, BinaryIO, TypeVar

import msgspec
import zstandard

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.format.container import (
    EXTENT_BYTES,
    FOOTER,
    IDENTITY,
    MAGIC,
    VERSION,
    Extent,
    Kind,
    Slot,
    TooNew,
    inflate,
)
from hybridinr_jax.format.names import FileId, file_id, printable
from hybridinr_jax.format.records import CHECK, Damaged, Notes, Record

MAX_TABLE_BYTES = 1 << 30
READ_TRIES = 8
SPOOL_BYTES = 64 << 20  # More of a pipe than this waits in a temporary file, and not in memory.
SALVAGE = "`decode --salvage` recovers what is intact"

Stream = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO
R = TypeVar("R", bound=Record)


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
def reading(stream: Stream) -> Iterator[Reader]:
    reader = Reader(stream)
    try:
        reader.read_index()
        yield reader
    finally:
        reader.close()
