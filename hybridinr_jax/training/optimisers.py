"""The optimisers that a config can name."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from hybridinr_jax.errors import CodecError


class _Moments(NamedTuple):
    mean: jax.Array
    square: jax.Array  # in the rotated basis
    covariances: tuple[jax.Array, ...]  # of the gradient's rows and columns; none for a vector
    bases: tuple[jax.Array, ...]


def scale_by_soap(momentum: float = 0.9, memory: float = 0.99, refresh: int = 64) -> optax.GradientTransformation:
    """SOAP (Vyas et al., 2024): Adam in the eigenbasis of each matrix's gradient covariances.

    Neighbouring voxels are strongly correlated inputs, which slows Adam down and does not slow this.
    """

    def start(weight: jax.Array) -> _Moments:
        sides = weight.shape if weight.ndim == 2 else ()
        zeros = jnp.zeros_like(weight)
        return _Moments(zeros, zeros, tuple(jnp.zeros((n, n)) for n in sides), tuple(jnp.eye(n) for n in sides))

    def advance(gradient: jax.Array, old: _Moments, count: jax.Array) -> tuple[jax.Array, _Moments]:
        mean = momentum * old.mean + (1 - momentum) * gradient
        covariances, bases, turned, turned_mean = old.covariances, old.bases, gradient, mean
        if bases:

            def gather() -> tuple[jax.Array, ...]:
                products = gradient @ gradient.T, gradient.T @ gradient
                return tuple(0.97 * kept + product for kept, product in zip(old.covariances, products, strict=True))

            covariances = jax.lax.cond(count % 4 == 0, gather, lambda: old.covariances)
            due = (count % refresh == 0) | (count == 8) | (count == 24)
            bases = jax.lax.cond(due, lambda: tuple(jnp.linalg.eigh(c)[1] for c in covariances), lambda: old.bases)
            turned, turned_mean = (bases[0].T @ matrix @ bases[1] for matrix in (gradient, mean))
        square = memory * old.square + (1 - memory) * turned**2
        size = jnp.sqrt(square / (1 - memory ** (count + 1)))
        # The floor keeps directions that no input ever takes from being driven by rounding noise.
        update = turned_mean / (1 - momentum ** (count + 1)) / (size + 0.01 * size.mean() + 1e-12)
        return (bases[0] @ update @ bases[1].T if bases else update), _Moments(mean, square, covariances, bases)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count, moments = state
        leaves, structure = jax.tree.flatten(gradients)
        updates, moments = zip(*(advance(*pair, count) for pair in zip(leaves, moments, strict=True)), strict=True)
        return structure.unflatten(updates), (count + 1, list(moments))

    return optax.GradientTransformation(lambda params: (jnp.int32(0), list(map(start, jax.tree.leaves(params)))), update)


def direction(name: str) -> optax.GradientTransformation:
    """An optimiser without its learning rate, which `loop.descend` takes as data."""
    if name == "soap":
        return scale_by_soap()
    if name == "adam":
        return optax.scale_by_adam(b2=0.99, eps=1e-12)
    raise CodecError(f"there is no optimiser named {name!r}; choose adam or soap")
