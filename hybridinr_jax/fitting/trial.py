"""Measure what a program would spend on a GoPC, by really coding a sample of its nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from hybridinr_jax.fitting import samples
from hybridinr_jax.fitting.tasks import some_of
from hybridinr_jax.kernels import cpu
from hybridinr_jax.kernels.coder import Coder
from hybridinr_jax.kernels.program import Program, padded
from hybridinr_jax.signals.model import Model
from hybridinr_jax.signals.occupancy.octree import Octree, count_nodes

BATCH, BATCHES = 1024, 32
WALKED_NODES = 1 << 20


@dataclass(frozen=True, eq=False)
class Trial:
    batches: samples.Sample
    tiles: int  # that they were drawn from

    @staticmethod
    def of(gopc: Sequence[Octree], model: Model, seed: int) -> "Trial":
        """The same nodes for every model, drawn independently of those that are overfitted on."""
        rng = np.random.default_rng([seed, 1])
        octrees = some_of(gopc, WALKED_NODES, rng.random())
        nodes = count_nodes(octrees)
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
