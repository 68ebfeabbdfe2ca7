"""The one loop over a scale's stages: for coding, for measuring, and for drawing samples."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from hybridinr_jax.signals.occupancy import context
from hybridinr_jax.signals.occupancy.level import Level

R = TypeVar("R")
Runs = Callable[[np.ndarray], Sequence[np.ndarray]]


class Run(NamedTuple):
    """Some nodes of one stage."""

    number: int  # among the stage's runs
    nodes: np.ndarray  # uint32
    context: np.ndarray  # int32 [words, padded(len(nodes))]

    @property
    def rows(self) -> np.ndarray:
        """The context as int32 [len(nodes), words]."""
        return self.context.T[: len(self.nodes)]


def by_stage(level: Level, runs_of: Runs, work: Callable[[Run], R]) -> Iterator[R]:
    """The results of `work` on the runs that `runs_of` takes from each stage's nodes, but for empty ones.

    A stage's runs share the tree's pool. The next stage starts when they have all ended.
    """

    def do(stage: int, numbered: tuple[int, np.ndarray]) -> R:
        number, nodes = numbered
        return work(Run(number, nodes, context.describe(level, stage, nodes)))

    for stage, nodes in enumerate(level.stages):
        context.prepare(level, stage)
        runs = [(number, run) for number, run in enumerate(runs_of(nodes)) if len(run)]
        each = level.tree.pool.map if level.tree.pool and len(runs) > 1 else map
        yield from each(partial(do, stage), runs)


def described(level: Level, runs_of: Runs = lambda nodes: [nodes]) -> Iterator[Run]:
    """The runs themselves, of a level whose bytes are all recorded."""
    return by_stage(level, runs_of, lambda run: run)
