"""Within one format, dropping something changes nothing else."""

import io
import struct

import laspy
import numpy as np
import plyfile
import pytest
from numpy.lib.recfunctions import drop_fields
from numpy.testing import assert_array_equal
from sample_files import independent, las, npy, pcd, ply, rows, written, xyz

from hybridinr_jax import files

CRS = laspy.VLR("LASF_Projection", 2112, record_data=b'PROJCS["somewhere"]\0')
NOTE = laspy.VLR("someone", 7, record_data=b"kept")
EXTRA = [
    laspy.ExtraBytesParams("height", "i2", scales=[0.5], offsets=[10]),
    laspy.ExtraBytesParams("normal", "3u1"),
    laspy.ExtraBytesParams("width", "u4"),
]


def dropped(data, suffix, *names):
    return written(files.read(data, suffix), suffix, names)


def load(data):
    return laspy.read(io.BytesIO(data))


def test_one_field_of_las_changes_and_no_other_byte():
    data = bytearray(las(1))
    struct.pack_into("<HH", data, 4, 17, 1)  # a source id, and standard GPS time
    expected = bytearray(data)
    expected[227 + 17 :: 28] = bytes(50)
    assert dropped(data, ".las", "user_data") == expected != data


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(
    ("before", "names", "after", "zeroed"),
    [
        (3, ["red", "green", "blue"], 1, []),
        (3, ["gps_time", "green", "height"], 2, ["green"]),
        (1, ["return_number", "normal_*"], 1, ["return_number"]),
        (8, ["nir", "withheld"], 7, ["withheld"]),
        (7, ["gps_time", "width", "height", "normal_*"], 7, ["gps_time"]),
    ],
)
def test_las_takes_the_smallest_point_format_that_is_left(suffix, before, names, after, zeroed):
    data = las(before, "1.4", compressed=suffix == ".laz", extra=EXTRA, vlrs=[NOTE], evlrs=[CRS])
    result = dropped(data, suffix, *names)
    positions, attributes = independent(data, suffix)
    gone = {name.removesuffix("_*") for name in names}
    expected = {n: c for n, c in attributes.items() if n not in gone} | {n: np.zeros(50) for n in zeroed}
    np.testing.assert_equal(independent(result, suffix), (positions, expected))
    found = load(result)
    assert found.point_format.id == after and found.vlrs.get_by_id("someone") and len(found.evlrs) == 1
    assert "return_number" not in names or not found.header.number_of_points_by_return.any()


@pytest.mark.parametrize("count", [0, 50])
@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_las_records_go_by_kind(suffix, count):
    data = las(7, "1.4", count, suffix == ".laz", EXTRA, vlrs=[NOTE], evlrs=[NOTE, CRS])
    for name, left in ("crs", [7, 7]), ("vlrs", [2112]):
        found = load(dropped(data, suffix, name))
        assert [r.record_id for r in found.vlrs + found.evlrs if r.record_id in (7, 2112)] == left
        assert found.points.array.tobytes() == load(data).points.array.tobytes()


def test_one_value_of_an_array_of_extra_bytes_becomes_zero():
    data = las(extra=EXTRA)
    assert_array_equal(load(dropped(data, ".las", "normal_1")).normal, load(data).normal * [1, 0, 1])


@pytest.mark.parametrize("place", ["two VLRs", "an EVLR"])
def test_extra_bytes_are_named_wherever_they_are_described(place):
    extra = [laspy.ExtraBytesParams("Amplitude", "u2"), laspy.ExtraBytesParams("Distance", "i4")]
    whole = load(las(6, "1.4", extra=extra))
    payload = whole.vlrs[0].record_data_bytes()
    parts = [payload[:192], payload[192:]] if place == "two VLRs" else [payload]
    frame = "<2x16sHH32x" if place == "two VLRs" else "<2x16sHQ32x"
    records = b"".join(struct.pack(frame, b"LASF_Spec", 4, len(part)) + part for part in parts)
    head, points = bytearray(las(6, "1.4", extra=extra)[:375]), whole.points.array.tobytes()
    if place == "two VLRs":
        struct.pack_into("<II", head, 96, 375 + len(records), 2)
    else:
        struct.pack_into("<II", head, 96, 375, 0)
        struct.pack_into("<QI", head, 235, 375 + len(points), 1)
    data = head + (records + points if place == "two VLRs" else points + records)
    assert written(files.read(data, ".las")) == data
    attributes = independent(written(files.read(data, ".las"), ".ply"), ".ply")[1]
    assert_array_equal([attributes["Amplitude"], attributes["Distance"]], [whole.Amplitude, whole.Distance])
    assert_array_equal(load(dropped(data, ".las", "Amplitude")).Distance, whole.Distance)


