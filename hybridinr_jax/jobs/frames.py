"""The frames of a stream, as a lazy sequence for Python callers."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Self, overload

from hybridinr_jax import files
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.format.container import Slot, Stream, reading
from hybridinr_jax.jobs.decoder import Decoder
from hybridinr_jax.jobs.workers import Runtime, Workers
from hybridinr_jax.packing.types import Box


class Frames(Sequence[Cloud]):
    """The frames of a stream, decoded when asked for. Iteration decodes ahead on all threads."""

    def __init__(self, stream: Stream, box: Box | None, runtime: Runtime) -> None:
        with ExitStack() as stack:
            reader = stack.enter_context(reading(stream))
            self.decoder = Decoder(reader, stack.enter_context(Workers(runtime)))
            self._resources = stack.pop_all()
        self._slots, self._box, self._arguments = reader.frames, box, (stream, box, runtime)

    def __reduce__(self) -> tuple[type, tuple]:
        """A copy in another process opens the stream for itself."""
        return Frames, self._arguments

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
