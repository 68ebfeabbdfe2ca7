"""The one walk of the octree, for the encoder and the decoder and every backend.

Symbols go by scale, stage, child, then Morton order. A tile may have several substreams: each has its own
range coder and an equal run of a stage's nodes, so that several cores can share one tile.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels import backends, cpu
from hybridinr_jax.kernels.coder import Coder, Meter
from hybridinr_jax.kernels.known_answer import Backend
from hybridinr_jax.limits import MAX_TILE_POINTS
from hybridinr_jax.signals import enhancement
from hybridinr_jax.signals.model import Model
from hybridinr_jax.signals.occupancy import tail
from hybridinr_jax.signals.occupancy.level import Level, Tree, recorded_levels, tree_of
from hybridinr_jax.signals.occupancy.octree import Octree, children_of, count_children
from hybridinr_jax.signals.occupancy.payload import DAMAGED, Payload
from hybridinr_jax.signals.occupancy.stages import Run, by_stage, described

RUN_NODES = 1024  # at least, where a stage is shared; less is not worth waking a thread

Truth = Sequence[np.ndarray] | None  # an encoder's bytes, by scale


class TileCodec:
    """A model with one GoPC's enhancement, ready to code tiles. Threads may share it."""

    def __init__(self, model: Model, coded_enhancement: bytes = b"", backend: str = "auto") -> None:
        self.schedule, self.program = model.schedule, enhancement.apply(model, coded_enhancement)
        self.backend = backends.create(backend, self.program)

    def encode(self, octree: Octree, substreams: int = 1, pool: Executor | None = None) -> bytes:
        tree = replace(tree_of(octree, self.program.inputs, self.schedule), pool=pool)
        coders = [Coder() for _ in range(1 if self.program.reads_neighbours else substreams)]
        layout = Payload(tree.depth, octree.tail, tree.viewpoint, [], octree.by_planes % (1 << octree.tail))
        self._walk(tree, layout, coders, octree.levels, octree.points)
        return replace(layout, substreams=[coder.finish() for coder in coders]).to_bytes()

    def decode(self, data: bytes, points: int, pool: Executor | None = None) -> np.ndarray:
        """The tile's cells, uint32 [points, 3], in Morton order."""
        payload = Payload.from_bytes(bytes(data))
        if not 0 < points <= MAX_TILE_POINTS or (
            self.program.reads_neighbours and len(payload.substreams) > 1
        ):
            raise CodecError(DAMAGED)
        tree = Tree(payload.depth, self.program.inputs, self.schedule, payload.viewpoint, pool)
        cells = children_of(*self._walk(tree, payload, list(map(Coder, payload.substreams)), None, points))
        if len(cells) != points:
            raise CodecError(DAMAGED)
        return cells

    def child_bits(self, octree: Octree) -> Iterator[np.ndarray]:
        """What each child costs, [nodes, 8], for each scale that the networks code. It runs on XLA."""
        backend = backends.create("xla", self.program)
        for level, codes in recorded_levels(octree, self.program.inputs, self.schedule):
            bits = np.zeros((level.count, 8), np.float32)
            neighbours = self._neighbours_for(backend, level)
            for run in described(level):
                meter = Meter(len(run.nodes))
                backend.code(run.context, neighbours, codes[run.nodes], meter)
                bits[run.nodes] = meter.bits
            yield bits

    def bits(self, octree: Octree) -> list[np.ndarray]:
        """What each node's children cost together, by scale, in Morton order."""
        costs = [bits.sum(axis=1) for bits in self.child_bits(octree)]
        for scales in range(octree.tail, 0, -1):  # The nodes of such a scale share its bits evenly.
            cells, codes = octree.without(scales).cells(), octree.levels[-scales]
            bits = tail.bits(cells, codes, (octree.by_planes >> (scales - 1)) & 1)
            costs.append(np.full(len(codes), bits / len(codes), np.float32))
        return costs

    def _walk(
        self, tree: Tree, layout: Payload, coders: list[Coder], truth: Truth, points: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Code every scale. Return the cells and the bytes of the last one's nodes."""
        level = tree.root()
        while True:
            codes = self._code_level(level, coders, truth)
            _check(codes[:-1], points)
            if level.below == layout.tail:
                break
            level = level.next(codes)
        cells, codes = level.cells, codes[:-1]
        for scale in range(level.scale + 1, tree.depth):
            cells = children_of(cells, codes)
            codes = np.zeros(len(cells), np.uint8) if truth is None else truth[scale].copy()
            tail.code(cells, codes, coders[0], (layout.by_planes >> (tree.depth - 1 - scale)) & 1)
            _check(codes, points)
        return cells, codes

    def _neighbours_for(self, backend: Backend, level: Level) -> np.ndarray | None:
        """A device gets only the cells, and builds the kernel map itself."""
        if not self.program.reads_neighbours:
            return None
        return level.neighbours if isinstance(backend, cpu.Backend) else level.cells

    def _code_level(self, level: Level, coders: list[Coder], truth: Truth) -> np.ndarray:
        neighbours = self._neighbours_for(self.backend, level)

        def code(run: Run) -> None:
            nodes = run.nodes
            codes = np.zeros(len(nodes), np.uint8) if truth is None else truth[level.scale].take(nodes)
            self.backend.code(run.context, neighbours, codes, coders[run.number])
            level.record(nodes, codes)

        list(by_stage(level, partial(_shared, len(coders)), code))
        return level.codes()


def _shared(substreams: int, nodes: np.ndarray) -> list[np.ndarray]:
    """A stage's nodes as equal runs, one for each of the first substreams."""
    runs = 1
    while 2 * runs <= min(substreams, len(nodes) // RUN_NODES):
        runs *= 2
    return np.array_split(nodes, runs) if runs > 1 else [nodes]


def _check(codes: np.ndarray, points: int) -> None:
    if not codes.all() or count_children(codes) > points:
        raise CodecError(DAMAGED)
