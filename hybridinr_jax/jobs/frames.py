"""The frames of a stream, as a lazy sequence for Python callers."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Self, overload

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.format.container import Kind, Slot
from hybridinr_jax.format.names import printable, some, suffix_of
from hybridinr_jax.format.reader import Stream, reading
from hybridinr_jax.format.records import Entry, File, Frame, Link
from hybridinr_jax.format.summary import unread
from hybridinr_jax.jobs.decoder import Decoder
from hybridinr_jax.jobs.workers import Runtime, Workers
from hybridinr_jax.packing.types import Box


class NoSuchName(CodecError, KeyError):
    __str__ = CodecError.__str__  # KeyError's would put the message in quotes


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

    @property
    def other_names(self) -> list[str]:
        """Of the files that are not frames."""
        return [name for name, slot in self._by_name.items() if slot.kind == Kind.FILE]

    def __len__(self) -> int:
        return len(self._slots)

    @overload
    def __getitem__(self, index: int | str) -> Cloud: ...
    @overload
    def __getitem__(self, index: slice) -> list[Cloud]: ...
    def __getitem__(self, index: int | str | slice) -> Cloud | list[Cloud]:
        if not self._slots and not isinstance(index, str):
            self._name_unread()
        if isinstance(index, slice):
            return list(self._decode(self._slots[index]))
        if not isinstance(index, str):
            return next(self._decode([self._slots[index]]))
        if (slot := self._find(index)).kind != Kind.FRAME:
            if cause := unread(self.decoder.reader, [slot]):
                raise NoSuchName(f"{self.decoder.reader.name}: {cause[0]}")
            raise NoSuchName(f"{self._describe(slot)} is not a frame; `read` gives a file's bytes")
        return next(self._decode([slot]))

    def __contains__(self, name: object) -> bool:
        """Whether a frame has that name."""
        slot = self._by_name.get(name) if isinstance(name, str) else None
        return slot is not None and slot.kind == Kind.FRAME

    def read(self, name: str) -> bytes:
        """The whole file of that name, whether it is a frame or not."""

        def content(entry: Entry) -> bytes:
            if isinstance(entry, Link):
                raise CodecError(f"it points at {printable(entry.target)}; read that")
            if not isinstance(entry, File | Frame):
                raise CodecError("it is no file; `names` and `other_names` list those")
            return b"".join(self.decoder.file_bytes(entry))

        return next(self.decoder.map(content, [self._find(name)]))

    @cached_property
    def _by_name(self) -> dict[str, Slot]:
        return {os.fsdecode(slot.name): slot for slot in self.decoder.reader.entries}

    def _find(self, name: str) -> Slot:
        if (slot := self._by_name.get(name)) is None:
            alike = [known for known in self._by_name if known.endswith(f"/{name}")]
            remedy = f"give all of its path, as in {some(alike, 3)}" if alike else "`names` lists the frames"
            raise NoSuchName(f"{self.decoder.reader.name}: nothing is named {printable(name)}; {remedy}")
        return slot

    def _describe(self, slot: Slot) -> str:
        return f"{self.decoder.reader.name}: {self.decoder.reader.label(slot)}"

    def __iter__(self) -> Iterator[Cloud]:
        self._name_unread()
        return self._decode(self._slots)

    def _name_unread(self) -> None:
        """A file that may be a cloud must not go missing from among the frames in silence."""
        reader = self.decoder.reader
        if found := unread(
            reader, (slot for slot in reader.entries if suffix_of(slot.name) in files.SUFFIXES)
        ):
            message = f"{reader.name}: {some(found, 1)}"
            if not self._slots:
                raise CodecError(message)
            warnings.warn(message, stacklevel=3)

    def _decode(self, slots: list[Slot]) -> Iterator[Cloud]:
        return self.decoder.map(lambda entry: files.plain(self.decoder.cloud(entry, self._box)), slots)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
