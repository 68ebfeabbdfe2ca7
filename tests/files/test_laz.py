"""LAZ files that LASzip reads too, whichever bytes lazrs chooses to write."""

import io
import struct
from dataclasses import replace
from pathlib import Path

import laspy
import lazrs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_files import copc, independent, las, written

import hybridinr_jax as hpc
from hybridinr_jax import files, forks
from hybridinr_jax.errors import CodecError

GOLDEN = Path(__file__).parents[1] / "golden"
Compressor = lazrs.ParLasZipCompressor


def rows(data):
    return laspy.read(io.BytesIO(data), laz_backend=laspy.LazBackend.Laszip).points.array.tobytes()


def points_start(data):
    return struct.unpack_from("<I", data, 96)[0]


def table_start(data):
    return struct.unpack_from("<q", data, points_start(data))[0]


def by_index(data):
    """The rows of a COPC file as its index finds them, level by level."""
    with laspy.CopcReader.open(io.BytesIO(data)) as reader:
        return [sorted(map(bytes, reader.query(level=level).array)) for level in (0, 1)]


class Padding:
    """Stands for another lazrs, by ending each chunk in bytes that no decoder needs."""

    def __init__(self, out, vlr):
        self.out, self.vlr, self.start, self.table = out, vlr, out.tell(), []
        out.write(bytes(8))

    def compress_chunks(self, chunks):
        for chunk in chunks:
            compressor = Compressor(alone := io.BytesIO(), self.vlr)
            if self.vlr.uses_variable_size_chunks():
                compressor.compress_chunks([chunk])
            else:
                compressor.compress_many(chunk)
            compressor.done()
            end = struct.unpack_from("<q", alone.getvalue())[0]
            size = self.out.write(alone.getvalue()[8:end] + bytes(3 + len(self.table)))
            self.table.append((len(chunk) // self.vlr.item_size(), size))

    def compress_many(self, chunk):
        self.compress_chunks([chunk])

    def done(self):
        end = self.out.tell()
        lazrs.write_chunk_table(self.out, self.table, self.vlr)
        self.out.seek(self.start)
        self.out.write(struct.pack("<q", end))


class Careless:
    """Stands for a lazrs that gets a byte of the last point wrong."""

    def __init__(self, out, vlr):
        self.inner = Compressor(out, vlr)
        self.done = self.inner.done

    def compress_many(self, chunk):
        self.inner.compress_many(chunk[:-1] + bytes([chunk[-1] ^ 1]))


@pytest.fixture
def compressor(monkeypatch):
    def use(kind):
        for name in "ParLasZipCompressor", "LasZipCompressor":
            monkeypatch.setattr(lazrs, name, kind)

    return use


@pytest.mark.parametrize(("point_format", "version"), [(4, "1.3"), (5, "1.3"), (9, "1.4"), (10, "1.4")])
def test_laszip_opens_waveforms(point_format, version):
    points = laspy.read(io.BytesIO(las(point_format, version)))
    if point_format > 5:
        points.scanner_channel = np.arange(50) % 4
    points.write(out := io.BytesIO())
    assert rows(written(files.read(out.getvalue(), ".las"), ".laz")) == points.points.array.tobytes()


@pytest.mark.parametrize("options", [{}, {"any_order": True}])
@pytest.mark.parametrize("paged", [False, True])
def test_copc_keeps_its_index_under_another_compressor(tmp_path, compressor, options, paged):
    (path := tmp_path / "site.copc.laz").write_bytes(data := copc((200, 300, 90, 140), paged))
    info = hpc.encode(path, preset="fast", time_budget=0, **options)
    assert not info.entries[0].stored_as_bytes
    hpc.decode(info.output, tmp_path / "same.copc.laz")
    assert (tmp_path / "same.copc.laz").read_bytes() == data
    compressor(Padding)
    hpc.verify(info.output, path)
    assert not hpc.decode(info.output, tmp_path / "other.copc.laz", salvage=True).lost
    other = (tmp_path / "other.copc.laz").read_bytes()
    assert other != data and by_index(other) == by_index(data) and len(by_index(data)[1]) == 530


def test_copc_of_format_1_outlives_its_compressor(tmp_path, compressor):
    hpc.decode(GOLDEN / "copc.hpc", tmp_path / "same")
    compressor(Padding)
    hpc.verify(GOLDEN / "copc.hpc", tmp_path / "same")
    hpc.decode(GOLDEN / "copc.hpc", tmp_path / "other")
    same, other = (laspy.read(tmp_path / folder / "site.copc.laz") for folder in ("same", "other"))
    assert same.points.array.tobytes() == other.points.array.tobytes()


def test_copc_whose_index_is_not_understood_must_come_back_byte_for_byte(compressor):
    data = copc()[:-4] + struct.pack("<i", 13)
    assert files.matches(files.read(data, ".laz"), data)
    compressor(Padding)
    assert not files.matches(files.read(data, ".laz"), data)


def test_copc_keeps_its_index_when_a_field_is_dropped():
    data = written(files.read(copc(paged=True), ".laz"), ".copc.laz", ["intensity"])
    assert [len(level) for level in by_index(data)] == [20, 53]
    assert not independent(data, ".laz")[1]["intensity"].any()


def test_plain_laz_is_not_written_under_the_name_of_copc():
    cloud = files.read(copc(), ".laz")
    for plain in files.read(las(), ".las"), files.plain(cloud), replace(cloud, positions=cloud.positions + 1):
        with pytest.raises(CodecError, match=r"plain \.laz"):
            files.write(plain, ".copc.laz")


def test_an_appended_index_follows_the_points_and_goes_when_they_change(compressor):
    def pointer(data):
        return struct.unpack_from("<qq", data, data.index(b"laszip encoded") + 52 + 16)

    data, index = bytearray(las(compressed=True)), struct.pack("<2x16sHQ32x", b"LAStools", 30, 4) + b"LASX"
    struct.pack_into("<qq", data, data.index(b"laszip encoded") + 52 + 16, 1, len(data))
    cloud = files.read(bytes(data) + index, ".laz")
    assert "trailer" not in files.extras(cloud)
    compressor(Padding)
    assert files.matches(cloud, bytes(data) + index)
    assert pointer(written(cloud))[1] != len(data) and written(cloud)[pointer(written(cloud))[1] :] == index
    reordered = written(replace(cloud, positions=cloud.positions[::-1]))
    assert pointer(reordered) == (-1, -1) and b"LASX" not in reordered


def test_points_that_would_read_back_wrong_are_never_written(tmp_path, compressor):
    (path := tmp_path / "a.laz").write_bytes(data := las(count=500, compressed=True))
    good = hpc.encode(path, tmp_path / "good.hpc", preset="fast", time_budget=0, step=0.01).output
    compressor(Careless)
    for cloud in files.read(data, ".laz"), files.read(las(), ".las"), hpc.Cloud(np.zeros((2, 3))):
        with pytest.raises(CodecError, match="read back wrong"):
            files.write(cloud, ".laz")
    with pytest.raises(CodecError, match="--format=las"):
        hpc.decode(good, tmp_path / "back.laz")
    assert not (tmp_path / "back.laz").exists()
    assert hpc.decode(good, tmp_path / "back.las").points == 500
    assert hpc.encode(path, preset="fast", time_budget=0).entries[0].stored_as_bytes


@pytest.mark.parametrize(("point_format", "version"), [(1, "1.2"), (7, "1.4")])
@pytest.mark.parametrize("count", [50, 50_050])
def test_a_file_whose_writer_left_no_table_of_chunks(point_format, version, count):
    whole = las(point_format, version, count, compressed=True)
    data = bytearray(whole[: table_start(whole)])
    struct.pack_into("<q", data, points_start(data), points_start(data))
    cloud = files.read(data, ".laz")
    assert files.matches(cloud, data) and written(cloud) == whole
    with pytest.raises(CodecError, match="cut short"):
        files.read(data[:-9], ".laz")


@pytest.mark.parametrize("after", [b"", b"something that follows the last point"])
def test_a_file_from_before_laszip_had_chunks(after):
    whole = las(1, compressed=True)
    data = bytearray(
        whole[: points_start(whole)] + whole[points_start(whole) + 8 : table_start(whole)] + after
    )
    data[data.index(b"laszip encoded") + 52] = 1
    cloud = files.read(data, ".laz")
    assert written(cloud) == data and rows(data) == rows(whole)
    assert len(independent(written(replace(cloud, positions=cloud.positions + 1)), ".laz")[0]) == 50
    assert ("trailer" in files.extras(cloud)) == bool(after)


def test_a_header_that_is_too_short_for_its_version():
    data = bytearray(las(1, "1.2"))
    data[25] = 3
    cloud = files.read(data, ".las")
    assert written(cloud) == data
    assert_array_equal(files.plain(cloud).positions, independent(data, ".las")[0])
    assert rows(written(cloud, ".laz")) == rows(las(1, "1.2"))


def test_the_serial_coders_of_a_forked_process_agree(monkeypatch):
    many, indexed = las(0, count=60_000, compressed=True), copc()
    monkeypatch.setattr(forks, "lost_its_threads", lambda _: True)
    with monkeypatch.context() as parallel:
        parallel.delattr(lazrs, "ParLasZipCompressor")
        parallel.delattr(lazrs, "decompress_points_with_chunk_table")
        found = [written(files.read(data, ".laz")) for data in (many, indexed)]
    assert found[0] == many and by_index(found[1]) == by_index(indexed)
