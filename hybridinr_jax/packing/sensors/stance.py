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

_LEVEL = 0.04  # The usual slope of a pair to its cone is below this if there are rings at all.


def stances(points: np.ndarray, rounding: Rounding) -> Iterator[Scanner]:
    """Scanners that have only a pose and a motion, likeliest first. Each guess takes longer than the last."""
    upright = Scanner(rounding, np.zeros((1, 6)), 1, 1.0, 1.0)
    yield upright
    if np.median(_lengths(ring_pairs(points, 32))) < 2 * rounding.spacing:
        return  # Such pairs point where the grid does.
    pairs = ring_pairs(points, 1024)
    starts = (along_rings(replace(upright, pose=pose), pairs, 6) for pose in _poses(pairs))
    still, slope = min(starts, key=lambda start: start[1])
    if not slope < _LEVEL or not _go_round(still, pairs):
        return
    guesses = [along_rings(still, pairs, 4)]
    for middle, by_tick in (first_azimuth(still, points) + 0.5, True), (0.0, False):
        if by_tick or abs(still.pose[2, 2]) > 0.99:
            moving = replace(still, motion=Motion.none(middle, by_tick))
            scanner, slope = along_rings(moving, pairs, 12)
            guesses.append((scanner, 1.1 * slope))
    for scanner, _ in sorted(guesses, key=lambda guess: guess[1])[:2]:
        if sharp := _sharpened(scanner, spaced(points, 1 << 14)):
            yield _squared(sharp, size_of(scanner.at_rest(pairs)[0]))


def first_azimuth(scanner: Scanner, points: np.ndarray) -> float:
    """In turns. The farthest of the first rows is the one that motion skews least."""
    x, y, _ = scanner.at_rest(points[:32])[0].T
    return float(np.arctan2(y, x)[np.argmax(np.hypot(x, y))] / TURN)


def _lengths(pairs: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.subtract(*np.split(pairs, 2)), axis=1)


def _poses(pairs: np.ndarray) -> Iterator[np.ndarray]:
    """Rings run across the axis, and their points are densest near the scanner."""
    directions = np.subtract(*np.split(pairs, 2)) / (_lengths(pairs)[:, None] + 1e-30)
    x, y, z = np.linalg.eigh(directions.T @ directions)[1].T[::-1]
    z = z * np.sign(z[np.argmax(np.abs(z))])
    x = np.eye(3)[np.argmax(np.abs(z) < 0.7)]
    y = np.cross(z, x) / np.linalg.norm(np.cross(z, x))
    for origin in np.zeros(3), np.median(pairs, axis=0):
        yield np.c_[np.cross(y, z), y, z, origin]


def _go_round(scanner: Scanner, pairs: np.ndarray) -> bool:
    """Do the rows circle the scanner, in one sense? Any flat lines look like rings from far enough away."""
    x, y, _ = scanner.at_rest(pairs)[0].T
    later, earlier = np.split((x + 1j * y) / np.hypot(x, y), 2)
    return bool(abs(later.mean()) < 0.95 and abs(np.sign((later / earlier).imag).mean()) > 0.6)


def _sharpened(scanner: Scanner, points: np.ndarray) -> Scanner | None:
    for blur in 6e-4, 3e-4:
        local = scanner.at_rest(points)[0]
        beam = find_beams(local, size_of(local), scanner.rounding.spacing, blur)
        if np.mean(beam >= 0) < 0.1 or beam.max() < 3:
            return None
        for _ in range(2):
            scanner = onto_cones(scanner, points[beam >= 0], beam[beam >= 0])
    return scanner


def _squared(scanner: Scanner, size: float) -> Scanner:
    """Stand a moving scanner upright at the origin if it nearly is, and let its motion hold the rest."""
    axes, origin = scanner.pose[:, :3], scanner.pose[:, 3]
    if (
        not scanner.motion
        or np.abs(axes - np.eye(3)).max() > 0.005
        or np.abs(origin * [1, 1, 3]).max() > size / 8
    ):
        return scanner
    knots = scanner.motion.knots + np.array([axes[2, 1], axes[0, 2], 0, origin[0], origin[1], 0])
    knots[:, 3:] -= np.cross(scanner.motion.knots[:, :3], [0, 0, origin[2]])
    return with_motion(replace(scanner, pose=np.eye(3, 4)), knots=knots)
