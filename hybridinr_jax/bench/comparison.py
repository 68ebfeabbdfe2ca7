"""The benchmark's results beside G-PCC's and the targets, as tables and as a plot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from hybridinr_jax.bench import plots, targets
from hybridinr_jax.bench.machine import Cpu
from hybridinr_jax.bench.markdown import MISSING, figure, table
from hybridinr_jax.bench.measurement import DRACO, GPCC, Measurement
from hybridinr_jax.bench.results import Run, newest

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
        self.sets = _ordered((name for name, _ in self.latest), targets.SIZES)
        self.codecs = _ordered((codec for _, codec in self.latest), (*targets.PRESETS, "paper", GPCC))
        self.presets = [codec for codec in self.codecs if codec not in (GPCC, DRACO)]
        self.encoded = {(m.set, m.codec, m.cpu): m.encode for _, m in newest(runs, lambda _, m: m.encode)}
        self.timed = {(m.set, m.codec, m.cpu): m for _, m in newest(runs, lambda run, _: not run.busy)}
        paired = newest(runs, lambda run, m: not run.busy and _anchor(run, m))
        self.ratios = {(m.set, m.codec, m.cpu): _ratios(m, _anchor(run, m)) for run, m in paired}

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
    others = [name for name in results.sets if not targets.is_benchmark(name)]
    return {
        "sizes": _sizes(results, [name for name in results.sets if name not in others], with_mean=False),
        "other-clouds": _sizes(results, others, with_mean=len(others) > 1),
        "times": _sequence_times(results),
        "further": _further_frames(results),
        "clouds": _single_clouds(results),
        "costs": _costs(results),
    }


def _sizes(results: Comparison, names: Sequence[str], with_mean: bool) -> str:
    codecs, rows = [codec for codec in results.codecs if codec != GPCC], []
    for name in names:
        any_row = next(m for (set_name, _), m in results.latest.items() if set_name == name)
        anchor = results.latest.get((name, GPCC))
        bpp = figure(anchor.bpp if anchor else None, 3)
        source = [name, any_row.grid, figure((anchor or any_row).points, 0), bpp]
        rows.append(source + [figure(results.size(name, c), 3, targets.target(name, c).size) for c in codecs])
    if with_mean:
        rows.append(["mean", "", "", ""])
        for codec in codecs:
            ratios = [ratio for name in names if (ratio := results.size(name, codec))]
            goal = targets.OTHER_MEAN_SIZE if codec == "default" else None
            rows[-1].append(figure(mean(ratios), 3, goal) if len(ratios) == len(names) else MISSING)
    return table(["set", "grid", "points", "G-PCC, bpp", *codecs], rows)


def _longest(results: Comparison) -> str:
    """The timed set with the most points."""
    timed = (name for name, codec, _ in results.ratios if codec == GPCC)
    return max(timed, key=lambda name: results.latest[name, GPCC].points, default="")


def _sequence_times(results: Comparison) -> str:
    name, rows = _longest(results), []
    for step in ("decode", "encode") if name else ():
        for cpu, label in CPU_NAMES.items():
            values = {preset: getattr(results.times(name, preset, cpu), step) for preset in results.presets}
            goals = {p: getattr(targets.target(name, p), step) if cpu == Cpu.ALL else None for p in values}
            if any(values.values()):
                rows.append([f"{step}, {label}", *(figure(values[p], 2, goals[p]) for p in values)])
    return table([name, *results.presets], rows)


def _further_frames(results: Comparison) -> str:
    columns, rows = [(preset, cpu) for preset in results.presets for cpu in Cpu], []
    for name in results.sets:
        values = [results.times(name, *column).further_frame for column in columns]
        goals = [targets.target(name, p).further_frame if cpu == Cpu.ALL else None for p, cpu in columns]
        if any(values):
            rows.append([name, *(figure(value, 2, goal) for value, goal in zip(values, goals, strict=True))])
    return table(["set", *(p if cpu == Cpu.ALL else f"{p}, {CPU_NAMES[cpu]}" for p, cpu in columns)], rows)


def _single_clouds(results: Comparison) -> str:
    rows = []
    for name in results.sets:
        m = results.timed.get((name, "default", Cpu.ALL))
        if m and m.decode and m.frames == 1 and m.further_frame_seconds:
            encode, decode = targets.one_cloud_seconds(m.points, m.further_frame_seconds)
            seconds = m.encode.seconds if m.encode else None
            rows.append(
                [name, figure(seconds, 1, round(encode, 1)), figure(m.decode.seconds, 2, round(decode, 2))]
            )
    return table(["cloud", "encode, s", "decode, s"], rows)


def _costs(results: Comparison) -> str:
    rows = []
    for name, codec in ((name, codec) for name in results.sets for codec in results.codecs):
        if not (m := results.latest.get((name, codec))):
            continue
        ours = codec in results.presets
        timed = results.timed.get(key := (name, codec, m.cpu))
        row = [
            name,
            codec,
            str(m.frames),
            figure(m.bytes, 0),
            figure(m.bpp, 3),
            figure(m.model_bytes or None, 0),
        ]
        for cost in (timed.encode, timed.decode) if timed else (None, None):
            row.append(figure(cost.seconds if cost else None, 2))
        peaks = (results.encoded.get(key), targets.ENCODE_PEAK_BYTES), (m.decode, targets.DECODE_PEAK_BYTES)
        for cost, limit in peaks:
            megabytes = cost.peak_bytes / 1e6 if cost and cost.peak_bytes else None
            row.append(figure(megabytes, 0, limit / 1e6 if ours and name == targets.SEQUENCE else None))
        rows.append(row)
    costs = [f"{step}, {unit}" for unit in ("s", "peak MB") for step in ("encode", "decode")]
    return table(["set", "codec", "frames", "bytes", "bpp", "embedded model, bytes", *costs], rows)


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
