"""Find where a depth camera stood, when its points have been moved, as they are to make them non-negative.

The points at one depth lie on a lattice. Its pitch grows in proportion to the distance from the camera, and
all these lattices, drawn back to a pitch of zero, meet in one point: the apex.
"""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from hybridinr_jax.packing.quantise import distinct_values, spaced
from hybridinr_jax.packing.sensors import lattice
from hybridinr_jax.packing.sensors.misfit import trust

_PLANES, _LEAST_PLANES = 32, 5  # that are looked at, and that must agree
_LEAST_LINES = 24  # of pixels in a plane, along one side of the image
_COHERENT = 0.3  # the least mean cosine of the phases, with a pitch that is really there
_TOLERANCE = 0.002  # of a plane's pitch, as a share of it
_LONGEST_FOCUS = 8192  # pixels
_RIVALS = 12


class _Lines(NamedTuple):
    """The lattice along one axis of one plane."""

    depth: float
    pitch: float
    anchor: float  # where one of its middle lines lies
    weight: float  # in proportion to how well the pitch is known


class Side(NamedTuple):
    """One side of the image. A point's pixel is `(place - apex) / (slope · (depth - behind)) + centre`."""

    apex: float
    behind: float
    slope: float
    centre: float

    def pixels(self, places: np.ndarray, depths: np.ndarray) -> np.ndarray:
        return np.rint((places - self.apex) / (self.slope * (depths - self.behind)) + self.centre)


def find_apex(
    points: np.ndarray, depth_axis: int, spacing: float
) -> tuple[np.ndarray, dict[int, Side]] | None:
    """The place of a camera that looked along this axis, and its sides. `spacing` is the grid's, or 0."""
    depths, axes = np.ascontiguousarray(points[:, depth_axis]), [a for a in range(3) if a != depth_axis]
    planes, counts = np.unique(spaced(depths, 4096), return_counts=True)
    if len(planes) < _LEAST_PLANES or 2 * len(planes) > counts.sum():
        return None
    # The fullest plane of each range of depths, fullest first, so that a search in vain ends early.
    ranges = np.array_split(np.flatnonzero(counts >= np.median(counts)), _PLANES)
    fullest = sorted((own[counts[own].argmax()] for own in ranges if len(own)), key=lambda i: -counts[i])
    found: list[list[_Lines]] = [[], []]
    for tried, depth in enumerate(planes[fullest].tolist(), 1):
        plane = points[np.flatnonzero(depths == depth)]
        for own, axis in zip(found, axes, strict=True):
            own += _lines(plane[:, axis], depth, spacing)
        if tried > 4 * (1 + min(map(len, found))) - 2:
            return None
    sample = points[np.sort(np.random.default_rng(0).choice(len(points), min(len(points), 1 << 15), False))]
    depths = sample[:, depth_axis]
    rivals = [
        [(side, side.pixels(sample[:, axis], depths)) for side in _sides(own)]
        for own, axis in zip(found, axes, strict=True)
    ]
    if not all(rivals):
        return None
    # Only from the true apex does each point have a pixel to itself.
    best = max(product(*rivals), key=lambda pair: len(distinct_values(pair[0][1] * 2**20 + pair[1][1])))
    sides = [_refined(side, sample[:, axis], depths) for (side, _), axis in zip(best, axes, strict=True)]
    apex = np.insert([side.apex for side in sides], depth_axis, np.mean([side.behind for side in sides]))
    if spacing:  # Most clouds were moved by whole steps.
        apex = np.where(abs(lattice.wrapped(apex / spacing)) < 0.1, np.rint(apex / spacing) * spacing, apex)
    return (apex, dict(zip(axes, sides, strict=True))) if np.isfinite(apex).all() else None


def _lines(places: np.ndarray, depth: float, spacing: float) -> list[_Lines]:
    """The lattice of one plane's coordinates, if they have one."""
    lines = distinct_values(places)
    if not _LEAST_LINES <= len(lines) <= 0.9 * len(places):
        return []
    gaps = np.diff(lines)
    rough = gaps[gaps < 1.5 * np.median(gaps) + 0.75 * spacing].mean()
    width, lines = lines[-1] - lines[0], lines - (middle := (lines[0] + lines[-1]) / 2)
    if not max(1.2 * spacing, width / _LONGEST_FOCUS) < rough:
        return []
    slope, offset = lattice.drift(lines / width, lines / rough, 0.2 * width / rough)
    pitch = 1 / (1 / rough - slope / width)
    coherence = np.cos(2 * np.pi * (lines / pitch - offset)).mean()
    if coherence < max(_COHERENT, 3 / len(lines) ** 0.5):
        return []
    return [_Lines(depth, pitch, middle + offset * pitch, lines.std() * len(lines) ** 0.5 / pitch)]


def _sides(found: list[_Lines]) -> list[Side]:
    """Those that fit the planes, best first. Depths from evenly spaced disparities fit several."""
    if len(found) < _LEAST_PLANES:
        return []
    depths, pitches, anchors, weights = np.array(found).T
    i, j = np.array(list(combinations(range(len(found)), 2))).T[..., None]
    through_pairs = pitches[i] + (pitches[j] - pitches[i]) / (depths[j] - depths[i]) * (depths - depths[i])
    agree = max(abs(through_pairs / pitches - 1) < _TOLERANCE, key=np.sum)
    depths, pitches, anchors, weights = np.array(found)[agree].T
    if len(depths) < _LEAST_PLANES or np.ptp(pitches) < 8 * _TOLERANCE * pitches.min():
        return []
    slope, offset = np.polyfit(depths - depths[0], pitches, 1, w=weights, full=True)[0]
    behind = depths[0] - offset / slope
    if abs(slope) * _LONGEST_FOCUS < 1:
        return []
    # Try every place for the camera's axis, up to 45° to either side.
    pitches, reach = slope * (depths - behind), np.median(abs(depths - behind))
    count = min(int(24 * reach * np.ptp(1 / pitches)) + 3, 1 << 16)
    places = np.median(anchors) + np.linspace(-reach, reach, count)
    cycles = lattice.wrapped((places[:, None] - anchors) / pitches).astype(np.float32)
    sines, cosines = (wave(np.float32(2 * np.pi) * cycles).mean(axis=1) for wave in (np.sin, np.cos))
    fits = np.pad(np.hypot(sines, cosines), 1)
    peaks = np.flatnonzero(fits[1:-1] >= np.maximum(np.maximum(fits[:-2], fits[2:]), 0.8 * fits.max()))
    return [
        Side(places[k], behind, slope, float(np.arctan2(sines[k], cosines[k])) / (2 * np.pi))
        for k in peaks[np.argsort(-fits[peaks + 1])[:_RIVALS]]
    ]


def _refined(side: Side, places: np.ndarray, depths: np.ndarray) -> Side:
    """By least squares: a place is linear in its pixel, its depth and their product."""
    for _ in range(3):
        pixels, ahead = np.nan_to_num(side.pixels(places, depths), posinf=0, neginf=0), depths - side.behind
        misses = places - side.apex - side.slope * ahead * (pixels - side.centre)
        terms = np.stack([ahead * pixels, pixels, ahead, np.ones(len(ahead))])
        weighted = terms * trust(abs(misses))
        both, by_pixel, by_depth, rest = np.linalg.solve(weighted @ terms.T, weighted @ misses)
        slope, by_depth = side.slope + both, by_depth - side.slope * side.centre
        nearer = -by_pixel / slope
        side = Side(side.apex + rest + by_depth * nearer, side.behind + nearer, slope, -by_depth / slope)
    return side
