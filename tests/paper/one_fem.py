"""A family with one of the paper's FEMs. All eight would take minutes to compile for overfitting."""

from flax import nnx

from hybridinr_jax.models.layers import Conv, Output
from hybridinr_jax.models.paper import FEM, LSOP


class DAR(nnx.Module):
    def __init__(self, config, *, rngs):
        self.fem = FEM(LSOP.width, config.dar.width, rngs=rngs)
        self.logit = Conv(config.dar.width + 8, 1, per_child=True, rngs=rngs)

    def __call__(self, ops, prior):
        return self.logit(ops, self.fem(ops, ops.context(LSOP.name)), ops.earlier(), output=Output.LOGITS)
