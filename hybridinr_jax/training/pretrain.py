"""Pretrain a PPN, or a DAR's base layer under a frozen PPN, and export it."""

import os
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.errors import CodecError
from hybridinr_jax.geometry import model, octree
from hybridinr_jax.geometry.model import Model, refined
from hybridinr_jax.kernels.jit import keep_compiled_code
from hybridinr_jax.kernels.program import Input
from hybridinr_jax.models.export import NotExportable, export
from hybridinr_jax.models.float_ops import clipped
from hybridinr_jax.models.hybrid import Hybrid, as_floats, inputs_of, variables_of, with_weights
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.training import devices, optimisers, runs, samples
from hybridinr_jax.training.data import Corpus
from hybridinr_jax.training.loop import State, descend, occupancy_bits
from hybridinr_jax.training.schedule import rates_at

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
    """Random weights, except in a PPN under a DAR, which comes from `config.prior`."""
    network = Hybrid(config.architecture, rngs=nnx.Rngs(config.seed))
    if not (network.ppn and network.dar):
        return network
    prior = model.load(config.prior)
    if prior.architecture["ppn"] != runs.plain(config.architecture.ppn):
        raise CodecError(f"{config.prior}: its PPN is not the one in this config; pretrain that PPN first")
    return with_weights(
        network, as_floats({n: t for n, t in prior.program.tensors.items() if n.startswith("ppn/")})
    )


def exported(config: ConfigDict, network: Hybrid) -> Model:
    return Model.from_bytes(Model(config.name, runs.plain(config.architecture), export(network)).to_bytes())


def pretrain(config: ConfigDict, corpus: Corpus) -> Iterator[Round]:
    """Train or resume the run in `runs.folder_of(config)`. Each round leaves a checkpoint and a model."""
    keep_compiled_code()
    network, inputs = starting_network(config), inputs_of(config.architecture)
    weights = {name: variable[...] for name, variable in variables_of(network).items()}
    trained = {n: weights[n] for n, v in refined(variables_of(network)).items() if isinstance(v, nnx.Param)}
    optimiser = optax.chain(
        optimisers.direction(config.optimiser), optax.add_decayed_weights(config.weight_decay)
    )

    def bits(own: Any, batch: Sample, rounding: bool = True) -> jax.Array:
        return occupancy_bits(with_weights(network, own), inputs, batch, rounding)

    @partial(jax.jit, static_argnums=2)
    def validate(own: Any, batches: Sample, rounding: bool) -> jax.Array:
        return jax.lax.map(partial(bits, own, rounding=rounding), batches).mean()

    train = jax.jit(partial(descend, bits, optimiser, partial(jax.tree.map, clipped)))
    stopped = Event()
    draw, folder = partial(_draw, config, corpus, inputs, stopped), runs.claim(config)
    options = ocp.CheckpointManagerOptions(max_to_keep=1, enable_async_checkpointing=False)
    with (
        ocp.CheckpointManager(folder.absolute() / "checkpoints", options=options) as saved,
        ThreadPoolExecutor(1) as loader,
        ExitStack() as leaving,
    ):
        leaving.callback(stopped.set)  # or Ctrl-C would wait for the next round's clouds
        state, first = State(trained, optimiser.init(trained)), saved.latest_step() or 0
        if first >= config.rounds:
            return
        if first:
            state = saved.restore(first, args=ocp.args.StandardRestore(state))
        state = jax.device_put(state, devices.split_along(None, config.batch))
        held_out, upcoming = draw(None), loader.submit(draw, first)
        for number in range(first + 1, config.rounds + 1):
            pool = upcoming.result()
            if number < config.rounds:
                upcoming = loader.submit(draw, number)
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
        rates = rates_at(number * steps + own, config.rounds * steps, config.rate, config.final_rate)
        batches = jax.tree.map(partial(np.take, indices=own, axis=0, mode="wrap"), pool)
        state, loss = train(state, jax.device_put(batches, devices.split_along(1, config.batch)), rates)
        losses.append(np.asarray(loss))
    return state, float(np.concatenate(losses).mean())


def _draw(
    config: ConfigDict, corpus: Corpus, inputs: tuple[Input, ...], stopped: Event, number: int | None
) -> Sample:
    """The batches of a round, or with None those for validation. The seed and the round decide them."""
    rng = np.random.default_rng([config.seed, 0 if number is None else number + 1])
    count = config.validation_clouds if number is None else config.clouds_per_round
    seeds = range(count) if number is None else rng.integers(1 << 62, size=count)

    def build(seed: int) -> octree.Octree:
        if stopped.is_set():
            raise CancelledError
        return octree.build(corpus.cloud(config.clouds, int(seed), validation=number is None))

    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
        octrees = list(pool.map(build, seeds))
    batches = max(1, config.batches_per_round // 16) if number is None else config.batches_per_round
    schedule = config.architecture.schedule
    return samples.sampler(schedule)(octrees, inputs, schedule, batches, config.batch, rng)
