"""Sets of frames to measure on: found in a folder, put on a grid that every codec reads, or generated."""

import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import plyfile

from hybridinr_jax import files
from hybridinr_jax.bench.checks import check_points, row_keys
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud, Doubtful, NotACloud

MAX_GRID_BITS = 21  # G-PCC's Morton codes have 64 bits
DEFAULT_BITS = 12  # for a cloud with no grid of its own; MPEG's static objects mostly have as many


@dataclass(frozen=True)
class FrameSet:
    name: str
    frames: tuple[Path, ...]
    counts: tuple[int, ...]  # the points of each frame
    grid: str = ""  # how the frames were voxelised here, if they were
    kind: str = ""  # of whole files, such as "survey tiles"

    @property
    def suffix(self) -> str:
        return self.frames[0].suffix.lower()

    @property
    def points(self) -> int:
        return sum(self.counts)

    def first(self, count: int | None) -> "FrameSet":
        return replace(self, frames=self.frames[:count], counts=self.counts[:count])

    def output_in(self, folder: Path) -> Path:
        """Where to decode the set's stream, for each frame to land in `folder` under its own name."""
        return folder / self.frames[0].name if len(self.frames) == 1 else folder

    def check(self, folder: Path, same: Callable[[Path, Path], None] = check_points) -> None:
        for frame in self.frames:
            same(frame, folder / frame.name)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hybridinr-bench-") as folder:
        yield Path(folder)


def find_sets(data: Path, names: Sequence[str] = (), frames: int | None = None) -> list[FrameSet]:
    """The clouds at or below `data`. Files of one folder whose names differ only in digits are one set."""
    data.stat()
    root = data.resolve() if data.is_dir() else data.resolve().parent
    groups = defaultdict(list)
    for path in sorted(root.rglob("*") if data.is_dir() else [data.resolve()], key=_natural):
        if path.is_file() and files.holds_points(path) and not path.name.startswith("."):
            groups[path.parent, re.sub(r"\d+", "0", path.stem), path.suffix].append(path)
    in_folder, found = Counter(folder for folder, _, _ in groups), {}
    for (folder, _, _), paths in groups.items():
        own_folder = data.is_dir() and (len(groups) if folder == root else in_folder[folder]) == 1
        named = folder if own_folder else paths[0]
        found[root.name if named == root else named.relative_to(root).as_posix()] = paths
    if unknown := [name for name in names if name not in found]:
        raise CodecError(f"{data} has no set named {unknown[0]}; choose among {', '.join(found)}")
    sets = []
    for name in names or found:
        cut = f"[:{frames}]" if frames and frames < len(found[name]) else ""
        if counts := {path: count for path in found[name][:frames] if (count := _count(path))}:
            sets.append(FrameSet(name + cut, tuple(counts), tuple(counts.values())))
    if not sets:
        raise CodecError(f"{data} holds no point cloud; give --data a folder of them, or of such folders")
    return sets


def _natural(path: Path) -> list[object]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _count(path: Path) -> int:
    try:
        with suppress(NotACloud, Doubtful):
            return len(files.read(path))
    except CodecError as error:
        raise CodecError(f"{path}: {error}") from error
    return 0


