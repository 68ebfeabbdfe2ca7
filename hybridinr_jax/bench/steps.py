"""Each step of encoding and decoding on one core, against the least time that this machine allows it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from hybridinr_jax import api
from hybridinr_jax.bench import plots, profiler
from hybridinr_jax.bench.machine import time_call
from hybridinr_jax.bench.markdown import MISSING, figure, table
from hybridinr_jax.bench.results import Run, newest
from hybridinr_jax.bench.sets import FrameSet, scratch
from hybridinr_jax.bench.variants import Variant, check_stream, coded_octrees
from hybridinr_jax.kernels.coder import Coder
from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.kernels.vector import TILE, dot, load_tile, store
from hybridinr_jax.signals.occupancy import nearest

POINT_BYTES = 12  # three cells or coordinates
COPY_BYTES = 128 << 20  # beyond any cache
DOT_WORDS, DOT_ROUNDS = 64, 1 << 13  # within the first cache
CODER_NODES = 1 << 18


@dataclass(frozen=True)
class Peaks:
    """What one core does in a second, at best."""

    bytes: float
    multiply_adds: float
    coded_nodes: float


@dataclass(frozen=True)
class Steps:
    """CPU seconds by step."""

    set: str
    variant: str
    frames: int
    nodes: int
    multiply_adds: int
    peaks: Peaks
    encode: dict[str, float]
    decode: dict[str, float]
    least: dict[str, float]


def profile_both(
    frames: FrameSet, variant: Variant, stream: Path
) -> tuple[dict[str, float], dict[str, float]]:
    """The steps of encoding and of decoding, once everything is compiled."""
    variant.encode(frames, stream)
    check_stream(frames, stream)
    encode = profiler.profile(partial(variant.encode, frames, stream, threads=1))
    with scratch() as folder:
        decode = profiler.profile(partial(api.decode, stream, frames.output_in(folder), threads=1))
        frames.check(folder)
    return encode, decode


def measure(frames: FrameSet, variant: Variant) -> Steps:
    nodes = multiply_adds = 0
    moved = Counter({profiler.FILES: 2 * sum(frame.stat().st_size for frame in frames.frames)})
    with scratch() as folder:
        encode, decode = profile_both(frames, variant, folder / "stream.hpc")
        for codec, octree in coded_octrees(folder / "stream.hpc"):
            program, cells = codec.program, POINT_BYTES * octree.points
            nodes, multiply_adds = nodes + octree.nodes, multiply_adds + program.multiply_adds * octree.nodes
            lists = nearest.COUNT * any(group.name == "nearest" for group in program.inputs)
            parents = octree.nodes - len(octree.trunk[-1])
            moved[profiler.PACKING] += 2 * cells
            moved[profiler.OCTREE] += cells + octree.nodes
            moved[profiler.NEIGHBOURS] += 4 * 27 * parents + (POINT_BYTES + 4 * lists) * octree.nodes
            moved[profiler.CONTEXT] += 4 * sum(group.words for group in program.inputs) * octree.nodes
            moved[profiler.CHECKSUMS] += cells
    best = peaks()
    least = {step: size / best.bytes for step, size in moved.items()}
    least[profiler.NETWORK] = multiply_adds / best.multiply_adds + nodes / best.coded_nodes
    return Steps(
        frames.name, variant.name, len(frames.frames), nodes, multiply_adds, best, encode, decode, least
    )


@cache
def peaks() -> Peaks:
    def rate(work: int, function: Callable[[], object]) -> float:
        return work / min(time_call(function).cpu_seconds for _ in range(5))

    source, target = np.ones((2, COPY_BYTES), np.uint8)
    words, codes = np.ones(TILE * DOT_WORDS, np.int32), np.zeros(CODER_NODES, np.uint8)
    logits = np.full(CODER_NODES, -128)
    return Peaks(
        bytes=rate(2 * COPY_BYTES, partial(np.copyto, target, source)),
        multiply_adds=rate(16 * TILE * DOT_WORDS * DOT_ROUNDS, partial(_dots, words, DOT_ROUNDS)),
        coded_nodes=rate(CODER_NODES // 8, lambda: Coder().code(logits, codes, 0)),
    )


@compiled
def _dots(words: Any, rounds: int) -> None:
    """A layer's inner loop and nothing else: four sums that stay in registers."""
    a = b = c = d = load_tile(words, 0)
    for _ in range(rounds):
        for at in range(np.uint64(0), np.uint64(TILE * DOT_WORDS), np.uint64(TILE)):
            x = load_tile(words, at)
            a, b = dot(a, x, words[at]), dot(b, x, words[at + np.uint64(1)])
            c, d = dot(c, x, words[at + np.uint64(2)]), dot(d, x, words[at + np.uint64(3)])
    store(words, 0, a ^ b ^ c ^ d)


def tables(runs: Sequence[Run[Steps]]) -> dict[str, str]:
    return {"steps": "\n\n".join(_table(steps) for _, steps in newest(runs))}


def _table(steps: Steps) -> str:
    rows, per_node = [], 1e9 / max(steps.nodes, 1)
    for step in [*profiler.STEPS, "total"]:
        times = (steps.encode, steps.decode, steps.least)
        encode, decode, least = (sum(t.values()) if step == "total" else t.get(step) for t in times)
        gaps = [f"{time / least:.1f}×" if time and least else MISSING for time in (encode, decode)]
        rows.append([step, *(figure(t and t * per_node, 1) for t in (encode, decode, least)), *gaps])
    header = [
        f"{steps.set}, {steps.variant}: ns a node",
        "encode",
        "decode",
        "limit",
        "encode ÷ limit",
        "decode ÷ limit",
    ]
    best, each = steps.peaks, steps.multiply_adds // max(steps.nodes, 1)
    return (
        f"{table(header, rows)}\n\nA frame has {steps.nodes // steps.frames:,} nodes of {each:,} "
        f"multiply-adds. One core's best in a second is {best.multiply_adds / 1e9:.0f} G multiply-adds, "
        f"{best.bytes / 1e9:.1f} GB moved, or {8 * best.coded_nodes / 1e6:.0f} M bits coded."
    )


def draw(runs: Sequence[Run[Steps]], path: Path) -> None:
    results = [steps for _, steps in newest(runs)]
    with plots.panels(path, [f"{steps.set}, {steps.variant}" for steps in results]) as panels:
        for axes, steps in zip(panels, results, strict=True):
            for label, seconds, height in ("measured", steps.decode, 0.75), ("limit", steps.least, 0.3):
                widths = [1e9 * seconds.get(step, 0) / max(steps.nodes, 1) for step in steps.decode]
                axes.barh(list(steps.decode), widths, height, label=label)
            axes.invert_yaxis()
            axes.set_xlabel("ns a node to decode, on one core")
        panels[0].legend()
