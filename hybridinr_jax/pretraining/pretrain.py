"""Pretrain a PPN, or a DAR's base layer under a frozen PPN, and export it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.errors import CodecError
from hybridinr_jax.fitting import devices, optimisers
from hybridinr_jax.fitting.loop import State, descend, mean_bits
from hybridinr_jax.fitting.rates import rates_at
from hybridinr_jax.kernels.jit import keep_compiled_code
from hybridinr_jax.kernels.program import as_floats
from hybridinr_jax.models.export import NotExportable, export
from hybridinr_jax.models.float_ops import clipped
from hybridinr_jax.models.hybrid import Hybrid, inputs_of, variables_of, with_weights
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.pretraining import runs
from hybridinr_jax.pretraining.data import Corpus, Measurements
from hybridinr_jax.pretraining.supply import Supply
from hybridinr_jax.signals import model
from hybridinr_jax.signals.model import Model, refined

_STEPS_PER_CALL = 64


@dataclass(frozen=True)
class Round:
    """Mean bits a node after one round. `unrounded` is the validation figure of the float original."""

    number: int
    steps: int
    training: float
    validation: float
    unrounded: float


def starting_network(config: ConfigDict) -> Hybrid:
    """Random weights or those of `config.start`. A PPN under a DAR comes from `config.prior`."""
    network = Hybrid(config.architecture, rngs=nnx.Rngs(config.seed))
    if config.start:
        network = _with_part(network, "dar" if network.dar else "ppn", config.start, config)
    return _with_part(network, "ppn", config.prior, config) if network.ppn and network.dar else network


def _with_part(network: Hybrid, part: str, source: str, config: ConfigDict) -> Hybrid:
    other = model.load(source)
    own = {name: tensor for name, tensor in other.program.tensors.items() if name.startswith(f"{part}/")}
    shapes = {name: variable.shape for name, variable in variables_of(network).items()}
    if other.architecture[part] != runs.plain(config.architecture[part]) or any(
        shapes.get(name) != tensor.shape for name, tensor in own.items()
    ):
        raise CodecError(f"{source}: its {part.upper()} is not the one in this config; pretrain that first")
    return with_weights(network, as_floats(own))


def exported(config: ConfigDict, network: Hybrid) -> Model:
    return Model.from_bytes(Model(config.name, runs.plain(config.architecture), export(network)).to_bytes())


def pretrain(config: ConfigDict, corpus: Corpus | Measurements) -> Iterator[Round]:
    """Train or resume the run in `runs.folder_of(config)`. Each round leaves a checkpoint and a model."""
    keep_compiled_code()
    network, inputs = starting_network(config), inputs_of(config.architecture)
    weights = {name: variable[...] for name, variable in variables_of(network).items()}
    trained = {n: weights[n] for n, v in refined(variables_of(network)).items() if isinstance(v, nnx.Param)}
    optimiser = optax.chain(
        optimisers.direction(config.optimiser), optax.add_decayed_weights(config.weight_decay)
    )

    def bits(own: Any, batch: Sample, rounding: bool = True) -> jax.Array:
        return mean_bits(with_weights(network, own), inputs, batch, rounding)

    @partial(jax.jit, static_argnums=2)
    def validate(own: Any, batches: Sample, rounding: bool) -> jax.Array:
        return jax.lax.map(partial(bits, own, rounding=rounding), batches).mean()

    train = devices.jit(partial(descend, bits, optimiser, partial(jax.tree.map, clipped)))
    supply, folder = Supply(config, corpus, inputs), runs.claim(config)
    options = ocp.CheckpointManagerOptions(max_to_keep=1, enable_async_checkpointing=False)
    with (
        ocp.CheckpointManager(folder.absolute() / runs.CHECKPOINTS, options=options) as saved,
        ThreadPoolExecutor(1) as loader,
        ExitStack() as leaving,
    ):
        leaving.callback(supply.stopped.set)  # or Ctrl-C would wait for the next round's clouds
        state, first = State(trained, optimiser.init(trained)), saved.latest_step() or 0
        if first >= config.rounds:
            return
        if first:
            state = saved.restore(first, args=ocp.args.StandardRestore(state))
        state = jax.device_put(state, devices.split_along(None, config.batch))
        held_out, upcoming = supply.validation(), loader.submit(supply.round, first)
        for number in range(first + 1, config.rounds + 1):
            pool = upcoming.result()
            if number < config.rounds:
                upcoming = loader.submit(supply.round, number)
            state, loss = _train_round(config, train, state, pool, number - 1)
            if not np.isfinite(loss):
                raise CodecError(f"{folder}: training diverged; lower --config.rate and start a new run")
            runs.save_floats(folder, weights | state.parameters)
            with suppress(NotExportable):
                exported(config, with_weights(network, state.parameters)).save(folder)
            saved.save(number, args=ocp.args.StandardSave(state))
            scores = (float(validate(state.parameters, held_out, rounding)) for rounding in (True, False))
            yield Round(number, number * config.batches_per_round * config.passes, loss, *scores)


def _train_round(
    config: ConfigDict, train: Any, state: State, pool: Sample, number: int
) -> tuple[State, float]:
    """Every device takes a share of each batch's nodes."""
    steps, losses = config.batches_per_round * config.passes, []
    for start in range(0, steps, _STEPS_PER_CALL):
        own = np.arange(start, min(start + _STEPS_PER_CALL, steps))
        rates = rates_at(
            number * steps + own, config.rounds * steps, config.rate, config.final_rate, config.decay
        )
        batches = jax.device_put(pool.take(own), devices.split_along(1, config.batch))
        state, loss = train(state, batches, rates)
        losses.append(np.asarray(loss))
    return state, float(np.concatenate(losses).mean())
