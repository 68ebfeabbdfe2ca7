"""Decide how many of an octree's finest scales go to the tail, by what the networks would save on them."""

import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax.fitting.walks import levels_of
from hybridinr_jax.kernels import cpu
from hybridinr_jax.kernels.coder import Coder
from hybridinr_jax.signals import enhancement
from hybridinr_jax.signals.model import Model
from hybridinr_jax.signals.occupancy import tail
from hybridinr_jax.signals.occupancy.level import Level
from hybridinr_jax.signals.occupancy.octree import Octree
from hybridinr_jax.signals.occupancy.stages import described

PROBE = 8192  # nodes of a scale that the networks are tried on
MIN_POINTS = 4096  # fewer cannot teach the counters
SPARSE_SHARE, ISOLATED_SHARE = 0.4, 0.98  # of nodes to points in a scale; a denser one never goes to the tail
NOISE = 2.9  # bits a node; a lone point's noise takes 3
CONTESTED = 2  # scales of the base layer's tail, which overfitting may win back


def cut(octree: Octree, model: Model, settings: ConfigDict) -> Octree:
    """The octree with the tail that suits the base layer."""
    if octree.points < MIN_POINTS or model.program.reads_neighbours:
        return octree
    longest = _scales_from(octree, SPARSE_SHARE)
    return _best(octree.with_tail(_shortest(octree, settings)), longest, model, b"", settings.price)


def contested(octree: Octree, settings: ConfigDict) -> Octree:
    """What to overfit on: a base layer may see only noise where a scanner has a pattern to learn."""
    return octree.with_tail(min(octree.tail, max(octree.tail - CONTESTED, _shortest(octree, settings))))


def recut(octree: Octree, model: Model, enhanced_by: bytes, settings: ConfigDict) -> Octree:
    """The octree without those scales in its tail that the enhancement has won back."""
    return _best(contested(octree, settings), octree.tail, model, enhanced_by, settings.price)


def _scales_from(octree: Octree, share: float) -> int:
    return sum(len(codes) >= share * octree.points for codes in octree.levels)


def _shortest(octree: Octree, settings: ConfigDict) -> int:
    return max(0, _scales_from(octree, ISOLATED_SHARE) - settings.isolated_scales)


def _best(octree: Octree, longest: int, model: Model, enhanced_by: bytes, price: float) -> Octree:
    """Choose among the tails from the octree's own to the longest."""
    if octree.tail == longest or model.program.reads_neighbours:
        return octree.with_tail(longest)
    backend, saved = cpu.Backend(enhancement.apply(model, enhanced_by)), [0.0]
    for level, codes in levels_of(octree, model.program.inputs, model.schedule):
        if level.below < longest:
            by_networks = _bits_a_node(backend, level, codes)
            margin = tail.bits(level.cells, codes) / level.count - by_networks - price
            saved.append(saved[-1] + margin * level.count)
            if margin < 0 and by_networks > NOISE and level.count >= ISOLATED_SHARE * octree.points:
                break  # Finer scales are no easier.
    return octree.with_tail(longest - int(np.argmax(saved)))


def _bits_a_node(backend: cpu.Backend, level: Level, codes: np.ndarray) -> float:
    coder, count = Coder(), 0
    for run in described(level, lambda nodes: [nodes[:: level.count // PROBE + 1].copy()]):
        backend.code(run.context, None, codes[run.nodes], coder)
        count += len(run.nodes)
    return 8 * len(coder.finish()) / count
