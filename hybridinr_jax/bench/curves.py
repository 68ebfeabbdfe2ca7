"""The paper's Time-Bpp curves, its ablations, and TB-Rate (sections 5.1, 5.2 and 5.5)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from hybridinr_jax import api, files
from hybridinr_jax.bench import plots
from hybridinr_jax.bench.machine import Cost, time_warm_call
from hybridinr_jax.bench.markdown import MISSING, figure, table
from hybridinr_jax.bench.results import Journal, Run, newest
from hybridinr_jax.bench.sets import FrameSet, scratch
from hybridinr_jax.bench.variants import Variant, check_stream
from hybridinr_jax.packing.frame import pack
from hybridinr_jax.packing.types import Mode

Curve = Sequence[tuple[float, float]]  # seconds and bits a point


@dataclass(frozen=True)
class Point:
    """One encode. Unless it is an estimate, its stream decoded to the input."""

    set: str
    variant: str
    steps: int
    frames: int
    points: int
    bytes: float  # without an embedded model
    enhancement_bytes: int
    model_bytes: int
    encode: Cost
    estimate: bool = False

    @property
    def bpp(self) -> float:
        return 8 * self.bytes / self.points

    @property
    def label(self) -> str:
        return self.variant + " (estimate)" * self.estimate


@dataclass(frozen=True)
class Rate:
    set: str
    variant: str
    anchor: str
    tb_rate: float


def measure(
    sets: Sequence[FrameSet], variants: Sequence[Variant], efforts: Sequence[int], journal: Journal
) -> None:
    for frames in sets:
        for variant in variants:
            # A network that was not pretrained needs some steps, and one that is not overfitted takes none.
            useful = [steps for steps in efforts if steps or variant.config.start != "scratch"]
            for steps in useful if variant.config.overfit.max_steps else [0]:
                journal.measure(
                    f"{frames.name}, {variant.name}, {steps} steps", _point, frames, variant, steps
                )


def _point(frames: FrameSet, variant: Variant, steps: int) -> Point:
    what = frames.name, variant.name, steps, len(frames.frames), frames.points
    if variant.is_float:
        bits: list[float] = []
        cost = time_warm_call(lambda: bits.append(_estimated_bits(frames, variant.with_steps(steps))))
        return Point(*what, bits[-1] / 8, 0, 0, cost, estimate=True)
    with scratch() as folder:
        stream = folder / "stream.hpc"
        cost = time_warm_call(partial(variant.with_steps(steps).encode, frames, stream))
        check_stream(frames, stream)
        info = api.info(stream)
    return Point(*what, info.bytes - info.parts.model, info.parts.enhancement, info.parts.model, cost)


def _estimated_bits(frames: FrameSet, variant: Variant) -> float:
    from hybridinr_jax.pretraining.estimate import estimate

    assert variant.model
    bits, size = 0.0, variant.config.gopc
    for start in range(0, len(frames.frames), size):
        packed = (
            pack(files.read(frame), Mode(geometry_only=True)) for frame in frames.frames[start : start + size]
        )
        octrees = [tile.octree for frame in packed for tile in frame.tiles if tile.octree]
        bits += estimate(octrees, variant.config, variant.model)
    return bits


def tb_rate(curve: Curve, anchor: Curve) -> float | None:
    """The mean of `bpp / the anchor's - 1` over the times that both cover, or None if there are none.

    Curves are straight between their points. One of a single point has no more to gain, so it stays level.
    """
    lines = [np.array(sorted(points)).T for points in (curve, anchor)]
    start = max(times[0] for times, _ in lines)
    end = min((times[-1] for times, _ in lines if len(times) > 1), default=start)
    if end < start:
        return None
    moments = start + (end - start) * (np.arange(1000) + 0.5) / 1000
    ours, theirs = (np.interp(moments, *line) for line in lines)
    return float(np.mean(ours / theirs - 1))


def _curves(runs: Sequence[Run[Point]]) -> tuple[dict[str, dict[str, list[Point]]], bool]:
    """Points by set and variant, and whether any came from a busy machine, so that all go by CPU time."""
    found: dict[str, dict[str, list[Point]]] = {}
    pairs = newest(runs)
    for _, point in pairs:
        found.setdefault(point.set, {}).setdefault(point.label, []).append(point)
    for by_variant in found.values():
        for points in by_variant.values():
            points.sort(key=lambda point: point.steps)
    return found, any(run.busy for run, _ in pairs)


def _line(points: Sequence[Point], busy: bool) -> Curve:
    return [(point.encode.time(busy) / point.frames, point.bpp) for point in points]


def rates(runs: Sequence[Run[Point]], anchor: str | None) -> list[Rate]:
    """Each curve against the anchor, which is by default the set's first."""
    found, busy = _curves(runs)
    results = []
    for name, curves in found.items():
        against = anchor or next(iter(curves))
        for variant in [label for label in curves if label != against] if against in curves else ():
            rate = tb_rate(_line(curves[variant], busy), _line(curves[against], busy))
            results += [] if rate is None else [Rate(name, variant, against, rate)]
    return results


