"""A file without a header is read only where its titles, its values or its siblings leave no doubt."""

import contextlib
import io
from pathlib import PurePath

import numpy as np
import pytest
from clouds import sweep
from numpy.testing import assert_array_equal
from sample_files import npy, reread, written

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import Doubtful, NotACloud, Reading, ReadOptions
from hybridinr_jax.files.cloud import Company

RNG = np.random.default_rng(0)
XYZ = RNG.uniform(-9, 9, (300, 3)).round(3)
IDS = RNG.permutation(3000)[:300]
UNIT = XYZ / np.linalg.norm(XYZ, axis=1, keepdims=True)
SHARE, COLOURS, RINGS = RNG.random(300), RNG.integers(0, 256, (300, 3)), np.arange(300) % 32


def text(*columns, titles="", delimiter=","):
    out = io.BytesIO()
    np.savetxt(out, np.column_stack(columns), "%.14g", delimiter, header=titles, comments="")
    return out.getvalue()


def floats(*columns):
    return np.column_stack(columns).astype("<f4").tobytes()


def in_folder(name, data, columns=None, named=False, siblings=()):
    options = ReadOptions(columns, company=Company(PurePath(name), name, named, siblings))
    return files.plain(files.read(data, name, options))


CLOUDS = {
    "three.bin": floats(XYZ * (1, 1, 0.1)),
    "kitti.bin": floats(XYZ, SHARE),
    "nuscenes.bin": floats(XYZ, COLOURS[:, 0], RINGS),
    "normals6.bin": floats(XYZ, UNIT),
    "seven.bin": floats(XYZ, COLOURS, SHARE),
    "eight.bin": floats(XYZ, SHARE, COLOURS, RINGS),
    "bare.txt": text(XYZ, delimiter=" "),
    "coloured.txt": text(XYZ, COLOURS, UNIT, delimiter=" "),
    "sorted.csv": text(XYZ[np.argsort(XYZ[:, 0])], SHARE),
    "times_square.csv": text(XYZ, titles="x,y,z"),
    "ouster.csv": text(IDS, XYZ, titles='"Range","Point:0","Point:1","Point:2"'),
    "both.csv": text(UNIT, XYZ, titles="normal_x,normal_y,normal_z,pos_x,pos_y,pos_z"),
    "commented.txt": text(IDS, XYZ, titles="# ID, X, Y, Z", delimiter=" "),
    "coord.npy": npy(XYZ),
    "sideways.npy": npy(np.c_[XYZ, SHARE].T),
}
DOUBTFUL = {
    "noise.bin": (floats(RNG.random((300, 4))), "do not show how many columns.*=4 or .*=5"),
    "doubles.bin": (XYZ.tobytes(), "--columns"),
    "cut.bin": (floats(XYZ, SHARE)[:-4], "ends within a row"),
    "numbered.bin": (floats(np.arange(300), XYZ), "counts the rows"),
    "numbered.npy": (npy(np.c_[IDS, XYZ]), "whole numbers"),
    "gaps.csv": (text(np.sort(IDS), XYZ), "counts the rows"),
    "ids.csv": (text(IDS, XYZ), "whole numbers"),
    "plan.csv": (text(np.sort(IDS), XYZ[:, :2]), "counts the rows"),
    "clock.txt": (text(np.arange(300) / 10 + 0.05, XYZ, delimiter=" "), "clock"),
    "points3D.txt": (
        text(XYZ[:, 0], XYZ, UNIT, titles="# ID, X, Y, Z, TRACK[]", delimiter=" "),
        "x as title 2",
    ),
    "images.txt": (b"1 .9 .1 .3 0 -3.6 .8 5.1 1 a.jpg\n" + b"335.7 189.1 -1 " * 40 + b"\n", "differ widely"),
    "lidar_to_cam.txt": (text(np.eye(4) + 0.01, delimiter=" "), "matrix"),
    "lidar_to_cam.npy": (npy(np.tile(np.eye(4), (9, 1, 1))), "matrix"),
    "00.txt": (text(XYZ, XYZ, XYZ, XYZ, delimiter=" "), "12 columns"),
    "unknown.csv": (text(XYZ, titles="Rechts,Hoch,Hoehe"), "do not say which"),
    "c.npy": (npy(COLOURS.astype("u1")), "colours"),
    "n.npy": (npy(UNIT), "normals"),
    "room_colors.npy": (npy(COLOURS / 255), "goes with another"),
    "faces.npy": (npy(COLOURS), "goes with another"),
    "labels.txt": (text(XYZ, RINGS), "its name"),
    "trajectory_gps.csv": (text(XYZ, titles="x,y,z"), "its name"),
    "unicode.txt": (text(XYZ).decode().encode("utf-16"), "UTF-16"),
    "late.txt": (b"A long preamble\n" * 250 + text(XYZ) * 9, "no line near its start"),
}
OTHERS = {
    "a_lidarseg.bin": bytes(RNG.integers(0, 32, 3200, np.uint8)),
    "random.bin": RNG.bytes(3200),
    "scan_IMU.csv": text(XYZ, UNIT, titles="//gyro_x,gyro_y,gyro_z,acc_x,acc_y,acc_z"),
    "gyro.csv": text(XYZ, titles="gyro_x,gyro_y,gyro_z"),
    "postcodes.csv": text(IDS, XYZ[:, :2], titles="postcode,latitude,longitude"),
    "velo_to_cam.txt": b"R: 1 0 0 0 1 0 0 0 1\nT: 0.1 0.2 0.3\n",
    "poses/00.txt": text(XYZ, XYZ, XYZ, XYZ, delimiter=" "),
    "data/000.txt": text(RNG.random((1, 30)), delimiter=" "),
    "notes.txt": b"Scanned on\n2024 01 15\nby the north team\nin the rain\n",
    "depth.npy": npy(np.zeros((99, 99))),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_a_cloud_is_read_without_a_hint(name):
    found = in_folder(name, CLOUDS[name]).positions
    assert np.allclose(np.sort(found[:, :2], axis=0), np.sort(XYZ[:, :2], axis=0))


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubt_names_its_cause(name):
    data, cause = DOUBTFUL[name]
    with pytest.raises(Doubtful, match=cause):
        in_folder(name, data)


@pytest.mark.parametrize("name", OTHERS)
def test_what_is_plainly_no_cloud(name):
    with pytest.raises(NotACloud):
        in_folder(name, OTHERS[name])


@pytest.mark.parametrize("name", ["labels.txt", "trajectory_gps.csv", "unknown.csv"])
def test_a_cloud_that_the_user_names_is_a_cloud_whatever_it_is_called(name):
    assert_array_equal(in_folder(name, DOUBTFUL[name][0], named=True).positions, XYZ)


@pytest.mark.parametrize("beams", [2, 4, 16, 64])
def test_beams_that_take_turns_are_not_taken_for_columns(beams):
    positions = sweep(beams, 500).reshape(beams, -1, 3).swapaxes(0, 1).reshape(-1, 3) / 1000
    with contextlib.suppress(*[Doubtful] * (beams < 16)):
        assert len(reread(floats(positions, RNG.random(len(positions))), ".bin")) == len(positions)


def test_a_raster_is_not_taken_for_a_count():
    x, y = np.meshgrid(np.arange(400), np.arange(9))
    assert len(in_folder("a.txt", text(x.ravel(), y.ravel(), RNG.random((3600, 2))))) == 3600


def test_siblings_show_the_columns_of_a_bin(tmp_path):
    noise, path = floats(RNG.random((20, 5))), tmp_path / "1.bin"
    for sibling in CLOUDS["nuscenes.bin"], floats(RNG.random((21, 5))):  # by its values, and by its size
        size = path.write_bytes(sibling)
        assert len(in_folder("0.bin", noise, siblings=[(path, size)])) == 20


@pytest.mark.parametrize(
    ("name", "data", "columns", "expected"),
    [
        ("a.csv", text(IDS, XYZ, RINGS), "id,x,y,z,code", XYZ),
        ("a.csv", text(IDS, XYZ, RINGS), "id,x,y,z", XYZ),
        ("a.xyz", text(XYZ, COLOURS), "y,x,z", XYZ[:, [1, 0, 2]]),
        ("a.xyz", text(XYZ, COLOURS), "id,x,y,z", XYZ),
        ("a.csv", text(XYZ, RINGS, titles="x,y,z,ring"), "id,x,y,z", XYZ),
        ("a.pts", b"300\n" + text(XYZ, RINGS, delimiter=" "), "id,x,y,z", XYZ),
        ("a.bin", CLOUDS["kitti.bin"], "5", XYZ.astype("f4")),
    ],
    ids=range(7),
)
def test_columns_for_all_files_leave_alone_those_that_show_their_own(name, data, columns, expected):
    assert_array_equal(in_folder(name, data, columns).positions, expected)


def test_a_reading_is_enough_to_read_the_file_again():
    data = b"Site 4\nname;Z;Y;X\n#1;1,5;2;3\n"
    reading = Reading.from_bytes(files.settle(data, ".csv", ReadOptions()).to_bytes())
    assert_array_equal(files.plain(files.read(data, ".csv", reading)).positions, [[3, 2, 1.5]])


@pytest.mark.parametrize("name", ["kitti.bin", "bare.txt", "coord.npy"])
@pytest.mark.parametrize("reading", [Reading(), Reading(("x", "y", "y")), Reading(tuple("xyzabcd"), 1 << 40)])
def test_a_wrong_reading_raises_nothing_but_a_codec_error(name, reading):
    try:
        assert written(files.read(CLOUDS[name], name, reading)) == CLOUDS[name]
    except CodecError as error:
        assert "column" in str(error) or "float32" in str(error)
