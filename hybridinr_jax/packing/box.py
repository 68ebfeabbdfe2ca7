"""Which points lie in a box. A face at 0.3 takes the points at 0.3, however a file stores that."""

from decimal import Decimal

import numpy as np

from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing.types import Box

_OUTWARD = np.array([[-1], [1]])


@np.errstate(all="ignore")
def coordinates(positions: np.ndarray, cloud: Cloud) -> np.ndarray:
    return positions * np.array(cloud.scale) + cloud.offset


def _as_float32(face: float) -> float:
    """The float32 that prints as `face` does, if there is one."""
    digits = max(len(Decimal(repr(face)).normalize().as_tuple().digits), 1)
    nearest = float(np.float32(face))
    return nearest if float(f"{nearest:.{digits}g}") == face else face


@np.errstate(over="ignore")
def _for_float32(box: Box) -> np.ndarray:
    low, high = ([_as_float32(float(face)) for face in corner] for corner in box)
    return np.array([np.minimum(box[0], low), np.maximum(box[1], high)])


def inside(cloud: Cloud, box: Box) -> np.ndarray:
    """Whether each point is finite and within the box, faces included."""
    corners = _for_float32(box) if cloud.positions.dtype == np.float32 else np.array(box, np.float64)
    if (cloud.scale, cloud.offset) != (Cloud.scale, Cloud.offset):
        # Applying a scale errs a little: three tenths come out as 0.30000000000000004.
        error = 4 * np.finfo(np.float64).eps * (np.abs(corners) + np.abs(cloud.offset))
        corners = corners + _OUTWARD * np.minimum(error, np.abs(cloud.scale) / 4)
    found = np.ones(len(cloud), bool)
    for axis, (low, high) in zip(coordinates(cloud.positions, cloud).T, corners.T, strict=True):
        found &= np.isfinite(axis) & (axis >= low) & (axis <= high)
    return found


def reaches(bounds: Box, box: Box) -> bool:
    """Whether `inside` may find any of the points that have these bounds."""
    low, high = _for_float32(box) + _OUTWARD * 1e-12 * np.abs(bounds).max()
    return not ((bounds[1] < low) | (high < bounds[0])).any()
