"""Sets of frames to measure on, and a check of decoded points that shares no code with the codec."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import plyfile

from hybridinr_jax.errors import CodecError


@dataclass(frozen=True)
class FrameSet:
    name: str
    frames: tuple[Path, ...]

    @property
    def points(self) -> int:
        return sum(_expected(frame)[0] for frame in self.frames)

    def first(self, count: int | None) -> "FrameSet":
        return FrameSet(self.name, self.frames[:count])

    def check_folder(self, folder: Path) -> None:
        """Raise unless the folder holds each frame's points under the frame's name."""
        for frame in self.frames:
            check(frame, read_points(folder / frame.name))


def find_sets(data: Path, names: Sequence[str] = (), frames: int | None = None) -> list[FrameSet]:
    """Each folder of PLY files directly below `data` is a set, and so is `data` itself."""
    if not data.is_dir():
        raise CodecError(f"{data} is not a folder; give --data a folder of PLY frames, or of such folders")
    found = {}
    for folder in [data.resolve(), *sorted(path for path in data.iterdir() if path.is_dir())]:
        paths = [path.resolve() for path in folder.iterdir() if path.suffix.lower() == ".ply"]
        if paths:
            ordered = sorted(paths, key=lambda path: (len(path.name), path.name))
            found[folder.name] = FrameSet(folder.name, tuple(ordered[:frames]))
    if not found:
        raise CodecError(f"{data} holds no PLY frames; give --data a folder of them, or of such folders")
    if unknown := [name for name in names if name not in found]:
        raise CodecError(f"{data} has no set named {unknown[0]}; choose among {', '.join(found)}")
    return [found[name] for name in names or found]


def read_points(path: Path) -> np.ndarray:
    try:
        vertices = plyfile.PlyData.read(path)["vertex"]
        return np.stack([vertices[axis] for axis in "xyz"], axis=1)
    except (OSError, KeyError, ValueError, plyfile.PlyParseError) as error:
        raise CodecError(f"{path} cannot be read as PLY points: {error}") from error


def write_points(path: Path, points: np.ndarray) -> None:
    vertices = np.rec.fromarrays(list(points.T), names="x,y,z")
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")]).write(path)


def check(frame: Path, decoded: np.ndarray) -> None:
    """Raise unless `decoded` [N, 3] has exactly the frame's distinct finite positions, in any order."""
    if _fingerprint(decoded) != _expected(frame):
        raise CodecError(f"the decoded points differ from {frame}")


@cache
def _expected(frame: Path) -> tuple[int, bytes]:
    return _fingerprint(read_points(frame))


def _fingerprint(points: np.ndarray) -> tuple[int, bytes]:
    """The number of distinct points and a hash of them. Sorting row hashes is far quicker than sorting rows."""
    keys, finite = np.zeros(len(points), np.uint64), np.ones(len(points), bool)
    for column in points.T:
        finite &= np.isfinite(column)
        keys ^= (column.astype(np.float64) + 0.0).view(np.uint64)
        for odd in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
            keys = (keys ^ keys >> 33) * np.uint64(odd)
    keys = np.sort(keys[finite])
    distinct = np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))
    return len(distinct), hashlib.sha256(distinct.data).digest()
