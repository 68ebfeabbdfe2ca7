"""The parts of a LAS file that are not points. They are edited in place, so that no other byte changes."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Buffer

COMPRESSED = 0x80  # in POINT_FORMAT


class Field(NamedTuple):
    offset: int
    layout: str
    since: int = 0  # the minor version that added it


MINOR_VERSION = Field(25, "<B")
HEADER_SIZE = Field(94, "<H")
POINTS_START = Field(96, "<I")
VLR_COUNT = Field(100, "<I")
POINT_FORMAT = Field(104, "<B")
RECORD_SIZE = Field(105, "<H")
LEGACY_COUNTS = Field(107, "<6I")  # of all points, then by return
SCALE_AND_OFFSET = Field(131, "<6d")
BOUNDS = Field(179, "<6d")  # greatest x, least x, greatest y, ...
WAVEFORMS_START = Field(227, "<Q", 3)
EVLRS_START = Field(235, "<Q", 4)
EVLR_COUNT = Field(243, "<I", 4)
COUNTS = Field(247, "<16Q", 4)

_VLR, _EVLR = struct.Struct("<2x16sHH32x"), struct.Struct("<2x16sHQ32x")
_POINTERS = (WAVEFORMS_START, EVLRS_START)
_STRAY = 1 << 62  # added to a pointer that does not lead into the tail, and so must stay as it is


class Record(NamedTuple):
    """A variable-length record."""

    user: bytes
    number: int
    whole: bytes
    payload: bytes

    @property
    def is_crs(self) -> bool:
        return self.user == b"LASF_Projection" or (self.user, self.number) == (b"liblas", 2112)

    @property
    def is_laszip(self) -> bool:
        return self.user == b"laszip encoded"

    @property
    def is_copc(self) -> bool:
        return self.user == b"copc"


def laszip_record(payload: bytes) -> Record:
    return Record(
        b"laszip encoded", 22204, _VLR.pack(b"laszip encoded", 22204, len(payload)) + payload, payload
    )


def _records(data: bytes, start: int, count: int, frame: struct.Struct) -> list[Record]:
    """As many of `count` records as there are. Some writers claim more."""
    found: list[Record] = []
    while len(found) < count and start + frame.size <= len(data):
        user, number, size = frame.unpack_from(data, start)
        whole = data[start : start + frame.size + size]
        found.append(Record(user.partition(b"\0")[0], number, whole, whole[frame.size :]))
        start += frame.size + size
    return found


@dataclass(frozen=True)
class Shell:
    """What comes before and after the points. Pointers into the tail count from 1 at its start."""

    head: bytes
    tail: bytes = b""

    @classmethod
    def open(cls, data: Buffer) -> Self:
        """The head of a file; `closed` adds its tail."""
        if bytes(data[:4]) != b"LASF":
            raise CodecError("it does not begin with 'LASF', so it is not a LAS or LAZ file")
        fixed = cls(bytes(data[:375]).ljust(375, b"\0"))
        least = {3: 235, 4: 375}.get(min(fixed[MINOR_VERSION], 4), 227)
        if not least <= fixed[HEADER_SIZE] <= fixed[POINTS_START] <= len(data):
            raise CodecError("its header is cut short or damaged; copy the file again")
        return cls(bytes(data[: fixed[POINTS_START]]))

    def has(self, field: Field) -> bool:
        return self.head[MINOR_VERSION.offset] >= field.since

    def __getitem__(self, field: Field) -> Any:
        head = self.head if self.has(field) else bytes(375)
        values = struct.unpack_from(field.layout, head, field.offset)
        return values if len(values) > 1 else values[0]

    def set(self, field: Field, *values: float) -> Self:
        head = bytearray(self.head)
        if self.has(field):
            struct.pack_into(field.layout, head, field.offset, *values)
        return replace(self, head=bytes(head))

    @property
    def count(self) -> int:
        return self[COUNTS][0] or self[LEGACY_COUNTS][0]

    @property
    def is_compressed(self) -> bool:
        return bool(self[POINT_FORMAT] & COMPRESSED)

    @property
    def point_format(self) -> int:
        return self[POINT_FORMAT] & 0x3F

    @property
    def vlrs(self) -> list[Record]:
        return _records(self.head, self[HEADER_SIZE], self[VLR_COUNT], _VLR)

    @property
    def evlrs(self) -> list[Record]:
        return (
            _records(self.tail, self[EVLRS_START] - 1, self[EVLR_COUNT], _EVLR) if self[EVLRS_START] else []
        )

    def closed(self, data: Buffer, end: int) -> Self:
        """With all that follows the points, which end at `end`."""
        shell = replace(self, tail=bytes(data[end:]))
        return shell._repointed(lambda at: at - end + 1 if at >= end else at + _STRAY)

    def head_before(self, size: int) -> bytes:
        """The head of a file whose points take `size` bytes."""
        end = len(self.head) + size
        return self._repointed(lambda at: at + end - 1 if at < _STRAY else at - _STRAY).head

    def _repointed(self, move: Callable[[int], int]) -> Self:
        for field in _POINTERS:
            self = self.set(field, move(self[field]) % 2**64 if self[field] else 0)
        return self

    def keeping(self, keep: Callable[[Record], bool], added: Sequence[Record] = ()) -> Self:
        """With only some of the records."""
        vlrs, evlrs = [*filter(keep, self.vlrs), *added], self.evlrs
        size = self[HEADER_SIZE]
        gap = self.head[size + sum(len(record.whole) for record in self.vlrs) :]
        head = self.head[:size] + b"".join(record.whole for record in vlrs) + gap
        shell = replace(self, head=head).set(VLR_COUNT, len(vlrs)).set(POINTS_START, len(head))
        if len(kept := list(filter(keep, evlrs))) == len(evlrs):
            return shell
        shell = replace(shell, tail=b"".join(record.whole for record in kept))
        return shell.set(EVLR_COUNT, len(kept)).set(EVLRS_START, int(bool(kept))).set(WAVEFORMS_START, 0)
