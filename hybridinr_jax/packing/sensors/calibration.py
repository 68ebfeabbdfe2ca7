"""Fit a spinning scanner to a sweep: guess at it, and refine the guess by least squares."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.sensors import lattice, tracking
from hybridinr_jax.packing.sensors.beams import MOST_BEAMS, find_beams, size_of
from hybridinr_jax.packing.sensors.drivers import like_its_driver
from hybridinr_jax.packing.sensors.guessing import beams_through, first_guess, in_steps
from hybridinr_jax.packing.sensors.misfit import FAILURES, Lines, Misfit, located
from hybridinr_jax.packing.sensors.motion import Motion
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.sensors.spinning import COSINE, MOST_TICKS, SINE, ZERO, Scanner
from hybridinr_jax.packing.sensors.stance import stances
from hybridinr_jax.packing.sensors.tracking import with_motion

_SAMPLE = 1 << 14


def fit_scanner(points: np.ndarray, rounding: Rounding, steady: bool) -> Scanner | None:
    """`points` are finite, float64 and in the file's order. A `steady` motion is quick to follow."""
    with suppress(*FAILURES):
        for stance in stances(points, rounding):
            with suppress(*FAILURES):
                return like_its_driver(_refined(first_guess(stance, points, steady), points, steady), points)
    return None


def _refined(scanner: Scanner, points: np.ndarray, steady: bool) -> Scanner:
    sample, is_upright = spaced(points, _SAMPLE), np.array_equal(scanner.pose[:, :3], np.eye(3))
    scanner = _with_finer_steps(scanner, sample, is_first=True)
    scanner = Misfit(scanner, *located(scanner, sample)).refined()
    if scanner.motion:
        scanner = tracking.started_by(scanner, points)
        scanner = _adjusted(_at_rest_once(scanner, sample) if is_upright else scanner, sample, is_upright)
    scanner = _with_every_beam(scanner, points)
    scanner = _in_firing_order(scanner, located(scanner, points)[1])
    if scanner.motion:
        scanner = tracking.started_by(scanner, points)
    if scanner.motion or not is_upright:
        scanner = _adjusted(scanner, sample, is_upright)
    scanner = _with_more_motion(scanner, points, (2,) if steady else (2, 5, tracking.UNSTEADY_KNOTS))
    if scanner.motion and is_upright:
        scanner = _with_decimals(_adjusted(_at_rest_once(scanner, sample), sample, True), sample)
    scanner = _with_finer_steps(scanner, sample, is_first=False)
    divisor = scanner.motion.divisor if scanner.motion else 0
    smooth = with_motion(scanner, divisor=0.0) if divisor else scanner
    return replace(Misfit(smooth, *located(smooth, points)).refined(), motion=scanner.motion)


def _with_every_beam(scanner: Scanner, points: np.ndarray) -> Scanner:
    """Look again at the points that fit badly. Their beams may be rare, or may have been fitted to strays."""
    misfit = Misfit(scanner, *located(scanner, points))
    errors = misfit.sizes * misfit.noise / (misfit.distance + np.median(misfit.distance))
    is_bad = errors > 20 * np.quantile(spaced(errors, 4096), 0.75) + 1e-5
    if scanner.motion:  # Slighter errors may only be those of a beam's delay.
        is_bad &= misfit.sizes * misfit.noise > scanner.step
    goods, bads = (np.bincount(misfit.beam, rows, len(scanner.beams)) for rows in (~is_bad, is_bad))
    tables = [scanner.beams[goods > bads]]
    local, size = (
        scanner.at_rest(spaced(misfit.points[is_bad], _SAMPLE))[0],
        size_of(spaced(misfit.local, 1024)),
    )
    beam = find_beams(local, size, scanner.rounding.spacing)
    if (beam >= 0).any():
        beams, distance = beams_through(local[beam >= 0], beam[beam >= 0], scanner.ticks, size)
        tables.append(in_steps(beams, distance, beam[beam >= 0], scanner.step))
    return replace(scanner, beams=np.vstack(tables)[:MOST_BEAMS])


def _with_more_motion(scanner: Scanner, points: np.ndarray, counts: tuple[int, ...]) -> Scanner:
    """With more knots for as long as they help. A motion may be too slight to have shown before."""
    sample = spaced(points, _SAMPLE)
    for count in counts:
        if scanner.motion and count <= len(scanner.motion.knots):
            continue
        misfit = Misfit(scanner, *located(scanner, sample))
        if misfit.usual < 0.6 * scanner.rounding.spacing or np.median(misfit.sizes) < 2e-7:
            break
        moving = replace(scanner, motion=scanner.motion or Motion.none(0.0, True))
        moving = _adjusted(tracking.with_knots(tracking.started_by(moving, points), count), sample, True)
        if not Misfit(moving, *located(moving, sample)).volume < 0.6 * misfit.volume:
            break
        scanner = moving
    return scanner


