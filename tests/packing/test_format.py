"""The format is what its page says, it stays so, and damaged bytes are refused or decode harmlessly."""

from pathlib import Path

import numpy as np
import pytest
from msgspec import msgpack
from packing import clouds
from packing.clouds import contents, decoded_tiles
from reference import packing as reference
from reference import predictor as plain_predictor
from reference.columns import Known as PlainKnown
from reference.neighbours import nearest as plain_nearest

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.format.checks import cloud_check
from hybridinr_jax.packing import columns, neighbours, predictor, space
from hybridinr_jax.packing.frame import pack, unpack
from hybridinr_jax.packing.side_information import Known, SideInformation
from hybridinr_jax.packing.types import Mode, Parts
from hybridinr_jax.packing.wire import Reader, Writer

# Each example as version 1 packed it: its preamble, tiles, rows and checksum. Never rewritten.
GOLDEN = msgpack.decode(Path(__file__).with_name("golden.msgpack").read_bytes())


def golden(name):
    preamble, tiles, rows, _ = GOLDEN[name]
    return preamble, [(cells and np.array(cells, np.uint32), Parts(*parts)) for cells, parts in tiles], rows


def assert_reference_agrees(preamble, tiles, rows):
    cloud, plain = unpack(Parts(preamble), tiles, rows), reference.decode(preamble, tiles)
    assert contents(plain) == contents(cloud)
    assert plain[2:] == (
        cloud.scale,
        cloud.offset,
        cloud.layout.format,
        cloud.layout.data,
        cloud.layout.pinned,
    )
    return cloud


@pytest.mark.parametrize("name", GOLDEN)
def test_both_decoders_read_version_1(name):
    assert cloud_check(assert_reference_agrees(*golden(name))) == GOLDEN[name][3]


def test_the_golden_bytes_use_every_method_and_memory(monkeypatch):
    used, side = set(), columns.KnownColumns.side_information

    def spy(table, column, plan):
        used.add((plan.method, plan.memory))
        return side(table, column, plan)

    monkeypatch.setattr(columns.KnownColumns, "side_information", spy)
    for preamble, tiles, rows in map(golden, GOLDEN):
        unpack(Parts(preamble), tiles, rows)
    assert tuple(map(set, zip(*used, strict=True))) == ({3, 4, 5, 6}, {0, 1, 2, 3})


@pytest.mark.parametrize("mode", [Mode(any_order=True), Mode(geometry_only=True, step=0.01)])
def test_the_reference_reads_what_is_packed_now(mode):
    packed = pack(clouds.sweep(200), mode)
    assert_reference_agrees(packed.preamble.header, decoded_tiles(packed), 200)


def awkward_axes():
    floats = [clouds.with_oddities(clouds.scattered(300, dtype)) for dtype in ("f4", "f8")]
    integers = [clouds.extremes(dtype, 300) for dtype in ("i8", "u8", "i2")]
    return [*floats, *integers, clouds.survey(300).positions, np.zeros((300, 3), "f4")]


@pytest.mark.parametrize("positions", awkward_axes(), ids=lambda positions: positions.dtype.name)
@pytest.mark.parametrize("memory", range(4))
def test_the_model_wraps_as_defined_on_extreme_values(positions, memory):
    x, y, z = (np.ascontiguousarray(axis) for axis in positions.T)
    column, guide, other = (Known.of(axis.view(f"i{axis.itemsize}")) for axis in (z, x, y))
    guides = guide, other, Known.of(column.index[:-1] // 3)
    side = SideInformation(neighbours.nearest([x, y]), memory, guides, guide.index, space.distances([x, y]))
    payload = predictor.encode(column, side)

    plain = [PlainKnown(known.index.tolist(), known.errors.tolist()) for known in guides]
    rays = plain_predictor.distances([x, y])
    decoded = plain_predictor.model(payload, plain_nearest([x, y]), memory, plain[0], plain, rays)
    assert decoded == (column.index.tolist(), column.errors.tolist())
    assert np.array_equal(predictor.decode(payload, side).index, column.index)


def damaged(data, random):
    data, at = bytearray(data), min(int(random.exponential(random.choice([6, 40, 900]))), len(data))
    match random.integers(4):
        case 0:
            del data[at : at + random.choice([1, 10**6])]
        case 1:
            data[at:at] = random.bytes(1)
        case 2:
            data[at : at + 1] = b"\xff" * random.integers(1, 10)
        case 3:
            data[at : at + 1] = bytes([random.integers(8)])
    return bytes(data)


@pytest.mark.parametrize("name", GOLDEN)
def test_damage_gives_a_codec_error_or_some_cloud(name):
    random, refused = np.random.default_rng(0), 0
    for _ in range(100):
        preamble, tiles, rows = golden(name)
        if tiles and random.random() < 0.8:
            cells, parts = tiles[at := random.integers(len(tiles))]
            part = random.choice(
                [field for field in Parts._fields if getattr(parts, field) or field == "order"]
            )
            tiles[at] = cells, parts._replace(**{part: damaged(getattr(parts, part), random)})
        else:
            preamble = damaged(preamble, random)
        try:
            cloud = unpack(Parts(preamble), tiles, rows)
        except CodecError:
            refused += 1
        else:
            assert isinstance(cloud, Cloud) and all(len(c) == len(cloud) for c in cloud.attributes.values())
    assert refused > 30


def test_claims_past_the_limits_are_refused():
    preamble, rows, layout = pack(Cloud(np.zeros((1, 3))), Mode()).preamble, Writer(), Writer()
    rows.count(2**20 + 1)
    with pytest.raises(CodecError, match="damaged"):
        unpack(preamble, [(None, Parts(bytes(rows) + b"\0", b"\0\0" * 3))], 2**20 + 1)
    layout.count(2**32)
    layout.blob(b"\x28\xb5\x2f\xfd")
    with pytest.raises(CodecError, match="damaged"):
        Reader(bytes(layout)).squeezed(2**32)
