"""The inputs of an encode: every file, folder and link below them, under the name that it is stored by."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format.names import check_names, file_id, natural_key, some
from hybridinr_jax.format.records import CHUNK_BYTES, Stat

if TYPE_CHECKING:
    from hybridinr_jax.files.cloud import Buffer, Cloud

CHANGED = "changed while it was being read; run again once nothing writes to it"


@dataclass(frozen=True)
class FileSource:
    name: bytes
    path: Path
    status: os.stat_result
    named: bool  # given by the user, and not found in a folder

    @property
    def size(self) -> int:
        return self.status.st_size if self.is_file else 0

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.status.st_mode)

    @property
    def stat(self) -> Stat:
        return Stat.of(self.status)

    def read(self) -> bytes:
        # A copy, because a mapped file that someone shortens would kill the process.
        data = self.path.read_bytes()
        self._check_unchanged()
        return data

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
        self._check_unchanged()

    def equals(self, pieces: Iterable[Buffer]) -> bool:
        with self.path.open("rb") as file:
            same = all(file.read(len(piece)) == piece for piece in map(bytes, pieces)) and not file.read(1)
        self._check_unchanged()
        return same

    def link_target(self) -> bytes:
        return os.readlink(os.fsencode(self.path))  # noqa: PTH115 (a Path would tidy its slashes)

    def _check_unchanged(self) -> None:
        if _version(self.path.stat()) != _version(self.status):
            raise CodecError(CHANGED)


@dataclass(frozen=True)
class CloudSource:
    """A frame that a Python caller supplies when asked."""

    name: bytes
    load: Callable[[], Cloud]
    size: int  # about
    stat = None


Source = FileSource | CloudSource


def list_sources(
    inputs: Sequence[Path], follow: Callable[[Path], bool], ignore: Path | None = None
) -> list[FileSource]:
    """In natural order. Links inside folders stay links unless `follow` says otherwise."""
    if not inputs:
        raise CodecError("no input; name a file or a folder")
    paths = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100 (links keep their own names)
    root = Path(os.path.commonpath([p if len(set(paths)) == 1 and p.is_dir() else p.parent for p in paths]))
    ignored = file_id(ignore.stat()) if ignore and ignore.exists() else None
    found: dict[bytes, FileSource] = {}
    stack = [
        FileSource(os.fsencode(path.relative_to(root)), given, given.stat(), named=True)
        for given, path in zip(inputs, paths, strict=True)
    ]
    while stack:
        source = stack.pop()
        if file_id((other := found.setdefault(source.name, source)).status) != file_id(source.status):
            raise CodecError(f"{source.path} is given both as a link and as {other.path}; name it once")
        if other is source and source.is_folder:
            for path in source.path.iterdir():
                status = (
                    path.stat() if path.is_symlink() and path.is_file() and follow(path) else path.lstat()
                )
                name = (source.name + b"/" + os.fsencode(path.name)).removeprefix(b"./")
                if file_id(status) != ignored:
                    stack.append(FileSource(name, path, status, named=False))
    found.pop(b".", None)
    check_names((source.name, source.is_folder) for source in found.values())
    return sorted(found.values(), key=lambda source: natural_key(source.name))


def check_unchanged(before: list[FileSource], after: list[FileSource]) -> None:
    """Refuse inputs that were edited, added or removed during the job."""
    old, new = (
        {(s.path, None if s.is_folder else _version(s.status)) for s in side} for side in (before, after)
    )
    if old != new:
        raise CodecError(f"{some(sorted({path for path, _ in old ^ new}))}: {CHANGED}")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return *file_id(status), status.st_size, status.st_mtime_ns, status.st_ctime_ns
