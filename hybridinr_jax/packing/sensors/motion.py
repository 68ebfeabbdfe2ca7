"""The correction of a sweep for the scanner's own motion while it turned, and the undoing of it."""

from dataclasses import dataclass

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.sensors.arithmetic import azimuth, rounded
from hybridinr_jax.packing.wire import Reader, Writer

MOST_TERMS = 6
Vector = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Motion:
    """A point is turned about the scanner and shifted, by polynomials in its time from -0.5 to 0.5."""

    terms: np.ndarray  # float64 [powers of time, 6]: a rotation vector and a shift, in the file's frame
    middle: float  # the azimuth at time 0, in turns
    by_tick: bool  # That azimuth is the tick's. Otherwise it is the point's own, in the file's frame.
    divisor: float = 0.0  # If not zero, points were rounded to multiples of its reciprocal before they moved.

    def apply(self, points: np.ndarray, tick: np.ndarray, ticks: int, pose: np.ndarray) -> None:
        _apply(points, tick, ticks if self.by_tick else 0, self.terms, self.middle, self.divisor, pose)

    def undo(
        self, points: np.ndarray, pose: np.ndarray, skews: np.ndarray, late: bool
    ) -> tuple[np.ndarray, ...]:
        """The points as they were, and their times.

        `skews` tell how far each point's azimuth is ahead of its tick's. Near the ends of the sweep a point
        could be from either, and `late` asks for the end that it seems not to be from.
        """
        still, times = np.empty_like(points), np.empty(len(points))
        dial = pose if self.by_tick else np.eye(3, 4)
        _undo(points, self.terms, self.middle + skews, late, pose, dial, still, times)
        return still, times


def write_motion(out: Writer, motion: Motion | None) -> None:
    out.count(len(motion.terms) if motion else 0)
    if motion:
        out.count(int(motion.by_tick))
        for real in motion.middle, motion.divisor, *motion.terms.ravel():
            out.real(real)


def read_motion(source: Reader) -> Motion | None:
    if not (count := source.count(MOST_TERMS)):
        return None
    by_tick = bool(source.count(1))
    middle, divisor, *terms = (source.real() for _ in range(2 + 6 * count))
    return Motion(np.array(terms).reshape(count, 6), middle, by_tick, divisor)


@inlined
def _at(terms: np.ndarray, first: int, time: float) -> Vector:
    x = y = z = 0.0
    for power in range(len(terms) - 1, -1, -1):
        x = x * time + terms[power, first]
        y = y * time + terms[power, first + 1]
        z = z * time + terms[power, first + 2]
    return x, y, z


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
def _apply(
    points: np.ndarray,
    tick: np.ndarray,
    ticks: int,
    terms: np.ndarray,
    middle: float,
    divisor: float,
    pose: np.ndarray,
) -> None:
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        if divisor:
            x = rounded(np.rint(x * divisor) / divisor, 1)
            y = rounded(np.rint(y * divisor) / divisor, 1)
            z = rounded(np.rint(z * divisor) / divisor, 1)
        time = (tick[i] / ticks if ticks else azimuth(x, y)) - middle
        time -= np.rint(time)
        a, b, c = _at(terms, 0, time)
        x, y, z = _turned(x - pose[0, 3], y - pose[1, 3], z - pose[2, 3], a, b, c)
        a, b, c = _at(terms, 3, time)
        points[i, 0], points[i, 1], points[i, 2] = x + a + pose[0, 3], y + b + pose[1, 3], z + c + pose[2, 3]


@compiled
def _undo(
    points: np.ndarray,
    terms: np.ndarray,
    middles: np.ndarray,
    late: bool,
    pose: np.ndarray,
    dial: np.ndarray,
    still: np.ndarray,
    times: np.ndarray,
) -> None:
    for i in range(len(points)):
        x, y, z, time = points[i, 0], points[i, 1], points[i, 2], 0.0
        for attempt in range(16):
            a, b, c = x - dial[0, 3], y - dial[1, 3], z - dial[2, 3]
            across = dial[0, 0] * a + dial[1, 0] * b + dial[2, 0] * c
            change = azimuth(across, dial[0, 1] * a + dial[1, 1] * b + dial[2, 1] * c) - middles[i] - time
            change -= np.rint(change)
            time += change - np.sign(change) if late and not attempt else change
            a, b, c = _at(terms, 3, time)
            x, y, z = (
                points[i, 0] - a - pose[0, 3],
                points[i, 1] - b - pose[1, 3],
                points[i, 2] - c - pose[2, 3],
            )
            a, b, c = _at(terms, 0, time)
            x, y, z = _turned(x, y, z, -a, -b, -c)
            x, y, z = x + pose[0, 3], y + pose[1, 3], z + pose[2, 3]
            if attempt and abs(change) < 3e-4:
                break
        still[i, 0], still[i, 1], still[i, 2], times[i] = x, y, z, time
