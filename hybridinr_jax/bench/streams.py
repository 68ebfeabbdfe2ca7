"""Working in a stream, at one and ten times its size: recording, appending, random reads and a box."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import ceil, sqrt
from pathlib import Path
from statistics import median

import numpy as np

from hybridinr_jax import api
from hybridinr_jax.bench.checks import require
from hybridinr_jax.bench.machine import time_call, time_module
from hybridinr_jax.bench.markdown import figure, table
from hybridinr_jax.bench.results import Run, newest
from hybridinr_jax.bench.sets import hills, scratch
from hybridinr_jax.files.cloud import Cloud

BEAMS, TICKS = 64, 1875  # 120,000 points a sweep
SWEEPS_A_FLUSH = 10  # a second's worth
TILE_METRES, TILE_POINTS, BOX_METRES = 50, 250 * 250, 40
TRIES = 9


@dataclass(frozen=True)
class Figure:
    what: str
    unit: str
    small: float
    large: float


@cache
def sweep(seed: int) -> np.ndarray:
    """A spinning LiDAR sees the ground and a winding wall: float32 [N, 4], with ranges in 2 mm steps."""
    rng, shape = np.random.default_rng(seed), (BEAMS, TICKS)
    up, around = np.radians(np.linspace(2, -24, BEAMS))[:, None], np.arange(TICKS) * 2 * np.pi / TICKS
    wall = 18 + 8 * np.sin(3 * around + seed / 9) + 3 * np.sign(np.sin(17 * around))
    ranges = np.minimum(wall / np.cos(up), 1.7 / np.maximum(-np.sin(up), 1e-3)) + rng.normal(0, 0.01, shape)
    ranges = np.rint(ranges * 500) / 500
    flat, intensity = ranges * np.cos(up), rng.binomial(99, 0.3, shape) / 100
    columns = flat * np.cos(around), flat * np.sin(around), ranges * np.sin(up), intensity
    return np.stack(columns, axis=-1, dtype=np.float32).reshape(-1, 4)


def record(path: Path, sweeps: int) -> None:
    with api.Writer(path, force=True, preset="fast") as writer:
        for number in range(sweeps):
            writer.add(sweep(number % SWEEPS_A_FLUSH))
            if (number + 1) % SWEEPS_A_FLUSH == 0:
                writer.flush()


def _survey(path: Path, tiles: int) -> None:
    """Square tiles, in rows, with points on a grid of 20 cm."""
    with api.Writer(path, force=True, preset="fast", time_budget=0) as writer:
        for number in range(tiles):
            row, column = divmod(number, ceil(sqrt(tiles)))
            corner = 1000 * TILE_METRES * np.array([column, row, 0])
            writer.add(Cloud((200 * hills(TILE_POINTS, number) + corner) / 1000))


def _costs(folder: Path, frames: int, busy: bool) -> dict[tuple[str, str], float]:
    drive, survey, rng = folder / "drive.hpc", folder / "survey.hpc", np.random.default_rng(0)
    unit = "CPU ms" if busy else "ms"

    def typical(action: Callable[[], object]) -> float:
        return 1000 * median(time_call(action).time(busy) for _ in range(TRIES))

    def append() -> None:
        with api.Writer(drive, append=True, preset="fast") as writer:
            writer.add(sweep(0))

    def read() -> None:
        with api.open(drive) as opened:
            found = opened[number := int(rng.integers(frames))].to_array()
        require(np.array_equal(found, sweep(number % SWEEPS_A_FLUSH)), drive)

    def box() -> None:
        low, high = TILE_METRES - BOX_METRES / 2, TILE_METRES + BOX_METRES / 2  # where four tiles meet
        corners = (low, low, -np.inf), (high, high, np.inf)
        require(api.decode(survey, folder / "area.laz", box=corners, force=True).points > 0, survey)

    record(drive, SWEEPS_A_FLUSH)  # compiles, and makes the sweeps
    recording = time_call(partial(record, drive, frames))
    peak_bytes = time_module("bench.streams", folder / "memory.hpc", frames).peak_bytes
    _survey(survey, frames)
    return {
        ("Record a sweep, check included", "CPU ms"): 1000 * recording.cpu_seconds / frames,
        ("Peak memory of the recording", "MB"): peak_bytes / 1e6,
        ("Open, and read a random sweep", unit): typical(read),
        ("Open, append a sweep, and close", unit): typical(append),
        (f"A {BOX_METRES} m box of the survey, to LAZ", unit): typical(box),
    }


def measure(frames: int, busy: bool) -> list[Figure]:
    with scratch() as folder:
        small, large = (_costs(folder, count, busy) for count in (frames, 10 * frames))
    sizes = Figure("Sweeps in the recording, and tiles in the survey", "", frames, 10 * frames)
    return [sizes, *(Figure(*key, small[key], large[key]) for key in small)]


def tables(runs: Sequence[Run[list[Figure]]]) -> dict[str, str]:
    figures = (item for _, row in newest(runs) for item in row)
    rows = ([f.what, *(figure(v, int(bool(f.unit))) for v in (f.small, f.large)), f.unit] for f in figures)
    return {"streams": table(["what", "once", "ten times the size", "unit"], rows)}


if __name__ == "__main__":  # A process of its own has a peak memory of its own.
    record(Path(sys.argv[1]), int(sys.argv[2]))
