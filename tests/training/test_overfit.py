import copy
from dataclasses import replace

import jax
import numpy as np
import pytest
from clouds import comb, surface
from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.configs import ablations, presets
from hybridinr_jax.fitting import gopc, samples
from hybridinr_jax.fitting.loop import mean_bits
from hybridinr_jax.fitting.rates import rates_at
from hybridinr_jax.kernels.program import WEIGHT_ONE, as_floats
from hybridinr_jax.models.hybrid import Hybrid, with_weights
from hybridinr_jax.models.smc import SMC, EntropyBottleneck, integers
from hybridinr_jax.signals import enhancement, model
from hybridinr_jax.signals.occupancy import octree
from hybridinr_jax.signals.occupancy.walk import TileCodec

DENSE = model.named("dense")
UNFAMILIAR = [octree.build(comb(60))]


def fitted(tiles, seconds=None, **settings):
    config = presets.get_config("default")
    config.overfit.update({"steps": 48, "steps_per_million": 0, "min_nodes": 0} | settings)
    return gopc.fit([tiles], config, [DENSE], seconds=seconds)[0]


def size(refiner, tiles):
    codec = TileCodec(refiner.model, refiner.enhancement)
    payloads = (codec.encode(tile.with_tail(tail)) for tile, tail in zip(tiles, refiner.tails, strict=True))
    return len(refiner.enhancement) + sum(map(len, payloads))


def test_overfitting_pays_and_changes_neither_the_ppn_nor_the_base_layer():
    before = copy.deepcopy(DENSE.program.tensors)
    refiner = fitted(UNFAMILIAR)
    assert size(refiner, UNFAMILIAR) < 0.7 * size(replace(refiner, enhancement=b""), UNFAMILIAR)
    assert all(np.array_equal(tensor, refiner.model.program.tensors[name]) for name, tensor in before.items())
    enhanced = enhancement.apply(DENSE, refiner.enhancement).tensors
    assert {name[:3] for name, tensor in before.items() if (tensor != enhanced[name]).any()} == {"dar"}


def test_the_same_settings_give_the_same_enhancement():
    assert fitted(UNFAMILIAR).enhancement == fitted(UNFAMILIAR).enhancement != b""


def test_an_enhancement_that_does_not_pay_is_left_out():
    assert fitted([octree.build(surface(12))]).enhancement == b""


def test_an_ablation_sends_it_all_the_same():
    assert ablations.get_config("no_smc").overfit.always_send
    assert fitted([octree.build(surface(12))], always_send=True).enhancement


def test_step_decay_takes_a_share_off_the_rate_down_to_its_floor():
    rates = rates_at(np.arange(6), total=5, rate=0.8, final_rate=0.15, decay=0.5)
    assert rates == pytest.approx([0.8, 0.4, 0.2, 0.15, 0.15, 0])


@pytest.mark.parametrize("rate", [float("nan"), 1e9])
def test_divergence_falls_back_to_the_base_layer(rate):
    assert fitted(UNFAMILIAR, rate=rate, final_rate=rate).enhancement == b""


def test_a_time_budget_stops_the_steps_and_keeps_what_they_won(monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr("hybridinr_jax.fitting.overfit.monotonic", lambda: next(ticks))
    monkeypatch.setattr("hybridinr_jax.fitting.gopc.monotonic", lambda: next(ticks))
    assert fitted(UNFAMILIAR, seconds=16, steps=10**7, max_steps=10**7, max_epochs=1e9).enhancement
    assert next(ticks) < 30


@pytest.mark.parametrize(("tile", "name"), [(surface(90), "dense"), (surface(60) * 37, "sparse")])
def test_the_model_is_chosen_by_cost(tile, name):
    config = ablations.ablate(presets.get_config("default"), "prior_only")
    assert gopc.fit([[octree.build(tile)]], config)[0].model.name == name


def test_small_frames_do_not_choose_the_model_for_a_large_one():
    tiles = [octree.build(surface(20, seed)) for seed in range(9)]
    tiles.insert(1, octree.build(surface(300) * 997))
    assert gopc.fit([tiles], presets.get_config("default"), seconds=0)[0].model.name == "sparse"


def test_the_float_network_spends_what_the_integer_program_does():
    tiles, inputs = [octree.build(surface(60) * 3 // 2)], DENSE.program.inputs
    batches = samples.draw(tiles, inputs, "parity", 1, 1024, np.random.default_rng(0))
    trial = samples.trial(tiles, DENSE, 1, 1024, np.random.default_rng(0))

    @jax.jit
    def bits(weights):
        network = with_weights(Hybrid(ConfigDict(DENSE.architecture), rngs=nnx.Rngs(0)), weights)
        return mean_bits(network, inputs, jax.tree.map(lambda a: a[0], batches))

    assert float(bits(as_floats(DENSE.program.tensors))) == pytest.approx(trial(DENSE.program)[0], rel=0.01)


def test_smc_shows_the_network_what_the_stream_will_hold():
    smc, change = SMC(1, 2.7), {"w": np.random.default_rng(0).normal(0, 0.05, (30, 8)).astype(np.float32)}
    whole = np.asarray(integers(smc.in_steps(change)["w"]), np.int32)
    stored = enhancement.Change.of(round(256 * float(smc.steps()[0])), whole)
    assert stored.step % enhancement.STEP_GRAIN == 0
    assert np.allclose(smc(change)["w"] * WEIGHT_ONE, stored.added_to(np.zeros((30, 8))), atol=1e-3)


@pytest.mark.parametrize(("log", "stored"), [(-50, 256), (4.4, 8160), (5, 8160), (1e9, 8160)])
def test_a_step_that_runs_away_stays_one_that_the_stream_can_hold(log, stored):
    smc = SMC(1, 1.0)
    smc.log_steps[...] += log
    assert round(256 * float(smc.steps()[0])) == stored


def test_the_bottleneck_predicts_the_coded_size():
    whole = np.random.default_rng(0).laplace(0, 1.5, 5000).round().astype(np.int32)
    change, bottleneck = enhancement.Change(256, np.full(4, -8), whole), EntropyBottleneck(1)  # logits of -1
    assert float(bottleneck([whole.astype(np.float32)])) / 8 == pytest.approx(
        len(enhancement.encode({"w": change})), abs=8
    )
