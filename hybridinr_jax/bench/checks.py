"""Whether a decode gave back its input. A size or a time counts only if it did."""

import filecmp
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import plyfile
import xxhash

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError

COLOURS = ("red", "green", "blue")
_passed: set[tuple[Path, bytes]] = set()  # frames, each with the hash of a file that held its points


def row_keys(columns: Iterable[np.ndarray]) -> np.ndarray:
    """A sorted 64-bit hash of the bits of each row. These sort far quicker than the rows do."""
    keys = np.zeros(1, np.uint64)
    for column in columns:
        keys = keys ^ column.view(f"u{column.itemsize}")
        for odd in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
            keys ^= keys >> 33
            keys *= np.uint64(odd)
    keys.sort()
    return keys


def check_points(frame: Path, decoded: Path) -> None:
    """Two binary PLY files hold the same positions and colours in any order, by an independent reader."""
    if not decoded.is_file():
        raise CodecError(f"the decode gave no {decoded.name}")
    seen = frame, xxhash.xxh3_128_digest(decoded.read_bytes())
    if seen not in _passed:
        require(_fingerprint(decoded) == _expected(frame), frame)
        _passed.add(seen)


def check_file(original: Path, decoded: Path, any_order: bool = False) -> None:
    """A file is back byte for byte or, where that is not promised, with every value of every point."""
    if filecmp.cmp(original, decoded, shallow=False):
        return
    clouds = [files.read(path) for path in (original, decoded)]
    require(any_order or not files.is_identical(clouds[0]), original)
    keys = []
    for cloud in map(files.plain, clouds):
        order = [] if any_order else [np.arange(len(cloud))]
        keys.append(row_keys([*cloud.positions.T, *cloud.attributes.values(), *order]))
    require(np.array_equal(keys[0], keys[1]), original)


def check_geometry(original: Path, decoded: Path) -> None:
    """Two files of any format have the same set of finite positions."""
    keys = []
    for path in original, decoded:
        positions = files.plain(files.read(path)).positions
        keys.append(np.unique(row_keys((positions[np.isfinite(positions).all(axis=1)] + 0).T)))
    require(np.array_equal(keys[0], keys[1]), original)


def require(same: object, original: Path) -> None:
    if not same:
        raise CodecError(f"the decoded points differ from {original.name}")


def _fingerprint(path: Path) -> bytes:
    vertices = plyfile.PlyData.read(path)["vertex"].data
    names = [name for name in (*"xyz", *COLOURS) if name in vertices.dtype.names]
    return xxhash.xxh3_128_digest(row_keys(np.add(vertices[name], 0, dtype=float) for name in names).data)


_expected = cache(_fingerprint)
