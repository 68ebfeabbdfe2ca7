"""The hash table against a dictionary, and every sparse convolution against a dense one."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hybridinr_jax.kernels import hashing, pallas_conv
from hybridinr_jax.kernels.pallas_conv import Target
from hybridinr_jax.kernels.sparse_conv import sparse_conv
from hybridinr_jax.signals.occupancy import octree
from hybridinr_jax.signals.occupancy.level import recorded_levels

SIDE, CELLS, INPUTS, OUTPUTS = 6, 90, 3, 5
CONVOLUTIONS = {
    "xla": sparse_conv,
    "pallas": pallas_conv.sparse_conv(Target.here()),
    "pallas as on a TPU": pallas_conv.sparse_conv(Target("tpu", interpret=True)),
}


def cube(seed, count=CELLS):
    return np.stack(
        np.unravel_index(np.random.default_rng(seed).permutation(SIDE**3)[:count], [SIDE] * 3), axis=1
    )


def by_dictionary(cells):
    rows, size = {tuple(cell): row for row, cell in enumerate(cells.tolist())}, hashing.bucket(len(cells))
    found = np.full((size, 27), size)
    for row, cell in enumerate(cells.astype(np.int64)):
        found[row] = [rows.get(tuple(other), size) for other in (cell + hashing.OFFSETS).tolist()]
    return found


@pytest.mark.parametrize(
    "cells",
    [
        np.zeros((0, 3), np.int32),
        np.zeros((1, 3), np.int32),
        np.int32(cube(0) - 3),
        np.int32(cube(1, SIDE**3)),
        np.int32(np.arange(256)[:, None] * [1, 0, 0]),
        np.int32(cube(2) << 20),
        np.int32([[2**31 - 1, 0, 0], [2**31 - 2, 0, 1], [-(2**31), 0, 0]]),
        np.uint32([[0, 5, 0], [0, 5, 2**32 - 1], [0, 2**31, 0], [0, 2**31 - 1, 0]]),
    ],
    ids=["none", "one", "negative", "full", "line", "lattice", "ends of int32", "ends of uint32"],
)
def test_the_kernel_map(cells):
    assert np.array_equal(hashing.kernel_map(cells), by_dictionary(cells))


def test_cells_that_would_be_cut_to_32_bits_are_refused():
    with pytest.raises(TypeError, match="int64"):
        hashing.kernel_map(np.zeros((1, 3), np.int64))


def test_the_walk_inherits_the_map_that_hashing_finds():
    for level, _ in recorded_levels(octree.build(3 * cube(0) // 2), (), "child"):
        assert np.array_equal(
            np.minimum(hashing.kernel_map(level.cells)[: level.count], level.count), level.neighbours
        )


def test_new_frames_compile_nothing():
    hashing.kernel_map(np.int32(cube(0, 10)))
    compiled = hashing.neighbours_of._cache_size()
    hashing.kernel_map(np.int32(cube(1, 200)))
    assert hashing.neighbours_of._cache_size() == compiled
    assert len({hashing.bucket(count) for count in range(0, 1 << 20, 99)}) == 10


def dense(features, weight, cells):
    grid = jnp.zeros((SIDE, SIDE, SIDE, INPUTS)).at[*cells.T].set(features)
    layout = "NXYZC", "XYZIO", "NXYZC"
    kernel = weight.reshape(3, 3, 3, INPUTS, OUTPUTS)
    return jax.lax.conv_general_dilated(grid[None], kernel, (1, 1, 1), "SAME", dimension_numbers=layout)[0][
        *cells.T
    ]


def both_ways(convolution):
    def run(features, weight, where, gradient):
        values, backward = jax.vjp(lambda *pair: convolution(*pair, where), features, weight)
        return values, *backward(gradient)

    return jax.jit(jax.vmap(run))


@pytest.fixture(scope="module")
def problem():
    """Two clouds with weights of their own. Whole numbers, so that every device is exact."""
    rng, shapes = np.random.default_rng(0), ((CELLS, INPUTS), (27, INPUTS, OUTPUTS), (CELLS, OUTPUTS))
    features, weight, gradient = (np.float32(rng.integers(-9, 10, (2, *shape))) for shape in shapes)
    cells = np.int32([cube(0), cube(1)])
    maps = jax.vmap(hashing.neighbours_of, (0, None))(cells, CELLS)
    return (features, weight, maps, gradient), both_ways(dense)(features, weight, cells, gradient)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_values_and_gradients_under_vmap(problem, name):
    arguments, expected = problem
    for ours, theirs in zip(both_ways(CONVOLUTIONS[name])(*arguments), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.01)


def test_both_kernels_lower(problem, absent):
    assert absent.kernels_in(both_ways(pallas_conv.sparse_conv(absent.target)), *problem[0]) == 2


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "accelerators.md").read_text()
    exec(page.split("```python")[1].split("```")[0], {})
