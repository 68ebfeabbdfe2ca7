"""No small change of a cloud or of a switch makes a stream much larger."""

import lzma

import numpy as np
import pytest
from packing import clouds

import hybridinr_jax as hpc
from hybridinr_jax.packing import rows

PRESETS = pytest.mark.parametrize("preset", ["fast", "default"])


def size(cloud, preset, **switches):
    """The bytes of a verified stream, but for its records, which name the switches."""
    data = hpc.compress(cloud, preset=preset, time_budget=0, **switches)
    return len(data) - hpc.info(data).parts.container


def in_scan_lines(heights):
    x, y = np.indices(heights.shape).reshape(2, -1)
    return np.column_stack([x, y, heights.ravel()])


@PRESETS
@pytest.mark.parametrize("stray", [-9999, -1, 1e9])
def test_a_stray_point_costs_a_few_bytes(preset, stray):
    cells = clouds.shell(24).astype("f4")
    assert size(np.insert(cells, 999, stray, axis=0), preset) < size(cells, preset) + 64


@PRESETS
@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_a_regular_grid_is_no_larger_than_with_xz(preset, dtype):
    axis = np.linspace(-5, 5, 81)
    ripple = in_scan_lines(np.sin(np.add.outer(axis**2, axis**2))) * (1e7, 1e7, 1e8)
    points = ripple.astype(dtype)
    assert len(hpc.compress(points, preset=preset, time_budget=0)) <= len(lzma.compress(points.tobytes()))


def switch_examples():
    painted, random = clouds.painted(10), np.random.default_rng(0)
    return {
        "survey": hpc.Cloud(clouds.slanted(3000).positions),
        "track": hpc.Cloud(np.cumsum(np.cumsum(random.integers(-1, 2, (3000, 3)), axis=0), axis=0) + 2**20),
        "sorted voxels": painted,
        "shuffled voxels": rows.take(painted, random.permutation(len(painted))),
    }


@PRESETS
@pytest.mark.parametrize("name", switch_examples())
def test_discarding_never_costs_bytes(preset, name):
    cloud = switch_examples()[name]
    kept = size(cloud, preset)
    assert size(cloud, preset, any_order=True) <= kept and size(cloud, preset, geometry_only=True) <= kept
