"""Draw nodes at random, with their context, for networks that read no neighbour's features."""

from collections.abc import Callable, Sequence

import numpy as np

from hybridinr_jax.kernels.program import Input
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.signals.occupancy import context
from hybridinr_jax.signals.occupancy.level import recorded_levels
from hybridinr_jax.signals.occupancy.octree import Octree, count_nodes


def sampler(schedule: str) -> Callable[..., Sample]:
    """`draw`, or for the schedule under which layers read their neighbours, `crops.draw`."""
    if schedule == "child":
        from hybridinr_jax.fitting import crops

        return crops.draw
    return draw


def draw(
    octrees: Sequence[Octree],
    inputs: tuple[Input, ...],
    schedule: str,
    batches: int,
    size: int,
    rng: np.random.Generator,
) -> Sample:
    """A shuffled sample with leading axes [batches, size]. Nodes repeat only if there are too few."""
    wanted, nodes = batches * size, count_nodes(octrees)
    chosen = np.zeros(nodes, bool)
    # Evenly spaced nodes represent the whole better than independent ones.
    taken = min(wanted, nodes)
    chosen[(np.arange(taken) * nodes + rng.integers(nodes)) // taken] = True
    rows = np.empty((wanted, sum(group.words for group in inputs)), np.int32)
    codes = np.empty(wanted, np.uint8)
    places = rng.permutation(taken)
    for octree in octrees:
        for level, truth in recorded_levels(octree, inputs, schedule):
            own, chosen = chosen[: level.count], chosen[level.count :]
            for stage, members in enumerate(level.stages):
                context.prepare(level, stage)
                picked = members[own[members]]
                to, places = places[: len(picked)], places[len(picked) :]
                rows[to], codes[to] = context.describe(level, stage, picked).T[: len(picked)], truth[picked]
    again = np.arange(taken, wanted) % taken
    rows[taken:], codes[taken:] = rows[again], codes[again]
    return Sample(
        rows.reshape(batches, size, -1), codes.reshape(batches, size), np.ones((batches, size), np.float32)
    )
