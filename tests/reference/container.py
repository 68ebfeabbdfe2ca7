"""A plain reader of whole streams, written from the format page alone.

`read` compares every check of stored bytes and of cells. It stops where packing begins: a Frame carries its
parts, its tiles' cells, and the two checks that need the unpacked cloud.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xxhash
import zstandard
from msgspec import msgpack
from reference import geometry, values
from reference.model import enhanced, read_model, shipped_models

MODEL, REFINER, FRAME, FILE, FOLDER, LINK, INDEX, SENSOR_FIT = range(8)


@dataclass(frozen=True)
class Stat:
    permissions: int
    modified: int


@dataclass(frozen=True)
class Parts:
    header: bytes = b""
    positions: bytes = b""
    order: bytes = b""
    attributes: bytes = b""


@dataclass(frozen=True)
class Tile:
    parts: Parts
    cells: np.ndarray  # uint32 [cells, 3] in Morton order; no rows if the tile has no octree
    points: int
    box: list[list[float]] | None
    payloads: list  # of values, as `groups.Groups` takes them


@dataclass(frozen=True)
class Entry:
    name: bytes
    stat: Stat | None


@dataclass(frozen=True)
class Frame(Entry):
    preamble: Parts
    tiles: list[Tile]
    cloud_check: int | None
    file_check: int | None


@dataclass(frozen=True)
class File(Entry):
    content: bytes
    points: int | None
    box: list[list[float]] | None


@dataclass(frozen=True)
class Folder(Entry):
    pass


@dataclass(frozen=True)
class Link(Entry):
    target: bytes


@dataclass(frozen=True)
class Notes:
    geometry_only: bool = False
    step: float | None = None
    any_order: bool = False
    columns: str | None = None
    decimal: str | None = None
    discarded: Sequence[str] = ()
    max_error: float | None = None
    root: list[int] | None = None


@dataclass(frozen=True)
class Stream:
    single: bool
    notes: Notes
    entries: list[Entry]


@dataclass(frozen=True)
class Record:
    type: int
    number: int
    fields: list
    blobs: bytes


def check(data: bytes) -> int:
    return xxhash.xxh3_64_intdigest(data) & 0xFFFFFFFF


def read_stat(row):
    return None if row is None else Stat(*row)


def read_box(stored):
    if not isinstance(stored, bytes):
        return stored
    dtype = {6: "u1", 12: "<i2", 24: "<f4", 48: "<f8"}[len(stored)]
    return np.frombuffer(stored, dtype).astype(float).reshape(2, 3).tolist()


def padded(fields, *defaults):
    """The last fields of a row, with the defaults of those that are left out."""
    assert len(fields) <= len(defaults)
    return *fields, *defaults[len(fields) :]


def read_record(data, tag, blobs):
    assert data[:10] == b"\xc1\x9e\xfa\x48" + tag + struct.pack("<I", len(data) - 14)
    assert data[-4:] == struct.pack("<I", check(data[:-4]))
    record_type, number, *fields = msgpack.decode(data[10:-4])
    return Record(record_type, number, fields, blobs)


def cut(data, sizes):
    """A piece of each size, and then the rest."""
    for size in sizes:
        assert size <= len(data)
        yield data[:size]
        data = data[size:]
    yield data


def checked_blobs(record, rows):
    """Each Tile or Chunk row's blob, and its fields after the size and the check."""
    *blobs, rest = cut(record.blobs, [row[0] for row in rows])
    assert not rest
    for blob, (_, expected, *fields) in zip(blobs, rows, strict=True):
        assert check(blob) == expected
        yield blob, fields


def refined_model(records, number):
    assert records[number].type == REFINER
    model_hash, back, enhancement = records[number].fields
    if back == 0:
        model = shipped_models()[model_hash]
    else:
        assert records[number - back].type == MODEL
        model = read_model(*records[number - back].fields)
    assert model.hash == model_hash
    return enhanced(model, enhancement)


def read_values(payload, model, expected, group):
    columns = values.decode(payload, model, group)
    assert check(columns.astype("<u4").tobytes()) == expected
    return columns


