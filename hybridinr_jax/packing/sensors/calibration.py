"""Fit a spinning scanner to a sweep: find its beams, its ticks and its range step, and then refine them."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.sensors import lattice, tracking
from hybridinr_jax.packing.sensors.arithmetic import TURN
from hybridinr_jax.packing.sensors.beams import find_beams
from hybridinr_jax.packing.sensors.drivers import like_its_driver
from hybridinr_jax.packing.sensors.misfit import Lines, Misfit, NoFit, located
from hybridinr_jax.packing.sensors.motion import MOST_TERMS, Motion
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.sensors.spinning import COSINE, MOST_TICKS, OUT, SIDE, SINE, UP, ZERO, Scanner
from hybridinr_jax.packing.sensors.stance import first_azimuth, stances
from hybridinr_jax.packing.sensors.tracking import with_motion

_SAMPLE = 1 << 15
_COVERED = 0.6  # the share of points that must lie on cones
_WIDEST = 0.01  # how far a beam may pass beside the axis, as a share of the scene's size
_LEAST_TICKS = 200
# Encoders count in binary, or in some thousandths of a degree.
_USUAL_TICKS = np.array(
    [*(2**k for k in range(8, 20)), *(360_000 // k for k in range(1, 1801) if 360_000 % k == 0)]
)


def fit_scanner(points: np.ndarray, rounding: Rounding) -> Scanner | None:
    """`points` are finite, float64 and in the file's order."""
    with suppress(np.linalg.LinAlgError):
        for stance in stances(points, rounding):
            with suppress(NoFit):
                return like_its_driver(_refined(_first_guess(stance, points), points), points)
    return None


def _first_guess(stance: Scanner, points: np.ndarray) -> Scanner:
    """A scanner that is close enough to count ticks and steps with."""
    sample, spacing = spaced(points, _SAMPLE), stance.rounding.spacing
    beam = find_beams(stance.at_rest(sample)[0], spacing)
    if np.mean(beam >= 0) < _COVERED:
        raise NoFit
    sample, beam = sample[beam >= 0], beam[beam >= 0]
    stance, ticks = _with_ticks(stance, sample, beam, first_azimuth(stance, points))
    x, y, z = stance.at_rest(sample)[0].T
    radius, turns = np.hypot(x, y), np.arctan2(y, x) / TURN
    size, beams = float(np.quantile(radius, 0.75)), np.zeros((beam.max() + 1, 6))
    if ticks:
        ticks, beams[:, SIDE], beams[:, ZERO] = _azimuths(turns, radius, beam, ticks, _WIDEST * size)
    out = np.sqrt(np.abs(radius**2 - beams[beam, SIDE] ** 2))
    rises, beams[:, UP] = Lines(out, beam, 1 / (out * out + size * size), len(beams)).fit(z)
    beams[:, COSINE] = 1 / np.hypot(1, rises)
    beams[:, SINE] = rises * beams[:, COSINE]
    distance = out * beams[beam, COSINE] + (z - beams[beam, UP]) * beams[beam, SINE]
    step = lattice.step(distance, beam, size / 16)
    if step:
        stretches, offsets = lattice.phase_lines(distance, distance / step, beam, 0.002 / step)
        beams[:, [COSINE, SINE]] /= (1 - stretches * step)[:, None]
        beams[:, [OUT, UP]] += beams[:, [COSINE, SINE]] * (offsets * step)[:, None]
    if bool(ticks) + bool(step) < (1 if len(beams) >= 4 else 2):
        raise NoFit
    # Where the scanner has no step, take one that leaves little to the remainders.
    finest = spacing or max(
        size * 2.0**-22, float(np.median(np.abs(z - beams[beam, UP] - rises[beam] * out))) * 4
    )
    ticks = ticks or int(min(TURN * size / finest + _LEAST_TICKS, MOST_TICKS))
    return replace(stance, beams=beams, ticks=ticks, step=step or finest, degrees=360 / ticks)


def _azimuths(
    turns: np.ndarray, radius: np.ndarray, beam: np.ndarray, ticks: int, widest: float
) -> tuple[int, np.ndarray, np.ndarray]:
    """The ticks of a turn, which may be finer than they seemed, and each beam's side and zero."""
    leans, zeros = lattice.phase_lines(1 / radius, turns * ticks, beam, widest * ticks / TURN)
    straight = turns * ticks - leans[beam] / radius
    low, high = lattice.pairs(radius, beam, (4,))
    factor = lattice.finer(straight[high] - straight[low])
    if factor > 1:
        more, zeros = lattice.phase_lines(1 / radius, straight * factor, beam, widest * ticks / TURN)
        leans = leans + more / factor
    return ticks * factor, leans * TURN / ticks, zeros


def _with_ticks(stance: Scanner, points: np.ndarray, beam: np.ndarray, start: float) -> tuple[Scanner, int]:
    """How many ticks a turn has, or 0. If that is not whole, the rest is taken for a turn of the scanner."""
    x, y, _ = stance.at_rest(points)[0].T
    turns = np.arctan2(y, x) / TURN
    # A beam beside the axis skews the azimuth, but alike for points that are equally far.
    low, high = lattice.pairs(np.hypot(x, y), beam, (1, 2))
    motion = stance.motion or Motion(np.zeros((2, 6)), start + 0.5, True)
    times = lattice.wrapped(turns - motion.middle)
    differences = times[high] - times[low]
    differences = differences[np.abs(lattice.wrapped(differences)) > 1 / _LEAST_TICKS]
    ticks = lattice.frequency(differences, _LEAST_TICKS, 1 << 18) or lattice.frequency(
        differences, _LEAST_TICKS, 1 << 21
    )
    if not ticks:
        return stance, 0
    seen = ticks - lattice.drift(differences / 2, differences * ticks, 2)[0] / 2
    if not stance.motion and abs(seen - ticks) < 0.07:
        return stance, ticks
    seen = lattice.sharpened(differences, seen)
    seen *= lattice.finer(differences * seen)
    usual = int(_USUAL_TICKS[np.argmin(np.abs(_USUAL_TICKS - seen))])
    ticks = usual if stance.motion and abs(usual / seen - 1) < 0.02 else round(seen)
    terms = motion.terms.copy()
    terms[1, :3] += stance.pose[:, 2] * TURN * (ticks / seen - 1)
    return replace(stance, motion=replace(motion, terms=terms)), ticks


