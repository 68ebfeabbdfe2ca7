"""Fit a spinning scanner to a sweep: find its beams, its ticks and its range step, and then refine them."""

from dataclasses import replace

import numpy as np

from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.sensors import lattice
from hybridinr_jax.packing.sensors.beams import find_beams
from hybridinr_jax.packing.sensors.remainders import Rounding
from hybridinr_jax.packing.sensors.spinning import COSINE, OUT, SIDE, SINE, UP, ZERO, Scanner

TURN = 2 * np.pi
_WIDEST = 0.01  # how far a beam may pass beside the axis, as a share of the scene's size
_LEAST_TICKS = 200
_SAMPLE = 1 << 15


def fit_scanner(points: np.ndarray, rounding: Rounding) -> Scanner | None:
    """`points` are finite, float64 and in the file's order."""
    scanner = first_guess(spaced(points, _SAMPLE), rounding)
    if scanner is None:
        return None
    for some in spaced(points, _SAMPLE), points:
        points_ahead, columns = located(scanner, some)
        if len(points_ahead) < len(some) // 2:
            return None
        misfit = Misfit(scanner, points_ahead, columns)
        scanner = misfit.refined()
    return in_firing_order(scanner, columns) if _is_on_its_steps(misfit) else None


def _is_on_its_steps(misfit: "Misfit") -> bool:
    """Smooth data can fake a step. Points miss a real one about as little as they miss their cones."""
    (out, side, up), beams = misfit.errors, misfit.scanner.beams[misfit.beam]
    off_cone = up * beams[:, COSINE] - out * beams[:, SINE]
    noise = np.median(np.abs(off_cone)) + misfit.scanner.rounding.spacing + 1e-6 * np.median(misfit.distance)
    return bool(np.median(np.hypot(out, side)) < 20 * noise)


def first_guess(points: np.ndarray, rounding: Rounding) -> Scanner | None:
    """The scanner, if any, that stood upright at the origin. It is close enough to count ticks and steps."""
    beam = find_beams(points, rounding.spacing)
    if beam is None:
        return None
    (x, y, z), beam = points[beam >= 0].T, beam[beam >= 0]
    radius, turns = np.hypot(x, y), np.arctan2(y, x) / TURN
    size = float(np.quantile(radius, 0.75))
    finest = rounding.spacing or size * 2.0**-23  # The step where the scanner has none.
    beams = np.zeros((beam.max() + 1, 6))
    ticks = _ticks(turns, radius, beam)
    if ticks:
        leans, beams[:, ZERO] = lattice.phase_lines(
            1 / radius, turns * ticks, beam, _WIDEST * size * ticks / TURN
        )
        beams[:, SIDE] = leans * TURN / ticks
    out = np.sqrt(np.abs(radius**2 - beams[beam, SIDE] ** 2))
    rises, beams[:, UP] = Lines(out, beam, 1 / (out * out + size * size), len(beams)).fit(z)
    beams[:, COSINE] = 1 / np.hypot(1, rises)
    beams[:, SINE] = rises * beams[:, COSINE]
    distance = out * beams[beam, COSINE] + (z - beams[beam, UP]) * beams[beam, SINE]
    step = lattice.step(distance, beam, size / 16)
    if step:
        stretches, offsets = lattice.phase_lines(distance, distance / step, beam, 0.002 / step)
        scales = 1 / (1 - stretches * step)
        beams[:, [COSINE, SINE]] *= scales[:, None]
        beams[:, [OUT, UP]] += beams[:, [COSINE, SINE]] * (offsets * step)[:, None]
    if bool(ticks) + bool(step) < (1 if len(beams) >= 4 else 2):
        return None
    ticks = ticks or int(min(TURN * size / finest, 1 << 26))
    return Scanner(rounding, beams, ticks, step or finest, 360 / ticks)


def _ticks(turns: np.ndarray, radius: np.ndarray, beam: np.ndarray) -> int | None:
    """How many a turn has. A beam beside the axis skews the azimuth, but alike for points equally far."""
    low, high = lattice.pairs(radius, beam, (1, 2))
    differences = lattice.wrapped(turns[high] - turns[low])
    differences = differences[np.abs(differences) > 1 / _LEAST_TICKS]
    for bins in 1 << 18, 1 << 21:
        if ticks := lattice.frequency(differences, _LEAST_TICKS, bins):
            return ticks * lattice.finer(differences * ticks)
    return None