def voxelised(source: FrameSet, step: float | None, folder: Path) -> FrameSet:
    """The set as G-PCC reads it: binary PLY of distinct whole numbers from 0. Copies go below `folder`."""
    if step is None and all(map(_is_voxelised, source.frames)):
        return source
    surveys = [_survey(frame, files.read(frame)) for frame in source.frames]
    low, high = np.min([s[0] for s in surveys], axis=0), np.max([s[1] for s in surveys], axis=0)
    own_steps = {own for _, _, own in surveys}
    own = own_steps.pop() if len(own_steps) == 1 else None
    if step is not None:
        steps, grid = np.full(3, step), f"step {step:g}"
    elif own and ((high - low) / own).max() < 2**MAX_GRID_BITS - 1:
        steps, grid = np.array(own), f"its own, step {own[0]:g}"
    else:
        steps = np.full(3, (high - low).max() / (2**DEFAULT_BITS - 1) or 1)
        grid = f"{DEFAULT_BITS} bits, step {steps[0]:.3g}"
    if ((high - low) / steps).max() >= 2**MAX_GRID_BITS - 1:
        raise CodecError(f"{source.name} spans more than {MAX_GRID_BITS} bits; give a larger --step")
    folder, counts = Path(tempfile.mkdtemp(dir=folder)), {}
    for frame in source.frames:
        cells = np.rint((_finite(files.plain(files.read(frame))) - low) / steps).astype(np.int64)
        shifts = MAX_GRID_BITS * np.arange(3)
        cells = (np.unique((cells << shifts).sum(axis=1))[:, None] >> shifts) & (2**MAX_GRID_BITS - 1)
        counts[write_ply(folder / f"{frame.stem}.ply", cells)] = len(cells)
    return FrameSet(source.name, tuple(counts), tuple(counts.values()), grid)


def on_unit_grid(positions: np.ndarray) -> bool:
    whole = np.array_equal(positions, np.rint(positions))
    return whole and positions.min() >= 0 and positions.max() < 2**MAX_GRID_BITS


def _is_voxelised(frame: Path) -> bool:
    cloud = files.read(frame)
    with frame.open("rb") as file:
        binary = file.read(64).startswith(b"ply\nformat binary_little_endian")
    if not binary or cloud.positions.dtype != np.float32 or set(files.extras(cloud)) - {"comments"}:
        return False
    return on_unit_grid(cloud.positions) and bool(np.diff(row_keys(cloud.positions.T)).all())


def _finite(cloud: Cloud) -> np.ndarray:
    return cloud.positions[np.isfinite(cloud.positions).all(axis=1)].astype(np.float64)


def _survey(frame: Path, cloud: Cloud) -> tuple[np.ndarray, np.ndarray, tuple[float, ...] | None]:
    """The lowest and highest coordinates, and the steps of the file's own grid if it has one."""
    if not len(points := _finite(files.plain(cloud))):
        raise CodecError(f"{frame} has no finite point; leave it out")
    gridded = np.array_equal(stored := _finite(cloud), np.rint(stored))
    return points.min(axis=0), points.max(axis=0), cloud.scale if gridded else None


def write_ply(path: Path, cells: np.ndarray, attributes: Mapping[str, np.ndarray] | None = None) -> Path:
    columns = dict(zip("xyz", cells.astype(np.float32, copy=False).T, strict=True)) | dict(attributes or {})
    vertices = np.rec.fromarrays(list(columns.values()), [(n, c.dtype) for n, c in columns.items()])
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")]).write(path)
    return path


def hills(points: int, seed: int = 0, spacing: int = 1) -> np.ndarray:
    """That many distinct cells of a rolling surface, float32 [points, 3] in lexicographic order."""
    side, rng = int(np.ceil(points**0.5)), np.random.default_rng(seed)
    x, y = np.divmod(np.arange(points, dtype=np.int32), np.int32(side))
    waves = [20 + 20 * np.sin(np.arange(side, dtype=np.float32) / rng.uniform(25, 60)) for _ in "xy"]
    height = waves[0][x] * waves[1][y] / 40 + rng.random(points, np.float32) / 3
    return np.stack([x * spacing, y * spacing, np.rint(height * spacing)], axis=1, dtype=np.float32)


def generated(folder: Path, points: int, frames: int = 1, spacing: int = 1) -> FrameSet:
    folder = Path(tempfile.mkdtemp(dir=folder))
    paths = (write_ply(folder / f"{seed}.ply", hills(points, seed, spacing)) for seed in range(frames))
    return FrameSet("hills", tuple(paths), (points,) * frames)
