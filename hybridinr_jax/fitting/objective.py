"""What overfitting minimises, as functions of plain arrays with a leading axis of GoPCs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.fitting import optimisers
from hybridinr_jax.fitting.loop import State, descend, mean_bits
from hybridinr_jax.kernels.program import WEIGHT_ONE
from hybridinr_jax.models.hybrid import Hybrid, inputs_of, with_weights
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.models.smc import SMC, Tensors, integers
from hybridinr_jax.signals.model import refined

_REACH = 256 / WEIGHT_ONE  # from one end of a weight's range to the other


class Learned(NamedTuple):
    enhancement: Tensors
    smc: SMC


class Objective:
    """`frozen` is the PPN and the base layer. A state is the leaves of a `State` of `Learned`."""

    def __init__(self, architecture: dict[str, Any], optimiser: str, supervised: bool) -> None:
        self.architecture, self.supervised = ConfigDict(architecture), supervised
        self.optimiser, self.inputs = optimisers.direction(optimiser), inputs_of(self.architecture)
        self.axes = State(0, optimisers.own_axes(optimiser))

    def loss(self, frozen: Tensors, nodes: jax.Array, learned: Learned, batch: Sample) -> jax.Array:
        """Bits a node: those of its children, plus its share of the enhancement's."""
        smc = learned.smc if self.supervised else jax.lax.stop_gradient(learned.smc)
        enhanced = {name: frozen[name] + change for name, change in smc(learned.enhancement).items()}
        network = with_weights(Hybrid(self.architecture, rngs=nnx.Rngs(0)), frozen | enhanced)
        bits = mean_bits(network, self.inputs, batch)
        return bits + smc.bits(learned.enhancement) / nodes if self.supervised else bits

    def start(self, frozen: Tensors, steps: jax.Array) -> list[jax.Array]:
        """No enhancement yet, and SMC's first step for each GoPC."""
        return jax.tree.leaves(_each(partial(self._start, frozen), 0, self.axes, len(steps))(steps))

    def advance(
        self, frozen: Tensors, state: list[jax.Array], nodes: jax.Array, batches: tuple, rates: jax.Array
    ) -> tuple[list[jax.Array], jax.Array, jax.Array, Tensors]:
        """Take some steps. Gives the new state, the losses, SMC's steps and the enhancement's integers."""

        def alone(state: State, nodes: jax.Array, batches: Sample, rates: jax.Array) -> Any:
            loss = partial(self.loss, frozen, nodes)
            state, losses = descend(loss, self.optimiser, _within_reach, state, batches, rates)
            enhancement, smc = state.parameters
            return state, losses, smc.steps(), jax.tree.map(integers, smc.in_steps(enhancement))

        structure = jax.tree.structure(jax.eval_shape(self._start, frozen, 1.0))
        together = _each(alone, (self.axes, 0, 0, 0), (self.axes, 0, 0, 0), len(nodes))
        new, losses, steps, whole = together(
            jax.tree.unflatten(structure, state), nodes, Sample(*batches), rates
        )
        return jax.tree.leaves(new), losses, steps, whole

    def _start(self, frozen: Tensors, step: jax.Array) -> State:
        base = refined(frozen)
        learned = Learned(jax.tree.map(jnp.zeros_like, base), SMC(len(base), step))
        return State(learned, self.optimiser.init(learned))


def _each(function: Callable[..., Any], in_axes: Any, out_axes: Any, gopcs: int) -> Callable[..., Any]:
    """`jax.vmap`, but one GoPC gets plain matrix products, which a CPU runs twice as fast as batched ones."""
    if gopcs > 1:
        return jax.vmap(function, in_axes, out_axes)

    def along(change: Callable[[jax.Array], jax.Array], axes: Any, values: Any) -> Any:
        def part(axis: int | None, own: Any) -> Any:
            return own if axis is None else jax.tree.map(change, own)

        return jax.tree.map(part, axes, values, is_leaf=lambda axis: axis is None)

    return lambda *values: along(
        lambda a: a[None], out_axes, function(*along(lambda a: a[0], in_axes, values))
    )


def _within_reach(learned: Learned) -> Learned:
    return learned._replace(enhancement=jax.tree.map(lambda t: t.clip(-_REACH, _REACH), learned.enhancement))