def tables(name: str, runs: Sequence[Run[Point]]) -> dict[str, str]:
    found, busy = _curves(runs)
    efforts = sorted({point.steps for _, point in newest(runs)})
    rows = []
    for set_name, curves in found.items():
        for variant, points in curves.items():
            cells = {p.steps: f"{p.bpp:.3f} in {p.encode.time(busy) / p.frames:.2f}" for p in points}
            compiling, model = (
                sum(p.encode.compile_seconds for p in points),
                max(p.model_bytes for p in points),
            )
            apart = [
                figure(points[-1].enhancement_bytes or None, 0),
                figure(model or None, 0),
                figure(compiling or None, 1),
            ]
            rows.append([set_name, variant, *(cells.get(steps, MISSING) for steps in efforts), *apart])
    header = ["set", f"bpp in {'CPU ' * busy}s a frame", *(f"{steps:,} steps" for steps in efforts)]
    return {
        name: table([*header, "last enhancement, bytes", "embedded model, bytes", "compiling, CPU s"], rows)
    }


def draw(runs: Sequence[Run[Point]], path: Path) -> None:
    found, busy = _curves(runs)
    labels = list(dict.fromkeys(label for curves in found.values() for label in curves))
    with plots.panels(path, list(found)) as panels:
        for axes, curves in zip(panels, found.values(), strict=True):
            for label, points in curves.items():
                style = "o--" if points[0].estimate else "o-"
                axes.plot(
                    *zip(*_line(points, busy), strict=True),
                    style,
                    c=f"C{labels.index(label)}",
                    ms=4,
                    label=label,
                )
            plots.log_x(axes)
            axes.set(xlabel=f"{'CPU ' * busy}seconds to encode a frame", ylabel="bits a point")
            axes.grid()
            axes.legend()


def rate_tables(runs: Sequence[Run[Rate]]) -> dict[str, str]:
    cells = {(r.variant, r.anchor, r.set): f"{r.tb_rate:+.2%}" for _, r in newest(runs)}
    sets, pairs = list(dict.fromkeys(key[2] for key in cells)), dict.fromkeys(key[:2] for key in cells)
    rows = ([*pair, *(cells.get((*pair, name), MISSING) for name in sets)] for pair in pairs)
    return {"tb-rate": table(["TB-Rate of", "against", *sets], rows)}


def draw_rates(runs: Sequence[Run[Rate]], path: Path) -> None:
    results = [rate for _, rate in newest(runs)]
    sets = list(dict.fromkeys(rate.set for rate in results))
    with plots.panels(path, sets) as panels:
        for axes, name in zip(panels, sets, strict=True):
            own = {f"{r.variant}\nagainst {r.anchor}": 100 * r.tb_rate for r in results if r.set == name}
            axes.bar_label(axes.barh(list(own), list(own.values()), 0.6), fmt="%+.1f", padding=3)
            axes.axvline(0, color=plots.INK, lw=0.8)
            axes.margins(x=0.2)
            axes.invert_yaxis()
            axes.set_xlabel("TB-Rate, %")
