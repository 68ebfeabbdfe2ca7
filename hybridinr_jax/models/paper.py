"""The PPN and DAR as the paper describes them (sections 4.2 and 4.3).

    PPN   ones ── FEM ─┬─ mask ── FEM ─┬─ mask ── …        one FEM a stage, each fed by the last
                       │    └ o₀       │    └ o₁
                     prior₀          prior₁
    DAR   LSOP ── FEM ── G ─┬───────── MLP(G, prior₀) ── logit₀
                 o₀ ── FEM ─┴─ merge ─ MLP(·, prior₁) ── logit₁ …

Stage j codes child j of every node. docs/paper.md lists where we had to guess.
"""

import jax.numpy as jnp
from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.kernels.program import WEIGHT_LIMIT, WEIGHT_ONE
from hybridinr_jax.kernels.sparse_conv import TAPS
from hybridinr_jax.models.layers import MLP, Activations, Add, Constant, Conv, Ops, Output, Prior
from hybridinr_jax.signals.occupancy.groups import GROUPS

STAGES = 8
LSOP = GROUPS["siblings"]  # the Low Scale Occupancy Prior has no weights, so the context computes it
ONES = GROUPS["ones"]
UNIT = WEIGHT_LIMIT / WEIGHT_ONE  # the nearest that a weight comes to one
PRIOR_COPIES = 2  # a prior is a quarter of a logit and a logit twice its sum, so two weights pass it on whole


class IRN(nnx.Module):
    """Inception Residual Network: two half-width branches side by side, plus the input."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        quarter, half = width // 4, width // 2
        self.wide_in = Conv(width, quarter, taps=TAPS, rngs=rngs)
        self.wide_out = Conv(quarter, half, taps=TAPS, rngs=rngs)
        self.narrow_in = Conv(width, quarter, rngs=rngs)
        self.narrow = Conv(quarter, quarter, taps=TAPS, rngs=rngs)
        self.narrow_out = Conv(quarter, half, rngs=rngs)
        self.add = Add(2, width)

    def __call__(self, ops: Ops, x: Activations) -> Activations:
        wide = self.wide_out(ops, self.wide_in(ops, x), output=Output.LINEAR)
        narrow = self.narrow_out(ops, self.narrow(ops, self.narrow_in(ops, x)), output=Output.LINEAR)
        return self.add(ops, wide, narrow, x, output=Output.LINEAR)


class FEM(nnx.Module):
    """Feature Extraction Module: sparse convolution, ReLU, IRN, sparse convolution."""

    def __init__(self, inputs: int, width: int, *, rngs: nnx.Rngs) -> None:
        self.first = Conv(inputs, width, taps=TAPS, rngs=rngs)
        self.irn = IRN(width, rngs=rngs)
        self.last = Conv(width, width, taps=TAPS, rngs=rngs)

    def __call__(self, ops: Ops, x: Activations) -> Activations:
        return self.last(ops, self.irn(ops, self.first(ops, x)), output=Output.LINEAR)

    def pass_through(self) -> "FEM":
        """Start near the identity. From random weights, a chain of eight forgets its first children."""
        width = self.last.width
        own = slice(TAPS // 2 * width, (TAPS // 2 + 1) * width)
        for layer, bias in (
            (self.first, 1.0),
            (self.last, -0.9),
        ):  # the biases carry signed values past the ReLU
            layer.weight[...] = (0.3 * layer.weight[...]).at[own].set(0.9 * jnp.eye(width))
            layer.bias[...] = jnp.full(width, bias)
        return self


class Sign(Conv):
    """`2 o - 1` for one child's bit `o`, in every channel. It reads the bits twice, to double them."""

    def __init__(self, child: int, width: int) -> None:
        self.width, self.taps, self.per_child = width, 1, False
        self.weight = Constant(jnp.zeros((2 * STAGES, width)).at[child::STAGES].set(UNIT))
        self.bias = Constant(jnp.full(width, -1.0))


