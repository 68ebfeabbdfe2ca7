"""Outputs are built in a hidden workspace, and renamed into place only when they are whole."""

import errno
import os
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format.names import FileId, file_id
from hybridinr_jax.format.records import checksum

LINGERING_TRIES = 50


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
    space = Workspace(folder / "drafts" / "draft", folder / "journal")
    try:
        with _locked(folder, output):
            resumable = False
            try:
                shutil.rmtree(space.draft.parent, ignore_errors=True)
                space.draft.parent.mkdir(exist_ok=True)
                yield space
            except BaseException:
                resumable = space.journal.exists()
                raise
            finally:
                for part in (space.draft.parent, *[space.journal] * (not resumable)):
                    shutil.rmtree(part, ignore_errors=True)
    except OSError as error:
        if error.errno and str(error.filename or folder).startswith(str(folder)):
            error.filename = str(output)
        raise


@contextmanager
def _locked(folder: Path, output: Path) -> Iterator[None]:
    """Make or take over a workspace's folder, and remove it afterwards if it is empty."""
    try:
        folder.mkdir(mode=0o700)
    except FileExistsError:
        if not folder.is_dir():
            raise CodecError(f"{folder} is in the way; move it, or choose another --output") from None
        # Some mounts give everything one owner, so only a new file shows which is ours.
        with tempfile.TemporaryFile(dir=folder.parent) as probe:
            ours = os.fstat(probe.fileno()).st_uid in (0, folder.lstat().st_uid)
        if folder.is_symlink() or not ours:
            raise CodecError(f"{folder} is in the way and is not yours; choose another --output") from None
    path, removed = folder / "lock", True
    try:
        with path.open("ab") as file, lock(file, output):
            if not path.exists() or file_id(path.stat()) != file_id(os.fstat(file.fileno())):
                raise _busy(output)  # Its last holder has just removed it, and a third may have a new one.
            try:
                yield
            finally:
                removed = _attempt(path.unlink)
    finally:
        if not removed:  # Windows removes no open file.
            _attempt(path.unlink)
        # NFS and FUSE keep a deleted file under a hidden name until a moment after it is closed.
        for _ in range(LINGERING_TRIES):
            if _attempt(folder.rmdir) or not any(folder.glob(".*")):
                break
            time.sleep(0.02)


@contextmanager
def lock(file: BinaryIO, output: object) -> Iterator[None]:
    """Hold the lock of an open file, or refuse at once."""
    import filelock

    held = None  # Some network file systems have no locks at all.
    with suppress(OSError):
        held = filelock.lock_descriptor(file.fileno(), blocking=False)
    if held is False:
        raise _busy(output)
    try:
        yield
    finally:
        if held:  # Closing would not be enough if a forked process shares the descriptor.
            _attempt(partial(filelock.unlock_descriptor, file.fileno()))


def _busy(output: object) -> CodecError:
    return CodecError(f"{output}: another command is writing it; wait for that one")


def _attempt(action: Callable[[], object]) -> bool:
    with suppress(OSError):
        action()
        return True
    return False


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
    """A new file, with these permissions less the umask. It can be read back too."""
    return open(path, "x+b", opener=partial(os.open, mode=permissions))


def sync(descriptor: int) -> None:
    """Wait until what was written is on the disk."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync leaves it in the drive's own cache
        import fcntl

        _attempt(partial(fcntl.fcntl, descriptor, fcntl.F_FULLFSYNC))


def _sync(path: Path) -> None:
    # Windows syncs only what is open for writing, and elsewhere a draft may be read-only.
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        sync(descriptor)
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
