import numpy as np
import pytest
from matplotlib.image import imread

from hybridinr_jax import Cloud, CodecError, api
from hybridinr_jax.bench import render, report
from hybridinr_jax.bench.sets import hills
from hybridinr_jax.configs import presets
from hybridinr_jax.format.records import Frame
from hybridinr_jax.signals.occupancy import octree


def test_a_node_shares_its_bits_among_the_points_below_it():
    tree = octree.build(np.array([[0, 0, 0], [0, 0, 1], [3, 3, 3]]))
    assert report.point_bits(tree, [np.array([3.0]), np.array([4.0, 5.0])]).tolist() == [3, 3, 6]


def test_each_point_has_its_own_coordinates_and_its_share_of_the_bytes():
    stray = np.array([[-40, 90, 70]])
    points = np.vstack([hills(900), stray]) / 4 + 1000
    stream = api.compress(points, geometry_only=True)
    with api.open(stream) as frames:
        reader = frames.decoder.reader
        costs = report.frame_costs(frames.decoder, reader.record(reader.frames[0].number, Frame))
    assert np.array_equal(np.unique(costs.positions, axis=0), np.unique(points, axis=0))
    assert np.array_equal(costs.positions[costs.bits.argmax()], points[-1])
    parts = api.info(stream).parts
    assert costs.bits.sum() / 8 == pytest.approx(parts.geometry + parts.positions, abs=12)


@pytest.mark.parametrize("copies", [1, 2])
def test_the_colours_bits_lie_where_the_noise_is(copies):
    points, rng = hills(22_500), np.random.default_rng(0)
    noisy = points[:, 0] > 100
    shade = 100 + points[:, 1] // 2 + rng.normal(0, 1 + 9 * noisy)
    colours = dict.fromkeys(("red", "green", "blue"), np.tile(shade.astype(np.uint8), copies))
    config = presets.get_config("default")
    config.columns.hope, config.columns.overfit.max_steps, config.overfit.max_steps = 1.0, 0, 0
    stream = api.compress(Cloud(np.tile(points, (copies, 1)), colours), config=config)
    with api.open(stream) as frames:
        reader = frames.decoder.reader
        costs = report.frame_costs(frames.decoder, reader.record(reader.frames[0].number, Frame), values=True)
    assert costs.bits.sum() / 8 == pytest.approx(api.info(stream).parts.values, abs=32)
    noisy = costs.positions[:, 0] > 100
    assert costs.bits[noisy].mean() > 1.5 * costs.bits[~noisy].mean()


def test_near_points_hide_far_ones():
    ground = hills(40_000) * [1, 1, 0]
    values, _ = render.picture(np.vstack([ground, ground + np.array([0, 0, 30])]), np.repeat([1, 2], 40_000))
    assert values[tuple(np.array(values.shape) // 2)] == pytest.approx(2)


@pytest.mark.parametrize(
    "points", [[[5, 5, 5]], [[0, 0, 0], [0, 900, 0]], [[0, 0, 0], [1, 1, 1], [1e30, 0, 0]]]
)
def test_odd_clouds_are_drawn(points):
    values, light = render.picture(np.array(points, np.float32), np.ones(len(points)))
    assert np.nanmax(values) == pytest.approx(1) and np.isfinite(light).all()


def test_the_picture_and_what_cannot_be_drawn(tmp_path):
    stream = tmp_path / "a$b$.hpc"
    api.save([hills(900), np.empty((0, 3))], stream)
    report.report(stream, tmp_path / "a.png")
    assert (np.ptp(imread(tmp_path / "a.png")[:, :1000, :3], axis=2) > 0.2).mean() > 0.05  # it has colour
    for output, frame, cause in ("b.png", 1, "no finite"), ("b.png", 2, "no frame 2"), ("b.doc", 0, "format"):
        with pytest.raises(CodecError, match=cause):
            report.report(stream, tmp_path / output, frame)
    with pytest.raises(CodecError, match="leave out --values"):
        report.report(stream, tmp_path / "b.png", values=True)
