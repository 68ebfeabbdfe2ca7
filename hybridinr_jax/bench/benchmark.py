"""The benchmark of geometry: whole commands of each preset, beside G-PCC and Draco."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hybridinr_jax import api
from hybridinr_jax.bench import anchors
from hybridinr_jax.bench.machine import REPEATS, Cost, Cpu, time_codec, time_module
from hybridinr_jax.bench.measurement import DRACO, GPCC, Measurement, measured
from hybridinr_jax.bench.results import Journal
from hybridinr_jax.bench.sets import FrameSet, generated, scratch
from hybridinr_jax.bench.variants import Variant
from hybridinr_jax.configs import presets

FURTHER_FRAMES = 8
QUICK_PRESETS = "fast", "default"  # The others take too long to encode more than once.
WARM_UP_POINTS, WARM_UP_STEPS = 100_000, 128  # enough for overfitting and for substreams to run


@dataclass(frozen=True)
class Entrant:
    preset: str
    model: Path | None = None  # in place of the preset's own

    def __str__(self) -> str:
        return f"{self.preset} with {self.model}" if self.model else self.preset

    @property
    def models(self) -> list[Path] | None:
        return [self.model] if self.model else None

    @property
    def flags(self) -> list[str]:
        return [f"--preset={self.preset}", *[f"--model={self.model}"] * bool(self.model)]


@dataclass(frozen=True)
class Plan:
    entrants: Sequence[Entrant]
    cpus: Sequence[Cpu]
    tmc3: Path | None
    draco: bool
    busy: bool


def measure(sets: Sequence[FrameSet], plan: Plan, journal: Journal) -> None:
    """The quickest codecs go first, so that a run which is cut short has the most results."""
    for frames in sets:
        if plan.tmc3:
            journal.measure(f"{frames.name}, {GPCC}", anchors.gpcc, frames, plan.tmc3)
        if plan.draco:
            journal.measure(f"{frames.name}, {DRACO}", anchors.draco, frames)
    longest = max(sets, key=lambda frames: frames.points)
    for entrant in plan.entrants:
        for frames in sets:
            with scratch() as folder:
                stream = folder / "stream.hpc"
                for cpu in plan.cpus:
                    label = f"{frames.name}, {entrant}, {cpu}"
                    journal.measure(label, _commands, frames, entrant, cpu, stream, frames is longest, plan)


def _commands(
    frames: FrameSet, entrant: Entrant, cpu: Cpu, stream: Path, longest: bool, plan: Plan
) -> Measurement:
    """The first CPU makes the stream. On the others, only the longest set's whole commands are timed."""
    first, encode = not stream.exists(), None
    if first or (longest and cpu == Cpu.ONE and entrant.preset in QUICK_PRESETS):
        if not plan.busy:
            warm_encoder(entrant.preset, entrant.model)
        encode = encode_set(frames, stream, *entrant.flags, cpu=cpu)
    # Further frames go first, which also fills the caches for the whole command.
    further = None if plan.busy and first else _further_frame_seconds(frames, stream, cpu)
    decode = decode_set(frames, stream, cpu) if first or longest else None
    info = api.info(stream, details=False)
    return measured(frames, str(entrant), cpu, info.bytes, encode, decode, further, info.parts.model)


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
def warm_encoder(preset: str, model: Path | None = None) -> None:
    """Fill the compilation caches, for dense and for sparse clouds."""
    brief = Variant(preset, config := presets.get_config(preset), model)
    if config.overfit.steps or config.overfit.steps_per_million:
        brief = brief.with_steps(WARM_UP_STEPS)
    with scratch() as folder:
        for spacing in 1, 30:
            frames = generated(folder, WARM_UP_POINTS, spacing=spacing)
            brief.encode(frames, folder / "warm.hpc")
