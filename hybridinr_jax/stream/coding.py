"""Overfit and code GoPCs, here or on a cluster, and remember the results in case the job is interrupted."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import xxhash
from ml_collections import ConfigDict

from hybridinr_jax.geometry.gopc import fit
from hybridinr_jax.geometry.model import Model, shipped
from hybridinr_jax.geometry.octree import Octree
from hybridinr_jax.geometry.walk import TileCodec
from hybridinr_jax.stream.container import VERSION
from hybridinr_jax.stream.grouping import Gopc
from hybridinr_jax.stream.records import Row
from hybridinr_jax.stream.workers import Runtime, Workers, tile_memory

GOPCS_A_FIT = 4
# A job of few tiles splits each large one into lanes, so that several cores can share it.
FEW_TILES, LANE_POINTS, LANES = 8, 50_000, 4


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
        if todo and workers.remote_threads:
            fresh = workers.remotely(_code_on_worker, octrees, share, recipe, workers.runtime.backend)
        elif todo:
            fresh = _code(octrees, share, recipe, workers, lambda part: report(done + part * share))
        for i, coded in zip(todo, fresh, strict=True):
            results[i] = coded
            if note := notes[i]:
                _remember(note, coded)
        return list(zip(batch, results, strict=True))

    remaining = iter(gopcs)
    batches = iter(lambda: list(islice(remaining, 1 if workers.remote_threads else GOPCS_A_FIT)), [])
    pool = workers.tiles if workers.remote_threads else None
    for results in workers.map(pool, code_batch, batches, lambda batch: batch[0].held_bytes):
        for gopc, coded in results:
            done += gopc.share
            yield gopc, coded
        report(done)
        results.clear()  # before the next batch is read


def _code(
    gopcs: list[list[Octree]], share: float, recipe: Recipe, workers: Workers, report: Callable[[float], None]
) -> Iterator[Coded]:
    models = None if recipe.models is None else [load_model(data) for data in recipe.models]
    seconds = None if recipe.time_budget is None else recipe.time_budget * share
    reached = 0.0  # Overfitting, if there is any, takes most of the time.

    def fitting(part: float) -> None:
        nonlocal reached
        report(reached := 0.7 * part)

    refiners = fit(gopcs, recipe.config, models, workers.threads, seconds, fitting)
    coded_tiles, tiles = 0, sum(map(len, gopcs))
    for octrees, refiner in zip(gopcs, refiners, strict=True):
        model, payloads = refiner.model, []
        for payload in _payloads(
            TileCodec(model, refiner.enhancement, workers.runtime.backend), octrees, workers
        ):
            payloads.append(payload)
            coded_tiles += 1
            report(reached + (1 - reached) * coded_tiles / tiles)
        embedded = None if shipped(model.hash) else model.to_bytes()
        yield Coded(model.hash, embedded, refiner.enhancement, tuple(payloads))


def _payloads(codec: TileCodec, octrees: list[Octree], workers: Workers) -> Iterator[bytes]:
    def encode(octree: Octree) -> bytes:
        lanes = LANES if len(octrees) < FEW_TILES and octree.points > LANE_POINTS else 1
        return codec.encode(octree, lanes, workers.lanes)

    return workers.map(
        workers.tiles, encode, octrees, lambda t: tile_memory(t.points, 2 * t.nodes < t.points)
    )


def _code_on_worker(gopcs: list[list[Octree]], share: float, recipe: Recipe, backend: str) -> list[Coded]:
    with Workers(
        Runtime(backend, threads=1)
    ) as workers:  # Dask runs one task for each of a worker's threads.
        return list(_code(gopcs, share, recipe, workers, workers.report))


@lru_cache(maxsize=8)
def load_model(data: bytes) -> Model:
    return Model.from_bytes(data)


def _key(gopc: Gopc, recipe: Recipe) -> str:
    """A result is reused only for the same octrees, options and models."""
    settings = VERSION, recipe.config.to_json_best_effort(sort_keys=True), recipe.models, recipe.time_budget
    shapes = [[len(level) for level in octree.levels] for octree in gopc.octrees]
    digest = xxhash.xxh3_128(msgspec.msgpack.encode((settings, shapes)))
    for octree in gopc.octrees:
        digest.update(np.concatenate(octree.levels).data)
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
            return coded if coded.model or shipped(coded.model_hash) else None
    return None
