"""From three axes of grid indices to the octree's cells, and the low bits that it leaves out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.bits import read_bits, write_bits
from hybridinr_jax.packing.grid import read_remainder, write_remainder
from hybridinr_jax.packing.order import looks_sorted
from hybridinr_jax.packing.quantise import Quantised, distinct_values, spaced
from hybridinr_jax.packing.wire import Reader, Writer
from hybridinr_jax.signals.occupancy import octree, tail

SMALL = 1 << 21  # Whole numbers from zero to below this are their own cells.
_SCALES_PAST_ISOLATION = 2  # Once points are alone in their cells, finer scales soon hold only noise.
_MOST_SPREAD = 16  # Cells of its box's largest face for each point of a dense surface, at the very most.
_STRAY_REACH, _ROWS_A_STRAY = 4, 4096  # in widths of the cloud; and how rare strays must be
_NOISY_SCALES_KEPT = 4  # So few are not worth cutting from a grid that the data really has.


def small_cells(positions: np.ndarray, signed_zero: bool) -> np.ndarray | None:
    """The positions as uint32 cells, if they are just that. With `signed_zero`, -0 is not."""
    if positions.dtype.kind != "f":
        small = positions.min() >= 0 and positions.max() < SMALL
        return positions.astype(np.uint32) if small and _fills_its_grid(positions) else None
    if positions.itemsize == 2 or not _fills_its_grid(positions):
        return None
    flat = np.require(positions, None, ["C", "A"]).reshape(-1).view()
    flat.flags.writeable = False  # One compiled variant serves both.
    cells = np.empty(positions.shape, np.int32)
    whole = _truncate(flat, cells.reshape(-1)) and not (signed_zero and np.signbit(flat).any())
    return cells.view(np.uint32) if whole else None


@np.errstate(all="ignore")
def _fills_its_grid(positions: np.ndarray) -> bool:
    """Does a sample hold whole numbers with no common factor? With one, a coarser grid is better."""
    sample = spaced(positions, 64)
    whole = sample.astype(np.int64)
    return bool((whole == sample).all() and (len(whole) < 64 or (np.gcd.reduce(whole - whole[0]) < 2).all()))


@compiled
def _truncate(values: np.ndarray, cells: np.ndarray) -> bool:
    misses = np.int32(0)
    for i in range(len(values)):
        value = values[i]
        cell = np.int32(value if (value >= 0) & (value < SMALL) else np.float32(0))
        cells[i] = cell
        misses |= np.int32(np.float32(cell) != value)
    return misses == 0


def may_suit_octree(axes: Sequence[np.ndarray] | np.ndarray) -> bool:
    """Could these three columns of indices be a dense surface, or sorted? It looks only at a sample."""
    samples = [np.sort(spaced(axis, 256)) for axis in axes]
    spans = sorted(int(sample[-1 - len(sample) // 50]) - int(sample[len(sample) // 50]) for sample in samples)
    return spans[1] * spans[2] < _MOST_SPREAD * len(axes[0]) or looks_sorted(axes)


@dataclass(frozen=True, eq=False)
class Axis:
    """A cell is `(index - origin) >> shift`."""

    column: Quantised
    origin: int
    shift: int

    def cells(self) -> np.ndarray:
        return ((self.column.index - self.origin).view(np.uint64) >> self.shift).astype(np.uint32)

    def write(self, out: Writer) -> None:
        column = self.column
        out.integer(self.origin)
        out.count(self.shift)
        if self.shift:
            write_bits(out, column.index - self.origin, np.full(len(column.index), self.shift))
        write_remainder(out, column.grid, column.index, column.values)


def read_axis(source: Reader, cells: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The indices and values of one axis."""
    origin, shift, index = source.integer(), source.count(63), cells.astype(np.int64)
    if shift:
        index = index << shift | read_bits(source, np.full(len(index), shift))
    index += origin
    return index, read_remainder(source, index, dtype)


