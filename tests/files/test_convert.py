import io

import laspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_files import UTM, independent, las, pcd, ply, reread, rows, written, xyz

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import Cloud

TARGETS = [".ply", ".pcd", ".las", ".laz", ".npy", ".csv", ".txt", ".xyz", ".pts"]


@pytest.mark.parametrize("suffix", TARGETS[:-1])
def test_utm_millimetres_and_attributes_reach_every_format(suffix):
    data = b"x,y,z,intensity,f_rest_44\n289814.153,4320978.613,170.762,300,0.1\n289815,4320979,171,7,-2.5\n"
    positions, attributes = independent(written(files.read(data, ".csv"), suffix), suffix)
    np.testing.assert_allclose(positions, [UTM, np.ceil(UTM)], rtol=0, atol=1e-9 if "la" in suffix else 0)
    names = ["column4", "column5"] if suffix == ".xyz" else ["intensity", "f_rest_44"]
    assert_array_equal([attributes[name] for name in names], [[300, 7], [0.1, -2.5]])


@pytest.mark.parametrize("suffix", TARGETS)
def test_no_points_reach_every_format(suffix):
    assert len(reread(written(Cloud(np.zeros((0, 3))), suffix), suffix)) == 0


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".npy", ".csv"])
def test_las_fields_leave_unpacked_and_return(suffix):
    positions, attributes = independent(las(1), ".las")
    there = written(files.read(las(1), ".las"), suffix)
    np.testing.assert_equal(independent(there, suffix), (positions, attributes))
    back = independent(written(files.read(there, suffix), ".las"), ".las")
    np.testing.assert_allclose(back[0], positions, rtol=0, atol=1e-9)
    for name, column in attributes.items():
        assert_array_equal(back[1][name], column)


@pytest.mark.parametrize(
    ("cloud", "suffix", "lost"),
    [
        (lambda: Cloud(UTM[None]), ".bin", "precision"),
        (lambda: Cloud(xyz(rows(kind="f8"))), ".las", "precision"),
        (lambda: Cloud(np.array([[2**53 + 1, 0, 0]])), ".ply", "precision"),
        (lambda: Cloud(np.zeros((1, 3)), {"time": np.array([2**53 + 1])}), ".ply", "time"),
        (lambda: files.read(ply(rows(red="u1")), ".ply"), ".bin", "red"),
        (lambda: files.read(ply(rows(), [[0, 1, 2]]), ".ply"), ".pcd", "face"),
        (lambda: files.read(ply(rows(), comments=["mine"]), ".ply"), ".npy", "comments"),
        (lambda: files.read(b"x,y,z,kind\n1,2,3,oak\n", ".csv"), ".ply", "kind"),
        (lambda: files.read(b"Site 4\nx,y,z\n1,2,3\n", ".csv"), ".ply", "comments"),
    ],
)
def test_a_loss_is_refused_by_name_until_it_is_dropped(cloud, suffix, lost):
    with pytest.raises(CodecError, match=f"--drop={lost}$"):
        files.write(cloud(), suffix)
    found = reread(written(cloud(), suffix, [lost]), suffix)
    np.testing.assert_allclose(found.positions, files.plain(cloud()).positions, rtol=1e-7, atol=1e-7)
    assert lost not in found.attributes


@pytest.mark.parametrize("suffix", [".ply", ".pcd"])
def test_drop_takes_patterns(suffix):
    cloud = files.read(ply(rows(f_rest_0="f4", f_rest_1="f4", opacity="f4")), ".ply")
    assert list(reread(written(cloud, suffix, ["f_rest_*"]), suffix).attributes) == ["opacity"]


def test_las_takes_a_binary_grid_but_not_nan():
    positions = np.array([[1, 2, 3], [3 + 2**-20, 0, 0]], "f4")
    assert_array_equal(independent(written(Cloud(positions), ".las"), ".las")[0], positions)
    with pytest.raises(CodecError, match="NaN"):
        files.write(Cloud(positions * np.nan), ".las", ["precision"])


def test_packed_colours_are_taken_apart():
    points = rows(1, rgb="f4")
    points["rgb"] = np.uint32(0x102030).view("f4")
    attributes = independent(written(files.read(pcd(points), ".pcd"), ".ply"), ".ply")[1]
    np.testing.assert_equal(attributes, {"red": [16], "green": [32], "blue": [48]})


def test_labels_reach_other_text():
    cloud = files.read(b'x,y,z,kind\n1.5,2,3,"oak, old"\n', ".csv")
    assert reread(written(cloud, ".txt"), ".txt").attributes["kind"].tolist() == ["oak, old"]


MILLIMETRES = np.array([[213, 8108, 1540], [-6405, 8076, 1901], [-3387, -1380, 452]])
COLOURS = {"red": [163, 49, 0], "green": [244, 64, 255], "blue": [40, 80, 1]}


def coloured(kind="u1", factor=1, **others):
    points = rows(3, **dict.fromkeys(COLOURS, kind), **others)
    for name, column in (*zip("xyz", MILLIMETRES.T / 1000, strict=True), *COLOURS.items()):
        points[name] = np.multiply(column, factor if name in COLOURS else 1)
    return points


def load(data):
    return laspy.read(io.BytesIO(data))


