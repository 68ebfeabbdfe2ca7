"""Whole files, with nothing discarded, beside xz, LAZ and Draco; and colour beside G-PCC's."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hybridinr_jax import api, files
from hybridinr_jax.bench import anchors, checks, plots, targets
from hybridinr_jax.bench.machine import Cpu, time_warm_call
from hybridinr_jax.bench.markdown import MISSING, figure, table
from hybridinr_jax.bench.measurement import DRACO, GPCC, LAZ, XZ, Measurement, measured
from hybridinr_jax.bench.results import Journal, Run, newest
from hybridinr_jax.bench.sets import FrameSet, on_unit_grid, scratch, write_ply

WHOLE, ANY_ORDER, GEOMETRY = "HybridINR", "--any-order", "--geometry-only"
MODES: dict[str, tuple[Any, Callable[[Path, Path], None]]] = {
    WHOLE: ({}, checks.check_file),
    ANY_ORDER: ({"any_order": True}, partial(checks.check_file, any_order=True)),
    GEOMETRY: ({"geometry_only": True}, checks.check_geometry),
}
CODECS = WHOLE, ANY_ORDER, GEOMETRY, XZ, LAZ, DRACO, GPCC
AS_BINARY, AS_TEXT = ", as binary", ", as text"
ByCodec = dict[str, Measurement]


def measure(
    sets: Sequence[FrameSet],
    preset: str,
    models: Sequence[Path],
    tmc3: Path | None,
    draco: bool,
    journal: Journal,
) -> None:
    def compare(frames: FrameSet, modes: Sequence[str], others: dict[str, Callable[..., object]]) -> None:
        for mode in modes:
            journal.measure(f"{frames.name}, {mode}", _calls, frames, preset, mode)
        for model in models:
            journal.measure(f"{frames.name}, {WHOLE} with {model}", _calls, frames, preset, WHOLE, model)
        for name, anchor in others.items():
            journal.measure(f"{frames.name}, {name}", anchor, frames)

    libraries: dict[str, Callable[..., object]] = {XZ: anchors.xz, LAZ: anchors.laz}
    libraries |= {DRACO: anchors.draco_whole} if draco else {}
    for frames in sets:
        if not (tmc3 and all(map(_is_coloured_voxels, frames.frames))):
            compare(frames, list(MODES), libraries)
            continue
        with scratch() as folder:
            colour = {GPCC: partial(anchors.gpcc, tmc3=tmc3, colour=True)}
            compare(_rewritten(frames, folder / "binary", text=False), list(MODES), libraries | colour)
            compare(_rewritten(frames, folder / "text", text=True), [WHOLE, ANY_ORDER], {XZ: anchors.xz})


def _calls(frames: FrameSet, preset: str, mode: str, model: Path | None = None) -> Measurement:
    """Calls of the Python API, because the other codecs are libraries too."""
    options, check = MODES[mode]
    if frames.frames[0].suffix.lower() == ".bin":  # A mode that discards will not guess the columns.
        options = options | {"columns": str(3 + len(files.read(frames.frames[0]).attributes))}
    with scratch() as folder:
        stream, back = folder / "stream.hpc", folder / "back"

        def decode() -> None:
            shutil.rmtree(back, ignore_errors=True)
            back.mkdir()
            api.decode(stream, frames.output_in(back))

        encode = partial(
            api.encode,
            frames.frames,
            stream,
            force=True,
            preset=preset,
            models=[model] if model else None,
            verify=False,
            **options,
        )
        costs = time_warm_call(encode), time_warm_call(decode)
        frames.check(back, check)
        info, name = api.info(stream, details=False), f"{mode} with {model}" if model else mode
        return measured(frames, name, Cpu.ALL, info.bytes, *costs, model_bytes=info.parts.model)


def _is_coloured_voxels(frame: Path) -> bool:
    cloud = files.read(frame)
    colours = all(
        name in cloud.attributes and cloud.attributes[name].dtype == np.uint8 for name in checks.COLOURS
    )
    return cloud.layout.format == "ply" and colours and on_unit_grid(files.plain(cloud).positions)


def _rewritten(frames: FrameSet, folder: Path, text: bool) -> FrameSet:
    """Positions and colours alone, in the files' own order."""
    folder.mkdir()
    paths = []
    for frame in frames.frames:
        cloud = files.plain(files.read(frame))
        colours = {name: cloud.attributes[name] for name in checks.COLOURS}
        paths.append(write_ply(folder / frame.name, cloud.positions, colours, text))
    return replace(frames, name=frames.name + (AS_TEXT if text else AS_BINARY), frames=tuple(paths))


