"""The parts of a LAS file that are not points. They are edited in place, so that no other byte changes."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Buffer

COMPRESSED = 0x80  # in POINT_FORMAT
STANDARD_TIME = 1  # in ENCODING: GPS time counts from a fixed day, and not from the start of its week
EXTRA_BYTES, WAVEFORMS = (b"LASF_Spec", 4), (b"LASF_Spec", 65535)
LASZIP = (b"laszip encoded", 22204)


class Field(NamedTuple):
    offset: int
    layout: str
    since: int = 0  # the minor version that added it


SOURCE_ID = Field(4, "<H")
ENCODING = Field(6, "<H")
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
_HEADER_SIZES = {2: 227, 3: 235, 4: 375}  # by minor version
_POINTERS = (WAVEFORMS_START, EVLRS_START)
_STRAY = 1 << 62  # added to a pointer that does not lead into the tail, and so must stay as it is


class Record(NamedTuple):
    """A variable-length record."""

    user: bytes
    number: int
    whole: bytes
    payload: bytes
    start: int = 0  # of the payload, in the head or the tail

    @property
    def is_extra_bytes(self) -> bool:
        return self[:2] == EXTRA_BYTES

    @property
    def is_crs(self) -> bool:
        return self.user == b"LASF_Projection" or (self.user, self.number) == (b"liblas", 2112)

    @property
    def is_laszip(self) -> bool:
        return self.user == b"laszip encoded"

    @property
    def is_copc(self) -> bool:
        return self.user == b"copc"

    @property
    def extra_name(self) -> str:
        """What `--drop` calls it. Empty for one that only says how the points are stored."""
        if self.is_laszip or self.is_copc or self.is_extra_bytes:
            return ""
        return "crs" if self.is_crs else "vlrs"


def new_record(user: bytes, number: int, payload: bytes) -> Record:
    return Record(user, number, _VLR.pack(user, number, len(payload)) + payload, payload)


def _records(data: bytes, start: int, count: int, frame: struct.Struct) -> list[Record]:
    """As many of `count` records as there are. Some writers claim more."""
    found: list[Record] = []
    while len(found) < count and start + frame.size <= len(data):
        user, number, size = frame.unpack_from(data, start)
        whole = data[start : start + frame.size + size]
        found.append(Record(user.partition(b"\0")[0], number, whole, whole[frame.size :], start + frame.size))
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
        if not _HEADER_SIZES[2] <= fixed[HEADER_SIZE] <= fixed[POINTS_START] <= len(data):
            raise CodecError("its header is cut short or damaged; copy the file again")
        return cls(bytes(data[: fixed[POINTS_START]]))

    def has(self, field: Field) -> bool:
        """Some programs claim a version, and write the shorter header of an earlier one."""
        if not field.since:
            return True
        return self[MINOR_VERSION] >= field.since and self[HEADER_SIZE] >= _HEADER_SIZES[field.since]

    def coherent(self) -> Self:
        """With no later version than the header has room for."""
        for field in WAVEFORMS_START, COUNTS:
            if self[MINOR_VERSION] >= field.since and not self.has(field):
                return self.set(MINOR_VERSION, field.since - 1)
        return self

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

    @property
    def records(self) -> list[Record]:
        return self.vlrs + self.evlrs

    @property
    def loose(self) -> bytes:
        """What lies between the points and the EVLRs, or the end."""
        return self.tail[: self[EVLRS_START] - 1] if self.evlrs else self.tail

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
        kept = list(filter(keep, evlrs))
        return shell if len(kept) == len(evlrs) else shell.ending_in(kept)

    def ending_in(self, evlrs: Sequence[Record]) -> Self:
        """With a tail of these records alone."""
        tail, waveforms = b"", 0
        for record in evlrs:
            waveforms = len(tail) + 1 if record[:2] == WAVEFORMS else waveforms
            tail += record.whole
        shell = replace(self, tail=tail).set(WAVEFORMS_START, waveforms)
        return shell.set(EVLR_COUNT, len(evlrs)).set(EVLRS_START, int(bool(evlrs)))
