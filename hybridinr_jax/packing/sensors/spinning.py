"""A spinning scanner: the map between positions and (beam, tick, range), in both directions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntFlag
from typing import ClassVar

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.sensors.arithmetic import TURN, azimuth, rounded, sine_and_cosine
from hybridinr_jax.packing.sensors.beams import MOST_BEAMS
from hybridinr_jax.packing.sensors.motion import Motion, read_motion, write_motion
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.wire import Reader, Writer, check

Columns = np.ndarray | Sequence[np.ndarray]  # three of int32 [n]
# The six numbers of a beam. At tick 0 and with a ZERO of 0, it points along x and starts at (OUT, SIDE, UP).
COSINE, SINE, ZERO, OUT, SIDE, UP = range(6)
MOST_TICKS = 1 << 28
_FARTHEST = 1 << 30  # in steps of range
_LARGEST = 2.0**60


class Single(IntFlag):
    """The values that the scanner's driver held in single precision."""

    DEGREES = 1
    RADIANS = 2
    SINES = 4
    DISTANCE = 8
    PRODUCTS = 16
    TICK = 32  # The tick's angle and the beam's, before they are added.


@dataclass(frozen=True, eq=False)
class Scanner:
    rounding: Rounding
    beams: np.ndarray  # float64 [beams, 6]
    ticks: int  # in a turn
    step: float  # of range
    degrees: float  # A tick times this is an angle,
    radians: float = math.pi / 180  # and that times this is in radians.
    single: int = 0  # of `Single`
    pose: np.ndarray = field(default_factory=lambda: np.eye(3, 4))  # from the scanner's frame to the file's
    motion: Motion | None = None  # in one sweep, so each tile stores it

    names: ClassVar = "beam", "tick", "range"

    @property
    def tick_angle(self) -> float:
        return self.degrees * self.radians

    @property
    def skews(self) -> np.ndarray:
        """How far each beam's azimuth is ahead of the one that tells the time, in turns."""
        return self.beams[:, ZERO] / self.ticks * bool(self.motion and self.motion.by_tick)

    def at_rest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Roughly, the points in the scanner's frame as it saw them, and their times."""
        times = np.zeros(len(points))
        if self.motion:
            points, times = self.motion.undo(points, self.pose, self.skews.mean())
        return (points - self.pose[:, 3]) @ self.pose[:, :3], times

    def locate(self, positions: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """The nearest beam, tick and range of each row, as int32 [3, n]."""
        points = np.ascontiguousarray(positions, np.float64)
        usable = usable & ((points[:, 0] != 0) | (points[:, 1] != 0))
        if not self.motion or self._hardly_moves(self.motion):
            return self._locate_still(points, usable)
        columns, times = self._locate_moved(self.motion, points, usable, False)
        # Near the ends of the sweep, a point that fits badly may be from the other end.
        ends = np.flatnonzero(np.abs(times) > 0.46)
        errors = np.abs(self.project(columns.take(ends, axis=1)) - points[ends]).sum(axis=1)
        ends, errors = ends[errors > self.step], errors[errors > self.step]
        if len(ends):
            others = self._locate_moved(self.motion, points[ends], usable[ends], True)[0]
            better = np.abs(self.project(others) - points[ends]).sum(axis=1) < errors
            columns[:, ends[better]] = others[:, better]
        return columns

    def _hardly_moves(self, motion: Motion) -> bool:
        turn, shift = np.abs(motion.knots[:, :3]).max(), np.abs(motion.knots[:, 3:]).max()
        return bool(turn < min(self.tick_angle / 8, 1e-4) and shift < self.step / 8)

    def _locate_still(self, points: np.ndarray, usable: np.ndarray) -> np.ndarray:
        columns = np.zeros((3, len(points)), np.int32)
        spacing = 1 / self.motion.divisor if self.motion and self.motion.divisor else self.rounding.spacing
        path = float(np.ptp(self.motion.knots[:, 3:], axis=0).max()) if self.motion else 0.0
        lattice = self.ticks, self.tick_angle, self.step, spacing, path
        _locate(points, usable, self.pose, self.beams, lattice, columns)
        return columns

    def _locate_moved(
        self, motion: Motion, points: np.ndarray, usable: np.ndarray, late: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """A point's time depends on its beam's skew, and its beam on its time, so this may take rounds."""
        zeros = self.skews
        skews = zeros.mean()
        matters = np.ptp(motion.knots, axis=0).max() * np.ptp(zeros) > self.step / 100
        for _ in range(3 if matters else 1):
            still, times = motion.undo(points, self.pose, skews, late)
            columns = self._locate_still(still, usable)
            skews = zeros.take(columns[0]) if matters else skews
        return columns, times

    def measure(self, out: Writer, positions: np.ndarray, usable: np.ndarray) -> np.ndarray:
        write_motion(out, self.motion)
        columns = self.locate(positions, usable)
        _continue_through_gaps(columns, len(self.beams), self.ticks)
        return columns

    def predict(self, source: Reader, columns: Columns) -> np.ndarray:
        check(0 <= columns[0].min() <= columns[0].max() < len(self.beams), "beam")
        return replace(self, motion=read_motion(source)).project(columns)

    def project(self, columns: Columns) -> np.ndarray:
        beam, tick, steps = (np.ascontiguousarray(column) for column in columns)
        points, units = np.empty((len(beam), 3)), (self.degrees, self.radians, self.step)
        _project(beam, tick, steps, self.beams, units, int(self.single), self.pose, points)
        if self.motion:
            self.motion.apply(points, tick, self.ticks, self.pose)
            points[np.flatnonzero(steps == 0)] = 0
        return points

    def raster(self, beam: np.ndarray, tick: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where rows lie in a panorama: the beams from the lowest up, and ticks that agree between beams."""
        ranks = np.argsort(np.argsort(self.beams[:, SINE], kind="stable"))
        zeros = np.rint(self.beams[:, ZERO]).astype(np.int64)
        # A damaged stream's beams are refused only later, once its columns are read.
        return ranks.take(beam, mode="clip"), (tick + zeros.take(beam, mode="clip")) % self.ticks

    def write(self, out: Writer) -> None:
        for number in len(self.beams), self.ticks, int(self.single):
            out.count(number)
        for real in self.degrees, self.radians, self.step:
            out.real(real)
        for reals in self.pose.ravel(), *self.beams.T:
            _write_reals(out, reals)

    @staticmethod
    def read(source: Reader, rounding: Rounding) -> "Scanner":
        count, ticks, single = source.count(MOST_BEAMS), source.count(MOST_TICKS), source.count(63)
        degrees, radians, step = (source.real() for _ in range(3))
        pose = _read_reals(source, 12).reshape(3, 4)
        beams = np.stack([_read_reals(source, count) for _ in range(6)], axis=1)
        check(count and ticks and abs(degrees) <= 360 and abs(degrees * radians) <= 1, "scanner")
        check((np.abs(beams[:, ZERO]) <= 2 * MOST_TICKS).all(), "scanner")
        return Scanner(rounding, beams, ticks, step, degrees, radians, single, pose)


def _write_reals(out: Writer, reals: np.ndarray) -> None:
    narrow = reals.astype(np.float32)
    is_wide = not np.array_equal(narrow.astype(np.float64).view(np.int64), reals.view(np.int64))
    out.count(int(is_wide))
    out.array(reals if is_wide else narrow)


@np.errstate(all="ignore")
def _read_reals(source: Reader, count: int) -> np.ndarray:
    return source.array(count, np.float64 if source.count(1) else np.float32).astype(np.float64)


def _continue_through_gaps(columns: np.ndarray, beams: int, ticks: int) -> None:
    """Give the rows with no return the beam and tick that the rows before them lead one to expect."""
    beam, tick, distance = columns
    if distance.all() or not distance.any():
        return
    hits, gaps = np.flatnonzero(distance), np.flatnonzero(distance == 0)
    last = hits[(np.searchsorted(hits, gaps) - 1).clip(0)]
    first, second = hits[:-1][:4096], hits[1:][:4096]
    if np.count_nonzero(beam[first] == beam[second]) * 2 > len(first) and len(first):
        stride = round(float(np.median((tick[second] - tick[first]) / (second - first))))
        beam[gaps], tick[gaps] = beam[last], (tick[last] + stride * (gaps - last)) % ticks
    else:
        beam[gaps], tick[gaps] = (beam[last] + gaps - last) % beams, tick[last]


@compiled
def _project(
    beam: np.ndarray,
    tick: np.ndarray,
    steps: np.ndarray,
    beams: np.ndarray,
    units: tuple,
    single: int,
    pose: np.ndarray,
    points: np.ndarray,
) -> None:
    degrees, radians, step = units
    products, apart = single & Single.PRODUCTS.value, single & Single.TICK.value
    for i in range(len(beam)):
        b = np.uint64(beam[i])
        angle = rounded(tick[i] * degrees, apart) + rounded(beams[b, ZERO] * degrees, apart)
        angle = rounded(angle, single & Single.DEGREES.value)
        sine, cosine = sine_and_cosine(rounded(angle * radians, single & Single.RADIANS.value))
        sine, cosine = (
            rounded(sine, single & Single.SINES.value),
            rounded(cosine, single & Single.SINES.value),
        )
        distance = rounded(steps[i] * step, single & Single.DISTANCE.value)
        out = rounded(rounded(distance * beams[b, COSINE], products) + beams[b, OUT], products)
        x = rounded(out * cosine, products) - beams[b, SIDE] * sine
        y = rounded(out * sine, products) + beams[b, SIDE] * cosine
        z = rounded(distance * beams[b, SINE], products) + beams[b, UP]
        for axis in range(3):
            value = pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2] * z + pose[axis, 3]
            points[i, axis] = value if steps[i] else 0.0


@compiled
def _locate(
    points: np.ndarray,
    usable: np.ndarray,
    pose: np.ndarray,
    beams: np.ndarray,
    lattice: tuple,
    columns: np.ndarray,
) -> None:
    ticks, tick_angle, step, spacing, path = lattice
    count, last, per_radian, per_turn = len(beams), 0, 1 / tick_angle, 1 / ticks
    successors = np.zeros(count, np.int64)
    for i in range(len(points)):
        a, b, c = points[i, 0] - pose[0, 3], points[i, 1] - pose[1, 3], points[i, 2] - pose[2, 3]
        x = pose[0, 0] * a + pose[1, 0] * b + pose[2, 0] * c
        y = pose[0, 1] * a + pose[1, 1] * b + pose[2, 1] * c
        z = pose[0, 2] * a + pose[1, 2] * b + pose[2, 2] * c
        if not usable[i] or (x == 0 and y == 0):
            continue
        radius, angle = math.sqrt(x * x + y * y), TURN * azimuth(x, y)
        nearness, good = 1 / radius, (spacing + 5e-5 * radius + step / 8) ** 2
        # The beam that followed last time is likeliest, and then the next ones. In a first round only a good
        # fit will do, which rules most beams out at once.
        beam, least = successors[last] - 1, good
        # That is all for points within the scanner's path, which may be its own place and no return.
        for attempt in range(2 * count if radius > path else count):
            beam, least = beam + 1 if beam + 1 < count else 0, _LARGEST if attempt == count else least
            b = np.uint64(beam)
            cosine, sine, lean = beams[b, COSINE], beams[b, SINE], beams[b, SIDE] * nearness
            out, up = radius - 0.5 * beams[b, SIDE] * lean - beams[b, OUT], z - beams[b, UP]
            error = (up * cosine - out * sine) ** 2
            if not error < least:
                continue
            steps = (out * cosine + up * sine) / ((cosine * cosine + sine * sine) * step)
            turn = (angle - lean - lean**3 * (1 / 6)) * per_radian - beams[b, ZERO]
            error += ((steps - np.rint(steps)) * step) ** 2
            error += ((turn - np.rint(turn)) * tick_angle * radius) ** 2
            if error < least and 0.5 < steps < _FARTHEST and abs(lean) < 1:
                least, tick = error, np.rint(turn)
                columns[0, i], columns[2, i] = beam, np.rint(steps)
                columns[1, i] = tick - ticks * np.floor((tick + 0.5) * per_turn)
                if error < good:
                    break
        successors[last] = columns[0, i]
        last = columns[0, i]
