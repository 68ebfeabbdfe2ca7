"""The cross-entropy of a float network. No stream is written, so its figures are estimates."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.fitting import samples, tasks
from hybridinr_jax.fitting.loop import mean_bits
from hybridinr_jax.fitting.overfit import overfit
from hybridinr_jax.kernels.program import WEIGHT_ONE, as_floats
from hybridinr_jax.models.hybrid import Hybrid, inputs_of, with_weights
from hybridinr_jax.pretraining import runs
from hybridinr_jax.signals import enhancement
from hybridinr_jax.signals.model import Model
from hybridinr_jax.signals.occupancy.octree import Octree, count_nodes

BATCH, MAX_BATCHES = 4096, 512


def estimate(octrees: Sequence[Octree], config: ConfigDict, source: Path | Model) -> float:
    """The bits of one GoPC with its enhancement, under a run's float weights or a model's rounded ones."""
    if isinstance(source, Model):
        architecture, tensors = source.architecture, source.program.tensors
    else:
        architecture, floats = runs.load_floats(source)
        tensors = {name: WEIGHT_ONE * tensor for name, tensor in floats.items()}
    layout, nodes = ConfigDict(architecture), count_nodes(octrees)
    inputs, rng = inputs_of(layout), np.random.default_rng([config.seed, 3])
    count = min(MAX_BATCHES, ceil(nodes / BATCH))
    batches = samples.draw(
        octrees, inputs, layout.schedule, count, nodes // count if count < MAX_BATCHES else BATCH, rng
    )

    @jax.jit
    def bits(weights: dict, batches: samples.Sample) -> jax.Array:
        network = with_weights(Hybrid(layout, rngs=nnx.Rngs(0)), weights)
        return jax.lax.map(lambda batch: mean_bits(network, inputs, batch, rounding=False), batches).mean()

    plain = nodes * float(bits(as_floats(tensors), batches))
    if not tasks.steps_for(octrees, config.overfit):
        return plain
    (changes,) = overfit(
        architecture, tensors, [tasks.task_for(octrees, inputs, layout.schedule, config)], config.overfit
    )
    enhanced = tensors | {name: change.added_to(tensors[name]) for name, change in changes.items()}
    return min(
        plain, nodes * float(bits(as_floats(enhanced), batches)) + 8 * len(enhancement.encode(changes))
    )
