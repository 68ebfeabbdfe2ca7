"""The 3³ submanifold sparse convolution: gather, then one matrix product, both ways."""

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

TAPS = 27


def gather(features: jax.Array, neighbours: jax.Array) -> jax.Array:
    """The features [n, c] of each row's neighbours side by side, [rows, 27 c]; zero for neighbour n."""
    features, neighbours = jnp.pad(features, ((0, 1), (0, 0))), neighbours.astype(jnp.int32)
    # Fused with the pad or the reshape, XLA's gather is no longer vectorised on a CPU.
    with set_xla_metadata(inlineable="false"):
        rows = _take(features, neighbours)
    return rows.reshape(len(neighbours), -1)


@jax.jit
def _take(features: jax.Array, rows: jax.Array) -> jax.Array:
    return features.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.custom_vjp
def sparse_conv(features: jax.Array, weight: jax.Array, neighbours: jax.Array) -> jax.Array:
    """Convolve features [n, c] with a weight [27, c, o] over a kernel map, int32 [n, 27].

    The map must be symmetric, as `hashing.neighbours_of` makes it: if j is tap t of i, i is tap 26 - t of j.
    """
    return gather(features, neighbours) @ weight.reshape(-1, weight.shape[2])


def _forward(*arguments: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    return sparse_conv(*arguments), arguments


def _backward(arguments: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, jax.Array, None]:
    """By symmetry the scatter is a gather with mirrored taps, and both gradients share it."""
    features, weight, neighbours = arguments
    _, inputs, outputs = weight.shape
    around = gather(gradient, neighbours)
    to_features = around @ weight[::-1].transpose(0, 2, 1).reshape(-1, inputs)
    to_weight = (features.T @ around).reshape(inputs, TAPS, outputs).transpose(1, 0, 2)[::-1]
    return to_features, to_weight, None


sparse_conv.defvjp(_forward, _backward)
