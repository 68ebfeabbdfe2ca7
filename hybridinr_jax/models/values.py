"""The PPN and DAR that predict measured numbers, such as colours.

    context ─┬─ PPN trunk ── features ─┬─ PPN head ── prior
             │                         │                │
             └──────────── DAR trunk ──┴─ DAR head ── logits of a mixture

A trunk runs once a row, and reads its references where an occupancy network has its sparse convolution.
A head runs once a column, and also reads how the row's earlier columns came out.
"""

from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.kernels.program import CURVE_LOGITS
from hybridinr_jax.models import tuned
from hybridinr_jax.models.layers import MLP, Conv, Ops, Output, Prior
from hybridinr_jax.signals.groups import group_named
from hybridinr_jax.signals.values.groups import CODED, SCHEDULE
from hybridinr_jax.signals.values.table import COLUMNS


def _width(names: tuple[str, ...]) -> int:
    return sum(group_named(name, SCHEDULE).width for name in names)


class Network(tuned.Network):
    """A trunk and a head for each column, which may also read those of a network before it."""

    def __init__(self, config: ConfigDict, before: ConfigDict | None, *, rngs: nnx.Rngs) -> None:
        self.context = tuple(config.context)
        features, hidden = (before.trunk[-1], before.head[-1]) if before else (0, 0)
        self.trunk = MLP(_width(self.context) + features, tuple(config.trunk), rngs=rngs)
        inputs = [config.trunk[-1] + _width(CODED[:column]) for column in range(COLUMNS)]
        self.heads = nnx.List([MLP(width, tuple(config.head), rngs=rngs) for width in inputs])
        outputs = config.curves * CURVE_LOGITS
        self.logits = nnx.List([Conv(config.head[-1] + hidden, outputs, rngs=rngs) for _ in inputs])
        for layer in self.logits:
            layer.weight[...] /= 8  # or the first means are wild

    def predict(self, ops: Ops, prior: Prior | None) -> Prior:
        features = self.trunk(ops, *map(ops.context, self.context), *([prior.features] if prior else []))
        hidden, logits = [], []
        for column, (head, last) in enumerate(zip(self.heads, self.logits, strict=True)):
            hidden.append(head(ops, features, *map(ops.context, CODED[:column])))
            earlier = [prior.children[column]] if prior else []
            logits.append(last(ops, hidden[-1], *earlier, output=Output.LOGITS))
        return Prior(features, hidden, logits)


class PPN(tuned.PPN, Network):
    """The pretrained prior network, joined to its DAR as in the tuned family."""


class DAR(tuned.DAR, Network):
    """The distribution-agnostic refiner."""
