"""PLY, PCD, .bin and .npy."""

import subprocess
import sys
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_files import UTM, independent, npy, pcd, ply, reread, rows, written, xyz

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError

ENCODINGS = [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}]
FACES = [[0, 1, 2], [2, 3, 4, 5]]


def first_rows(cloud, count):
    attributes = {name: column[:count] for name, column in cloud.attributes.items()}
    return replace(cloud, positions=cloud.positions[:count], attributes=attributes)


def assert_holds(cloud, points):
    assert_array_equal(cloud.positions, xyz(points))
    assert list(cloud.attributes) == list(points.dtype.names[3:])
    for name, column in cloud.attributes.items():
        assert_array_equal(column, points[name], strict=True)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("kind", ["i1", "u2", "i4", "f4", "f8"])
def test_ply_keeps_types_order_and_unknown_attributes(kind, encoding):
    points = rows(kind=kind, scalar_Intensity="f4", f_rest_44="f8", red="u1", label="i4")
    cloud = reread(ply(points, **encoding), ".ply")
    assert cloud.positions.dtype == kind
    assert_holds(cloud, points)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("faces_first", [False, True])
def test_ply_faces_pin_the_order(faces_first, encoding):
    data = ply(rows(), FACES, faces_first, **encoding)
    assert_holds(reread(data, ".ply"), rows())
    cloud = files.read(data, ".ply")
    assert cloud.layout.pinned
    with pytest.raises(CodecError, match="--drop=face"):
        written(first_rows(cloud, 3))


@pytest.mark.parametrize("end", [b"\r\n", b"\r"])
@pytest.mark.parametrize("first_byte", [10, 13, 32])
def test_ply_header_line_ends(end, first_byte):
    points = rows(kind="u1")
    points["x"][0] = first_byte
    header, _, body = ply(points).partition(b"end_header\n")
    header += "comment Zürich\n".encode("latin-1") + b"end_header\n"
    assert_holds(reread(header.replace(b"\n", end) + body, ".ply"), points)


@pytest.mark.parametrize("encoding", ENCODINGS[:2])
def test_ply_vertices_with_lists(encoding):
    points = np.zeros(4, [("x", "f4"), ("y", "f4"), ("z", "f4"), ("views", object), ("red", "u1")])
    points["y"], points["views"] = [1, 2, 3, 4], [np.arange(length, dtype="i4") for length in range(4)]
    data = ply(points, **encoding)
    assert_array_equal(reread(data, ".ply").positions, xyz(points))
    assert {"views", "red"} <= set(files.extras(files.read(data, ".ply")))


def test_text_ply_keeps_digits_that_its_declared_float_cannot_hold():
    header = ply(rows(1), text=True).partition(b"end_header\n")[0] + b"end_header\n"
    assert_array_equal(reread(header + b"289814.153 4320978.613 170.762\n", ".ply").positions, [UTM])
    assert reread(header + b"0.1 0.25 170.762\n", ".ply").positions.dtype == np.float32


