"""Each kind of result: its file in a results folder, its tables and its figure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hybridinr_jax.bench import (
    comparison,
    curves,
    file_comparison,
    histogram,
    limits,
    parts,
    results,
    streams,
)
from hybridinr_jax.bench.markdown import table
from hybridinr_jax.bench.measurement import Measurement


@dataclass(frozen=True)
class Kind:
    row_type: Any
    tables: Callable[[Sequence[results.Run]], dict[str, str]]
    draw: Callable[[Sequence[results.Run], Path], None] | None = None
    faults: Callable[[Sequence[results.Run]], dict[str, str]] = lambda _: {}  # results that must not be


KINDS = {
    "geometry": Kind(Measurement, comparison.tables, comparison.draw),
    "files": Kind(Measurement, file_comparison.tables, file_comparison.draw, file_comparison.faults),
    "limits": Kind(list[limits.Figure], limits.tables),
    "streams": Kind(list[streams.Figure], streams.tables),
    "curves": Kind(curves.Point, partial(curves.tables, "curves"), curves.draw),
    "ablations": Kind(curves.Point, partial(curves.tables, "ablations"), curves.draw),
    "tb-rate": Kind(curves.Rate, curves.rate_tables, curves.draw_rates),
    "parts": Kind(parts.Composition, parts.tables, parts.draw),
    "histogram": Kind(histogram.Histogram, histogram.tables, histogram.draw),
}


def load(folder: Path, name: str) -> list[results.Run]:
    return results.load(folder / f"{name}.json", KINDS[name].row_type)


def draw(folder: Path, name: str) -> None:
    """Put a kind's figure beside its JSON."""
    kind, runs = KINDS[name], load(folder, name)
    if kind.draw and results.newest(runs):
        kind.draw(runs, folder / f"{name}.png")


def all_tables(folder: Path) -> dict[str, str]:
    """Those of every kind, and one more of the hardware and of what failed."""
    tables: dict[str, str] = {}
    failures: dict[str, str] = {}
    machines: dict[str, list[str]] = {}
    for name, kind in KINDS.items():
        runs = load(folder, name)
        tables |= kind.tables(runs)
        failed = results.open_failures(runs) | kind.faults(runs)
        failures |= {f"{name}: {label}": cause for label, cause in failed.items()}
        for machine in dict.fromkeys(str(run.hardware) for run, _ in results.newest(runs)):
            machines.setdefault(machine, []).append(name)
    hardware = table(["machine", "results"], ((key, ", ".join(names)) for key, names in machines.items()))
    return tables | {"hardware": f"{hardware}\n\n{table(['failed', 'cause'], failures.items())}".strip()}
