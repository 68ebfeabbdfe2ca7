"""Overfit an enhancement layer to each of several GoPCs at once, under a frozen PPN and base layer."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from time import monotonic
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.geometry.enhancement import STEP_ONE, Change
from hybridinr_jax.geometry.model import refined
from hybridinr_jax.kernels.jit import keep_compiled_code
from hybridinr_jax.kernels.program import WEIGHT_ONE
from hybridinr_jax.models.hybrid import Hybrid, as_floats, inputs_of, with_weights
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.models.smc import SMC, Tensors, integers
from hybridinr_jax.training import devices, optimisers
from hybridinr_jax.training.loop import State, descend, occupancy_bits, rates_at
from hybridinr_jax.training.tasks import Task

STEPS_PER_CALL = 16


class Learned(NamedTuple):
    enhancement: Tensors
    smc: SMC


class _Compiled(NamedTuple):
    start: Callable[..., State]
    advance: Callable[..., tuple[State, jax.Array]]
    finish: Callable[..., tuple[jax.Array, Tensors]]


def overfit(
    architecture: dict[str, Any],
    tensors: dict[str, np.ndarray],
    tasks: Sequence[Task],
    settings: ConfigDict,
    deadline: float | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> list[dict[str, Change]]:
    """The change to the base layer for each task. One that diverges changes nothing.

    By `deadline`, on the monotonic clock, the learning rate has run down and the steps stop.
    """
    keep_compiled_code()
    code = _compile(json.dumps(architecture), settings.optimiser, settings.smc, settings.step)
    shares, frozen = partial(jax.device_put, device=devices.split_along(0, len(tasks))), as_floats(tensors)
    nodes = shares(np.array([task.nodes / settings.thrift for task in tasks], np.float32))
    state, longest = code.start(refined(frozen), nodes), max(task.steps for task in tasks)
    healthy, began, spent = np.ones(len(tasks), bool), 0.0, 0.0
    for first in range(0, longest, STEPS_PER_CALL):
        if deadline is not None and (monotonic() >= deadline):
            break
        steps = np.arange(first, first + STEPS_PER_CALL)
        rates = [rates_at(steps, task.steps, settings.rate, settings.final_rate, spent) for task in tasks]
        batches = [
            jax.tree.map(partial(np.take, indices=steps, axis=0, mode="wrap"), t.batches) for t in tasks
        ]
        stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *batches)
        state, losses = code.advance(frozen, nodes, state, shares(stacked), shares(np.stack(rates)))
        healthy &= np.isfinite(losses).all(axis=1)
        began = began or monotonic()  # after the first call, which may compile
        if deadline is not None:
            spent = (monotonic() - began) / max(deadline - began, 1e-9)
        progress(min(1.0, max(spent, (first + STEPS_PER_CALL) / longest)))
    sizes, whole = jax.device_get(code.finish(state.parameters))
    return [
        {
            name: Change.of(round(STEP_ONE * step) if ok else STEP_ONE, values[index] * ok)
            for (name, values), step in zip(whole.items(), sizes[index], strict=True)
        }
        for index, ok in enumerate(healthy & np.isfinite(sizes).all(axis=1))
    ]


@lru_cache(maxsize=16)
def _compile(architecture: str, optimiser_name: str, supervised: bool, step: float) -> _Compiled:
    config, optimiser = ConfigDict(json.loads(architecture)), optimisers.direction(optimiser_name)

    def loss(frozen: Tensors, nodes: jax.Array, learned: Learned, batch: Sample) -> jax.Array:
        smc = learned.smc if supervised else jax.lax.stop_gradient(learned.smc)
        enhanced = {name: frozen[name] + change for name, change in smc(learned.enhancement).items()}
        network = with_weights(Hybrid(config, rngs=nnx.Rngs(0)), frozen | enhanced)
        bits = occupancy_bits(network, inputs_of(config), batch)
        return bits + smc.bits(learned.enhancement) / nodes if supervised else bits

    def start(base: Tensors, _: jax.Array) -> State:
        learned = Learned(jax.tree.map(jnp.zeros_like, base), SMC(len(base), step))
        return State(learned, optimiser.init(learned))

    def advance(frozen: Tensors, nodes: jax.Array, *rest: Any) -> tuple[State, jax.Array]:
        return descend(partial(loss, frozen, nodes), optimiser, _within_reach, *rest)

    def finish(learned: Learned) -> tuple[jax.Array, Tensors]:
        whole = jax.tree.map(
            lambda v: integers(v).astype(jnp.int32), learned.smc.in_steps(learned.enhancement)
        )
        return learned.smc.steps(), whole

    own = State(0, optimisers.State(count=None, moments=0))  # a shared count keeps `cond` a real branch
    return _Compiled(
        jax.jit(jax.vmap(start, (None, 0), own)),
        jax.jit(jax.vmap(advance, (None, 0, own, 0, 0), (own, 0))),
        jax.jit(jax.vmap(finish)),
    )


def _within_reach(learned: Learned) -> Learned:
    """No weight can use a larger change than from one end of its range to the other."""
    reach = 256 / WEIGHT_ONE
    return learned._replace(
        enhancement=jax.tree.map(lambda t: jnp.clip(t, -reach, reach), learned.enhancement)
    )
