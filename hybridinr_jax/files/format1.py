"""How release 1.0 read files. A format 1 stream records no reading, so these guesses may never change."""

import numpy as np
from msgspec.structs import replace

from hybridinr_jax.files import dialect, kitti, npy
from hybridinr_jax.files.cloud import Buffer, Reading, ReadOptions


def reading(data: Buffer, format: str, options: ReadOptions) -> Reading:
    if format in ("xyz", "pts", "csv", "txt"):
        found = dialect.guess(data, format, options, format1=True).reading
        return replace(found, quotes_span_lines=True, format1=True)
    if format == "bin":
        return Reading(kitti.given(data, options) or kitti.names_for(_bin_width(data)), format1=True)
    return Reading(npy.names_for(data, options) if format == "npy" else (), format1=True)


def _bin_width(data: Buffer) -> int:
    """Five where the size fits only that, or fits both and every fifth value is a ring number."""
    if len(data) % 20 or not len(data):
        return 4
    with np.errstate(invalid="ignore"):
        rings = np.frombuffer(data, "<f4")[4:50_000:5]
        return 5 if len(data) % 16 or np.array_equal(rings, np.rint(rings).clip(0, 255)) else 4
