"""Outputs are built in a hidden workspace, and renamed into place only when they are whole."""

import errno
import fcntl
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format.names import FileId, file_id
from hybridinr_jax.format.records import checksum


@dataclass(frozen=True)
class Workspace:
    draft: Path  # does not exist yet
    journal: Path  # outlives an interruption, for the next run to resume from


def workspace_path(output: Path) -> Path:
    name = os.fsencode(output.name)
    return output.with_name(f".{output.name if len(name) < 200 else checksum(name)}.partial")


@contextmanager
def workspace(output: Path) -> Iterator[Workspace]:
    """A private, locked folder beside `output`, cleared of any draft that a killed run left."""
    if not output.parent.is_dir():
        raise CodecError(f"{output}: the folder {output.parent} does not exist; create it first")
    folder = workspace_path(output)
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
    except FileExistsError:
        raise CodecError(f"{folder} is in the way; move it, or choose another --output") from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(output)) from None
    if folder.is_symlink() or os.geteuid() not in (0, folder.lstat().st_uid):
        raise CodecError(f"{folder} is in the way and is not yours; choose another --output")
    space = Workspace(folder / "drafts" / "draft", folder / "journal")
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Some network file systems have no locks at all.
            if error.errno == errno.EWOULDBLOCK:
                raise CodecError(f"{output}: another command is writing it; wait for that one") from None
        resumable = False
        try:
            shutil.rmtree(space.draft.parent, ignore_errors=True)
            space.draft.parent.mkdir()
            yield space
        except BaseException as error:
            resumable = space.journal.exists()
            if (
                isinstance(error, OSError)
                and error.errno
                and str(error.filename or folder).startswith(str(folder))
            ):
                error.filename = str(output)
            raise
        finally:
            shutil.rmtree(space.draft.parent if resumable else folder, ignore_errors=True)


def check_target(path: Path, force: bool, inputs: Collection[FileId] = ()) -> bool:
    """Refuse to put a file at `path` if that would lose something. Says whether one is there."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return False
    if path.is_dir() and not path.is_symlink():
        raise CodecError(f"{path} is a folder; give the name of a file as --output")
    with suppress(OSError):  # a dangling link
        if file_id(path.stat()) in inputs:
            raise CodecError(f"{path} is an input, which is never replaced; choose another --output")
    if not (stat.S_ISREG(status.st_mode) or path.is_symlink()):
        raise CodecError(f"{path} is not a regular file; choose another --output")
    if not force:
        raise CodecError(f"{path} already exists; use --force to replace it")
    return True


def create(path: Path, permissions: int) -> BinaryIO:
    """A new file, with these permissions less the umask."""
    return open(path, "xb", opener=partial(os.open, mode=permissions))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(draft: Path, path: Path, force: bool, durable: bool = False) -> None:
    """Rename a file into place. It reaches the disk first if it is `durable` or replaces another."""
    if (check_target(path, force) or durable) and not draft.is_symlink():
        _sync(draft)
    draft.replace(path)
    if durable:
        with suppress(OSError):  # Not every file system can sync a folder.
            _sync(path.parent)


def describe(error: OSError) -> str:
    """The file, the cause and the remedy."""
    remedies = {
        errno.ENOENT: "check the path",
        errno.EACCES: "check its permissions",
        errno.ENOSPC: "free some space and run again",
        errno.EFBIG: "write to a file system that takes larger files",
        errno.EROFS: "choose another --output",
        errno.EDQUOT: "free some space and run again",
    }
    place = (
        f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | os.PathLike) else ""
    )
    remedy = f"; {remedies[error.errno]}" if error.errno in remedies else ""
    return f"{place}{error.strerror or error}{remedy}"
