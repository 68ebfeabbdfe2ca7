"""Packing finds the structure that a cloud has."""

import lzma
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from packing import clouds
from packing.clouds import bits_a_point

from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing import rows, space
from hybridinr_jax.packing.frame import pack
from hybridinr_jax.packing.types import Mode
from hybridinr_jax.signals.occupancy.octree import morton_order

GEOMETRY = Mode(geometry_only=True)


def bits(cloud, mode=Mode()):  # noqa: B008
    return bits_a_point(pack(cloud if isinstance(cloud, Cloud) else Cloud(cloud), mode))


def test_bare_voxels_cost_three_bytes_besides_their_octree():
    packed = pack(Cloud(clouds.shell().astype("f4")), GEOMETRY)
    assert (len(packed.preamble.header), any(packed.tiles[0].parts)) == (3, False)


@pytest.mark.parametrize("axes", list(permutations(range(3))))
@pytest.mark.parametrize(
    "sort", [morton_order, lambda cells: np.lexsort(cells.T)], ids=["morton", "lexicographic"]
)
@pytest.mark.parametrize("every", [1, 11], ids=["dense", "sparse"])
def test_a_common_sort_is_free(axes, sort, every):
    cells = clouds.shell(12)[::every]
    cloud = Cloud(cells[sort(cells[:, axes].astype("u4"))].astype("f4"))
    (tile,), (bare,) = pack(cloud, Mode()).tiles, pack(cloud, GEOMETRY).tiles
    assert np.array_equal(tile.octree.cells(), bare.octree.cells())
    assert sum(map(len, tile.parts)) <= 2


def test_a_random_order_costs_about_its_entropy():
    cells = np.random.default_rng(0).permutation(clouds.shell(20))
    entropy = np.log2(np.arange(1, len(cells) + 1)).mean()
    assert entropy < bits(cells) - bits(cells, GEOMETRY) < entropy * 1.12


@pytest.mark.parametrize(
    "stored",
    [
        lambda cells: cells * 257 - 100_000,
        lambda cells: np.round(cells / 1000 + 4320978.613, 3),
        lambda cells: cells * 0.01 + 4320978.613,
        lambda cells: (cells / 1000).astype("f4"),
        lambda cells: (cells / 1000).astype("f4").astype("f8"),
        lambda cells: cells.astype("f4") * np.float32(0.0061371) - np.float32(1.494),
        lambda cells: np.r_[cells, [[1e30, -1e30, 0.5]]],
    ],
    ids=["integers", "decimals", "las scale", "float32", "float32 as float64", "any step", "a far point"],
)
def test_the_grid_is_found(stored):
    cells = clouds.shell(30)
    assert bits(stored(cells), GEOMETRY) < bits(cells, GEOMETRY) + 0.3


def test_doubles_that_were_float32_cost_no_more_even_when_shifted():
    single = clouds.scattered(3000, "f4")
    assert bits(single.astype("f8")) < bits(single) + 0.5
    assert bits(single + np.array([4320000.0, 512300.0, 0.0])) < bits(single) + 1


def test_rows_that_repeat_are_paid_for_once():
    once = clouds.scattered(2000)
    assert 2 * bits(np.tile(once, (2, 1))) < 1.01 * bits(once)


def test_a_beam_without_returns_does_not_hide_the_rays():
    x, y, _ = (np.array(axis) for axis in clouds.sweep(2048).positions.T)
    x[::4] = y[::4] = 0
    lengths, found = np.hypot(x, y, dtype="f8"), space.distances([x, y])[:-1]
    assert np.allclose(found / found.max(), lengths / lengths.max(), rtol=1e-5, atol=0)


def test_any_order_restores_the_order_of_scanning():
    cloud = clouds.survey(3000)
    cloud = replace(
        cloud, attributes={name: cloud.attributes[name] for name in ("gps_time", "scanner_channel")}
    )
    shuffled = rows.take(cloud, np.random.default_rng(0).permutation(len(cloud)))
    assert bits(shuffled, Mode(any_order=True)) < 1.01 * bits(cloud)


@pytest.mark.parametrize(
    "cloud", [clouds.painted(30), clouds.sweep(8000), clouds.survey(8000)], ids=["painted", "sweep", "survey"]
)
def test_scans_are_smaller_than_with_xz(cloud):
    records = np.rec.fromarrays([*cloud.positions.T, *cloud.attributes.values()])
    assert bits(cloud) < 0.85 * 8 * len(lzma.compress(records.tobytes())) / len(cloud)
