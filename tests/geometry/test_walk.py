from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clouds import ODD_SHAPES, same_set, surface, sweep

from hybridinr_jax.errors import CodecError
from hybridinr_jax.limits import MAX_TILE_POINTS
from hybridinr_jax.signals import model
from hybridinr_jax.signals.occupancy import octree
from hybridinr_jax.signals.occupancy.payload import Payload
from hybridinr_jax.signals.occupancy.walk import TileCodec


@pytest.fixture(scope="module", params=["dense", "sparse"])
def codec(request):
    return TileCodec(model.named(request.param))


@pytest.mark.parametrize("cells", ODD_SHAPES.values(), ids=ODD_SHAPES)
def test_odd_shapes_round_trip(codec, cells):
    tree = octree.build(cells)
    assert same_set(codec.decode(codec.encode(tree), tree.points), cells)


@pytest.mark.parametrize("seed", range(10))
def test_random_clouds_round_trip(codec, seed):
    rng = np.random.default_rng(seed)
    cells = (rng.random((rng.integers(1, 3000), 3)) ** 3 * 2.0 ** rng.integers(1, 33, 3)).astype(np.uint32)
    tree = octree.build(cells)
    assert same_set(codec.decode(codec.encode(tree, substreams=seed + 1), tree.points), cells)


def test_threads_do_not_change_the_bytes(codec):
    tree = octree.build(surface(420))
    payload = codec.encode(tree, substreams=4)
    with ThreadPoolExecutor(3) as pool:
        assert codec.encode(tree, 4, pool) == payload
        assert np.array_equal(codec.decode(payload, tree.points, pool), tree.cells())


@pytest.mark.parametrize("tail", [0, 2])
def test_the_bits_of_the_nodes_add_up_to_the_payload(tail):
    codec, tree = TileCodec(model.named("sparse-prior")), octree.build(sweep(4, 60))
    bits = codec.bits(tree.with_tail(tail))
    assert [len(own) for own in bits] == [len(level) for level in tree.levels]
    assert sum(own.sum() for own in bits) / 8 == pytest.approx(
        len(Payload.from_bytes(codec.encode(tree.with_tail(tail))).substreams[0]), abs=3
    )


@pytest.mark.parametrize(
    "payload", [b"", b"\x00", b"\x21", b"\x85", b"\x85\x01\xc1", b"\x85\x05\x93\x00\xc0\x91\x7f"]
)
def test_a_malformed_payload_is_refused(codec, payload):
    with pytest.raises(CodecError, match="damaged"):
        codec.decode(payload, 10)


def test_another_number_of_points_is_refused(codec):
    tree = octree.build(surface(20))
    for points in 0, tree.points - 1, tree.points + 1, MAX_TILE_POINTS + 1:
        with pytest.raises(CodecError, match="damaged"):
            codec.decode(codec.encode(tree), points)
