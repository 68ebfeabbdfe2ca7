"""What the benchmark measured, and its JSON file: a list of runs, oldest first."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hybridinr_jax.bench.machine import Cost, Hardware
from hybridinr_jax.errors import CodecError

GPCC, DRACO = "G-PCC", "Draco"


@dataclass(frozen=True)
class Measurement:
    """One codec on one set. It exists only if every decoded frame held the input's points."""

    set: str
    frames: int
    points: int
    codec: str  # a preset's name, GPCC or DRACO
    cores: int
    bytes: int
    encode: Cost | None
    decode: Cost
    further_frame_seconds: float | None = None  # to decode a frame once the process has started

    @property
    def bpp(self) -> float:
        return 8 * self.bytes / self.points


@dataclass(frozen=True)
class Run:
    started: str
    hardware: Hardware
    measurements: list[Measurement]
    failures: list[str]


def save_json(path: Path, value: Any) -> None:
    """Write dataclasses as JSON, so that an interruption leaves the earlier file whole."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(value, default=asdict, indent=1) + "\n", encoding="utf-8")
    partial.replace(path)


def load_runs(paths: Sequence[Path]) -> list[Run]:
    """The runs of several files together, each once."""
    runs: list[Run] = []
    for path in paths:
        try:
            runs += [run for run in map(_run, json.loads(path.read_bytes())) if run not in runs]
        except (KeyError, TypeError, ValueError) as error:
            raise CodecError(f"{path} does not hold benchmark results; name another file") from error
    return sorted(runs, key=lambda run: run.started)


def _run(saved: dict[str, Any]) -> Run:
    measurements = [
        Measurement(**m | {step: m[step] and Cost(**m[step]) for step in ("encode", "decode")})
        for m in saved["measurements"]
    ]
    return Run(saved["started"], Hardware(**saved["hardware"]), measurements, saved["failures"])
