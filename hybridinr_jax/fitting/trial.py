"""Measure what a program would spend on a GoPC, by really coding a sample of its nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from hybridinr_jax.fitting.signals import signal_of
from hybridinr_jax.fitting.tasks import count_nodes, some_of
from hybridinr_jax.kernels.program import Program, padded
from hybridinr_jax.signals.codecs import Part
from hybridinr_jax.signals.model import Model

BATCH, BATCHES = 1024, 32
WALKED_NODES = 1 << 20


@dataclass(frozen=True, eq=False)
class Trial:
    bits: Callable[[Program], np.ndarray]  # the mean bits of a node in each batch
    tiles: int  # that the batches were drawn from

    @staticmethod
    def of(gopc: Sequence[Part], model: Model, seed: int) -> "Trial":
        """The same nodes for every model, drawn independently of those that are overfitted on."""
        rng = np.random.default_rng([seed, 1])
        parts = some_of(gopc, WALKED_NODES, rng.random())
        nodes = count_nodes(parts)
        count, size = min(BATCHES, ceil(nodes / BATCH)), min(BATCH, padded(nodes))
        return Trial(signal_of(model.schedule).trial(parts, model, count, size, rng), len(parts))
