"""A PPN and a DAR of any family, joined."""

from importlib import import_module
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels.program import BLOCK, Input
from hybridinr_jax.models import FAMILIES
from hybridinr_jax.models.float_ops import FloatOps
from hybridinr_jax.models.layers import Activations, Ops
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.signals.groups import group_named


class Hybrid(nnx.Module):
    """The logits of a node's children or a row's columns. Either network may be None."""

    def __init__(self, architecture: ConfigDict, *, rngs: nnx.Rngs) -> None:
        family, self.schedule = _family(architecture.family), architecture.schedule
        self.ppn = family.PPN(architecture, rngs=rngs) if architecture.ppn else None
        self.dar = family.DAR(architecture, rngs=rngs) if architecture.dar else None

    def __call__(self, ops: Ops) -> Activations:
        """Activations that differ by child, or a list with those of each child or column."""
        prior = self.ppn(ops) if self.ppn else None
        if self.dar:
            return self.dar(ops, prior)
        assert prior is not None
        return prior.logits


def _family(name: str) -> ModuleType:
    """A module with a PPN and a DAR: one of this package's, or your own."""
    try:
        return import_module(f"{__package__}.{name}" if name in FAMILIES else name)
    except ImportError as error:
        raise CodecError(
            f"the family {name!r} cannot be imported ({error}); put its folder on PYTHONPATH"
        ) from None


def inputs_of(architecture: ConfigDict) -> tuple[Input, ...]:
    """The groups of context that a network reads, found by tracing it. It need not be exportable."""
    read = set()

    class Spy(FloatOps):
        def context(self, name: str) -> Activations:
            read.add(group := group_named(name, architecture.schedule))
            return jnp.zeros((BLOCK, group.width))

    sample = Sample(None, np.zeros(BLOCK, np.uint8), None, np.zeros((BLOCK, 27), np.int32))
    spy = Spy(sample, (), rounding=False)

    def run() -> None:
        Hybrid(architecture, rngs=nnx.Rngs(0))(spy)

    jax.eval_shape(run)
    return tuple(sorted(read, key=lambda group: group.name))


def variables_of(network: nnx.Module) -> dict[str, nnx.Variable]:
    """Every tensor, under the name that it has in a program, such as `dar/head/weight`."""
    nodes = nnx.iter_graph(network)
    return {"/".join(map(str, path)): node for path, node in nodes if isinstance(node, nnx.Variable)}


def with_weights(network: Hybrid, weights: dict) -> Hybrid:
    """A copy in which the named tensors have these values."""
    copy = nnx.clone(network)
    for name, variable in variables_of(copy).items():
        if name in weights:
            variable.set_value(jnp.asarray(weights[name]))
    return copy
