"""Results on disk. Each kind has one JSON file, a list of runs, and a later row replaces one of its label."""

import fcntl
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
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
            draft = self.path.with_name(f".{self.path.name}.partial")
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(runs), indent=1) + b"\n")
            draft.replace(self.path)
        finally:
            os.close(folder)
