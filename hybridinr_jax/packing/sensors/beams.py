"""Tell a spinning scanner's beams apart. Each sweeps a cone, on which height is linear in the radius."""

import numpy as np

MOST_BEAMS = 512
_LEAST_POINTS = 8
_SLACK = 1e-4  # in radians, beyond the file's rounding
_HIGHEST = 0.06  # how far a cone's tip may lie from the origin, as a share of the scene's size
_COVERED = 0.8  # the share of points that must lie on the cones


def find_beams(points: np.ndarray, spacing: float) -> np.ndarray | None:
    """Each point's beam, or -1. The points are in the scanner's frame, and were rounded to `spacing`."""
    distance = np.hypot(points[:, 0], points[:, 1]) + 1e-30
    highest = _HIGHEST * float(np.quantile(distance, 0.75))
    # Divided by the distance, a cone's line has the height of its tip as its slope.
    nearness, rise = 1 / distance, points[:, 2] / distance
    slack = _SLACK + 0.7 * spacing * nearness * (1 + np.abs(rise))
    beams, left = np.full(len(points), -1), np.random.default_rng(0).permutation(len(points))
    found = failures = 0
    while len(left) >= _LEAST_POINTS and found < MOST_BEAMS and failures < 3 + found // 4:
        members = _line_through_first(nearness[left], rise[left], slack[left], highest)
        if members is None:
            left, failures = left[1:], failures + 1
        else:
            beams[left[members]] = found
            left, found = np.delete(left, members), found + 1
    return beams if np.mean(beams >= 0) >= _COVERED else None


def _line_through_first(
    x: np.ndarray, y: np.ndarray, slack: np.ndarray, steepest: float
) -> np.ndarray | None:
    """The points on the fullest line through the first one, unless chance would put as many there."""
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
    return members if len(members) >= max(_LEAST_POINTS, 0.7 * np.count_nonzero(misses <= 4)) else None
