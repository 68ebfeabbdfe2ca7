"""Run a network in floats, with gradients, optionally rounding as its integer program will."""

from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np

from hybridinr_jax.kernels import PLACE
from hybridinr_jax.kernels.autotune import quickest_conv
from hybridinr_jax.kernels.hashing import neighbours_in_patches
from hybridinr_jax.kernels.program import LOGIT, LOGIT_ONE, ONE, WEIGHT_ONE, Input, limit_of, rows_of
from hybridinr_jax.kernels.xla import unpack
from hybridinr_jax.models.layers import Activations, Conv, Output
from hybridinr_jax.models.likelihood import value_bits
from hybridinr_jax.models.products import dense
from hybridinr_jax.models.sample import Sample

CAUSAL = np.triu(np.ones((8, 8), np.float32), 1)  # [bit, child]: whether the child may see the bit


@dataclass(frozen=True)
class PerChild:
    values: jax.Array  # [nodes, 8 * width]


@dataclass(frozen=True)
class EarlierBits:
    values: jax.Array  # all eight bits, [nodes, 8]; the layer that reads them masks its weights


def straight_through(exact: jax.Array, rounded: jax.Array) -> jax.Array:
    """The value of `rounded`, however far off `exact` is, with the gradient of `exact`."""
    return jax.lax.stop_gradient(rounded) + (exact - jax.lax.stop_gradient(exact))


def clipped(tensor: jax.Array) -> jax.Array:
    limit = limit_of(tensor) / WEIGHT_ONE  # type: ignore[arg-type]
    return jnp.clip(tensor, -limit, limit)


def quantised(tensor: jax.Array) -> jax.Array:
    return straight_through(tensor, jnp.round(clipped(tensor) * WEIGHT_ONE) / WEIGHT_ONE)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _activate(sums: jax.Array, output: Output, rounding: bool) -> jax.Array:
    one = LOGIT_ONE if output.bounds == LOGIT else ONE
    steps = sums * (ONE * WEIGHT_ONE / 2**output.shift)
    return jnp.clip(jnp.floor(steps + 0.5) if rounding else steps, *output.bounds) / one


def _activate_forward(sums: jax.Array, output: Output, rounding: bool) -> tuple[jax.Array, jax.Array]:
    return _activate(sums, output, rounding), sums


def _activate_backward(output: Output, _: bool, sums: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
    if output.bounds == LOGIT:  # a confident mistake must still be corrected
        return (gradient * (ONE * WEIGHT_ONE / LOGIT_ONE / 2**output.shift),)
    gain = WEIGHT_ONE / 2**output.shift
    low, high = (bound / ONE / gain for bound in output.bounds)
    return (jnp.where((sums > low) & (sums < high), gradient * gain, 0),)


_activate.defvjp(_activate_forward, _activate_backward)


class FloatOps:
    """Activations are arrays [nodes, width]. With `rounding`, they equal the integer program's exactly."""

    def __init__(self, sample: Sample, inputs: tuple[Input, ...], rounding: bool) -> None:
        self.sample, self.rounding = sample, rounding
        self.groups = {group.name: (group, rows) for group, rows in rows_of(inputs).items()}

    @cached_property
    def bits(self) -> jax.Array:
        return (self.sample.codes[:, None] >> jnp.arange(8, dtype=jnp.uint8) & 1).astype(jnp.float32)

    @cached_property
    def kernel_map(self) -> jax.Array:
        given = self.sample.neighbours
        return neighbours_in_patches(given) if given.shape[1] == PLACE else given

    def context(self, name: str) -> Activations:
        group, rows = self.groups[name]
        return unpack(group, self.sample.context[:, rows]).astype(jnp.float32) / ONE

    def earlier(self, child: int | None = None) -> Activations:
        return EarlierBits(self.bits) if child is None else self.bits * CAUSAL[:, child]

    def conv(self, layer: Conv, sources: tuple[Activations, ...], output: Output) -> Activations:
        weight, sums = layer.weight[...], layer.bias[...]
        if self.rounding:
            weight, sums = quantised(weight), quantised(sums)
        if layer.taps > 1:
            weight = weight.reshape(layer.taps, -1, weight.shape[1])
            sums += quickest_conv()(jnp.concatenate(sources, axis=1), weight, self.kernel_map)
        else:
            for source in sources:
                x, matrix, rows = _factors(source, weight, layer.width)
                sums, weight = sums + (dense if self.rounding else jnp.dot)(x, matrix), weight[rows:]
        values = _activate(sums, output, self.rounding)
        return PerChild(values) if layer.per_child else values

    def mul(self, a: Activations, b: Activations) -> Activations:
        return _activate(a * b, Output.LINEAR, self.rounding)

    def cost(self, logits: Activations) -> jax.Array:
        """The bits that each node's children take, or each row's columns, [nodes]."""
        if self.sample.codes.ndim > 1:
            return value_bits(logits, self.sample.codes)
        return jax.nn.softplus(self.by_child(logits) * (1 - 2 * self.bits)).sum(axis=1) / np.log(2)

    @staticmethod
    def by_child(logits: Activations) -> jax.Array:
        """An occupancy network's logits as one array, [nodes, 8]."""
        return logits.values if isinstance(logits, PerChild) else jnp.concatenate(logits, axis=1)


def _factors(source: Activations, weight: jax.Array, width: int) -> tuple[jax.Array, jax.Array, int]:
    """A source's values, their matrix from the first rows of `weight`, and how many rows that took."""
    if isinstance(source, EarlierBits):
        return source.values, weight[:8] * CAUSAL.repeat(width, axis=1), 8
    if isinstance(source, PerChild):
        # One product with a block-diagonal matrix is quicker than eight thin ones.
        rows = source.values.shape[1] // 8
        own = np.eye(8, dtype=np.float32).repeat(rows, axis=0).repeat(width, axis=1)
        return source.values, jnp.tile(weight[:rows], (8, 1)) * own, rows
    return source, weight[: source.shape[1]], source.shape[1]
