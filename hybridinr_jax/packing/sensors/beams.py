"""Tell a spinning scanner's beams apart. Each sweeps a cone, on which height is linear in the radius."""

import numpy as np

from hybridinr_jax.packing.quantise import spaced

MOST_BEAMS = 512
_LEAST_POINTS = 8
_NEAREST = 0.04  # Points at the very tip lie on every cone.
_HIGHEST = 0.1  # how far a cone's tip may lie from the origin, as a share of the scene's size


def size_of(points: np.ndarray) -> float:
    """A scene's size is the radius that holds most of its points. It stands in for a unit of length."""
    x, y, _ = spaced(points, 1024).T
    return float(np.quantile(np.hypot(x, y), 0.75))


def find_beams(
    points: np.ndarray, size: float, spacing: float, blur: float = 1e-4, patience: int = 4
) -> np.ndarray:
    """Each point's beam, or -1.

    The points are in the scanner's frame. They were rounded to `spacing`, and `blur` is in radians.
    The search ends once `patience` points have been on no cone, or a few more if others were.
    """
    distance = np.hypot(points[:, 0], points[:, 1]) + 1e-30
    # Divided by the distance, a cone's line has the height of its tip as its slope.
    nearness, rise = 1 / distance, points[:, 2] / distance
    slack = blur + 0.7 * spacing * nearness * (1 + np.abs(rise))
    beams, left = np.full(len(points), -1), np.random.default_rng(0).permutation(len(points))
    left, found, failures = left[distance[left] > _NEAREST * size], 0, 0
    while len(left) >= _LEAST_POINTS and found < MOST_BEAMS and failures < patience + found // 2:
        line = _line_through_first(nearness[left], rise[left], slack[left], _HIGHEST * size)
        if line is None:
            left, failures = left[1:], failures + 1
        else:
            beams[left[line[0]]] = found
            left, found = np.delete(left, line[1]), found + 1
    return beams


def _line_through_first(
    x: np.ndarray, y: np.ndarray, slack: np.ndarray, steepest: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """The points on and near the fullest line through the first, unless chance would put as many there."""
    runs, rises = x - x[0], y - y[0]
    near = np.flatnonzero(np.abs(rises) <= steepest * np.abs(runs) + 5 * (slack + slack[0]))
    runs, rises, slack = runs[near], rises[near], slack[near]
    # Each point allows an interval of slopes. Take the slope that lies in the most.
    middles, halves = rises / (runs + 1e-30), (slack + slack[0]) / np.abs(runs + 1e-30)
    starts, ends = np.sort(middles - halves).clip(-steepest), np.sort(middles + halves)
    closed = np.searchsorted(ends, starts).clip(max=len(ends) - 1)
    best = np.argmax(np.where(starts <= steepest, np.arange(len(starts)) - closed, -1))
    slope = (starts[best] + min(ends[closed[best]], steepest)) / 2
    misses = np.abs(rises - slope * runs) / (slack + slack[0])
    for _ in range(3):
        weights = (misses <= 1) / (slack * slack * (1 + 16 * misses * misses))
        if not weights.any():
            return None
        across, up = (values - np.average(values, weights=weights) for values in (runs, rises))
        slope = (weights * across * up).sum() / ((weights * across * across).sum() + steepest**-2)
        misses = np.abs(up - slope * across) / slack
    members = near[misses <= 1]
    is_sharp = len(members) >= max(_LEAST_POINTS, 0.7 * np.count_nonzero(misses <= 3))
    return (members, near[misses <= 3]) if is_sharp else None
