"""A height map, such as a terrain model or a range scanner's: one point at each crossing of two rulings."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hybridinr_jax.packing.quantise import distinct_values, spaced
from hybridinr_jax.packing.sensors.lattice import wrapped
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.sensors.spinning import Columns
from hybridinr_jax.packing.sensors.tables import read_table, write_table
from hybridinr_jax.packing.wire import Reader, Writer, check

_MOST_CROSSINGS = 4  # for each point
_LEAST_LINES = 16
_REPEATS = 4  # of each height, on average
_GENTLE = 0.75  # ranks of height from a point to the next; below this, octrees do as well


@dataclass(frozen=True)
class HeightMap:
    rounding: Rounding
    axes: tuple[int, ...]  # of the rows, the columns and the heights

    names: ClassVar = "row", "column", "height"

    @np.errstate(all="ignore")
    def measure(self, out: Writer, positions: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """Each coordinate is its rank among the tile's, and `out` gets the three tables."""
        values = positions.astype(self.rounding.dtype)
        return np.array([write_table(out, values[:, axis], usable) for axis in self.axes], np.int32)

    def predict(self, source: Reader, columns: Columns) -> np.ndarray:
        points = np.empty((len(columns[0]), 3))
        for axis, ranks in zip(self.axes, columns, strict=True):
            points[:, axis] = read_table(source, ranks, self.rounding.dtype).take(ranks)
        points[columns[2] == 0] = 0
        return points

    def raster(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return row, column

    def write(self, out: Writer) -> None:
        for axis in self.axes:
            out.count(axis)

    @staticmethod
    def read(source: Reader, rounding: Rounding) -> "HeightMap":
        axes = tuple(source.count(2) for _ in range(3))
        check(len(set(axes)) == 3, "height map")
        return HeightMap(rounding, axes)


def fit_height_map(points: np.ndarray, rounding: Rounding) -> HeightMap | None:
    """The height map that these finite float64 points fill, unless an octree or a plain list suits them."""
    run = points[len(points) // 2 :][:2048]
    lines = [len(distinct_values(axis)) for axis in spaced(points, 4096).T]
    for height in 2, 1, 0:
        across = [axis for axis in range(3) if axis != height]
        if lines[across[0]] * lines[across[1]] > _MOST_CROSSINGS * len(points):
            continue
        if _are_alone(run[:, across]) and _are_alone(points[:, across]):
            across.sort(key=lambda axis: np.count_nonzero(np.diff(run[:, axis])))  # as the file's rows run
            return HeightMap(rounding, (*across, height)) if _pays(*points.T[[*across, height]]) else None
    return None


def _are_alone(places: np.ndarray) -> bool:
    """Do nearly all of these float64 [n, 2] differ?"""
    return len(distinct_values(np.ascontiguousarray(places).view(np.complex128)[:, 0])) > 0.99 * len(places)


def _pays(rows: np.ndarray, columns: np.ndarray, heights: np.ndarray) -> bool:
    """Heights must recur, for their table to be cheap. A gentle slope on an even grid is a dense surface."""
    table, ranks = np.unique(heights, return_inverse=True)
    gaps = [np.diff(distinct_values(axis)) for axis in (rows, columns)]
    if len(table) * _REPEATS > len(heights) or min(map(len, gaps)) < _LEAST_LINES:
        return False
    is_uneven = any(np.mean(np.abs(wrapped(own / own.min())) > 0.01) > 0.1 for own in gaps)
    return is_uneven or bool(np.abs(np.diff(ranks[np.lexsort((columns, rows))])).mean() > _GENTLE)
