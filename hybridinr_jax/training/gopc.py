"""Choose each GoPC's model by measured cost, and its enhancement where that pays for itself."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from time import monotonic

import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax.geometry import enhancement
from hybridinr_jax.geometry.model import Model, named
from hybridinr_jax.geometry.octree import Octree
from hybridinr_jax.geometry.walk import TileCodec
from hybridinr_jax.training.tasks import steps_for, task_for
from hybridinr_jax.training.trial import Trial

Gopc = Sequence[Octree]
PREFERENCE = 0.985  # a later model in the bank is slower, so it must save this much


@dataclass(frozen=True, eq=False)
class Refiner:
    model: Model
    enhancement: bytes = b""


def fit(
    gopcs: Sequence[Gopc],
    config: ConfigDict,
    models: Sequence[Model] | None = None,
    threads: int = 1,
    seconds: float | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> list[Refiner]:
    """A refiner for each GoPC, from `models` or else those that the config names."""
    deadline = None if seconds is None else monotonic() + seconds
    bank = models or [named(name) for name in config.models]
    with ThreadPoolExecutor(threads) as pool:
        refiners = [Refiner(_choose(gopc, bank, config.seed, pool)) for gopc in gopcs]
        if config.start != "pretrained":
            refiners = _ablated(refiners, config)
        todo = [i for i, gopc in enumerate(gopcs) if steps_for(gopc, config.overfit)]
        total = len(todo)

        def report(before: int, count: int, part: float) -> None:
            progress((before + count * part) / total)

        while todo and (deadline is None or monotonic() < deadline):
            model = refiners[todo[0]].model  # GoPCs of one model are overfitted together
            group = [i for i in todo if refiners[i].model is model][: _at_once(config, len(todo))]
            now, told = monotonic(), partial(report, total - len(todo), len(group))
            until = None if deadline is None else now + (deadline - now) * len(group) / len(todo)
            coded = _enhance(model, [gopcs[i] for i in group], config, pool, until, told)
            for i, data in zip(group, coded, strict=True):
                refiners[i] = Refiner(model, data)
                todo.remove(i)
    return refiners


def _at_once(config: ConfigDict, gopcs: int) -> int:
    if config.overfit.vmap or gopcs == 1:
        return gopcs
    from hybridinr_jax.training import devices

    return 1 if devices.is_one_cpu() else gopcs  # batched products are slow on a CPU


def _ablated(refiners: list[Refiner], config: ConfigDict) -> list[Refiner]:
    from hybridinr_jax.training.variants import variant

    variants = {own: variant(own, config.start, config.seed) for own in {r.model for r in refiners}}
    return [Refiner(variants[refiner.model]) for refiner in refiners]


def _choose(gopc: Gopc, bank: Sequence[Model], seed: int, pool: ThreadPoolExecutor) -> Model:
    if len(bank) == 1:
        return bank[0]
    costs = pool.map(lambda model: Trial.for_choosing(gopc, model, seed).bits(model.program).mean(), bank)
    return bank[int(np.argmin([cost / PREFERENCE**rank for rank, cost in enumerate(costs)]))]


def _enhance(
    model: Model,
    gopcs: list[Gopc],
    config: ConfigDict,
    pool: ThreadPoolExecutor,
    deadline: float | None,
    progress: Callable[[float], None],
) -> list[bytes]:
    drawn = [pool.submit(task_for, gopc, model.program.inputs, model.schedule, config) for gopc in gopcs]
    trials = [pool.submit(Trial.for_checking, gopc, model, config.seed) for gopc in gopcs]
    from hybridinr_jax.training.overfit import overfit  # JAX loads while the nodes are drawn

    tasks = [task.result() for task in drawn]
    changes = overfit(model.architecture, model.program.tensors, tasks, config.overfit, deadline, progress)
    return [
        data if _pays(model, data, gopc, trial.result()) else b""
        for data, gopc, trial in zip(map(enhancement.encode, changes), gopcs, trials, strict=True)
    ]


def _pays(model: Model, data: bytes, gopc: Gopc, trial: Trial) -> bool:
    """Whether the GoPC is smaller with this enhancement. Where a sample leaves doubt, code it both ways."""
    saved = trial.bits(model.program) - trial.bits(enhancement.apply(model, data))
    margin = saved.mean() - 8 * len(data) / sum(octree.nodes for octree in gopc)
    # A sample of some tiles says less about the others.
    doubt = 5 * saved.std() / np.sqrt(len(saved)) + (0 if trial.tiles == len(gopc) else abs(saved.mean()) / 2)
    if abs(margin) > doubt and len(saved) >= 8:
        return bool(margin > 0)
    codecs = TileCodec(model, b"", "cpu"), TileCodec(model, data, "cpu")
    plain, enhanced = (sum(len(codec.encode(octree)) for octree in gopc) for codec in codecs)
    return enhanced + len(data) + 8 + 4 * len(gopc) < plain  # with room for its record and the lanes' ends
