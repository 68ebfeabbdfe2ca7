"""Overfit and code GoPCs, here or on a cluster, and remember the results in case the job is interrupted."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import msgspec
import xxhash
from ml_collections import ConfigDict

from hybridinr_jax.geometry.gopc import fit
from hybridinr_jax.geometry.model import Model, shipped
from hybridinr_jax.geometry.octree import Octree
from hybridinr_jax.geometry.walk import TileCodec
from hybridinr_jax.stream.container import VERSION
from hybridinr_jax.stream.grouping import Gopc
from hybridinr_jax.stream.records import Row
from hybridinr_jax.stream.workers import MEMORY_BYTES, Runtime, Workers, tile_memory

GOPCS_A_FIT = 4
CORES = 8  # that a GoPC can keep busy, however few its tiles
LANE_NODES = 20_000  # at least, since a lane costs a few bytes and some Python


@dataclass(frozen=True)
class Recipe:
    """Everything besides the octrees that decides their bytes. It travels to the workers."""

    config: ConfigDict
    models: tuple[bytes, ...] | None
    time_budget: float | None


class Coded(Row, frozen=True):
    model_hash: bytes
    model: bytes | None  # None if the package ships it
    enhancement: bytes
    payloads: tuple[bytes, ...]
    resumed: bool = False


def code_all(
    gopcs: Iterable[Gopc],
    recipe: Recipe,
    workers: Workers,
    journal: Path | None,
    report: Callable[[float], None],
) -> Iterator[tuple[Gopc, Coded | None]]:
    """Each GoPC in turn, with its result, or None if it has no octree."""
    done = 0.0

    def code_batch(batch: list[Gopc]) -> list[tuple[Gopc, Coded | None]]:
        notes = [journal / _key(gopc, recipe) if journal and gopc.octrees else None for gopc in batch]
        results = [_recall(note) if note else None for note in notes]
        todo = [i for i, gopc in enumerate(batch) if gopc.octrees and not results[i]]
        octrees, share = [batch[i].octrees for i in todo], sum(batch[i].share for i in todo)
        fresh: Iterable[Coded] = ()
        if todo and workers.cluster:
            fresh = workers.cluster.run(_code_on_worker, octrees, share, recipe, workers.runtime.backend)
        elif todo:
            fresh = _code(octrees, share, recipe, workers, lambda part: report(done + part * share))
        for i, coded in zip(todo, fresh, strict=True):
            results[i] = coded
            if note := notes[i]:
                _remember(note, coded)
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
    gopcs: list[list[Octree]], share: float, recipe: Recipe, workers: Workers, report: Callable[[float], None]
) -> Iterator[Coded]:
    models = None if recipe.models is None else [_load_model(data) for data in recipe.models]
    seconds = None if recipe.time_budget is None else recipe.time_budget * share
    reached = 0.0  # Overfitting, if there is any, takes most of the time.

    def fitting(part: float) -> None:
        nonlocal reached
        report(reached := 0.7 * part)

    refiners = fit(gopcs, recipe.config, models, workers.threads, seconds, fitting)
    codecs = (TileCodec(refiner.model, refiner.enhancement, workers.runtime.backend) for refiner in refiners)
    tasks = (
        (codec, octree, _lanes(octree, len(octrees)))
        for codec, octrees in zip(codecs, gopcs, strict=True)
        for octree in octrees
    )
    results = workers.ahead(
        lambda task: task[0].encode(task[1], task[2], workers), tasks, lambda task: _memory(task[1])
    )
    coded_tiles, tiles = 0, sum(map(len, gopcs))
    for octrees, refiner in zip(gopcs, refiners, strict=True):
        model, payloads = refiner.model, []
        for payload in islice(results, len(octrees)):
            payloads.append(payload)
            coded_tiles += 1
            report(reached + (1 - reached) * coded_tiles / tiles)
        embedded = None if shipped(model.hash) else model.to_bytes()
        yield Coded(model.hash, embedded, refiner.enhancement, tuple(payloads))


def _memory(octree: Octree) -> int:
    return tile_memory(octree.points, dense=2 * octree.nodes < octree.points)


def _lanes(octree: Octree, tiles: int) -> int:
    """A power of two that makes up for tiles too few, or too large, to run side by side on every core."""
    side_by_side = max(1, min(tiles, MEMORY_BYTES // _memory(octree)))
    lanes = 1
    while lanes * side_by_side < CORES and octree.nodes >= 2 * lanes * LANE_NODES:
        lanes *= 2
    return lanes


def _code_on_worker(gopcs: list[list[Octree]], share: float, recipe: Recipe, backend: str) -> list[Coded]:
    # Dask runs one task for each of a worker's threads.
    with Workers(Runtime(backend, threads=1)) as workers:
        return list(_code(gopcs, share, recipe, workers, workers.report))


@lru_cache(maxsize=8)
def _load_model(data: bytes) -> Model:
    return Model.from_bytes(data)


def _key(gopc: Gopc, recipe: Recipe) -> str:
    """A result is reused only for the same octrees, options and models."""
    settings = VERSION, recipe.config.to_json_best_effort(sort_keys=True), recipe.models, recipe.time_budget
    shapes = [[len(level) for level in octree.levels] for octree in gopc.octrees]
    digest = xxhash.xxh3_128(msgspec.msgpack.encode((settings, shapes)))
    for octree in gopc.octrees:
        for level in octree.levels:
            digest.update(level.data)
    return digest.hexdigest()


def _remember(note: Path, coded: Coded) -> None:
    data = msgspec.msgpack.encode(coded)
    note.parent.mkdir(exist_ok=True)
    note.write_bytes(xxhash.xxh3_128_digest(note.name.encode() + data) + data)


def _recall(note: Path) -> Coded | None:
    with suppress(OSError, msgspec.DecodeError):
        data = note.read_bytes()
        if data[:16] == xxhash.xxh3_128_digest(note.name.encode() + data[16:]):
            coded = msgspec.msgpack.decode(data[16:], type=Coded)
            if coded.model or shipped(coded.model_hash):
                return msgspec.structs.replace(coded, resumed=True)
    return None
