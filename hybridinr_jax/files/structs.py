"""Named columns, and the fixed-size binary records that most formats keep them in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import DTypeLike

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Buffer, Cloud, NotACloud

MAX_COLUMNS = 4096
MAX_HEADER_BYTES = 1 << 24
CHUNK_BYTES = 1 << 20
NUMBER_TYPES = ("u1", "i1", "u2", "i2", "i4", "u4", "i8", "u8", "f4", "f8")


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise CodecError(f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def cut_short(claimed: int, present: int, what: str = "points") -> CodecError:
    return CodecError(
        f"its header claims {claimed:,} {what}, but there is data for at most {present:,}; "
        "the file is cut short or damaged, so copy it again"
    )


def trailer(after: bytes) -> tuple[str, ...]:
    """Names the bytes after the last point, unless they are padding. They may be points left uncounted."""
    return ("trailer",) if after.strip(b"\0\t\n\r\x1a ") else ()


def unique(names: Iterable[str]) -> list[str]:
    """Tell repeated names apart, and name a nameless column by its number."""
    result: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        name = name or f"column{number}"
        while name in result:
            name = f"{name}_{number}"
        result[name] = None
    return list(result)


def numbered(names: Sequence[str], width: int) -> list[str]:
    """Names for `width` columns, of which `names` are the first."""
    return unique([*names, *[""] * width][:width])


def axes(names: Iterable[str]) -> list[str]:
    """The columns that hold x, y and z, in either case."""
    names = list(names)
    found = [axis if axis in names else axis.upper() for axis in "xyz"]
    if not set(found) <= set(names):
        raise NotACloud("it has no x, y and z columns")
    return found


def flat(fields: Iterable[tuple[str, DTypeLike]]) -> np.dtype:
    """A record of scalars: a field `normal` of three values becomes `normal_0` to `normal_2`."""
    types = [(name, np.dtype(dtype)) for name, dtype in fields]
    counts = [dtype.itemsize // max(dtype.base.itemsize, 1) for _, dtype in types]
    check_width(sum(counts))
    scalars = [
        (name if count == 1 else f"{name}_{index}", dtype.base)
        for (name, dtype), count in zip(types, counts, strict=True)
        for index in range(count)
    ]
    return np.dtype({"names": unique(name for name, _ in scalars), "formats": [t for _, t in scalars]})


def fields(record: np.dtype) -> dict[str, np.dtype]:
    return {name: record[name] for name in record.names or ()}


def native(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def view(data: Buffer, start: int, count: int, record: np.dtype) -> np.ndarray:
    """`count` records at `start`, once it is certain that they are there."""
    present = max(len(data) - start, 0) // record.itemsize
    if count > present:
        raise cut_short(count, present)
    return np.frombuffer(data, record, count, start)


def to_cloud(columns: Mapping[str, np.ndarray]) -> Cloud:
    """A cloud that shares the columns' memory, where x, y and z lie evenly spaced and alike."""
    names = axes(columns)
    x, y, z = (columns[name] for name in names)
    if any(axis.dtype.kind not in "iuf" or axis.itemsize > 8 for axis in (x, y, z)):
        raise NotACloud("its x, y and z are not plain numbers")
    gap = y.ctypes.data - x.ctypes.data
    shared = x.base is not None and x.base is y.base is z.base
    if shared and x.dtype == y.dtype == z.dtype and z.ctypes.data - y.ctypes.data == gap:
        positions = np.lib.stride_tricks.as_strided(x, (len(x), 3), (x.strides[0], gap), writeable=False)
    else:
        positions = np.stack([x, y, z], axis=1)
    return Cloud(native(positions), {name: native(c) for name, c in columns.items() if name not in names})


def to_columns(cloud: Cloud, names: Iterable[str] = "xyz") -> dict[str, np.ndarray]:
    """Positions and attributes alike, with the axes spelled as they are in `names`."""
    return {**dict(zip(axes(names), cloud.positions.T, strict=True)), **cloud.attributes}


def renamed(cloud: Cloud, old: Iterable[str], new: Iterable[str]) -> Cloud:
    """With only the columns `old`, under the names that they have in a narrower record."""
    pairs = zip(old, new, strict=True)
    return replace(cloud, attributes={b: cloud.attributes[a] for a, b in pairs if a in cloud.attributes})


def kept_fields(record: Sequence[tuple[str, np.dtype]], dropped: Set[str]) -> dict[int, list[str]] | None:
    """The columns of each field that stays, by its index. None if a field would lose only some of them."""
    names, kept = iter(fields(flat(record))), {}
    for index, (_, dtype) in enumerate(record):
        columns = list(islice(names, dtype.itemsize // max(dtype.base.itemsize, 1)))
        if dropped.isdisjoint(columns):
            kept[index] = columns
        elif not dropped >= set(columns):
            return None
    return kept


def record_of(cloud: Cloud) -> np.dtype:
    """The little-endian record that holds a cloud's columns as they are."""
    return np.dtype([(name, column.dtype) for name, column in to_columns(cloud).items()]).newbyteorder("<")


def read(data: Buffer, start: int, count: int, record: np.dtype) -> Cloud:
    axes(fields(record))
    rows = view(data, start, count, record)
    return to_cloud({name: rows[name] for name in fields(record)})


def write(cloud: Cloud, record: np.dtype, start: int = 0, stop: int | None = None) -> Iterator[Buffer]:
    """The bytes of some rows, in pieces that fit a cache. Fields that the cloud lacks are zero."""
    types = fields(record)
    columns = to_columns(cloud, types)
    positions_alone = list(types.items()) == [(axis, cloud.positions.dtype) for axis in "xyz"]
    stop = len(cloud) if stop is None else stop
    step = max(CHUNK_BYTES // record.itemsize, 1)
    for first in range(start, stop, step):
        last = min(first + step, stop)
        if positions_alone:
            rows = np.ascontiguousarray(cloud.positions[first:last])
        else:
            rows = np.zeros(last - first, record)
            for name, column in columns.items():
                rows[name] = column[first:last]
        yield rows.reshape(-1).view(np.uint8).data


def exactly(values: np.ndarray, types: Iterable[DTypeLike]) -> np.ndarray | None:
    """The values in their own type if that is listed, or else in the first that changes none of them."""
    dtypes = [np.dtype(dtype) for dtype in types]
    if values.dtype in dtypes:
        return values
    if values.dtype.kind not in "biuf":
        return None
    for dtype in sorted(dtypes, key=lambda dtype: (dtype.kind == "f") != (values.dtype.kind == "f")):
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(dtype)
            # A cast there and back hides a wrapped sign, and a comparison hides lost low bits.
            if all(np.array_equal(c, values, equal_nan=True) for c in (cast, cast.astype(values.dtype))):
                return cast
    return None
