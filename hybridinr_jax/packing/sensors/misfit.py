"""How far a sweep's points lie from where a scanner puts them, and what that says of its beams."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from hybridinr_jax.packing.sensors.arithmetic import TURN
from hybridinr_jax.packing.sensors.lattice import wrapped
from hybridinr_jax.packing.sensors.spinning import COSINE, OUT, SIDE, SINE, UP, ZERO, Scanner


class NoFit(ValueError):
    """The points turn out not to be this scanner's."""


# On other points the numbers of a fit can also overflow or come to nothing, which NumPy reports as these.
FAILURES = ValueError, ArithmeticError


def trust(sizes: np.ndarray, share: float = 0.75) -> np.ndarray:
    """Robust weights: an error counts little if it is several times as large as this share of them."""
    some = sizes[:: len(sizes) // 4096 + 1]
    place = int(share * len(some))
    return 1 / (1 + np.square(np.square(sizes / (3 * np.partition(some, place)[place] + 1e-30))))


class Lines:
    """Weighted least squares of a straight line for each group of points."""

    def __init__(self, x: np.ndarray, groups: np.ndarray, weights: np.ndarray, count: int) -> None:
        self._x, self._groups, self._weights, self._count = x, groups, weights, count
        self._total = self.sums(1) + 1e-300
        self._mean = self.sums(x) / self._total
        self._centred = x - self._mean[groups]
        self._spread = self.sums(self._centred**2)

    def sums(self, values: np.ndarray | int) -> np.ndarray:
        return np.bincount(self._groups, self._weights * values, self._count)

    def fit(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Slopes and offsets. Where a group's x hardly varies, its line goes through the origin."""
        mean, pull = self.sums(y) / self._total, 1e-10 * self._total * self._mean
        slopes = (self.sums(self._centred * y) + pull * mean) / (self._spread + pull * self._mean + 1e-300)
        return slopes, mean - slopes * self._mean

    def slopes_through_origin(self, y: np.ndarray) -> np.ndarray:
        return self.sums(self._x * y) / (self.sums(self._x**2) + 1e-300)

    def rest(self, y: np.ndarray) -> np.ndarray:
        slopes, offsets = self.fit(y)
        return y - slopes[self._groups] * self._x - offsets[self._groups]


class Misfit:
    """How far points lie from where a scanner puts them: outward, sideways and upward from their beams."""

    def __init__(self, scanner: Scanner, points: np.ndarray, columns: np.ndarray) -> None:
        self.scanner, self.points, self.columns = scanner, points, columns
        self.beam, self.distance = columns[0].astype(np.intp), columns[2] * scanner.step
        angles = (columns[1] + scanner.beams[self.beam, ZERO]) * scanner.tick_angle
        self._sine, self._cosine = np.sin(angles), np.cos(angles)
        x, y, z = ((points - scanner.project(columns)) @ scanner.pose[:, :3]).T
        self.errors = [x * self._cosine + y * self._sine, y * self._cosine - x * self._sine, z]
        # Floats are rounded in proportion to their size, and decimals are not.
        is_even = scanner.rounding.step or (scanner.motion and not scanner.motion.by_tick)
        self.noise = np.ones(len(points)) if is_even else self.distance + np.abs(scanner.pose[:, 3]).max()
        self.sizes = np.sqrt(x * x + y * y + z * z) / self.noise

    @cached_property
    def _still(self) -> np.ndarray:
        return replace(self.scanner, motion=None).project(self.columns)

    @cached_property
    def local(self) -> np.ndarray:
        """Where the scanner puts the points in its own frame."""
        return (self._still - self.scanner.pose[:, 3]) @ self.scanner.pose[:, :3]

    @cached_property
    def times(self) -> np.ndarray:
        motion = self.scanner.motion
        if motion and not motion.by_tick:
            x, y, _ = (self._still - self.scanner.pose[:, 3]).T
            return wrapped(np.arctan2(y, x) / TURN - motion.middle)
        return wrapped(self.columns[1] / self.scanner.ticks - (motion.middle if motion else 0))

    @property
    def usual(self) -> float:
        """The median error, as a length."""
        return float(np.median(self.sizes * self.noise))

    @property
    def volume(self) -> float:
        """The product of the three median errors, whose logarithm is about what remainders cost."""
        return float(np.prod([np.median(np.abs(error)) + self.usual / 100 for error in self.errors]))

    def directions(self) -> list[np.ndarray]:
        """Those of the three errors, each [n, 3]."""
        zero = np.zeros(len(self.points))
        return [
            np.c_[self._cosine, self._sine, zero],
            np.c_[-self._sine, self._cosine, zero],
            np.c_[zero, zero, zero + 1],
        ]

    @cached_property
    def weights(self) -> list[np.ndarray]:
        """For each of the three errors. Some are far noisier than others."""
        sizes = [np.abs(error) / self.noise for error in self.errors]
        floor, robust = np.median(self.sizes) / 32 + 1e-30, trust(self.sizes) / self.noise**2
        return [robust * trust(size + floor) / (np.median(size) + floor) ** 2 for size in sizes]

    @cached_property
    def lines(self) -> list[Lines]:
        return [Lines(self.distance, self.beam, weights, len(self.scanner.beams)) for weights in self.weights]

    def refined(self) -> Scanner:
        """The scanner after one step of Gauss-Newton on each beam's six numbers."""
        slopes, offsets = zip(*map(Lines.fit, self.lines, self.errors), strict=True)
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
    if np.count_nonzero(columns[2]) <= len(points) // 4:
        raise NoFit
    return points[columns[2] > 0], np.ascontiguousarray(columns[:, columns[2] > 0])
