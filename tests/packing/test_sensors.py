"""Scanners and depth cameras are found from their points alone, and every bit comes back."""

from functools import cache

import numpy as np
import pytest
from packing import clouds
from packing.clouds import contents, decoded_tiles, unpacked
from packing.instruments import F, depth_frame, moved, moved_by_azimuth, printed, rotated, rows, sweep
from reference import packing as reference
from reference.sensors import Sensor as PlainSensor
from stream.forge import Parsed

import hybridinr_jax as hpc
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.format import records
from hybridinr_jax.jobs import entries
from hybridinr_jax.packing import frame
from hybridinr_jax.packing.discarding import matches
from hybridinr_jax.packing.sensors import measure, read_sensor, restore, search, write_rest, write_sensor
from hybridinr_jax.packing.types import Effort, Mode

QUICK = Effort(quick=True)
TIMES = np.linspace(-1, 0, 512)[:, None] + np.zeros(8)


def scan(**options):
    return sweep(**options)[0]


def with_rows(positions, every, values):
    positions = positions.reshape(-1, 3).astype(F)
    positions[::every] = values
    return positions


def returns(positions):
    return positions[np.isfinite(positions).all(axis=-1)]


def shuffled(positions):
    return np.random.default_rng(0).permutation(positions)


# Each cloud, and the most bits a point that it may take besides its three columns.
CASES = {
    "a driver in double precision": (lambda: rows(scan()).astype(F), 1.3),
    "a driver in single precision, with jitter": (lambda: rows(scan(driver=F, ticks=36000)), 0.2),
    "beams beside the axis, shuffled": (lambda: shuffled(rows(scan(offsets=0.03))).astype(F), 1.5),
    "doubles": (lambda: rows(scan(offsets=0.03)), 16),
    "floats kept as doubles": (lambda: rows(scan(driver=F)).astype(float), 0.2),
    "millimetres, by beam": (lambda: np.round(rows(scan(offsets=0.03).swapaxes(0, 1)), 3).astype(F), 0.8),
    "six digits": (lambda: printed(rows(scan(driver=F)), ".6g").astype(F), 0.8),
    "NaN for no return": (lambda: with_rows(scan(), 7, np.nan), 1.5),
    "zeros for no return": (lambda: with_rows(scan().swapaxes(0, 1), 7, 0), 1.5),
    "dual returns": (lambda: np.repeat(rows(scan()), 2, axis=0).astype(F), 1),
    "strays": (lambda: with_rows(scan(), 64, np.random.default_rng(0).normal(0, 9, (64, 3))), 3.5),
    "one beam": (lambda: rows(scan(beams=1, firings=3600)).astype(F), 1),
    "no step of range": (lambda: rows(scan(step=0)).astype(F), 9),
    "on its side": (
        lambda: (rotated(rows(scan()), np.array([1.4, 0.2, 0.3])) + F([12, -30, 5])).astype(F),
        3,
    ),
    "integers on a map": (
        lambda: np.rint(1000 * rotated(rows(scan()), np.array([0.02, 0.01, 2])) + 4e8).astype("i4"),
        0.8,
    ),
    "moved by tick": (lambda: rows(moved(scan(), TIMES)).astype(F), 12),
    "moved, with skewed beams": (lambda: rows(moved(scan(offsets=0.03), TIMES)).astype(F), 4),
    "hardly moved": (lambda: rows(moved(scan(), TIMES, 1e-4)).astype(F), 4),
    "rounded and then moved": (lambda: moved_by_azimuth(rows(scan(offsets=0.03).swapaxes(0, 1))), 6),
    "moved, rounded again and shuffled": (
        lambda: shuffled(np.rint(1000.0 * moved_by_azimuth(rows(scan(firings=1024)))) + 70001).astype("i4"),
        2.5,
    ),
    "a whole image": (lambda: depth_frame().reshape(-1, 3), 1),
    "an image's returns, along x": (lambda: returns(depth_frame())[:, [2, 0, 1]] * F([1, -1, -1]), 1),
    "an image in six digits, shuffled": (lambda: shuffled(printed(returns(depth_frame()), ".6g")), 1.2),
}


