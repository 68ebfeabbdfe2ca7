"""The benchmark of whole files: each preset, with nothing discarded, beside the tools that people use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hybridinr_jax import api, files
from hybridinr_jax.bench import anchors, checks, peers
from hybridinr_jax.bench.benchmark import Entrant
from hybridinr_jax.bench.machine import Cpu, time_call, time_typical_call
from hybridinr_jax.bench.measurement import GPCC, LAZ, PCODEC, XZ, ZSTD, Measurement, measured
from hybridinr_jax.bench.results import Journal
from hybridinr_jax.bench.sets import FrameSet, on_unit_grid, scratch, write_ply
from hybridinr_jax.configs import presets

VOXELS, SWEEPS, DEPTH, SURVEYS, OTHER = (
    "coloured voxels",
    "LiDAR sweeps",
    "depth frames",
    "survey tiles",
    "other clouds",
)
# Each switch's options in the API, and its check of a decoded file against the original.
SWITCHES: dict[str, tuple[dict[str, Any], Callable[[Path, Path], None]]] = {
    "any-order": ({"any_order": True}, partial(checks.check_file, any_order=True)),
    "geometry-only": ({"geometry_only": True}, checks.check_geometry),
}
LIBRARIES = {ZSTD: peers.zstd, XZ: peers.xz, PCODEC: peers.pcodec, LAZ: peers.laz}
WARM_UP_POINTS, WARM_UP_STEPS = 40_000, 32


@dataclass(frozen=True)
class Plan:
    entrants: Sequence[Entrant]
    switches: Sequence[str]  # for the first entrant
    tmc3: Path | None


def switched(codec: object, switch: str) -> str:
    """How the results name a codec that ran with a switch."""
    return f"{codec} --{switch}"


def measure(sets: Sequence[FrameSet], plan: Plan, journal: Journal) -> None:
    """The quickest codecs go first, so that a run which is cut short has the most results."""
    sets = [replace(frames, kind=kind_of(frames)) for frames in sets]
    for frames in sets:
        for name, library in LIBRARIES.items():
            journal.measure(f"{frames.name}, {name}", library, frames)
        if plan.tmc3 and frames.kind == VOXELS:
            journal.measure(f"{frames.name}, {GPCC}", _gpcc, frames, plan.tmc3)
    for entrant in plan.entrants:
        for frames in sets:
            journal.measure(f"{frames.name}, {entrant}", _timed, frames, entrant)
            for switch in plan.switches if entrant is plan.entrants[0] else ():
                journal.measure(
                    f"{frames.name}, {switched(entrant, switch)}", _sized, frames, entrant, switch
                )


def kind_of(frames: FrameSet) -> str:
    """By the first frame's format, or else by the directions of its points from the origin."""
    if frames.suffix in (".las", ".laz"):
        return SURVEYS
    cloud = files.plain(files.read(frames.frames[0]))
    types = [cloud.attributes[name].dtype for name in checks.COLOURS if name in cloud.attributes]
    if types == [np.uint8] * 3 and on_unit_grid(cloud.positions):
        return VOXELS
    with np.errstate(all="ignore"):
        rays = cloud.positions / np.linalg.norm(cloud.positions.astype(float), axis=1, keepdims=True)
    rays = rays[np.isfinite(rays).all(axis=1)]
    if not len(rays) or np.linalg.norm(rays.mean(axis=0)) > np.cos(np.radians(5)):  # The origin is far away.
        return OTHER
    elevations = np.degrees(np.arcsin(np.abs(rays[:, 2])))
    if elevations.min() > 30:  # A camera looks along z.
        return DEPTH
    return SWEEPS if np.percentile(elevations, 99) < 50 else OTHER


def _timed(frames: FrameSet, entrant: Entrant) -> Measurement:
    """Calls of the Python API. Decoding gives what the usual tool's gives: files for G-PCC, else arrays."""
    with scratch() as folder:
        stream = folder / "stream.hpc"

        def to_files() -> None:
            with scratch() as back:
                api.decode(stream, frames.output_in(back), threads=1)

        encode = partial(_encode, frames, entrant, stream)
        if presets.get_config(entrant.preset).quick:
            _, encoding = time_typical_call(encode)
        else:
            _warm_up(frames, entrant)
            encoding = time_call(encode)
        _check(frames, stream, checks.check_file)
        to_arrays = partial(api.decompress, stream, threads=1)
        _, decoding = time_typical_call(to_files if frames.kind == VOXELS else to_arrays)
        info = api.info(stream, details=False)
    return measured(
        frames, str(entrant), Cpu.ONE, info.bytes, encoding, decoding, model_bytes=info.parts.model
    )


def _sized(frames: FrameSet, entrant: Entrant, switch: str) -> Measurement:
    options, same = SWITCHES[switch]
    if frames.suffix == ".bin":  # A switch that discards will not guess the columns.
        options = options | {"columns": str(3 + len(files.read(frames.frames[0]).attributes))}
    with scratch() as folder:
        _encode(frames, entrant, stream := folder / "stream.hpc", **options)
        _check(frames, stream, same)
        info = api.info(stream, details=False)
    name = switched(entrant, switch)
    return measured(frames, name, Cpu.ONE, info.bytes, None, None, model_bytes=info.parts.model)


def _encode(frames: FrameSet, entrant: Entrant, stream: Path, **options: Any) -> None:
    options |= {"preset": entrant.preset, "models": entrant.models}
    api.encode(frames.frames, stream, force=True, verify=False, threads=1, **options)


def _check(frames: FrameSet, stream: Path, same: Callable[[Path, Path], None]) -> None:
    with scratch() as folder:
        api.decode(stream, frames.output_in(folder), threads=1)
        frames.check(folder, same)


def _warm_up(frames: FrameSet, entrant: Entrant) -> None:
    """Load or compile what an encode will need, by overfitting every signal briefly on the first points."""
    cloud, config = peers.raw_points(frames.frames[0]), presets.get_config(entrant.preset)
    attributes = {name: column[:WARM_UP_POINTS] for name, column in cloud.attributes.items()}
    start = files.Cloud(cloud.positions[:WARM_UP_POINTS], attributes)
    config.least_share, config.columns.hope = 0.0, 1.0
    for overfit in config.overfit, config.columns.overfit:
        overfit.max_steps = min(overfit.max_steps, WARM_UP_STEPS)
        overfit.min_nodes = overfit.min_nodes * len(start) // frames.points
    api.compress(start, config=config, models=entrant.models, verify=False, threads=1)


def _gpcc(frames: FrameSet, tmc3: Path) -> Measurement:
    """G-PCC gets a copy in binary PLY, with positions and colours alone."""
    with scratch() as folder:
        copies = []
        for frame in frames.frames:
            cloud = files.plain(files.read(frame))
            colours = {name: cloud.attributes[name] for name in checks.COLOURS}
            copies.append(write_ply(folder / f"{frame.stem}.ply", cloud.positions, colours))
        m = anchors.gpcc(replace(frames, frames=tuple(copies)), tmc3, colour=True)
    return measured(frames, GPCC, Cpu.ONE, m.bytes, m.encode, m.decode)
