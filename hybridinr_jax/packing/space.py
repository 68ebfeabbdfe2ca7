"""Where a tile's points lie, as integers. Floats are taken apart by their bits, and never computed with."""

from collections.abc import Sequence

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.grid import bits_of

U = np.uint64


def scattered_rows(count: int) -> np.ndarray:
    """A sample of 256, by the golden ratio. Evenly spaced rows can all belong to one beam of a scanner."""
    return np.arange(256) * 0x9E3779B9 % 2**32 * count >> 32


def _ends(sample: np.ndarray) -> tuple[int, int]:
    ordered = np.sort(sample)
    return int(ordered[5]), int(ordered[-6])


def core(values: np.ndarray) -> tuple[int, int]:
    """About the least and the greatest of some integers, but for strays."""
    return _ends(values[scattered_rows(len(values))])


def coordinates(axes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The axes in one unit, as int64 below 2⁶¹. The largest that are not strays get 53 bits."""
    if axes[0].dtype.kind != "f":
        whole = [axis.astype(np.int64) for axis in axes]
        top = max(end.bit_length() for axis in whole for end in core(axis))
        return [axis << max(56 - top, 0) >> 3 for axis in whole]
    limits = np.finfo(axes[0].dtype)
    special = (1 << limits.nexp) - 1  # The exponent of NaN and infinity, which count as zero.
    rows = scattered_rows(len(axes[0]))
    top = max(_ends((bits_of(axis[rows]) >> limits.nmant & special) % special)[1] for axis in axes)
    return [_fix_point(bits_of(axis).astype(np.int64), limits.nmant, special, top) for axis in axes]


@compiled
def _fix_point(values: np.ndarray, fraction_bits: int, special: int, top: int) -> np.ndarray:
    for i in range(len(values)):
        bits = values[i]
        exponent = bits >> fraction_bits & special
        mantissa = bits << 60 - fraction_bits & (1 << 60) - 1 | 1 << 60
        size = mantissa >> min(max(top + 8 - exponent, 0), 63) if 0 < exponent < special else 0
        values[i] = -size if bits < 0 else size
    return values


def distances(axes: Sequence[np.ndarray]) -> np.ndarray:
    """From the origin along one or two axes, as int64 [n + 1] below 2³¹, with a zero after the last."""
    first, *others = coordinates(axes)
    result = np.zeros(len(first) + 1, np.int64)
    _hypotenuses(first, others[0] if others else result, result)
    return result


@compiled
def _hypotenuses(first: np.ndarray, second: np.ndarray, result: np.ndarray) -> None:
    for i in range(len(first)):
        a, b = min(abs(first[i]) >> 25, 1 << 30), min(abs(second[i]) >> 25, 1 << 30)
        length = max(a, b) + (3 * min(a, b) >> 3)
        if a and b:
            for _ in range(2):  # Newton's steps, from within 7% to within three millionths.
                length = length + np.int64(U(a * a + b * b) // U(length)) >> 1
        result[i] = length