@np.errstate(all="ignore")
def fit_axes(columns: Sequence[Quantised]) -> list[Axis]:
    """Cells of at most 32 bits, about cubic, and no finer than is useful."""
    samples = [np.sort(spaced(column.index, 1024)) for column in columns]
    cores = [sample[[len(sample) // 50, -1 - len(sample) // 50]].tolist() for sample in samples]
    columns = _without_strays(columns, cores)
    shifts = _useful_shifts(columns, cores)
    if max(shifts) <= _NOISY_SCALES_KEPT and not any(column.grid.binary for column in columns):
        shifts = [0, 0, 0]
    if min(shifts) and any(map(_on_lattice, columns, shifts)):
        shifts = [shift - min(shifts) for shift in shifts]
    return [_fit_axis(*arguments) for arguments in zip(columns, cores, shifts, strict=True)]


def _without_strays(columns: Sequence[Quantised], cores: list[list[int]]) -> Sequence[Quantised]:
    """A few rows far from the rest take the indices of the row before. The remainders hold their values.

    Otherwise one point at -9999 would move every cell, and with them the octree and the order.
    """
    rows, reach = len(columns[0].index), _STRAY_REACH * max(high - low + 1 for low, high in cores)
    strays = np.zeros(rows, bool)
    for column, (low, high) in zip(columns, cores, strict=True):
        # Voxels are counted from zero, so any negative one is a stray.
        least = 0 if 0 <= low <= reach and high < SMALL and column.grid.is_plain else low - reach
        strays |= (column.index < least) | (column.index > high + reach)
    if not 0 < np.count_nonzero(strays) <= 1 + rows // _ROWS_A_STRAY or strays.all():
        return columns
    before = np.maximum.accumulate(np.where(strays, strays.argmin(), np.arange(rows)))
    return [Quantised(column.grid, column.index[before], column.values) for column in columns]


def _useful_shifts(columns: Sequence[Quantised], cores: list[list[int]]) -> list[int]:
    spans = np.array([float(high - low) for low, high in cores])
    if spans.max() < 1 << 12:
        return [0, 0, 0]
    lengths = np.array(
        [
            np.ptp(c.grid.values(np.array(core), c.values.dtype) / np.float64(2))
            for c, core in zip(columns, cores, strict=True)
        ]
    )
    # How many of each axis's steps would span the longest axis.
    steps = np.nan_to_num(spans * lengths.max() / lengths, nan=1, posinf=1).clip(1, 2.0**80)
    coarse = [
        (c.index - float(core[0])) * (2**19 / step)
        for c, core, step in zip(columns, cores, steps, strict=True)
    ]
    tree = octree.build((np.stack(coarse, axis=1) + 2**19).clip(0, SMALL - 1).astype(np.uint32))
    sizes = [*map(len, tree.levels), tree.points]
    spare = sum(size >= 0.9 * tree.points for size in sizes) - 1
    depth = 19 - spare + _SCALES_PAST_ISOLATION
    return np.floor(np.log2(steps) - depth).clip(0, 63).astype(int).tolist()


def _on_lattice(column: Quantised, shift: int) -> bool:
    """Do values recur more than noise in their low bits would let them? The octree's tail gains by that."""
    index = spaced(column.index, 1 << 16)
    noisy = index ^ np.random.default_rng(0).integers(1 << min(shift, 62), size=len(index))
    return len(distinct_values(index)) < 0.7 * len(distinct_values(noisy))


def _fit_axis(column: Quantised, core: list[int], shift: int) -> Axis:
    index = column.index
    shift = max(shift, (core[1] - core[0]).bit_length() - 30)
    low, high = int(index.min()), int(index.max())
    if high - low >> shift >> 32:
        # A stray far from the rest joins them; the remainder holds its real value.
        reach = 1 << 30 + shift
        index = np.where((index < core[0] - reach) | (index > core[1] + reach), core[0], index)
        low, high = int(index.min()), int(index.max())
    origin = 0 if low >= 0 and high < SMALL else low
    return Axis(Quantised(column.grid, index, column.values), origin, shift)


def estimated_bytes(tree: octree.Octree) -> float:
    """Roughly what the networks will make of an octree: they gain the more, the denser a scale is."""
    total, cells = 0.0, np.zeros((1, 3), np.uint32)
    for codes in tree.levels:
        counts = np.bincount(codes, minlength=256)
        entropy = -(counts * np.log2(np.maximum(counts, 1) / len(codes))).sum() / 8
        children = counts @ octree.CHILD_COUNT / len(codes)
        size = entropy * np.interp(children, (1, 1.3, 2, 3, 3.7), (0.95, 0.8, 0.7, 0.55, 0.35))
        total += min(size, tail.bits(cells, codes) / 8) if children < 1.3 else size
        cells = octree.children_of(cells, codes)
    return total
