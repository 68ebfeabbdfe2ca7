"""Bits that are noise, stored as they are, lowest first."""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.wire import Reader, Writer


@inlined
def transfer(data: np.ndarray, at: int, value: int, width: int) -> int:
    """Merge the low `width` bits of `value` into `data` at bit `at`, and return the bits now there.

    So it writes into zeroed data, and reads when given zero. Bits past the end are dropped.
    """
    found, done = 0, 0
    while done < width and (at + done) >> 3 < len(data):
        byte, used = (at + done) >> 3, (at + done) & 7
        count = min(8 - used, width - done)
        mask = (1 << count) - 1
        data[byte] |= (value >> done & mask) << used
        found |= (data[byte] >> used & mask) << done
        done += count
    return found


@compiled
def _transfer_all(data: np.ndarray, values: np.ndarray, widths: np.ndarray) -> None:
    at = 0
    for i in range(len(values)):
        values[i] = transfer(data, at, values[i], widths[i])
        at += widths[i]


@compiled
def spare_bits(values: np.ndarray, width: int) -> np.ndarray:
    """Replace each int64 by how many of `width` bits its magnitude leaves unused. Zero stays zero."""
    for i in range(len(values)):
        values[i] = max(width - 64 + leading_zeros(abs(values[i])), 0) if values[i] else 0
    return values


def write_bits(out: Writer, values: np.ndarray, widths: np.ndarray) -> None:
    """The low `widths` (int64, 0 to 63) bits of each value."""
    data = np.zeros((widths.sum() + 7) // 8, np.uint8)
    _transfer_all(data, values.astype(np.int64), widths)
    out.extend(data.data)


def read_bits(source: Reader, widths: np.ndarray) -> np.ndarray:
    data = np.frombuffer(source.take((int(widths.sum()) + 7) // 8), np.uint8).copy()
    values = np.zeros(len(widths), np.int64)
    _transfer_all(data, values, widths)
    return values
