"""A column as whole numbers on a grid, and the remainder that makes every value exact again."""

from dataclasses import dataclass, field

import numpy as np

from hybridinr_jax.packing.bits import read_bits, spare_bits, write_bits
from hybridinr_jax.packing.wire import Reader, Writer, check

_BINARY, _NARROW, _TABLE, _STEP, _ORIGIN, _DIVISOR, _SHIFT, _ORDERED = 1, 2, 4, 8, 16, 32, 64, 128


def bits_of(values: np.ndarray) -> np.ndarray:
    return values.view(f"i{values.itemsize}")


def is_constant(values: np.ndarray) -> bool:
    bits = bits_of(values)
    return bool((bits[::97] == bits[0]).all() and (bits == bits[0]).all())


def _mirrored(bits: np.ndarray) -> np.ndarray:
    """The bits of a negative float grow as it falls, so all but the sign are inverted."""
    flips = bits >> (8 * bits.itemsize - 1)
    flips &= np.iinfo(bits.dtype).max
    flips ^= bits
    return flips


def ordered_bits(values: np.ndarray) -> np.ndarray:
    """Each float's place (int64) among all those of its type."""
    return _mirrored(bits_of(values)).astype(np.int64, copy=False)


def from_ordered_bits(index: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return _mirrored(index.astype(f"i{dtype.itemsize}", copy=False)).view(dtype)


@dataclass(frozen=True, eq=False)
class Grid:
    """Index `i` stands for `(i·step + origin) / divisor`, with `table[i - first]` added to its bits."""

    step: float = 1  # An int for a column of integers, as is `origin`.
    origin: float = 0
    divisor: float = 1
    binary: bool = False  # The step is a power of two, and each float's bits below it are stored raw.
    narrow: bool = False  # The column is float64, but its values are float32.
    shift: float = 0  # Added to those float32 values, as CloudCompare does to georeference them.
    first: int = 0
    table: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    ordered: bool = False  # There is no grid: the index is the float's `ordered_bits`.

    @property
    def is_plain(self) -> bool:
        """Is each index the value itself?"""
        return (self.step, self.origin, self.divisor) == (1, 0, 1) and not (self.binary or self.ordered)

    @np.errstate(all="ignore")
    def values(self, index: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if self.ordered:
            return from_ordered_bits(index, np.dtype(np.float32) if self.narrow else dtype)
        if dtype.kind != "f" and self.step == 1 and not (self.origin or len(self.table)):
            return index.astype(dtype)
        exact: np.ndarray = index.astype(np.float64 if dtype.kind == "f" else np.int64)
        if self.step != 1:
            exact *= self.step
        if self.origin:
            exact += self.origin
        if self.divisor != 1:
            exact /= self.divisor
        values = exact.astype(np.float32 if self.narrow else dtype, copy=False)
        if len(self.table):
            bits_of(values)[:] += self.table.take(index - self.first, mode="clip")
        return values

    def narrowed(self, values: np.ndarray) -> np.ndarray:
        """A column's values as `values` gives them."""
        return (values - self.shift).astype(np.float32) if self.narrow else values

    def widened(self, values: np.ndarray) -> np.ndarray:
        wide = values.astype(np.float64) if self.narrow else values
        return wide + self.shift if self.shift else wide

    def raw_widths(self, index: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """How many of each float's bits lie below a binary step."""
        precision = 24 if self.narrow or dtype.itemsize == 4 else 53
        return spare_bits(index.astype(np.int64), precision)


@np.errstate(all="ignore")
def write_remainder(out: Writer, grid: Grid, index: np.ndarray, values: np.ndarray) -> None:
    """The grid, then all that `values` need besides `index`, which may be anything at all."""
    dtype, near = values.dtype, grid.values(index, values.dtype)
    _write_grid(out, grid, dtype)
    wanted = grid.narrowed(values)
    if not (grid.binary or grid.narrow) and np.array_equal(bits_of(wanted), bits_of(near)):
        values = wanted = near = near[:0]  # Nothing remains, so spare the passes below.
    rest = (bits_of(wanted) - bits_of(near)).astype(np.int64)
    if grid.binary:
        widths = grid.raw_widths(index, dtype)
        write_bits(out, rest, widths)
        rest = rest >> widths << widths
    far = (rest != 0) & ((np.abs(rest >> 1) >> 5 * near.itemsize != 0) | (near == 0))
    if grid.narrow:
        far |= ~np.isfinite(values) | (bits_of(grid.widened(wanted)) != bits_of(values))
    out.sparse(rest, (rest != 0) & ~far)
    out.sparse(values, far)


@np.errstate(all="ignore")
def read_remainder(source: Reader, index: np.ndarray, dtype: np.dtype) -> np.ndarray:
    grid = _read_grid(source, dtype, len(index))
    values = grid.values(index, dtype)
    if grid.binary:
        bits_of(values)[:] += read_bits(source, grid.raw_widths(index, dtype))
    rows, corrections = source.sparse(len(index))
    bits_of(values)[rows] += corrections
    values = grid.widened(values)
    rows, replacements = source.sparse(len(index), dtype)
    values[rows] = replacements
    return values


def _write_grid(out: Writer, grid: Grid, dtype: np.dtype) -> None:
    fields = {
        _STEP: (grid.step, 1),
        _ORIGIN: (grid.origin, 0),
        _DIVISOR: (grid.divisor, 1),
        _SHIFT: (grid.shift, 0),
    }
    given = {flag: value for flag, (value, default) in fields.items() if value != default}
    kinds = grid.binary * _BINARY | grid.narrow * _NARROW | grid.ordered * _ORDERED
    out.count(sum(given) | kinds | bool(len(grid.table)) * _TABLE)
    for value in given.values():
        out.real(value) if dtype.kind == "f" else out.integer(int(value))
    if len(grid.table):
        out.integer(grid.first)
        out.count(len(grid.table))
        out.array(grid.table)


def _read_grid(source: Reader, dtype: np.dtype, rows: int) -> Grid:
    flags = source.count(255)
    check(dtype.kind == "f" or not flags & (_BINARY | _DIVISOR | _ORDERED), "grid")
    check(not flags & _ORDERED or not flags & ~(_ORDERED | _NARROW | _SHIFT), "grid")
    check(dtype == np.float64 or not flags & _NARROW, "grid")
    check(flags & _NARROW or not flags & _SHIFT, "grid")
    number = source.real if dtype.kind == "f" else source.integer
    step, origin, divisor, shift = (
        number() if flags & flag else default
        for flag, default in ((_STEP, 1), (_ORIGIN, 0), (_DIVISOR, 1), (_SHIFT, 0))
    )
    first = source.integer() if flags & _TABLE else 0
    table = source.array(source.count(rows) if flags & _TABLE else 0)
    binary, narrow, ordered = (bool(flags & flag) for flag in (_BINARY, _NARROW, _ORDERED))
    return Grid(step, origin, divisor, binary, narrow, shift, first, table, ordered)
