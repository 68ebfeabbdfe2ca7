"""The results on whole files beside each kind's usual tool, as tables and as a plot."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from hybridinr_jax.bench import plots
from hybridinr_jax.bench.markdown import MISSING, figure, significant, table
from hybridinr_jax.bench.measurement import GPCC, LAZ, PCODEC, XZ, ZSTD, Measurement
from hybridinr_jax.bench.results import Run, newest
from hybridinr_jax.bench.whole_files import DEPTH, OTHER, SURVEYS, SWEEPS, SWITCHES, VOXELS, switched
from hybridinr_jax.configs.presets import NAMES as PRESETS

PEERS = ZSTD, XZ, PCODEC, LAZ, GPCC
# What each kind of file is kept with today. Times are set beside the first.
USUAL = {VOXELS: (GPCC,), SWEEPS: (ZSTD, XZ), DEPTH: (ZSTD, XZ), SURVEYS: (LAZ,), OTHER: (ZSTD, XZ)}
SWITCH_BYTES = 20  # with which a stream says that a switch was given, and what it discarded
SMALL_BYTES = 10_000  # In a smaller input, the container's fixed bytes may outweigh any saving.
Runs = Sequence[Run[Measurement]]


@dataclass
class SetResults:
    source: Measurement  # any of the rows, for what it says of the set
    rows: dict[str, Measurement] = field(default_factory=dict)  # by codec
    anchors: dict[str, Measurement] = field(default_factory=dict)  # the usual tool, in each codec's own run

    @property
    def tool(self) -> str:
        return USUAL[self.source.kind][0]

    def size(self, codec: str, other: str) -> float | None:
        return self.rows[codec].bytes / self.rows[other].bytes if {codec, other} <= set(self.rows) else None

    def ratio(self, codec: str, what: str) -> float | None:
        """The `size`, or the CPU time to `encode` or `decode`, over the usual tool's."""
        if what == "size":
            return self.size(codec, self.tool)
        own, anchor = (getattr(rows.get(codec), what, None) for rows in (self.rows, self.anchors))
        return own.cpu_seconds / anchor.cpu_seconds if own and anchor and anchor.cpu_seconds else None


def _sets(runs: Runs) -> list[SetResults]:
    """Those of one kind stand together."""
    found: dict[str, SetResults] = {}
    for run, m in newest(runs, lambda _, m: m.kind in USUAL):
        results = found.setdefault(m.set, SetResults(m))
        results.rows[m.codec] = m
        anchors = (a for a in run.rows.values() if (a.set, a.codec) == (m.set, results.tool))
        if anchor := next(anchors, None):
            results.anchors[m.codec] = anchor
    return [results for kind in USUAL for results in found.values() if results.source.kind == kind]


def _kinds(sets: Sequence[SetResults]) -> dict[str, list[SetResults]]:
    """The sets whose usual tool was measured."""
    kinds = {kind: [s for s in sets if s.source.kind == kind and s.tool in s.rows] for kind in USUAL}
    return {kind: members for kind, members in kinds.items() if members}


def _mean(sets: Sequence[SetResults], codec: str, what: str) -> float | None:
    """None unless every set has the figure, so that all of a kind's means are over the same sets."""
    ratios = [ratio for results in sets if (ratio := results.ratio(codec, what))]
    return geometric_mean(ratios) if len(ratios) == len(sets) else None


def faults(runs: Runs) -> dict[str, str]:
    """Streams that decode, but are larger than they should ever be."""
    found = {}
    for results in _sets(runs):
        pairs = [(switched(codec, switch), codec) for codec in results.rows for switch in SWITCHES]
        for codec, other in pairs + [("default", XZ)] * (results.source.input_bytes > SMALL_BYTES):
            if (results.size(codec, other) or 0) > 1:
                more, less = (results.rows[name].bytes for name in (codec, other))
                if other == XZ or more > less + SWITCH_BYTES:
                    found[f"{results.source.set}, {codec}"] = f"it takes {more:,} bytes, and {other} {less:,}"
    return found


def tables(runs: Runs) -> dict[str, str]:
    sets = _sets(runs)
    return {
        "headline": _headline(sets),
        "files": _bits(sets),
        "file-ratios": _ratios(sets),
        "file-times": _times(sets),
        "file-switches": _switches(sets),
        "your-models": _own_models(sets),
    }


def _headline(sets: Sequence[SetResults]) -> str:
    presets, rows = [preset for preset in PRESETS if any(preset in s.rows for s in sets)], []
    for kind, members in _kinds(sets).items():
        sizes = (figure(_mean(members, preset, "size"), 2) for preset in presets)
        times = (
            " / ".join(significant(_mean(members, preset, step)) for preset in presets)
            for step in ("decode", "encode")
        )
        rows.append([kind, members[0].tool, *sizes, *times])
    return table(["files", "÷", *(f"size, {p}" for p in presets), "time to decode", "time to encode"], rows)