@pytest.mark.parametrize("options", [{"text": True}, {"byte_order": ">"}, {"faces_first": True}])
def test_ply_keeps_its_encoding_faces_and_comments(options):
    points, faces = rows(red="u1", quality="f4"), [[0, 1, 2]]
    data = ply(points, faces, comments=["mine"], **options)
    narrower = drop_fields(points, "red", usemask=False)
    assert dropped(data, ".ply", "red") == ply(narrower, faces, comments=["mine"], **options)
    assert dropped(data, ".ply", "face", "comments") == ply(points, **options)
    assert len(plyfile.PlyData.read(io.BytesIO(dropped(data, ".ply", "red")))["face"]) == 1


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_keeps_its_encoding_grid_and_viewpoint(encoding):
    def organised(points):
        data = pcd(points, encoding).replace(b"WIDTH 60\nHEIGHT 1", b"WIDTH 20\nHEIGHT 3")
        return data.replace(b"VIEWPOINT 0.0", b"VIEWPOINT 7.5")

    points = np.tile(rows(6, ring="u2", time="f8"), 10)
    data = organised(points)
    assert dropped(data, ".pcd", "ring") == organised(drop_fields(points, "ring", usemask=False))
    assert files.extras(files.read(dropped(data, ".pcd", "grid", "viewpoint"), ".pcd")) == ["ring", "time"]


def test_pcd_keeps_its_padding_and_fields_of_several_values():
    points = rows(6, ring="u2", _="2u1", pair="2f4")
    header = b"FIELDS x y z %s_ pair\nSIZE 4 4 4 %s1 4\nTYPE F F F %sU F\n"
    header += b"COUNT 1 1 1 %s2 2\nPOINTS 6\nDATA binary\n"
    data = header % (b"ring ", b"2 ", b"U ", b"1 ") + points.tobytes()
    expected = header % ((b"",) * 4) + drop_fields(points, "ring", usemask=False).tobytes()
    assert dropped(data, ".pcd", "ring") == expected


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(70, 6), (7, 10, 6)])
def test_an_array_keeps_its_shape_and_type(shape, order):
    array = np.random.default_rng(0).random(shape).astype(">f4", order)
    found = np.load(io.BytesIO(dropped(npy(array), ".npy", "column5")))
    assert found.dtype == array.dtype and np.array_equal(found, np.delete(array, 4, axis=-1))


def test_records_keep_their_strings_and_grid():
    points = rows(6, ring="u2", name="U5").reshape(2, 3)
    found = np.load(io.BytesIO(dropped(npy(points), ".npy", "ring")))
    assert found.dtype.names == ("x", "y", "z", "name") and np.array_equal(found["name"], points["name"])


def test_the_columns_of_a_bin_stay_in_their_places():
    points = rows(21, intensity="f4", ring="f4")
    cloud = files.read(points.tobytes(), ".bin", files.ReadOptions("5"))
    without_ring, without_intensity = (
        np.frombuffer(written(cloud, ".bin", [n]), "f4") for n in ("ring", "intensity")
    )
    assert_array_equal(without_ring.reshape(21, 4), np.column_stack([xyz(points), points["intensity"]]))
    assert_array_equal(without_intensity.reshape(21, 5).T[3:], [np.zeros(21), points["ring"]])
