"""Streams and models of released versions, which every later version must still open."""

import hashlib
import json

import numpy as np
import pytest
from golden.make import FOLDER, MANIFEST, digest, files_digest
from reference import container, packing
from stream.forge import Parsed

import hybridinr_jax as hpc
from hybridinr_jax.configs import presets
from hybridinr_jax.format import records
from hybridinr_jax.packing.columns import KnownColumns, Method
from hybridinr_jax.signals import model
from hybridinr_jax.signals.occupancy import octree
from hybridinr_jax.signals.occupancy.payload import Payload
from hybridinr_jax.signals.occupancy.walk import TileCodec
from hybridinr_jax.signals.values.table import Search
from hybridinr_jax.signals.values.walk import ValueCodec

MODELS, STREAMS, FILES = json.loads(MANIFEST.read_text()).values()
OVERFITTED = [f"{preset}-{name}" for preset in presets.NAMES for name in presets.get_config(preset).models]


def stream(name):
    return (FOLDER / f"{name}.hpc").read_bytes()


def test_no_released_model_has_changed_or_gone():
    assert {name: model.named(name).hash.hex() for name in model.shipped_names()} == MODELS
    assert all(model.shipped(bytes.fromhex(own)) for own in MODELS.values())


def test_every_model_has_a_stream():
    assert {own for name in STREAMS for own in hpc.info(stream(name)).models} >= set(MODELS.values())


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_decodes(name, tmp_path):
    assert digest(hpc.decompress(stream(name))) == STREAMS[name]
    assert hpc.decode(stream(name), tmp_path / "back.ply").frames == hpc.info(stream(name)).frames


@pytest.mark.parametrize(
    ("name", "backend"),
    [*((name, "cpu") for name in OVERFITTED), ("default-dense", "xla"), ("fast-sparse-prior", "pallas")],
)
def test_the_geometry_is_written_again_byte_for_byte(name, backend):
    parsed = Parsed.of(stream(name))
    refiner = parsed.first(records.Refiner)
    codec = TileCodec(model.shipped(refiner.model_hash), refiner.enhancement, backend)
    assert refiner.enhancement
    for frame, blobs in parsed.items:
        for tile, blob in zip(getattr(frame, "tiles", ()), blobs, strict=True):
            payload = blob[sum(tile.part_sizes) :]
            cells = codec.decode(payload, tile.cells)
            layout = Payload.from_bytes(payload)
            assert codec.encode(octree.build(cells).with_tail(layout.tail), len(layout.substreams)) == payload


def test_files_are_rebuilt_as_they_were(tmp_path):
    hpc.decode(stream("formats"), tmp_path / "back")
    files = sorted(path for path in (tmp_path / "back").iterdir() if path.suffix != ".laz")
    assert len(files) == 10
    content = b"".join(path.read_bytes() for path in files)
    assert hashlib.sha256(content).hexdigest()[:16] == "2b306ce454977508"


@pytest.mark.parametrize("name", FILES)
def test_a_folder_comes_back_byte_for_byte(name, tmp_path):
    hpc.decode(stream(name), tmp_path / "back")
    assert files_digest(tmp_path / "back") == FILES[name]


@pytest.mark.parametrize("name", FILES)
def test_every_file_is_a_frame_of_the_kind_that_its_stream_is_for(name):
    entries = hpc.info(stream(name)).entries
    assert {(entry.kind, entry.stored_as_bytes) for entry in entries} == {("frame", name != "layouts")}


def test_a_box_takes_rows_from_several_tiles_in_their_order():
    assert hpc.info(stream("tiles")).entries[0].tiles > 4
    (whole,) = hpc.decompress(stream("tiles"))
    with hpc.open(stream("tiles"), box=((10, 10, -99), (20, 20, 99))) as frames:
        inside = ((whole.positions >= (10, 10, -99)) & (whole.positions <= (20, 20, 99))).all(axis=1)
        assert np.array_equal(frames[0].positions, whole.positions[inside])


@pytest.mark.parametrize("name", STREAMS)
def test_the_plain_decoder_agrees(name):
    entries = container.read(stream(name)).entries
    with hpc.open(stream(name)) as clouds:
        by_name = dict(zip(clouds.names, clouds, strict=True))
    frames = [entry for entry in entries if isinstance(entry, container.Frame)]
    assert frames or hpc.info(stream(name)).parts.stored
    for entry in frames:
        tiles = [
            (tile.cells if len(tile.cells) else None, vars(tile.parts).values(), *tile.payloads)
            for tile in entry.tiles
        ]
        frame = packing.decode(entry.preamble.header, tiles, entry.preamble.positions)
        if entry.cloud_check is None:
            assert np.array_equal(frame.positions, by_name[entry.name.decode()].positions)
        else:
            columns = frame.positions, *frame.attributes.values()
            assert container.check(b"".join(column.tobytes() for column in columns)) == entry.cloud_check


def test_a_stream_holds_every_quick_method(monkeypatch):
    used, side = set(), KnownColumns.side_information
    monkeypatch.setattr(KnownColumns, "side_information", lambda *own: used.add(own[-1].method) or side(*own))
    hpc.verify(stream("quick-methods"))
    assert used == set(range(Method.ADJACENT, Method.INDICES + 1))


def test_the_streams_of_values_use_every_search(monkeypatch):
    used, decode = set(), ValueCodec.decode
    monkeypatch.setattr(ValueCodec, "decode", lambda *own: used.add(own[2].search) or decode(*own))
    for name in "default-colour", "default-values", "max-values-max":
        hpc.verify(stream(name))
    assert used == set(Search)
