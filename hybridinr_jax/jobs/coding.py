"""Overfit and code GoPCs, here or on a cluster, unless an interrupted run has done so."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

from ml_collections import ConfigDict

from hybridinr_jax.fitting.gopc import fit
from hybridinr_jax.format.container import VERSION
from hybridinr_jax.jobs import journal, tiles
from hybridinr_jax.jobs.grouping import Gopc
from hybridinr_jax.jobs.journal import Coded
from hybridinr_jax.jobs.tiles import Network
from hybridinr_jax.jobs.workers import MEMORY_BYTES, Workers
from hybridinr_jax.signals.model import Model
from hybridinr_jax.signals.occupancy.octree import Octree

GOPCS_A_FIT = 4  # vmapped together on one machine
CORES = 8  # that a GoPC can keep busy, however few its tiles
SUBSTREAM_NODES = 20_000  # at least, since a substream costs a few bytes and some Python
FIT_SHARE = 0.7  # of the progress bar, if there is any overfitting

Report = Callable[[float], None]


@dataclass(frozen=True)
class Recipe:
    """Everything besides the octrees that decides their bytes. It travels to the workers."""

    config: ConfigDict
    models: tuple[bytes, ...] | None
    time_budget: float | None


def code_all(
    gopcs: Iterable[Gopc], recipe: Recipe, workers: Workers, folder: Path | None, report: Report
) -> Iterator[tuple[Gopc, Coded | None]]:
    """Each GoPC in turn, with its result, or None if it has no octree. `folder` is for the journal."""
    settings = VERSION, recipe.config.to_json_best_effort(sort_keys=True), recipe.models, recipe.time_budget
    done = 0.0

    def code_batch(batch: list[Gopc]) -> list[tuple[Gopc, Coded | None]]:
        notes = [journal.note_for(folder, gopc.octrees, settings) if folder else None for gopc in batch]
        results = [journal.recall(note) if note else None for note in notes]
        todo = [i for i, gopc in enumerate(batch) if gopc.octrees and not results[i]]
        octrees, share = [batch[i].octrees for i in todo], sum(batch[i].share for i in todo)
        fresh = _code(octrees, share, recipe, workers, lambda part: report(done + part * share))
        for i, coded in zip(todo, fresh, strict=False):  # With nothing to do, `fresh` never starts.
            results[i] = coded
            if note := notes[i]:
                journal.remember(note, coded)
        return list(zip(batch, results, strict=True))

    remaining = iter(gopcs)
    if workers.cluster:
        batches = workers.ahead(lambda gopc: code_batch([gopc]), remaining, lambda gopc: gopc.held_bytes)
    else:
        batches = map(code_batch, iter(lambda: list(islice(remaining, GOPCS_A_FIT)), []))
    for results in batches:
        done += sum(gopc.share for gopc, _ in results)
        yield from results
        report(done)
        results.clear()  # before the next batch is read


def _code(
    gopcs: list[list[Octree]], share: float, recipe: Recipe, workers: Workers, report: Report
) -> Iterator[Coded]:
    reached = 0.0

    def fitting(part: float) -> None:
        nonlocal reached
        report(reached := FIT_SHARE * part)

    work = partial(_fit, gopcs, share, recipe)
    fitted = workers.cluster.run(work) if workers.cluster else work(workers.threads, fitting)
    tasks = [
        (network, octree.with_tail(tail), _substreams(octree, len(octrees)))
        for (network, tails), octrees in zip(fitted, gopcs, strict=True)
        for octree, tail in zip(octrees, tails, strict=True)
    ]
    results = workers.ahead(
        lambda task: tiles.encode(workers, *task),
        tasks,
        lambda task: task[1].nodes if workers.cluster else _memory(task[1]),
    )
    numbered = enumerate(results, 1)
    for (network, _), octrees in zip(fitted, gopcs, strict=True):
        payloads = []
        for number, payload in islice(numbered, len(octrees)):
            payloads.append(payload)
            report(reached + (1 - reached) * number / len(tasks))
        yield Coded(network, tuple(payloads))


def _fit(
    gopcs: list[list[Octree]], share: float, recipe: Recipe, threads: int = 1, report: Report = lambda _: None
) -> list[tuple[Network, tuple[int, ...]]]:
    models = None if recipe.models is None else [_load_model(data) for data in recipe.models]
    seconds = None if recipe.time_budget is None else recipe.time_budget * share
    refiners = fit(gopcs, recipe.config, models, threads, seconds, report)
    return [(Network.of(refiner.model, refiner.enhancement), refiner.tails) for refiner in refiners]


_load_model = lru_cache(maxsize=8)(Model.from_bytes)


def _memory(octree: Octree) -> int:
    return tiles.memory(octree.points, dense=2 * octree.nodes < octree.points)


def _substreams(octree: Octree, tile_count: int) -> int:
    """A power of two that makes up for tiles too few, or too large, to run side by side on every core."""
    side_by_side = max(1, min(tile_count, MEMORY_BYTES // _memory(octree)))
    substreams = 1
    while substreams * side_by_side < CORES and octree.nodes >= 2 * substreams * SUBSTREAM_NODES:
        substreams *= 2
    return substreams
