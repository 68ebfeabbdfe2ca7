import pickle
from io import BytesIO

import numpy as np
import pytest
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.jobs import arrays, tiles

FAST = {"preset": "fast"}


def assert_same(found, wanted):
    assert found.dtype == wanted.dtype and found.shape == wanted.shape
    assert found.tobytes() == wanted.tobytes()


@pytest.mark.parametrize(
    "positions",
    [
        np.empty((0, 3), np.float32),
        np.array([[1, -2, 3]], np.int16),
        np.array([[0, 0, 0], [2**40, -(2**40), 5]]),
        np.array([[np.nan, 0, np.inf], [-0.0, 4320978.613, 1]]),
        samples.terrain(30)[::-1],
        np.asfortranarray(samples.terrain(9)),
    ],
    ids=["none", "one", "far apart", "not finite", "strided", "column-major"],
)
def test_an_array_comes_back_bit_for_bit(positions):
    (cloud,) = hpc.decompress(hpc.compress(positions, **FAST))
    assert_same(cloud.positions, positions)


def test_attributes_come_back_by_name_from_a_cloud_or_a_structured_array():
    scan = samples.scan(200)
    rows = np.rec.fromarrays([*scan.positions.T, *scan.attributes.values()], names=[*"xyz", *scan.attributes])
    for cloud in hpc.decompress(bytearray(hpc.compress([scan, rows], **FAST))):
        assert_same(cloud.positions, scan.positions)
        assert list(cloud.attributes) == ["intensity", "time"]
        for name, column in scan.attributes.items():
            assert_same(cloud.attributes[name], column)


def test_switches_discard_what_they_say():
    scan = samples.scan(200)
    data = hpc.compress(scan, geometry_only=True, **FAST)
    (cloud,) = hpc.decompress(data)
    assert not cloud.attributes and len(cloud) == 199
    assert_same(np.unique(cloud.positions, axis=0), np.unique(scan.positions, axis=0))
    assert hpc.info(data).discarded == ("intensity", "time", "1 duplicate point", "point order")

    data = hpc.compress(scan, step=0.01, **FAST)
    moved = np.abs(hpc.decompress(data)[0].positions - scan.positions).max()
    assert 0 < moved == hpc.info(data).max_error < 0.00501


def test_frames_are_a_lazy_sequence(tmp_path):
    clouds = [samples.terrain(8 + i) for i in range(5)]
    info = hpc.save(iter(clouds), tmp_path / "a.hpc", **FAST)
    assert (info.frames, info.points, info.single) == (5, sum(map(len, clouds)), False)
    with hpc.open(tmp_path / "a.hpc") as frames:
        assert frames.names == [f"00000{i}.ply" for i in range(5)]
        assert_same(frames[-2].positions, clouds[3])
        assert [len(cloud) for cloud in frames[1::2]] == [81, 121]
        with pickle.loads(pickle.dumps(frames)) as copy:
            assert_same(copy[0].positions, clouds[0])
        with pytest.raises(IndexError):
            frames[5]


def test_a_lazy_sequence_that_changes_is_caught():
    class Drifting:
        calls = 0

        def __len__(self):
            return 2

        def __getitem__(self, index):
            self.calls += 1
            return samples.terrain(8, self.calls)

    with pytest.raises(hpc.CodecError, match="differ from the inputs"):
        hpc.compress(Drifting(), **FAST)


def refilled(count):
    buffer = np.empty((40, 3))
    for number in range(count):
        buffer[:] = samples.scan(40, number).positions
        yield buffer


class Refilled:
    buffer = np.empty((40, 3))

    def __len__(self):
        return 3

    def __getitem__(self, index):
        self.buffer[:] = samples.scan(40, index).positions
        return self.buffer


@pytest.mark.parametrize("mode", [{}, {"any_order": True}, {"geometry_only": True}, {"step": 0.01}], ids=str)
def test_frames_that_share_one_buffer_each_come_back(mode):
    wanted = hpc.compress([samples.scan(40, number).positions for number in range(3)], **FAST, **mode)
    assert hpc.compress(refilled(3), **FAST, **mode) == hpc.compress(Refilled(), **FAST, **mode) == wanted


