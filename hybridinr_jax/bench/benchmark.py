"""The benchmark of geometry: whole commands of each preset, beside G-PCC and Draco."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import xxhash

from hybridinr_jax.bench import anchors
from hybridinr_jax.bench.machine import REPEATS, Cost, Cpu, time_codec, time_module
from hybridinr_jax.bench.measurement import DRACO, GPCC, Measurement, measured
from hybridinr_jax.bench.results import Journal
from hybridinr_jax.bench.sets import FrameSet, generated, scratch
from hybridinr_jax.bench.variants import Variant
from hybridinr_jax.configs import presets
from hybridinr_jax.signals.model import named

FURTHER_FRAMES = 8
QUICK_PRESETS = "fast", "default"  # The others take too long to encode more than once.
WARM_UP_POINTS, WARM_UP_STEPS = 100_000, 128  # enough for overfitting and for substreams to run


@dataclass(frozen=True)
class Plan:
    presets: Sequence[str]
    cpus: Sequence[Cpu]
    tmc3: Path | None
    draco: bool
    streams: Path | None  # A busy run leaves its streams here, and a quiet run decodes those that it finds.
    busy: bool


def measure(sets: Sequence[FrameSet], plan: Plan, journal: Journal) -> None:
    """The quickest codecs go first, so that a run which is cut short has the most results."""
    for frames in sets:
        if plan.tmc3:
            journal.measure(f"{frames.name}, {GPCC}", anchors.gpcc, frames, plan.tmc3)
        if plan.draco:
            journal.measure(f"{frames.name}, {DRACO}", anchors.draco, frames)
    longest = max(sets, key=lambda frames: frames.points)
    for preset in plan.presets:
        for frames in sets:
            with scratch() as folder:
                stream = folder / "stream.hpc"
                for cpu in plan.cpus:
                    label = f"{frames.name}, {preset}, {cpu}"
                    journal.measure(label, _commands, frames, preset, cpu, stream, frames is longest, plan)


def _commands(
    frames: FrameSet, preset: str, cpu: Cpu, stream: Path, longest: bool, plan: Plan
) -> Measurement:
    """The first CPU makes the stream. On the others, only the longest set's whole commands are timed."""
    first, encode = not stream.exists(), None
    kept = plan.streams / _stream_name(frames, preset) if plan.streams else None
    if first and kept and kept.exists() and not plan.busy:
        shutil.copyfile(kept, stream)
    elif first or (longest and cpu == Cpu.ONE and preset in QUICK_PRESETS):
        if not plan.busy:
            warm_encoder(preset)
        encode = encode_set(frames, stream, f"--preset={preset}", cpu=cpu)
        if kept and plan.busy:
            shutil.copyfile(stream, kept.with_suffix(".partial")).replace(kept)
    # Further frames go first, which also fills the caches for the whole command.
    further = None if plan.busy and first else _further_frame_seconds(frames, stream, cpu)
    decode = decode_set(frames, stream, cpu) if first or longest else None
    return measured(frames, preset, cpu, stream.stat().st_size, encode, decode, further)


def encode_set(frames: FrameSet, stream: Path, *options: str, cpu: Cpu = Cpu.ALL) -> Cost:
    flags = "--geometry-only", "--no-verify", "--force", f"--output={stream}"
    return time_codec("encode", *frames.frames, *flags, *options, cpu=cpu)


def decode_set(frames: FrameSet, stream: Path, cpu: Cpu = Cpu.ALL) -> Cost:
    with scratch() as folder:
        cost = time_codec("decode", stream, f"--output={frames.output_in(folder)}", cpu=cpu)
        frames.check(folder)
    return cost


def _further_frame_seconds(frames: FrameSet, stream: Path, cpu: Cpu) -> float:
    few = frames.first(FURTHER_FRAMES)
    with scratch() as folder:
        result = folder / "seconds"
        arguments = stream, frames.output_in(folder), FURTHER_FRAMES, REPEATS if cpu == Cpu.ALL else 1, result
        time_module("bench.second_call", *arguments, cpu=cpu)
        few.check(folder)
        return float(result.read_text()) / few.points * frames.points / len(frames.frames)


@cache
def warm_encoder(preset: str) -> None:
    """Fill the compilation caches, for dense and for sparse clouds."""
    brief = Variant(preset, config := presets.get_config(preset))
    if config.overfit.steps or config.overfit.steps_per_million:
        brief = brief.with_steps(WARM_UP_STEPS)
    with scratch() as folder:
        for spacing in 1, 30:
            frames = generated(folder, WARM_UP_POINTS, spacing=spacing)
            brief.encode(frames, folder / "warm.hpc")


def _stream_name(frames: FrameSet, preset: str) -> str:
    """Other frames, settings or models have another name."""
    config = presets.get_config(preset)
    settings = config.to_json_best_effort(sort_keys=True), [named(name).hash for name in config.models]
    sources = [frame.name for frame in frames.frames], frames.counts, frames.grid
    digest = xxhash.xxh3_64_hexdigest(repr((sources, settings)).encode())
    return f"{frames.name.replace('/', '-')}.{preset}.{digest}.hpc"
