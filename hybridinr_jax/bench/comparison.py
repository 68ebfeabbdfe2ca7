"""The results on geometry beside G-PCC's, as tables and as a plot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hybridinr_jax.bench import plots
from hybridinr_jax.bench.machine import Cpu
from hybridinr_jax.bench.markdown import MISSING, figure, table
from hybridinr_jax.bench.measurement import DRACO, GPCC, Measurement
from hybridinr_jax.bench.results import Run, newest
from hybridinr_jax.configs import presets

CPU_NAMES = {Cpu.ALL: "all cores", Cpu.ONE: "one core", Cpu.AVX2: "AVX2"}
Runs = Sequence[Run[Measurement]]


@dataclass(frozen=True)
class Times:
    """Ratios to G-PCC's time in the same run, point for point."""

    encode: float | None = None
    decode: float | None = None
    further_frame: float | None = None


class Comparison:
    """Sizes hold on any machine, so they come from any run. Times come only from quiet ones."""

    def __init__(self, runs: Runs) -> None:
        by_age = sorted(
            newest(runs, lambda _, m: m.decode), key=lambda pair: (pair[0].started, pair[1].cpu == Cpu.ALL)
        )
        self.latest = {(m.set, m.codec): m for _, m in by_age}
        self.sets = sorted({name for name, _ in self.latest}, key=self._rate)
        self.codecs = _ordered((codec for _, codec in self.latest), (*presets.NAMES, GPCC))
        self.presets = [codec for codec in self.codecs if codec not in (GPCC, DRACO)]
        self.encoded = {(m.set, m.codec, m.cpu): m.encode for _, m in newest(runs, lambda _, m: m.encode)}
        self.timed = {(m.set, m.codec, m.cpu): m for _, m in newest(runs, lambda run, _: not run.busy)}
        paired = newest(runs, lambda run, m: not run.busy and _anchor(run, m))
        self.ratios = {(m.set, m.codec, m.cpu): _ratios(m, _anchor(run, m)) for run, m in paired}

    def _rate(self, name: str) -> float:
        """Sorting by it puts dense sets before sparse ones."""
        return min(m.bpp for (own, _), m in self.latest.items() if own == name)

    def size(self, name: str, codec: str) -> float | None:
        m, anchor = self.latest.get((name, codec)), self.latest.get((name, GPCC))
        comparable = m and anchor and m.grid == anchor.grid and (codec == DRACO or m.points == anchor.points)
        return m.bpp / anchor.bpp if m and anchor and comparable else None

    def times(self, name: str, codec: str, cpu: Cpu) -> Times:
        return self.ratios.get((name, codec, cpu), Times())


def _ordered(names: Iterable[str], first: Iterable[str]) -> list[str]:
    found = list(names)
    return [name for name in dict.fromkeys([*first, *found]) if name in found]


def _anchor(run: Run[Measurement], m: Measurement) -> Measurement | None:
    return next((a for a in run.rows.values() if (a.set, a.codec) == (m.set, GPCC)), None)


def _ratios(m: Measurement, anchor: Measurement | None) -> Times:
    assert anchor and anchor.encode and anchor.decode
    share = m.points / anchor.points
    decode = anchor.decode.seconds * share
    return Times(
        m.encode.seconds / (anchor.encode.seconds * share) if m.encode else None,
        m.decode.seconds / decode if m.decode else None,
        m.further_frame_seconds and m.further_frame_seconds * m.frames / decode,
    )


def tables(runs: Runs) -> dict[str, str]:
    results = Comparison(runs)
    return {
        "sizes": _sizes(results, [name for name in results.sets if not _grid(results, name)]),
        "other-clouds": _sizes(results, [name for name in results.sets if _grid(results, name)]),
        "times": _sequence_times(results),
        "further": _further_frames(results),
        "costs": _costs(results),
        "embedded-models": _embedded_models(results),
    }


def _source(results: Comparison, name: str) -> Measurement:
    """A row of the set that covers all of its frames, if any does."""
    return max((m for m in results.latest.values() if m.set == name), key=lambda m: m.points)


def _grid(results: Comparison, name: str) -> str:
    """Empty for a set that came as voxels."""
    return _source(results, name).grid


def _sizes(results: Comparison, names: Sequence[str]) -> str:
    codecs, rows = [codec for codec in results.codecs if codec != GPCC], []
    for name in names:
        source, anchor = _source(results, name), results.latest.get((name, GPCC))
        ratios = (figure(results.size(name, codec), 3) for codec in codecs)
        bpp = figure(anchor.bpp if anchor else None, 3)
        rows.append([name, source.grid, figure(source.points, 0), bpp, *ratios])
    return table(["set", "grid", "points", "G-PCC, bpp", *codecs], rows)


