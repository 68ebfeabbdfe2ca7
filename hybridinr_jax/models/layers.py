"""The layers that every network is made of, and the ops through which they compute.

A network never touches an array: it hands signals to an `Ops`. `FloatOps` computes them for training,
and `export.Recorder` writes them down as an integer program. So an architecture is written once.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax import nnx

from hybridinr_jax.kernels.program import LOGIT, SIGNED, UNSIGNED, WEIGHT_ONE

Activations = Any  # what an `Ops` makes of one value a node and channel, or of one for each child as well


class Output(Enum):
    """What a layer does with its sums: the shift and the bounds of the integer op."""

    RELU = 7, UNSIGNED
    LINEAR = 7, SIGNED
    PRIOR = 8, SIGNED  # a quarter of a logit, so that another layer can read it
    LOGITS = 4, LOGIT  # twice the sum, since weights stay below one

    def __init__(self, shift: int, bounds: tuple[int, int]) -> None:
        self.shift, self.bounds = shift, bounds


class Ops(Protocol):
    def context(self, name: str) -> Activations:
        """One of the signal's groups of context."""

    def earlier(self, child: int | None = None) -> Activations:
        """The node's eight bits, zero from `child` on. Without `child`: each child's own such view."""

    def conv(self, layer: "Conv", sources: tuple[Activations, ...], output: Output) -> Activations:
        """Apply a layer to its sources side by side."""

    def mul(self, a: Activations, b: Activations) -> Activations:
        """The product, channel by channel, clipped as `Output.LINEAR`."""


class Constant(nnx.Variable):
    """A weight that training leaves alone."""


class Conv(nnx.Module):
    """A sparse convolution over 27 taps or, with one tap, a dense layer.

    `per_child` gives each of the eight children its own weights, side by side. Only such a layer can read
    a signal that differs by child.
    """

    def __init__(
        self, inputs: int, width: int, *, taps: int = 1, per_child: bool = False, rngs: nnx.Rngs
    ) -> None:
        self.width, self.taps, self.per_child = width, taps, per_child
        columns = width * (8 if per_child else 1)
        spread = (taps * inputs) ** -0.5
        self.weight: nnx.Variable = nnx.Param(
            spread * jax.random.normal(rngs.params(), (taps * inputs, columns))
        )
        self.bias: nnx.Variable = nnx.Param(jnp.zeros(columns))

    def __call__(self, ops: Ops, *sources: Activations, output: Output = Output.RELU) -> Activations:
        return ops.conv(self, sources, output)


class Add(Conv):
    """The sum of `terms` signals of one width, as a layer with fixed weights."""

    def __init__(self, terms: int, width: int) -> None:
        self.width, self.taps, self.per_child = width, 1, False
        self.weight = Constant(jnp.tile(jnp.eye(width), (terms, 1)) * (WEIGHT_ONE - 1) / WEIGHT_ONE)
        self.bias = Constant(jnp.zeros(width))


@dataclass(frozen=True)
class Prior:
    """What a PPN offers its DAR. A family decides what the signals are."""

    features: Activations
    children: Activations
    logits: Activations


class MLP(nnx.Module):
    """Dense layers with ReLU."""

    def __init__(self, inputs: int, widths: tuple[int, ...], *, rngs: nnx.Rngs) -> None:
        pairs = zip((inputs, *widths), widths, strict=False)
        self.layers = nnx.List([Conv(before, after, rngs=rngs) for before, after in pairs])

    def __call__(self, ops: Ops, *sources: Activations) -> Activations:
        for layer in self.layers:
            sources = (layer(ops, *sources),)
        return sources[0]
