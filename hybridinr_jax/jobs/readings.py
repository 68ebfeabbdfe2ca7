"""How each input is read: by what the user says of it, and by the other inputs around it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import dialect, evidence, npy, structs
from hybridinr_jax.files.cloud import Company, ReadOptions
from hybridinr_jax.format.names import matches_glob, printable, suffix_of
from hybridinr_jax.jobs.sources import FileSource

_LINE_SUFFIXES = (".txt", ".csv", ".labels", ".seg")
_LABEL_BYTES = 1, 2, 4, 8
_SIBLINGS = 16
_ANY = b"/"  # the tie of a .bin, since nuScenes names its labels by tokens that only its tables explain

Series = tuple[bytes, bytes]


@dataclass(frozen=True)
class Hints:
    """What the user says about how to read files."""

    columns: tuple[str, ...] = ()  # each is LIST, for any file that it fits, or GLOB=LIST
    decimal: Literal["point", "comma"] | None = None

    def __post_init__(self) -> None:
        for _, columns in self.rules:
            _ = ReadOptions(columns).names  # which refuses a bad list
        if sum(not glob for glob, _ in self.rules) > 1:
            raise CodecError("--columns is given twice for all files; say which each is for, as GLOB=LIST")

    @property
    def rules(self) -> list[tuple[str, str]]:
        return [rule.rpartition("=")[::2] for rule in self.columns]


def _is_named(source: FileSource, glob: str) -> bool:
    """By its name in the stream, or by its path as the user gave it."""
    return any(matches_glob(name, os.fsencode(glob)) for name in (source.name, os.fsencode(source.path)))


def _series(source: FileSource) -> Series:
    """Frames of one recording lie in one folder, and differ only in the digits of their names."""
    folder, _, name = source.name.rpartition(b"/")
    return folder, re.sub(rb"\d+", b"0", name)


def _ties(source: FileSource) -> list[bytes]:
    """What files that go together share: their folder, or else the start of their names or its digits."""
    folder, _, name = source.name.rpartition(b"/")
    stem = name.partition(b".")[0]
    return [folder + b"//", b" ".join(re.findall(rb"\d+", stem)) or stem]


class Readings:
    """For the inputs of one job. `alone` says that the user named one file, which then is a cloud."""

    def __init__(self, sources: Iterable[FileSource], hints: Hints, alone: bool) -> None:
        self._files = [s for s in sources if s.is_file]
        self._hints, self.alone = hints, alone

    def check_globs(self) -> None:
        for glob, columns in self._hints.rules:
            if glob and not any(_is_named(source, glob) for source in self._files):
                raise CodecError(f"--columns={printable(glob)}={columns} matches no input; check the name")

    def options(self, source: FileSource) -> ReadOptions:
        rules, decimal = self._hints.rules, self._hints.decimal
        own = [columns for glob, columns in rules if glob and _is_named(source, glob)]
        shared = next((columns for glob, columns in rules if not glob), None)
        if own or self.alone:
            return ReadOptions(own[-1] if own else shared, decimal)
        siblings = [(s.path, s.size) for s in self._by_series[_series(source)] if s.name != source.name]
        return ReadOptions(
            shared, decimal, Company(source.path, os.fsdecode(source.name), source.named, siblings)
        )

    def partner(self, source: FileSource, rows: int) -> str | None:
        """Another input that may go with a cloud row by row, such as its labels, colours or faces."""
        own = _series(source)
        groups = [self._by_rows.get((rows, tie), {}) for tie in (*_ties(source), _ANY)]
        others = (item for group in (*groups, self._indices.get(own[0], {})) for item in group.items())
        return next((os.fsdecode(name) for series, name in others if series != own), None)

    @cached_property
    def _by_series(self) -> dict[Series, list[FileSource]]:
        """The largest few of each."""
        found = defaultdict[Series, list[FileSource]](list)
        for source in sorted(self._files, key=lambda source: -source.size):
            if len(series := found[_series(source)]) < _SIBLINGS:
                series.append(source)
        return found

    @cached_property
    def _by_rows(self) -> dict[tuple[int, bytes], dict[Series, bytes]]:
        """For a number of rows and a tie, one name from each series in which a file may have both."""
        found = defaultdict[tuple[int, bytes], dict[Series, bytes]](dict)
        for source in self._files:
            with suppress(CodecError, OSError):  # Storing the file will report that.
                ties = [_ANY] if suffix_of(source.name) == ".bin" else _ties(source)
                for key in product(_row_counts(source), ties):
                    found[key].setdefault(_series(source), source.name)
        return found

    @cached_property
    def _indices(self) -> dict[bytes, dict[Series, bytes]]:
        """The files of row numbers in each folder."""
        found = defaultdict[bytes, dict[Series, bytes]](dict)
        for source in self._files:
            if evidence.holds_indices(source.path.name):
                found[_series(source)[0]][_series(source)] = source.name
        return found


def _row_counts(source: FileSource) -> Iterator[int]:
    """Every number of rows that a file may have. One too many costs some bytes, and nothing else."""
    suffix = suffix_of(source.name)
    if suffix == ".npy":
        with source.path.open("rb") as file:
            yield npy.row_count(file.read(structs.CHUNK_BYTES))
    elif suffix in _LINE_SUFFIXES:
        with source.path.open("rb") as file:
            is_cloud = dialect.axis_titles(dialect.tidy(file.readline(4096).strip()), " ")
        if not is_cloud:
            lines = sum(chunk.count(b"\n") for chunk in source.chunks())
            yield from (lines - 1, lines, lines + 1)  # for titles, and a last line without an end
    elif suffix == ".bin" or suffix not in files.SUFFIXES:
        yield from (source.size // size for size in _LABEL_BYTES if source.size % size == 0)
