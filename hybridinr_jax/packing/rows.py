"""A cloud as a table of rows and columns, and its rows that repeat earlier ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.limits import MAX_TILE_POINTS
from hybridinr_jax.packing.predictor import decode_series, encode_series
from hybridinr_jax.packing.wire import Reader, Writer, check

MAX_TILE_VALUES = 1 << 23  # Rows times columns, which bounds a tile's memory.
PACKED_COLOURS = ("rgb", "rgba")  # Four bytes in one number, as PCL writes them.


def _is_packed_colour(name: str, column: np.ndarray) -> bool:
    return name in PACKED_COLOURS and column.itemsize == 4


def _storable(column: np.ndarray) -> np.ndarray:
    """Half floats and booleans are coded as the unsigned integers with their bits."""
    return column.view(f"u{column.itemsize}") if column.dtype in (np.float16, bool) else column


def to_columns(cloud: Cloud) -> list[tuple[str, np.ndarray]]:
    """The three axes, which have no names, and then the attributes."""
    columns = [("", _storable(axis)) for axis in cloud.positions.T]
    for name, column in cloud.attributes.items():
        if _is_packed_colour(name, column):
            columns += [(name, (column.view(np.uint32) >> low).astype(np.uint8)) for low in (0, 8, 16, 24)]
        else:
            columns.append((name, _storable(column)))
    return columns


def to_cloud(empty: Cloud, positions: np.ndarray, others: Sequence[np.ndarray]) -> Cloud:
    """The reverse of `to_columns`, given the cloud without its rows."""
    columns, attributes = iter(others), {}
    for name, kind in empty.attributes.items():
        column = next(columns)
        if _is_packed_colour(name, kind):
            column = np.stack([column, *(next(columns) for _ in range(3))], axis=1).view("<u4")[:, 0]
        attributes[name] = column.view(kind.dtype)
    return replace(empty, positions=positions.view(empty.positions.dtype), attributes=attributes)


def row_limit(cloud: Cloud) -> int:
    return min(MAX_TILE_POINTS, MAX_TILE_VALUES // len(to_columns(take(cloud, slice(0)))))


def take(cloud: Cloud, rows: np.ndarray | slice) -> Cloud:
    attributes = {name: column[rows] for name, column in cloud.attributes.items()}
    return replace(cloud, positions=cloud.positions[rows], attributes=attributes)


def bit_columns(cloud: Cloud) -> list[np.ndarray]:
    return [column.view(f"u{column.itemsize}") for column in (*cloud.positions.T, *cloud.attributes.values())]


def row_hashes(cloud: Cloud) -> np.ndarray:
    hashes = np.zeros(len(cloud), np.uint64)
    for column in *bit_columns(cloud), *np.ones((2, 1), np.uint8):  # The last two only stir.
        hashes += column
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes


def often_repeats(cloud: Cloud) -> bool:
    """Do many different rows occur twice, as in a scan saved twice or a mesh that shares no vertices?"""
    again = np.diff(np.sort(row_hashes(cloud))) == 0
    return int(np.count_nonzero(again[1:] > again[:-1])) > len(cloud) // 16


def write_repeats(out: Writer, cloud: Cloud) -> Cloud:
    """Write how to rebuild the cloud from its distinct rows, and return those."""
    records = np.rec.fromarrays(bit_columns(cloud))
    _, firsts, kinds = np.unique(records.view(f"V{records.itemsize}"), return_index=True, return_inverse=True)
    sources = firsts[kinds]
    fresh = sources == np.arange(len(cloud))
    seen = np.cumsum(fresh)
    out.count(len(cloud))
    out.blob(encode_series(np.where(fresh, 0, seen - seen[sources] + 1)))
    return take(cloud, fresh)


def read_repeats(source: Reader, distinct: Cloud) -> Cloud:
    count = source.count(row_limit(distinct))
    back = decode_series(source.blob(), count)
    seen = np.cumsum(back == 0)
    check(count and seen[-1] == len(distinct) and ((back >= 0) & (back <= seen)).all(), "repeats")
    return take(distinct, seen - np.maximum(back, 1))
