"""The optimisers that a config can name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from hybridinr_jax.errors import CodecError
from hybridinr_jax.models.products import multiply, transposed

MOMENTUM, MEMORY = 0.9, 0.99
GATHER_EVERY = 4  # steps between updates of the covariances


class State(NamedTuple):
    count: Any
    moments: Any


class _Frame(NamedTuple):
    """The covariances of a gradient's rows and columns, and their eigenvectors both ways round."""

    covariances: tuple[jax.Array, jax.Array]
    into: tuple[jax.Array, jax.Array]
    back: tuple[jax.Array, jax.Array]


class _Moments(NamedTuple):
    mean: jax.Array
    square: jax.Array
    frame: _Frame | None  # in which a matrix's moments are kept


def _turn(matrix: jax.Array, sides: tuple[jax.Array, jax.Array]) -> jax.Array:
    return multiply(sides[0], multiply(matrix, sides[1]))


def _start(weight: jax.Array) -> _Moments:
    zeros = jnp.zeros_like(weight)
    if weight.ndim < 2:
        return _Moments(zeros, zeros, None)
    rows, columns = (jnp.eye(size, dtype=jnp.bfloat16) for size in weight.shape)
    covariances = jnp.zeros(rows.shape), jnp.zeros(columns.shape)
    return _Moments(zeros, zeros, _Frame(covariances, (rows, columns), (rows, columns)))


def _gather(moments: _Moments, gradient: jax.Array) -> _Moments:
    if moments.frame is None:
        return moments
    (rows, columns), flipped = moments.frame.covariances, transposed(gradient)
    covariances = 0.97 * rows + multiply(gradient, flipped), 0.97 * columns + multiply(flipped, gradient)
    return moments._replace(frame=moments.frame._replace(covariances=covariances))


def _refresh(moments: _Moments) -> _Moments:
    if moments.frame is None:
        return moments
    rows, columns = (jnp.linalg.eigh(c)[1].astype(jnp.bfloat16) for c in moments.frame.covariances)
    frame = _Frame(moments.frame.covariances, (rows.T, columns), (rows, columns.T))
    change = multiply(frame.into[0], moments.frame.back[0]), multiply(moments.frame.back[1], frame.into[1])
    return _Moments(
        _turn(moments.mean, change), _turn(moments.square, (change[0] ** 2, change[1] ** 2)), frame
    )


def _advance(moments: _Moments, gradient: jax.Array, count: jax.Array) -> tuple[jax.Array, _Moments]:
    frame = moments.frame
    turned = _turn(gradient, frame.into) if frame else gradient
    mean = MOMENTUM * moments.mean + (1 - MOMENTUM) * turned
    square = MEMORY * moments.square + (1 - MEMORY) * turned**2
    size = jnp.sqrt(square / (1 - MEMORY ** (count + 1)))
    # The floor keeps directions that no input ever takes from being driven by rounding noise.
    update = mean / (1 - MOMENTUM ** (count + 1)) / (size + 0.01 * size.mean() + 1e-12)
    return _turn(update, frame.back) if frame else update, _Moments(mean, square, frame)


def _if(condition: jax.Array, change: Callable[[Any], Any], value: Any) -> Any:
    """As `lax.cond`, which alone would copy every frame in and out at every step."""

    def once(turn: jax.Array, own: Any) -> Any:
        # Without this branch XLA hoists the work out of the loop, and does it whatever the condition.
        return jax.lax.cond(turn == 0, change, lambda same: same, own)

    return jax.lax.fori_loop(0, condition.astype(int), once, value)


def scale_by_soap(refresh_every: int = 128) -> optax.GradientTransformation:
    """SOAP (Vyas et al., 2024): Adam in the eigenbasis of each matrix's gradient covariances.

    Neighbouring voxels are strongly correlated inputs, which slows Adam down and does not slow this.
    """

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        (count, moments), (leaves, structure) = state, jax.tree.flatten(gradients)
        gathering = (count % GATHER_EVERY == 0) | (count < 8)
        moments = _if(gathering, lambda m: list(map(_gather, m, leaves)), moments)
        due = (count % refresh_every == 64) | (count == 2) | (count == 8) | (count == 24)
        moments = _if(due, lambda m: list(map(_refresh, m)), moments)
        steps = [_advance(*pair, count) for pair in zip(moments, leaves, strict=True)]
        return jax.tree.unflatten(structure, [step for step, _ in steps]), State(
            count + 1, [new for _, new in steps]
        )

    return optax.GradientTransformation(
        lambda params: State(jnp.int32(0), [_start(leaf) for leaf in jax.tree.leaves(params)]), update
    )


def direction(name: str) -> optax.GradientTransformation:
    """An optimiser without its learning rate, which `loop.descend` takes as data."""
    if name not in ("adam", "soap"):
        raise CodecError(f"there is no optimiser named {name!r}; choose adam or soap")
    return scale_by_soap() if name == "soap" else optax.scale_by_adam()


def own_axes(name: str) -> Any:
    """For `jax.vmap`, of an optimiser's state. A shared count keeps SOAP's rare work a branch."""
    return State(count=None, moments=0) if name == "soap" else 0
