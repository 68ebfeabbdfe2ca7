"""Compile overfitting for a GPU that is not there."""

import jax
import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax.fitting import devices
from hybridinr_jax.fitting.objective import Objective
from hybridinr_jax.fitting.overfit import STEPS_PER_CALL
from hybridinr_jax.fitting.signals import signal_of
from hybridinr_jax.kernels.absent import Compiler
from hybridinr_jax.kernels.program import as_floats
from hybridinr_jax.signals.codecs import Part
from hybridinr_jax.signals.model import Model


def compile_overfitting(
    compiler: Compiler, model: Model, settings: ConfigDict, part: Part, gopcs: int
) -> None:
    """The calls that `overfit` makes for this many GoPCs. `part` only shows what their batches look like."""
    objective = Objective(model.architecture, settings.optimiser, settings.smc)
    frozen, rng = as_floats(model.program.tensors), np.random.default_rng(0)
    batch = signal_of(model.schedule).draw(
        [part], model.program.inputs, model.schedule, 1, settings.batch, rng
    )
    rates = np.zeros((gopcs, STEPS_PER_CALL), np.float32)
    batches = jax.tree.map(lambda own: np.broadcast_to(own, rates.shape + own.shape[1:]), tuple(batch))
    with compiler.assumed():
        start, advance = devices.jit(objective.start), devices.jit(objective.advance)
    state = compiler.compile(start, frozen, rates[:, 0])
    compiler.compile(advance, frozen, state, rates[:, 0], batches, rates)
