"""Write a stream's blobs, records and indexes."""

from typing import BinaryIO

import zstandard

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.format.container import FOOTER, IDENTITY, MAGIC, VERSION, Extent, Slot
from hybridinr_jax.format.reader import Reader
from hybridinr_jax.format.records import Notes, Record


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
    def continuing(cls, file: BinaryIO, reader: Reader) -> "Writer":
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
