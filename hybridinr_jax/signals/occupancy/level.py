"""One scale of an octree while it is being coded: its nodes, their neighbours, and the bytes known so far.

A node's slot is `8 * parent + parity`. Its 26 neighbours lie in the slots of eight of its parent's, so
tables are inherited down the tree with no search, and the finest scale needs none of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.kernels.program import Input
from hybridinr_jax.signals.occupancy import nearest
from hybridinr_jax.signals.occupancy.groups import SCHEDULES
from hybridinr_jax.signals.occupancy.octree import CHILD_COUNT, Octree, children_of
from hybridinr_jax.signals.occupancy.viewpoint import Viewpoint

_PLACES = np.array(list(product((0, 1), repeat=3)))[:, None] + np.array(list(product((-1, 0, 1), repeat=3)))
# For a parity and a tap: which tap of the parent holds that neighbour, and as which child.
TAP_PARENT = (((_PLACES >> 1) + 1) @ [9, 3, 1]).astype(np.uint8)
TAP_CHILD = ((_PLACES & 1) @ [4, 2, 1]).astype(np.uint8)
CENTRE = 13
_ONE_BYTE_A_CHILD = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)
_SHARED_FROM = 8192  # parents; less work than this is not worth waking a thread
_SHARES = 4


@dataclass(frozen=True)
class Tree:
    """What holds for every scale of one tile."""

    depth: int
    inputs: tuple[Input, ...]
    schedule: str
    viewpoint: Viewpoint = None
    pool: Executor | None = None

    def reads(self, group: str) -> bool:
        return any(read.name == group for read in self.inputs)

    def root(self) -> "Level":
        around = np.ones((1, 27), np.uint32)
        around[0, CENTRE] = 0
        lists = np.ones((1, nearest.COUNT), np.uint32)
        return Level(self, 0, np.zeros((1, 3), np.uint32), np.array([1, 0], np.uint8), around, lists)


class Level:
    """Arrays that neighbours index have one more row, of zeros, which stands for no node."""

    def __init__(
        self,
        tree: Tree,
        scale: int,
        parent_cells: np.ndarray,
        parent_codes: np.ndarray,
        around: np.ndarray,
        parent_lists: np.ndarray,
    ) -> None:
        self.tree, self.scale = tree, scale
        self.below = tree.depth - 1 - scale  # scales still to come
        self.parent_codes = parent_codes  # uint8 [parents + 1]
        self.around = around  # uint32 [parents, 27], the parents' neighbours
        self.cells = children_of(parent_cells, parent_codes[:-1])
        self.count = len(self.cells)
        self.first, self.slots, by_parity, ends = _number(parent_codes, self.count)
        # uint8 by slot: the node's byte, or 1 until it is recorded.
        self.known = _ONE_BYTE_A_CHILD.take(parent_codes).view(np.uint8)
        self.stages = [
            by_parity[ends[stage[0]] : ends[stage[0] + 1]]
            if len(stage) == 1
            else np.arange(self.count, dtype=np.uint32)
            for stage in SCHEDULES[tree.schedule]
        ]
        self.lists = parent_lists  # uint32 [nodes, nearest.COUNT]
        self.records = np.zeros(1, np.int64)
        if tree.reads("nearest"):
            self.lists = np.empty((self.count, nearest.COUNT), np.uint32)
            self.records = nearest.records_of(self.cells)
            self.for_parents(nearest.inherit, parent_lists, self.first, self.cells, self.lists)
        self.memo: dict[str, np.ndarray] = {}  # what the context works out once a scale

    def for_parents(self, loop: Callable[..., None], *arrays: np.ndarray) -> None:
        """Run `loop(start, stop, *arrays)` over all parents, on several cores where that pays."""
        parents = len(self.around)
        if self.tree.pool is None or parents < _SHARED_FROM:
            return loop(0, parents, *arrays)
        shares = pairwise(parents * share // _SHARES for share in range(_SHARES + 1))
        list(self.tree.pool.map(lambda share: loop(*share, *arrays), shares))

    def record(self, nodes: np.ndarray, codes: np.ndarray) -> None:
        """Store the bytes of these nodes. Context shows them to later stages only."""
        _record(nodes, codes, self.slots, self.known, self.records)

    def codes(self) -> np.ndarray:
        """The recorded bytes in Morton order, uint8 [nodes + 1]."""
        codes = np.zeros(self.count + 1, np.uint8)
        self.known.take(self.slots, out=codes[:-1], mode="clip")
        return codes

    @cached_property
    def neighbours(self) -> np.ndarray:
        """The kernel map: uint32 [nodes, 27], with `count` where there is no node."""
        in_slot = np.full(len(self.known), self.count, np.uint32)
        in_slot[self.slots] = np.arange(self.count, dtype=np.uint32)
        neighbours = np.empty((self.count, 27), np.uint32)
        self.for_parents(_inherit_neighbours, self.first, self.slots, self.around, in_slot, neighbours)
        return neighbours

    def under(self, tree: Tree) -> "Level":
        """The same nodes and bytes, to be described for another model."""
        level = copy(self)
        level.tree, level.memo = tree, {}
        return level

    def next(self, codes: np.ndarray) -> "Level":
        """The scale below, given what `codes` returned."""
        return Level(self.tree, self.scale + 1, self.cells, codes, self.neighbours, self.lists)


def tree_of(octree: Octree, inputs: tuple[Input, ...], schedule: str) -> Tree:
    tree = Tree(len(octree.levels), inputs, schedule)
    return replace(tree, viewpoint=octree.viewpoint) if tree.reads("nearest") else tree


def recorded_levels(
    octree: Octree, inputs: tuple[Input, ...], schedule: str, known: Sequence[Level] = ()
) -> Iterator[tuple[Level, np.ndarray]]:
    """Each scale of the trunk with all its bytes recorded, and those bytes: what training learns from.

    `known` are the first levels of an earlier walk, with the same schedule, that read `nearest`.
    """
    tree, level = tree_of(octree, inputs, schedule), None
    for scale, codes in enumerate(octree.trunk):
        if scale < len(known):
            level = known[scale].under(tree)
        else:
            level = level.next(level.codes()) if level else tree.root()
            level.record(np.arange(level.count, dtype=np.uint32), codes)
        yield level, codes


@compiled
def _number(parent_codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each parent's first child, each node's slot, the nodes by parity, and where each parity starts."""
    first = np.empty(len(parent_codes) + 1, np.uint32)
    slots = np.empty(count + 1, np.uint32)
    at = np.uint64(0)
    for parent in range(len(parent_codes)):
        first[parent] = at
        for child in range(8):
            slots[at] = 8 * parent + child
            at += np.uint64(parent_codes[parent] >> child & 1)
    first[len(parent_codes)] = at
    by_parity, ends = np.empty(count + 1, np.uint32), np.zeros(9, np.int64)
    at = np.uint64(0)
    for child in range(8):
        for parent in range(len(parent_codes)):
            code = parent_codes[parent]
            by_parity[at] = first[parent] + CHILD_COUNT[np.uint8(code & (1 << child) - 1)]
            at += np.uint64(code >> child & 1)
        ends[child + 1] = at
    return first, slots[:count], by_parity, ends


@compiled
def _record(
    nodes: np.ndarray, codes: np.ndarray, slots: np.ndarray, known: np.ndarray, records: np.ndarray
) -> None:
    for i in range(len(nodes)):
        known[slots[nodes[i]]] = codes[i]
    if len(records) > 1:
        for i in range(len(nodes)):
            records[nodes[i]] |= np.int64(codes[i]) << nearest.CODE_SHIFT


@compiled
def _inherit_neighbours(
    start: int,
    stop: int,
    first: np.ndarray,
    slots: np.ndarray,
    around: np.ndarray,
    in_slot: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    for node in range(np.uint64(first[start]), np.uint64(first[stop])):
        parent, parity = np.uint32(slots[node] >> 3), np.uint8(slots[node] & 7)
        for tap in range(27):
            slot = np.uint64(8 * around[parent, TAP_PARENT[parity, tap]] + TAP_CHILD[parity, tap])
            neighbours[node, tap] = in_slot[slot]
