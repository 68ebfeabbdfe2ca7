"""Find meshes and scans in a folder, weigh them, and hold some out for validation."""

import re
import zlib
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hybridinr_jax.errors import CodecError
from hybridinr_jax.pretraining.data.meshes import Mesh

SUFFIXES = (".obj", ".off", ".glb", ".ply")
VALIDATION_SHARE = 0.08
MIN_SCAN_POINTS = 100
SCAN_SPAN = 2**16  # cells across a scan that does not come on an integer grid
DETAILED_FACES = 50_000


@dataclass(frozen=True)
class Source:
    path: Path
    group: str  # a collection or a kind of scanner: the name before "__", or else the top folder
    family: str  # files that may show the same thing: one folder, one group, one first word
    faces: int  # none in a scan
    likeness: float  # how much a mesh resembles a captured body
    terrain: bool  # most scans of its group are much wider than high, so z is up


@lru_cache(maxsize=512)
def load(path: Path) -> Mesh:
    """A mesh of unit area, or a scan (no faces) in cells of its own grid."""
    scene = trimesh.load_scene(path, process=False, skip_materials=True)
    parts: list[Any] = scene.dump()
    surfaces = [part for part in parts if len(getattr(part, "faces", ()))]
    vertices = np.concatenate([part.vertices for part in surfaces or parts])
    if not surfaces:
        points = vertices[np.isfinite(vertices).all(axis=1)]
        points -= points.min(axis=0)
        if len(points) < MIN_SCAN_POINTS or not points.any():
            raise ValueError("too few points")
        if (points % 1).any() or points.max() >= 2**24:
            points = np.round(points * (SCAN_SPAN / points.max()))
        return Mesh(points.astype(np.float32), np.empty((0, 3), np.int32))
    starts = np.cumsum([0] + [len(part.vertices) for part in surfaces])
    faces = np.concatenate([part.faces + start for part, start in zip(surfaces, starts, strict=False)])
    vertices = vertices - vertices.mean(axis=0)
    area = float(Mesh(vertices, faces).areas.sum())
    if not 0 < area < np.inf:
        raise ValueError("no surface")
    return Mesh((vertices / np.sqrt(area)).astype(np.float32), faces.astype(np.int32))


def survey(folder: Path) -> tuple[list[Source], list[Path]]:
    """The usable files below a folder, and those that are skipped."""
    if not folder.is_dir():
        raise CodecError(f"{folder} is not a folder; name one that holds meshes or scans")
    sources, skipped = [], []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        try:
            shape = load(path) if path.suffix.lower() in SUFFIXES else None
        except Exception:  # trimesh's parsers fail in many ways, and one bad file must not end a long run
            shape = None
        if shape is None:
            skipped.append(path)
        else:
            sources.append(_describe(path, path.relative_to(folder), shape))
    if not sources:
        raise CodecError(f"{folder} holds no readable OBJ, OFF, GLB or PLY file ({len(skipped)} skipped)")
    votes: dict[str, int] = defaultdict(int)
    for source in sources:
        votes[source.group] += 1 if source.terrain else -1
    return [replace(source, terrain=votes[source.group] > 0) for source in sources], skipped


def split(sources: list[Source]) -> tuple[list[Source], list[Source]]:
    """Training and validation sources. Each group gives up whole families, as far as they fit its share."""
    groups: dict[str, dict[str, list[Source]]] = defaultdict(lambda: defaultdict(list))
    for source in sources:
        groups[source.group][source.family].append(source)
    held: set[Source] = set()
    for families in groups.values():
        room = round(VALIDATION_SHARE * sum(map(len, families.values())))
        for name in sorted(families, key=lambda name: zlib.crc32(ascii(name).encode())):
            if len(families[name]) <= room:
                room -= len(families[name])
                held.update(families[name])
    return [s for s in sources if s not in held], [s for s in sources if s in held]


def _describe(path: Path, relative: Path, shape: Mesh) -> Source:
    prefix, _, name = path.stem.rpartition("__")
    group = prefix or "/".join(relative.parts[:-1][:1])
    word = re.search(r"[^\W\d_]{3,}", name)
    family = f"{relative.parent.as_posix()}/{word[0].lower() if word else ''}"
    spread = shape.vertices[::7].std(axis=0)
    terrain = bool(spread[2] < 0.4 * spread[:2].max())
    return Source(path, group, family, len(shape.faces), _likeness(shape), terrain)


def _likeness(mesh: Mesh) -> float:
    """Detailed, tall meshes in one piece count most."""
    if not len(mesh.faces):
        return 0.0
    sides = (mesh.faces[:, :2].ravel(), mesh.faces[:, 1:].ravel())
    _, pieces = connected_components(coo_array((np.ones(len(sides[0])), sides), (len(mesh.vertices),) * 2))
    extent = np.sort(np.ptp(mesh.vertices, axis=0))
    tall = 3 if extent[2] > 2 * extent[1] else 1
    whole = max(np.bincount(pieces).max() / len(pieces), 0.25)
    return float(min(len(mesh.faces) / DETAILED_FACES, 1) * tall * whole)
