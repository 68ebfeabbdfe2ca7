"""A PPN and a DAR of any family, joined."""

from importlib import import_module

import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.kernels.program import WEIGHT_ONE
from hybridinr_jax.models.layers import Ops, Signal

FAMILIES = "tuned", "paper"  # modules of this package, each with a PPN and a DAR


class Hybrid(nnx.Module):
    """The logits of a node's children. Either network may be None in the architecture."""

    def __init__(self, architecture: ConfigDict, *, rngs: nnx.Rngs) -> None:
        if architecture.family not in FAMILIES:
            raise ValueError(f"unknown family {architecture.family!r}")
        family = import_module(f"{__package__}.{architecture.family}")
        self.ppn = family.PPN(architecture, rngs=rngs) if architecture.ppn else None
        self.dar = family.DAR(architecture, rngs=rngs) if architecture.dar else None

    def __call__(self, ops: Ops) -> Signal:
        """One signal that differs by child, or a list of eight."""
        prior = self.ppn(ops) if self.ppn else None
        if self.dar:
            return self.dar(ops, prior)
        assert prior is not None
        return prior.logits


def variables_of(network: nnx.Module) -> dict[str, nnx.Variable]:
    """Every tensor, under the name that it has in a program, such as `dar/head/weight`."""
    nodes = nnx.iter_graph(network)
    return {"/".join(map(str, path)): node for path, node in nodes if isinstance(node, nnx.Variable)}


def with_weights(network: Hybrid, weights: dict) -> Hybrid:
    """A copy in which the named tensors have these values."""
    copy = nnx.clone(network)
    for name, variable in variables_of(copy).items():
        if name in weights:
            variable.set_value(weights[name])
    return copy


def as_floats(tensors: dict[str, np.ndarray]) -> dict:
    return {name: jnp.asarray(tensor.astype(np.float32) / WEIGHT_ONE) for name, tensor in tensors.items()}
