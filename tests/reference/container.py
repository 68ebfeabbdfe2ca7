"""A plain reader of whole streams, written from the format page alone.

`read` compares every check of stored bytes and of cells. It stops where packing begins: a Frame carries its
parts, its tiles' cells, and the two checks that need the unpacked cloud.
"""

import struct
from dataclasses import dataclass

import numpy as np
import xxhash
import zstandard
from msgspec import msgpack
from reference import geometry
from reference.model import enhanced, read_model, shipped_models

MODEL, REFINER, FRAME, FILE, FOLDER, LINK, INDEX = range(7)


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


@dataclass(frozen=True)
class Entry:
    name: bytes
    stat: Stat | None


@dataclass(frozen=True)
class Frame(Entry):
    head: Parts
    tiles: list[Tile]
    cloud_check: int | None
    file_check: int | None


@dataclass(frozen=True)
class File(Entry):
    content: bytes
    points: int | None


@dataclass(frozen=True)
class Folder(Entry):
    pass


@dataclass(frozen=True)
class Link(Entry):
    target: bytes


@dataclass(frozen=True)
class Notes:
    geometry_only: bool
    step: float | None
    any_order: bool
    columns: str | None
    decimal: str | None
    discarded: list[str]
    max_error: float | None
    root: Stat | None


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


def read_frame(record, records):
    name, stat, head, rows, cloud_check, file_check = record.fields
    tiles = []
    for blob, (part_sizes, refiner, count, cells_check, extra_rows, box) in checked_blobs(record, rows):
        *parts, payload = cut(blob, part_sizes)
        if refiner:
            cells = geometry.decode(payload, refined_model(records, record.number - refiner))
            assert check(cells.astype("<u4").tobytes()) == cells_check
        else:
            cells = np.zeros((0, 3), np.uint32)
            assert not payload and cells_check == 0
        assert len(cells) == count
        tiles.append(Tile(Parts(*parts), cells, count + extra_rows, box))
    return Frame(name, read_stat(stat), Parts(*head), tiles, cloud_check, file_check)


def read_file(record):
    name, stat, rows, file_check, points = record.fields
    content = b""
    for blob, (original_size,) in checked_blobs(record, rows):
        chunk = blob if len(blob) == original_size else zstandard.decompress(blob)
        assert len(chunk) == original_size
        content += chunk
    assert check(content) == file_check
    return File(name, read_stat(stat), content, points)


def read_entry(record, records):
    """A record's kind in the index, and its entry, or None."""
    if record.type in (MODEL, REFINER):
        return 0, None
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


def read(data: bytes) -> Stream:
    assert data[:5] == b"\x89HPC\x01"
    single, tag = bool(data[5]), data[6:8]
    (index_size,) = struct.unpack("<I", data[-4:])
    index = read_record(data[-4 - index_size : -4], tag, b"")
    table = msgpack.decode(zstandard.decompress(*index.fields))
    header, (*notes, root), kinds, record_sizes, blob_sizes, names, checks = table
    assert (index.type, index.number, header) == (INDEX, len(kinds), data[:8])

    records, entries, rest = [], [], data[8 : -4 - index_size]
    for number, (kind, name, *sizes) in enumerate(zip(kinds, names, blob_sizes, record_sizes, strict=True)):
        blobs, stored, rest = cut(rest, sizes)
        record = read_record(stored, tag, blobs)
        assert record.number == number and stored[-4:] == checks[4 * number : 4 * number + 4]
        records.append(record)
        found_kind, entry = read_entry(record, records)
        assert (found_kind, entry.name if entry else b"") == (kind, name)
        if entry:
            entries.append(entry)
    assert not rest
    return Stream(single, Notes(*notes, read_stat(root)), entries)
