"""Where an encode writes: a new file, a pipe, or the end of a stream that is already there."""

import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import container
from hybridinr_jax.format.container import Extent, Kind
from hybridinr_jax.format.reader import SPOOL_BYTES, Reader, reading
from hybridinr_jax.format.records import CHUNK_BYTES, Notes
from hybridinr_jax.format.writer import Writer, write_all
from hybridinr_jax.jobs import outputs


class Destination:
    """A file that can be read back, and that nobody sees until it is whole."""

    earlier: Notes | None = None  # of the stream that is being added to

    def __init__(self, file: BinaryIO, writer: Writer, journal: Path | None = None) -> None:
        self.file, self.writer, self.journal = file, writer, journal
        self._reader = Reader(file)

    @contextmanager
    def written(self) -> Iterator[Reader]:
        """A reader of what was written since the last call, and of the records that it refers to."""
        self.file.flush()
        reader = self._reader
        reader.name, reader.size, reader.tag = "the new stream", self.writer.position, self.writer.tag
        yield reader
        self.file.seek(0, os.SEEK_END)

    def commit(self) -> None:
        """An index has been written and checked."""


class Pipe(Destination):
    """An output that cannot be read back. Records wait here until they have been checked."""

    def __init__(self, pipe: BinaryIO, single: bool, tag: int) -> None:
        if hasattr(pipe, "isatty") and pipe.isatty():
            raise CodecError("a stream is not written to a terminal; redirect the output, or give a path")
        held = cast(BinaryIO, SpooledTemporaryFile(SPOOL_BYTES))  # noqa: SIM115
        super().__init__(held, Writer(held, single, tag))
        self._pipe, self._sent_records = pipe, 0

    @contextmanager
    def written(self) -> Iterator[Reader]:
        with super().written() as reader:
            yield reader
        for slot in self.writer.slots[self._sent_records :]:
            if slot.kind == Kind.SUPPORT:  # Later frames may need it.
                reader.kept[slot.offset] = reader.read(slot.offset, slot.size)
        self.file.seek(0)
        while piece := self.file.read(CHUNK_BYTES):
            write_all(self._pipe, piece)
        self.file.seek(0)
        self.file.truncate()
        self._sent_records, reader.start = self.writer.number, -self.writer.position

    def commit(self) -> None:
        if hasattr(self._pipe, "flush"):
            self._pipe.flush()

    def close(self) -> None:
        self.file.close()


class Growing(Destination):
    """The end of a stream. At every moment its header points at an index that is whole and on the disk."""

    def __init__(self, file: BinaryIO, reader: Reader, journal: Path | None) -> None:
        super().__init__(file, Writer.continuing(file, reader), journal)
        self.earlier, self._process = reader.notes, os.getpid()
        self._identity, self._end, self._one_pass = self.writer.identity, reader.end, not reader.extent.end
        self.writer.single = False
        self._drop_unfinished()

    def commit(self) -> None:
        self._sync()
        self._point(self.writer.identity, Extent(self.writer.position, growing=True))
        self._identity, self._end, self._one_pass = self.writer.identity, self.writer.position, False
        self.file.seek(self._end)

    def close(self) -> None:
        """Undo whatever was not committed. If the disk refuses, the stream is still whole."""
        with suppress(OSError):
            if os.getpid() == self._process:  # A forked copy must leave its parent's file alone.
                if self.file.seek(0, os.SEEK_END) != self._end:
                    self._drop_unfinished()
                    self._sync()
                self._point(self._identity, Extent() if self._one_pass else Extent(self._end))

    def _drop_unfinished(self) -> None:
        self._point(self._identity, Extent(self._end, growing=True))
        self.file.truncate(self._end)
        self.file.seek(self._end)

    def _point(self, identity: bytes, extent: Extent) -> None:
        self.file.seek(0)
        write_all(self.file, identity + bytes(extent))
        self._sync()

    def _sync(self) -> None:
        self.file.flush()
        with suppress(io.UnsupportedOperation):  # a file in memory
            outputs.sync(self.file.fileno())


@contextmanager
def new(
    output: Path | BinaryIO, force: bool, single: bool, tag: int, permissions: int = 0o666
) -> Iterator[Destination]:
    """A stream that is written in one pass. A file gets its name only if all goes well."""
    if not isinstance(output, Path):
        with closing(Pipe(output, single, tag)) as pipe:
            yield pipe
        return
    outputs.check_target(output, force)
    with outputs.workspace(output) as space:
        with outputs.create(space.draft, permissions) as file:
            yield Destination(file, Writer(file, single, tag), space.journal)
        outputs.publish(space.draft, output, force, durable=True)


@contextmanager
def growing(output: Path | BinaryIO, admit: Callable[[Reader], None]) -> Iterator[Growing]:
    """The end of an existing stream. `admit` may refuse the stream, before anything in it changes."""
    with ExitStack() as stack:
        if isinstance(output, Path):
            outputs.check_target(output, force=True)
            path = output.resolve() if output.is_symlink() else output
            space = stack.enter_context(outputs.workspace(path))
            with reading(path) as reader:
                admit(reader)
                if outdated := reader.version < container.VERSION:
                    _migrate(reader, space.draft)
            if outdated:
                _replace(path, space.draft)
            file, journal = stack.enter_context(path.open("r+b", buffering=0)), space.journal
            # This keeps out a writer that knows the file by another name. On Windows it would bar readers.
            if sys.platform != "win32":
                stack.enter_context(outputs.lock(file, output))
            with reading(file) as current:
                if current.slots.keys() != reader.slots.keys():
                    admit(current)
            yield stack.enter_context(closing(Growing(file, current, journal)))
        else:
            abilities = (getattr(output, name, bool) for name in ("readable", "writable", "seekable"))
            if not all(able() for able in abilities) or "a" in str(getattr(output, "mode", "")):
                raise CodecError("only a file can be appended to; give its path, or open it with mode r+b")
            with reading(output) as reader:
                admit(reader)
            if reader.version < container.VERSION:
                raise CodecError(f"{reader.name}: has format {reader.version}; append to it by its path")
            yield stack.enter_context(closing(Growing(output, reader, None)))


def _replace(path: Path, draft: Path) -> None:
    """Whoever could use the file before can use it afterwards."""
    path.open("r+b").close()  # A rename would not notice that it is read-only.
    for owner in (-1, path.stat().st_uid) if hasattr(os, "chown") else ():
        with suppress(OSError):  # Only root may give a file away, but its group may still be set.
            os.chown(draft, owner, path.stat().st_gid)
    with suppress(PermissionError):  # Some mounts set the mode.
        shutil.copymode(path, draft)
    outputs.publish(draft, path, force=True, durable=True)


def _migrate(reader: Reader, draft: Path) -> None:
    """Copy a stream's records, as they are, between a header and an index of the present format."""
    with outputs.create(draft, 0o600) as file:
        writer = Writer(file, reader.single, reader.tag)
        for slot, record in reader.all_records():
            if slot.kind != Kind.INDEX:
                with reader.blame(slot):
                    for offset, blob in zip(reader.blob_offsets(record), record.blobs, strict=False):
                        writer.write_blob(reader.blob(offset, blob))
                writer.write_stored(record, reader.read(slot.offset, slot.size))
        writer.finish(reader.notes)
