import numpy as np
import pytest
from clouds import ODD_SHAPES, same_set, sweep, tripod

from hybridinr_jax.signals.occupancy import context, octree
from hybridinr_jax.signals.occupancy.groups import GROUPS
from hybridinr_jax.signals.occupancy.level import recorded_levels, tree_of


def morton_key(cell):
    return sum((int(c) >> bit & 1) << 3 * bit + 2 - axis for bit in range(32) for axis, c in enumerate(cell))


@pytest.mark.parametrize("cells", ODD_SHAPES.values(), ids=ODD_SHAPES)
def test_an_octree_holds_the_distinct_cells_in_morton_order(cells):
    tree, keys = octree.build(cells), [morton_key(cell) for cell in cells]
    assert same_set(tree.cells(), cells)
    assert [morton_key(cell) for cell in tree.cells()] == sorted(set(keys))
    assert octree.morton_order(cells).tolist() == sorted(range(len(cells)), key=keys.__getitem__)
    assert octree.build(tree.cells()).points == tree.points == len(set(keys))


def test_context_shows_nothing_of_the_current_or_later_stages():
    tree, inputs = octree.build(sweep(8, 200) // 16), tuple(GROUPS.values())
    blind = tree_of(tree, inputs, "parity").root()
    for level, codes in recorded_levels(tree, inputs, "parity"):
        for stage, nodes in enumerate(level.stages):
            context.prepare(level, stage), context.prepare(blind, stage)
            seen = [context.describe(own, stage, nodes)[:, : len(nodes)] for own in (level, blind)]
            assert np.array_equal(*seen)
            blind.record(nodes, codes[nodes])
        blind = blind.next(blind.codes())


def test_a_scanner_is_found_where_it_stood():
    assert octree.build(sweep()).viewpoint == pytest.approx((12000, 12000, 2000), abs=60)
    assert octree.build(tripod()).viewpoint == pytest.approx((9000, -4000, 500), abs=900)


def test_no_scanner_is_found_in_noise_or_in_a_few_points():
    assert octree.build(np.random.default_rng(0).integers(4000, size=(20_000, 3))).viewpoint is None
    assert octree.build(sweep(2, 100)).viewpoint is None
