"""What turns a sensor's predicted positions into the file's own, to the last bit."""

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.grid import bits_of
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.wire import Reader, Writer

_LEVELS = 12  # Floats are grouped by how many binary orders they lie below their point's largest coordinate.
_FEW = 8  # If at most one correction in so many is not zero, those alone are listed.


@np.errstate(all="ignore")
def write_positions(
    out: Writer, rounding: Rounding, predicted: np.ndarray, strays: np.ndarray, positions: np.ndarray
) -> None:
    """`predicted` is float64 [n, 3], and zero in the rows that `strays` lists."""
    for axis in positions.take(strays, axis=0).T:
        out.array(axis)
    wanted = positions.astype(rounding.dtype, order="C")
    wanted[strays] = 0
    codes = rounding.codes(wanted)
    _write_corrections(out, rounding.codes(predicted), codes, _fraction_bits(rounding))
    rest = (bits_of(wanted) - bits_of(rounding.values(codes))).ravel()
    out.sparse(rest, rest != 0)


@np.errstate(all="ignore")
def read_positions(
    source: Reader, rounding: Rounding, predicted: np.ndarray, strays: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    stray_axes = [source.array(len(strays), dtype) for _ in range(3)]
    codes = rounding.codes(predicted)
    _correct(source, codes, _fraction_bits(rounding))
    values = rounding.values(codes)
    _add_sparse(source, bits_of(values))
    positions = values.astype(dtype, copy=False)
    for axis, stray_axis in zip(positions.T, stray_axes, strict=True):
        axis[strays] = stray_axis
    return positions


def _fraction_bits(rounding: Rounding) -> int:
    """The bits of a code that lie below its binary order. Only plain floats have one."""
    return np.finfo(rounding.dtype).nmant if rounding.is_plain else 63


def _add_sparse(source: Reader, numbers: np.ndarray) -> None:
    places, changes = source.sparse(numbers.size, numbers.dtype)
    numbers.reshape(-1)[places] += changes


def _write_corrections(out: Writer, near: np.ndarray, wanted: np.ndarray, fraction_bits: int) -> None:
    rest = (wanted - near).ravel()
    # Each group has a header to pay for, so a small tile gets few.
    levels = min(max(len(near).bit_length() - 8, 1), _LEVELS) * (np.count_nonzero(rest) * _FEW > len(rest))
    out.count(int(levels))
    if levels:
        places, counts = _group(near, fraction_bits, int(levels))
        grouped = np.empty(counts.sum(), rest.dtype)
        grouped[places] = rest
        for group in np.split(grouped, np.cumsum(counts)[:-1]):
            out.array(group, noise=True)
        rest -= grouped.take(places)
    out.sparse(rest, rest != 0)


def _correct(source: Reader, near: np.ndarray, fraction_bits: int) -> None:
    flat = near.reshape(-1)
    if levels := source.count(_LEVELS):
        places, counts = _group(near, fraction_bits, levels)
        flat += np.concatenate([source.array(count, near.dtype) for count in counts.tolist()]).take(places)
    _add_sparse(source, near)


@compiled
def _group(near: np.ndarray, fraction_bits: int, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Each coordinate's place when they are sorted by axis and level, and the size of each such group.

    An angle's rounding error moves a point in proportion to its largest coordinate, which is many more
    last places of a small one. A row that repeats the one before, as a second echo may, shares its places.
    """
    places, counts = np.empty(3 * len(near), np.int64), np.zeros(3 * levels, np.int64)
    magnitude = np.iinfo(near.dtype).max
    for i in range(len(near)):
        x, y, z = near[i, 0], near[i, 1], near[i, 2]
        if i and x == near[i - 1, 0] and y == near[i - 1, 1] and z == near[i - 1, 2]:
            for axis in range(3):
                places[3 * i + axis] = places[3 * i + axis - 3]
            continue
        top = max(x & magnitude, y & magnitude, z & magnitude) >> fraction_bits
        for axis in range(3):
            level = min(top - ((near[i, axis] & magnitude) >> fraction_bits), levels - 1)
            group = np.uint64(axis * levels + level)
            places[3 * i + axis] = (counts[group] << 8) | np.int64(group)
            counts[group] += 1
    starts, total = np.empty_like(counts), 0
    for number in range(len(counts)):
        starts[number] = total
        total += counts[number]
    for i in range(len(places)):
        places[i] = starts[places[i] & 255] + (places[i] >> 8)
    return places, counts
