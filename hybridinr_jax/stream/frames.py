"""Frames for Python callers: arrays on the way in, and a lazy sequence on the way out."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Self, overload

import numpy as np

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.stream.container import Slot, Stream, reading
from hybridinr_jax.stream.decoder import Decoder
from hybridinr_jax.stream.records import Box
from hybridinr_jax.stream.sources import CloudSource
from hybridinr_jax.stream.workers import Runtime, Workers

Points = Cloud | np.ndarray


def cloud_sources(clouds: Points | Sequence[Points]) -> tuple[list[CloudSource], bool]:
    """The frames, and whether they are one cloud and not a sequence. A sequence may be lazy."""
    single = isinstance(clouds, Cloud) or getattr(clouds, "ndim", 3) != 3
    frames = [clouds] if single else clouds if hasattr(clouds, "__getitem__") else list(clouds)  # type: ignore[arg-type]
    count = len(frames)
    return [CloudSource(b"%06d.ply" % i, partial(_load, frames, i)) for i in range(count)], single  # type: ignore[arg-type]


def _load(frames: Sequence[Points], index: int) -> Cloud:
    frame = frames[index]
    cloud = frame if isinstance(frame, Cloud) else Cloud(frame)
    positions = _native(cloud.positions)
    if positions.ndim != 2 or positions.shape[1] != 3 or positions.dtype.kind not in "iuf":
        raise CodecError(
            f"positions are {positions.dtype}{list(positions.shape)}; give numbers of shape [N, 3]"
        )
    attributes = {name: _native(column) for name, column in cloud.attributes.items()}
    for name, column in attributes.items():
        if column.shape != (len(positions),):
            raise CodecError(
                f"attribute {name} has shape {list(column.shape)}; give one value for each point"
            )
    return replace(cloud, positions=positions, attributes=attributes)


def _native(values: np.ndarray) -> np.ndarray:
    if np.ma.is_masked(values):
        raise CodecError("an array has masked values, which would be lost; fill or remove them")
    array = np.asarray(values)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


class Frames(Sequence[Cloud]):
    """The frames of a stream, decoded when asked for. Iteration decodes ahead on all threads."""

    def __init__(self, stream: Stream, box: Box | None, runtime: Runtime) -> None:
        with ExitStack() as stack:
            reader = stack.enter_context(reading(stream))
            self.decoder = Decoder(reader, stack.enter_context(Workers(runtime)))
            self._resources = stack.pop_all()
        self._slots, self._box = reader.frames, box

    @property
    def names(self) -> list[str]:
        return [os.fsdecode(slot.name) for slot in self._slots]

    def __len__(self) -> int:
        return len(self._slots)

    @overload
    def __getitem__(self, index: int) -> Cloud: ...
    @overload
    def __getitem__(self, index: slice) -> list[Cloud]: ...
    def __getitem__(self, index: int | slice) -> Cloud | list[Cloud]:
        if isinstance(index, slice):
            return list(self._decode(self._slots[index]))
        return next(self._decode([self._slots[index]]))

    def __iter__(self) -> Iterator[Cloud]:
        return self._decode(self._slots)

    def _decode(self, slots: list[Slot]) -> Iterator[Cloud]:
        return self.decoder.map(lambda entry: files.plain(self.decoder.cloud(entry, self._box)), slots)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
