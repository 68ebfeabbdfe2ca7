import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_files import UTM, independent, las, pcd, ply, reread, rows, written, xyz

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import Cloud

TARGETS = [".ply", ".pcd", ".las", ".laz", ".npy", ".csv", ".txt", ".xyz", ".pts"]


@pytest.mark.parametrize("suffix", TARGETS)
def test_utm_millimetres_and_attributes_reach_every_format(suffix):
    data = b"x,y,z,intensity,f_rest_44\n289814.153,4320978.613,170.762,300,0.1\n289815,4320979,171,7,-2.5\n"
    positions, attributes = independent(written(files.read(data, ".csv"), suffix), suffix)
    np.testing.assert_allclose(positions, [UTM, np.ceil(UTM)], rtol=0, atol=1e-9 if "la" in suffix else 0)
    names = ["column4", "column5"] if suffix in (".xyz", ".pts") else ["intensity", "f_rest_44"]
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
