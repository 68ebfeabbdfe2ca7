"""Draw crops for networks that read their neighbours' features.

Lay all scales of all octrees end to end, each in Morton order. A run of consecutive nodes is then a compact
patch, or several small scales whole. Nodes beside the cut are the halo: they are read but not scored.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from hybridinr_jax.kernels import PLACE
from hybridinr_jax.kernels.program import Input
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.signals.occupancy.level import Level, recorded_levels
from hybridinr_jax.signals.occupancy.octree import Octree, count_nodes
from hybridinr_jax.signals.occupancy.stages import described

SPLIT_FROM = 2048  # nodes; such a crop joins two runs from different places, which steadies its gradient


def draw(
    octrees: Sequence[Octree],
    inputs: tuple[Input, ...],
    schedule: str,
    batches: int,
    size: int,
    rng: np.random.Generator,
    mapped: bool = False,
) -> Sample:
    """Shuffled crops with leading axes [batches, size] and a mean weight of one.

    They hold their nodes' places, from which a device builds the kernel maps, or if `mapped` those maps.
    """
    runs_a_crop = 1 + (size >= SPLIT_FROM)
    run, runs, nodes = size // runs_a_crop, batches * runs_a_crop, count_nodes(octrees)
    centres = (np.arange(runs) * nodes + rng.integers(nodes)) // runs
    starts = rng.permutation(np.clip(centres - run // 2, 0, max(nodes - run, 0)))
    sample = Sample(
        np.zeros((batches, size, sum(group.words for group in inputs)), np.int32),
        np.zeros((batches, size), np.uint8),
        np.zeros((batches, size), np.float32),
        np.full((batches, size, 27), size, np.uint32)
        if mapped
        else np.zeros((batches, size, PLACE), np.uint32),
    )
    for octree in octrees:
        for level, codes in recorded_levels(octree, inputs, schedule):
            inside = np.flatnonzero((starts > -run) & (starts < level.count))
            for part in described(level, partial(_runs, starts[inside], run)):
                index = int(inside[part.number])
                start, (crop, slot) = int(starts[index]), divmod(index, runs_a_crop)
                first, last = max(start, 0), min(start + run, level.count)
                at = slot * run + first - start
                to = crop, slice(at, at + last - first)
                neighbours, halo = _cut(level, first, last)
                sample.context[to], sample.codes[to], sample.weights[to] = part.rows, codes[part.nodes], ~halo
                if mapped:
                    sample.neighbours[to] = np.where(neighbours < last - first, neighbours + at, size)
                else:  # What one run holds of one scale is a patch.
                    sample.neighbours[to] = np.insert(level.cells[first:last], 3, at + 1, axis=1)
            starts -= level.count
    return sample._replace(
        weights=sample.weights * (batches * size / max(1, int(np.count_nonzero(sample.weights))))
    )


def _runs(starts: np.ndarray, length: int, nodes: np.ndarray) -> list[np.ndarray]:
    return [nodes[max(start, 0) : start + length] for start in starts.tolist()]


def _cut(level: Level, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    """The kernel map of these nodes among themselves, and which of them are the halo."""
    whole, count = level.neighbours[first:last], last - first
    neighbours = np.minimum(whole - first, count)  # unsigned, so an earlier node wraps round to none
    return neighbours, ((neighbours == count) & (whole != level.count)).any(axis=1)
