"""Supervised Model Compression (section 4.4): the enhancement's learned steps, and what it costs to store."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hybridinr_jax.kernels.program import WEIGHT_ONE
from hybridinr_jax.models.float_ops import straight_through
from hybridinr_jax.signals.enhancement import CHANCES, MAX_SIZE, MAX_STEP, STEP_GRAIN, STEP_ONE

Tensors = dict[str, jax.Array]

# Logits and logarithms must travel further than weights do at the same learning rate.
_BOTTLENECK_PACE, _STEP_PACE = 30.0, 4.0
_TO_NEXT = np.eye(CHANCES, k=-1) - np.diag(np.arange(CHANCES) < CHANCES - 1)  # from each chance to the next


class EntropyBottleneck(nnx.Module):
    """A factorised prior on integers: for each tensor, the chance that a size exceeds 0, 1, 2 and more."""

    def __init__(self, tensors: int) -> None:
        self.logits = nnx.Param(jnp.full(tensors * CHANCES, -1 / _BOTTLENECK_PACE))

    def __call__(self, tensors: list[jax.Array]) -> jax.Array:
        """The expected bits of `round(value + U(-½, ½))` for all values. It is linear between whole sizes."""
        logits = _BOTTLENECK_PACE * self.logits[...].reshape(-1, CHANCES)
        stop, go_on = jax.nn.softplus(logits) / np.log(2), jax.nn.softplus(-logits) / np.log(2)
        rises = go_on + stop @ _TO_NEXT + (np.arange(CHANCES) == 0)  # with one bit for the sign
        beyond = jnp.array(
            [[jax.nn.relu(abs(own) - size).sum() for size in range(CHANCES)] for own in tensors]
        )
        bends = jnp.diff(rises, axis=1, prepend=0.0)
        return stop[:, 0] @ np.array([own.size for own in tensors]) + (bends * beyond).sum()


class SMC(nnx.Module):
    """Its methods take an enhancement: a change to each of the base layer's tensors."""

    def __init__(self, tensors: int, step: jax.Array | float) -> None:
        self.log_steps = nnx.Param(jnp.full(tensors, jnp.log(step) / _STEP_PACE, jnp.float32))
        self.bottleneck = EntropyBottleneck(tensors)

    def steps(self) -> jax.Array:
        """Δ for each tensor in the order of their names, in integer weights, as the stream will hold it."""
        # Bound the logarithm first: in a long run, that of an unchanged tensor grows without end.
        logs = _STEP_PACE * self.log_steps[...]
        steps = jnp.exp(straight_through(logs, logs.clip(0, np.log(MAX_STEP / STEP_ONE))))
        return straight_through(steps, jnp.round(steps * STEP_ONE / STEP_GRAIN) * STEP_GRAIN / STEP_ONE)

    def in_steps(self, enhancement: Tensors) -> Tensors:
        """θ / Δ."""
        pairs = zip(sorted(enhancement.items()), self.steps(), strict=True)
        return {name: change * WEIGHT_ONE / step for (name, change), step in pairs}

    def __call__(self, enhancement: Tensors) -> Tensors:
        """What the network sees: Δ · round(θ / Δ), in whole weights, with straight-through gradients."""
        seen = {}
        for (name, values), step in zip(self.in_steps(enhancement).items(), self.steps(), strict=True):
            change = step * straight_through(values, integers(values))
            seen[name] = straight_through(change, jnp.floor(change + 0.5)) / WEIGHT_ONE
        return seen

    def bits(self, enhancement: Tensors) -> jax.Array:
        return self.bottleneck(list(self.in_steps(enhancement).values()))


def integers(values: jax.Array) -> jax.Array:
    return jnp.clip(jnp.round(values), -MAX_SIZE, MAX_SIZE)
