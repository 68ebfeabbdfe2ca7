"""The reference decoder, which knows only the format pages, must decode what the codec writes."""

import json
import math

import numpy as np
import pytest
import zstandard
from reference import container, geometry
from reference.model import WEIGHTS, enhanced, read_model

import hybridinr_jax as hpc
from hybridinr_jax.signals import enhancement, model
from hybridinr_jax.signals.occupancy import octree
from hybridinr_jax.signals.occupancy.walk import TileCodec

WIDTHS = {"ones": 4, "siblings": 32, "occupancy": 128, "children": 236, "place": 12, "nearest": 176}
BITS = {"ones", "siblings", "occupancy", "children"}


def surface(side=40):
    x, y = np.mgrid[:side, :side].reshape(2, -1)
    return np.stack([x, y, 20 + 9 * np.sin(x / 15) * np.cos(y / 20)], axis=1).astype(np.uint32)


def sparse():
    return np.random.default_rng(0).integers(0, 2**12, (60, 3)) >> [0, 1, 5]


def outliers():
    """Clusters whose distances wrap in 16 bits, and both ends of every axis."""
    rng = np.random.default_rng(1)
    centres = np.array([[0, 0, 0], [2**16, 0, 0], [600, 2**31, 3000], [2**32 - 16, 0, 0], [2**32 - 16] * 3])
    clusters = (centres[:, None] + rng.integers(0, 16, (5, 6, 3))).reshape(-1, 3)
    return np.vstack([clusters, rng.integers(0, 2**32, (12, 3)), [0, 0, 0], [2**32 - 1, 0, 0]])


def one_cell():
    return np.zeros((1, 3))


def lidar():
    """Sixteen rings on the ground and a wavy wall, about an origin."""
    azimuth, elevation = np.meshgrid(np.linspace(0, 2 * np.pi, 340), np.linspace(-0.4, 0.05, 16))
    reach = np.minimum(60 / np.maximum(np.tan(-elevation), 1e-3), 400 + 90 * np.sin(3 * azimuth))
    rays = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)], axis=2)
    points = np.round(reach[:, :, None] * rays).reshape(-1, 3)
    return points - points.min(0)


def written_model(schedule, groups, taps):
    """A model file with random weights that has every kind of op and a DAR, as the page describes one."""
    rng = np.random.default_rng(3)
    ops, shapes = [], {}

    def add(kind, **fields):
        ops.append([kind, fields])
        return len(ops) - 1

    def conv(name, sources, width, bounds, shift, taps=1):
        rows = taps * sum(ops[source][1].get("width", 8) for source in sources)
        shapes.update({f"{name}/weight": [rows, width], f"{name}/bias": [width]})
        names = {"weight": f"{name}/weight", "bias": f"{name}/bias"}
        return add(
            "Conv", sources=sources, taps=taps, column=0, width=width, shift=shift, bounds=bounds, **names
        )

    inputs = [add("Input", name=name, width=WIDTHS[name], bits=name in BITS) for name in groups]
    signed = conv("ppn/signed", inputs, 8, [-64, 63], 8, taps)
    for j in range(8):
        gate = conv("dar/gate", [signed, add("Earlier", child=j)], 8, [0, 127], 7, taps)
        product = add("Mul", sources=[signed, gate], width=8, bounds=[-64, 63])
        add("Emit", sources=[conv("dar/logit", [product], 1, [-767, 767], 6)])

    header = {"name": "random", "context_version": 1, "architecture": {"schedule": schedule}}
    line = json.dumps(header | {"ops": ops, "shapes": shapes}).encode()
    values = rng.integers(-127, 128, sum(math.prod(shape) for shape in shapes.values()))
    weights = (values + 128).astype("<i2").view(np.uint8).reshape(-1, 2).T.tobytes()
    return zstandard.compress(line + b"\n" + weights)


def model_file(name):
    if name == "written-child":
        return written_model("child", ["ones", "siblings"], taps=27)
    if name == "written-parity":
        return written_model("parity", list(WIDTHS), taps=1)
    return (WEIGHTS / f"{name}.hpm").read_bytes()


@pytest.fixture(
    scope="module",
    params=[
        *(name for name in model.shipped_names() if not model.named(name).codes_values),
        "written-child",
        "written-parity",
    ],
)
def models(request):
    """One model file, as the codec reads it and as the reference does."""
    file = model_file(request.param)
    return model.Model.from_bytes(file), read_model(file)


