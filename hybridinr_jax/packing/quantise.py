"""The search for the grid that a column already lies on. A poor guess costs bytes, never exactness."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from hybridinr_jax.packing.grid import Grid, bits_of, is_constant, ordered_bits

# How often values on no grid must recur to be coded by rank. Ranks distort space, so axes need more.
AXIS_REPEATS, ATTRIBUTE_REPEATS = 32, 4
_SAMPLE = 512
_QUICK_SAMPLE = 4096
_WIDE_GAP = 64


@dataclass(frozen=True, eq=False)
class Quantised:
    grid: Grid
    index: np.ndarray  # int64 [n], or the uint32 cells of an octree
    values: np.ndarray  # [n], in the column's own type

    def take(self, rows: np.ndarray | slice) -> "Quantised":
        return Quantised(self.grid, self.index[rows], self.values[rows])


def spaced(values: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the values, about evenly spaced. Even steps would make a raster look coarser."""
    return values if len(values) <= count else values[spaced_rows(len(values), count)]


@lru_cache(maxsize=32)
def spaced_rows(rows: int, count: int) -> np.ndarray:
    """The rows that `spaced` takes. Every column of a tile asks for the same, so they are shared."""
    strata = np.arange(min(rows, count))
    return strata if rows <= count else (64 * strata + 16 + strata * strata % 37) * rows // (64 * count)