def read_frame(record, records):
    name, stat, preamble, rows, cloud_check, file_check, *rest = record.fields
    preamble = Parts(*preamble)
    if rest and rest[0]:
        assert records[record.number - rest[0]].type == SENSOR_FIT
        preamble = Parts(preamble.header, *records[record.number - rest[0]].fields)
    tiles = []
    for blob, (part_sizes, refiner, count, cells_check, extra_rows, box, *more) in checked_blobs(
        record, rows
    ):
        (groups,) = padded(more, [])
        sizes = [size for size, _, _ in groups]
        *parts, rest = cut(blob, part_sizes)
        payload, *coded, _ = cut(rest, [len(rest) - sum(sizes), *sizes])
        readers = [
            partial(read_values, data, refined_model(records, record.number - back), expected)
            for data, (_, back, expected) in zip(coded, groups, strict=True)
        ]
        if refiner:
            cells = geometry.decode(payload, refined_model(records, record.number - refiner))
            assert check(cells.astype("<u4").tobytes()) == cells_check
        else:
            cells = np.zeros((0, 3), np.uint32)
            assert not payload and cells_check == 0
        assert len(cells) == count
        tiles.append(Tile(Parts(*parts), cells, count + extra_rows, read_box(box), readers))
    return Frame(name, read_stat(stat), preamble, tiles, cloud_check, file_check)


def read_file(record):
    name, stat, rows, file_check, points, *rest = record.fields
    box, _reading, _remark = padded(rest, None, None, "")
    content = b""
    for blob, (original_size,) in checked_blobs(record, rows):
        chunk = blob if len(blob) == original_size else zstandard.decompress(blob)
        assert len(chunk) == original_size
        content += chunk
    assert check(content) == file_check
    return File(name, read_stat(stat), content, points, read_box(box))


def read_entry(record, records):
    """A record's kind in the index, and its entry, or None."""
    if record.type in (MODEL, REFINER, SENSOR_FIT):
        return 0, None
    if record.type == INDEX:
        return 5, None
    if record.type == FRAME:
        return 1, read_frame(record, records)
    if record.type == FILE:
        file = read_file(record)
        return 2 if file.points is None else 1, file
    name, stat, *target = record.fields
    if record.type == FOLDER:
        return 3, Folder(name, read_stat(stat))
    assert record.type == LINK
    return 4, Link(name, read_stat(stat), *target)


def read_table(index):
    (table,) = index.fields
    return msgpack.decode(zstandard.decompress(table) if table[:4] == b"\x28\xb5\x2f\xfd" else table)


def listed(data, tag, index_end):
    """Where the first record's blobs start, and each record before an index with its kind and name."""
    (size,) = struct.unpack("<I", data[index_end - 4 : index_end])
    end = index_end - 4 - size
    index = read_record(data[end : end + size], tag, b"")
    assert index.type == INDEX
    _, _, kinds, record_sizes, blob_sizes, names, checks = read_table(index)
    found = []
    for row in reversed(range(len(kinds))):
        footer_end, end = end, end - 4 * (kinds[row] == 5)
        start = end - record_sizes[row]
        record = read_record(data[start:end], tag, data[start - blob_sizes[row] : start])
        assert data[end - 4 : end] == checks[4 * row : 4 * row + 4]
        found.insert(0, (record, kinds[row], names[row]))
        end = start - blob_sizes[row]
    if len(kinds) < index.number:
        end, earlier = listed(data, tag, footer_end)
        found = earlier + found[1:]
    return end, [*found, (index, 5, b"")]


def read(data: bytes) -> Stream:
    assert data[:5] in (b"\x89HPC\x01", b"\x89HPC\x02")
    single, tag, header_size = bool(data[5]), data[6:8], 8 if data[4] == 1 else 14
    end, growing = divmod(int.from_bytes(data[8:header_size], "little"), 2)
    assert growing or end in (0, len(data))
    start, found = listed(data, tag, end or len(data))
    records, entries = [record for record, _, _ in found], []
    identity, notes, *_ = read_table(records[-1])
    assert (start, identity) == (header_size, data[:8])
    for number, (record, kind, name) in enumerate(found):
        found_kind, entry = read_entry(record, records)
        assert (record.number, found_kind, entry.name if entry else b"") == (number, kind, name)
        if entry:
            entries.append(entry)
    return Stream(single, Notes(*notes), entries)
