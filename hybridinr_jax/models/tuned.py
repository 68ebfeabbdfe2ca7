"""The PPN and DAR in the form that is quick on a CPU.

    context ─┬─ PPN trunk ── features ─┬─ PPN head ── prior
             │                         │                │
             └──────────── DAR trunk ──┴─ DAR head ── logits

A trunk runs once a node. Its first layer is the 3³ sparse convolution, over the child bytes that the
context has gathered from the neighbours. A head runs once a child, and also reads the node's earlier bits.
"""

from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.models.layers import MLP, Activations, Conv, Ops, Output, Prior
from hybridinr_jax.signals.groups import group_named


class Network(nnx.Module):
    """A trunk and a head, which may also read the features and the head of a network before it."""

    Trunk = MLP

    def __init__(self, config: ConfigDict, before: ConfigDict | None, *, rngs: nnx.Rngs) -> None:
        self.context = tuple(config.context)
        inputs = sum(group_named(name, "parity").width for name in self.context)
        inputs += before.trunk[-1] if before else 0
        self.trunk = self.Trunk(inputs, tuple(config.trunk), rngs=rngs)
        self.head = Conv(config.trunk[-1] + 8, config.head, per_child=True, rngs=rngs)
        self.logit = Conv(config.head + (before.head if before else 0), 1, per_child=True, rngs=rngs)

    def predict(self, ops: Ops, prior: Prior | None) -> Prior:
        features = self.trunk(ops, *map(ops.context, self.context), *([prior.features] if prior else []))
        children = self.head(ops, features, ops.earlier())
        logits = self.logit(ops, children, *([prior.children] if prior else []), output=Output.LOGITS)
        return Prior(features, children, logits)


class PPN(Network):
    """The pretrained prior network (section 4.2 of the paper)."""

    def __init__(self, config: ConfigDict, *, rngs: nnx.Rngs) -> None:
        super().__init__(config.ppn, None, rngs=rngs)

    def __call__(self, ops: Ops) -> Prior:
        return self.predict(ops, None)


class DAR(Network):
    """The distribution-agnostic refiner (section 4.3). It reads the prior just before its last sum."""

    def __init__(self, config: ConfigDict, *, rngs: nnx.Rngs) -> None:
        super().__init__(config.dar, config.ppn, rngs=rngs)

    def __call__(self, ops: Ops, prior: Prior | None) -> Activations:
        return self.predict(ops, prior).logits
