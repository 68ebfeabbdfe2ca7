"""Measure what a program would spend on a GoPC, by really coding a sample of its nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from hybridinr_jax.geometry.model import Model
from hybridinr_jax.geometry.octree import Octree
from hybridinr_jax.kernels import cpu
from hybridinr_jax.kernels.coder import Coder
from hybridinr_jax.kernels.program import Program, padded
from hybridinr_jax.training import samples
from hybridinr_jax.training.tasks import some_of

BATCH, BATCHES = 1024, 32


@dataclass(frozen=True, eq=False)
class Trial:
    batches: samples.Sample
    tiles: int  # that they were drawn from

    @staticmethod
    def for_choosing(gopc: Sequence[Octree], model: Model, seed: int) -> "Trial":
        """The same nodes for every model, from few tiles."""
        return Trial._of(some_of(gopc, 1 << 19), model, np.random.default_rng([seed, 1]))

    @staticmethod
    def for_checking(gopc: Sequence[Octree], model: Model, seed: int) -> "Trial":
        """Nodes drawn independently of those that were overfitted on."""
        rng = np.random.default_rng([seed, 2])
        return Trial._of(some_of(gopc, 1 << 21, rng.random()), model, rng)

    @staticmethod
    def _of(octrees: Sequence[Octree], model: Model, rng: np.random.Generator) -> "Trial":
        nodes = sum(octree.nodes for octree in octrees)
        count, size = min(BATCHES, ceil(nodes / BATCH)), min(BATCH, padded(nodes))
        draw = samples.sampler(model.schedule)
        return Trial(draw(octrees, model.program.inputs, model.schedule, count, size, rng), len(octrees))

    def bits(self, program: Program) -> np.ndarray:
        """The mean bits of a node in each batch."""
        backend, (contexts, codes, _, maps) = cpu.Backend(program), self.batches
        bits = []
        for index, own in enumerate(codes):
            coder, neighbours = Coder(), None if maps is None else maps[index].astype(np.uint32)
            backend.code(np.ascontiguousarray(contexts[index].T), neighbours, own.copy(), coder)
            bits.append(8 * len(coder.finish()) / len(own))
        return np.array(bits)
