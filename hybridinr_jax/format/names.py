"""Stored names: their order, and what makes a set of them safe to create."""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import PurePosixPath

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format.records import MAX_NAME_BYTES, MAX_NAME_PARTS

_NOT_FOR_WINDOWS = re.compile(
    r'[\0-\x1f<>:"\\|?*\udc80-\udcff]'  # forbidden characters, and bytes that are not UTF-8
    r"|[. ](?=/|\Z)"  # which it would strip from the end of a part
    r"|(?<![^/])(?=(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *([./]|\Z)).",  # a device
    re.IGNORECASE,
)
FileId = tuple[int, int]  # device and inode, which two names of one file share


def file_id(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino


def printable(text: object) -> str:
    """One line of text in which nothing can control a terminal."""
    line = os.fsdecode(text) if isinstance(text, bytes) else str(text)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def natural_key(name: bytes) -> list[tuple[list[bytes | int], bytes]]:
    """Sorts 2 before 10, and a folder just before what it holds."""
    return [
        ([int(run) if i % 2 else run for i, run in enumerate(re.split(rb"(\d+)", part))], part)
        for part in name.split(b"/")
    ]


def check_names(entries: Iterable[tuple[bytes, bool]]) -> None:
    """Given (name, is a folder) pairs, refuse any that leaves the folder, repeats, or lies inside a link."""
    is_folder: dict[bytes, bool] = {}
    for name, folder in entries:
        if len(name) > MAX_NAME_BYTES or name.count(b"/") >= MAX_NAME_PARTS:
            limits = f"{MAX_NAME_BYTES} bytes or {MAX_NAME_PARTS} parts"
            raise CodecError(f"a name has more than {limits}: {printable(name[:80])}...")
        if b"\0" in name or not {b"", b".", b".."}.isdisjoint(name.split(b"/")):
            raise CodecError(f"the name {printable(name)} is unsafe: it is not a path inside a folder")
        if name in is_folder:
            raise CodecError(f"two files would be named {printable(name)}; take them one at a time")
        is_folder[name] = folder
    for name in is_folder:
        parent = next(filter(is_folder.__contains__, _parents(name)), None)
        if parent and not is_folder[parent]:
            raise CodecError(f"{printable(name)} lies inside the link or file {printable(parent)}")


class Names:
    """The names of a stream that grows by one file at a time."""

    def __init__(self, entries: Iterable[tuple[bytes, bool]]) -> None:
        self._is_folder: dict[bytes, bool] = {}
        for name, folder in entries:
            self.add(name, folder)

    def __contains__(self, name: bytes) -> bool:
        return name in self._is_folder

    def check(self, name: bytes) -> None:
        if name in self:
            raise CodecError(f"the stream already holds {printable(name)}; give another name")
        check_names([(name, False), *((p, self._is_folder[p]) for p in _parents(name) if p in self)])

    def add(self, name: bytes, folder: bool = False) -> None:
        self._is_folder |= dict.fromkeys(_parents(name), True) | {name: folder}


def _parents(name: bytes) -> Iterator[bytes]:
    while name := name.rpartition(b"/")[0]:
        yield name


def for_windows(name: bytes) -> bytes:
    """With `%3A` and the like for what Windows forbids, or would read as a drive, a folder or a device."""

    def escaped(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogateescape"))

    return _NOT_FOR_WINDOWS.sub(escaped, name.decode(errors="surrogateescape")).encode()


def some(names: Iterable[object], limit: int = 10) -> str:
    """The first few of a list, for a one-line message."""
    shown = [printable(name) for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit:,} more" if len(shown) > limit else "")


def matches_glob(name: bytes, glob: bytes) -> bool:
    """A pattern matches a whole name, its last part, or a folder above it."""
    glob = glob.rstrip(b"/")
    patterns = glob, b"*/" + glob, glob + b"/*"
    return name == glob or any(fnmatchcase(name, pattern) for pattern in patterns)


@lru_cache(maxsize=64)  # Each step of a job asks, and paths are slow.
def suffix_of(name: bytes) -> str:
    return PurePosixPath(os.fsdecode(name)).suffix.lower()