def _refined(scanner: Scanner, points: np.ndarray) -> Scanner:
    sample = spaced(points, _SAMPLE // 2)
    is_upright = np.array_equal(scanner.pose, np.eye(3, 4))
    scanner = Misfit(scanner, *located(scanner, sample)).refined()
    scanner = in_firing_order(scanner, located(scanner, points)[1])
    if scanner.motion:
        scanner = tracking.started_by(scanner, points)
    if scanner.motion or not is_upright:
        scanner = _adjusted(scanner, sample, is_upright)
    for count in range(2, MOST_TERMS + 1, 2):  # More terms of motion, for as long as they help.
        misfit = Misfit(scanner, *located(scanner, sample))
        if misfit.usual < 0.6 * scanner.rounding.spacing or np.median(misfit.sizes) < 2e-7:
            break
        moving = replace(scanner, motion=scanner.motion or Motion(np.zeros((2, 6)), 0.0, True))
        moving = _adjusted(tracking.with_terms(tracking.started_by(moving, points), count), sample, True)
        if Misfit(moving, *located(moving, sample)).usual < 0.8 * misfit.usual:
            scanner = moving
        elif count > 2 or not scanner.motion:
            break
    if scanner.motion and is_upright:
        scanner = _with_decimals(_at_rest_once(scanner, sample), sample)
    divisor = scanner.motion.divisor if scanner.motion else 0
    smooth = with_motion(scanner, divisor=0.0) if divisor else scanner
    misfit = Misfit(smooth, *located(smooth, points))
    if not _is_on_its_steps(misfit):
        raise NoFit
    return replace(misfit.refined(), motion=scanner.motion)


def _adjusted(scanner: Scanner, points: np.ndarray, is_placed: bool) -> Scanner:
    for _ in range(3):
        scanner = tracking.adjusted(Misfit(scanner, *located(scanner, points)), True, is_placed)
    return scanner


def _at_rest_once(scanner: Scanner, points: np.ndarray) -> Scanner:
    """A fixed yaw or lift can be the motion's or the beams'. Share it so that nothing moves at one time."""
    assert scanner.motion
    terms, columns = scanner.motion.terms.copy(), located(scanner, points)
    fixed, steady = terms[:2, [0, 1, 3, 4]]
    time = np.rint(np.clip(-(fixed @ steady) / (steady @ steady + 1e-300), -0.5, 0.5) * 2) / 2
    terms[0, [2, 5]] -= np.polyval(terms[::-1, [2, 5]], time)
    scanner = with_motion(scanner, terms=terms)
    for _ in range(2):
        scanner = Misfit(scanner, *columns).refined()
    return scanner


def _with_decimals(scanner: Scanner, points: np.ndarray) -> Scanner:
    """Notice if the points had been rounded to decimals before they were moved."""
    assert scanner.motion
    divisor = 10.0 ** np.rint(-np.log10(2 * Misfit(scanner, *located(scanner, points)).usual + 1e-30))
    coherence = np.cos(TURN * divisor * scanner.at_rest(points)[0]).mean(axis=0).min()
    if scanner.motion.by_tick or not coherence > 0.3:
        return scanner
    return tracking.onto_decimals(with_motion(scanner, divisor=float(divisor)), points)


def _is_on_its_steps(misfit: Misfit) -> bool:
    """Smooth data can fake a step. Points miss a real one about as little as they miss their cones."""
    (out, side, up), beams = misfit.errors, misfit.scanner.beams[misfit.beam]
    off_cone = up * beams[:, COSINE] - out * beams[:, SINE]
    noise = np.median(np.abs(off_cone)) + misfit.scanner.rounding.spacing + 1e-6 * np.median(misfit.distance)
    return bool(np.median(np.hypot(out, side)) < 20 * noise)


def in_firing_order(scanner: Scanner, columns: np.ndarray) -> Scanner:
    """Number the beams as the rows go through them, and give the same tick to those that fire together."""
    count = len(scanner.beams)
    changes = np.flatnonzero(np.diff(columns[0])) + 1
    before, after = columns[0, changes - 1], columns[0, changes]
    jumps = lattice.wrapped((columns[1, changes] - columns[1, changes - 1]) / scanner.ticks) * scanner.ticks
    follows = np.bincount(before * count + after, minlength=count * count).reshape(count, count)
    order, shifts = [int(columns[0, 0])], [0.0]
    for _ in range(count - 1):
        follows[:, order[-1]] = -1
        order.append(int(np.argmax(follows[order[-1]])))
        seen = np.rint(jumps[(before == order[-2]) & (after == order[-1])])
        usual = np.median(seen) if len(seen) >= 16 else 0
        shifts.append(shifts[-1] + (usual if np.count_nonzero(seen == usual) > 0.75 * len(seen) else 0))
    beams = scanner.beams[order]
    beams[:, ZERO] += shifts - np.rint(np.mean(shifts))
    return replace(scanner, beams=beams)
