"""Choose each GoPC's model by measured cost, and its enhancement where that pays for itself."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from time import monotonic
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax.fitting.signals import signal_of
from hybridinr_jax.fitting.tasks import count_nodes, room_for_walks, steps_for, task_for
from hybridinr_jax.fitting.trial import Trial
from hybridinr_jax.fitting.walks import Walks
from hybridinr_jax.signals import enhancement
from hybridinr_jax.signals.codecs import Part, codec
from hybridinr_jax.signals.model import Model, named
from hybridinr_jax.signals.occupancy.octree import Octree, Tail

Gopc = Sequence[Part]  # of one signal
PREFERENCE = 0.985  # a later model in the bank is slower, so it must save this much


@dataclass(frozen=True, eq=False)
class Refiner:
    model: Model
    enhancement: bytes
    tails: tuple[Tail, ...]  # for each octree, the finest scales that bypass the networks


def fit(
    gopcs: Sequence[Gopc],
    config: ConfigDict,
    models: Sequence[Model] | None = None,
    threads: int = 1,
    seconds: float | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> list[Refiner]:
    """A refiner for each GoPC, from `models` or else those that the config names.

    The last of them, which suits sparse clouds best, decides the tails.
    """
    deadline = None if seconds is None else monotonic() + seconds
    bank = models or [named(name) for name in config.models]
    signal = signal_of(bank[0].schedule)
    with ThreadPoolExecutor(threads) as pool:
        if seconds != 0 and any(steps_for(gopc, config.overfit) for gopc in gopcs):
            pool.submit(import_module, "jax")  # while the compiled loops below leave the GIL free
        cut = partial(signal.cut, model=bank[-1], settings=config.tail)
        walks = Walks(room_for_walks(gopcs, bank[-1].program.inputs, config.overfit))
        gopcs = [list(pool.map(cut, (signal.kept(part, walks) for part in gopc))) for gopc in gopcs]
        trials = [cache(partial(Trial.of, gopc, seed=config.seed)) for gopc in gopcs]
        chosen = [_choose(bank, trial, pool) for trial in trials]
        if config.start != "pretrained":
            chosen = _ablated(chosen, config)
        refiners = [_refiner(model, b"", gopc) for model, gopc in zip(chosen, gopcs, strict=True)]
        todo = [i for i, gopc in enumerate(gopcs) if steps_for(gopc, config.overfit)]
        total = len(todo)

        def report(before: int, count: int, part: float) -> None:
            progress((before + count * part) / total)

        while todo and (deadline is None or monotonic() < deadline):
            model = chosen[todo[0]]  # GoPCs of one model are overfitted together
            group = [i for i in todo if chosen[i] is model][: _at_once(config, len(todo))]
            now, told = monotonic(), partial(report, total - len(todo), len(group))
            until = None if deadline is None else now + (deadline - now) * len(group) / len(todo)
            enhancements = _enhance(model, [gopcs[i] for i in group], config, pool, walks, until, told)
            for i, data in zip(group, enhancements, strict=True):
                if config.overfit.always_send or _pays(model, data, gopcs[i], trials[i](model)):
                    recut = partial(signal.recut, model=model, enhanced_by=data, settings=config.tail)
                    refiners[i] = _refiner(model, data, pool.map(recut, gopcs[i]))
                todo.remove(i)
    return refiners


def _refiner(model: Model, data: bytes, gopc: Iterable[Part]) -> Refiner:
    return Refiner(
        model, data, tuple(Tail(part.tail, part.by_planes) for part in gopc if isinstance(part, Octree))
    )


def _at_once(config: ConfigDict, gopcs: int) -> int:
    if config.overfit.vmap or gopcs == 1:
        return gopcs
    from hybridinr_jax.fitting import devices

    return 1 if devices.is_one_cpu() else gopcs  # batched products are slow on a CPU


def _ablated(models: list[Model], config: ConfigDict) -> list[Model]:
    from hybridinr_jax.fitting.variants import variant

    variants = {model: variant(model, config.start, config.seed) for model in set(models)}
    return [variants[model] for model in models]


def _choose(bank: Sequence[Model], trial: Callable[[Model], Trial], pool: ThreadPoolExecutor) -> Model:
    if len(bank) == 1:
        return bank[0]
    trials = {model: trial(model) for model in reversed(bank)}  # The last one's walk can serve the others.
    costs = pool.map(lambda model: trials[model].bits(model.program).mean(), bank)
    return bank[int(np.argmin([cost / PREFERENCE**rank for rank, cost in enumerate(costs)]))]


def _enhance(
    model: Model,
    gopcs: list[Gopc],
    config: ConfigDict,
    pool: ThreadPoolExecutor,
    walks: Walks,
    deadline: float | None,
    progress: Callable[[float], None],
) -> list[bytes]:
    gopcs = [[signal_of(model.schedule).contested(part, config.tail) for part in gopc] for gopc in gopcs]
    drawn = [pool.submit(task_for, gopc, model.program.inputs, model.schedule, config) for gopc in gopcs]
    from hybridinr_jax.fitting.overfit import overfit

    tasks = [task.result() for task in drawn]
    walks.forget()  # Overfitting needs the memory.
    changes = overfit(model.architecture, model.program.tensors, tasks, config.overfit, deadline, progress)
    return list(map(enhancement.encode, changes))


def _pays(model: Model, data: bytes, gopc: Gopc, trial: Trial) -> bool:
    """Whether the GoPC is smaller with this enhancement. Where a sample leaves doubt, code it both ways."""
    saved = trial.bits(model.program) - trial.bits(enhancement.apply(model, data))
    margin = saved.mean() - 8 * len(data) / count_nodes(gopc)
    # A sample of some tiles says less about the others.
    doubt = 5 * saved.std() / np.sqrt(len(saved)) + (0 if trial.tiles == len(gopc) else abs(saved.mean()) / 2)
    if abs(margin) > doubt and len(saved) >= 8:
        return bool(margin > 0)
    codecs: tuple[Any, ...] = codec(model, b"", "cpu"), codec(model, data, "cpu")
    plain, enhanced = (sum(len(own.encode(part)) for part in gopc) for own in codecs)
    overhead = 8 + 4 * len(gopc)  # its record, and the substreams' ends
    return enhanced + len(data) + overhead < plain
