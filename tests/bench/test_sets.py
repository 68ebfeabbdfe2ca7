import laspy
import numpy as np
import pytest

from hybridinr_jax import CodecError, files
from hybridinr_jax.bench import checks, streams, whole_files
from hybridinr_jax.bench.sets import find_sets, hills, voxelised, write_ply

POINTS = hills(400)


def only_set(path, step=None):
    (found,) = find_sets(path)
    frames = voxelised(found, step, path.parent)
    return frames, files.read(frames.frames[0]).positions


def test_files_whose_names_differ_in_digits_are_one_set_in_natural_order(tmp_path):
    for name in "walk/f10.ply", "walk/f2.ply", "mixed/a.ply", "mixed/b.ply", "statue.ply":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_ply(tmp_path / name, POINTS)
    (tmp_path / "walk/calib.txt").write_text("1 2 3\n")
    (tmp_path / "notes.txt").write_text("Scanned in the rain.\n")
    sets = {frames.name: [path.name for path in frames.frames] for frames in find_sets(tmp_path)}
    assert list(sets) == ["mixed/a.ply", "mixed/b.ply", "statue.ply", "walk"]
    assert sets["walk"] == ["f2.ply", "f10.ply"]
    assert [(s.name, s.points) for s in find_sets(tmp_path / "walk", frames=1)] == [("walk[:1]", 400)]


def test_a_kind_is_told_from_the_points_and_not_from_a_name(tmp_path):
    pixels = POINTS[:, :2] / 20 - 0.5
    clouds = {
        "LiDAR sweeps": streams.sweep(0)[::50, :3],
        "depth frames": np.vstack([np.column_stack([pixels, np.ones(400)]) * 3, [np.nan] * 3, [0] * 3]),
        "other clouds": POINTS + np.array([5e5, 4e6, 0]),
    }
    for kind, points in clouds.items():
        np.save(tmp_path / "a.npy", points)
        assert whole_files.kind_of(*find_sets(tmp_path)) == kind


def test_a_cut_file_is_named(tmp_path):
    path = write_ply(tmp_path / "cut.ply", POINTS)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(CodecError, match=r"cut\.ply"):
        find_sets(tmp_path)


def test_voxelised_frames_are_used_as_they_are(tmp_path):
    path = write_ply(tmp_path / "a.ply", POINTS)
    assert only_set(path)[0].frames == (path,)


def test_a_scan_keeps_its_own_grid_and_loses_its_duplicates(tmp_path):
    header = laspy.LasHeader(point_format=0)
    header.scales, header.offsets = [0.01] * 3, [4_000_000] * 3
    scan = laspy.LasData(header)
    scan.X, scan.Y, scan.Z = np.tile(POINTS, (2, 1)).astype(np.int32).T - 77
    scan.write(tmp_path / "a.las")
    frames, cells = only_set(tmp_path / "a.las")
    assert (frames.grid, frames.points) == ("its own, step 0.01", 400)
    assert np.array_equal(np.unique(cells, axis=0), POINTS - POINTS.min(axis=0))


def test_floats_get_twelve_bits_or_the_given_step(tmp_path):
    np.save(tmp_path / "a.npy", np.vstack([POINTS / 7, [np.nan, 0, 0]]))
    assert only_set(tmp_path / "a.npy")[1].max() == 4095
    assert np.array_equal(np.ptp(only_set(tmp_path / "a.npy", 1 / 7)[1], axis=0), np.ptp(POINTS, axis=0))
    with pytest.raises(CodecError, match="larger --step"):
        only_set(tmp_path / "a.npy", 1e-9)


@pytest.mark.parametrize(
    "wrong", [POINTS[1:], POINTS[:, ::-1], np.vstack([POINTS, POINTS[:1]]), POINTS + np.eye(400, 3)]
)
def test_the_check_takes_any_order_and_no_other_change(tmp_path, wrong):
    frame = write_ply(tmp_path / "a.ply", POINTS)
    checks.check_points(frame, write_ply(tmp_path / "b.ply", POINTS[::-1]))
    with pytest.raises(CodecError, match="differ"):
        checks.check_points(frame, write_ply(tmp_path / "b.ply", wrong))


def test_a_whole_file_must_keep_each_colour_with_its_point(tmp_path):
    red = np.arange(400).astype(np.uint8)
    original = write_ply(tmp_path / "a.ply", POINTS, {"red": red})
    reordered = write_ply(tmp_path / "b.ply", POINTS[::-1], {"red": red[::-1]})
    mixed = write_ply(tmp_path / "c.ply", POINTS[::-1], {"red": red})
    checks.check_file(original, reordered, any_order=True)
    checks.check_geometry(original, mixed)
    for decoded, any_order in (reordered, False), (mixed, True):
        with pytest.raises(CodecError):
            checks.check_file(original, decoded, any_order)