@cache
def fitted(name):
    positions = np.ascontiguousarray(CASES[name][0]())
    return positions, search.find_sensor(positions, Mode(), QUICK)


def packed_with(sensor, cloud, mode=Mode()):  # noqa: B008
    return frame.pack(cloud, mode, effort=QUICK, sensor_of=lambda *_: sensor)


@pytest.mark.parametrize("name", CASES)
def test_little_is_left_over_and_both_decoders_restore_every_bit(name):
    positions, sensor = fitted(name)
    columns, notes = measure(sensor, positions)
    fit, rest = write_sensor(sensor), write_rest(sensor, columns, notes, positions)
    assert 8 * len(rest) / len(positions) < CASES[name][1]
    ours = restore(read_sensor(fit, positions.dtype), columns, rest, positions.dtype)
    plain = PlainSensor(reference.Fields(fit), positions.dtype)
    theirs = np.stack(plain.positions(reference.Fields(rest), columns, reference.remainder), axis=1)
    assert ours.tobytes() == theirs.tobytes() == positions.tobytes()
    assert np.array_equal(sensor.raster(*columns[:2]), plain.instrument.raster(*columns[:2]))


def test_a_motion_that_bends_gets_more_knots_unless_time_is_short():
    positions = rows(moved(scan(), TIMES) + 2e-4 * np.abs(TIMES[..., None] + 0.5)).astype(F)
    quick, usual = (search.find_sensor(positions, Mode(), effort) for effort in (QUICK, Effort()))
    assert len(quick.motion.knots) == 2 < len(usual.motion.knots)
    columns, notes = measure(usual, positions)
    plain = PlainSensor(reference.Fields(write_sensor(usual)), positions.dtype)
    rest = reference.Fields(write_rest(usual, columns, notes, positions))
    assert np.array_equal(plain.positions(rest, columns, reference.remainder), positions.T)


def test_the_columns_are_what_the_scanner_measured():
    positions, sensor = fitted("a driver in double precision")
    firing, beam = np.indices((512, 8))
    truth = rows(np.stack([beam, firing, sweep()[1]], axis=-1)).T
    (own_beam, tick, steps), _ = measure(sensor, positions)
    assert (sensor.ticks, np.array_equal(steps, truth[2])) == (512, True)
    assert len(set((own_beam - truth[0]) % 8)) == 1  # They are numbered in the order of firing.
    assert np.array_equal(np.abs(np.diff(tick)) % 510, np.diff(truth[1]))


def test_empty_pixels_keep_their_places_in_the_image():
    positions, sensor = fitted("a whole image")
    (row, column, rank), _ = measure(sensor, positions)
    assert np.array_equal([row - row[0], column - column[0]], np.indices((48, 64)).reshape(2, -1))
    assert np.array_equal(rank == 0, np.isnan(positions[:, 2]))


@pytest.mark.parametrize(
    "name", ["doubles", "floats kept as doubles", "six digits", "moved by tick", "a whole image"]
)
def test_points_that_are_nothing_like_the_sensors_come_back(name):
    positions, sensor = fitted(name)
    for odd in (
        clouds.with_oddities(clouds.scattered(300, positions.dtype)),
        np.full_like(positions[:9], np.inf),
    ):
        assert contents(unpacked(packed_with(sensor, Cloud(odd)))) == contents(Cloud(odd))


@pytest.mark.parametrize(
    "positions",
    [
        np.random.default_rng(0).normal(0, 1, (5000, 3)),
        np.zeros((5000, 3), F),
        np.full((5000, 3), np.nan),
        np.arange(15000).reshape(-1, 3),
        np.pad(np.random.default_rng(0).normal(0, 1, (5000, 2)), ((0, 0), (0, 1))),
        np.random.default_rng(0).integers(0, 2**64, (5000, 3), np.uint64).view(float),
        clouds.survey(5000).positions,
        clouds.shell(24).astype(F) - 24,
    ],
    ids=["noise", "zeros", "nan", "a line", "a plane", "any bits", "a survey", "voxels"],
)
def test_other_clouds_have_no_sensor(positions):
    assert search.find_sensor(positions, Mode(), QUICK) is None