class Lines:
    """Weighted least squares of a straight line for each group of points."""

    def __init__(self, x: np.ndarray, groups: np.ndarray, weights: np.ndarray, count: int) -> None:
        self._x, self._groups, self._weights, self._count = x, groups, weights, count
        self._total = self._sums(1) + 1e-300
        self._mean = self._sums(x) / self._total
        self._centred = x - self._mean[groups]
        self._spread = self._sums(self._centred**2)

    def _sums(self, values: np.ndarray | int) -> np.ndarray:
        return np.bincount(self._groups, self._weights * values, self._count)

    def fit(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Slopes and offsets. Where a group's x hardly varies, its line goes through the origin."""
        mean, pull = self._sums(y) / self._total, 1e-10 * self._total * self._mean
        slopes = (self._sums(self._centred * y) + pull * mean) / (self._spread + pull * self._mean + 1e-300)
        return slopes, mean - slopes * self._mean

    def slopes_through_origin(self, y: np.ndarray) -> np.ndarray:
        return self._sums(self._x * y) / (self._sums(self._x**2) + 1e-300)

    def rest(self, y: np.ndarray) -> np.ndarray:
        slopes, offsets = self.fit(y)
        return y - slopes[self._groups] * self._x - offsets[self._groups]


class Misfit:
    """How far points lie from where a scanner puts them: outward, sideways and upward from their beams."""

    def __init__(self, scanner: Scanner, points: np.ndarray, columns: np.ndarray) -> None:
        self.scanner, self.points = scanner, points
        self.beam, self.distance = columns[0].astype(np.intp), columns[2] * scanner.step
        angles = (columns[1] + scanner.beams[self.beam, ZERO]) * scanner.tick_angle
        self._sine, self._cosine = np.sin(angles), np.cos(angles)
        self.errors = self.along_beams((points - scanner.project(columns)) @ scanner.pose[:, :3])
        # Floats are rounded in proportion to their size, and decimals are not.
        self.noise = np.ones(len(points)) if scanner.rounding.step else self.distance
        self.sizes = np.sqrt(sum(error * error for error in self.errors)) / self.noise

    def along_beams(self, vectors: np.ndarray) -> list[np.ndarray]:
        x, y, z = vectors.T
        return [x * self._cosine + y * self._sine, y * self._cosine - x * self._sine, z]

    def weights(self) -> np.ndarray:
        """Robust ones: a point that lies far off hardly counts."""
        usual = np.quantile(self.sizes[:: len(self.sizes) // 4096 + 1], 0.75) + 1e-30
        return 1 / (self.noise**2 * (1 + (self.sizes / (3 * usual)) ** 4))

    def lines(self, weights: np.ndarray | None = None) -> Lines:
        weights = self.weights() if weights is None else weights
        return Lines(self.distance, self.beam, weights, len(self.scanner.beams))

    def refined(self) -> Scanner:
        """The scanner after one step of Gauss-Newton on each beam's six numbers."""
        lines = self.lines()
        slopes, offsets = zip(*map(lines.fit, self.errors), strict=True)
        return moved(self.scanner, np.array(slopes), np.array(offsets))


def moved(scanner: Scanner, slopes: np.ndarray, offsets: np.ndarray) -> Scanner:
    """The scanner with these [3, beams] added to its beams' directions and to where they start."""
    beams = scanner.beams.copy()
    turn = slopes[1] / beams[:, COSINE]
    beams[:, ZERO] += turn / scanner.tick_angle
    beams[:, [COSINE, SINE]] += slopes[[0, 2]].T
    beams[:, [OUT, SIDE, UP]] += offsets.T
    beams[:, OUT] += turn * scanner.beams[:, SIDE]
    beams[:, SIDE] -= turn * scanner.beams[:, OUT]
    return replace(scanner, beams=beams)


def located(scanner: Scanner, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points that lie ahead of some beam, and their columns."""
    columns = scanner.locate(points, np.ones(len(points), bool))
    return points[columns[2] > 0], np.ascontiguousarray(columns[:, columns[2] > 0])


def in_firing_order(scanner: Scanner, columns: np.ndarray) -> Scanner:
    """Number the beams as the rows go through them, and give the same tick to those that fire together."""
    count = len(scanner.beams)
    changes = np.flatnonzero(np.diff(columns[0])) + 1
    before, after = columns[0, changes - 1], columns[0, changes]
    jumps = lattice.wrapped((columns[1, changes] - columns[1, changes - 1]) / scanner.ticks) * scanner.ticks
    follows = np.bincount(before * count + after, minlength=count * count).reshape(count, count)
    order, shifts = [int(columns[0, 0])], [0.0]
    for _ in range(count - 1):
        follows[:, order[-1]] = -1
        order.append(int(np.argmax(follows[order[-1]])))
        seen = np.rint(jumps[(before == order[-2]) & (after == order[-1])])
        usual = np.median(seen) if len(seen) >= 16 else 0
        shifts.append(shifts[-1] + (usual if np.count_nonzero(seen == usual) > 0.75 * len(seen) else 0))
    beams = scanner.beams[order]
    beams[:, ZERO] += shifts - np.rint(np.mean(shifts))
    return replace(scanner, beams=beams)
