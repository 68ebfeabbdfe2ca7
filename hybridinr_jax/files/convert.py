"""Fits a cloud to another format, or says what that would lose."""

import re
import shlex
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import records
from hybridinr_jax.files.cloud import Cloud, Extras, Holds

PRECISION = "precision"  # the name that allows rounding


def unscaled(cloud: Cloud) -> Cloud:
    if cloud.scale == (1, 1, 1) and cloud.offset == (0, 0, 0):
        return cloud
    return Cloud(cloud.positions * np.array(cloud.scale) + cloud.offset, cloud.attributes)


def _colours_apart(attributes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """PCD packs a colour into the bits of one number, which means nothing to other formats."""
    result = {}
    for name, column in attributes.items():
        if name in ("rgb", "rgba") and column.itemsize == 4 and not {"red", "green", "blue"} & set(attributes):
            for channel, shift in (("red", 16), ("green", 8), ("blue", 0), ("alpha", 24)):
                values = (column.view(np.uint32) >> shift).astype(np.uint8)
                if channel != "alpha" or values.any():
                    result[channel] = values
        else:
            result[name] = column
    return result


def _on_grid(positions: np.ndarray, rounding: bool) -> Cloud | None:
    """The coarsest decimal grid of 32-bit integers that holds the positions; or the finest, by rounding."""
    if not np.isfinite(positions).all():
        raise CodecError("LAS and LAZ cannot hold NaN or infinite coordinates; choose another format")
    if (values := records.exactly(positions, ["f8"])) is None and not rounding:
        return None
    values = positions.astype(np.float64) if values is None else values
    ends = values if len(values) else np.zeros((1, 3))
    low, high, finest = ends.min(axis=0), ends.max(axis=0), None
    largest = np.maximum(-low, high)
    for digits in range(13):
        scale = float(f"1e-{digits}")
        offset = np.where(largest / scale < 2**31 - 1, 0, np.round(low / 2 + high / 2))
        if np.max([high - offset, offset - low]) / scale >= 2**31 - 1:
            break
        cells = np.rint((values - offset) / scale).astype(np.int32)
        finest = Cloud(cells, scale=(scale, scale, scale), offset=tuple(offset.tolist()))
        # A reader's own multiplication and addition err by this much, on a decimal that is exact.
        if (np.abs(cells * scale + offset - values) <= 2 * np.spacing(largest)).all():
            return finest
    if finest is None:
        raise CodecError("the points span more than LAS and LAZ can hold; choose another format")
    return finest if rounding else None


def fit(
    cloud: Cloud, extras: Extras, holds: Holds, format: str, drop: Collection[str]
) -> tuple[Cloud, tuple[bytes, ...]]:
    """A plain cloud and its comments as `format` takes them. `drop` has names, or patterns of them."""

    def kept(name: str) -> bool:
        return not any(name == pattern or fnmatchcase(name, pattern) for pattern in drop)

    def typed(values: np.ndarray) -> np.ndarray | None:
        exact = records.exactly(values, holds.types)
        if exact is None and PRECISION in drop and values.dtype.kind in "iuf":
            with np.errstate(over="ignore"):
                return values.astype(holds.types[-1])
        return exact

    attributes = {name: column for name, column in cloud.attributes.items() if kept(name)}
    if format not in ("pcd", "npy"):
        attributes = {name: column for name, column in _colours_apart(attributes).items() if kept(name)}
    held: dict[str, np.ndarray] = {}
    for name, column in attributes.items():
        named = holds.names is None or name.lower() in set(holds.names) - set(map(str.lower, held))
        if named and (values := typed(column)) is not None:
            held[name] = values
    if holds.gridded:
        geometry = _on_grid(cloud.positions, PRECISION in drop)
    else:
        geometry = None if (positions := typed(cloud.positions)) is None else Cloud(positions)
    comments = extras.comments if kept("comments") else ()

    lost = [name for name in attributes if name not in held] + list(filter(kept, extras.others))
    lost += ["comments"] * bool(comments and not holds.comments) + [PRECISION] * (geometry is None)
    if lost or geometry is None:
        shown = [name if name.isprintable() else ascii(name) for name in lost]
        what = ", ".join("the full precision of x, y and z" if name == PRECISION else name for name in shown)
        option = shlex.quote(",".join(shown))
        raise CodecError(f".{format} cannot hold {what}; choose another format, or add --drop={option}")
    names = records.unique([*"xyz", *(re.sub(r'[\s,;"\0]+', "_", name) for name in held)])[3:]
    return replace(geometry, attributes=dict(zip(names, held.values(), strict=True))), comments
