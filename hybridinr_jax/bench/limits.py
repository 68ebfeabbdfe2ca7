"""The measurements that need no data set: start-up, small jobs, growth with size, and memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hybridinr_jax import api
from hybridinr_jax.bench.benchmark import WARM_UP_POINTS, decode_set, encode_set, warm_encoder
from hybridinr_jax.bench.checks import check_file, require
from hybridinr_jax.bench.machine import Cost, time_call, time_codec
from hybridinr_jax.bench.markdown import figure, table
from hybridinr_jax.bench.results import Run, newest
from hybridinr_jax.bench.sets import FrameSet, generated, hills, scratch, write_ply
from hybridinr_jax.signals.occupancy.octree import morton_order

SMALL_POINTS = 1000
OVERFIT_SECONDS = 20  # for the large cloud, whose memory does not depend on it


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str


@dataclass(frozen=True)
class Checks:
    folder: Path
    points: int  # of the large cloud; the other sizes follow from it
    busy: bool

    def commands(self) -> list[Figure]:
        """What a user waits for on a small job."""
        cloud, stream = generated(self.folder, SMALL_POINTS), self.folder / "small.hpc"
        self._round_trip(cloud, stream)  # fills the caches
        encode, decode = self._round_trip(cloud, stream)
        points = hills(SMALL_POINTS)
        data = api.compress(points)
        require((api.decompress(data)[0].positions == points).all(), stream)
        return [
            self._time("`--help`", time_codec("--help")),
            self._time("`info`", time_codec("info", stream)),
            self._time(f"`encode`, {SMALL_POINTS:,} points", encode),
            self._time("`decode`, the same, which is all start-up", decode),
            self._time("`compress` in Python, the same", time_call(partial(api.compress, points))),
            self._time("`decompress` in Python, the same", time_call(partial(api.decompress, data))),
        ]

    def tiny_frames(self) -> list[Figure]:
        frames = generated(self.folder, SMALL_POINTS, max(self.points // 50_000, 2))
        stream, back = self.folder / "tiny.hpc", self.folder / "back"
        warm_encoder("default")
        encode, decode = self._round_trip(frames, stream)
        one = time_codec("decode", stream, "--frames=0:1", f"--output={back}")
        frames.first(1).check(back)
        return [
            self._time(f"`encode`, {len(frames.frames):,} frames of {SMALL_POINTS:,} points", encode),
            self._time("`decode`, the same", decode),
            self._time("`verify`, the same", time_codec("verify", stream)),
            self._time("`decode --frames=0:1`, the same", one),
        ]

    def first_command(self) -> list[Figure]:
        cloud = generated(self.folder, WARM_UP_POINTS)
        command = "encode", *cloud.frames, "--force", f"--output={self.folder / 'first.hpc'}"
        environment = {"HYBRIDINR_CACHE": str(self.folder / "cache")}
        cold, warm = (time_codec(*command, environment=environment) for _ in range(2))
        extra = Cost(cold.seconds - warm.seconds, cold.cpu_seconds - warm.cpu_seconds)
        return [self._time("The first `encode`, with an empty cache, takes more by", extra)]

    def growth(self) -> list[Figure]:
        points, frame_points, results = self.points // 100, self.points // 500, []
        warm_encoder("default")
        for what, sizes in {
            f"{10 * points:,} points ÷ {points:,}": [(points, 1), (10 * points, 1)],
            f"100 frames of {frame_points:,} points ÷ 10": [(frame_points, 10), (frame_points, 100)],
        }.items():
            small, large = (
                self._round_trip(generated(self.folder, *size), self.folder / "s.hpc") for size in sizes
            )
            for step, less, more in zip(("encode", "decode"), small, large, strict=True):
                ratio = more.time(self.busy) / less.time(self.busy)
                results.append(Figure(f"`{step}`, {what}", ratio, f"× the {'CPU ' * self.busy}time"))
        return results

    def large_cloud(self) -> list[Figure]:
        cloud = generated(self.folder, self.points)
        costs = self._round_trip(cloud, self.folder / "large.hpc", f"--time-budget={OVERFIT_SECONDS}")
        return [
            Figure(
                f"Peak memory of `{step}`, one cloud of {self.points:,} points", cost.peak_bytes / 1e9, "GB"
            )
            for step, cost in zip(("encode", "decode"), costs, strict=True)
        ]

    def sorted_points(self) -> list[Figure]:
        cells, results = hills(self.points // 100), []
        stream, back = self.folder / "sorted.hpc", self.folder / "back.ply"
        for order, rows in {"lexicographic": cells, "Morton": cells[morton_order(cells)]}.items():
            path, sizes = write_ply(self.folder / "sorted.ply", rows), []
            for geometry_only in True, False:
                sizes.append(
                    api.encode(path, stream, force=True, preset="fast", geometry_only=geometry_only).bytes
                )
            api.decode(stream, back, force=True)
            check_file(path, back)
            what = f"A whole file of voxels in {order} order ÷ `--geometry-only`"
            results.append(Figure(what, sizes[1] / sizes[0], "× the bytes"))
        return results

    def _round_trip(self, frames: FrameSet, stream: Path, *options: str) -> tuple[Cost, Cost]:
        return encode_set(frames, stream, *options), decode_set(frames, stream)

    def _time(self, what: str, cost: Cost) -> Figure:
        return Figure(what, cost.time(self.busy), "CPU s" if self.busy else "s")


CHECKS: dict[str, Callable[[Checks], list[Figure]]] = {
    "commands": Checks.commands,
    "tiny-frames": Checks.tiny_frames,
    "first-command": Checks.first_command,
    "growth": Checks.growth,
    "large-cloud": Checks.large_cloud,
    "sorted": Checks.sorted_points,
}


def measure(name: str, points: int, busy: bool) -> list[Figure]:
    with scratch() as folder:
        return CHECKS[name](Checks(folder, points, busy))


def tables(runs: Sequence[Run[list[Figure]]]) -> dict[str, str]:
    figures = (item for _, row in newest(runs) for item in row)
    rows = ([f.what, figure(f.value, 3 if f.value < 2 else 1), f.unit] for f in figures)
    return {"limits": table(["what", "measured", "unit"], rows)}
