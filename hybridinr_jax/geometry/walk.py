"""The one walk of the octree, for the encoder and the decoder and every backend.

Symbols go by scale, stage, child, then Morton order. A tile may have several lanes: each has its own range
coder and an equal run of every stage's nodes, so that several cores can share one tile.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.geometry import context, enhancement
from hybridinr_jax.geometry.level import Level, Tree, recorded_levels, tree_of
from hybridinr_jax.geometry.model import Model
from hybridinr_jax.geometry.octree import MAX_DEPTH, MAX_TILE_POINTS, Octree, children_of, count_children
from hybridinr_jax.kernels import backends
from hybridinr_jax.kernels.coder import Coder, Meter

MAX_LANES = 16
SHARED_FROM = 1024  # nodes; a smaller stage goes to the first lane whole
_DAMAGED = "the geometry is damaged"


class TileCodec:
    """A model with one GoPC's enhancement, ready to code tiles. Threads may share it."""

    def __init__(self, model: Model, coded_enhancement: bytes = b"", backend: str = "auto") -> None:
        self.schedule, self.program = model.schedule, enhancement.apply(model, coded_enhancement)
        self.backend = backends.create(backend, self.program)

    def encode(self, octree: Octree, lanes: int = 1, pool: Executor | None = None) -> bytes:
        tree = replace(tree_of(octree, self.program.inputs, self.schedule), pool=pool)
        coders = [Coder() for _ in range(1 if self.program.reads_neighbours else lanes)]
        for _ in self._walk(tree, coders, octree.levels, octree.points):
            pass
        return write_payload(tree, [coder.finish() for coder in coders])

    def decode(self, payload: bytes, points: int, pool: Executor | None = None) -> np.ndarray:
        """The tile's cells, uint32 [points, 3], in Morton order."""
        depth, viewpoint, lanes = read_payload(bytes(payload))
        if not 0 < points <= MAX_TILE_POINTS or (self.program.reads_neighbours and len(lanes) > 1):
            raise CodecError(_DAMAGED)
        tree = Tree(depth, self.program.inputs, self.schedule, viewpoint, pool)
        for level, codes in self._walk(tree, [Coder(lane) for lane in lanes], None, points):
            if not level.below and count_children(codes) == points:
                return children_of(level.cells, codes)
        raise CodecError(_DAMAGED)

    def bits(self, octree: Octree) -> list[np.ndarray]:
        """What each node's children cost, by scale, in Morton order. It runs on the XLA backend."""
        backend, costs = backends.create("xla", self.program), []
        for level, codes in recorded_levels(octree, self.program.inputs, self.schedule):
            costs.append(np.zeros(level.count, np.float32))
            neighbours = level.neighbours if self.program.reads_neighbours else None
            for stage, nodes in enumerate(level.stages):
                context.prepare(level, stage)
                if len(nodes):
                    meter = Meter(len(nodes))
                    backend.code(context.describe(level, stage, nodes), neighbours, codes[nodes], meter)
                    costs[-1][nodes] = meter.bits
        return costs

    def _walk(
        self, tree: Tree, coders: list[Coder], truth: Sequence[np.ndarray] | None, points: int
    ) -> Iterator[tuple[Level, np.ndarray]]:
        level = tree.root()
        while True:
            for stage, nodes in enumerate(level.stages):
                context.prepare(level, stage)
                code = partial(self._code, level, stage, None if truth is None else truth[level.scale])
                if len(coders) > 1 and len(nodes) >= SHARED_FROM:
                    list(
                        (tree.pool.map if tree.pool else map)(
                            code, np.array_split(nodes, len(coders)), coders
                        )
                    )
                elif len(nodes):
                    code(nodes, coders[0])
            codes = level.codes()
            if not codes[:-1].all() or count_children(codes) > points:
                raise CodecError(_DAMAGED)
            yield level, codes[:-1]
            if not level.below:
                return
            level = level.next(codes)

    def _code(
        self, level: Level, stage: int, truth: np.ndarray | None, nodes: np.ndarray, coder: Coder
    ) -> None:
        codes = np.zeros(len(nodes), np.uint8) if truth is None else truth.take(nodes)
        neighbours = level.neighbours if self.program.reads_neighbours else None
        self.backend.code(context.describe(level, stage, nodes), neighbours, codes, coder)
        level.record(nodes, codes)


def write_payload(tree: Tree, lanes: list[bytes]) -> bytes:
    """The depth, with a flag for a viewpoint and one for more lanes; those as MessagePack; then the lanes."""
    extras = msgspec.msgpack.encode((tree.viewpoint, [len(lane) for lane in lanes[:-1]]))
    if tree.viewpoint is None and len(lanes) == 1:
        return bytes([tree.depth]) + lanes[0]
    return bytes([tree.depth | 128, len(extras)]) + extras + b"".join(lanes)


def read_payload(payload: bytes) -> tuple[int, tuple[int, int, int] | None, list[bytes]]:
    sizes: list[int] = []
    try:
        depth, viewpoint, start = payload[0] & 127, None, 1
        if payload[0] & 128:
            start = 2 + payload[1]
            viewpoint, sizes = msgspec.msgpack.decode(
                payload[2:start], type=tuple[tuple[int, int, int] | None, list[int]]
            )
    except (IndexError, msgspec.MsgspecError) as error:
        raise CodecError(_DAMAGED) from error
    bounds = [start]
    for size in sizes:
        bounds.append(bounds[-1] + size)
    in_range = all(abs(number) < 1 << 40 for number in viewpoint or ()) and bounds == sorted(bounds)
    if not (1 <= depth <= MAX_DEPTH and len(bounds) <= MAX_LANES and bounds[-1] <= len(payload) and in_range):
        raise CodecError(_DAMAGED)
    return depth, viewpoint, [payload[a:b] for a, b in zip(bounds, [*bounds[1:], None], strict=True)]
