"""Choose each GoPC's model by measured cost, and its enhancement where that pays for itself."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax.geometry import enhancement
from hybridinr_jax.geometry.model import Model, named
from hybridinr_jax.geometry.octree import Octree
from hybridinr_jax.geometry.trial import Trial
from hybridinr_jax.geometry.walk import TileCodec
from hybridinr_jax.training.tasks import steps_for, task_for

PREFERENCE = 0.985  # a later model is slower, so it must save this much


@dataclass(frozen=True, eq=False)
class Refiner:
    model: Model
    enhancement: bytes = b""


def fit(
    gopcs: Sequence[Sequence[Octree]],
    config: ConfigDict,
    models: Sequence[Model] | None = None,
    threads: int = 1,
    seconds: float | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> list[Refiner]:
    """A refiner for each GoPC, from `models` or else those that the config names."""
    deadline = None if seconds is None else time.monotonic() + seconds
    bank = models or [named(name) for name in config.models]
    with ThreadPoolExecutor(threads) as pool:
        refiners = [Refiner(_choose(gopc, bank, config.seed, pool)) for gopc in gopcs]
        if config.start != "pretrained":
            from hybridinr_jax.training.variants import variant

            variants = {
                model: variant(model, config.start, config.seed) for model in {r.model for r in refiners}
            }
            refiners = [Refiner(variants[refiner.model]) for refiner in refiners]
        pending = defaultdict(list)
        for index, gopc in enumerate(gopcs):
            if steps_for(gopc, config.overfit) and seconds != 0:
                pending[refiners[index].model].append(index)
        for number, (model, indices) in enumerate(pending.items()):
            own = [gopcs[index] for index in indices]
            until = deadline and deadline - (deadline - time.monotonic()) * (1 - 1 / (len(pending) - number))
            coded = _enhance(
                model, own, config, pool, until, lambda part, n=number: progress((n + part) / len(pending))
            )
            for index, data in zip(indices, coded, strict=True):
                refiners[index] = Refiner(model, data)
    return refiners


def _choose(gopc: Sequence[Octree], bank: Sequence[Model], seed: int, pool: ThreadPoolExecutor) -> Model:
    if len(bank) == 1:
        return bank[0]
    costs = pool.map(lambda model: Trial.for_choosing(gopc, model, seed).bits(model.program).mean(), bank)
    return bank[int(np.argmin([cost / PREFERENCE**rank for rank, cost in enumerate(costs)]))]


def _enhance(
    model: Model,
    gopcs: list[Sequence[Octree]],
    config: ConfigDict,
    pool: ThreadPoolExecutor,
    deadline: float | None,
    progress: Callable[[float], None],
) -> list[bytes]:
    drawn = [pool.submit(task_for, gopc, model.program.inputs, model.schedule, config) for gopc in gopcs]
    from hybridinr_jax.training.overfit import overfit  # JAX loads while the nodes are drawn

    tasks = [task.result() for task in drawn]
    trials = [pool.submit(Trial.for_checking, gopc, model, config.seed) for gopc in gopcs]
    changes = overfit(model.architecture, model.program.tensors, tasks, config.overfit, deadline, progress)
    coded = map(enhancement.encode, changes)
    return [
        data if _pays(model, data, gopc, trial.result()) else b""
        for data, gopc, trial in zip(coded, gopcs, trials, strict=True)
    ]


def _pays(model: Model, data: bytes, gopc: Sequence[Octree], trial: Trial) -> bool:
    """Whether the GoPC is smaller with this enhancement. Where a sample leaves doubt, code it both ways."""
    saved = trial.bits(model.program) - trial.bits(enhancement.apply(model, data))
    nodes = sum(octree.nodes for octree in gopc)
    doubt = 5 * saved.std() / np.sqrt(len(saved)) + abs(saved.mean()) / 2
    margin = saved.mean() - 8 * len(data) / nodes
    if abs(margin) > doubt and len(saved) >= 8:
        return bool(margin > 0)
    plain, enhanced = (
        sum(len(codec.encode(octree)) for octree in gopc)
        for codec in (TileCodec(model), TileCodec(model, data))
    )
    return enhanced + len(data) + 8 + 4 * len(gopc) < plain  # with room for its record and the lanes' ends
