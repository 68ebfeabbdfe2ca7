"""How long a GoPC is overfitted, and on which nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax.fitting.signals import signal_of
from hybridinr_jax.kernels.program import Input
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.signals.codecs import Part
from hybridinr_jax.signals.groups import GROUPS

MAX_SAMPLE_BYTES = 1 << 30  # of one GoPC's context
_MOST_KEPT_POINTS = 1 << 21


@dataclass(frozen=True)
class Task:
    batches: Sample  # with leading axes [batches, size]
    nodes: int  # in the whole GoPC, which shares the cost of the enhancement
    steps: int
    rate: float


def count_nodes(gopc: Sequence[Part]) -> int:
    return sum(part.nodes for part in gopc)


def steps_for(gopc: Sequence[Part], settings: ConfigDict) -> int:
    points, nodes = sum(part.points for part in gopc), count_nodes(gopc)
    steps = min(settings.steps + int(settings.steps_per_million * points / 1e6), settings.max_steps)
    return min(steps, ceil(settings.max_epochs * nodes / settings.batch)) * (nodes >= settings.min_nodes)


def _batch_bytes(inputs: tuple[Input, ...], settings: ConfigDict) -> int:
    return 4 * sum(group.words for group in inputs) * settings.batch


def _batches_for(gopc: Sequence[Part], inputs: tuple[Input, ...], settings: ConfigDict) -> int:
    fitting, all_nodes = (
        MAX_SAMPLE_BYTES // _batch_bytes(inputs, settings),
        count_nodes(gopc) / settings.batch,
    )
    return min(steps_for(gopc, settings), settings.max_batches, fitting, ceil(all_nodes))


def room_for_walks(gopcs: Sequence[Sequence[Part]], inputs: tuple[Input, ...], settings: ConfigDict) -> int:
    """The bytes that the samples leave. A long sequence gets none: few of its tiles are walked again."""
    if sum(part.points for gopc in gopcs for part in gopc) > _MOST_KEPT_POINTS:
        return 0
    batches = sum(_batches_for(gopc, inputs, settings) for gopc in gopcs)
    return MAX_SAMPLE_BYTES - batches * _batch_bytes(inputs, settings)


def task_for(gopc: Sequence[Part], inputs: tuple[Input, ...], schedule: str, config: ConfigDict) -> Task:
    """Only a sample of the nodes is kept, so the cost does not grow with the GoPC."""
    settings, rng = config.overfit, np.random.default_rng(config.seed)
    nodes, steps = count_nodes(gopc), steps_for(gopc, settings)
    count = _batches_for(gopc, inputs, settings)
    chosen = some_of(gopc, 4 * count * settings.batch)  # walking a tile costs time too
    batches = signal_of(schedule).draw(chosen, inputs, schedule, count, settings.batch, rng)
    pace = settings.sparse_pace if GROUPS["nearest"] in inputs else 1
    return Task(batches, nodes, steps, pace * settings.rate)


def some_of(parts: Sequence[Part], nodes: int, phase: float = 0.5) -> list[Part]:
    """Parts with about this many nodes in all, or all of them. A larger one is likelier to be taken."""
    ends = np.cumsum([part.nodes for part in parts])
    count = ceil(len(parts) * nodes / ends[-1])
    if count >= len(parts):
        return list(parts)
    marks = (np.arange(count) + phase) * ends[-1] / count
    return [parts[index] for index in np.unique(np.searchsorted(ends, marks))]
