"""Streams that are wrong on the inside and have right checksums, or none that count.

A stream is taken apart into the byte strings that its parsers see, below any compression. Each `Piece` can
put other bytes in its own place and build the stream again.
"""

import tempfile
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np
import zstandard
from msgspec.structs import replace as changed
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.fitting.gopc import Refiner
from hybridinr_jax.format import records
from hybridinr_jax.format.container import FOOTER
from hybridinr_jax.format.reader import reading
from hybridinr_jax.format.writer import Writer
from hybridinr_jax.jobs import coding, tiles
from hybridinr_jax.packing.preamble import read_preamble, write_preamble
from hybridinr_jax.signals.occupancy.octree import Tail


@dataclass(frozen=True)
class Parsed:
    single: bool
    tag: int
    notes: records.Notes
    items: list[tuple[records.Record, list[bytes]]]  # each record with its blobs

    @classmethod
    def of(cls, data):
        with reading(data) as reader:
            items = [
                (record, list(map(reader.blob, reader.blob_offsets(record), record.blobs)))
                for _, record in reader.all_records()
                if not isinstance(record, records.Index)
            ]
            return cls(reader.single, reader.tag, reader.notes, items)

    def build(self, record=None, blobs=None):
        """The stream, with `record` in place of the one that has its number."""
        writer = Writer(file := BytesIO(), self.single, self.tag)
        for own, own_blobs in self.items:
            chosen = record is not None and record.number == own.number
            for blob in blobs if chosen and blobs is not None else own_blobs:
                writer.write_blob(blob)
            writer.write(record if chosen else own)
        writer.finish(self.notes)
        return file.getvalue()

    def first(self, kind):
        return next(record for record, _ in self.items if isinstance(record, kind))


@dataclass(frozen=True)
class Piece:
    kind: str
    data: bytes
    stream_with: Callable[[bytes], bytes]


def pieces(data):
    parsed = Parsed.of(data)
    yield Piece("container", data, bytes)
    yield _table(data, parsed.tag)
    for record, blobs in parsed.items:
        yield Piece("record", msgspec.msgpack.encode(record), partial(_with_body, parsed, record))
        match record:
            case records.EmbeddedModel():
                line, _, weights = zstandard.decompress(record.weights).partition(b"\n")
                yield Piece("model", line, partial(_with_model, parsed, record, weights=weights))
                yield Piece("weights", weights, partial(_with_model, parsed, record, line))
            case records.Refiner() if record.enhancement:
                yield Piece("enhancement", record.enhancement, partial(_with, parsed, record, "enhancement"))
            case records.Frame():
                yield from _frame_pieces(parsed, record, blobs)


def _with(parsed, record, field, value):
    return parsed.build(changed(record, **{field: value}))


def _with_body(parsed, record, body):
    with suppress(msgspec.DecodeError, UnicodeError):
        return parsed.build(changed(msgspec.msgpack.decode(body, type=type(record)), number=record.number))
    return b""


def _with_model(parsed, record, line, weights):
    return _with(parsed, record, "weights", zstandard.compress(line + b"\n" + weights, 1))


def _table(data, tag):
    start = len(data) - FOOTER.size - FOOTER.unpack(data[-FOOTER.size :])[0]
    index = records.load(data[start : -FOOTER.size], tag)

    def with_table(table):
        record = records.dump(changed(index, table=zstandard.compress(table, 1)), tag)
        return data[:start] + record + FOOTER.pack(len(record))

    packed = index.table.startswith(zstandard.FRAME_HEADER)
    return Piece("index", zstandard.decompress(index.table) if packed else index.table, with_table)


def _frame_pieces(parsed, frame, blobs):
    empty, *flags = read_preamble(frame.preamble[0])

    def with_preamble(preamble):
        return _with(parsed, frame, "preamble", (preamble, *frame.preamble[1:]))

    def with_layout(layout):
        return with_preamble(
            write_preamble(replace(empty, layout=replace(empty.layout, data=layout)), *flags)
        )

    yield Piece("preamble", frame.preamble[0], with_preamble)
    yield Piece("layout", empty.layout.data, with_layout)
    (tile,), (blob,) = frame.tiles, blobs
    ends = np.cumsum([0, *tile.part_sizes])
    parts = [blob[start:end] for start, end in zip(ends, [*ends[1:], None], strict=True)]

    def with_part(index, part):
        new = [*parts[:index], part, *parts[index + 1 :]]
        blob, sizes = b"".join(new), tuple(map(len, new[:-1]))
        forged = changed(tile, size=len(blob), check=records.checksum(blob), part_sizes=sizes)
        return parsed.build(changed(frame, tiles=(forged,)), [blob])

    for index, part in enumerate(parts):
        if part:
            yield Piece(
                "packing" if index < len(tile.part_sizes) else "geometry", part, partial(with_part, index)
            )


def seeds(folder):
    """Small streams that between them reach every parser."""
    options = {"preset": "fast", "verify": False}
    yield Path(hpc.encode(samples.survey(folder / "survey"), **options).output).read_bytes()
    surface = samples.terrain(16)
    rng = np.random.default_rng(0)
    colours = {
        name: (surface[:, 2] * 9 + rng.integers(4, size=256)).astype("u1") for name in ("red", "green")
    }
    coloured = hpc.Cloud(surface[np.r_[rng.permutation(256), :8]][:256] / 4 - 2, colours)
    for suffix in (".ply", ".pcd", ".las", ".npy", ".csv"):
        path = samples.write(folder / f"coloured{suffix}", coloured)
        yield Path(hpc.encode(path, **options).output).read_bytes()
    yield hpc.compress(hpc.Cloud(surface - 7, colours), any_order=True, **options)
    yield hpc.compress(rng.normal(0, 20, (100, 3)).astype("f4"), **options)
    yield hpc.compress(rng.integers(0, 4096, (60, 3)), geometry_only=True, **options)
    yield embedded(surface)
    for name in "default-colour", "default-values", "max-values-max":  # every search of the value networks
        yield (Path(__file__).parents[1] / "golden" / f"{name}.hpc").read_bytes()


def embedded(positions):
    """A stream that holds a model and an enhancement."""
    model = samples.unshipped_model()
    refiner = Refiner(model, samples.random_enhancement(model), tails=(Tail(2, 0b10),))
    with mock.patch.object(coding, "fit", return_value=[refiner]):
        return hpc.compress(positions, preset="fast", geometry_only=True)


@contextmanager
def without_checksums():
    with mock.patch.object(records, "require", lambda *_: None):
        yield
    tiles._build.cache_clear()


def exercise(data, salvage=False):
    """Read a stream in every way. Anything but a CodecError is a fault, and so is a file out of place."""
    with tempfile.TemporaryDirectory() as folder:
        with suppress(hpc.CodecError):
            hpc.decode(data, Path(folder, "back"), salvage=salvage, threads=1)
        assert {path.name for path in Path(folder).iterdir()} <= {"back"}
    with suppress(hpc.CodecError):
        if hpc.info(data).single:
            with hpc.open(data, box=((0, 0, 0), (9, 9, 99)), threads=1) as frames:
                list(frames)
