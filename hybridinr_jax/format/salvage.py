"""Find the intact records of a damaged stream by their sync bytes, wherever they now lie."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.format.container import EXTENT_BYTES, IDENTITY, MAGIC, Kind, Slot, TooNew
from hybridinr_jax.format.reader import Reader
from hybridinr_jax.format.records import CHECK, PREFIX, SYNC, Damaged

WINDOW_BYTES = 1 << 22
# False starts are checksummed too. Stop before a file full of them takes quadratic time.
MAX_PASSES = 16
MAX_STREAMS = 1000  # joined in one file


class Salvaged(NamedTuple):
    reader: Reader  # of the records that survive
    lost: list[str]  # describes those known to be gone


class _Found(NamedTuple):
    tag: int
    slot: Slot


def find_intact(file: Reader) -> list[Salvaged]:
    """Each stream in a file. There are several if someone joined them end to end."""
    if not (found := _scan(file)):
        raise CodecError(f"{file.name}: holds no intact record of an .hpc stream")
    streams = []
    for start, end in pairwise([*_starts(file, found), file.size]):
        reader = copy(file)
        reader.start, reader.size = start, end - start
        own = found[slice(*_within(found, start, end))]
        moved = [_Found(tag, replace(slot, offset=slot.offset - start)) for tag, slot in own]
        streams.append(Salvaged(reader, _recover(reader, moved)))
    return streams


def _starts(file: Reader, found: list[_Found]) -> list[int]:
    """Where each stream starts."""
    whole = copy(file)
    with suppress(CodecError):
        whole.read_index_once()
    first_end = whole.end if whole.slots else 0
    starts, tag = [0], found[0].tag
    headers = [(i, at) for i, record in enumerate(found) if i and (at := _header_before(file, record))]
    for index, at in headers[:MAX_STREAMS]:
        # This may be a stream in a stored file that is damaged, but then the stream around it goes on.
        later = found[index:]
        goes_on = later[0].tag != tag and next((r.slot.number for r in later if r.tag == tag), 0)
        if at >= first_end and not goes_on:
            starts.append(at)
            tag = later[0].tag
    return starts


def _header_before(file: Reader, record: _Found) -> int:
    """The offset of the header of the stream whose first record this is, or else 0."""
    for version, size in ((1, IDENTITY.size), (2, IDENTITY.size + EXTENT_BYTES)) * (not record.slot.number):
        with suppress(Damaged):
            magic, own, _, tag = IDENTITY.unpack(file.read(record.slot.start - size, IDENTITY.size))
            if (magic, min(own, 2), tag) == (MAGIC, version, record.tag):
                return record.slot.start - size
    return 0


def _recover(reader: Reader, found: list[_Found]) -> list[str]:
    """Point `reader` at its own stream's records, and describe those known to be gone."""
    lost = []
    try:
        reader.read_index_once()
    except TooNew:
        raise
    except CodecError:
        lost.append("the header" if reader.slots else "the header or the index")
    listed = reader.slots
    # A stored stream's records come before the record that holds them, so the last is the likeliest own.
    if found and all(record.tag != reader.tag for record in found):
        reader.tag = found[-1].tag
    slots = [record.slot for record in found if record.tag == reader.tag]
    if listed:
        unflushed = [s for s in slots if s.offset >= reader.end and s.number not in listed]
        slots = [s for s in slots if s.number in listed and s.check == listed[s.number].check] + unflushed
    reader.slots = {slot.number: slot for slot in sorted(reversed(slots), key=lambda slot: slot.number)}
    reader.single &= len(reader.entries) == 1
    lost += [reader.label(slot) for slot in listed.values() if slot.number not in reader.slots and slot.name]
    lost += _gaps(reader, len(listed))
    last = max(slots, key=lambda slot: slot.number, default=None)
    finished = last and last.kind == Kind.INDEX and last.end >= reader.extent.end
    if reader.end < reader.size or not (listed or finished):
        lost.append("any entries after the last intact one")
    return lost


def _gaps(reader: Reader, listed: int) -> Iterator[str]:
    """Among the records after the first `listed`, which an index names."""
    expected, place = listed, "at the start"
    for slot in reader.slots.values():
        if slot.number > expected:
            yield f"{slot.number - expected} record(s) {place}"
        expected, place = (
            max(expected, slot.number + 1),
            f"after {reader.label(slot)}" if slot.name else place,
        )


def _scan(reader: Reader) -> list[_Found]:
    """Every intact record, but for those within an intact chunk, which are a stored file's content."""
    found: list[_Found] = []
    allowance = MAX_PASSES * reader.size + WINDOW_BYTES
    for offset in _sync_offsets(reader):
        with suppress(Damaged):
            _, tag, length = PREFIX.unpack(reader.read(offset, PREFIX.size))
            size = PREFIX.size + length + CHECK.size
            if size > min(allowance, reader.size - offset):
                continue
            allowance -= size
            slot = Slot.of(record := records.load(data := reader.read(offset, size), tag), offset, data)
            at = slot.start
            for chunk in record.chunks if isinstance(record, records.File) else ():
                first, last = _within(found, at, at + chunk.size)
                if first < last and (allowance := allowance - chunk.size) > 0:
                    with suppress(Damaged):
                        reader.blob(at, chunk)
                        del found[first:last]
                at += chunk.size
            found.append(_Found(tag, slot))
    return found


def _within(found: list[_Found], start: int, end: int) -> list[int]:
    """The bounds of the slice of the records that begin between two offsets."""
    return [bisect_left(found, at, key=lambda record: record.slot.offset) for at in (start, end)]


def _sync_offsets(reader: Reader) -> Iterator[int]:
    for start in range(0, reader.size, WINDOW_BYTES):
        window, at = b"", -1
        with suppress(Damaged):
            window = reader.read(start, min(WINDOW_BYTES + len(SYNC) - 1, reader.size - start))
        while (at := window.find(SYNC, at + 1)) >= 0:
            yield start + at