@pytest.mark.parametrize("mode", [Mode(any_order=True), Mode(geometry_only=True)])
def test_a_shuffled_sweep_is_sorted_where_its_order_may_go(mode):
    positions, sensor = fitted("beams beside the axis, shuffled")
    cloud = Cloud(np.vstack([positions, positions[:9], np.full((1, 3), np.nan, F)]))
    packed = packed_with(sensor, cloud, mode)
    assert matches(cloud, unpacked(packed), mode)
    assert clouds.bits_a_point(packed) < clouds.bits_a_point(packed_with(sensor, cloud)) - 8


def test_a_large_frame_has_several_tiles_and_a_box_finds_its_points(monkeypatch):
    monkeypatch.setattr(frame, "row_limit", lambda cloud: 1000)
    positions, sensor = fitted("NaN for no return")
    cloud = Cloud(positions, {"ring": (np.arange(len(positions)) % 8).astype("u1")})
    packed = packed_with(sensor, cloud)
    assert len(packed.tiles) == 5 and contents(unpacked(packed)) == contents(cloud)
    found = frame.unpack_box(packed.preamble, decoded_tiles(packed), ((0, 0, -9), (99, 99, 9)))
    assert np.array_equal(found.positions, positions[(positions[:, :2] >= 0).all(axis=1)])


@pytest.mark.parametrize("name", ["six digits", "rounded and then moved", "a whole image"])
def test_damaged_bytes_are_refused_or_decode_harmlessly(name):
    positions, sensor = fitted(name)
    columns, notes = measure(sensor, positions[:400])
    fit, random = write_sensor(sensor), np.random.default_rng(0)
    whole, refused = fit + write_rest(sensor, columns, notes, positions[:400]), 0
    for place in range(0, len(whole), 2):
        data = whole[:place] + bytes([random.integers(256)]) + whole[place + 1 :]
        try:
            own = read_sensor(data[: len(fit)], positions.dtype)
            assert restore(own, columns, data[len(fit) :], positions.dtype).shape == (400, 3)
        except CodecError:
            refused += 1
    assert refused
    with pytest.raises(CodecError, match=r"beam|rank"):
        restore(sensor, columns + (1 << 20), whole[len(fit) :], positions.dtype)


def fits_in(stream):
    return sum(isinstance(record, records.SensorFit) for record, _ in Parsed.of(stream).items)


def test_a_sequence_stores_each_sensor_once_with_any_number_of_threads(monkeypatch):
    monkeypatch.setattr("hybridinr_jax.jobs.workers.SMALL_BYTES", 0)
    frames = [rows(scan(seed=seed), seed=seed).astype(F) for seed in range(4)]
    frames[1:1] = [returns(depth_frame()), frames[0][:5], returns(depth_frame(seed=1))]
    one, many = (hpc.compress(frames, preset="fast", threads=threads) for threads in (1, 4))
    assert one == many and fits_in(one) == 2
    with hpc.open(one) as decoded:
        assert decoded[-1].positions.tobytes() == frames[-1].tobytes()


def test_a_scanner_is_followed_as_its_speed_changes():
    sweeps = (rows(scan(offsets=0.03, seed=seed).swapaxes(0, 1)) for seed in range(3))
    frames = [moved_by_azimuth(own, speed) for own, speed in zip(sweeps, (1, 1.1, -0.5), strict=True)]
    assert fits_in(hpc.compress(frames, preset="fast")) == 1


def test_a_damaged_fit_loses_only_the_frames_near_it(monkeypatch, tmp_path):
    monkeypatch.setattr(entries, "SENSOR_REACH", 2)
    stream = bytearray(
        hpc.compress([depth_frame(seed=seed).reshape(-1, 3) for seed in range(4)], preset="fast")
    )
    stream[stream.index(Parsed.of(bytes(stream)).first(records.SensorFit).data) + 9] ^= 1
    assert hpc.decode(bytes(stream), tmp_path / "back", salvage=True).frames == 2


def test_a_long_run_of_other_clouds_is_seldom_searched(monkeypatch):
    searched, fits = [], search.Fits()
    monkeypatch.setattr(search, "find_sensor", lambda *arguments: searched.append(arguments))
    for _ in range(40):
        assert fits.choose(fits.next_turn(), np.ones((2000, 3)), Mode(), QUICK) is None
    assert len(searched) == 7
