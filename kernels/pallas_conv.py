"""The sparse convolution as Pallas kernels, forward and backward.

On a GPU a kernel fetches its neighbours' rows itself, so the 27-fold copy that XLA writes never exists.
A TPU has no row gather: there XLA gathers, and the same kernels read the copy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from hybridinr_jax.kernels import accelerator
from hybridinr_jax.kernels import sparse_conv as reference
from hybridinr_jax.kernels.sparse_conv import TAPS, Convolution, differentiable, gather, mirrored
from hybridinr_jax.kernels.xla import widened

WIDEST = 256  # channels; a wider layer's weights would not fit a GPU's shared memory
WIDEST_FLOAT = WIDEST // 4
NARROWEST_FLOAT = 16  # Triton multiplies nothing smaller


@dataclass(frozen=True)
class Target:
    """The kernels for "gpu" or "tpu". With `interpret` they run anywhere, slowly."""

    platform: str
    interpret: bool = False

    @staticmethod
    def here() -> "Target":
        platform = accelerator.platform()
        return Target(platform) if platform in ("gpu", "tpu") else Target("gpu", interpret=True)

    @property
    def block(self) -> int:
        """The nodes that one instance of a kernel takes."""
        return 64 if self.platform == "gpu" else 256

    def by_rows(self, array: Any) -> pl.BlockSpec:
        return pl.BlockSpec((self.block, array.shape[1]), lambda i: (i, 0))

    def call(self, kernel: Callable[..., None], nodes: int, inputs: Any, outputs: Any) -> Any:
        """Run `kernel(input refs, output refs)`. Each side is a pair of pytrees: arrays, and their blocks."""
        options = None
        if self.platform == "gpu" and not self.interpret:
            from jax.experimental.pallas.triton import CompilerParams

            options = CompilerParams(num_warps=4, num_stages=2)
        return pl.pallas_call(
            kernel,
            [outputs[0]],
            grid=(nodes // self.block,),
            in_specs=[inputs[1]],
            out_specs=[outputs[1]],
            interpret=self.interpret,
            compiler_params=options,
        )(inputs[0])[0]

    def around(self, table: jax.Array, neighbours: jax.Array) -> tuple[tuple, tuple]:
        """The arrays and blocks from which `tap_of` reads. `len(table)` stands for no neighbour."""
        if self.platform == "tpu":
            copy = gather(table, neighbours).reshape(len(neighbours), TAPS, -1).swapaxes(0, 1)
            return (copy,), (pl.BlockSpec((TAPS, self.block, table.shape[1]), lambda i: (0, i, 0)),)
        table = widened(table, len(table) + 1, table.shape[1])
        taps = pl.BlockSpec((TAPS, self.block), lambda i: (0, i))
        return (table, neighbours.T.astype(jnp.int32)), (whole(table), taps)


def whole(array: Any) -> pl.BlockSpec:
    return pl.BlockSpec(array.shape, lambda _: (0,) * len(array.shape))


def power_of_two(width: int, least: int) -> int:
    return max(least, pl.next_power_of_2(width))


def tap_of(around: tuple, tap: jax.Array) -> jax.Array:
    """Inside a kernel: one neighbour's row for each node of the block."""
    return around[0][tap] if len(around) == 1 else around[0][around[1][tap], :]


def convolve(around: tuple, weight: Any, block: int, kind: Any) -> jax.Array:
    """Inside a kernel: the block's sums over all taps."""

    def add(tap: jax.Array, sums: jax.Array) -> jax.Array:
        return sums + jnp.dot(tap_of(around, tap), weight[tap], preferred_element_type=kind)

    return jax.lax.fori_loop(0, TAPS, add, jnp.zeros((block, weight.shape[2]), kind))


@cache
def sparse_conv(target: Target) -> Convolution:
    """As `sparse_conv.sparse_conv`, which still takes the layers that are too wide."""
    fused = differentiable(partial(_forward, target), partial(_backward, target))

    def convolution(features: jax.Array, weight: jax.Array, neighbours: jax.Array) -> jax.Array:
        fits = max(weight.shape[1:]) <= WIDEST_FLOAT
        return (fused if fits else reference.sparse_conv)(features, weight, neighbours)

    return convolution


def _fitted(target: Target, weight: jax.Array, neighbours: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Padded to powers of two, and to whole blocks."""
    widths = (power_of_two(width, NARROWEST_FLOAT) for width in weight.shape[1:])
    spare = (0, -len(neighbours) % target.block), (0, 0)
    return widened(weight, *widths), jnp.pad(neighbours, spare, constant_values=len(neighbours))


def _forward(target: Target, features: jax.Array, weight: jax.Array, neighbours: jax.Array) -> jax.Array:
    def kernel(inputs: Any, sums: Any) -> None:
        around, weight = inputs
        sums[...] = convolve(around, weight, target.block, jnp.float32)

    wide, taps = _fitted(target, weight, neighbours)
    around, blocks = target.around(widened(features, wide.shape[1]), taps)
    sums = jax.ShapeDtypeStruct((len(taps), wide.shape[2]), jnp.float32)
    result = target.call(
        kernel, len(taps), ((around, wide), (blocks, whole(wide))), (sums, target.by_rows(sums))
    )
    return result[: len(features), : weight.shape[2]]


def _backward_kernel(inputs: Any, outputs: Any) -> None:
    """Each block writes its own share of the weight's gradient: no atomics, so a run repeats exactly."""
    (around, weight, features), (to_features, shares) = inputs, outputs
    own = features[...].T

    def add(tap: jax.Array, sums: jax.Array) -> jax.Array:
        gradient = tap_of(around, tap)
        shares[TAPS - 1 - tap] = own @ gradient
        return sums + gradient @ weight[tap]

    to_features[...] = jax.lax.fori_loop(0, TAPS, add, jnp.zeros(features.shape, jnp.float32))


def _backward(
    target: Target, features: jax.Array, weight: jax.Array, neighbours: jax.Array, gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    wide, taps = _fitted(target, weight, neighbours)
    around, blocks = target.around(widened(gradient, wide.shape[2]), taps)
    back, own = mirrored(wide), widened(features, len(taps), wide.shape[1])
    inputs = (around, back, own), (blocks, whole(back), target.by_rows(own))
    shapes = own.shape, (len(taps) // target.block, *wide.shape)
    results = tuple(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes)
    outputs = results, (target.by_rows(own), pl.BlockSpec((None, *wide.shape), lambda i: (i, 0, 0, 0)))
    to_features, shares = target.call(_backward_kernel, len(taps), inputs, outputs)
    _, width, columns = weight.shape
    return to_features[: len(features), :width], shares.sum(axis=0)[:, :width, :columns]