def _bits(sets: Sequence[SetResults]) -> str:
    codecs, rows = (*PRESETS, *PEERS), []
    for results in sets:
        m = results.source
        bits = (figure(results.rows[codec].bpp, 2) if codec in results.rows else MISSING for codec in codecs)
        rows.append([m.set, m.kind, figure(m.points, 0), figure(8 * m.input_bytes / m.points, 1), *bits])
    return table(["set", "kind", "points", "the files", *codecs], rows)


def _ratios(sets: Sequence[SetResults]) -> str:
    rows = (
        [results.source.set, tool, *(figure(results.size(preset, tool), 3) for preset in PRESETS)]
        for results in sets
        for tool in USUAL[results.source.kind]
        if tool in results.rows
    )
    return table(["set", "÷", *PRESETS], rows)


def _times(sets: Sequence[SetResults]) -> str:
    parts = []
    for step in "decode", "encode":
        rows = []
        for results in (s for s in sets if s.tool in s.rows):
            anchor = results.rows[results.tool]
            milliseconds = 1000 * getattr(anchor, step).cpu_seconds / anchor.frames
            ratios = (significant(results.ratio(codec, step)) for codec in (*PRESETS, PCODEC))
            rows.append([anchor.set, results.tool, significant(milliseconds), *ratios])
        parts.append(table([f"time to {step}", "÷", "its ms a frame", *PRESETS, PCODEC], rows))
    return "\n\n".join(parts).strip()


def _switches(sets: Sequence[SetResults]) -> str:
    rows = []
    for results, preset in ((results, preset) for results in sets for preset in PRESETS):
        if any(ratios := [results.size(switched(preset, switch), preset) for switch in SWITCHES]):
            rows.append([results.source.set, preset, *(figure(ratio, 3) for ratio in ratios)])
    return table(["set", "preset", *(f"`--{switch}`" for switch in SWITCHES)], rows)


def _own_models(sets: Sequence[SetResults]) -> str:
    rows = []
    for results in sets:
        for m in (m for codec, m in results.rows.items() if m.decode and codec not in (*PRESETS, *PEERS)):
            preset = m.codec.split()[0]
            ratios = (figure(results.size(m.codec, other), 3) for other in (preset, results.tool))
            rows.append([m.set, m.codec, figure(m.bytes, 0), figure(m.model_bytes, 0), *ratios])
    return table(["set", "codec", "bytes", "embedded model, bytes", "÷ shipped", "÷ usual tool"], rows)


def draw(runs: Runs, path: Path) -> None:
    """The headline table's sizes against its times to decode, with a panel for each kind."""
    if not (kinds := _kinds(_sets(runs))):
        return
    with plots.drawing(path, 1 + 2.6 * len(kinds), 3.5) as drawn:
        panels = drawn.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
        for axes, (kind, members) in zip(panels, kinds.items(), strict=True):
            _draw_kind(axes, kind, members)
        panels[0].set(ylabel="size ÷ the usual tool's", ylim=(0, None))
        drawn.suptitle("Whole files with nothing lost, on one core", x=0.01, ha="left")


def _draw_kind(axes: Any, kind: str, members: Sequence[SetResults]) -> None:
    def points(codecs: Sequence[str]) -> dict[str, Any]:
        pairs = {codec: (_mean(members, codec, "decode"), _mean(members, codec, "size")) for codec in codecs}
        return {codec: pair for codec, pair in pairs.items() if all(pair)}

    axes.axhline(1, color=plots.GREY, lw=0.7, ls=":")
    # For voxels, pcodec is several times larger than the rest and would flatten the plot.
    for peer, pair in points([*USUAL[kind], *[PCODEC] * (kind != VOXELS)]).items():
        axes.plot(*pair, "s", color=plots.INK if peer == members[0].tool else plots.GREY)
        axes.annotate(peer, pair, (0, 6), textcoords="offset points", ha="center")
    if ours := points(PRESETS):
        axes.plot(*zip(*ours.values(), strict=True), "o-", color=plots.COLOURS[0])
    for index, (preset, pair) in enumerate(ours.items()):  # Presets lie close, so their names alternate.
        place = 0, 7 if index % 2 else -13
        axes.annotate(preset, pair, place, textcoords="offset points", ha="center", color=plots.COLOURS[0])
    axes.set(title=kind[0].upper() + kind[1:], xlabel=f"time to decode ÷ {members[0].tool}")
    plots.log_x(axes)
    axes.margins(0.2, 0.12)
