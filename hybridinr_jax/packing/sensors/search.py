"""Find the sensor that made a cloud, and keep it for the later frames of a sequence."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from threading import Condition

import numpy as np

from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.sensors import Sensor, measure
from hybridinr_jax.packing.sensors.calibration import fit_scanner
from hybridinr_jax.packing.sensors.camera import fit_camera
from hybridinr_jax.packing.sensors.drivers import like_its_driver
from hybridinr_jax.packing.sensors.remainders import Rounding
from hybridinr_jax.packing.split import is_finite
from hybridinr_jax.packing.wire import Reader

LEAST_POINTS = 2000  # With fewer, a fit costs about what it saves.
_MOST_POINTS = 1 << 18  # A fit looks at no more.
_KEPT = 4  # fits, for sequences that take turns among sensors
_PATIENCE, _RETRY = 3, 8  # After so many clouds alike with no sensor, only one in so many is searched.


def may_have_sensor(positions: np.ndarray) -> bool:
    return len(positions) >= LEAST_POINTS and positions.itemsize >= 2 and positions.dtype != np.float16


@np.errstate(all="ignore")
def find_sensor(positions: np.ndarray) -> Sensor | None:
    if not may_have_sensor(positions) or len(sample := _returns(spaced(positions, 4096))) < 256:
        return None
    rounding = Rounding.of(sample)
    dtype = rounding.stored_type(positions.dtype)
    points = _returns(_runs(positions)).astype(np.float64)
    if len(points) < LEAST_POINTS // 2 or not rounding.holds(sample).mean() > 0.9:
        return None
    if camera := fit_camera(points, rounding, dtype):
        return camera
    scanner = fit_scanner(points, rounding)
    return scanner and like_its_driver(scanner, points, dtype)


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
    predicted, dtype = (
        sensor.predict(Reader(notes), columns, sample.dtype),
        sensor.rounding.stored_type(sample.dtype),
    )
    if spacing := sensor.rounding.spacing:
        misses = np.abs(sample / spacing - np.rint(predicted / spacing))
        misses = np.where(np.abs(misses - np.rint(misses)) < 0.1, np.rint(misses), 2.0**16)
    else:
        misses = np.abs((sample - predicted.astype(dtype)) / np.spacing(sample.astype(dtype)))
    return float(np.log2(1 + 4 * np.nan_to_num(misses).clip(max=2.0**32)).sum(axis=1).mean())


@dataclass(frozen=True)
class _Fit:
    sensor: Sensor
    dtype: np.dtype
    misfit: float  # on the frame that it was fitted to

    def suits(self, positions: np.ndarray) -> bool:
        return positions.dtype == self.dtype and _misfit(self.sensor, positions) < 1.15 * self.misfit + 0.4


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

    def choose(self, turn: int, positions: np.ndarray) -> Sensor | None:
        with self.passing(turn):
            if not may_have_sensor(positions):
                return None
            with self._changed:
                self._changed.wait_for(lambda: turn <= min(self._open, default=turn))
            return self._choose(positions) if turn in self._open else None

    def _choose(self, positions: np.ndarray) -> Sensor | None:
        fit = next((fit for fit in self._fits if fit.suits(positions)), None) or self._search(positions)
        if fit:
            self._fits = [fit, *(other for other in self._fits if other is not fit)][:_KEPT]
        return fit.sensor if fit else None

    def _search(self, positions: np.ndarray) -> _Fit | None:
        kind = positions.dtype, len(positions).bit_length()
        self._failures, self._kind = self._failures + 1 if kind == self._kind else 0, kind
        if self._failures >= _PATIENCE and self._failures % _RETRY:
            return None
        if not (sensor := find_sensor(positions)):
            return None
        self._kind = None
        return _Fit(sensor, positions.dtype, _misfit(sensor, positions))
