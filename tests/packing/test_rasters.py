"""Depth frames that were moved off the origin, and height maps."""

import numpy as np
import pytest
from clouds import APEX, depth_frame, same_set, surface, terrain_model

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing.frame import pack, unpack
from hybridinr_jax.packing.sensors import read_sensor
from hybridinr_jax.packing.sensors.camera import Camera, fit_camera
from hybridinr_jax.packing.sensors.heights import HeightMap
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.sensors.search import Fits, find_sensor
from hybridinr_jax.packing.tile import estimated_size
from hybridinr_jax.packing.types import Effort, Mode
from hybridinr_jax.packing.wire import Reader
from hybridinr_jax.signals.occupancy.octree import morton_order

GEOMETRY, QUICK = Mode(geometry_only=True), Effort(quick=True)


def through(cloud, mode):
    """The cloud as it comes back, its sensor, and its bytes."""
    packed = pack(cloud, mode, effort=QUICK)
    back = unpack(packed.preamble, [tile.decoded() for tile in packed.tiles], len(cloud))
    fit = packed.preamble.positions
    sensor = read_sensor(fit, cloud.positions.dtype) if fit else None
    return back, sensor, sum(len(part) for tile in packed.tiles for part in tile.parts)


@pytest.mark.parametrize(("axes", "sign"), [([0, 1, 2], 1), ([2, 0, 1], 1), ([0, 2, 1], -1)])
@pytest.mark.parametrize("focal", [150.0, 700.0], ids=["wide", "pixels of two steps"])
def test_a_camera_is_found_where_it_stood(axes, sign, focal):
    points = np.random.default_rng(0).permutation(sign * depth_frame(focal)[:, axes])
    camera = fit_camera(points, Rounding(points.dtype, 1.0))
    assert camera.apex == pytest.approx(sign * APEX[axes], abs=0.5 if focal < 500 else 2)
    assert abs(1 / camera.rows.pitch) == pytest.approx(focal, rel=0.003)


@pytest.mark.parametrize(("dtype", "unit"), [("f4", 1), ("u2", 1), ("f8", 1000)])
def test_a_moved_frame_comes_back_from_two_bits_a_point(dtype, unit):
    positions = (depth_frame() / unit).astype(dtype)
    back, sensor, size = through(Cloud(positions), Mode())
    assert isinstance(sensor, Camera) and 8 * size < 2 * len(positions)
    assert back.positions.tobytes() == positions.tobytes()


@pytest.mark.parametrize("sort", [morton_order, lambda cells: np.lexsort(cells.T)])
def test_a_frame_sorted_by_position_costs_no_more_than_its_set(sort):
    positions = depth_frame().astype("f4")
    positions = positions[sort(positions.astype("u4"))]
    back, _, bare = through(Cloud(positions), GEOMETRY)
    assert same_set(back.positions, positions)
    assert through(Cloud(positions), Mode())[2] == bare
    # With a row twice, the labels tell which came first.
    for rows in np.arange(len(positions)), np.arange(len(positions)).clip(1):
        cloud = Cloud(positions[rows], {"label": np.arange(len(rows), dtype="u2")})
        back, _, size = through(cloud, Mode())
        assert size < bare + 2.1 * len(rows)
        assert np.array_equal(back.positions, cloud.positions)
        assert np.array_equal(back.attributes["label"], cloud.attributes["label"])


def test_a_sort_that_does_not_exist_is_refused():
    packed = pack(Cloud(depth_frame()), Mode(), effort=QUICK)
    (tile,) = packed.tiles
    source = Reader(tile.parts.positions)
    source.blob()
    rest = source.remaining()
    forged = tile.parts.positions[: -len(rest)] + bytes([13]) + rest[1:]
    with pytest.raises(CodecError, match="damaged"):
        unpack(packed.preamble, [(None, tile.parts._replace(positions=forged))], tile.rows)


@pytest.mark.parametrize("pitch", [1, 7.3], ids=["voxels", "an even lattice"])
def test_no_camera_is_found_where_the_pitch_does_not_grow(pitch):
    points = np.rint(surface(120) * [pitch, pitch, 1])
    assert fit_camera(points, Rounding(points.dtype, 1.0)) is None


@pytest.mark.parametrize("axes", [[0, 1, 2], [1, 2, 0]])
@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_a_height_map_is_smaller_than_its_octree(axes, dtype):
    positions = np.random.default_rng(0).permutation(terrain_model()[:, axes]).astype(dtype)
    back, sensor, size = through(Cloud(positions), GEOMETRY)
    assert isinstance(sensor, HeightMap) and sensor.axes[2] == axes.index(2)
    assert same_set(back.positions, positions)
    (tile,) = pack(Cloud(positions), GEOMETRY, effort=QUICK, sensor_of=lambda *_: None).tiles
    assert size < estimated_size(tile)


def test_a_height_map_keeps_its_holes_its_odd_rows_and_its_order():
    positions = terrain_model()[::-1] * 0.25
    positions[5:99:7, 2], positions[200], positions[300] = np.nan, -0.0, positions[301]
    back, sensor, _ = through(Cloud(positions), Mode())
    assert isinstance(sensor, HeightMap) and back.positions.tobytes() == positions.tobytes()


def test_a_gentle_slope_of_voxels_stays_an_octree():
    assert find_sensor(surface(90), GEOMETRY, QUICK) is None


@pytest.mark.parametrize("first", [terrain_model(), depth_frame() - APEX], ids=["height map", "camera"])
def test_a_sensor_that_would_fit_anything_is_not_kept_for_the_next_frame(first):
    fits, voxels = Fits(), surface(60).astype(float)
    found = [fits.choose(fits.next_turn(), frame, GEOMETRY, QUICK) for frame in (first, voxels, first)]
    assert found[0] is found[2] is not None and found[1] is None
