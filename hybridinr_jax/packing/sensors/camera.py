"""A depth camera: the map between positions and (row, column, depth), and the fit of its rays."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntFlag
from functools import partial
from itertools import product
from typing import ClassVar, NamedTuple

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.sensors import lattice
from hybridinr_jax.packing.sensors.apex import find_apex
from hybridinr_jax.packing.sensors.arithmetic import rounded
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.sensors.spinning import Columns
from hybridinr_jax.packing.sensors.tables import read_table, write_table
from hybridinr_jax.packing.wire import Reader, Writer, check

_MOST_PIXELS = 1 << 20  # along one side
_NARROWEST = 0.05  # field of view, in radians
_DEPTH_AXES = 2, 0, 1  # likeliest first


class Habit(IntFlag):
    """How a driver computes `(pixel - centre) · depth · scale`."""

    SINGLE = 1  # It rounds each step to single precision.
    DIVIDES = 2  # It divides by the scale, which is then the focal length.
    PIXEL_FIRST = 4  # It scales the pixel,
    DEPTH_FIRST = 8  # or the depth, and not their product.


class Lens(NamedTuple):
    """One side of the image."""

    axis: int
    habit: int
    centre: float
    scale: float
    unit: float = 0.0  # If not zero, the driver multiplies by the depth as a whole number of these.

    @property
    def pitch(self) -> float:
        """The tangent of the angle between two pixels."""
        return (1 / self.scale if self.habit & Habit.DIVIDES else self.scale) / (self.unit or 1)

    def pixels(self, points: np.ndarray, depths: np.ndarray) -> np.ndarray:
        exact = np.divide(points[:, self.axis], depths, dtype=np.float64) / self.pitch + self.centre
        return np.rint(exact).clip(-_MOST_PIXELS, _MOST_PIXELS)

    def project(self, pixels: np.ndarray, ranks: np.ndarray, depths: np.ndarray, points: np.ndarray) -> None:
        depths = np.rint(depths / self.unit) if self.unit else depths
        _project(pixels, ranks, depths, int(self.habit), self.centre, self.scale, points, self.axis)


_Guess = Callable[[np.ndarray, int, np.ndarray], Lens | None]  # from points, an axis and their depths


@dataclass(frozen=True)
class Camera:
    rounding: Rounding
    rows: Lens
    columns: Lens
    apex: tuple[float, ...] = ()  # where it stood, unless that was the origin

    names: ClassVar = "row", "column", "depth"

    @property
    def _depth_axis(self) -> int:
        return 3 - self.rows.axis - self.columns.axis

    @np.errstate(all="ignore")
    def measure(self, out: Writer, positions: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """A depth is its rank among the tile's, from 1, and `out` gets the table of them."""
        depths = positions[:, self._depth_axis].astype(self.rounding.dtype)
        points = positions - np.array(self.apex) if self.apex else positions
        ahead = points[:, self._depth_axis]
        columns = np.zeros((3, len(positions)), np.int32)
        columns[2] = write_table(out, depths, usable & (ahead != 0))
        if columns[2].any():
            columns[0], columns[1] = (lens.pixels(points, ahead) for lens in (self.rows, self.columns))
            _continue_through_gaps(columns)
        return columns

    @np.errstate(all="ignore")
    def predict(self, source: Reader, columns: Columns) -> np.ndarray:
        row, column, rank = columns
        depths, points = read_table(source, rank, self.rounding.dtype), np.empty((len(rank), 3))
        points[:, self._depth_axis] = depths.take(rank)
        ahead = depths - self.apex[self._depth_axis] if self.apex else depths
        for lens, pixels in (self.rows, row), (self.columns, column):
            lens.project(pixels, rank, ahead, points)
            if self.apex:
                points[:, lens.axis] += np.where(rank, self.apex[lens.axis], 0)
        return points

    def resolves(self, points: np.ndarray) -> bool:
        """Are its pixels coarser than the grid at most of these points? Finer ones would fit any cloud."""
        depths = points[:, self._depth_axis].astype(np.float64) - (self.apex or (0, 0, 0))[self._depth_axis]
        return bool(2 * (np.abs(depths * self.rows.pitch) >= self.rounding.spacing).sum() >= len(points))

    def raster(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return row, column

    def write(self, out: Writer) -> None:
        for lens in self.rows, self.columns:
            out.count(lens.axis)
            out.count(int(lens.habit))
            for real in lens.centre, lens.scale, lens.unit:
                out.real(real)
        out.count(len(self.apex))
        for real in self.apex:
            out.real(real)

    @staticmethod
    def read(source: Reader, rounding: Rounding) -> "Camera":
        rows, columns = (
            Lens(source.count(2), source.count(11), source.real(), source.real(), source.real())
            for _ in range(2)
        )
        apex = tuple(source.real() for _ in range(source.count(3)))
        check(rows.axis != columns.axis and len(apex) in (0, 3), "camera")
        return Camera(rounding, rows, columns, apex)


@compiled
def _project(
    pixels: np.ndarray,
    ranks: np.ndarray,
    depths: np.ndarray,
    habit: int,
    centre: float,
    scale: float,
    points: np.ndarray,
    axis: int,
) -> None:
    single, divides = habit & Habit.SINGLE.value, habit & Habit.DIVIDES.value
    for i in range(len(pixels)):
        pixel, depth = rounded(pixels[i] - centre, single), depths[np.uint64(ranks[i])]
        if habit & Habit.PIXEL_FIRST.value:
            first, second = pixel, depth
        elif habit & Habit.DEPTH_FIRST.value:
            first, second = depth, pixel
        else:
            first, second = rounded(pixel * depth, single), 1.0
        value = rounded(first / scale if divides else first * scale, single) * second
        points[i, axis] = value if ranks[i] else 0.0


def _continue_through_gaps(columns: np.ndarray) -> None:
    """Give empty pixels their own row and column if the tile is a whole image, or else those before them."""
    row, column, rank = columns
    hits, gaps = np.flatnonzero(rank), np.flatnonzero(rank == 0)
    first, last, some = hits[0], hits[-1], spaced(hits, 256)
    width = (last - first - column[last] + column[first]) // max(row[last] - row[first], 1)
    top, left = row[first] - first // max(width, 1), column[first] - first % max(width, 1)
    if width > 0 and np.mean((row[some] - top) * width + column[some] - left == some) > 0.9:
        row[gaps], column[gaps] = top + gaps // width, left + gaps % width
    else:
        columns[:2, gaps] = columns[:2, hits[(np.searchsorted(hits, gaps) - 1).clip(0)]]


def fit_camera(points: np.ndarray, rounding: Rounding) -> Camera | None:
    """The camera, if any, that looked along an axis. `points` are finite and float64."""
    for depth_axis in _DEPTH_AXES:
        if camera := _fitted(points, depth_axis, rounding, partial(_guess_lens, spacing=rounding.spacing)):
            return camera
    for depth_axis in _DEPTH_AXES:
        with suppress(np.linalg.LinAlgError):
            if camera := _moved(points, depth_axis, rounding):
                return camera
    return None


def _moved(points: np.ndarray, depth_axis: int, rounding: Rounding) -> Camera | None:
    if not (found := find_apex(points, depth_axis, rounding.spacing)):
        return None
    apex, sides = found
    lenses = {axis: Lens(axis, 0, side.centre, side.slope) for axis, side in sides.items()}
    camera = _fitted(points - apex, depth_axis, rounding, lambda _, axis, __: lenses[axis])
    return replace(camera, apex=tuple(apex.tolist())) if camera and apex.any() else camera


def _fitted(points: np.ndarray, depth_axis: int, rounding: Rounding, guess: _Guess) -> Camera | None:
    """A camera at the origin."""
    # Even steps through the rows would fake a pitch.
    sample = points[np.random.default_rng(0).integers(len(points), size=2048)]
    ahead = sample[sample[:, depth_axis] * np.median(sample[:, depth_axis]) > 0]
    if len(ahead) < 0.99 * len(sample):
        return None
    depths, lenses = ahead[:, depth_axis], []
    for axis in {0, 1, 2} - {depth_axis}:
        rough = guess(ahead, axis, depths)
        if not (lens := rough and _refined(rough, ahead, depths, rounding.spacing)):
            return None
        lenses.append(lens)
    run = points[len(points) // 2 :][:4096]
    moves = [np.diff(lens.pixels(run, run[:, depth_axis])) for lens in lenses]
    lenses = [_along(lens, move, ahead, depths) for lens, move in zip(lenses, moves, strict=True)]
    lenses = [_like_its_driver(lens, ahead, depths, rounding) for lens in lenses]
    slower, faster = np.argsort([np.count_nonzero(move) for move in moves], kind="stable")
    return Camera(rounding, lenses[slower], lenses[faster])


def _guess_lens(points: np.ndarray, axis: int, depths: np.ndarray, spacing: float) -> Lens | None:
    tangents, together = points[:, axis] / depths, np.zeros(len(points), np.intp)
    view = float(np.diff(np.quantile(tangents, [0.02, 0.98]))[0])
    pitch = lattice.step(tangents, together, view / 8) if _NARROWEST < view < 20 else None
    if not pitch or pitch * np.median(np.abs(depths)) < 1.2 * spacing:
        return None
    slopes, offsets = lattice.phase_lines(tangents, tangents / pitch, together, 0.002 / pitch)
    return Lens(axis, 0, -float(offsets[0]), 1 / (1 / pitch - float(slopes[0])))


def _refined(lens: Lens, points: np.ndarray, depths: np.ndarray, spacing: float) -> Lens | None:
    axis, pitch = lens.axis, abs(lens.pitch)
    tangents = points[:, axis] / depths
    for _ in range(3):
        pixels = lens.pixels(points, depths)
        misses = np.abs(tangents / lens.scale + lens.centre - pixels)
        noise = 1 / np.abs(depths) if spacing else np.abs(tangents) + pitch
        weights = 1 / (noise * (1 + (misses / (8 * np.median(misses) + 1e-20)) ** 2))
        scale, offset = np.polyfit(pixels, tangents, 1, w=weights, full=True)[0]  # `full` never warns.
        lens = Lens(axis, 0, float(-offset / scale), float(scale))
    # On a grid, rounding alone puts half of the points a quarter of its step off.
    allowed = min(max(0.15, 0.3 * spacing / (pitch * float(np.median(np.abs(depths))))), 0.22)
    return lens if np.median(misses) < allowed else None


def _along(lens: Lens, moves: np.ndarray, points: np.ndarray, depths: np.ndarray) -> Lens:
    """The lens with pixels that count up as the file's rows do, from about zero."""
    if np.sign(moves).sum() < 0:
        lens = lens._replace(centre=-lens.centre, scale=-lens.scale)
    return lens._replace(centre=lens.centre - float(lens.pixels(points, depths).min()))


def _like_its_driver(lens: Lens, points: np.ndarray, depths: np.ndarray, rounding: Rounding) -> Lens:
    """The way of computing that gets most coordinates exactly right."""
    pixels, ranks = (
        lens.pixels(points, depths).astype(np.int32),
        np.arange(1, len(points) + 1, dtype=np.int32),
    )
    table, made = np.append(0.0, depths), np.empty((len(points), 3))

    wanted = rounding.codes(points[:, lens.axis])

    def exact(candidate: Lens) -> int:
        candidate.project(pixels, ranks, table, made)
        return int(np.count_nonzero(rounding.codes(made[:, lens.axis]) == wanted))

    return max(_habits(lens, Rounding.of(depths.astype(rounding.dtype)).spacing), key=exact)


def _habits(lens: Lens, spacing: float) -> Iterator[Lens]:
    """A calibration's numbers are short decimals, or single floats, or neither."""
    centres = {
        lens.centre,
        round(lens.centre, 4),
        *(round(lens.centre * 2**bits) / 2**bits for bits in (14, 15, 16)),
    }
    focals = {1 / lens.scale, round(1 / lens.scale, 3), float(np.float32(1 / lens.scale))}
    for habit, unit, centre, focal in product(range(12), {0.0, spacing}, centres, focals - {0.0}):
        scale = focal / (unit or 1) if habit & Habit.DIVIDES else (unit or 1) / focal
        yield Lens(
            lens.axis, habit, centre, float(np.float32(scale)) if habit & Habit.SINGLE else scale, unit
        )
