"""Find where a scanner stood, from its points alone. Only the encoder does this.

A spinning scanner leaves rings: neighbours share an elevation. One on a tripod leaves columns too: they share
an azimuth. Each has its own search, and the place that lines up more neighbours wins.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined

Viewpoint = tuple[int, int, int] | None

_PAIRS = 8192
_MAX_CELL = 1 << 24  # keeps squared distances exact in a double
_MOVES = np.array([move for move in product((-1, 0, 1), repeat=3) if np.abs(move).sum() == 1])
_BEARINGS = np.array([(x, y, 0) for x, y in product(range(-8, 9), repeat=2) if 8 in (abs(x), abs(y))])
_DISTANCES = 1, 2, 3, 5, 8, 12, 18, 27, 40, 64, 100, 200, 500  # in eighths of the cloud's spread
_HEIGHTS = np.arange(-48, 49)[:, None] * [0, 0, 1]
_SHORTEST = 6  # cells; a shorter pair has a direction that the grid decides
_IN_LINE = 64  # the score of a pair that lines up exactly
_BY_CHANCE = 2  # a mean score that clouds with no scanner stay below
_F = np.float32


def estimate(cells: np.ndarray) -> Viewpoint:
    """The cell, if any, about whose vertical these cells lie in rings or columns. Give Morton order."""
    if 2 * len(cells) < _PAIRS or cells.max() >= _MAX_CELL:
        return None
    # Points that follow each other in Morton order are often neighbours on a scan line.
    firsts = np.arange(_PAIRS) * (len(cells) - 4) // _PAIRS
    a, b = cells[firsts].astype(np.int64), cells[firsts + 1 + np.arange(_PAIRS) % 4].astype(np.int64)
    centre = np.sort(a, axis=0)[_PAIRS // 2]  # points are densest near the scanner
    spread = int(np.sort(np.abs(a - centre)[:, :2].sum(axis=1))[_PAIRS // 2])
    # Dither, or the grid's own rows would count as columns.
    offsets = b - a + (np.arange(_PAIRS)[:, None] * [49, 35, 27] % 64 - 31.5) / 64
    long = (offsets[:, :2] ** 2).sum(axis=1) >= _SHORTEST**2
    pairs = np.ascontiguousarray(np.hstack([(a + b) / 2, offsets])[long].T, _F)
    found = [*_of_rings(a[::4].copy(), b[::4].copy(), centre, spread), *_of_columns(pairs, centre, spread)]
    scores = [_in_columns(pairs, place) + _in_rings(pairs, place) for place in found]
    if not found or max(scores) < _BY_CHANCE * pairs.shape[1]:
        return None
    x, y, z = found[np.argmax(scores)]
    return int(x), int(y), int(z)


def _climb(score: Callable[[np.ndarray], int], place: np.ndarray, step: int, finest: int) -> np.ndarray:
    best = score(place)
    while step > finest:
        for _ in range(8):
            scores = [score(near) for near in place + step * _MOVES]
            if max(scores) <= best:
                break
            best, place = max(scores), place + step * _MOVES[np.argmax(scores)]
        step //= 2
    return place


def _of_rings(a: np.ndarray, b: np.ndarray, centre: np.ndarray, spread: int) -> list[np.ndarray]:
    place = _climb(lambda place: -_misfit(a, b, place)[0], centre, spread // 4, spread >> 9)
    _, outward, along = _misfit(a, b, place)
    return [place] if 10 * outward < 9 * along else []


def _of_columns(pairs: np.ndarray, centre: np.ndarray, spread: int) -> list[np.ndarray]:
    """A scan is often cropped, so the scanner may have stood far outside it."""
    if 8 * pairs.shape[1] < _PAIRS:
        return []
    columns, rings = partial(_in_columns, pairs), partial(_in_rings, pairs)
    place = max((at for far in _DISTANCES for at in centre + (_BEARINGS * spread * far >> 6)), key=columns)
    if columns(place) < _BY_CHANCE * pairs.shape[1]:
        return []
    reach = spread + int(np.abs(place - centre).sum())
    place = _climb(columns, place, reach >> 3, reach >> 9)
    place = max(place + _HEIGHTS * (reach >> 6), key=rings)
    return [_climb(lambda place: columns(place) + rings(place), place, reach >> 6, reach >> 10)]


@inlined
def _contrast(square_sine: np.float32) -> np.int32:
    """Positive within a few degrees and negative just beyond, so that chance directions sum to about zero."""
    near, wide = max(_F(0), _F(1) - _F(100) * square_sine), max(_F(0), _F(1) - _F(25) * square_sine)
    return np.int32(_F(2 * _IN_LINE) * near - _F(_IN_LINE) * wide)


@compiled
def _in_columns(pairs: np.ndarray, viewpoint: np.ndarray) -> np.int64:
    """`pairs` is float32 [6, n]: their midpoints, then their offsets."""
    score, own_x, own_y = np.int64(0), _F(viewpoint[0]), _F(viewpoint[1])
    for i in range(pairs.shape[1]):
        x, y, dx, dy = pairs[0, i] - own_x, pairs[1, i] - own_y, pairs[3, i], pairs[4, i]
        along = dy * x - dx * y
        score += _contrast(along * along / ((x * x + y * y + _F(1)) * (dx * dx + dy * dy)))
    return score


@compiled
def _in_rings(pairs: np.ndarray, viewpoint: np.ndarray) -> np.int64:
    score, own_x, own_y, own_z = np.int64(0), _F(viewpoint[0]), _F(viewpoint[1]), _F(viewpoint[2])
    for i in range(pairs.shape[1]):
        x, y, z = pairs[0, i] - own_x, pairs[1, i] - own_y, pairs[2, i] - own_z
        dx, dy, dz = pairs[3, i], pairs[4, i], pairs[5, i]
        rise = dz - z * (dx * x + dy * y) / (x * x + y * y + _F(1))
        score += _contrast(rise * rise / (dx * dx + dy * dy + dz * dz))
    return score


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
