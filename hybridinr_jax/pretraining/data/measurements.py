"""Draw values to pretrain on from a folder of coloured clouds, textured meshes and scans."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing.frame import pack
from hybridinr_jax.packing.offers import colour_columns
from hybridinr_jax.packing.rows import to_columns
from hybridinr_jax.packing.types import Effort, Mode
from hybridinr_jax.pretraining.data.chance import pick
from hybridinr_jax.pretraining.data.colours import Coloured, Textured
from hybridinr_jax.pretraining.data.sources import VALIDATION_SHARE
from hybridinr_jax.signals.values.table import Search, Values

KINDS = "colour", "values"
MESHES = (".obj", ".glb")
FEWEST_POINTS, ROWS = 1000, 30_000
DUAL_SHARE = 0.15  # of rasters, which are given second returns
VOXELISED_WEIGHT = 6  # A capture that came as voxels is the real thing; the others imitate it.
SEARCH_SHARES = {Search.VOXELS: 0.03, Search.RASTER: 0.42, Search.NEAREST: 0.2, Search.CHAIN: 0.35}


@dataclass(frozen=True, eq=False)
class Measured:
    """Some columns of a file, as the encoder would hand them to the networks."""

    values: Values

    def patch(self, rng: Generator) -> Values:
        start = rng.integers(max(self.values.nodes - ROWS, 0) + 1)
        columns, cells, guides = (array[:, start : start + ROWS] for array in self.values.arrays)
        search = self.values.surroundings.search
        if search == Search.CHAIN:  # The scanner may fly any way.
            mirrored = rng.random((len(columns), 1)) < 0.5
            columns = np.where(mirrored, columns.max(axis=1, keepdims=True) - columns, columns)
        if search == Search.RASTER and not self.values.surroundings.chained and rng.random() < DUAL_SHARE:
            columns, cells, guides = _with_second_returns(rng, columns, cells, guides)
        return Values(replace(self.values.surroundings, cells=cells, guides=guides), columns)


def _with_second_returns(rng: Generator, *arrays: np.ndarray) -> list[np.ndarray]:
    """As a scanner reports two returns a shot: mostly the first again, and at an edge a neighbour's."""
    count = arrays[0].shape[1] // 2
    shots = np.arange(count)
    seconds = np.where(
        rng.random(count) < rng.uniform(0.01, 0.1), (shots + rng.integers(1, 4, count)) % count, shots
    )
    columns, cells, guides = (
        np.hstack([array[:, shots], array[:, own]])
        for array, own in zip(arrays, (seconds, shots, seconds), strict=True)
    )
    cells[0, count:] += 1
    return [columns, cells, guides]


Source = Textured | Coloured | Measured


class Measurements:
    """The files below a folder, or generated shapes without one. "colour" is voxels' colours alone."""

    def __init__(self, folder: Path | None, kind: str) -> None:
        if folder and not folder.is_dir():
            raise CodecError(f"{folder} is not a folder; name one that holds clouds or textured meshes")
        paths = sorted(path for path in folder.rglob("*") if path.is_file()) if folder else []
        found = [own for path in paths if (own := _sources(path, kind))]
        if folder and not found:
            raise CodecError(f"{folder} holds no cloud or textured mesh with {kind} to learn from")
        self.skipped = len(paths) - len(found)
        found = found or [[Textured.generated(np.random.default_rng(seed))] for seed in range(4)]
        ranks = np.argsort([zlib.crc32(b"%d" % number) for number in range(len(found))])
        held = round(VALIDATION_SHARE * len(found))
        self.training, self.validation = [found[i] for i in ranks[held:]], [found[i] for i in ranks[:held]]

    def __str__(self) -> str:
        counts = f"{len(self.training)} files for training, {len(self.validation)} for validation"
        return f"{counts}, {self.skipped} skipped"

    def part(self, kind: str, seed: int, validation: bool = False) -> Values:
        rng = np.random.default_rng([seed, validation])
        sources = [source for own in (validation and self.validation) or self.training for source in own]
        return pick(rng, sources, _weights(sources)).patch(rng)


def _weights(sources: Sequence[Source]) -> list[float]:
    """Each search gets its share. Within it, a file counts for more the more it has to teach."""
    searches, sizes = [], []
    for source in sources:
        measured = isinstance(source, Measured)
        searches.append(source.values.surroundings.search if measured else Search.VOXELS)  # type: ignore[union-attr]
        if isinstance(source, Measured):
            sizes.append(source.values.nodes**0.5)
        else:
            sizes.append(VOXELISED_WEIGHT if isinstance(source, Coloured) and source.voxelised else 1)
    totals = np.bincount(searches, sizes)
    return [
        SEARCH_SHARES[search] * size / totals[search] for search, size in zip(searches, sizes, strict=True)
    ]


def _sources(path: Path, kind: str) -> list[Source]:
    try:
        if path.suffix.lower() in MESHES:
            return [Textured.load(path)]
        cloud = files.read(path)
    except Exception:  # trimesh's parsers fail in many ways, and one bad file must not end a long run
        return []
    if len(cloud) < FEWEST_POINTS:
        return []
    sources: list[Source] = [*_coloured(files.plain(cloud))]

    def note(values: Values, *_: object) -> float:
        sources.extend([Measured(values)] * (values.nodes > len(cloud) // 4))  # not a trial on a few rows
        return 0

    if kind == "values":  # every group that an encoder would try
        pack(cloud, Mode(), effort=Effort(network_bytes=note))
    return sources


def _coloured(cloud: Cloud) -> list[Coloured]:
    names, columns = zip(*to_columns(cloud), strict=True)
    if not (found := colour_columns(names)):
        return []
    green, red, blue = (columns[number] for number in found)
    colours = np.stack([red, green, blue], axis=1)
    if not np.ptp(colours, axis=0).all():
        return []
    top = 1 if colours.max() <= 1 else 255 if colours.max() <= 255 else 65535
    return [Coloured.of(cloud.positions.astype(float), (colours * (255 / top)).astype(np.float32))]
