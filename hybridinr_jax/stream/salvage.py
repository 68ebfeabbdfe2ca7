"""Find the intact records of a damaged stream by their sync bytes, without trusting its index."""

from collections.abc import Iterator
from contextlib import suppress

from hybridinr_jax.errors import CodecError
from hybridinr_jax.stream import records
from hybridinr_jax.stream.container import Reader, Slot
from hybridinr_jax.stream.records import CHECK, PREFIX, SYNC, Damaged

WINDOW_BYTES = 1 << 22
# False starts are checksummed too. Stop before a file full of them takes quadratic time.
MAX_PASSES = 16


def find_intact(reader: Reader) -> list[str]:
    """Point `reader` at the records that survive, and describe those known to be gone."""
    try:
        reader.read_index()
    except CodecError:
        listed = None
    else:
        listed = reader.slots
    found = list(_scan(reader))
    if not found:
        raise CodecError(f"{reader.name}: holds no intact record of an .hpc stream")
    # A stored stream's records come before the record that holds them, so the last is the likeliest own.
    if all(tag != reader.tag for tag, _, _ in found):
        reader.tag = found[-1][0]
    own = [(slot, is_index) for tag, slot, is_index in found if tag == reader.tag]
    intact = {slot.number: slot for slot, is_index in reversed(own) if not is_index}
    reader.slots = dict(sorted(intact.items()))
    if listed is not None:
        return [reader.label(s) for s in listed.values() if s.number not in intact and s.name]
    reader.single &= len(reader.entries) == 1
    total = next((slot.number for slot, is_index in own if is_index), None)
    return [
        "the index" if total is not None else "the index, and any frames at the end",
        *_gaps(reader, total),
    ]


def _gaps(reader: Reader, total: int | None) -> Iterator[str]:
    expected, place = 0, "at the start"
    for number in [*reader.slots, total or 0]:
        if number > expected:
            yield f"{number - expected} record(s) {place}"
        if number in reader.slots:
            expected, place = number + 1, f"after {reader.label(reader.slots[number])}"


def _scan(reader: Reader) -> Iterator[tuple[int, Slot, bool]]:
    """The tag and slot of each intact record, and whether it is an index."""
    allowance = MAX_PASSES * reader.size + WINDOW_BYTES
    for offset in _sync_offsets(reader):
        with suppress(Damaged):
            _, tag, length = PREFIX.unpack(reader.read(offset, PREFIX.size))
            size = PREFIX.size + length + CHECK.size
            if size <= min(allowance, reader.size - offset):
                allowance -= size
                record = records.load(reader.read(offset, size), tag)
                yield tag, Slot.of(record, offset, size), isinstance(record, records.Index)


def _sync_offsets(reader: Reader) -> Iterator[int]:
    for start in range(0, reader.size, WINDOW_BYTES):
        window = reader.read(start, min(WINDOW_BYTES + len(SYNC) - 1, reader.size - start))
        at = -1
        while (at := window.find(SYNC, at + 1)) >= 0:
            yield start + at