def _with_finer_steps(scanner: Scanner, points: np.ndarray, is_first: bool) -> Scanner:
    """Points miss real ticks and steps about as little as they miss their cones.

    If they miss by far more, pay for that once, in the column, and not in every axis. A first guess may
    miss by more than a refined one, whose step of range is trusted.
    """
    misfit = Misfit(scanner, *located(scanner, points))
    (out, side, up), beams, size = misfit.errors, scanner.beams[misfit.beam], np.median(misfit.distance)
    off_cone, along = (
        up * beams[:, COSINE] - out * beams[:, SINE],
        out * beams[:, COSINE] + up * beams[:, SINE],
    )
    noise = np.median(np.abs(off_cone)) + scanner.rounding.spacing / 4 + size * 2.0**-24
    noise, margin = (noise, 30) if is_first else (noise + np.median(np.abs(along)), 4)

    def factor(errors: np.ndarray, pitch: float) -> int:
        is_missed = np.median(np.abs(errors)) > max(margin * noise, pitch / 200)
        return max(int(pitch / (2 * noise)), 1) if is_missed else 1

    parts = min(factor(side, scanner.tick_angle * size), MOST_TICKS // scanner.ticks)
    return replace(
        scanner,
        beams=scanner.beams * np.where(np.arange(6) == ZERO, parts, 1),
        ticks=scanner.ticks * parts,
        degrees=scanner.degrees / parts,
        step=scanner.step / factor(along, scanner.step),
    )


def _adjusted(scanner: Scanner, points: np.ndarray, is_placed: bool) -> Scanner:
    """Refine the beams and the stance together, for as long as that helps."""
    misfit = Misfit(scanner, *located(scanner, points))
    for _ in range(6):
        scanner = tracking.adjusted(_with_delays(misfit), True, is_placed)
        before, misfit = misfit.volume, Misfit(scanner, *located(scanner, points))
        if not misfit.volume < 0.7 * before:
            break
    return scanner


def _with_delays(misfit: Misfit) -> Misfit:
    """Share whole ticks between each beam's zero and its ticks, so that those tell when it fired."""
    scanner, motion = misfit.scanner, misfit.scanner.motion
    if not (motion and motion.by_tick and np.ptp(motion.knots[:, 3:], axis=0).max() > 10 * scanner.step):
        return misfit
    rate = (motion.knots[-1, 3:] - motion.knots[0, 3:]) @ scanner.pose[:, :3] / scanner.ticks
    sums = np.zeros((2, len(scanner.beams)))
    # A late beam is all outliers, so these weights are not the robust ones, but errors are capped.
    lines = Lines(
        misfit.distance, misfit.beam, 1.0 * (misfit.sizes * misfit.noise < 2 * scanner.step), len(sums.T)
    )
    for direction, error in zip(misfit.directions(), misfit.errors, strict=True):
        speeds = lines.rest(direction @ rate)
        sums += lines.sums(speeds * error), lines.sums(speeds * speeds)
    beams = scanner.beams.copy()
    beams[:, ZERO] -= lattice.wholes(sums[0] / (sums[1] + np.median(sums[1]) / 100 + 1e-300))
    scanner = replace(scanner, beams=beams)
    return Misfit(scanner, *located(scanner, misfit.points))


def _at_rest_once(scanner: Scanner, points: np.ndarray) -> Scanner:
    """A fixed yaw or lift can be the motion's or the beams'. Share it so that nothing moves at one time."""
    assert scanner.motion
    knots, columns = scanner.motion.knots.copy(), located(scanner, points)
    centre, rate, seen = (knots[0] + knots[-1]) / 2, knots[-1] - knots[0], [0, 1, 3, 4]
    time = np.clip(-(centre[seen] @ rate[seen]) / (rate[seen] @ rate[seen] + 1e-300), -0.6, 0.6)
    knots[:, [2, 5]] -= (centre + rate * time * scanner.motion.by_tick)[[2, 5]]
    scanner = with_motion(scanner, knots=knots)
    for _ in range(2):
        scanner = Misfit(scanner, *columns).refined()
    return scanner


def _with_decimals(scanner: Scanner, points: np.ndarray) -> Scanner:
    """Notice if the points had been rounded to decimals before they were moved."""
    assert scanner.motion
    if scanner.motion.by_tick:
        return scanner
    misfit, rounding = Misfit(scanner, *located(scanner, points)), scanner.rounding
    divisor = float(10.0 ** np.rint(-np.log10(2 * misfit.usual + 1e-30)))
    rounded = with_motion(scanner, divisor=divisor)
    if not rounding.step:  # Otherwise rounding again has blurred the first grid.
        rounded = tracking.onto_decimals(rounded, points)
    return min(
        scanner,
        rounded,
        key=lambda own: rounding.bits_between(own.project(misfit.columns), misfit.points).sum(),
    )


def _in_firing_order(scanner: Scanner, columns: np.ndarray) -> Scanner:
    """Number the beams as the rows go through them, and give the same tick to those that fire together."""
    count = len(scanner.beams)
    changes = np.flatnonzero(np.diff(columns[0])) + 1
    before, after = columns[0, changes - 1], columns[0, changes]
    jumps = lattice.wrapped((columns[1, changes] - columns[1, changes - 1]) / scanner.ticks) * scanner.ticks
    follows = np.bincount(before * count + after, minlength=count * count).reshape(count, count)
    stride = scanner.ticks / np.bincount(columns[0]).max()  # between the firings of one beam
    order, shifts = [int(columns[0, 0])], [0.0]
    for _ in range(count - 1):
        follows[:, order[-1]] = -1
        order.append(int(np.argmax(follows[order[-1]])))
        seen = np.rint(jumps[(before == order[-2]) & (after == order[-1])])
        usual = np.median(seen) if len(seen) >= 16 else 0
        is_offset = np.count_nonzero(seen == usual) > 0.75 * len(seen) and abs(usual) > stride / 4
        shifts.append(shifts[-1] + usual * is_offset)
    beams = scanner.beams[order]
    beams[:, ZERO] += shifts - np.rint(np.mean(shifts))
    return replace(scanner, beams=beams)