def test_binary_ply_is_neither_copied_nor_loads_numba():
    data = ply(rows())
    assert np.shares_memory(files.read(data, ".ply").positions, np.frombuffer(data, "u1"))
    script = (
        "import sys; from hybridinr_jax import files\n"
        "data = sys.stdin.buffer.read()\n"
        "assert files.matches(files.read(data, '.ply'), data)\n"
        "assert not {'numba', 'laspy', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], input=ply(rows(), FACES), check=True)


@pytest.mark.parametrize(("suffix", "save"), [(".ply", ply), (".pcd", pcd), (".npy", npy)])
@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_every_float_and_duplicate_comes_back(suffix, save, kind):
    points = rows(kind=kind)
    points["x"][:5], points[10:] = [np.nan, np.inf, -np.inf, -0.0, 1e38], points[9]
    points["y"] += UTM[1]
    assert reread(save(points), suffix).positions.tobytes() == xyz(points).tobytes()


@pytest.mark.parametrize(("suffix", "save"), [(".ply", ply), (".pcd", pcd), (".npy", npy)])
@pytest.mark.parametrize("count", [0, 7])
def test_some_of_the_points_make_a_valid_file(suffix, save, count):
    points = rows(red="u1")
    part = written(first_rows(files.read(save(points), suffix), count))
    assert_holds(reread(part, suffix), points[:count])
    assert_array_equal(independent(part, suffix)[0], xyz(points)[:count])


@pytest.mark.parametrize(("suffix", "save"), [(".ply", ply), (".pcd", pcd), (".npy", npy)])
def test_bytes_after_the_last_point_are_kept_and_named(suffix, save):
    data = save(rows()) + rows(2).tobytes()
    assert len(reread(data, suffix)) == 50
    assert files.extras(files.read(data, suffix)) == ["trailer"]


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd(encoding):
    points = np.tile(rows(intensity="f4", ring="u2", time="f8"), 3)
    data = pcd(points, encoding)
    cloud = files.read(data, ".pcd")
    assert files.matches(cloud, data)
    assert files.is_identical(cloud) == (encoding != "binary_compressed")
    positions, attributes = independent(written(cloud), ".pcd")
    assert_array_equal(positions, xyz(points))
    assert_array_equal(attributes["ring"], points["ring"])
    assert_array_equal(files.plain(cloud).positions.astype("f4"), xyz(points))


def test_pcd_of_an_old_version():
    data = b"# .PCD v.5\nFIELDS x y z\nWIDTH 2\nHEIGHT 1\nDATA ascii\n1 2 3\nnan nan nan\n"
    assert_array_equal(reread(data, ".pcd").positions, [[1, 2, 3], [np.nan] * 3])


def test_organised_pcd_with_padding_and_a_field_of_two_values():
    points = rows(6, _="4u1", pair="2f4")
    header = b"FIELDS x y z _ pair\nSIZE 4 4 4 1 4\nTYPE F F F U F\nCOUNT 1 1 1 4 2\nWIDTH 3\nHEIGHT 2\n"
    data = header + b"POINTS 6\nDATA binary\n" + points.tobytes()
    assert_array_equal(reread(data, ".pcd").attributes["pair_1"], points["pair"][:, 1])
    cloud = files.read(data, ".pcd")
    assert cloud.layout.pinned
    assert files.extras(cloud) == ["pair_0", "pair_1", "grid"]


@pytest.mark.parametrize("count", [21, 20])
@pytest.mark.parametrize("names", [["intensity"], ["intensity", "ring"]])
def test_bin_layouts(names, count):
    points = rows(count, **dict.fromkeys(names, "f4"))
    points["intensity"] /= 100
    if "ring" in names:
        points["ring"] = np.arange(count)
    assert_holds(reread(points.tobytes(), ".bin"), points)


def test_bin_that_fits_both_layouts_is_not_guessed():
    points = rows(20, intensity="f4")
    with pytest.raises(CodecError, match="--columns=4 or --columns=5"):
        reread(points.tobytes(), ".bin")
    assert_holds(reread(points.tobytes(), ".bin", columns="4"), points)
    assert_array_equal(reread(points.tobytes(), ".bin", columns="t,z,y,x").positions[:, 2], points["y"])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", ["<f4", ">f8", "<f2", "<i8"])
@pytest.mark.parametrize("transposed", [False, True])
def test_npy_arrays(order, kind, transposed):
    array = np.random.default_rng(0).uniform(0, 99, (100, 4)).astype(kind)
    cloud = reread(npy(np.asarray(array.T if transposed else array, order=order)), ".npy")
    assert_array_equal(cloud.positions, array[:, :3])
    assert_array_equal(cloud.attributes["column4"], array[:, 3])


def test_npy_whose_points_may_be_rows_or_columns_is_not_guessed():
    with pytest.raises(CodecError, match="--columns"):
        reread(npy(np.zeros((3, 40))), ".npy")


def test_npy_records_with_padding_and_strings():
    points = np.zeros(
        3, np.dtype([*((axis, "f4") for axis in "xyz"), ("a", "?"), ("name", "U3")], align=True)
    )
    points["name"] = ["a", "bé", "xyz"]
    stored = files.read(npy(points), ".npy")
    assert all(column.dtype.kind in "bu" for column in stored.attributes.values())
    assert_holds(reread(npy(points), ".npy"), points)


@pytest.mark.parametrize("array", [np.zeros(9), np.zeros((9, 2)), np.array([[{}] * 3])])
def test_other_arrays_are_not_clouds(array):
    with pytest.raises(files.NotACloud):
        files.read(npy(array), ".npy")


def test_a_changed_value_does_not_match():
    for suffix, data in [(".ply", ply(rows())), (".pcd", pcd(np.tile(rows(), 3), "binary_compressed"))]:
        cloud = files.read(data, suffix)
        assert not files.matches(replace(cloud, positions=np.nextafter(cloud.positions, 0)), data)


def test_companions_are_known_by_name():
    clouds = ["a/000001.bin", "Scan.PLY", "poses.ply", "site.txt", "labelled.csv"]
    others = ["calib.txt", "poses/00.txt", "label_2/000001.txt", "README.txt", "a.prj", "frame-0.pose.txt"]
    assert [name for name in clouds + others if files.holds_points(PurePath(name))] == clouds


def test_a_ply_header_that_says_only_what_the_columns_do_takes_no_room():
    assert files.read(ply(rows(red="u1")), ".ply").layout.data == b""
