"""Matrix products in bfloat16 with float32 sums: twice as fast, and exact for 8-bit integers."""

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from llvmlite.binding import get_host_cpu_features

from hybridinr_jax.kernels import accelerator

_ROW_MAJOR = Layout((0, 1))
_NARROWEST = 8  # XLA has no bfloat16 kernel for a CPU's thinner products


def has_bfloat16() -> bool:
    return accelerator.platform() != "cpu" or bool(get_host_cpu_features().get("avx512bf16"))


def multiply(a: jax.Array, b: jax.Array) -> jax.Array:
    kind = jnp.bfloat16 if has_bfloat16() and min(*a.shape, *b.shape) >= _NARROWEST else jnp.float32
    return jnp.dot(a.astype(kind), b.astype(kind), preferred_element_type=jnp.float32)


def transposed(matrix: jax.Array) -> jax.Array:
    """Really moved. XLA would fold a plain transpose into the product, which a CPU cannot do in bfloat16."""
    return with_layout_constraint(with_layout_constraint(matrix, _ROW_MAJOR).T, _ROW_MAJOR)


@jax.custom_vjp
def dense(x: jax.Array, weight: jax.Array) -> jax.Array:
    """`x @ weight`, with quick products in its backward pass too."""
    return multiply(x, weight)


def _forward(x: jax.Array, weight: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return multiply(x, weight), (x, weight)


def _backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, weight = saved
    return multiply(gradient, transposed(weight)), transposed(multiply(transposed(gradient), x))


dense.defvjp(_forward, _backward)
