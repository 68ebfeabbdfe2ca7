"""Seeded simulations of scanners and depth cameras, and of what programs then do to their points."""

import numpy as np

F = np.float32


def _room(rays, random):
    """How far these rays go in a room with wavy walls and some pillars, with noise."""
    turn = np.arctan2(rays[..., 1], rays[..., 0])
    walls = 14 + 5 * np.sin(2 * turn + 1) + 2 * np.sin(7 * turn) - 6 * (np.sin(23 * turn) > 0.8)
    floor = 1.8 / np.maximum(-rays[..., 2], 1e-9)
    return np.minimum(walls / np.hypot(rays[..., 0], rays[..., 1]), floor) + random.normal(
        0, 0.01, turn.shape
    )


def sweep(beams=8, firings=512, ticks=None, step=0.002, offsets=0.0, driver=np.float64, seed=0):
    """Positions as [firings, beams, 3], and the ranges in steps.

    With `ticks`, the encoder's count jitters from one firing to the next. `offsets` is how far from the axis
    beams start, and `driver` is the type that all is computed in.
    """
    build, random = np.random.default_rng(beams), np.random.default_rng(seed)
    elevation = np.radians(np.linspace(-20, 4, beams) + build.normal(0, 0.1, beams))[build.permutation(beams)]
    zero = np.round(build.uniform(-3, 3, beams), 3) * bool(offsets)
    out, side, up = (offsets * build.uniform(-1, 1, (3, beams))).astype(driver)
    tick = np.arange(firings) * (ticks or firings) // firings + random.integers(0, 3, firings) * bool(ticks)
    degrees = tick.astype(driver)[:, None] * driver(360 / (ticks or firings)) + zero.astype(driver)
    angle = (degrees * driver(np.pi / 180)).astype(float)
    sine, cosine, rise, run = (
        wave(a).astype(driver) for a in (angle, elevation) for wave in (np.sin, np.cos)
    )
    distance = _room(np.stack([run * sine, run * cosine, rise + 0 * sine], axis=-1), random)
    steps = np.rint(distance / step) if step else distance
    distance = steps.astype(driver) * driver(step or 1)
    radius = distance * run + out
    axes = radius * sine + side * cosine, radius * cosine - side * sine, distance * rise + up
    return np.stack(axes, axis=-1), steps


def rows(positions, missing=0.1, seed=0):
    """In the order of the first two axes, without some of the returns."""
    positions = positions.reshape(-1, 3)
    return positions[np.random.default_rng(seed).random(len(positions)) >= missing]


def rotated(points, vectors):
    angles = np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-300
    across = np.cross(vectors / angles, points)
    return points + np.sin(angles) * across + (1 - np.cos(angles)) * np.cross(vectors / angles, across)


def moved(positions, times, speed=1.0):
    """As corrected for the motion of a car that drives, turns and pitches."""
    times = speed * times[..., None]
    return rotated(positions, times * [0.002, -0.003, 0.02]) + times * [0.7, 0.03, 0.01]


def moved_by_azimuth(points, speed=1.0):
    """Rounded to millimetres first, and timed by their own azimuths."""
    points = np.round(points, 3).astype(F).astype(float)
    return moved(points, np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi), speed).astype(F)


def printed(points, spelling):
    return np.array([format(value, spelling) for value in points.ravel().tolist()], float).reshape(
        points.shape
    )


def depth_frame(height=48, width=64, seed=0):
    """Float32 positions as [height, width, 3], from depths in millimetres. Empty pixels are NaN."""
    v, u = np.mgrid[:height, :width]
    depth = 1500 + 6 * v + 300 * (np.hypot(u - 20 - seed, v - 25) > 12) + 40 * np.sin(u / 5)
    z = (depth // 8 * 8).astype(F) * F(0.001)
    z[(np.hypot(u - 50, v - 10) < 6) | (u < 3) | (np.random.default_rng(seed).random(z.shape) < 0.02)] = (
        np.nan
    )
    x, y = (u.astype(F) - F(31.27)) / F(58.31) * z, (v.astype(F) - F(24.61)) / F(58.07) * z
    return np.stack([x, y, z], axis=-1)
