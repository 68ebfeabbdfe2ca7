"""Each kind of result: its file in a results folder, its tables and its figure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hybridinr_jax.bench import comparison, curves, histogram, limits, parts, results, steps, whole_files
from hybridinr_jax.bench.markdown import table
from hybridinr_jax.bench.measurement import Measurement


@dataclass(frozen=True)
class Kind:
    row_type: Any
    tables: Callable[[Sequence[results.Run]], dict[str, str]]
    draw: Callable[[Sequence[results.Run], Path], None] | None = None


KINDS = {
    "geometry": Kind(Measurement, comparison.tables, comparison.draw),
    "files": Kind(Measurement, whole_files.tables, whole_files.draw),
    "limits": Kind(list[limits.Figure], limits.tables),
    "steps": Kind(steps.Steps, steps.tables, steps.draw),
    "curves": Kind(curves.Point, partial(curves.tables, "curves"), curves.draw),
    "ablations": Kind(curves.Point, partial(curves.tables, "ablations"), curves.draw),
    "tb-rate": Kind(curves.Rate, curves.rate_tables, curves.draw_rates),
    "parts": Kind(parts.Composition, parts.tables, parts.draw),
    "histogram": Kind(histogram.Histogram, histogram.tables, histogram.draw),
}


def load(folder: Path, name: str) -> list[results.Run]:
    return results.load(folder / f"{name}.json", KINDS[name].row_type)


def publish(folder: Path, name: str) -> dict[str, str]:
    """Draw a kind's figure beside its JSON, and give its tables."""
    kind, runs = KINDS[name], load(folder, name)
    if kind.draw and results.newest(runs):
        kind.draw(runs, folder / f"{name}.png")
    return kind.tables(runs)


def publish_all(folder: Path) -> dict[str, str]:
    """Every figure and table, and one more table of the hardware and of what failed."""
    tables = {title: text for name in KINDS for title, text in publish(folder, name).items()}
    runs = {name: load(folder, name) for name in KINDS}
    machines: dict[str, dict[str, None]] = {}
    for name, own in runs.items():
        for run, _ in results.newest(own):
            machines.setdefault(str(run.hardware), {})[f"{name}.json"] = None
    failures = [item for own in runs.values() for item in results.open_failures(own).items()]
    hardware = table(
        ["machine", "results"], ([machine, ", ".join(names)] for machine, names in machines.items())
    )
    return tables | {"hardware": f"{hardware}\n\n{table(['failed', 'cause'], failures)}".strip()}
