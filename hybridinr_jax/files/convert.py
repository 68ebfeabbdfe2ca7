"""Fits a cloud to another format, or says what that would lose."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import colours, structs
from hybridinr_jax.files.cloud import Cloud, Extras, Holds
from hybridinr_jax.files.colours import Columns

PRECISION = "precision"  # the name that allows rounding
# Names for `--drop` that cannot be mistyped attributes, and so are accepted where there is nothing to drop.
ALWAYS_DROPPABLE = ("*", PRECISION, "comments", "crs", "vlrs", "face", "grid", "viewpoint", "trailer")
DECIMAL_SCALES = [float(f"1e-{digits}") for digits in range(13)]
BINARY_SCALES = [2.0**-bits for bits in range(1, 41)]
_ROWS_AT_ONCE = 512


def listed(name: str, drop: Collection[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in drop)


def remedy(lost: Sequence[str]) -> str:
    """The end of a refusal: what would be lost, and the option that accepts the loss."""
    shown = [name if name.isprintable() else ascii(name) for name in lost]
    what = ", ".join("the full precision of x, y and z" if name == PRECISION else name for name in shown)
    return f"{what}; to do without, add --drop={shlex.quote(','.join(shown))}"


def unscaled(cloud: Cloud) -> Cloud:
    if cloud.scale == (1, 1, 1) and cloud.offset == (0, 0, 0):
        return cloud
    positions = cloud.positions.astype(np.float64, order="C")
    # NumPy is slow on rows of three, so most of them are taken a few hundred at a time.
    many = len(positions) // _ROWS_AT_ONCE * _ROWS_AT_ONCE
    for part, rows in (positions[:many], _ROWS_AT_ONCE), (positions[many:], 1):
        wide = part.reshape(-1, 3 * rows)
        wide *= np.tile(cloud.scale, rows)
        wide += np.tile(cloud.offset, rows)
    return Cloud(positions, cloud.attributes)


def for_las(stored: Cloud, plain: Cloud) -> Cloud:
    """A plain cloud, with what the file that it came from says about the meaning of its numbers."""
    if stored.positions.dtype.kind == "i" and plain.positions.dtype == np.float32:
        plain = replace(plain, positions=unscaled(stored).positions)  # the decimals of text, not their floats
    intensity = plain.attributes.get("intensity", np.zeros(0))
    # Leica's scanners give -2048 to 2047, and LAS has no negative intensities. PDAL adds the same.
    # The type tells whether any in the whole file is negative, so every part of it is treated alike.
    is_signed = stored.layout.format == "pts" and intensity.dtype in (np.int8, np.int16)
    if is_signed and ((intensity >= -2048) & (intensity < 2048)).all():
        plain = replace(plain, attributes=plain.attributes | {"intensity": intensity.astype(np.int16) + 2048})
    return plain


def _cells(positions: np.ndarray, scale: float) -> Cloud | None:
    """The nearest points of a grid, if 32-bit integers reach them all."""
    low, high = (positions.min(axis=0), positions.max(axis=0)) if len(positions) else np.zeros((2, 3))
    reach = (2**31 - 1) * scale
    offset = np.where(np.maximum(-low, high) < reach, 0, np.round(low / 2 + high / 2))
    if np.max([high - offset, offset - low]) >= reach:
        return None
    cells = np.rint((positions - offset) / scale).astype(np.int32)
    return Cloud(cells, scale=(scale, scale, scale), offset=tuple(offset.tolist()))


def _holds(grid: Cloud | None, positions: np.ndarray, dtype: np.dtype) -> bool:
    """`dtype` is the type that the positions had before they became doubles."""
    if grid is None:
        return False
    found, largest = unscaled(grid).positions, np.abs(positions).max(axis=0, initial=0)
    if dtype == np.float32 and 8 * np.spacing(np.float32(largest.max())) < grid.scale[0]:
        # Floats that are much finer than the grid were rounded from its points, and can be again.
        return np.array_equal(found.astype(dtype), positions)
    # A reader's own multiplication and addition err by this much, on a decimal that is exact.
    noise = 2 * np.spacing(largest)
    return bool((np.abs(found - positions) <= np.where(noise < grid.scale[0] / 500, noise, 0)).all())


def _on_grid(positions: np.ndarray, rounding: bool) -> Cloud | None:
    """On the coarsest grid that holds the positions; or, by rounding, on the finest decimal one."""
    if not np.isfinite(positions).all():
        raise CodecError("LAS and LAZ cannot hold NaN or infinite coordinates; choose another format")
    values = positions.astype(np.float64)
    if structs.exactly(positions, ["f8"]) is not None:
        for scale in DECIMAL_SCALES + BINARY_SCALES:
            if not _holds(_cells(few := values[:1000], scale), few, positions.dtype):
                continue
            if _holds(grid := _cells(values, scale), values, positions.dtype):
                return grid
    if not rounding:
        return None
    if finest := next(filter(None, (_cells(values, scale) for scale in reversed(DECIMAL_SCALES))), None):
        return finest
    raise CodecError("the points span more than LAS and LAZ can hold; choose another format")


def _with_colours(columns: Columns, holds: Holds, drop: Collection[str]) -> Columns:
    """The columns that are not dropped, with their colours as the format has them."""
    dropped, rounding = partial(listed, drop=drop), PRECISION in drop
    columns = colours.without(columns, dropped)
    if holds.colours == "either":
        return columns
    if holds.colours == "packed":
        return colours.pack(columns, rounding)
    columns = colours.without(colours.unpack(columns), dropped)
    if holds.colours == "bytes":
        return colours.to_8_bits(columns, rounding)
    return colours.to_16_bits(columns) if holds.colours == "words" else columns


def fit(
    cloud: Cloud, extras: Extras, holds: Holds, target: str, drop: Collection[str]
) -> tuple[Cloud, tuple[bytes, ...]]:
    """A plain cloud and its comments as `target` takes them. `drop` has names, or patterns of them."""

    def kept(name: str) -> bool:
        return not listed(name, drop)

    def typed(values: np.ndarray) -> np.ndarray | None:
        if holds.labels and values.dtype.kind in "UTO":
            return values
        exact = structs.exactly(values, holds.types)
        if exact is None and PRECISION in drop and values.dtype.kind in "iuf":
            with np.errstate(over="ignore"):
                return values.astype(holds.types[-1])
        return exact

    attributes = _with_colours(cloud.attributes, holds, drop)
    if not holds.labels and (long := [name for name, column in attributes.items() if column.dtype == object]):
        if PRECISION not in drop:
            raise CodecError(
                f"{target} cannot hold every digit of {long[0]!r}; to round, add --drop={PRECISION}"
            )
        attributes |= {name: attributes[name].astype(np.float64) for name in long}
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
        raise CodecError(f"{target} cannot hold {remedy(lost)}")
    names = structs.unique([*"xyz", *(re.sub(r'[\s,;"\0]+', "_", name) for name in held)])[3:]
    return replace(geometry, attributes=dict(zip(names, held.values(), strict=True))), comments
