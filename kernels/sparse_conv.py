"""The 3³ submanifold sparse convolution: gather, then one matrix product, both ways."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

TAPS = 27
Convolution = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]  # as `_forward`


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


def mirrored(weight: jax.Array) -> jax.Array:
    """The weight [27, o, c] that carries a gradient back. By symmetry, its scatter is again a gather."""
    return weight[::-1].transpose(0, 2, 1)


def differentiable(forward: Convolution, backward: Callable[..., tuple[jax.Array, jax.Array]]) -> Convolution:
    """Join two passes. `backward` takes the arguments and the gradient, so no gathered copy is kept."""
    convolution = jax.custom_vjp(forward)
    convolution.defvjp(
        lambda *arguments: (forward(*arguments), arguments),
        lambda arguments, gradient: (*backward(*arguments, gradient), None),
    )
    return convolution


def _forward(features: jax.Array, weight: jax.Array, neighbours: jax.Array) -> jax.Array:
    """Convolve features [n, c] with a weight [27, c, o] over a kernel map [n, 27].

    The map must be symmetric, as `hashing.neighbours_of` makes it: if j is tap t of i, i is tap 26 - t of j.
    """
    return gather(features, neighbours) @ weight.reshape(-1, weight.shape[2])


def _backward(
    features: jax.Array, weight: jax.Array, neighbours: jax.Array, gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    _, inputs, outputs = weight.shape
    around = gather(gradient, neighbours)  # both gradients share it
    to_weight = (features.T @ around).reshape(inputs, TAPS, outputs).transpose(1, 0, 2)[::-1]
    return around @ mirrored(weight).reshape(-1, inputs), to_weight


sparse_conv = differentiable(_forward, _backward)
