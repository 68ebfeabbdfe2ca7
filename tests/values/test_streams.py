"""Whole streams in which the value networks code some columns."""

import numpy as np
import pytest
from packing import instruments
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.configs import presets
from hybridinr_jax.fitting import gopc
from hybridinr_jax.jobs import coding, journal
from hybridinr_jax.jobs.recipe import Recipe
from hybridinr_jax.signals import codecs, model
from hybridinr_jax.signals.values.table import Search, Surroundings, Values

COLOURS = "red", "green", "blue"


def unfitted(hope=0.0):
    config = presets.get_config("default")
    config.overfit.max_steps = 0
    config.columns.hope = hope
    config.columns.overfit.update(max_steps=0, min_nodes=0)
    return config


def painted(side=80, seed=0):
    """Voxels, and their colours: shades that the three channels share, with a little noise."""
    positions, rng = samples.terrain(side, seed), np.random.default_rng(seed)
    shade = 120 + 60 * np.sin(positions[:, 0] / 5) * np.cos(positions[:, 1] / 7) + rng.normal(0, 2, side**2)
    return positions, np.stack([shade + tint + rng.normal(0, 0.5, side**2) for tint in (30, 0, -20)]).astype(
        "u1"
    )


def as_cloud(kind):
    positions, colours = painted()
    if kind == "packed":
        return hpc.Cloud(
            positions, {"rgb": (colours.T.astype("u4") @ np.uint32([1 << 16, 1 << 8, 1])).view("f4")}
        )
    if kind == "shuffled":
        rows = np.random.default_rng(0).permutation(len(positions))
        positions, colours = positions[rows], colours[:, rows]
    if kind == "scattered":
        positions = positions + np.random.default_rng(0).random(positions.shape)
    scale = {"16 bits": np.uint16(257), "floats": np.float32(1 / 255)}.get(kind, np.uint8(1))
    return hpc.Cloud(positions, dict(zip(COLOURS, colours * scale, strict=True)))


def assert_same(cloud, back):
    assert cloud.positions.tobytes() == back.positions.tobytes()
    assert {n: c.tobytes() for n, c in cloud.attributes.items()} == {
        n: c.tobytes() for n, c in back.attributes.items()
    }


@pytest.mark.parametrize("kind", ["8 bits", "16 bits", "floats", "packed", "shuffled", "scattered"])
def test_colour_goes_to_the_networks_in_any_form(kind):
    data = hpc.compress(cloud := as_cloud(kind), config=unfitted(hope=1.0))
    assert_same(cloud, *hpc.decompress(data))
    parts = hpc.info(data).parts
    assert parts.attributes < 2000 < parts.values


def test_the_base_layer_alone_beats_the_quick_method_on_colour():
    cloud = as_cloud("8 bits")
    ours, quick = (
        hpc.info(hpc.compress(cloud, time_budget=0, preset=name)).parts for name in ("default", "fast")
    )
    assert 0 < ours.values + ours.attributes < quick.attributes
    assert not quick.values


def test_a_palette_stays_with_the_other_methods():
    positions, rng = samples.terrain(80), np.random.default_rng(0)
    colours = rng.integers(0, 256, (3, 4), np.uint8)[:, rng.integers(0, 4, len(positions))]
    data = hpc.compress(hpc.Cloud(positions, dict(zip(COLOURS, colours, strict=True))), config=unfitted())
    assert hpc.info(data).parts.values == 0


@pytest.mark.parametrize("switch", [{}, {"any_order": True}, {"geometry_only": True}])
def test_a_sweep_gives_its_ranges_to_the_networks(switch):
    points = instruments.sweep(16)[0].reshape(-1, 3)
    cloud = hpc.Cloud(points, {"intensity": np.random.default_rng(0).poisson(30, len(points)).astype("u1")})
    data = hpc.compress(cloud, config=unfitted(hope=1.0), **switch)
    assert hpc.info(data).parts.values > 1000
    assert {tuple(row) for row in hpc.decompress(data)[0].positions} == {tuple(row) for row in points}


def test_numbers_of_any_width_come_back():
    positions, rng = samples.terrain(70), np.random.default_rng(0)
    wide = {
        f"{name}": rng.integers(-top, top, len(positions)) for name, top in (("a", 2**40), ("b", 2**63 - 1))
    }
    cloud = hpc.Cloud(
        positions, wide | {f"n{axis}": rng.normal(size=len(positions)).astype("f4") for axis in "xyz"}
    )
    data = hpc.compress(cloud, config=unfitted(hope=1.0))
    assert_same(cloud, *hpc.decompress(data))
    assert hpc.info(data).parts.values


def test_a_result_is_remembered_with_its_values(tmp_path, monkeypatch):
    cloud, config = as_cloud("8 bits"), unfitted()
    remember = journal.remember

    def interrupted(*arguments):
        remember(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(journal, "remember", interrupted)
        hpc.save(cloud, tmp_path / "a.hpc", config=config)
    monkeypatch.setattr(coding, "fit", None)
    info = hpc.save(cloud, tmp_path / "a.hpc", config=config)
    assert info.resumed == 1
    assert info.parts.values


def test_gopcs_that_are_overfitted_together_each_gain():
    def gopc_of(seed):
        positions, colours = painted(100, seed)
        cells = (positions - positions.min(axis=0)).T.astype("u2")
        return [Values(Surroundings(Search.VOXELS, cells, cells[:0], chained=True), colours)]

    config, gopcs, base = presets.get_config("default"), [gopc_of(0), gopc_of(1)], model.named("colour")
    config.overfit.update(steps=64, steps_per_million=0, min_nodes=0, batch=256, vmap=True, optimiser="adam")
    config.overfit.always_send = True
    for (values,), refiner in zip(gopcs, gopc.fit(gopcs, config, [base]), strict=True):
        assert len(codecs.codec(base, refiner.enhancement).encode(values)) < len(
            codecs.codec(base).encode(values)
        )


def test_a_forecast_counts_on_overfitting_only_where_there_will_be_some():
    positions, colours = painted(150)
    cells = (positions - positions.min(axis=0)).T.astype("u2")
    values = Values(Surroundings(Search.VOXELS, cells, cells[:0], chained=True), colours)

    def forecast(share, time_budget=None):
        recipe = Recipe(presets.get_config("default"), None, time_budget, {})
        return recipe.effort.network_bytes(values, np.arange(4096), share)

    assert forecast(0.9) < forecast(0.05) == forecast(0.9, time_budget=0)
