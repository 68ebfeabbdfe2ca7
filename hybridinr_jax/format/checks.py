"""Checksums of what a tile and a frame must decode to."""

import numpy as np
import xxhash

from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.format.records import finish

ROWS = 1 << 16  # Strided columns are copied this many rows at a time.


def array_check(*arrays: np.ndarray) -> int:
    """Over the little-endian, row-major bytes of each array in turn."""
    digest = xxhash.xxh3_64()
    for array in arrays:
        step = max(len(array), 1) if array.flags.c_contiguous else ROWS
        for start in range(0, len(array), step):
            rows = np.ascontiguousarray(array[start : start + step], array.dtype.newbyteorder("<"))
            digest.update(rows.view(np.uint8).data)
    return finish(digest)


def values_check(columns: np.ndarray) -> int:
    return array_check(columns.astype(np.uint32))


def cloud_check(cloud: Cloud) -> int:
    return array_check(cloud.positions, *cloud.attributes.values())
