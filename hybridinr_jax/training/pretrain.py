"""Pretrain a PPN, or a DAR's base layer under a frozen PPN, and export it."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from hybridinr_jax.errors import CodecError
from hybridinr_jax.geometry import model, octree
from hybridinr_jax.geometry.model import REFINED, Model
from hybridinr_jax.kernels.program import Input
from hybridinr_jax.models.export import export
from hybridinr_jax.models.float_ops import clipped
from hybridinr_jax.models.hybrid import Hybrid, as_floats, variables_of, with_weights
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.training import optimisers, samples
from hybridinr_jax.training.data import Corpus
from hybridinr_jax.training.loop import State, descend, occupancy_bits, rates_at

_STEPS_PER_CALL = 64


@dataclass(frozen=True)
class Round:
    """Mean bits a node after one round. `unrounded` is the validation figure of the float original."""

    number: int
    steps: int
    training: float
    validation: float
    unrounded: float


def output_of(config: ConfigDict) -> Path:
    return Path(config.output or Path("runs") / config.name)


def pretrain(config: ConfigDict, corpus: Corpus) -> Iterator[Round]:
    """Train or resume the run in `output_of(config)`. Each round leaves a checkpoint and a model."""
    network = _starting_network(config)
    inputs = _exported(config, network).program.inputs  # refuses what cannot be exported, before any work
    part = REFINED if network.dar else ""
    trained = {n: v[...] for n, v in variables_of(network).items() if n.startswith(part) and isinstance(v, nnx.Param)}
    optimiser = optax.chain(optimisers.direction(config.optimiser), optax.add_decayed_weights(config.weight_decay))

    def bits(weights: Any, batch: Sample, rounding: bool = True) -> jax.Array:
        return occupancy_bits(with_weights(network, weights), inputs, batch, rounding)

    train = jax.jit(partial(descend, bits, optimiser, partial(jax.tree.map, clipped)))
    validate = jax.jit(lambda w, batches, rounding: jax.lax.map(partial(bits, w, rounding=rounding), batches), static_argnums=2)
    draw = partial(_draw, config, corpus, inputs, config.architecture.schedule)
    folder = _claim(output_of(config), config)
    options = ocp.CheckpointManagerOptions(max_to_keep=1, enable_async_checkpointing=False)
    with ocp.CheckpointManager(folder.absolute() / "checkpoints", options=options) as saved, ThreadPoolExecutor(1) as loader:
        state, first = State(trained, optimiser.init(trained)), saved.latest_step() or 0
        if first:
            state = saved.restore(first, args=ocp.args.StandardRestore(state))
        state = jax.device_put(state, _sharding())
        held_out, upcoming = draw(None), loader.submit(draw, first)
        steps = config.batches_per_round * config.passes
        for number in range(first, config.rounds):
            pool, losses = upcoming.result(), []
            if number + 1 < config.rounds:
                upcoming = loader.submit(draw, number + 1)
            for start in range(0, steps, _STEPS_PER_CALL):
                own = np.arange(start, min(start + _STEPS_PER_CALL, steps))
                rates = rates_at(number * steps + own, config.rounds * steps, config.rate, config.final_rate)
                batches = jax.tree.map(partial(np.take, indices=own, axis=0, mode="wrap"), pool)
                state, loss = train(state, jax.device_put(batches, _sharding(None, "nodes")), rates)
                losses.append(float(loss.mean()))
            if not np.isfinite(losses[-1]):
                raise CodecError(f"{folder}: training diverged; lower --config.rate and start a new run")
            _exported(config, with_weights(network, state.parameters)).save(folder)
            saved.save(number + 1, args=ocp.args.StandardSave(state))
            scores = (float(validate(state.parameters, held_out, rounding).mean()) for rounding in (True, False))
            yield Round(number + 1, (number + 1) * steps, float(np.mean(losses)), *scores)


def _sharding(*axes: str | None) -> NamedSharding:
    """Every device takes a share of each batch's nodes."""
    return NamedSharding(Mesh(np.array(jax.local_devices()), ("nodes",)), PartitionSpec(*axes))


def _starting_network(config: ConfigDict) -> Hybrid:
    network = Hybrid(config.architecture, rngs=nnx.Rngs(config.seed))
    if not (network.ppn and network.dar):
        return network
    prior = model.load(config.prior)
    if prior.architecture["ppn"] != _plain(config.architecture.ppn):
        raise CodecError(f"{config.prior}: its PPN is not the one in this config; pretrain that PPN first")
    return with_weights(network, as_floats({n: t for n, t in prior.program.tensors.items() if n not in prior.refined}))


def _plain(config: ConfigDict) -> dict[str, Any]:
    return json.loads(config.to_json())


def _exported(config: ConfigDict, network: Hybrid) -> Model:
    exported = Model(config.name, _plain(config.architecture), export(network))
    return Model.from_bytes(exported.to_bytes())


def _claim(folder: Path, config: ConfigDict) -> Path:
    """Make the run's folder, or check that the run in it has these settings."""
    folder.mkdir(parents=True, exist_ok=True)
    record, settings = folder / "config.json", _plain(config) | {"output": ""}
    if config.architecture.ppn and config.architecture.dar:
        settings["prior"] = model.load(config.prior).hash.hex()
    if not record.exists():
        record.write_text(json.dumps(settings, indent=2))
    earlier = json.loads(record.read_text())
    if changed := sorted(key for key in settings | earlier if settings.get(key) != earlier.get(key)):
        raise CodecError(f"{folder}: this run has another {', '.join(changed)}; restore that or set --config.output")
    return folder


def _draw(config: ConfigDict, corpus: Corpus, inputs: tuple[Input, ...], schedule: str, number: int | None) -> Sample:
    """The batches of a round, or with None those for validation. The seed and the round decide them."""
    rng = np.random.default_rng([config.seed, 0 if number is None else number + 1])
    count = config.validation_clouds if number is None else config.clouds_per_round
    seeds = range(count) if number is None else rng.integers(1 << 62, size=count)
    octrees = [octree.build(corpus.cloud(config.clouds, int(seed), validation=number is None)) for seed in seeds]
    batches = max(1, config.batches_per_round // 16) if number is None else config.batches_per_round
    return samples.sampler(schedule)(octrees, inputs, schedule, batches, config.batch, rng)