class FeatureMask(nnx.Module):
    """`H + g(H) (2 o - 1)` with `g ≥ 0`: how a decoded child enters the PPN's next stage."""

    def __init__(self, child: int, width: int, *, rngs: nnx.Rngs) -> None:
        self.child = child
        self.gate = Conv(width, width, rngs=rngs)
        self.gate.bias[...] = jnp.full(width, 0.1).at[child % width].set(0.7)  # a channel for each child
        self.sign = Sign(child, width)
        self.add = Add(2, width)

    def __call__(self, ops: Ops, hidden: Activations) -> Activations:
        bits = ops.earlier(self.child + 1)
        masked = ops.mul(self.gate(ops, hidden), self.sign(ops, bits, bits, output=Output.LINEAR))
        return self.add(ops, hidden, masked, output=Output.LINEAR)


class PPN(nnx.Module):
    """The Pretrained Prior Network: a chain of eight stages. Its DAR sees only the priors."""

    def __init__(self, config: ConfigDict, *, rngs: nnx.Rngs) -> None:
        width, hidden = config.ppn.width, config.ppn.head
        later = [FEM(width, width, rngs=rngs).pass_through() for _ in range(1, STAGES)]
        self.fems = nnx.List([FEM(ONES.width, width, rngs=rngs), *later])
        self.masks = nnx.List([FeatureMask(j, width, rngs=rngs) for j in range(STAGES - 1)])
        self.heads = nnx.List([Conv(width, hidden, rngs=rngs) for _ in range(STAGES)])
        self.logits = nnx.List([Conv(hidden, 1, rngs=rngs) for _ in range(STAGES)])

    def __call__(self, ops: Ops) -> Prior:
        features = [self.fems[0](ops, ops.context(ONES.name))]
        for mask, fem in zip(self.masks, self.fems[1:], strict=True):
            features.append(fem(ops, mask(ops, features[-1])))
        heads = [head(ops, x) for head, x in zip(self.heads, features, strict=True)]
        priors, logits = (
            [layer(ops, x, output=output) for layer, x in zip(self.logits, heads, strict=True)]
            for output in (Output.PRIOR, Output.LOGITS)
        )
        return Prior(features, priors, logits)


class Refinement(nnx.Module):
    """The MLP that turns a stage's features, and its prior if there is a PPN, into a logit."""

    def __init__(self, inputs: int, config: ConfigDict, *, rngs: nnx.Rngs) -> None:
        widths, priors = tuple(config.dar.mlp), 1 if config.ppn else 0
        self.mlp = MLP(inputs + priors, widths, rngs=rngs)
        self.logit = Conv(widths[-1] + PRIOR_COPIES * priors, 1, rngs=rngs)
        # Training starts from the prior, and only has to learn the correction.
        self.logit.weight[...] = (0.1 * self.logit.weight[...]).at[widths[-1] :].set(UNIT)

    def __call__(self, ops: Ops, features: list[Activations], prior: list[Activations]) -> Activations:
        hidden = self.mlp(ops, *features, *prior)
        return self.logit(ops, hidden, *prior * PRIOR_COPIES, output=Output.LOGITS)


class DAR(nnx.Module):
    """The Distribution Agnostic Refiner: every stage extracts features anew from the decoded children."""

    def __init__(self, config: ConfigDict, *, rngs: nnx.Rngs) -> None:
        width = config.dar.width
        self.shared = FEM(LSOP.width, width, rngs=rngs)
        self.fems = nnx.List([FEM(STAGES, width, rngs=rngs) for _ in range(1, STAGES)])
        self.stages = nnx.List(
            [Refinement(2 * width if j else width, config, rngs=rngs) for j in range(STAGES)]
        )

    def __call__(self, ops: Ops, prior: Prior | None) -> list[Activations]:
        shared = self.shared(ops, ops.context(LSOP.name))
        features = [[shared]] + [[shared, fem(ops, ops.earlier(j))] for j, fem in enumerate(self.fems, 1)]
        priors = [[child] for child in prior.children] if prior else [[]] * STAGES
        return [stage(ops, *inputs) for stage, *inputs in zip(self.stages, features, priors, strict=True)]
