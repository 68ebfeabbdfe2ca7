"""Overfit and code GoPCs, here or on a cluster, unless an interrupted run has done so."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from math import log2
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from hybridinr_jax.fitting.gopc import fit
from hybridinr_jax.format.container import VERSION
from hybridinr_jax.jobs import journal, tiles
from hybridinr_jax.jobs.grouping import Gopc
from hybridinr_jax.jobs.journal import Coded
from hybridinr_jax.jobs.recipe import Recipe
from hybridinr_jax.jobs.tiles import Network
from hybridinr_jax.jobs.workers import MEMORY_BYTES, Workers
from hybridinr_jax.signals.codecs import Part
from hybridinr_jax.signals.occupancy.octree import Octree, Tail
from hybridinr_jax.signals.values.table import Search

GOPCS_A_FIT = 4  # vmapped together on one machine
CORES = 8  # that a GoPC can keep busy, however few its tiles
SUBSTREAM_NODES = 20_000  # at least, since a substream costs a few bytes and some Python
FIT_SHARE = 0.7  # of the progress bar, if there is any overfitting

Report = Callable[[float], None]


class _Role(NamedTuple):
    """Parts that share a refiner within a GoPC."""

    name: str
    effort: float  # the share of the preset's overfitting that they get


class _Fitted(NamedTuple):
    network: Network
    tails: tuple[Tail, ...]


def code_all(
    gopcs: Iterable[Gopc], recipe: Recipe, workers: Workers, folder: Path | None, report: Report
) -> Iterator[tuple[Gopc, Coded | None]]:
    """Each GoPC in turn, with its result, or None if it has no parts. `folder` is for the journal."""
    config = recipe.config.to_json_best_effort(sort_keys=True)
    settings = VERSION, config, recipe.models, recipe.time_budget, recipe.given
    done = 0.0

    def code_batch(batch: list[Gopc]) -> list[tuple[Gopc, Coded | None]]:
        notes = [journal.note_for(folder, g.parts, settings) if folder and g.parts else None for g in batch]
        results = [journal.recall(note) if note else None for note in notes]
        todo = [i for i, gopc in enumerate(batch) if gopc.parts and not results[i]]
        share = sum(batch[i].share for i in todo)
        fresh = _code([batch[i] for i in todo], share, recipe, workers, lambda p: report(done + p * share))
        for i, coded in zip(todo, fresh, strict=False):  # With nothing to do, `fresh` never starts.
            results[i] = coded
            if note := notes[i]:
                journal.remember(note, coded)
        return list(zip(batch, results, strict=True))

    if workers.cluster:
        batches = workers.ahead(lambda gopc: code_batch([gopc]), gopcs, lambda gopc: gopc.held_bytes)
    else:
        batches = map(code_batch, _batches(gopcs))
    for results in batches:
        done += sum(gopc.share for gopc, _ in results)
        yield from results
        report(done)
        results.clear()  # before the next batch is read


def _batches(gopcs: Iterable[Gopc]) -> Iterator[list[Gopc]]:
    batch: list[Gopc] = []
    for gopc in gopcs:
        batch.append(gopc)
        if len(batch) == GOPCS_A_FIT or not gopc.parts:
            yield batch
            batch.clear()
    yield batch


def _roles(gopc: Gopc, config: ConfigDict) -> dict[_Role, list[Part]]:
    """Overfitting goes where the bytes are: all of it to a role with half of them, and less in proportion."""
    # Only a preset that is in a hurry minds the bytes that no network can improve.
    total, roles = gopc.expected.total() + gopc.attribute_bytes * config.quick, defaultdict(list)
    for part in gopc.parts:
        share = gopc.expected[part.role] / total if gopc.expected[part.role] else 1
        # Powers of two, so that the same role of several GoPCs can be overfitted together.
        effort = 2.0 ** min(round(log2(2 * share)), 0) if share >= config.least_share else 0
        if not isinstance(part, Octree) and part.surroundings.search == Search.CHAIN:
            effort *= 2  # It has a whole scanning pattern to learn.
        roles[_Role(part.role, effort)].append(part)
    return roles


def _code(
    gopcs: list[Gopc], share: float, recipe: Recipe, workers: Workers, report: Report
) -> Iterator[Coded]:
    reached = 0.0

    def fitting(part: float) -> None:
        nonlocal reached
        report(reached := FIT_SHARE * part)

    roles = [_roles(gopc, recipe.config) for gopc in gopcs]
    work = partial(_fit, roles, share, recipe)
    fitted = workers.cluster.run(work) if workers.cluster else work(workers.threads, fitting)
    tasks: list[tuple[Network, Part, int]] = []
    for gopc, own in zip(gopcs, fitted, strict=True):
        tails = {name: iter(result.tails) for name, result in own.items()}
        for part in gopc.parts:
            if isinstance(part, Octree):
                part = part.with_tail(next(tails[part.role]))
            tasks.append((own[part.role].network, part, _substreams(part, gopc.tiles)))
    results = workers.ahead(
        lambda task: tiles.encode(workers, *task),
        tasks,
        lambda task: task[1].nodes if workers.cluster else _memory(task[1]),
    )
    numbered = enumerate(results, 1)
    for gopc, own in zip(gopcs, fitted, strict=True):
        payloads = []
        for number, payload in islice(numbered, len(gopc.parts)):
            payloads.append(payload)
            report(reached + (1 - reached) * number / len(tasks))
        yield Coded({name: result.network for name, result in own.items()}, tuple(payloads))


def _fit(
    gopcs: list[dict[_Role, list[Part]]],
    share: float,
    whole: Recipe,
    threads: int = 1,
    report: Report = lambda _: None,
) -> list[dict[str, _Fitted]]:
    """Each GoPC's result for each of its roles."""
    fitted: list[dict[str, _Fitted]] = [{} for _ in gopcs]
    roles = dict.fromkeys(role for gopc in gopcs for role in gopc)
    total, before = sum(role.effort for gopc in gopcs for role in gopc) or 1, 0.0
    for role in roles:
        recipe = whole.for_role(role.name)
        having, values = [i for i, gopc in enumerate(gopcs) if role in gopc], role.name != Octree.role
        own = role.effort * len(having) / total
        refiners = fit(
            [gopcs[i][role] for i in having],
            recipe.settings(values, role.effort),
            recipe.bank(values, minor=not role.effort),
            threads,
            None if recipe.time_budget is None else recipe.time_budget * share * own,
            lambda part, before=before, own=own: report(before + own * part),  # type: ignore[misc]
        )
        before += own
        for i, refiner in zip(having, refiners, strict=True):
            data = recipe.given[role.name].data if role.name in recipe.given else refiner.enhancement
            fitted[i][role.name] = _Fitted(Network.of(refiner.model, data), refiner.tails)
    return fitted


def _memory(part: Part) -> int:
    if isinstance(part, Octree):
        return tiles.memory(part.points, dense=2 * part.nodes < part.points)
    return tiles.VALUE_BYTES_A_ROW * part.nodes


def _substreams(part: Part, tile_count: int) -> int:
    """A power of two that makes up for tiles too few, or too large, to run side by side on every core."""
    side_by_side = max(1, min(tile_count, MEMORY_BYTES // _memory(part)))
    substreams = 1
    while substreams * side_by_side < CORES and part.nodes >= 2 * substreams * SUBSTREAM_NODES:
        substreams *= 2
    return substreams