@pytest.mark.parametrize("form", ["binary", "text", "far text"])
def test_float_millimetres_and_8_bit_colours_become_what_las_asks_for(form):
    cells = MILLIMETRES + 5_000_000 * (form == "far text")
    lines = [" ".join(map(str, row)) for row in zip(*(cells.T / 1000), *COLOURS.values(), strict=True)]
    header = ply(coloured(), text=True).partition(b"end_header\n")[:2]
    data = ply(coloured()) if form == "binary" else b"".join(header) + "\n".join(lines).encode()
    found = load(written(files.read(data, ".ply"), ".las"))
    assert found.header.scales.tolist() == [0.001] * 3
    assert_array_equal(np.transpose([found.X, found.Y, found.Z]), cells)
    assert_array_equal([found[name] for name in COLOURS], np.multiply(list(COLOURS.values()), 256))
    assert_array_equal([found.return_number, found.number_of_returns], 1)


def test_coarse_floats_are_not_rounded_to_decimals():
    positions = np.array([[4320978.25, 0, 0]], "f4") / [2, 1, 1]
    assert_array_equal(load(written(Cloud(positions.astype("f4")), ".las")).xyz, positions)


@pytest.mark.parametrize(("kind", "factor"), [("u1", 1), ("u2", 1), ("u2", 256), ("u2", 257)])
def test_colours_are_packed_for_pcl(kind, factor):
    attributes = independent(written(files.read(ply(coloured(kind, factor)), ".ply"), ".pcd"), ".pcd")[1]
    assert list(attributes) == ["rgb"] and attributes["rgb"].dtype == np.float32
    assert attributes["rgb"].view("u4").tolist() == [0xA3F428, 0x314050, 0x00FF01]


def test_alpha_is_packed_too_and_deep_colours_only_by_rounding():
    points = coloured(alpha="u1")
    attributes = independent(written(files.read(ply(points), ".ply"), ".pcd"), ".pcd")[1]
    assert_array_equal(attributes["rgba"] >> 24, points["alpha"])
    deep = files.read(ply(coloured("u2", 255)), ".ply")
    assert_array_equal(independent(written(deep, ".pcd"), ".pcd")[1]["red"], coloured("u2", 255)["red"])
    assert list(independent(written(deep, ".pcd", ["precision"]), ".pcd")[1]) == ["rgb"]


@pytest.mark.parametrize("suffix", [".pcd", ".ply", ".npy"])
@pytest.mark.parametrize("encoding", ["binary", "binary_compressed"])
def test_dropping_the_channels_drops_a_packed_colour(suffix, encoding):
    points = np.tile(rows(2, rgb="u4", ring="u2"), 20)
    points["rgb"] = 0x102030
    cloud = files.read(pcd(points, encoding), ".pcd")
    assert list(independent(written(cloud, suffix, ["red", "green", "blue"]), suffix)[1]) == ["ring"]
    rest = independent(written(cloud, suffix, ["red"]), suffix)[1]
    assert "red" not in rest and (rest["green"] == 0x20 if suffix == ".ply" else rest["rgb"] == 0x2030).all()


def test_a_scanners_pts_fills_the_standard_fields_of_las():
    found = load(written(files.read(b"2\n1.5 2 3 -1176 221 120 62\n4 5 6 29 0 1 255\n", ".pts"), ".las"))
    assert not list(found.point_format.extra_dimensions)
    assert_array_equal([found.intensity, found.blue], [[872, 2077], [62 * 256, 255 * 256]])


LONG = b"x;y;z;t;id;short\n0,5;1;2;1700000000,123456789;9007199254740995;0,1\n"
LONG += b"1,5;3;2;1700000000,123456790;;0,25\n"


def test_digits_beyond_a_double_reach_text_and_are_not_rounded_unasked():
    cloud = files.read(LONG, ".csv")
    first, second = (line.split() for line in written(cloud, ".txt").splitlines()[1:])
    assert first[3:] == [b"1700000000.123456789", b"9007199254740995", b"0.1"]
    assert second[3:] == [b"1700000000.123456790", b"nan", b"0.25"]
    with pytest.raises(CodecError, match=r"every digit of 't'.*--drop=precision$"):
        files.write(cloud, ".npy")
    assert independent(written(cloud, ".npy", ["precision"]), ".npy")[1]["t"][0] == 1700000000.123456789
    assert list(independent(written(cloud, ".npy", ["t", "id"]), ".npy")[1]) == ["short"]


@pytest.mark.parametrize("style", ["%.18e", "%.9f", "%.25f", "%r"])
def test_printed_doubles_need_no_rounding(style):
    times = (1.7e9 + np.random.default_rng(0).random(9)).tolist()
    data = "x,y,z,t\n" + "".join(f"1.5,{row},3,{style % time}\n" for row, time in enumerate(times))
    assert independent(written(files.read(data.encode(), ".csv"), ".ply"), ".ply")[1]["t"].tolist() == times


@pytest.mark.parametrize("padding", [b"", b" 0 0 0 0"])
def test_text_pcd_with_or_without_the_numbers_of_its_padding(padding):
    header = b"FIELDS x y z _ intensity%s\nSIZE 4 4 4 1 4%s\nTYPE F F F U F%s\nCOUNT 1 1 1 4 1%s\n"
    header += b"POINTS 2\nDATA ascii\n"
    data = header % (b" ring", b" 2", b" U", b" 1") + b"1 2 3%s 5.5 7\n4 5 6%s 9 8\n" % (padding, padding)
    np.testing.assert_equal(reread(data, ".pcd").attributes, {"intensity": [5.5, 9], "ring": [7, 8]})
    narrower = header % ((b"",) * 4) + b"1 2 3%s 5.5\n4 5 6%s 9\n" % (padding, padding)
    assert written(files.read(data, ".pcd"), ".pcd", ["ring"]) == narrower
