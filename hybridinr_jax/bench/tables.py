"""The benchmark's results as Markdown, each figure beside its target."""

from collections.abc import Iterable, Sequence

from hybridinr_jax.bench import targets
from hybridinr_jax.bench.comparison import Comparison, compare
from hybridinr_jax.bench.results import DRACO, GPCC, Run

MISSING = "–"
LEGEND = "A target stands in brackets, and ✗ marks a figure that misses it. Time targets are for all cores."


def markdown(runs: Sequence[Run]) -> str:
    results = compare(runs)
    ours = [c for c in results if c.measured.codec not in (GPCC, DRACO)]
    machines = dict.fromkeys(f"Measured on {run.started[:10]}: {run.hardware}." for run in runs)
    sections = [*machines, LEGEND, "## Size ÷ G-PCC", _sizes(results), "## Time ÷ G-PCC", _times(ours)]
    sections += ["## Bytes, seconds and memory", _costs(results)]
    if failures := [f"- {escape(failure)}" for run in runs for failure in run.failures]:
        sections += ["## Failures", "\n".join(failures)]
    return "\n\n".join(sections) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(escape, line))} |" for line in lines)


def escape(text: str) -> str:
    """Keep a name from becoming markup or a terminal's control code."""
    return "".join("\\" + c if c in "\\|<[*`" else c if c.isprintable() else "?" for c in text)


def figure(value: float | None, digits: int, target: float | None = None) -> str:
    if value is None:
        return MISSING
    goal = "" if target is None else f" ({target:.4g}){' ✗' if value > target else ''}"
    return f"{value:,.{digits}f}{goal}"


def _sizes(results: Sequence[Comparison]) -> str:
    cells = {(c.measured.set, c.measured.codec): c for c in reversed(results)}
    codecs = list(dict.fromkeys(c.measured.codec for c in results if c.measured.codec != GPCC))
    rows = []
    for name in dict.fromkeys(c.measured.set for c in results):
        anchor = cells.get((name, GPCC))
        sizes = {codec: c.size for (set_name, codec), c in cells.items() if set_name == name}
        ratios = [figure(sizes.get(codec), 3, targets.target(name, codec).size) for codec in codecs]
        rows.append([name, figure(anchor.measured.bpp if anchor else None, 3), *ratios])
    return table(["set", "G-PCC, bpp", *codecs], rows)


def _times(results: Sequence[Comparison]) -> str:
    rows = []
    for c in results:
        m = c.measured
        goal = targets.target(m.set, m.codec) if c.all_cores else targets.Target()
        pairs = [(c.encode, goal.encode), (c.decode, goal.decode), (c.further_frame, goal.further_frame)]
        rows.append([m.set, m.codec, str(m.cores), *(figure(value, 2, limit) for value, limit in pairs)])
    return table(["set", "preset", "cores", "encode", "decode", "decode, each further frame"], rows)


def _costs(results: Sequence[Comparison]) -> str:
    rows = []
    for c in results:
        m = c.measured
        seconds: Sequence[float | None] = (None, None)
        if m.codec == "default" and m.frames == 1 and c.all_cores and m.further_frame_seconds:
            seconds = targets.one_cloud_seconds(m.points, m.further_frame_seconds)
        peaks = (targets.ENCODE_PEAK_BYTES, targets.DECODE_PEAK_BYTES)
        row = [m.set, m.codec, str(m.frames), str(m.cores), figure(m.bytes, 0), figure(m.bpp, 3)]
        for cost, time_limit, peak_limit in zip((m.encode, m.decode), seconds, peaks, strict=True):
            peak = cost.peak_bytes / 1e6 if cost and cost.peak_bytes else None
            row.append(figure(cost.seconds if cost else None, 2, time_limit))
            row.append(figure(peak, 0, peak_limit / 1e6 if m.codec in targets.PRESETS else None))
        rows.append(row)
    costs = [f"{step}, {unit}" for step in ("encode", "decode") for unit in ("s", "peak MB")]
    return table(["set", "codec", "frames", "cores", "bytes", "bpp", *costs], rows)
