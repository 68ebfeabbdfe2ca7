"""The arrays and clouds that a Python caller gives, as the inputs of an encode."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from threading import Lock
from typing import Any, Protocol, runtime_checkable

import numpy as np

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import structs
from hybridinr_jax.files.cloud import Cloud, ReadOptions
from hybridinr_jax.format.container import within
from hybridinr_jax.format.names import suffix_of
from hybridinr_jax.jobs.sources import CloudSource
from hybridinr_jax.packing import discarding
from hybridinr_jax.packing.preamble import refuse_unstorable
from hybridinr_jax.packing.types import Mode

Points = Cloud | np.ndarray
Clouds = Points | Sequence[Points] | Iterable[Points]
UNKNOWN_SIZE = 1 << 24  # of a frame that is not loaded yet
MAX_COLUMNS = 64  # A wider array more likely has a column for each point.


@dataclass(frozen=True)
class Snapshot(CloudSource):
    """A frame that can be loaded once, after which only the means to recognise it stays in memory."""

    matches: Callable[[Cloud], bool]  # Is this decoded cloud all that the mode keeps of the caller's own?


@dataclass(frozen=True)
class Snapshots:
    sources: Iterator[Snapshot]  # Each is taken from the caller when it is asked for.
    size: int | None  # of them all, if their number is known
    single: bool  # one cloud, which decodes to a file and not to a folder


@runtime_checkable
class _Indexed(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def snapshots(clouds: Clouds, mode: Mode) -> Snapshots:
    """An iterator is read once. A sequence, which may be lazy, is asked again for each frame to verify it."""
    if isinstance(clouds, str | bytes | os.PathLike) or not isinstance(clouds, Cloud | Iterable | _Indexed):
        raise CodecError("give an array, a Cloud or a sequence of them; `encode` takes files")
    single = isinstance(clouds, Cloud) or getattr(clouds, "ndim", 3) != 3
    frames: Any = [clouds] if single else clouds
    if not isinstance(frames, _Indexed):
        return Snapshots((snapshot(f, default_name(i, f), mode) for i, f in enumerate(frames)), None, False)
    lock, loaded = Lock(), isinstance(frames, list | tuple | np.ndarray)
    sizes = [_size(frames[i]) if loaded else UNKNOWN_SIZE for i in range(len(frames))]

    def load(index: int) -> tuple[bytes, Cloud]:
        with lock:  # A lazy sequence may fill one buffer again and again.
            name = default_name(index, frame := frames[index])
            cloud = _as_cloud(frame, name, mode)
            return name, cloud if loaded else _copy(cloud)

    def matches(index: int, decoded: Cloud) -> bool:
        return discarding.matches(load(index)[1], decoded, mode)

    def source(index: int) -> Snapshot:
        name, cloud = load(index)
        return Snapshot(name, [cloud].pop, sizes[index], partial(matches, index))

    return Snapshots(map(source, range(len(sizes))), sum(sizes), single)


def snapshot(points: Points, name: bytes, mode: Mode) -> Snapshot:
    """The caller may change `points` as soon as this returns."""
    cloud = _as_cloud(points, name, mode)
    with within(b"frame " + name):
        wanted = discarding.promised(cloud, mode)
    return Snapshot(
        name,
        [_copy(cloud)].pop,
        _size(cloud),
        lambda decoded: discarding.fingerprint(decoded, mode) == wanted,
    )


def default_name(number: int, points: Points) -> bytes:
    """It names the format that the frame decodes to."""
    shape: tuple[int, ...] = getattr(points, "shape", ())
    wide = len(shape) == 2 and shape[1] > 3 and not hasattr(points, "to_records")
    return b"%06d.%s" % (number, b"npy" if wide else b"ply")


def check_format(points: Points, name: bytes, mode: Mode) -> None:
    """Refuse a name whose extension is that of a format in which the frame could not be decoded."""
    if (suffix := suffix_of(name)) not in files.SUFFIXES:
        return
    cloud, _ = discarding.reduce(_as_cloud(points, name, mode), mode)
    try:
        files.write(cloud, suffix)
    except CodecError as error:
        cause = str(error).partition(";")[0]
        raise CodecError(f"frame {os.fsdecode(name)}: {cause}; end its name in .npy") from None


def _size(frame: Points) -> int:
    arrays = (frame.positions, *frame.attributes.values()) if isinstance(frame, Cloud) else (frame,)
    return sum(getattr(array, "nbytes", 0) for array in arrays)


def _copy(cloud: Cloud) -> Cloud:
    attributes = {name: column.copy() for name, column in cloud.attributes.items()}
    return replace(cloud, positions=cloud.positions.copy(), attributes=attributes)


def _as_cloud(frame: Any, name: bytes, mode: Mode) -> Cloud:
    """Exactly the frame's values, or an error. It may share the frame's memory."""
    with within(b"frame " + name):
        if isinstance(frame, Cloud):
            attributes = {key: _array(column) for key, column in frame.attributes.items()}
            cloud = replace(frame, positions=_array(frame.positions), attributes=attributes)
        elif hasattr(frame, "to_records"):  # a data frame, whose columns each have a type
            cloud = _from_columns({str(key): _array(frame[key]) for key in frame.columns}, first_three=True)
        elif (rows := _array(frame)).dtype.names:
            cloud = _from_columns({key: rows[key] for key in rows.dtype.names})
        else:
            cloud = _from_rows(rows, suffix_of(name), mode)
        positions = cloud.positions
        if positions.ndim != 2 or positions.shape[1] != 3 or positions.dtype.kind not in "iuf":
            found = f"{positions.dtype}{list(positions.shape)}"
            raise CodecError(
                f"positions are {found}; give numbers of shape [N, 3], or [N, C] with those first"
            )
        for key, column in cloud.attributes.items():
            if column.shape != (len(positions),):
                raise CodecError(
                    f"attribute {key} has shape {list(column.shape)}; give one value for each point"
                )
        refuse_unstorable(cloud)
    return cloud


def _from_columns(columns: Mapping[str, np.ndarray], first_three: bool = False) -> Cloud:
    if first_three and not {"x", "y", "z"} <= {key.lower() for key in columns}:
        columns = dict(zip(structs.unique([*"xyz", *list(columns)[3:]]), columns.values(), strict=False))
    axes = {axis: columns[axis] for axis in structs.axes(columns)}
    if all(values.dtype.kind in "iuf" for values in axes.values()):
        common = np.result_type(*axes.values())
        if any(structs.exactly(structs.native(values), [common]) is None for values in axes.values()):
            types = ", ".join(values.dtype.name for values in axes.values())
            raise CodecError(f"x, y and z are {types}, and no one type holds their values; give them one")
    return structs.to_cloud(columns)


def _from_rows(rows: np.ndarray, suffix: str, mode: Mode) -> Cloud:
    """Further columns become attributes. Under a name in .npy or .bin, they decode to this very array."""
    if rows.ndim != 2 or rows.shape[1] <= 3 or rows.dtype.kind not in "iuf":
        return Cloud(rows)
    count, width = rows.shape
    if width > MAX_COLUMNS or (mode != Mode() and 3 <= count <= 4 and width > 8):
        raise CodecError(
            f"in the shape {list(rows.shape)}, the columns may be the points; "
            "give shape [N, 3] or [N, C], or a Cloud with named attributes"
        )
    if suffix == ".bin" and rows.dtype == np.float32:
        return files.read(rows.astype("<f4", copy=False).tobytes(), suffix, ReadOptions(str(width)))
    if suffix == ".npy":
        np.save(file := BytesIO(), np.ascontiguousarray(rows))
        return files.read(file.getbuffer(), suffix, ReadOptions("x,y,z"))
    return structs.to_cloud(dict(zip(structs.numbered("xyz", width), rows.T, strict=True)))


def _array(values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values) and b"\1" in np.ma.getmaskarray(values).tobytes():
        raise CodecError("an array has masked values, which would be lost; fill or remove them")
    try:
        array = np.asarray(values)
    except ValueError:
        raise CodecError("its rows differ in length; give an array of shape [N, 3]") from None
    if isinstance(values, list | tuple) and array.dtype.kind == "f":
        large = np.abs(array) >= 2**53  # Only there can an integer of the list have been rounded.
        if large.any() and list(map(_number, np.asarray(values, object)[large])) != array[large].tolist():
            raise CodecError("its integers are too large to share a type with its floats; give an array")
    return structs.native(array)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
