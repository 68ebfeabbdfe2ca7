"""A first guess at a scanner from its stance: close enough to count each point's ticks and steps of range."""

from dataclasses import replace

import numpy as np

from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.sensors import lattice, tracking
from hybridinr_jax.packing.sensors.arithmetic import TURN
from hybridinr_jax.packing.sensors.beams import find_beams, size_of
from hybridinr_jax.packing.sensors.misfit import Lines, NoFit
from hybridinr_jax.packing.sensors.motion import Motion
from hybridinr_jax.packing.sensors.spinning import COSINE, OUT, SIDE, SINE, UP, ZERO, Scanner
from hybridinr_jax.packing.sensors.stance import first_azimuth

_SAMPLE = 1 << 15
_COVERED = 0.6  # the share of points that must lie on cones
_WIDEST = 0.01  # how far a beam may pass beside the axis, as a share of the scene's size
_LEAST_TICKS = 200
# Encoders count in binary, or in some thousandths of a degree.
_USUAL_TICKS = np.array(
    [*(2**k for k in range(8, 20)), *(360_000 // k for k in range(1, 1801) if 360_000 % k == 0)]
)


def first_guess(stance: Scanner, points: np.ndarray, steady: bool) -> Scanner:
    sample, beam = _on_cones(stance, points)
    stance, sample, skews = _without_skews(stance, sample, beam)
    if not steady and (unsteady := _unsteady(stance, sample, beam)):
        stance, ticks = unsteady, unsteady.ticks
    else:
        stance, ticks = _with_ticks(stance, sample, beam, first_azimuth(stance, points))
    local = stance.at_rest(sample)[0]
    size = size_of(local)
    ticks = _finest_ticks(local, beam, ticks, size) if ticks else 0
    beams, distance = beams_through(local, beam, ticks, size)
    step = _step(distance, beam, size)
    if len(beams) < 4 and not (ticks and step):
        raise NoFit  # Any flat cloud lies on a cone.
    beams = in_steps(beams, distance, beam, step) if step else beams
    ticks, step = ticks or 4096, step or size / 4096  # Made-up ones are made finer once points miss them.
    beams[:, ZERO] += lattice.wholes(skews * ticks - beams[:, ZERO]) * skews.any()
    return replace(stance, beams=beams, ticks=ticks, step=step, degrees=360 / ticks)


def _on_cones(stance: Scanner, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the points, and their beams."""
    sample = spaced(points, _SAMPLE)
    local = stance.at_rest(sample)[0]
    beam = find_beams(local, size_of(local), stance.rounding.spacing, 3e-4 if stance.motion else 1e-4)
    if np.mean(beam >= 0) < _COVERED:
        raise NoFit
    return sample[beam >= 0], beam[beam >= 0]


def _without_skews(
    stance: Scanner, points: np.ndarray, beam: np.ndarray
) -> tuple[Scanner, np.ndarray, np.ndarray]:
    """Beams that fire together point different ways, so azimuths tell the time wrongly by each beam's skew.

    Returns a better stance, the points as if their azimuths had timed them, and the skews in turns.
    """
    count, motion = int(beam.max()) + 1, stance.motion
    if not (motion and motion.by_tick):
        return stance, points, np.zeros(count)
    times = stance.at_rest(points)[1]
    ahead = times - np.convolve(times, np.hanning(4 * count + 2) / np.hanning(4 * count + 2).sum(), "same")
    skews = np.array([np.median(ahead[beam == number]) for number in range(count)])
    rate = motion.knots[-1] - motion.knots[0]
    points = points + skews[beam, None] * (np.cross(rate[:3], points - stance.pose[:, 3]) + rate[3:])
    for _ in range(2):
        stance = tracking.onto_cones(stance, points, beam, is_placed=True)
    return stance, points, skews


def beams_through(
    local: np.ndarray, beam: np.ndarray, ticks: int, size: float
) -> tuple[np.ndarray, np.ndarray]:
    """The beams' numbers, and each point's distance along its beam."""
    beams, radius, height = np.zeros((beam.max() + 1, 6)), np.hypot(local[:, 0], local[:, 1]), local[:, 2]
    if ticks:
        leans, beams[:, ZERO], _ = _leans(local, beam, ticks, size)
        beams[:, SIDE] = leans * TURN / ticks
    out = np.sqrt(np.abs(radius**2 - beams[beam, SIDE] ** 2))
    rises, beams[:, UP] = Lines(out, beam, 1 / (out * out + size * size), len(beams)).fit(height)
    beams[:, COSINE] = 1 / np.hypot(1, rises)
    beams[:, SINE] = rises * beams[:, COSINE]
    distance = out * beams[beam, COSINE] + (height - beams[beam, UP]) * beams[beam, SINE]
    return beams, distance


def in_steps(beams: np.ndarray, distance: np.ndarray, beam: np.ndarray, step: float) -> np.ndarray:
    """The beams, stretched and slid along themselves until their points are whole steps away."""
    beams, (stretches, offsets) = (
        beams.copy(),
        lattice.phase_lines(distance, distance / step, beam, 0.002 / step),
    )
    beams[:, [COSINE, SINE]] /= (1 - stretches * step)[:, None]
    beams[:, [OUT, UP]] += beams[:, [COSINE, SINE]] * (offsets * step)[:, None]
    return beams


def _step(distance: np.ndarray, beam: np.ndarray, size: float) -> float | None:
    """Of range. Anything coarser than this finds is the scene's own pattern."""
    return lattice.step(distance, beam, size / 16, fewest=16)


def _leans(local: np.ndarray, beam: np.ndarray, ticks: int, size: float) -> tuple[np.ndarray, ...]:
    """A beam beside the axis seems ahead by its lean over the radius. Also zeros, and ticks less that."""
    nearness, seen = (
        1 / np.hypot(local[:, 0], local[:, 1]),
        np.arctan2(local[:, 1], local[:, 0]) * ticks / TURN,
    )
    leans, zeros = lattice.phase_lines(nearness, seen, beam, _WIDEST * size * ticks / TURN)
    return leans, zeros, seen - leans[beam] * nearness


def _finest_ticks(local: np.ndarray, beam: np.ndarray, ticks: int, size: float) -> int:
    """Ticks are finer than they seem if firings now and then fall between them."""
    straight = _leans(local, beam, ticks, size)[2]
    low, high = lattice.pairs(np.hypot(local[:, 0], local[:, 1]), beam, (4,))
    return round(
        ticks * lattice.finer(straight[high] - straight[low], _USUAL_TICKS[ticks < _USUAL_TICKS] / ticks)
    )


def _unsteady(stance: Scanner, points: np.ndarray, beam: np.ndarray) -> Scanner | None:
    """The stance with many knots, if its ticks are so fine that a steady motion would lose count of them.

    Such ticks show in the jitter of the angle between one firing and the next.
    """
    if not (stance.motion and stance.motion.by_tick):
        return None
    local, times = stance.at_rest(points)
    distance = np.linalg.norm(local, axis=1)
    low, high = lattice.pairs(times, beam, (1,))
    strides = spaced((times[high] - times[low])[np.abs(distance[high] / distance[low] - 1) < 0.05], 1024)
    strides, step = strides[strides > 1e-6], _step(distance, beam, size_of(local))
    if len(strides) < 256 or not step:
        return None
    stride = np.sort(strides)[len(strides) // 2]
    jitters = _USUAL_TICKS[:, None] * (strides - stride)[np.abs(strides / stride - 1) < 0.25]
    misses = np.where(
        np.mean(np.abs(jitters) > 0.5, axis=1) > 0.1, 1 - np.cos(TURN * jitters).mean(axis=1), 1
    )
    if misses.min() > 0.15:
        return None
    ticks = int(_USUAL_TICKS[misses < 1.5 * misses.min() + 1e-3].min())
    stance = replace(
        tracking.with_knots(stance, tracking.UNSTEADY_KNOTS),
        ticks=ticks,
        degrees=360 / ticks,
        radians=TURN / 360,
        step=step,
    )
    return tracking.onto_steps(stance, points, beam)


def _with_ticks(stance: Scanner, points: np.ndarray, beam: np.ndarray, start: float) -> tuple[Scanner, int]:
    """How many ticks a turn has, or 0. If that is not whole, the rest is taken for a turn of the scanner."""
    x, y, _ = stance.at_rest(points)[0].T
    turns = np.arctan2(y, x) / TURN
    # A beam beside the axis skews the azimuth, but alike for points that are equally far.
    low, high = lattice.pairs(np.hypot(x, y), beam, (1, 2))
    motion = stance.motion or Motion.none(start + 0.5, True)
    times = lattice.wrapped(turns - motion.middle)
    differences = times[high] - times[low]
    differences = differences[np.abs(lattice.wrapped(differences)) > 1 / _LEAST_TICKS]
    found = (lattice.frequency(differences, _LEAST_TICKS, bins) for bins in (1 << 18, 1 << 21))
    if not (ticks := next(filter(None, found), 0)):
        return stance, 0
    seen = ticks - lattice.drift(differences / 2, differences * ticks, 2)[0] / 2
    if not stance.motion and abs(seen - ticks) < 0.07:
        return stance, ticks
    seen = lattice.sharpened(differences, seen)
    # Unless it is whole, a multiple of the true number may have stood out more.
    seen /= max(k for k in range(1, 6) if k == 1 or np.cos(TURN * differences * seen / k).mean() > 0.7)
    usual = int(_USUAL_TICKS[np.argmin(np.abs(_USUAL_TICKS - seen))])
    ticks = usual if stance.motion and abs(usual / seen - 1) < 0.02 else round(seen)
    yaws = np.outer(motion.times * TURN * (ticks / seen - 1), [*stance.pose[:, 2], 0, 0, 0])
    return replace(stance, motion=replace(motion, knots=motion.knots + yaws)), ticks
