"""Draw an octree's nodes at random, with their context: to learn from, or to try a program on."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from hybridinr_jax.fitting import crops
from hybridinr_jax.fitting.walks import levels_of
from hybridinr_jax.kernels import cpu
from hybridinr_jax.kernels.coder import Coder
from hybridinr_jax.kernels.program import Input, Program
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.signals.model import Model
from hybridinr_jax.signals.occupancy.octree import Octree, count_nodes
from hybridinr_jax.signals.occupancy.stages import described


def trial(
    octrees: Sequence[Octree], model: Model, batches: int, size: int, rng: np.random.Generator
) -> Callable[[Program], np.ndarray]:
    """A function that gives a program's mean bits a node in each batch."""
    own = partial(crops.draw, mapped=True) if model.schedule == "child" else draw
    contexts, codes, _, maps = own(octrees, model.program.inputs, model.schedule, batches, size, rng)

    def bits(program: Program) -> np.ndarray:
        backend, coders = cpu.Backend(program), [Coder() for _ in codes]
        for index, coder in enumerate(coders):
            neighbours = None if maps is None else maps[index]
            backend.code(np.ascontiguousarray(contexts[index].T), neighbours, codes[index].copy(), coder)
        return np.array([8 * len(coder.finish()) / size for coder in coders])

    return bits


def draw(
    octrees: Sequence[Octree],
    inputs: tuple[Input, ...],
    schedule: str,
    batches: int,
    size: int,
    rng: np.random.Generator,
) -> Sample:
    """A shuffled sample with leading axes [batches, size]. Nodes repeat only if there are too few."""
    if schedule == "child":  # Its layers read their neighbours' features.
        return crops.draw(octrees, inputs, schedule, batches, size, rng)
    wanted, nodes = batches * size, count_nodes(octrees)
    chosen = np.zeros(nodes, bool)
    # Evenly spaced nodes represent the whole better than independent ones.
    taken = min(wanted, nodes)
    chosen[(np.arange(taken) * nodes + rng.integers(nodes)) // taken] = True
    rows = np.empty((wanted, sum(group.words for group in inputs)), np.int32)
    codes = np.empty(wanted, np.uint8)
    places = rng.permutation(taken)
    for octree in octrees:
        for level, truth in levels_of(octree, inputs, schedule):
            own, chosen = chosen[: level.count], chosen[level.count :]
            for run in described(level, partial(_among, own)):
                to, places = places[: len(run.nodes)], places[len(run.nodes) :]
                rows[to], codes[to] = run.rows, truth[run.nodes]
    again = np.arange(taken, wanted) % taken
    rows[taken:], codes[taken:] = rows[again], codes[again]
    return Sample(
        rows.reshape(batches, size, -1), codes.reshape(batches, size), np.ones((batches, size), np.float32)
    )


def _among(chosen: np.ndarray, nodes: np.ndarray) -> list[np.ndarray]:
    return [nodes[chosen[nodes]]]
