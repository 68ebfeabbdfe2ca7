"""Keep an octree's walk, so that one serves to choose its tail, its model and its samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from threading import Lock

import numpy as np

from hybridinr_jax.kernels.program import Input
from hybridinr_jax.signals.occupancy.level import Level, recorded_levels
from hybridinr_jax.signals.occupancy.octree import Octree

NODE_BYTES = 200  # that a level takes


class Walks:
    """Room for this many bytes of levels. Those that find none are built again when they are needed."""

    def __init__(self, room: int) -> None:
        self._room, self._lock, self._walks = room, Lock(), list[list[Level]]()

    def start(self) -> list[Level]:
        self._walks.append([])
        return self._walks[-1]

    def admits(self, level: Level) -> bool:
        with self._lock:
            self._room -= NODE_BYTES * level.count
            return self._room >= 0

    def forget(self) -> None:
        self._room = 0
        for known in self._walks:
            known.clear()


@dataclass(frozen=True, eq=False, kw_only=True)
class Walked(Octree):
    """Only one thread at a time may walk it."""

    walks: Walks
    known: list[Level]  # from the root down, and shared by every `with_tail`


def kept(octree: Octree, walks: Walks) -> Walked:
    return Walked(**vars(octree), walks=walks, known=walks.start())


def levels_of(octree: Octree, inputs: tuple[Input, ...], schedule: str) -> Iterator[tuple[Level, np.ndarray]]:
    """As `recorded_levels`, with what has been kept."""
    if not isinstance(octree, Walked) or schedule != "parity":
        yield from recorded_levels(octree, inputs, schedule)
        return
    for level, codes in recorded_levels(octree, inputs, schedule, octree.known):
        # Only a level with its nearest nodes can serve every model, and those are most of its cost.
        if level.scale == len(octree.known) and level.tree.reads("nearest") and octree.walks.admits(level):
            octree.known.append(level.under(level.tree))
        yield level, codes