def round_trip(models, cells, substreams=1, changes=b"", tail=0):
    theirs, ours = models
    cells = np.unique(cells.astype(np.uint32), axis=0)
    data = TileCodec(theirs, changes).encode(octree.build(cells).with_tail(tail), substreams)
    decoded = geometry.decode(data, enhanced(ours, changes))
    assert sorted(decoded.tolist()) == cells.tolist()
    return geometry.read_payload(data)


def has_op(models, field, value):
    return any(op.get(field) == value for _, op in models[1].ops)


@pytest.mark.parametrize("cloud", [surface, sparse, outliers, one_cell])
def test_a_payload_decodes(models, cloud):
    round_trip(models, cloud())


def test_substreams_decode(models):
    # At the last scale, one stage has just over 2,048 nodes, and the others too few to share out.
    payload = round_trip(models, np.vstack([4 * surface(46)[:2053], surface(10)]), substreams=2)
    assert len(payload.substreams) == (1 if has_op(models, "taps", 27) else 2)
    assert all(payload.substreams)


@pytest.mark.parametrize(("cells", "tail"), [(surface(50) * 11, 6), (outliers(), 31)])
def test_a_tail_decodes(cells, tail):
    file = model_file("written-parity")
    assert round_trip((model.Model.from_bytes(file), read_model(file)), cells, tail=tail).tail == tail


def test_a_scan_decodes_with_its_viewpoint(models):
    if not has_op(models, "name", "nearest"):
        pytest.skip("only the group `nearest` uses a viewpoint")
    assert round_trip(models, lidar()).viewpoint is not None


def test_an_enhancement_decodes(models):
    rng = np.random.default_rng(2)
    changes = {}
    for i, (name, tensor) in enumerate(models[0].refined.items(), 1):
        step = 32 * (i % 4)  # 0 leaves the tensor out
        integers = rng.integers(-5, 6, tensor.shape, np.int32)
        changes[name] = enhancement.Change.of(step, integers if step else 0 * integers)
    round_trip(models, surface(20), changes=enhancement.encode(changes))


def shape(cells):
    """The same for the same cells, in any order and wherever packing put their origin."""
    return sorted((cells - cells.min(0)).tolist())


@pytest.mark.parametrize("embedded", [False, True])
def test_a_sequence_decodes(tmp_path, embedded):
    path = tmp_path / "written.hpm"
    path.write_bytes(model_file("written-parity"))
    clouds = [surface(30), surface(0), surface(33)]
    data = hpc.compress(clouds, preset="fast", geometry_only=True, models=[path] if embedded else None)
    assert bool(hpc.info(data).parts.model) == embedded

    stream = container.read(data)
    assert not stream.single and stream.notes.geometry_only
    assert [frame.name for frame in stream.entries] == [b"000000.ply", b"000001.ply", b"000002.ply"]
    found = [[shape(tile.cells) for tile in frame.tiles] for frame in stream.entries]
    assert found == [[shape(clouds[0])], [], [shape(clouds[2])]]


def test_a_folder_decodes(tmp_path):
    folder = tmp_path / "site"
    (folder / "empty").mkdir(parents=True)
    np.save(folder / "ground.npy", surface())
    np.save(folder / "floats.npy", np.arange(3000).reshape(-1, 3) ** 0.5)  # cheapest with no octree
    files = {"log.txt": b"a line\n" * 700_000, "noise": np.random.default_rng(4).bytes(999), "nothing": b""}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    (folder / "latest").symlink_to("nowhere")
    hpc.encode(folder, tmp_path / "site.hpc", preset="fast")

    stream = container.read((tmp_path / "site.hpc").read_bytes())
    entries = {entry.name.decode(): entry for entry in stream.entries}
    assert set(entries) == {*files, "empty", "floats.npy", "ground.npy", "latest"}
    assert {name: entries[name].content for name in files} == files
    assert isinstance(entries["empty"], container.Folder)
    assert entries["latest"].target == b"nowhere"
    assert [(len(tile.cells), tile.points) for tile in entries["floats.npy"].tiles] == [(0, 1000)]
    ground, stat = entries["ground.npy"], (folder / "ground.npy").stat()
    assert [shape(tile.cells) for tile in ground.tiles] == [shape(surface())]
    assert ground.file_check == container.check((folder / "ground.npy").read_bytes())
    assert ground.stat == container.Stat(stat.st_mode & 0o777, stat.st_mtime_ns)
