"""What a mode discards, and the check that a decoded cloud lost no more than that."""

import math
from dataclasses import replace

import numpy as np
import xxhash

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing.rows import bit_columns, row_hashes, take
from hybridinr_jax.packing.split import is_finite
from hybridinr_jax.packing.types import Mode

_CHUNK = 1 << 15


def keeps_order(cloud: Cloud, mode: Mode) -> bool:
    return not mode.geometry_only and (cloud.layout.pinned or not mode.any_order)


def reduce(cloud: Cloud, mode: Mode) -> tuple[Cloud, float]:
    """The cloud with the same rows but only what the mode keeps of them, and the furthest move."""
    cloud = files.geometry_only(cloud) if mode.geometry_only else cloud
    if mode.step is None:
        return cloud, 0.0
    if not 0 < mode.step < math.inf:
        raise CodecError(f"the step is {mode.step}; give a positive number, in the units of the file")
    moved, furthest = np.empty(cloud.positions.shape, cloud.positions.dtype), 0.0
    for start in range(0, len(cloud), _CHUNK):
        rows = slice(start, start + _CHUNK)
        moved[rows], error = _snap(cloud.positions[rows], mode.step, cloud)
        furthest = max(furthest, error)
    return replace(cloud, positions=moved), furthest


@np.errstate(all="ignore")
def _snap(stored: np.ndarray, step: float, cloud: Cloud) -> tuple[np.ndarray, float]:
    """Each coordinate as the stored value nearest to step·round(x/step), and the largest change."""
    if stored.dtype.kind == "f":
        exact = stored.astype(np.float64)
        moved = (np.rint(exact / step) * step + 0.0).astype(stored.dtype)
        # Where the quotient is no longer exact, the step is finer than the floats there.
        moved = np.where(np.abs(exact / step) < 2**53, moved, stored)
        change = np.where(np.isfinite(stored), moved - exact, 0)
        fits = np.isfinite(change).all()
    else:
        exact = stored * np.array(cloud.scale) + cloud.offset
        change = np.nan_to_num(np.rint((np.rint(exact / step) * step - exact) / cloud.scale))
        moved = stored + change.astype(np.int64).astype(stored.dtype)
        limits, wanted = np.iinfo(stored.dtype), stored + change
        fits = (wanted >= limits.min).all() and (wanted <= limits.max).all()
        fits = fits and ((moved < stored) == (change < 0)).all()
    if not fits:
        raise CodecError(
            f"a step of {step:g} moves a point out of the range of {stored.dtype}; give a finer one"
        )
    return moved, float(np.abs(change * cloud.scale).max())


def matches(original: Cloud, decoded: Cloud, mode: Mode) -> bool:
    """Is `decoded` all that `mode` promises of `original`?"""
    wanted, _ = reduce(original, mode)
    if _description(wanted) != _description(decoded) or not files.same_layout(wanted.layout, decoded.layout):
        return False
    if all(map(np.array_equal, bit_columns(wanted), bit_columns(decoded))):
        return True
    if keeps_order(wanted, mode):
        return False
    expected, found = (_hashes(cloud, mode.geometry_only) for cloud in (wanted, decoded))
    if mode.geometry_only and len(expected) > len(found):
        expected.sort()
        expected = expected[np.append(True, expected[1:] != expected[:-1])]
    return len(expected) == len(found) == len(decoded) and bool(expected.sum() == found.sum())


def promised(original: Cloud, mode: Mode) -> object:
    """The `fingerprint` of any cloud that `matches` this one, for when the original cannot be kept."""
    return fingerprint(reduce(original, mode)[0], mode, distinct=mode.geometry_only)


def fingerprint(cloud: Cloud, mode: Mode, distinct: bool = False) -> object:
    if keeps_order(cloud, mode):
        digests = [xxhash.xxh3_64_digest(np.ascontiguousarray(column).data) for column in bit_columns(cloud)]
        return _description(cloud), digests
    hashes = _hashes(cloud, mode.geometry_only)
    hashes = np.unique(hashes) if distinct else hashes
    return _description(cloud), len(hashes if distinct else cloud), int(hashes.sum())


def _description(cloud: Cloud) -> tuple[object, ...]:
    types = [(name, column.dtype) for name, column in cloud.attributes.items()]
    return cloud.positions.dtype, types, np.array([cloud.scale, cloud.offset], float).tobytes()


def _hashes(cloud: Cloud, as_set: bool) -> np.ndarray:
    """A hash of each row. A set of positions holds only finite ones, and -0 is 0."""
    hashes, filled = np.empty(len(cloud), np.uint64), 0
    for start in range(0, len(cloud), _CHUNK):
        chunk = take(cloud, slice(start, start + _CHUNK))
        if as_set:
            all_finite = np.isfinite(chunk.positions).all()
            chunk = Cloud(chunk.positions[slice(None) if all_finite else is_finite(chunk.positions)] + 0)
        hashes[filled : filled + len(chunk)] = row_hashes(chunk)
        filled += len(chunk)
    return hashes[:filled]
