"""Find where a spinning scanner stood, from its points alone. Only the encoder does this."""

from itertools import product

import numpy as np

from hybridinr_jax.geometry.octree import Octree
from hybridinr_jax.kernels.jit import compiled, inlined

_PAIRS = 2048
_MAX_DEPTH = 24  # keeps squared distances exact in a double
_MOVES = np.array([move for move in product((-1, 0, 1), repeat=3) if np.abs(move).sum() == 1])


def estimate(octree: Octree) -> tuple[int, int, int] | None:
    """The cell about whose vertical the points lie in rings, or None if they do not."""
    if octree.points < 2 * _PAIRS or len(octree.levels) > _MAX_DEPTH:
        return None
    cells = octree.cells()
    # Points that follow each other in Morton order are often neighbours on a ring.
    firsts = np.arange(_PAIRS) * (len(cells) - 1) // _PAIRS
    a, b = cells[firsts].astype(np.int64), cells[firsts + 1].astype(np.int64)
    best = np.sort(a, axis=0)[_PAIRS // 2]  # points are densest near the scanner
    spread = int(np.sort(np.abs(a - best)[:, :2].sum(axis=1))[_PAIRS // 2])
    score, step = _misfit(a, b, best), spread // 4
    while step > spread >> 9:
        for _ in range(8):
            tries = [(_misfit(a, b, place), tuple(place)) for place in best + step * _MOVES]
            if min(tries)[0][0] >= score[0]:
                break
            score, best = min(tries)[0], np.array(min(tries)[1])
        step //= 2
    _, outward, along = score
    return (int(best[0]), int(best[1]), int(best[2])) if 10 * outward < 9 * along else None


@inlined
def _cost(length: int) -> int:
    """About the logarithm, so that pairs from different rings do little harm."""
    size = abs(length)
    return min(size, 12 + (size >> 2), 24 + (size >> 4), 36 + (size >> 6), 50 + (size >> 9))


@compiled
def _misfit(a: np.ndarray, b: np.ndarray, viewpoint: np.ndarray) -> tuple[int, int, int]:
    """How badly the pairs share rings, then how far they lie apart outward and along the rings."""
    rises = outwards = alongs = 0
    for i in range(len(a)):
        x, y, z = (
            a[i, 0] + b[i, 0] - 2 * viewpoint[0],
            a[i, 1] + b[i, 1] - 2 * viewpoint[1],
            a[i, 2] + b[i, 2] - 2 * viewpoint[2],
        )
        dx, dy, dz = b[i, 0] - a[i, 0], b[i, 1] - a[i, 1], b[i, 2] - a[i, 2]
        radius = max(int(np.sqrt(x * x + y * y)), 1)
        outward = 16 * (dx * x + dy * y) // radius
        rises += _cost(16 * dz - outward * z // radius)
        outwards += _cost(outward)
        alongs += _cost(16 * (dy * x - dx * y) // radius)
    return 2 * rises + outwards, outwards, alongs