def distinct_values(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "iu" and values.itemsize <= 2:
        present = np.zeros(1 << (8 * values.itemsize), bool)
        present[values.view(f"u{values.itemsize}")] = True
        return np.sort(np.flatnonzero(present).astype(values.dtype))
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered


@np.errstate(all="ignore")
def quantise(values: np.ndarray, repeats: int, step: float | None = None) -> Quantised:
    """Values on no grid are ranked if they occur `repeats` times on average. `step` is worth a try."""
    distinct = distinct_values(values[:1] if len(values) and is_constant(values) else values)
    if values.dtype.kind == "f":
        distinct = distinct[np.isfinite(distinct)]
        shift = _shift(distinct) if values.itemsize == 8 and len(distinct) > _SAMPLE and not step else 0
        grid = _float_grid(distinct - shift, step)
        if shift:
            grid = replace(grid, narrow=True, shift=shift)
    else:
        grid = _integer_grid(distinct)
    places = _index(grid, distinct)
    gappy = len(distinct) > 8 and np.median(spaced(np.diff(places), _SAMPLE)) >= 2
    if 1 < len(distinct) <= len(values) // (repeats if grid.binary else 32) and (gappy or grid.binary):
        return _by_rank(distinct, values)
    if len(distinct) and not grid.binary and values.dtype.kind == "f":
        grid = _with_table(grid, distinct, places, len(values))
    return Quantised(grid, _index(grid, values), values)


@np.errstate(all="ignore")
def quantise_quickly(values: np.ndarray, repeats: int, step: float | None = None) -> Quantised:
    """As `quantise`, but from a sample alone where that leaves no need for a table of the distinct values."""
    if values.itemsize > 2 and len(values) > 4 * _QUICK_SAMPLE and not is_constant(values):
        # Runs of rows, as only close values show a fine grid.
        starts = spaced_rows(len(values) - 16, _QUICK_SAMPLE // 16)
        sample = quantise(values[(starts[:, None] + np.arange(16)).ravel()], repeats, step)
        grid, distinct = sample.grid, distinct_values(sample.index)
        is_varied = (
            4 * len(distinct) > _QUICK_SAMPLE or np.median(np.diff(distinct, append=distinct[-1] + 1)) == 1
        )
        if grid.binary and is_varied:
            return without_raw_bits(Quantised(grid, sample.index, values))
        near = grid.widened(grid.values(sample.index, values.dtype))
        if is_varied and not len(grid.table) and np.array_equal(near, sample.values):
            return Quantised(grid, _index(grid, values), values)
    return quantise(values, repeats, step)


@np.errstate(all="ignore")
def without_raw_bits(column: Quantised) -> Quantised:
    """Floats on no grid with their own bits as indices, which are much quicker to turn back into values."""
    if not column.grid.binary:
        return column
    grid = Grid(ordered=True, narrow=column.grid.narrow, shift=column.grid.shift)
    return Quantised(grid, ordered_bits(grid.narrowed(column.values)), column.values)


def recurring(column: Quantised) -> Quantised | None:
    """The column by rank, if its values recur and lie far apart, as the heights of a symmetrical shape do."""
    sample = spaced(column.index, 4096)
    gaps = np.diff(distinct_values(sample))
    if not 8 < len(gaps) < 0.9 * len(sample) or np.median(gaps) < _WIDE_GAP:
        return None
    distinct = distinct_values(column.values)
    distinct = distinct[np.isfinite(distinct)]
    return _by_rank(distinct, column.values) if 0 < len(distinct) <= len(column.values) // 3 else None


def _by_rank(distinct: np.ndarray, values: np.ndarray) -> Quantised:
    if values.itemsize > 2:
        ranks = np.searchsorted(distinct, values).clip(max=len(distinct) - 1)
    else:  # A table is far quicker than a search.
        table = np.zeros(1 << 16, np.int64)
        table[distinct.astype(np.uint16)] = np.arange(len(distinct))
        ranks = table.take(values.astype(np.uint16))
    return Quantised(Grid(step=0, table=bits_of(distinct).astype(np.int64)), ranks, values)


def _index(grid: Grid, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        index = values.astype(np.int64)
        return index if grid.step == 1 else (index - int(grid.origin)) // int(grid.step)
    exact = ((values.astype(np.float64) - grid.shift) * grid.divisor - grid.origin) / grid.step
    if not (usable := np.abs(exact) < 2.0**62).all():
        # Repeating the row before costs least; the remainder holds the real value.
        before = np.maximum.accumulate(np.where(usable, np.arange(len(exact)), usable.argmax()))
        exact = np.where(usable, exact, 0)[before]
    return (exact if grid.binary else np.rint(exact)).astype(np.int64)


def _integer_grid(distinct: np.ndarray) -> Grid:
    wide = distinct.astype(np.int64)
    step = int(np.gcd.reduce(np.diff(wide)))
    return Grid(step, int(wide[0]) % step) if step > 1 else Grid()


def _shift(distinct: np.ndarray) -> float:
    """The round number, if any, whose removal leaves float32 values. It is near those with most digits."""
    sample = spaced(distinct, _SAMPLE)
    lowest_bits = bits_of(sample) & -bits_of(sample)
    finest = sample[np.argmin(np.where(lowest_bits, lowest_bits * np.abs(np.spacing(sample)), np.inf))]
    for shift in 0.0, *(round(float(finest), digits) for digits in range(-6, 1)):
        if np.mean((sample - shift).astype(np.float32).astype(np.float64) + shift == sample) > 0.99:
            return shift
    return 0.0


def _float_grid(distinct: np.ndarray, step: float | None) -> Grid:
    sample = spaced(distinct, _SAMPLE)
    if not sample.any():
        return Grid()
    narrow = sample.itemsize == 8 and bool((sample.astype(np.float32) == sample).mean() > 0.99)
    precision = 24 if narrow or sample.itemsize == 4 else 53
    magnitudes = np.sort(np.abs(sample[sample != 0])).astype(np.float64)
    # The largest values that are not strays set the finest step on which every index is a float.
    exponent = int(np.frexp(magnitudes[int(0.98 * (len(magnitudes) - 1))])[1])
    binary = Grid(2.0 ** max(exponent - precision, -100), binary=True, narrow=narrow)
    for family in _families(distinct, sample.astype(np.float64), binary, step):
        family += [replace(grid, narrow=True) for grid in family if narrow]
        exact = [np.mean(grid.values(_index(grid, sample), sample.dtype) == sample) for grid in family]
        grid = family[np.argmax(exact)]
        offsets = (sample.astype(np.float64) * grid.divisor - grid.origin) / grid.step
        close = np.mean(np.abs(offsets - np.rint(offsets)) < min(0.1, len(sample) / 1000)) >= 0.98
        apart = np.mean(np.diff(np.rint(offsets)) == 0) < 0.5 if len(sample) > 1 else True
        coarse = grid.step / grid.divisor > np.median(magnitudes) * 2.0 ** (1 - precision)
        if coarse and (max(exact) >= 0.98 or (close and apart)):
            return grid
    return binary


def _families(
    distinct: np.ndarray, sample: np.ndarray, binary: Grid, step: float | None
) -> Iterator[list[Grid]]:
    """Candidates, likeliest first. A family's members differ only in how they round."""
    if step:
        yield [Grid(step)]
    finest = np.median(np.spacing(np.abs(sample).astype(np.float32 if binary.narrow else distinct.dtype)))
    for digits in range(16):
        power = float(10**digits)
        if power * finest > 64:  # A grid far finer than the floats is no grid.
            break
        whole = np.rint(sample * power)
        if np.mean(np.abs(sample * power - whole) < 0.2 + np.abs(whole) * 2.0**-23) >= 0.98:
            whole = whole[np.abs(whole) < 2.0**53].astype(np.int64)
            if len(whole):
                factor = max(1, int(np.gcd.reduce(np.diff(whole))))
                origin = int(whole[0]) % factor
                yield [Grid(factor, origin, power), Grid(factor / power, origin / power)]
    yield [Grid(binary.step * max(1, int(np.gcd.reduce(_index(binary, sample)))))]
    if len(distinct) > 8 and (uniform := _uniform(distinct.astype(np.float64))):
        yield [uniform]


def _uniform(distinct: np.ndarray) -> Grid | None:
    """The step and origin that fit best, if the smallest common gap between values is one step."""
    gaps = np.diff(distinct)
    step = np.sort(spaced(gaps, _SAMPLE))[min(len(gaps), _SAMPLE) // 8]
    for reach in 1.5, 8, 64:  # Each estimate is good enough to count the steps in wider gaps.
        near = gaps[gaps < reach * step]
        step = near.sum() / np.rint(near / step).sum()
    core = spaced(distinct, _SAMPLE)[1:-1]
    counts = np.append(0, np.cumsum(np.rint(np.diff(core) / step)))
    centred = counts - counts.mean()
    step = (centred * (core - core[0])).sum() / (centred * centred).sum()
    origin = (core - counts * step).mean() % step
    return (
        Grid(float(step), float(origin)) if np.isfinite([step, origin]).all() and step > 2.0**-100 else None
    )


def _with_table(grid: Grid, distinct: np.ndarray, places: np.ndarray, rows: int) -> Grid:
    """Where values miss the grid by a rounding error, pay for that once a value and not once a row."""
    near = grid.values(places, distinct.dtype)
    errors = bits_of(grid.narrowed(distinct)) - bits_of(near)
    first, last = spaced(places, _SAMPLE)[[0, -1]].tolist()
    inside = np.abs(places - first) <= 2 * (last - first)
    places, errors = places[inside], errors[inside]
    if not errors.any() or np.ptp(places) >= rows // 2:
        return grid
    table = np.zeros(np.ptp(places) + 1, np.int64)
    table[places - places.min()] = errors
    return replace(grid, first=int(places.min()), table=table)
