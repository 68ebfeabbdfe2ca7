import numpy as np
import pytest
from clouds import ODD_SHAPES, frame_of_beams, lattice, same_set, surface, sweep
from reference import geometry
from reference.model import read_model

import hybridinr_jax as hpc
from hybridinr_jax.configs import presets
from hybridinr_jax.errors import CodecError
from hybridinr_jax.fitting import tails
from hybridinr_jax.signals import model
from hybridinr_jax.signals.occupancy import octree, tail
from hybridinr_jax.signals.occupancy.payload import Payload
from hybridinr_jax.signals.occupancy.walk import TileCodec

SPARSE = model.named("sparse-prior")


def noisy(cells, bits):
    return cells << bits | np.random.default_rng(0).integers(1 << bits, size=cells.shape, dtype=np.uint32)


def tail_for(tree, preset):
    return tails.cut(tree, SPARSE, presets.get_config(preset).tail).tail


def last_scale_bits(cells):
    tree = octree.build(cells)
    return tail.bits(tree.without(1).cells(), tree.levels[-1]) / len(tree.levels[-1])


@pytest.mark.parametrize("by_planes", [0, 0xDB6DB6DB], ids=["counters", "mostly planes"])
@pytest.mark.parametrize("cells", ODD_SHAPES.values(), ids=ODD_SHAPES)
def test_a_tail_of_any_length_round_trips(cells, by_planes):
    codec, tree = TileCodec(SPARSE), octree.build(cells)
    for scales in {len(tree.levels) // 2, len(tree.levels) - 1}:
        assert same_set(
            codec.decode(codec.encode(tree.with_tail(octree.Tail(scales, by_planes)), 2), tree.points), cells
        )


def test_noise_takes_three_bits_a_point_and_a_lattice_far_fewer():
    assert last_scale_bits(noisy(surface(200), 6)) == pytest.approx(3, abs=0.03)
    assert last_scale_bits(lattice(200)) < 1.5


@pytest.mark.parametrize(
    ("cells", "scales"),
    [(surface(100), [0]), (noisy(surface(100), 9), [7, 8, 9]), (noisy(surface(30), 9), [0])],
    ids=["dense", "noisy", "too few points"],
)
def test_the_tail_takes_the_scales_that_hold_only_noise(cells, scales):
    assert tail_for(octree.build(cells), "default") in scales


@pytest.mark.parametrize("preset", ["fast", "default"])
def test_planes_are_chosen_where_they_save_bytes_and_not_for_a_scan(preset):
    settings, codec = presets.get_config(preset).tail, TileCodec(SPARSE)
    tree = tails.cut(octree.build(frame_of_beams()), SPARSE, settings)
    others = (codec.encode(tree.with_tail(octree.Tail(scales, 0))) for scales in range(6))
    assert len(codec.encode(tree)) < 0.85 * min(map(len, others))
    for cells in sweep(), noisy(surface(100), 6):
        assert not tails.cut(octree.build(cells), SPARSE, settings).by_planes


@pytest.mark.parametrize("cells", [frame_of_beams(1500), *map(ODD_SHAPES.get, ["wide noise", "duplicates"])])
def test_the_plain_decoder_reads_planes(cells):
    tree = octree.build(cells)
    data = TileCodec(SPARSE).encode(tree.with_tail(octree.Tail(len(tree.levels) - 1, 2**32 - 3)))
    assert np.array_equal(geometry.decode(data, read_model(SPARSE.to_bytes())), tree.cells())


def test_only_fast_gives_up_scales_that_the_networks_can_predict():
    tree = octree.build(sweep())
    fast, default = tail_for(tree, "fast"), tail_for(tree, "default")
    assert default == 0 < fast


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_lattice_of_floats_keeps_its_low_bits_in_the_octree(dtype):
    on, off = (
        hpc.compress((cells * 0.123456789e-3 + 40).astype(dtype), geometry_only=True, time_budget=0)
        for cells in (lattice(120, 1777), noisy(surface(120), 11))
    )
    assert len(on) < 0.7 * len(off)


_rng = np.random.default_rng(0)
_STEPS = np.arange(5000)[:, None]
AWKWARD = {
    "pole": _STEPS * [0, 0, 41],
    "beam": _STEPS * [41, 0, 0],
    "floor": _rng.integers(0, 2**14, (5000, 3)) * [1, 1, 0],
    "stray": np.vstack([sweep(), [2**24 - 1] * 3]),
    "wide": _rng.integers(0, 2**32, (5000, 3)),
    "few heights": np.column_stack([_rng.random((9000, 2)), _rng.random(900).repeat(10)]).astype("f4"),
}


@pytest.mark.parametrize("points", AWKWARD.values(), ids=AWKWARD)
def test_awkward_sparse_clouds_come_back(points):
    (cloud,) = hpc.decompress(hpc.compress(points, geometry_only=True, time_budget=0))
    assert same_set(cloud.positions, points)


@pytest.mark.parametrize(
    ("depth", "scales", "by_planes"), [(5, -1, 0), (5, 5, 0), (33, 5, 0), (5, 2, 4), (5, 2, -1)]
)
def test_a_tail_out_of_range_is_refused(depth, scales, by_planes):
    with pytest.raises(CodecError, match="damaged"):
        TileCodec(SPARSE).decode(Payload(depth, scales, None, [b"abc"], by_planes).to_bytes(), 10)
