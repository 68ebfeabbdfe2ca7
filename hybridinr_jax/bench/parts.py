"""Where the bits and the time go, by scale and by part (section 5.4 of the paper)."""

from collections.abc import Sequence
from cProfile import Profile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from hybridinr_jax import api
from hybridinr_jax.bench import plots
from hybridinr_jax.bench.machine import time_call, time_warm_call
from hybridinr_jax.bench.markdown import figure, table
from hybridinr_jax.bench.report import add_scales
from hybridinr_jax.bench.results import Run, newest
from hybridinr_jax.bench.sets import FrameSet, scratch
from hybridinr_jax.bench.variants import Variant, check_stream, coded_octrees
from hybridinr_jax.kernels.program import Conv, Program
from hybridinr_jax.signals.occupancy.octree import Octree, Tail
from hybridinr_jax.signals.occupancy.walk import TileCodec

SCALES = "scale 0", "scale 1", "scales 2 and up"  # The paper counts from the finest.
PRIOR, ENHANCEMENT, REST = "prior", "enhancement", "all else"
PARTS = *SCALES, PRIOR, ENHANCEMENT, REST


@dataclass(frozen=True)
class Composition:
    """Bits and CPU seconds by part. The enhancement's time is that of overfitting it."""

    set: str
    variant: str
    points: int
    model_bytes: int  # of an embedded model, which no part counts
    bits_by_scale: list[float]
    bits: dict[str, float]
    encode: dict[str, float]
    decode: dict[str, float]

    @property
    def columns(self) -> dict[str, dict[str, float]]:
        """Percentages."""
        named = {"bits": self.bits, "encode": self.encode, "decode": self.decode}
        return {name: {part: 100 * n / sum(c.values()) for part, n in c.items()} for name, c in named.items()}


def measure(frames: FrameSet, variant: Variant) -> Composition:
    total, walks = np.empty(0), 0.0
    with scratch() as folder:
        stream = folder / "stream.hpc"
        plain, encode = (
            time_warm_call(partial(own.encode, frames, stream, threads=1)).cpu_seconds
            for own in (variant.with_steps(0), variant)
        )
        check_stream(frames, stream)
        decode = time_call(partial(api.decode, stream, frames.output_in(folder), threads=1)).cpu_seconds
        info = api.info(stream)
        for codec, octree in coded_octrees(stream):
            total = add_scales(total, codec.bits(octree))
            walks += time_call(partial(codec.encode, octree)).cpu_seconds
    by_scale = total.tolist()
    bits = dict(zip(SCALES, (sum(by_scale[:1]), sum(by_scale[1:2]), sum(by_scale[2:])), strict=True))
    bits[ENHANCEMENT] = 8 * info.parts.enhancement
    bits[REST] = 8 * (info.bytes - info.parts.model) - sum(bits.values())
    prior = walks * _networks_share(codec, octree) * _prior_share(codec.program)
    walk = dict(zip(SCALES, ((walks - prior) * _scale_shares(codec, octree)).tolist(), strict=True))
    walk[PRIOR] = prior  # The encoder and the decoder share the walk, so it takes both the same time.
    times = (
        walk | {ENHANCEMENT: max(encode - plain, 0.0), REST: max(plain - walks, 0.0)},
        walk | {REST: max(decode - walks, 0.0)},
    )
    return Composition(frames.name, variant.name, frames.points, info.parts.model, by_scale, bits, *times)


def _scale_shares(codec: TileCodec, octree: Octree) -> np.ndarray:
    """Each of SCALES' share of the walk, from coding the tile whole and without its finest scales."""
    seconds = np.zeros(len(SCALES) + 1)
    for cut in range(min(len(SCALES), len(octree.levels))):
        coarser = octree.without(cut).with_tail(Tail(max(0, octree.tail - cut), octree.by_planes >> cut))
        seconds[cut] = min(time_call(partial(codec.encode, coarser)).cpu_seconds for _ in range(2))
    shares = np.maximum(-np.diff(seconds), 0)
    return shares / shares.sum()


def _networks_share(codec: TileCodec, octree: Octree) -> float:
    """The share of a walk that the backend takes, to run the networks and the range coder."""
    with Profile() as profile:
        codec.encode(octree)
    seconds = {entry.code: entry.totaltime for entry in profile.getstats()}
    return seconds.get(codec.backend.code.__code__, 0.0) / seconds[codec.encode.__code__]


def _prior_share(program: Program) -> float:
    """The PPN's share of the multiply-adds. Both networks run in one loop, so no clock can part them."""
    prior = (op for op in program.ops if isinstance(op, Conv) and op.weight.startswith("ppn/"))
    return sum(program.fan_in(op) * op.width for op in prior) / program.multiply_adds


def tables(runs: Sequence[Run[Composition]]) -> dict[str, str]:
    rows = [
        [result.set, result.variant, name, *(figure(column.get(part), 1) for part in PARTS)]
        for _, result in newest(runs)
        for name, column in result.columns.items()
    ]
    return {"parts": table(["set", "variant", "% of", *PARTS], rows)}


def draw(runs: Sequence[Run[Composition]], path: Path) -> None:
    results = [result for _, result in newest(runs)]
    with plots.drawing(path, 10, 0.6 + 2.3 * len(results)) as drawn:
        grid = drawn.subplots(len(results), 2, squeeze=False, width_ratios=(2, 3))
        for (scales, shares), result in zip(grid, results, strict=True):
            scales.bar(
                range(len(result.bits_by_scale)),
                np.divide(result.bits_by_scale, result.points),
                color=plots.GREY,
            )
            scales.set(
                title=f"{result.set}, {result.variant}",
                xlabel="scale, from the finest",
                ylabel="bits a point",
            )
            scales.locator_params(axis="x", integer=True)
            left = np.zeros(len(result.columns))
            for part in PARTS:
                widths = [column.get(part, 0) for column in result.columns.values()]
                bars = shares.barh(list(result.columns), widths, 0.7, left, label=part)
                shares.bar_label(
                    bars, [f"{w:.0f}" * (w > 4) for w in widths], label_type="center", color="white"
                )
                left += widths
            shares.set(xlim=(0, 100), xlabel="%")
            shares.invert_yaxis()
        drawn.legend(*shares.get_legend_handles_labels(), loc="outside lower center", ncols=len(PARTS))
