"""Results on disk. Each kind has one JSON file, a list of runs, and a later row replaces one of its label.

A CSV file beside it has the rows that stand.
"""

import csv
import fcntl
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from io import StringIO
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from hybridinr_jax.bench.machine import Hardware, hardware
from hybridinr_jax.errors import CodecError

Row = TypeVar("Row")


@dataclass
class Run(Generic[Row]):
    started: str
    hardware: Hardware
    busy: bool  # the machine had other work, so wall times mean nothing
    rows: dict[str, Row] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def load(path: Path, row_type: Any) -> list[Run]:
    """Oldest first."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[Run[row_type]]) if path.exists() else []
    except msgspec.DecodeError as error:
        raise CodecError(f"{path} does not hold results ({error}); choose another --output") from error


def newest(
    runs: Sequence[Run[Row]], wanted: Callable[[Run[Row], Row], object] = lambda *_: True
) -> list[tuple[Run[Row], Row]]:
    """For each label, the last wanted row that no failure followed."""
    found: dict[str, tuple[Run[Row], Row]] = {}
    for run in runs:
        found |= {label: (run, row) for label, row in run.rows.items() if wanted(run, row)}
        found = {label: pair for label, pair in found.items() if label not in run.failures}
    return list(found.values())


def open_failures(runs: Sequence[Run]) -> dict[str, str]:
    """The failures that no success followed."""
    found: dict[str, str] = {}
    for run in runs:
        found = {label: cause for label, cause in (found | run.failures).items() if label not in run.rows}
    return found


def as_csv(runs: Sequence[Run]) -> str:
    """A line for each row that stands, or for each item of one that is a list."""
    lines = []
    for run, row in newest(runs):
        for item in row if isinstance(row, list) else [row]:
            rate = {"bpp": item.bpp} if hasattr(item, "bpp") else {}
            context = {"started": run.started, "busy": run.busy, "machine": str(run.hardware)}
            lines.append(dict(_cells(msgspec.to_builtins(item))) | rate | context)
    text = StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for line in lines for key in line)))
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()


def _cells(value: object, name: str = "") -> Iterator[tuple[str, object]]:
    """Nested fields get names such as `encode.seconds`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _cells(inner, f"{name}.{key}" if name else key)
    elif value is not None:
        yield name, " ".join(map(str, value)) if isinstance(value, list | tuple) else value


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.partial")
    draft.write_bytes(data)
    draft.replace(path)


class Journal:
    """One run, saved after each measurement so that an interruption loses only the one under way."""

    def __init__(self, path: Path, row_type: Any, busy: bool, note: Callable[[str], None]):
        load(path, row_type)  # A file of another kind is refused before any work.
        self.path, self.row_type, self.note = path, row_type, note
        self.run: Run = Run(datetime.now(UTC).isoformat(), hardware(), busy)

    def measure(self, label: str, function: Callable[..., object], *arguments: object) -> None:
        """Keep what the function returns, unless that is None. If it fails, keep the cause and go on."""
        self.note(label)
        try:
            if (row := function(*arguments)) is not None:
                self.run.rows[label] = row
        except CodecError as error:
            self.run.failures[label] = str(error)
            self.note(f"{label} failed: {error}")
        self._save()

    def _save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # Other runs may be adding to the file.
            others = [run for run in load(self.path, self.row_type) if run.started != self.run.started]
            runs = sorted([*others, self.run], key=lambda run: run.started)
            _replace(self.path, msgspec.json.format(msgspec.json.encode(runs), indent=1) + b"\n")
            _replace(self.path.with_suffix(".csv"), as_csv(runs).encode())
        finally:
            os.close(folder)
