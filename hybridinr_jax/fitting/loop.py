"""The one training loop, for pretraining and overfitting, and for every family."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax

from hybridinr_jax.kernels.program import Input
from hybridinr_jax.models.float_ops import FloatOps
from hybridinr_jax.models.hybrid import Hybrid
from hybridinr_jax.models.sample import Sample


class State(NamedTuple):
    parameters: Any
    optimiser: optax.OptState


def mean_bits(network: Hybrid, inputs: tuple[Input, ...], batch: Sample, rounding: bool = True) -> jax.Array:
    """The mean bits of a node of the batch."""
    ops = FloatOps(batch, inputs, rounding)
    return ops.cost(network(ops)) @ batch.weights / (batch.weights.sum() + 1e-9)


def descend(
    loss: Callable[[Any, Any], jax.Array],
    optimiser: optax.GradientTransformation,
    project: Callable[[Any], Any],
    state: State,
    batches: Any,
    rates: jax.Array,
) -> tuple[State, jax.Array]:
    """Take a step for each batch and rate, and `project` it into bounds. Return the state and the losses."""

    def step(state: State, data: tuple[Any, jax.Array]) -> tuple[State, jax.Array]:
        batch, rate = data
        value, gradients = jax.value_and_grad(loss)(state.parameters, batch)
        updates, moments = optimiser.update(gradients, state.optimiser, state.parameters)
        return State(
            project(jax.tree.map(lambda p, u: p - rate * u, state.parameters, updates)), moments
        ), value

    return jax.lax.scan(step, state, (batches, rates))