def _longest(results: Comparison) -> str:
    """The timed set with the most points."""
    timed = (name for name, codec, _ in results.ratios if codec == GPCC)
    return max(timed, key=lambda name: results.latest[name, GPCC].points, default="")


def _sequence_times(results: Comparison) -> str:
    name, rows = _longest(results), []
    for step in ("decode", "encode") if name else ():
        for cpu, label in CPU_NAMES.items():
            values = [getattr(results.times(name, preset, cpu), step) for preset in results.presets]
            if any(values):
                rows.append([f"{step}, {label}", *(figure(value, 2) for value in values)])
    return table([name, *results.presets], rows)


def _further_frames(results: Comparison) -> str:
    columns, rows = [(preset, cpu) for preset in results.presets for cpu in Cpu], []
    for name in results.sets:
        values = [results.times(name, *column).further_frame for column in columns]
        if any(values):
            rows.append([name, *(figure(value, 2) for value in values)])
    return table(["set", *(p if cpu == Cpu.ALL else f"{p}, {CPU_NAMES[cpu]}" for p, cpu in columns)], rows)


def _costs(results: Comparison) -> str:
    """Whole commands on the set with the most points."""
    rows = []
    name = max(results.sets, key=lambda name: _source(results, name).points, default="")
    for m in filter(None, (results.latest.get((name, codec)) for codec in results.codecs if codec != DRACO)):
        timed = results.timed.get(key := (name, m.codec, m.cpu))
        timings = (timed.encode, timed.decode) if timed else (None, None)
        seconds = (figure(cost.seconds, 1) if cost else MISSING for cost in timings)
        peaks = (
            figure(c.peak_bytes / 1e6, 0) if c else MISSING for c in (results.encoded.get(key), m.decode)
        )
        rows.append([m.codec, figure(m.bytes, 0), *seconds, *peaks])
    costs = [f"{step}, {unit}" for unit in ("s", "peak MB") for step in ("encode", "decode")]
    return table([name, "bytes", *costs], rows)


def _embedded_models(results: Comparison) -> str:
    sizes = {m.codec: figure(m.model_bytes, 0) for m in results.latest.values() if m.model_bytes}
    return table(["codec", "embedded model, bytes"], sizes.items())


def draw(runs: Runs, path: Path) -> None:
    """Size against time on the longest set. Draco is several times larger, so it has a strip of its own."""
    results = Comparison(runs)
    if not (name := _longest(results)):
        return
    anchor, draco = results.latest[name, GPCC], results.size(name, DRACO)
    with plots.drawing(path, 9.5, 4.2) as drawn:
        grid: Any = drawn.subplots(2, 2, sharex="col", sharey="row", height_ratios=(1, 6))
        for step, strip, axes in zip(("encode", "decode"), *grid, strict=True):
            axes.axhline(1, color=plots.GREY, lw=0.7, ls=":")
            axes.axvline(1, color=plots.GREY, lw=0.7, ls=":")
            _point(axes, 1, 1, GPCC, plots.INK)
            if draco:
                _point(strip, getattr(results.times(name, DRACO, Cpu.ONE), step), draco, DRACO, plots.GREY)
            for cpu, fill in (Cpu.ALL, plots.COLOURS[0]), (Cpu.ONE, "white"):
                pairs = {
                    p: (getattr(results.times(name, p, cpu), step), results.size(name, p))
                    for p in results.presets
                }
                if pairs := {preset: pair for preset, pair in pairs.items() if all(pair)}:
                    line = "o-" if cpu == Cpu.ALL else "o"
                    label = f"HybridINR, {CPU_NAMES[cpu]}"
                    axes.plot(
                        *zip(*pairs.values(), strict=True), line, c=plots.COLOURS[0], mfc=fill, label=label
                    )
                for preset, pair in pairs.items() if cpu == Cpu.ALL else ():
                    axes.annotate(preset, pair, (0, -14), textcoords="offset points", ha="center")
            plots.log_x(axes)
            axes.set_xlabel(f"time to {step} ÷ G-PCC's")
            axes.margins(0.15)
            strip.set(title=step.capitalize(), yticks=[round(draco, 2)] if draco else [])
            strip.spines.bottom.set_visible(False)
            strip.tick_params(which="both", bottom=False)
        grid[1, 0].set_ylabel("size ÷ G-PCC's")
        if grid[1, 1].get_legend_handles_labels()[0]:
            grid[1, 1].legend(loc="best")
        drawn.suptitle(f"Lossless geometry of {name}: {anchor.points:,} points")


def _point(axes: Any, time: float | None, size: float, label: str, colour: str) -> None:
    if time:
        axes.plot(time, size, "s", color=colour)
        axes.annotate(label, (time, size), (7, 3), textcoords="offset points")
