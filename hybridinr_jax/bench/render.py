"""Draw a cloud with NumPy alone: a depth buffer of square dots, shaded by the steps in depth."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

WIDTH, HEIGHT, GAP = 1100, 840, 30  # pixels
FLAT = 0.4  # A cloud this much thinner in z than across is ground, and is seen from above.
MAX_DOT, SMOOTHING = 9, 1.5  # pixels


def picture(positions: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel, the mean value of the nearest points or NaN, and how brightly it is lit."""
    sample = positions[np.random.default_rng(0).permutation(len(positions))[:100_000]].astype(np.float64)
    centre = np.median(sample, axis=0)
    unit = np.percentile(abs(sample - centre).max(axis=1), 99) or 1
    sample, points = (sample - centre) / unit, np.clip((positions - centre) / unit, -1e6, 1e6)
    views = _views(sample)
    boxes = [_frame(sample @ view.T) for view in views]
    sizes = np.array([high - low for low, high in boxes])
    zoom = min((WIDTH - GAP * (len(views) - 1)) / sizes[:, 0].sum(), HEIGHT / sizes[:, 1].max())
    # On a surface, the spacing of a sample shrinks with the root of the number of points.
    spacing = np.median(KDTree(sample).query(sample[:2000], 7)[0][:, -1]) * (len(sample) / len(points)) ** 0.5
    dot = int(np.clip(np.round(spacing * zoom + 0.3), 2, MAX_DOT))
    panels = []
    for view, (low, _), size in zip(views, boxes, sizes, strict=True):
        pixels = (points @ view.T - (*low, 0)) * zoom
        panels.append(_splat(pixels, values, (int(sizes[:, 1].max() * zoom), int(size[0] * zoom) + GAP), dot))
    mean, depth = np.concatenate(panels, axis=2)[:, ::-1, :-GAP]
    return _smoothed(mean), _light(depth, dot)


def _views(sample: np.ndarray) -> list[np.ndarray]:
    """Rotations whose rows point right, up and away. Scans have z up, and standing people mostly y."""
    x, y, z = extent = np.subtract(*np.percentile(sample, (99, 1), axis=0))
    if z < FLAT * min(x, y):
        return [_rotation(up=2, turn=25 + 90 * (y > x), tilt=50)]
    up = 1 if y > 1.3 * max(x, z) else 2
    count = int(np.clip(1.4 * extent[up] / (np.delete(extent, up).max() or 1), 1, 3))  # as many as fit
    return [_rotation(up, turn, tilt=6) for turn in ((20,), (0, 180), (0, 90, 180))[count - 1]]


def _rotation(up: int, turn: float, tilt: float) -> np.ndarray:
    right, upward, towards = np.eye(3)[[0, 1, 2]] if up == 1 else np.eye(3)[[0, 2, 1]] * [[1], [1], [-1]]
    turn, tilt = np.radians([turn, tilt])
    right, towards = (
        right * np.cos(turn) - towards * np.sin(turn),
        right * np.sin(turn) + towards * np.cos(turn),
    )
    return np.array(
        [
            right,
            upward * np.cos(tilt) - towards * np.sin(tilt),
            -upward * np.sin(tilt) - towards * np.cos(tilt),
        ]
    )


def _frame(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners of what to show. A few far points may not shrink the rest."""
    low, high = np.percentile(seen[:, :2], (1.5, 98.5), axis=0)
    margin = 0.25 * (high - low)
    low, high = (
        np.maximum(low - margin, seen[:, :2].min(axis=0)),
        np.minimum(high + margin, seen[:, :2].max(axis=0)),
    )
    border = 0.02 * (high - low).max() or 1
    return low - border, high + border


def _splat(pixels: np.ndarray, values: np.ndarray, shape: tuple[int, int], dot: int) -> np.ndarray:
    """The mean value and the mean depth of the nearest surface, [2, *shape]."""
    inside = (pixels[:, :2] >= 0).all(axis=1) & (pixels[:, 0] < shape[1] - GAP) & (pixels[:, 1] < shape[0])
    (x, y, depth), values = pixels[inside].T, values[inside]
    index, nearest = y.astype(int) * shape[1] + x.astype(int), np.full(shape, np.inf)
    np.minimum.at(nearest.ravel(), index, depth)
    front = depth <= ndimage.minimum_filter(nearest, dot).ravel()[index] + 4 * dot
    sums = (np.bincount(index[front], w[front], nearest.size) for w in (np.ones(len(x)), values, depth))
    count, *totals = (ndimage.uniform_filter(plane.reshape(shape), dot) for plane in sums)
    return np.array(totals) / np.where(count > 0.5 / dot**2, count, np.nan)


def _smoothed(image: np.ndarray) -> np.ndarray:
    """Single points vary too much for the eye to judge a region."""
    known = ~np.isnan(image)
    total, weight = (
        ndimage.gaussian_filter(plane, SMOOTHING) for plane in (np.nan_to_num(image), 1.0 * known)
    )
    return total / np.where(known, weight, np.nan)


def _light(depth: np.ndarray, dot: int) -> np.ndarray:
    """Darker where a pixel lies behind those around it, which shows slopes and edges without normals."""
    behind = np.zeros(depth.shape)
    for shift in (dot, 0), (-dot, 0), (0, dot), (0, -dot):
        behind += np.nan_to_num(depth - np.roll(depth, shift, (0, 1))).clip(0, 6 * dot) / dot
    return 0.45 + 0.55 * np.exp(-behind / 4)
