"""What turns a sensor's predicted positions into the file's own, to the last bit."""

from dataclasses import dataclass

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.grid import Grid, bits_of, read_remainder, write_remainder
from hybridinr_jax.packing.quantise import quantise, spaced
from hybridinr_jax.packing.wire import Reader, Writer, check

_LEVELS = 12  # Floats are grouped by how many binary orders they lie below their point's largest coordinate.
_FEW = 24  # If at most one correction in so many is not zero, those alone are listed.
_FARTHEST = 2.0**60


@dataclass(frozen=True)
class Rounding:
    """How a file rounded its positions: to floats, or to the values `i·step / divisor`."""

    narrow: bool = False  # The positions are float64, but their values are float32.
    step: float = 0.0  # 0 for floats
    divisor: float = 1.0

    @staticmethod
    def of(points: np.ndarray) -> "Rounding":
        """A guess from some finite points."""
        if points.dtype.kind != "f":
            return Rounding(step=1.0)
        values = spaced(points, 1024).ravel()
        narrow = values.itemsize == 8 and bool(np.mean(values.astype(np.float32) == values) > 0.99)
        grid = quantise(values.astype(np.float32) if narrow else values, len(values) + 1).grid
        is_coarse = grid.step / grid.divisor > np.median(np.abs(values)) * np.finfo(values.dtype).eps * 4
        if grid.binary or grid.origin or grid.shift or not is_coarse:
            return Rounding(narrow)
        return Rounding(narrow, float(grid.step), float(grid.divisor))

    @property
    def spacing(self) -> float:
        return self.step / self.divisor

    def stored_type(self, dtype: np.dtype) -> np.dtype:
        return np.dtype(np.float32) if self.narrow else dtype

    @np.errstate(all="ignore")
    def holds(self, positions: np.ndarray) -> np.ndarray:
        """Which rows can be predicted? The others are stored as they are."""
        good = np.abs(positions) < _FARTHEST * (self.spacing or 1)
        if self.narrow:
            good &= positions.astype(np.float32) == positions
        return good[:, 0] & good[:, 1] & good[:, 2]

    def index(self, values: np.ndarray) -> np.ndarray:
        scaled = np.multiply(values, self.divisor / self.step, dtype=np.float64)
        return np.rint(scaled, out=scaled).astype(np.int64)

    def write(self, out: Writer) -> None:
        out.count(self.narrow + 2 * bool(self.step))
        if self.step:
            out.real(self.step)
            out.real(self.divisor)

    @staticmethod
    def read(source: Reader, dtype: np.dtype) -> "Rounding":
        flags = source.count(3)
        step, divisor = (source.real(), source.real()) if flags & 2 else (0.0, 1.0)
        check(dtype == np.float64 or not flags & 1, "rounding")
        check(step > 0 if flags & 2 else dtype.kind == "f", "rounding")
        return Rounding(bool(flags & 1), step, divisor)


@np.errstate(all="ignore")
def write_positions(
    out: Writer, rounding: Rounding, predicted: np.ndarray, strays: np.ndarray, positions: np.ndarray
) -> None:
    """`predicted` is float64 [n, 3], and zero in the rows that `strays` lists."""
    for axis in positions[strays].T:
        out.array(axis)
    wanted = positions.astype(rounding.stored_type(positions.dtype), order="C")
    wanted[strays] = 0
    if rounding.step:
        index = rounding.index(wanted)
        _write_corrections(out, rounding.index(predicted), index, 63)
        grid = Grid(rounding.step, 0, rounding.divisor) if wanted.dtype.kind == "f" else Grid()
        write_remainder(out, grid, index.ravel(), wanted.ravel())
    else:
        near = predicted.astype(wanted.dtype)
        _write_corrections(out, bits_of(near), bits_of(wanted), np.finfo(near.dtype).nmant)


@np.errstate(all="ignore")
def read_positions(
    source: Reader, rounding: Rounding, predicted: np.ndarray, strays: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    stray_axes = [source.array(len(strays), dtype) for _ in range(3)]
    if rounding.step:
        index = rounding.index(predicted)
        _correct(source, index, 63)
        values = read_remainder(source, index.ravel(), rounding.stored_type(dtype)).reshape(-1, 3)
    else:
        values = predicted.astype(rounding.stored_type(dtype))
        _correct(source, bits_of(values), np.finfo(values.dtype).nmant)
    positions = values.astype(dtype, copy=False)
    for axis, stray_axis in zip(positions.T, stray_axes, strict=True):
        axis[strays] = stray_axis
    return positions


def _write_corrections(out: Writer, near: np.ndarray, wanted: np.ndarray, fraction_bits: int) -> None:
    rest = (wanted - near).ravel()
    is_dense = np.count_nonzero(rest) * _FEW > len(rest)
    out.count(int(is_dense))
    if is_dense:
        places, counts = _group(near, fraction_bits)
        grouped = np.empty(counts.sum(), rest.dtype)
        grouped[places] = rest
        for group in np.split(grouped, np.cumsum(counts)[:-1]):
            out.array(group, noise=True)
        rest -= grouped.take(places)
    out.sparse(rest, rest != 0)


def _correct(source: Reader, near: np.ndarray, fraction_bits: int) -> None:
    flat = near.reshape(-1)
    if source.count(1):
        places, counts = _group(near, fraction_bits)
        flat += np.concatenate([source.array(count, near.dtype) for count in counts.tolist()]).take(places)
    rows, corrections = source.sparse(len(flat), near.dtype)
    flat[rows] += corrections


@compiled
def _group(near: np.ndarray, fraction_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Each coordinate's place when they are sorted by axis and level, and the size of each such group.

    An angle's rounding error moves a point in proportion to its largest coordinate, which is many more
    last places of a small one. A row that repeats the one before, as a second echo may, shares its places.
    """
    places, counts = np.empty(3 * len(near), np.int64), np.zeros(3 * _LEVELS, np.int64)
    magnitude = (1 << (8 * near.itemsize - 1)) - 1
    for i in range(len(near)):
        x, y, z = near[i, 0], near[i, 1], near[i, 2]
        if i and x == near[i - 1, 0] and y == near[i - 1, 1] and z == near[i - 1, 2]:
            for axis in range(3):
                places[3 * i + axis] = places[3 * i + axis - 3]
            continue
        top = max(x & magnitude, y & magnitude, z & magnitude) >> fraction_bits
        for axis in range(3):
            level = min(top - ((near[i, axis] & magnitude) >> fraction_bits), _LEVELS - 1)
            group = np.uint64(axis * _LEVELS + level)
            places[3 * i + axis] = (counts[group] << 8) | np.int64(group)
            counts[group] += 1
    starts, total = np.empty_like(counts), 0
    for number in range(len(counts)):
        starts[number] = total
        total += counts[number]
    for i in range(len(places)):
        places[i] = starts[places[i] & 255] + (places[i] >> 8)
    return places, counts
