"""Whatever is packed comes back, bit for bit, or with only the loss that was asked for."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from packing import clouds
from packing.clouds import contents, decoded_tiles, unpacked

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing import rows
from hybridinr_jax.packing.discarding import matches
from hybridinr_jax.packing.frame import pack, unpack, unpack_box
from hybridinr_jax.packing.preamble import TYPES
from hybridinr_jax.packing.types import Effort, Mode

EXAMPLES = clouds.examples()
GEOMETRY, ANY_ORDER = Mode(geometry_only=True), Mode(any_order=True)


def sorted_rows(cloud):
    columns = [*cloud.positions.T, *cloud.attributes.values()]
    return sorted(b"".join(c[row : row + 1].tobytes() for c in columns) for row in range(len(cloud)))


def finite_positions(cloud):
    return sorted(tuple(row) for row in cloud.positions.tolist() if np.isfinite(np.array(row, float)).all())


def assert_every_mode_keeps_its_promise(cloud):
    whole, reordered, bare = (unpacked(pack(cloud, mode)) for mode in (Mode(), ANY_ORDER, GEOMETRY))
    assert (
        contents(whole)
        == contents(unpacked(pack(cloud, Mode(), effort=Effort(quick=True))))
        == contents(cloud)
    )
    assert (whole.layout, repr(whole.scale), repr(whole.offset)) == (
        cloud.layout,
        repr(cloud.scale),
        repr(cloud.offset),
    )
    assert sorted_rows(reordered) == sorted_rows(cloud)
    assert not cloud.layout.pinned or contents(reordered) == contents(cloud)
    assert finite_positions(bare) == sorted(set(finite_positions(cloud)))
    assert (len(bare), bare.attributes, bare.positions.dtype) == (
        len(finite_positions(bare)),
        {},
        cloud.positions.dtype,
    )
    assert (
        matches(cloud, whole, Mode())
        and matches(cloud, reordered, ANY_ORDER)
        and matches(cloud, bare, GEOMETRY)
    )


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(rows, "MAX_TILE_POINTS", 150)


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name):
    assert_every_mode_keeps_its_promise(EXAMPLES[name])


@pytest.mark.parametrize("name", ["shuffled voxels", "survey", "odd narrow doubles", "saved twice"])
def test_examples_in_several_tiles(name, small_tiles):
    assert max(tile.rows for tile in pack(EXAMPLES[name], Mode()).tiles) <= 150
    assert_every_mode_keeps_its_promise(EXAMPLES[name])


def random_column(random, dtype, shape):
    """Random bits, a grid, a walk or a few values, sometimes with strays of random bits."""
    noise = random.integers(0, 256, (*shape, dtype.itemsize), "u1").view(dtype)[..., 0]
    whole = random.integers(-3, 2 ** random.integers(1, 40), shape)
    step = random.choice([1, 1, 3, 0.001, 2.0**-20, 1e-300, 1e25, random.random()])
    with np.errstate(all="ignore"):
        kinds = noise, whole * step, np.cumsum(whole % 5, axis=0) * step + 1e6, whole % 3, np.abs(whole) % 9
        values = kinds[random.integers(len(kinds))].astype(dtype)
    values = np.where(random.random(shape) < random.choice([0, 0, 0.02]), noise, values)
    return values.view("u1") > 0 if dtype.kind == "b" else values


@pytest.mark.parametrize("seed", range(44))
def test_random_clouds_of_every_type(seed):
    random = np.random.default_rng(seed)
    count = random.choice([1, 2, 15, 16, 70, 600])
    positions = random_column(random, TYPES[seed % 11], (count, 3))
    names = ["time", "rgb", "ring"][: seed % 4]
    attributes = {name: random_column(random, TYPES[random.integers(12)], (count,)) for name in names}
    assert_every_mode_keeps_its_promise(Cloud(positions, attributes))


def test_views_of_a_file_need_not_be_aligned_or_writable():
    cloud = clouds.painted(4)
    record = np.dtype([("red", "u1"), ("position", "f4", 3), ("time", "f8")])
    table = np.zeros(len(cloud), record)
    table["position"], table["red"], table["time"] = (
        cloud.positions,
        cloud.attributes["red"],
        range(len(cloud)),
    )
    table = np.frombuffer(table.tobytes(), record)
    assert_every_mode_keeps_its_promise(
        Cloud(table["position"], {name: table[name] for name in ("red", "time")})
    )


def test_more_copies_of_one_point_than_a_tile_holds(small_tiles):
    positions = np.r_[np.full((400, 3), 2.5), [[2.5, 2.5, 3.0]]]
    assert_every_mode_keeps_its_promise(Cloud(positions, {"id": np.arange(401)}))


def test_a_pool_changes_nothing(small_tiles):
    cloud = EXAMPLES["survey"]
    with ThreadPoolExecutor(2) as pool:
        packed = pack(cloud, Mode(), pool)
        assert contents(unpack(packed.preamble, decoded_tiles(packed), len(cloud), pool)) == contents(cloud)
    assert [tile.parts for tile in packed.tiles] == [tile.parts for tile in pack(cloud, Mode()).tiles]


@pytest.mark.parametrize("name", ["survey", "odd narrow doubles"])
def test_a_box_needs_only_the_tiles_that_meet_it(name, small_tiles):
    cloud = EXAMPLES[name]
    packed = pack(cloud, Mode())
    with np.errstate(all="ignore"):
        real = cloud.positions * np.array(cloud.scale) + cloud.offset
        low, high = np.sort(real, axis=0)[[len(real) // 20, len(real) * 9 // 10]]
        high[0] = np.sort(real[:, 0])[len(real) // 4]
        inside = ((real >= low) & (real <= high)).all(axis=1)
    meeting = [t for t in packed.tiles if t.box and (t.box[0] <= high).all() and (t.box[1] >= low).all()]
    found = unpack_box(
        packed.preamble, decoded_tiles(replace(packed, tiles=meeting)), (tuple(low), tuple(high))
    )
    assert inside.any() and len(meeting) < len(packed.tiles)
    assert contents(found) == contents(rows.take(cloud, inside))


@pytest.mark.parametrize(
    ("name", "step"), [("sweep", 0.02), ("millimetres", 0.5), ("survey", 0.25), ("odd doubles", 8)]
)
def test_a_step_moves_each_point_to_its_nearest_multiple(name, step):
    cloud = EXAMPLES[name]
    packed = pack(cloud, Mode(step=step))
    moved = unpacked(packed)
    with np.errstate(all="ignore"):
        before, after = (c.positions * np.array(c.scale) + c.offset for c in (cloud, moved))
        errors = np.abs(after - before)[np.isfinite(before)]
    np.testing.assert_allclose(after, step * np.rint(before / step), rtol=1e-7)
    assert packed.max_error == pytest.approx(errors.max(), rel=1e-4) and 0 < packed.max_error < step * 0.501
    assert contents(moved)[1:] == contents(cloud)[1:]
    assert packed.discarded == (f"precision finer than {step:g}",)


def test_geometry_only_names_what_it_discards():
    cloud = EXAMPLES["odd doubles"]
    assert tuple(map(str, pack(cloud, GEOMETRY).discarded)) == (
        "z",
        "5 duplicate points",
        "5 non-finite points",
        "point order",
    )
    assert pack(cloud, Mode()).discarded == ()


@pytest.mark.parametrize("mode", [Mode(), ANY_ORDER, GEOMETRY])
def test_matches_notices_any_other_loss(mode):
    cloud = EXAMPLES["sweep"]
    good = unpacked(pack(cloud, mode))
    nudged, swapped = good.positions.copy(), good.positions.copy()
    nudged[9, 1] = np.nextafter(nudged[9, 1], np.float32(99))
    swapped[[3, 200], 0] = swapped[[200, 3], 0]
    wrong = [replace(good, positions=p) for p in (nudged, swapped, good.positions.astype("f8"))]
    wrong += [
        rows.take(good, slice(1, None)),
        rows.take(good, np.r_[0, 0 : len(good)]),
        replace(good, scale=(2, 1, 1)),
    ]
    assert not any(matches(cloud, other, mode) for other in wrong)
    assert matches(cloud, rows.take(good, slice(None, None, -1)), mode) == (mode != Mode())


@pytest.mark.parametrize(
    ("cloud", "mode", "cause"),
    [
        (Cloud(np.zeros((4, 2))), Mode(), "shape"),
        (Cloud(np.zeros((4, 3), complex)), Mode(), "complex128"),
        (Cloud(np.zeros((4, 3)), {"label": np.zeros(3)}), Mode(), "'label'"),
        (Cloud(np.zeros((1, 3)), {str(n): np.zeros(1) for n in range(4097)}), Mode(), "4096 attributes"),
        (Cloud(np.zeros((4, 3))), Mode(step=float("nan")), "positive number"),
        (Cloud(np.full((4, 3), 250, "u1")), Mode(step=150), "out of the range of uint8"),
    ],
)
def test_refusals_name_their_cause(cloud, mode, cause):
    with pytest.raises(CodecError, match=cause):
        pack(cloud, mode)
