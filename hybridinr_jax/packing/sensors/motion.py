"""The correction of a sweep for the scanner's own motion while it turned, and the undoing of it."""

from dataclasses import dataclass, replace

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.sensors.arithmetic import azimuth, rounded
from hybridinr_jax.packing.wire import Reader, Writer, check

MOST_KNOTS = 65
Vector = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Motion:
    """Each point is turned about the scanner and shifted, by amounts that depend on its time in the sweep.

    Times run from -0.5 to 0.5. The amounts are given at evenly spaced knots, and are linear between those.
    """

    knots: np.ndarray  # float64 [at least 2, 6]: a rotation vector and a shift, in the file's frame
    middle: float  # the azimuth at time 0, in turns
    by_tick: bool  # That azimuth is the tick's. Otherwise it is the point's own, along the file's axes.
    divisor: float = 0.0  # If not zero, points were rounded to multiples of its reciprocal before they moved.

    @staticmethod
    def none(middle: float, by_tick: bool) -> "Motion":
        return Motion(np.zeros((2, 6)), middle, by_tick)

    @property
    def times(self) -> np.ndarray:
        return np.linspace(-0.5, 0.5, len(self.knots))

    def resampled(self, count: int, delay: float = 0.0) -> "Motion":
        """Much the same motion with so many knots, on a clock that starts later."""
        times, rate = np.linspace(-0.5, 0.5, count) + delay, self.knots[-1] - self.knots[0]
        knots = np.stack([np.interp(times, self.times, column) for column in self.knots.T], axis=1)
        return replace(
            self, knots=knots + np.outer(times - times.clip(-0.5, 0.5), rate), middle=self.middle + delay
        )

    def apply(self, points: np.ndarray, tick: np.ndarray, ticks: int, pose: np.ndarray) -> None:
        if self.divisor:
            _round(points.reshape(-1), self.divisor)
        turns = tick / ticks if self.by_tick else azimuths(points, _unturned(pose))
        _move(points, turns - self.middle, self.knots, pose, True, points)

    def undo(
        self, points: np.ndarray, pose: np.ndarray, skews: np.ndarray | float = 0.0, late: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The points as they were, and their times.

        `skews` tell how far each point's azimuth is ahead of its tick's. Near the ends of the sweep a point
        could be from either, and `late` asks for the end that it seems not to be from.
        """
        dial, middles = (
            pose if self.by_tick else _unturned(pose),
            np.broadcast_to(self.middle + skews, len(points)),
        )
        times = azimuths(points, dial) - middles
        times -= np.rint(times)
        times -= np.sign(times) * late
        still, rows = np.empty_like(points), slice(None)
        _move(points, times, self.knots, pose, False, still)
        # Time and place depend on each other. Each round leaves a small share of the last one's change.
        for _ in range(12):
            changes = azimuths(still[rows], dial) - middles[rows] - times[rows]
            changes -= np.rint(changes)
            times[rows] += changes
            part = still[rows]
            _move(points[rows], times[rows], self.knots, pose, False, part)
            still[rows] = part
            rows = np.arange(len(points))[rows][np.abs(changes) > 2e-3]
            if not len(rows):
                break
        return still, times


def _unturned(pose: np.ndarray) -> np.ndarray:
    return np.hstack([np.eye(3), pose[:, 3:]])


def write_motion(out: Writer, motion: Motion | None) -> None:
    out.count(len(motion.knots) if motion else 0)
    if motion:
        out.count(int(motion.by_tick))
        for real in motion.middle, motion.divisor, *motion.knots.ravel():
            out.real(real)


def read_motion(source: Reader) -> Motion | None:
    if not (count := source.count(MOST_KNOTS)):
        return None
    check(count >= 2, "motion")
    by_tick = bool(source.count(1))
    middle, divisor, *knots = (source.real() for _ in range(2 + 6 * count))
    return Motion(np.array(knots).reshape(count, 6), middle, by_tick, divisor)


@compiled
def _round(values: np.ndarray, divisor: float) -> None:
    for i in range(len(values)):
        values[i] = rounded(np.rint(values[i] * divisor) / divisor, 1)


@compiled
def azimuths(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """In turns, about the third axis of a pose."""
    flat, turns = points.reshape(-1), np.empty(len(points))
    xx, xy, _, x0 = pose[0]
    yx, yy, _, y0 = pose[1]
    zx, zy, _, z0 = pose[2]
    for i in range(len(turns)):
        x, y, z = flat[3 * i] - x0, flat[3 * i + 1] - y0, flat[3 * i + 2] - z0
        turns[i] = azimuth(xx * x + yx * y + zx * z, xy * x + yy * y + zy * z)
    return turns


@inlined
def _between(knots: np.ndarray, knot: int, share: float, first: int) -> Vector:
    before, after = np.uint64(knot), np.uint64(knot + 1)
    x, y, z = knots[before, first], knots[before, first + 1], knots[before, first + 2]
    return (
        x + share * (knots[after, first] - x),
        y + share * (knots[after, first + 1] - y),
        z + share * (knots[after, first + 2] - z),
    )


@inlined
def _turned(x: float, y: float, z: float, a: float, b: float, c: float) -> Vector:
    """Rodrigues's formula for the rotation vector (a, b, c), with series for its two factors."""
    square = a * a + b * b + c * c
    once = 1 - square * (1 / 6 - square * (1 / 120))
    twice = 0.5 - square * (1 / 24 - square * (1 / 720))
    u, v, w = b * z - c * y, c * x - a * z, a * y - b * x
    return (
        x + once * u + twice * (b * w - c * v),
        y + once * v + twice * (c * u - a * w),
        z + once * w + twice * (a * v - b * u),
    )


@compiled
def _move(
    points: np.ndarray,
    times: np.ndarray,
    knots: np.ndarray,
    pose: np.ndarray,
    forward: bool,
    moved: np.ndarray,
) -> None:
    spans, x0, y0, z0 = len(knots) - 1, pose[0, 3], pose[1, 3], pose[2, 3]
    for i in range(len(points)):
        place = ((times[i] - np.rint(times[i]) if forward else times[i]) + 0.5) * spans
        knot = np.int64(min(place, spans - 1)) if place > 0 else 0  # NaN, too, gets the first.
        a, b, c = _between(knots, knot, place - knot, 0)
        u, v, w = _between(knots, knot, place - knot, 3)
        x, y, z = points[i, 0] - x0, points[i, 1] - y0, points[i, 2] - z0
        if forward:
            x, y, z = _turned(x, y, z, a, b, c)
            x, y, z = x + u, y + v, z + w
        else:
            x, y, z = _turned(x - u, y - v, z - w, -a, -b, -c)
        moved[i, 0], moved[i, 1], moved[i, 2] = x + x0, y + y0, z + z0