@pytest.mark.parametrize("mode", [{}, {"any_order": True}, {"geometry_only": True}], ids=str)
def test_a_generator_is_compared_with_what_it_gave_and_not_with_the_copy(monkeypatch, mode):
    monkeypatch.setattr(arrays, "_copy", lambda cloud: hpc.Cloud(cloud.positions + 1))
    with pytest.raises(hpc.CodecError, match=r"differ from the inputs: 000000\.ply"):
        hpc.compress(refilled(1), **FAST, **mode)


def test_a_generator_is_written_before_it_ends():
    file, sizes = BytesIO(), []

    def frames():
        for number in range(30):
            sizes.append(file.tell())
            yield samples.terrain(4, number)

    hpc.save(frames(), file, config=samples.small_gopcs(1))
    assert sizes[-1] > file.tell() / 2


def test_another_backend_is_checked_on_the_cpu(monkeypatch):
    used, codec = [], tiles.codec
    monkeypatch.setattr(
        tiles, "codec", lambda network, backend: used.append(backend) or codec(network, "cpu")
    )
    hpc.compress(samples.terrain(16), backend="xla", **FAST)
    assert used == ["xla", "cpu"]


@pytest.mark.parametrize("shape", [(50, 4), (50, 7), (0, 4), (3, 9)])
@pytest.mark.parametrize("kind", ["f4", "i8"])
def test_further_columns_come_back_in_the_same_array(tmp_path, shape, kind):
    rows = (np.random.default_rng(0).random(shape) * 2**60).astype(kind)
    data = hpc.compress(rows, **FAST)
    assert_same(hpc.decompress(data)[0].to_array(), rows)
    hpc.decode(data, tmp_path / "back.npy")
    assert_same(np.load(tmp_path / "back.npy"), rows)


def test_axes_of_different_types_are_exact_or_refused():
    rows = np.array([(2**40 + 1, 2, 0.1)], [("x", "i8"), ("y", "i8"), ("z", "f4")])
    assert hpc.decompress(hpc.compress(rows, **FAST))[0].positions.tolist() == [list(rows[0].tolist())]
    rows["x"] = 2**53 + 1
    with pytest.raises(hpc.CodecError, match="no one type holds"):
        hpc.compress(rows, **FAST)
    with pytest.raises(hpc.CodecError, match="no one type"):
        hpc.Cloud(np.zeros((1, 3)), {"id": rows["x"]}).to_array()


@pytest.mark.parametrize(
    ("clouds", "cause"),
    [
        (np.zeros((4, 2)), r"shape \[N, 3\]"),
        (np.zeros((4, 3), complex), "complex128"),
        ([[[1, 2, 3], [4, 5]]], "differ in length"),
        ([], "no point cloud"),
        (np.zeros((3, 1000)), "columns may be the points"),
        ([[[2**53 + 1, 0.5, 0]]], "too large"),
        ("scan.ply", "`encode` takes files"),
        (hpc.Cloud(np.zeros((4, 3)), {"red": np.zeros(5)}), "attribute red"),
        (np.ma.masked_equal(np.eye(3), 1), "masked"),
    ],
)
def test_what_is_not_a_cloud_is_refused(clouds, cause):
    with pytest.raises(hpc.CodecError, match=cause):
        hpc.compress(clouds, **FAST)


def test_progress_rises_to_one(tmp_path):
    frames = samples.sequence(tmp_path / "frames", 5)
    encoding, decoding = [], []
    hpc.encode(frames, config=samples.small_gopcs(1), progress=encoding.append)
    hpc.decode(tmp_path / "frames.hpc", tmp_path / "back", progress=decoding.append)
    for fractions in (encoding, decoding):
        assert len(fractions) >= 5 and np.diff(fractions).min() > -1e-9 and fractions[-1] == pytest.approx(1)


def test_a_model_of_ones_own_travels_in_the_stream_once(tmp_path):
    model, clouds = samples.unshipped_model(), [samples.terrain(8, i) for i in range(3)]
    model.save(tmp_path)
    data = hpc.compress(clouds, config=samples.small_gopcs(1), models=[tmp_path])
    info = hpc.info(data)
    assert (info.gopcs, info.models, info.parts.model) == (3, (model.hash.hex(),), len(model.to_bytes()))
    assert_same(hpc.decompress(data)[2].positions, clouds[2])
