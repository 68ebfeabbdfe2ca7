"""Find the intact records of a damaged stream by their sync bytes, wherever they now lie."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.format.container import Reader, Slot, TooNew
from hybridinr_jax.format.records import CHECK, PREFIX, SYNC, Damaged

WINDOW_BYTES = 1 << 22
# False starts are checksummed too. Stop before a file full of them takes quadratic time.
MAX_PASSES = 16


class _Found(NamedTuple):
    tag: int
    slot: Slot
    is_index: bool


def find_intact(reader: Reader) -> list[str]:
    """Point `reader` at the records that survive, and describe those known to be gone."""
    lost = []
    try:
        reader.read_index()
    except TooNew:
        raise
    except CodecError:
        lost.append("the header" if reader.slots else "the header or the index")
    listed, found = reader.slots, list(_scan(reader))
    if not found:
        raise CodecError(f"{reader.name}: holds no intact record of an .hpc stream")
    # A stored stream's records come before the record that holds them, so the last is the likeliest own.
    if all(record.tag != reader.tag for record in found):
        reader.tag = found[-1].tag
    own = [record for record in found if record.tag == reader.tag]
    slots = [record.slot for record in own if not record.is_index]
    if listed:
        slots = [slot for slot in slots if slot.number in listed and slot.check == listed[slot.number].check]
    reader.slots = {slot.number: slot for slot in sorted(reversed(slots), key=lambda slot: slot.number)}
    reader.single &= len(reader.entries) == 1
    if listed:
        return lost + [reader.label(s) for s in listed.values() if s.number not in reader.slots and s.name]
    total = next((record.slot.number for record in own if record.is_index), None)
    return [*lost, *_gaps(reader, total), *["any entries after the last intact one"] * (total is None)]


def _gaps(reader: Reader, total: int | None) -> Iterator[str]:
    expected, place = 0, "at the start"
    for number in [*reader.slots, total or 0]:
        if number > expected:
            yield f"{number - expected} record(s) {place}"
        if number in reader.slots:
            expected, place = number + 1, f"after {reader.label(reader.slots[number])}"


def _scan(reader: Reader) -> Iterator[_Found]:
    allowance = MAX_PASSES * reader.size + WINDOW_BYTES
    for offset in _sync_offsets(reader):
        with suppress(Damaged):
            _, tag, length = PREFIX.unpack(reader.read(offset, PREFIX.size))
            size = PREFIX.size + length + CHECK.size
            if size <= min(allowance, reader.size - offset):
                allowance -= size
                record = records.load(data := reader.read(offset, size), tag)
                yield _Found(tag, Slot.of(record, offset, data), isinstance(record, records.Index))


def _sync_offsets(reader: Reader) -> Iterator[int]:
    for start in range(0, reader.size, WINDOW_BYTES):
        window, at = b"", -1
        with suppress(Damaged):
            window = reader.read(start, min(WINDOW_BYTES + len(SYNC) - 1, reader.size - start))
        while (at := window.find(SYNC, at + 1)) >= 0:
            yield start + at
