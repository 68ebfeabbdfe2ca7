"""The paper's networks, from Flax modules to bytes."""

import jax
import numpy as np
import pytest
from flax import nnx

from hybridinr_jax.configs import dar, paper, ppn, presets
from hybridinr_jax.errors import CodecError
from hybridinr_jax.fitting import crops, overfit, tasks, variants
from hybridinr_jax.fitting.trial import Trial
from hybridinr_jax.kernels.hashing import neighbours_in_patches
from hybridinr_jax.kernels.known_answer import Definition
from hybridinr_jax.kernels.program import LOGIT_ONE, Conv, as_floats
from hybridinr_jax.models.float_ops import FloatOps
from hybridinr_jax.models.hybrid import Hybrid, with_weights
from hybridinr_jax.pretraining import runs
from hybridinr_jax.signals import enhancement
from hybridinr_jax.signals.model import Model, named, refined
from hybridinr_jax.signals.occupancy import octree
from hybridinr_jax.signals.occupancy.groups import GROUPS
from hybridinr_jax.signals.occupancy.level import recorded_levels
from hybridinr_jax.signals.occupancy.walk import TileCodec


def ball(radius, squash=1.0):
    """A shell one voxel thick."""
    grid = np.indices([2 * radius + 3] * 3).reshape(3, -1).T
    distance = np.linalg.norm((grid - radius - 1) * [1, 1, squash], axis=1)
    return octree.build(grid[abs(distance - radius) < 0.5])


def crop_of(tree, size, batches=1, inputs=(GROUPS["siblings"],), mapped=True):
    return crops.draw([tree], inputs, "child", batches, size, np.random.default_rng(0), mapped)


@pytest.fixture(scope="module")
def model():
    return named("paper")


def test_the_shipped_model_is_the_one_in_the_config(model):
    assert model.architecture == runs.plain(paper.architecture())
    sparse = [op for op in model.program.ops if isinstance(op, Conv) and op.taps == 27]
    assert len(sparse) == 5 * (8 + 8)  # five in a FEM, and a FEM for each stage of each network


def test_the_literal_variant_has_the_settings_of_table_7():
    settings = presets.from_file("configs/paper.py:paper-literal")
    assert (settings.gopc, settings.overfit.rate, settings.overfit.final_rate) == (32, 0.01, 0.0004)
    gopc = [octree.Octree((np.zeros(paper.HALF_A_FRAME, np.uint8),), 1)] * 32
    assert tasks.steps_for(gopc, settings.overfit) == 26 * 32
    prior, base = ppn.get_config("paper-literal"), dar.get_config("paper-literal")
    assert (base.rounds, base.rate, base.final_rate) == (25, 0.008, 0.0004)
    assert prior.architecture.dar is None and base.prior == f"runs/{prior.name}"
    with pytest.raises(CodecError, match="paper or paper-literal"):
        paper.get_config("papyrus")


def test_the_float_network_gives_the_integer_logits(model):
    """So training sees what coding will, and no stage sees a bit before it is coded."""
    batch, placed = (
        crop_of(ball(8), 256, 1, model.program.inputs, mapped).take(0) for mapped in (True, False)
    )

    @jax.jit
    def logits(weights):
        network = with_weights(Hybrid(paper.architecture(), rngs=nnx.Rngs(0)), weights)
        return network(FloatOps(placed, model.program.inputs, rounding=True))

    class Listener(list):
        def code(self, logits, codes, child):
            self.append(logits)

    Definition(model.program).code(batch.context.T, batch.neighbours, batch.codes, heard := Listener())
    assert np.array_equal(LOGIT_ONE * np.array(logits(as_floats(model.program.tensors)))[..., 0], heard)


@pytest.mark.parametrize(
    "cells",
    [[[0, 0, 0]], [[0, 0, 0], [2**32 - 1] * 3], np.indices((8, 8, 8)).reshape(3, -1).T, ball(30).cells()],
    ids=["one point", "far apart", "full cube", "ball"],
)
def test_round_trips(model, cells):
    tree, codec = octree.build(np.array(cells, np.uint32)), TileCodec(model, backend="cpu")
    assert np.array_equal(codec.decode(codec.encode(tree), tree.points), tree.cells())


def test_pretraining_has_taught_it_surfaces(model):
    tree = ball(30)
    assert 8 * len(TileCodec(model, backend="cpu").encode(tree)) < 1.2 * tree.points


def test_xla_writes_the_same_bytes(model):
    tree = ball(7)
    assert TileCodec(model, backend="xla").encode(tree) == TileCodec(model, backend="cpu").encode(tree)


@pytest.mark.parametrize("size", [256, crops.SPLIT_FROM])
def test_crops_have_symmetric_maps_and_score_only_whole_neighbourhoods(size):
    tree = octree.build(np.indices((128, 128, 1)).reshape(3, -1).T)
    sample = crop_of(tree, size, batches=4)
    assert sample.weights.mean() == pytest.approx(1)
    on_edges = sum(
        ((level.neighbours < level.count).sum(axis=1) < 9).sum()
        for level, _ in recorded_levels(tree, (), "child")
    )
    for taps, weights in zip(sample.neighbours, sample.weights, strict=True):
        node, tap = np.nonzero(taps < size)
        assert np.array_equal(taps[taps[node, tap], 26 - tap], node)
        assert (weights == 0).any() and (weights > 0).mean() > 0.5
        assert ((taps < size).sum(axis=1)[weights > 0] < 9).sum() <= on_edges


@pytest.mark.parametrize("size", [256, crops.SPLIT_FROM])
def test_a_device_builds_the_same_maps_from_the_places(size):
    """The crops span scales, and overlap."""
    placed, mapped = (crop_of(ball(9), size, batches=5, mapped=mapped).neighbours for mapped in (False, True))
    assert np.array_equal(jax.vmap(neighbours_in_patches)(placed), mapped)


def test_a_crop_holds_a_small_cloud_whole():
    tree = ball(4)
    sample = crop_of(tree, 256)
    assert np.array_equal(sample.codes[0][sample.weights[0] > 0], np.concatenate(tree.levels))


def test_gopcs_overfit_together_as_they_do_alone():
    config = paper.get_config()
    small = {"family": "paper.one_fem", "schedule": "child", "dar": {"width": 4}}
    start = variants.variant(Model("small", small, named("paper").program), "scratch", 0)
    config.overfit.update(steps=64, batch=256, optimiser="adam", rate=0.02, min_nodes=0, max_epochs=1e3)
    gopcs = [[ball(12)], [ball(14, squash=3)]]
    work = [tasks.task_for(gopc, start.program.inputs, "child", config) for gopc in gopcs]
    work = [tasks.Task(task.batches, 10**6, task.steps, task.rate) for task in work]

    def bits(gopc, changes):
        assert changes.keys() == refined(start.program.tensors).keys()
        program = enhancement.apply(start, enhancement.encode(changes))
        return Trial.of(gopc, start, 0).bits(program).mean()

    def run(own):
        return overfit.overfit(start.architecture, start.program.tensors, own, config.overfit)

    for gopc, task, together in zip(gopcs, work, run(work), strict=True):
        before, (alone,) = Trial.of(gopc, start, 0).bits(start.program).mean(), run([task])
        assert bits(gopc, together) == pytest.approx(bits(gopc, alone), rel=0.03)
        assert bits(gopc, together) < 0.9 * before
