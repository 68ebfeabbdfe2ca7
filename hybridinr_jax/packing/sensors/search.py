"""Find the sensor that made a cloud, and keep it for the later frames of a sequence."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from threading import Condition

import numpy as np

from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.sensors import Sensor, measure, write_sensor
from hybridinr_jax.packing.sensors.calibration import fit_scanner
from hybridinr_jax.packing.sensors.camera import Camera, fit_camera
from hybridinr_jax.packing.sensors.heights import fit_height_map
from hybridinr_jax.packing.sensors.misfit import FAILURES
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.sensors.spinning import Scanner
from hybridinr_jax.packing.sensors.tiles import pack_measured
from hybridinr_jax.packing.sensors.tracking import followed
from hybridinr_jax.packing.split import is_finite
from hybridinr_jax.packing.tile import estimated_size, pack_tile
from hybridinr_jax.packing.types import Effort, Mode
from hybridinr_jax.packing.wire import Reader

LEAST_POINTS = 1500  # With fewer, a fit costs about what it saves.
_MOST_POINTS = 1 << 18  # A fit looks at no more.
_CLEAR_GAIN = 1.5  # With so few bits a point left over, a sensor needs no trial.
_TRIAL_ROWS = 1 << 14
_KEPT = 4  # fits, for sequences that take turns among sensors
_PATIENCE, _RETRY = 3, 8  # After so many clouds alike with no sensor, only one in so many is searched.


def may_have_sensor(positions: np.ndarray) -> bool:
    return len(positions) >= LEAST_POINTS and positions.itemsize >= 2 and positions.dtype != np.float16


@np.errstate(all="ignore")
def find_sensor(positions: np.ndarray, mode: Mode, effort: Effort) -> Sensor | None:
    """The sensor that made these positions, if there is one and it saves bytes."""
    if not may_have_sensor(positions) or len(sample := _returns(spaced(positions, 4096))) < 256:
        return None
    rounding, points = Rounding.of(sample), _returns(_runs(positions)).astype(np.float64)
    if len(points) < LEAST_POINTS // 2 or not rounding.holds(sample).mean() > 0.9:
        return None
    sensor: Sensor | None = fit_height_map(points, rounding) or fit_camera(points, rounding)
    sensor = sensor or fit_scanner(points, rounding, steady=effort.quick)
    if sensor and (_misfit(sensor, positions) < _CLEAR_GAIN or _wins_trial(sensor, positions, mode, effort)):
        return sensor
    return None


def _wins_trial(sensor: Sensor, positions: np.ndarray, mode: Mode, effort: Effort) -> bool:
    returns, effort = _returns(positions), Effort(effort.quick)
    run = Cloud(returns[max(len(returns) - _TRIAL_ROWS, 0) // 2 :][:_TRIAL_ROWS])
    size = estimated_size(pack_measured(run, sensor, mode, effort))
    return size + len(write_sensor(sensor)) * len(run) / len(returns) < estimated_size(
        pack_tile(run, mode, effort)
    )


def _runs(positions: np.ndarray) -> np.ndarray:
    """The rows, or runs of them from all over a large cloud."""
    if len(positions) <= _MOST_POINTS:
        return positions
    starts = spaced(np.arange(0, len(positions) - 512, 512), _MOST_POINTS // 512)
    return np.concatenate([positions[start : start + 512] for start in starts.tolist()])


def _returns(positions: np.ndarray) -> np.ndarray:
    """Without the rows that stand for no return."""
    return positions.compress(
        is_finite(positions) & ((positions[:, 0] != 0) | (positions[:, 1] != 0)), axis=0
    )


@np.errstate(all="ignore")
def _misfit(sensor: Sensor, positions: np.ndarray) -> float:
    """About how many bits a point the remainders take."""
    sample = _returns(spaced(positions, 4096))
    if not len(sample):
        return 0.0
    columns, notes = measure(sensor, sample)
    rounding, predicted = sensor.rounding, sensor.predict(Reader(notes), columns)
    unheld = np.mean(rounding.values(rounding.codes(sample)) != sample)
    return float(rounding.bits_between(predicted, sample).mean() + 48 * unheld)


@dataclass(frozen=True, eq=False)
class _Fit:
    sensor: Sensor
    dtype: np.dtype
    misfit: float  # on the frame that it was fitted to

    def adapted(self, positions: np.ndarray) -> "_Fit | None":
        """This fit, with the motion of that frame, if it suits the frame."""
        if positions.dtype != self.dtype:
            return None
        with suppress(*FAILURES), np.errstate(all="ignore"):
            for sensor in self._variants(positions):
                if _misfit(sensor, positions) < 1.15 * self.misfit + 0.4:
                    return replace(self, sensor=sensor)
        return None

    def _variants(self, positions: np.ndarray) -> Iterator[Sensor]:
        sensor = self.sensor
        if isinstance(sensor, Camera):
            if sensor.resolves(_returns(spaced(positions, 256))):
                yield sensor
        elif isinstance(sensor, Scanner) and not sensor.motion:
            yield sensor
        elif len(points := _returns(_runs(positions)).astype(np.float64)) < LEAST_POINTS // 2:
            return
        elif isinstance(sensor, Scanner):
            yield from (followed(sensor, points, from_afar) for from_afar in (False, True))
        elif fit_height_map(points, sensor.rounding) == sensor:  # Its tables would fit any cloud.
            yield sensor


class Fits:
    """The sensors of one job's clouds.

    Clouds take turns, whichever threads bring them, so that the choices depend on the data alone.
    """

    def __init__(self) -> None:
        self._fits: list[_Fit] = []
        self._kind: object = None
        self._failures = 0
        self._changed, self._numbers, self._open = Condition(), count(), set[int]()

    def next_turn(self) -> int:
        with self._changed:
            self._open.add(turn := next(self._numbers))
        return turn

    @contextmanager
    def passing(self, turn: int) -> Iterator[None]:
        """The turn is over after this, whether or not it was used."""
        try:
            yield
        finally:
            with self._changed:
                self._open.discard(turn)
                self._changed.notify_all()

    def end_turns(self) -> None:
        """After a failure, wake the threads that wait for turns that nobody will take."""
        with self._changed:
            self._open.clear()
            self._changed.notify_all()

    def choose(self, turn: int, positions: np.ndarray, mode: Mode, effort: Effort) -> Sensor | None:
        with self.passing(turn):
            if not may_have_sensor(positions):
                return None
            with self._changed:
                self._changed.wait_for(lambda: turn <= min(self._open, default=turn))
            return self._choose(positions, mode, effort) if turn in self._open else None

    def _choose(self, positions: np.ndarray, mode: Mode, effort: Effort) -> Sensor | None:
        for earlier in self._fits:
            if fit := earlier.adapted(positions):
                self._fits.remove(earlier)
                break
        else:
            fit = self._search(positions, mode, effort)
        if fit:
            self._fits = [fit, *self._fits][:_KEPT]
        return fit.sensor if fit else None

    def _search(self, positions: np.ndarray, mode: Mode, effort: Effort) -> _Fit | None:
        kind = positions.dtype, len(positions).bit_length()
        self._failures, self._kind = self._failures + 1 if kind == self._kind else 0, kind
        if self._failures >= _PATIENCE and self._failures % _RETRY:
            return None
        if not (sensor := find_sensor(positions, mode, effort)):
            return None
        self._kind = None
        return _Fit(sensor, positions.dtype, _misfit(sensor, positions))
