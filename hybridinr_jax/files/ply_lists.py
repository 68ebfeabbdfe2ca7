"""Binary PLY rows that hold lists, and so differ in size."""

from collections.abc import Sequence

import numpy as np

from hybridinr_jax.files import structs
from hybridinr_jax.files.cloud import Buffer
from hybridinr_jax.files.ply_header import Property
from hybridinr_jax.kernels.jit import compiled


@compiled
def _measure(data: np.ndarray, plan: np.ndarray, out: np.ndarray) -> int:
    """Fill in the bytes of each property of each row, and return how many rows `data` holds."""
    at = 0
    for row in range(len(out)):
        for index in range(len(plan)):
            item, width, big_endian = plan[index, 0], plan[index, 1], plan[index, 2]
            if at + width > len(data):
                return row
            length = 0 if width else 1
            for byte in range(width):
                length = length << 8 | data[at + (byte if big_endian else width - 1 - byte)]
            if not 0 <= length <= (len(data) - at - width) // item:
                return row
            out[row, index] = width + length * item
            at += out[row, index]
    return len(out)


def sizes(data: Buffer, start: int, count: int, properties: Sequence[Property], what: str) -> np.ndarray:
    """int64 [count, properties]: the bytes that each takes."""
    plan = [
        (p.dtype.itemsize, 0, 0)
        if p.length is None
        else (p.dtype.itemsize, p.length.itemsize, p.length.str[0] == ">")
        for p in properties
    ]
    result = np.empty((count, len(plan)), np.int64)
    rows = _measure(np.frombuffer(memoryview(data).toreadonly()[start:], np.uint8), np.array(plan), result)
    if rows < count:
        raise structs.cut_short(count, rows, what)
    return result


def _in_lists(sizes: np.ndarray, properties: Sequence[Property]) -> np.ndarray:
    """For each byte of the rows, whether it belongs to a list."""
    return np.repeat(np.tile([p.length is not None for p in properties], len(sizes)), sizes.ravel())


def separate(rows: Buffer, count: int, properties: Sequence[Property]) -> tuple[bytes, bytes]:
    """The bytes of the scalars, and those of the lists."""
    in_lists = _in_lists(sizes(rows, 0, count, properties, "points"), properties)
    data = np.frombuffer(rows, np.uint8)
    return data[~in_lists].tobytes(), data[in_lists].tobytes()


def interleave(scalars: bytes, lists: bytes, count: int, properties: Sequence[Property]) -> Buffer:
    """The inverse of `separate`."""
    all_sizes = np.tile([p.dtype.itemsize for p in properties], (count, 1))
    columns = [index for index, p in enumerate(properties) if p.length is not None]
    all_sizes[:, columns] = sizes(lists, 0, count, [properties[index] for index in columns], "points")
    in_lists = _in_lists(all_sizes, properties)
    rows = np.empty(len(in_lists), np.uint8)
    rows[~in_lists], rows[in_lists] = np.frombuffer(scalars, np.uint8), np.frombuffer(lists, np.uint8)
    return rows.data
