"""A depth camera: the map between positions and (row, column, depth), and the fit of its rays."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntFlag
from itertools import product
from typing import ClassVar, NamedTuple

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.grid import read_remainder, write_remainder
from hybridinr_jax.packing.quantise import distinct_values, quantise, spaced
from hybridinr_jax.packing.sensors import lattice
from hybridinr_jax.packing.sensors.arithmetic import rounded
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.sensors.spinning import Columns
from hybridinr_jax.packing.wire import Reader, Writer, check

_MOST_PIXELS = 1 << 20  # along one side
_NARROWEST = 0.05  # field of view, in radians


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


@dataclass(frozen=True)
class Camera:
    rounding: Rounding
    rows: Lens
    columns: Lens

    names: ClassVar = "row", "column", "depth"

    @property
    def _depth_axis(self) -> int:
        return 3 - self.rows.axis - self.columns.axis

    @np.errstate(all="ignore")
    def measure(self, out: Writer, positions: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """A depth is its rank among the tile's, from 1, and `out` gets the table of them."""
        depths = positions[:, self._depth_axis].astype(self.rounding.dtype)
        usable = usable & (depths != 0)
        table = quantise(distinct_values(depths[usable]), 2) if usable.any() else None
        columns = np.zeros((3, len(positions)), np.int32)
        out.count(len(table.values) if table else 0)
        if table:
            out.array(table.index)
            write_remainder(out, table.grid, table.index, table.values)
            columns[2, usable] = np.searchsorted(table.values, depths[usable]) + 1
            columns[0], columns[1] = (lens.pixels(positions, depths) for lens in (self.rows, self.columns))
            _continue_through_gaps(columns)
        return columns

    @np.errstate(all="ignore")
    def predict(self, source: Reader, columns: Columns) -> np.ndarray:
        row, column, rank = columns
        depths = np.zeros(source.count(len(rank)) + 1)
        if len(depths) > 1:
            depths[1:] = read_remainder(source, source.array(len(depths) - 1), self.rounding.dtype)
        check(0 <= rank.min() <= rank.max() < len(depths), "depth")
        points = np.empty((len(rank), 3))
        points[:, self._depth_axis] = depths.take(rank)
        self.rows.project(row, rank, depths, points)
        self.columns.project(column, rank, depths, points)
        return points

    def raster(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return row, column

    def write(self, out: Writer) -> None:
        for lens in self.rows, self.columns:
            out.count(lens.axis)
            out.count(int(lens.habit))
            for real in lens.centre, lens.scale, lens.unit:
                out.real(real)

    @staticmethod
    def read(source: Reader, rounding: Rounding) -> "Camera":
        rows, columns = (
            Lens(source.count(2), source.count(11), source.real(), source.real(), source.real())
            for _ in range(2)
        )
        check(rows.axis != columns.axis, "camera")
        return Camera(rounding, rows, columns)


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
    """The camera, if any, that looked from the origin along an axis. `points` are finite and float64."""
    sample = points[
        np.random.default_rng(0).integers(len(points), size=2048)
    ]  # Even steps would fake a pitch.
    for depth_axis in 2, 0, 1:
        depths = sample[:, depth_axis]
        ahead = sample[depths * np.median(depths) > 0]
        if len(ahead) < 0.99 * len(sample):
            continue
        lenses = []
        for axis in {0, 1, 2} - {depth_axis}:
            if not (lens := _fit_lens(ahead, axis, ahead[:, depth_axis], rounding.spacing)):
                break
            lenses.append(lens)
        else:
            run = points[len(points) // 2 :][:4096]
            moves = [np.diff(lens.pixels(run, run[:, depth_axis])) for lens in lenses]
            lenses = [
                _along(lens, move, ahead, ahead[:, depth_axis])
                for lens, move in zip(lenses, moves, strict=True)
            ]
            lenses = [_like_its_driver(lens, ahead, ahead[:, depth_axis], rounding) for lens in lenses]
            slower, faster = np.argsort([np.count_nonzero(move) for move in moves], kind="stable")
            return Camera(rounding, lenses[slower], lenses[faster])
    return None


def _fit_lens(points: np.ndarray, axis: int, depths: np.ndarray, spacing: float) -> Lens | None:
    tangents, together = points[:, axis] / depths, np.zeros(len(points), np.intp)
    view = float(np.diff(np.quantile(tangents, [0.02, 0.98]))[0])
    pitch = lattice.step(tangents, together, view / 8) if _NARROWEST < view < 20 else None
    if not pitch or pitch * np.median(np.abs(depths)) < 1.2 * spacing:
        return None
    slopes, offsets = lattice.phase_lines(tangents, tangents / pitch, together, 0.002 / pitch)
    lens = Lens(axis, 0, -float(offsets[0]), 1 / (1 / pitch - float(slopes[0])))
    for _ in range(3):
        pixels = lens.pixels(points, depths)
        misses = np.abs(tangents / lens.scale + lens.centre - pixels)
        noise = 1 / np.abs(depths) if spacing else np.abs(tangents) + pitch
        weights = 1 / (noise * (1 + (misses / (8 * np.median(misses) + 1e-20)) ** 2))
        scale, offset = np.polyfit(pixels, tangents, 1, w=weights)
        lens = Lens(axis, 0, float(-offset / scale), float(scale))
    return lens if np.median(misses) < 0.15 else None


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
