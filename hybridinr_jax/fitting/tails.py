"""Decide how many of an octree's finest scales go to the tail, by what the networks would save on them."""

from dataclasses import dataclass

import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax.fitting.walks import levels_of
from hybridinr_jax.kernels import cpu
from hybridinr_jax.kernels.coder import Coder
from hybridinr_jax.signals import enhancement
from hybridinr_jax.signals.model import Model
from hybridinr_jax.signals.occupancy import tail
from hybridinr_jax.signals.occupancy.level import Level
from hybridinr_jax.signals.occupancy.octree import Octree, Tail, children_of
from hybridinr_jax.signals.occupancy.stages import described

PROBE = 8192  # nodes of a scale that the networks are tried on
MIN_POINTS = 4096  # fewer cannot teach the counters
SPARSE_SHARE, ISOLATED_SHARE = 0.4, 0.98  # of nodes to points in a scale; a denser one never goes to the tail
NOISE = 2.9  # bits a node; a lone point's noise takes 3
PLANES_PROBE = 16384  # nodes in a row
PLANES_PRICE = (
    0.05  # the least bits that planes must save on a node, being several times slower than counters
)
PATTERN = 0.1  # bits a node; where counters beat the networks by this much, there is some lattice
HOPELESS = 0.5  # where they lose by this much, it is the nodes nearby that matter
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
    trial = _PlanesTrial(
        octree.by_planes, max(price, PLANES_PRICE)
    )  # So they never displace a smaller network.
    for level, codes in levels_of(octree, model.program.inputs, model.schedule):
        if level.below < longest:
            by_networks = _bits_a_node(backend, level, codes)
            margin = trial.cheapest(level.cells, codes, level.below, by_networks) - by_networks - price
            saved.append(saved[-1] + margin * level.count)
            if margin < 0 and by_networks > NOISE and level.count >= ISOLATED_SHARE * octree.points:
                break  # Finer scales are no easier.
    cells, below = level.cells, level.below
    while below and trial.is_winning and not octree.by_planes:  # on through the scales that were not walked
        cells, codes, below = children_of(cells, codes), octree.levels[-below], below - 1
        trial.cheapest(cells, codes, below, np.inf)
    return octree.with_tail(Tail(longest - int(np.argmax(saved)), trial.scales))


@dataclass
class _PlanesTrial:
    """Finds the scales that `planes.py` should code, from coarse to fine. Few clouds have any."""

    scales: int  # a bit for each, from the finest
    price: float
    is_winning: bool = False  # over the counters and the networks, on the scale before
    is_noise: bool = False  # The last probe found nothing.

    def cheapest(self, cells: np.ndarray, codes: np.ndarray, below: int, by_networks: float) -> float:
        """The bits that a node of this scale takes in the tail."""
        counted = _rate(cells, codes)
        if not self._is_promising(cells, codes, below, counted - by_networks):
            self.is_winning = False
            return counted
        by_planes = _rate(cells, codes, by_planes=1) + self.price
        self.scales |= (by_planes < counted) << below
        self.is_winning = by_planes < min(counted, by_networks)
        return min(counted, by_planes)

    def _is_promising(self, cells: np.ndarray, codes: np.ndarray, below: int, behind: float) -> bool:
        """`behind` is how many more bits a node the counters take than the networks."""
        if self.is_winning or (self.scales >> below) & 1:
            return True
        if behind > (-PATTERN if self.is_noise else HOPELESS):
            return False
        run = slice(max(len(codes) - PLANES_PROBE, 0) // 2, (len(codes) + PLANES_PROBE) // 2)
        gain = _rate(cells[run], codes[run]) - _rate(cells[run], codes[run], by_planes=1)
        self.is_noise = gain <= 0
        return 2 * gain > max(behind, 0)  # A short run teaches it only about half of what it can learn.


def _rate(cells: np.ndarray, codes: np.ndarray, by_planes: int = 0) -> float:
    return tail.bits(cells, codes, by_planes) / len(codes)


def _bits_a_node(backend: cpu.Backend, level: Level, codes: np.ndarray) -> float:
    coder, count = Coder(), 0
    for run in described(level, lambda nodes: [nodes[:: level.count // PROBE + 1].copy()]):
        backend.code(run.context, None, codes[run.nodes], coder)
        count += len(run.nodes)
    return 8 * len(coder.finish()) / count
