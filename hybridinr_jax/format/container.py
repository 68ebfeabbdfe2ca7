"""A stream is a header, records that each follow their blobs, an index and a footer.

It grows by more records and another index. They count from the moment that the header points at their end.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import zstandard

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.format.names import printable
from hybridinr_jax.format.records import CHECK, Damaged, Entry, Record

MAGIC = b"\x89HPC"
VERSION = 2
IDENTITY = struct.Struct("<4sB?H")  # magic, version, made from one file, tag
EXTENT_BYTES = 6  # follow the identity, from format 2 on
FOOTER = struct.Struct("<I")  # the size of the index record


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


@contextmanager
def within(place: object) -> Iterator[None]:
    """Say where an error happened."""
    try:
        yield
    except CodecError as error:
        raise type(error)(f"{printable(place)}: {error}") from None
