"""Guess where a scanner stood, how it leant and how it moved, before anything is known of its beams."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.sensors.arithmetic import TURN
from hybridinr_jax.packing.sensors.beams import find_beams, size_of
from hybridinr_jax.packing.sensors.motion import Motion
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.sensors.spinning import Scanner
from hybridinr_jax.packing.sensors.tracking import along_rings, onto_cones, ring_pairs, with_motion

_CANDIDATES = 192  # enough to hold a point of every beam
_LEVEL = 0.04  # The usual slope of a pair to its cone is below this if there are rings at all.


def stances(points: np.ndarray, rounding: Rounding) -> Iterator[Scanner]:
    """Scanners that have only a pose and a motion, likeliest first. Each guess takes longer than the last."""
    upright = Scanner(rounding, np.zeros((1, 6)), 1, 1.0, 1.0)
    yield upright
    usual = np.median(_lengths(ring_pairs(points, 32)))
    if usual < 2 * rounding.spacing:
        return  # Such pairs point where the grid does.
    is_shuffled = usual > np.median(_lengths(spaced(points, 64))) / 16
    pairs = ring_pairs(points[np.argsort(points[:, 0])] if is_shuffled else points, 1024)
    starts = (along_rings(replace(upright, pose=pose), pairs, 6) for pose in _poses(pairs))
    still, slope = min(starts, key=lambda start: start[1])
    x, y, _ = still.at_rest(pairs)[0].T
    later, earlier = np.split((x + 1j * y) / np.hypot(x, y), 2)
    in_order = abs(np.sign((later / earlier).imag).mean()) > 0.6
    # Any flat lines look like rings from far enough away.
    if not (slope < (_LEVEL if in_order else _LEVEL / 2) and abs(later.mean()) < (0.95 if in_order else 0.6)):
        return
    pairs = pairs if in_order else _pairs_along_rings(still, points, 1)
    clocks = [Motion.none(first_azimuth(still, points) + 0.5, True)] * bool(in_order)
    clocks += [Motion.none(0.0, False)] * bool(abs(still.pose[2, 2]) > 0.99)
    guesses = [along_rings(still, pairs, 4)]
    for motion in clocks:
        scanner, slope = along_rings(replace(still, motion=motion), pairs, 8)
        if not in_order:
            scanner = along_rings(scanner, _pairs_along_rings(scanner, points, 3), 3)[0]
        guesses.append((scanner, slope * 1.2 ** len(guesses)))  # A later guess must be clearly better.
    for scanner, _ in sorted(guesses, key=lambda guess: guess[1])[:2]:
        if sharp := _sharpened(scanner, spaced(points, 1 << 14)):
            yield _squared(sharp, size_of(scanner.at_rest(pairs)[0]))


def _pairs_along_rings(scanner: Scanner, points: np.ndarray, degrees: int) -> np.ndarray:
    """As `ring_pairs`, for rows in any order: the point most alike among those some degrees further round."""
    points = spaced(points, 1 << 15)
    x, y, z = scanner.at_rest(points)[0].T
    order = np.argsort(np.arctan2(y, x))
    radius, gap = np.hypot(x, y)[order], len(points) * degrees // 360
    rows = spaced(np.arange(len(points) - gap - _CANDIDATES), 1024)
    others, rises = rows[:, None] + gap + np.arange(_CANDIDATES), z[order] / radius
    unlike = np.abs(rises[others] - rises[rows, None]) + 0.02 * np.abs(
        radius[others] / radius[rows, None] - 1
    )
    return points[order[np.concatenate([rows, rows + gap + unlike.argmin(axis=1)])]]


def first_azimuth(scanner: Scanner, points: np.ndarray) -> float:
    """In turns. The farthest of the first rows is the one that motion skews least."""
    x, y, _ = scanner.at_rest(points[:32])[0].T
    return float(np.arctan2(y, x)[np.argmax(np.hypot(x, y))] / TURN)


def _lengths(pairs: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.subtract(*np.split(pairs, 2)), axis=1)


def _poses(pairs: np.ndarray) -> Iterator[np.ndarray]:
    """Rings run across the axis, and their points are densest near the scanner, and mostly below it."""
    directions = np.subtract(*np.split(pairs, 2)) / (_lengths(pairs)[:, None] + 1e-30)
    x, y, z = np.linalg.eigh(directions.T @ directions)[1].T[::-1]
    z = z * np.sign(z[np.argmax(np.abs(z))])
    x = np.eye(3)[np.argmax(np.abs(z) < 0.7)]
    y = np.cross(z, x) / np.linalg.norm(np.cross(z, x))
    centre = np.median(pairs, axis=0)
    size = np.median(np.linalg.norm(pairs - centre, axis=1))
    for origin in centre + z * size / 6, np.zeros(3) if np.linalg.norm(centre) < 4 * size else centre:
        yield np.c_[np.cross(y, z), y, z, origin]


def _sharpened(scanner: Scanner, points: np.ndarray) -> Scanner | None:
    for blur in 8e-4, 4e-4, 3e-4:
        local = scanner.at_rest(points)[0]
        beam = find_beams(local, size_of(local), scanner.rounding.spacing, blur, patience=24)
        if np.mean(beam >= 0) < 0.05 or beam.max() < 3:
            return None
        for _ in range(2):
            scanner = onto_cones(scanner, points[beam >= 0], beam[beam >= 0])
    return scanner


def _squared(scanner: Scanner, size: float) -> Scanner:
    """Stand a moving scanner upright and on a round place if it nearly is. Its motion holds the rest."""
    axes, origin, spacing = scanner.pose[:, :3], scanner.pose[:, 3], scanner.rounding.spacing
    if not scanner.motion or np.abs(axes - np.eye(3)).max() > 0.005:
        return scanner
    is_central = np.abs(origin * [1, 1, 3]).max() < size / 8
    place = np.zeros(3) if is_central else np.rint(origin / spacing) * spacing if spacing else origin
    x, y, z = origin - place
    knots = scanner.motion.knots + np.array([axes[2, 1], axes[0, 2], 0, x, y, 0])
    knots[:, 3:] -= np.cross(scanner.motion.knots[:, :3], [0, 0, z])
    return with_motion(replace(scanner, pose=np.c_[np.eye(3), place]), knots=knots)
