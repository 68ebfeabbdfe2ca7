"""Draw augmented clouds from a folder, each decided by its seed alone."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator

from hybridinr_jax.errors import CodecError
from hybridinr_jax.pretraining.data import recipes
from hybridinr_jax.pretraining.data.chance import pick
from hybridinr_jax.pretraining.data.sources import split, survey
from hybridinr_jax.pretraining.data.voxels import distinct_cells
from hybridinr_jax.signals.occupancy.octree import Octree, build

MAX_POINTS = 250_000  # more than any one sweep of a spinning LiDAR, which must stay whole
MIN_POINTS = 10_000
ATTEMPTS = 5

MIXES: dict[str, dict[Callable[[Generator, recipes.Stock], np.ndarray], float]] = {
    "dense": {
        recipes.captured_body: 0.6,
        recipes.noisy_surface: 0.09,
        recipes.merged_views: 0.12,
        recipes.fused_surface: 0.08,
        recipes.coarsened_scan: 0.11,
    },
    "sparse": {recipes.real_scan: 0.72, recipes.simulated_lidar: 0.22, recipes.surface_samples: 0.06},
}


class Corpus:
    """The meshes and scans below a folder, or generated shapes without one. Threads may share it."""

    def __init__(self, folder: Path | None) -> None:
        sources, self.skipped = ([], []) if folder is None else survey(Path(folder))
        self.training, self.validation = (
            recipes.Stock([s for s in side if s.faces], [s for s in side if not s.faces])
            for side in split(sources)
        )

    def __str__(self) -> str:
        training, validation = (
            f"{len(stock.meshes)} meshes and {len(stock.scans)} scans"
            for stock in (self.training, self.validation)
        )
        return f"{training} for training, {validation} for validation, {len(self.skipped)} files skipped"

    def part(self, kind: str, seed: int, validation: bool = False) -> Octree:
        return build(self.cloud(kind, seed, validation))

    def cloud(self, kind: str, seed: int, validation: bool = False) -> np.ndarray:
        """One "dense" or "sparse" cloud of distinct cells, uint32[N, 3]."""
        if kind not in MIXES:
            raise CodecError(f"there is no kind of cloud named {kind!r}; choose {' or '.join(MIXES)}")
        rng = np.random.default_rng([seed, validation, list(MIXES).index(kind)])
        stock, mix = self.validation if validation else self.training, MIXES[kind]
        cells = np.zeros((1, 3), np.int64)
        for _ in range(ATTEMPTS):  # a simulated scanner may see next to nothing
            drawn = distinct_cells(pick(rng, list(mix), list(mix.values()))(rng, stock), 1.0)
            cells = max(cells, drawn, key=len)
            if len(cells) >= MIN_POINTS:
                break
        if len(cells) > MAX_POINTS:
            x, y, z = np.abs(cells - cells[rng.integers(len(cells))]).T
            reach, kept = np.maximum(np.maximum(x, y), z), rng.integers(MAX_POINTS // 2, MAX_POINTS)
            cells = cells[reach <= np.partition(reach, kept)[kept]]
        return (cells - [column.min() for column in cells.T] + rng.integers(0, 64, 3)).astype(np.uint32)