def _by_set(pairs: Sequence[tuple[Run[Measurement], Measurement]]) -> dict[str, ByCodec]:
    found: dict[str, ByCodec] = {}
    for _, m in pairs:
        found.setdefault(m.set, {})[m.codec] = m
    return {name: rows for name, rows in found.items() if WHOLE in rows}


def _sizes(rows: ByCodec) -> dict[str, int]:
    """A LAZ file stands for itself, however it was written."""
    own = {LAZ: rows[WHOLE].input_bytes} if rows[WHOLE].format == ".laz" else {}
    return {codec: m.bytes for codec, m in rows.items()} | own


def tables(runs: Sequence[Run[Measurement]]) -> dict[str, str]:
    sets, sizes, colours, times = _by_set(newest(runs)), [], [], []
    for name, rows in sets.items():
        whole, size = rows[WHOLE], _sizes(rows)
        source = [name, figure(whole.points, 0), figure(whole.input_bytes, 0)]
        bits = {codec: figure(8 * size[codec] / whole.points, 2) for codec in size}
        sizes.append([*source, *(bits.get(codec, MISSING) for codec in CODECS[:-1]), *_verdicts(whole, size)])
        if anchor := sets.get(name.replace(AS_TEXT, AS_BINARY), {}).get(GPCC):
            ratios = [
                figure(size[mode] / anchor.bytes, 3) if mode in size else MISSING
                for mode in (WHOLE, ANY_ORDER)
            ]
            colours.append([name, str(whole.frames), figure(anchor.bpp, 2), *ratios])
    for name, rows in _by_set(newest(runs)).items():
        cells = {
            c: f"{m.encode.cpu_seconds:.2f} / {m.decode.cpu_seconds:.2f}"
            for c, m in rows.items()
            if m.encode and m.decode
        }
        times.append([name, *(cells.get(codec, MISSING) for codec in CODECS)])
    return {
        "files": table(
            [
                "set",
                "points",
                "bytes",
                *(f"{c}, bpp" for c in CODECS[:-1]),
                "÷ xz",
                "÷ LAZ",
                "any order ÷ LAZ",
            ],
            sizes,
        ),
        "file-times": table(["encode / decode, CPU s", *CODECS], times),
        "your-models": _own_models(sets),
        "colour": table(["set", "frames", "G-PCC, bpp", "÷ G-PCC", "any order ÷ G-PCC"], colours),
    }


def _own_models(sets: dict[str, ByCodec]) -> str:
    lines = []
    for name, rows in sets.items():
        for m in (m for codec, m in rows.items() if codec not in CODECS):
            ratios = (figure(m.bytes / rows[c].bytes if c in rows else None, 3) for c in (WHOLE, GPCC))
            lines.append([name, m.codec, figure(m.bytes, 0), figure(m.model_bytes, 0), *ratios])
    return table(["set", "codec", "bytes", "embedded model, bytes", "÷ shipped", "÷ G-PCC"], lines)


def _verdicts(whole: Measurement, size: dict[str, int]) -> list[str]:
    def ratio(ours: str, other: str, goal: float) -> str:
        large = whole.points >= targets.FILE_POINTS * whole.frames
        return (
            figure(size[ours] / size[other], 3, goal if large else None)
            if {ours, other} <= set(size)
            else MISSING
        )

    if whole.format in (".las", ".laz"):
        return [
            MISSING,
            ratio(WHOLE, LAZ, targets.FILE_OVER_LAZ),
            ratio(ANY_ORDER, LAZ, targets.ANY_ORDER_OVER_LAZ),
        ]
    return [ratio(WHOLE, XZ, targets.FILE_OVER_XZ), MISSING, MISSING]


def draw(runs: Sequence[Run[Measurement]], path: Path) -> None:
    sets = {name: _sizes(rows) for name, rows in _by_set(newest(runs)).items()}
    if not sets:
        return
    with plots.drawing(path, 9, 1.5 + 0.3 * len(sets)) as drawn:
        axes = drawn.add_subplot(title="Whole files", xlabel="size ÷ HybridINR's, with nothing discarded")
        axes.axvline(1, color=plots.INK, lw=1)
        for codec, marker in zip((ANY_ORDER, XZ, LAZ, DRACO, GPCC), "<os^D", strict=True):
            if dots := [(s[codec] / s[WHOLE], row) for row, s in enumerate(sets.values()) if codec in s]:
                axes.plot(*zip(*dots, strict=True), marker, label=codec)
        plots.log_x(axes)
        axes.set_yticks(range(len(sets)), list(sets))
        axes.set_ylim(len(sets) - 0.5, -0.5)
        axes.grid(axis="y")
        drawn.legend(loc="outside lower center", ncols=5)
