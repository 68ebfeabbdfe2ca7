"""The arrays and clouds that a Python caller gives, as the inputs of an encode."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any, Protocol, runtime_checkable

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import structs
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.jobs.encoder import Inputs
from hybridinr_jax.jobs.sources import CloudSource

Points = Cloud | np.ndarray
Clouds = Points | Sequence[Points] | Iterable[Points]
UNKNOWN_SIZE = 1 << 24  # of a frame that is not loaded yet


def as_inputs(clouds: Clouds) -> Inputs:
    """A sequence may be lazy. Its frames are asked for one at a time, and again to verify them."""
    if isinstance(clouds, str | bytes) or not isinstance(clouds, Cloud | Iterable | _Indexed):
        raise CodecError("give an array, a Cloud or a sequence of them; `encode` takes files")
    single = isinstance(clouds, Cloud) or getattr(clouds, "ndim", 3) != 3
    frames: Any = [clouds] if single else clouds if isinstance(clouds, _Indexed) else list(clouds)  # type: ignore[arg-type]
    lock, loaded = Lock(), isinstance(frames, list | tuple | np.ndarray)

    def load(index: int) -> Cloud:
        with lock:
            frame = frames[index]
        return _as_cloud(frame)

    sources = [
        CloudSource(b"%06d.ply" % i, partial(load, i), _size(frames[i]) if loaded else UNKNOWN_SIZE)
        for i in range(len(frames))
    ]
    return Inputs(sources, single)


@runtime_checkable
class _Indexed(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def _size(frame: Points) -> int:
    arrays = (frame.positions, *frame.attributes.values()) if isinstance(frame, Cloud) else (frame,)
    return sum(getattr(array, "nbytes", 0) for array in arrays)


def _as_cloud(frame: Points) -> Cloud:
    if not isinstance(frame, Cloud):
        rows = _native(frame)
        frame = (
            structs.to_cloud({name: rows[name] for name in rows.dtype.names})
            if rows.dtype.names
            else Cloud(rows)
        )
    positions = _native(frame.positions)
    if positions.ndim != 2 or positions.shape[1] != 3 or positions.dtype.kind not in "iuf":
        raise CodecError(
            f"positions are {positions.dtype}{list(positions.shape)}; give numbers of shape [N, 3]"
        )
    attributes = {name: _native(column) for name, column in frame.attributes.items()}
    for name, column in attributes.items():
        if column.shape != (len(positions),):
            raise CodecError(
                f"attribute {name} has shape {list(column.shape)}; give one value for each point"
            )
    return replace(frame, positions=positions, attributes=attributes)


def _native(values: np.ndarray) -> np.ndarray:
    if np.ma.is_masked(values):
        raise CodecError("an array has masked values, which would be lost; fill or remove them")
    try:
        return structs.native(np.asarray(values))
    except ValueError:
        raise CodecError("its rows differ in length; give an array of shape [N, 3]") from None
