"""Guess how a scanner's driver rounded as it computed. With the right guess, no remainder is left."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.sensors.lattice import wrapped
from hybridinr_jax.packing.sensors.misfit import Misfit, located, moved
from hybridinr_jax.packing.sensors.spinning import COSINE, OUT, SIDE, SINE, UP, ZERO, Scanner, Single

_OFFSETS = [OUT, SIDE, UP]
_DEGREE = math.pi / 180
_WIDEST_ZERO = 8  # degrees
_NEAR = 0, -1, 1, -2, 2, -3, 3, -5, 5, -8, 8  # last places
Habit = tuple[float, float, int]  # a scanner's degrees, radians and single
_NO_SHIFT = np.zeros(1, np.int64)


def _single(values: np.ndarray | float) -> np.ndarray:
    return np.asarray(values, np.float32).astype(np.float64)


def like_its_driver(scanner: Scanner, points: np.ndarray) -> Scanner:
    """The scanner with no more digits than it needs, and with its driver's roundings if they can be told."""
    points, dtype = spaced(points, 1 << 15), scanner.rounding.dtype
    misfit = Misfit(scanner, *located(scanner, points))
    if misfit.usual > 1e-6 * np.median(misfit.distance) or (scanner.motion and scanner.motion.divisor):
        return replace(scanner, beams=_single(scanner.beams))
    if scanner.motion:
        still = replace(scanner, motion=None)
        unmoved = still.project(misfit.columns) + (misfit.points - scanner.project(misfit.columns))
        driven = _with_motion_of(
            scanner, like_its_driver(still, unmoved.astype(dtype).astype(np.float64)), misfit
        )
        return min(scanner, driven, key=lambda choice: _costs(choice, *located(choice, points)).sum())
    scanner = _without_needless_offsets(misfit)
    if dtype != np.float32:
        return scanner
    plain = _with_columns(scanner, _OFFSETS, _single(scanner.beams[:, _OFFSETS]))
    scanner = _refitted(_with_angle_habit(_with_round_zeros(plain), points), points)
    few, columns = located(scanner, spaced(points, 4096))
    scanner = min(_range_habits(scanner), key=lambda habit: _costs(habit, few, columns).sum())
    scanner = _polished(scanner, points)
    return min(plain, scanner, key=lambda choice: _costs(choice, *located(choice, few)).sum())


def _with_motion_of(moving: Scanner, still: Scanner, misfit: Misfit) -> Scanner:
    """`still` is the same scanner, but may count its ticks from elsewhere and the other way round."""
    assert moving.motion
    sense = np.rint(np.linalg.det(still.pose[:, :3]))
    unmoved = replace(moving, motion=None).project(misfit.columns)
    ticks = still.locate(unmoved, np.ones(len(unmoved), bool))[1]
    middles = np.exp(2j * np.pi * (ticks / still.ticks - sense * misfit.times))
    knots = moving.motion.knots[:: int(sense)].copy()
    middle = float(np.angle(middles.mean()) / (2 * np.pi))
    return replace(
        still,
        motion=replace(moving.motion, knots=knots, middle=middle) if moving.motion.by_tick else moving.motion,
    )


def _with_columns(scanner: Scanner, columns: int | list[int], values: np.ndarray) -> Scanner:
    beams = scanner.beams.copy()
    beams[:, columns] = values
    return replace(scanner, beams=beams)


def _costs(scanner: Scanner, points: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """About how many bits each beam's remainders take."""
    bits = scanner.rounding.bits_between(scanner.project(columns), points)
    return np.bincount(columns[0], bits, len(scanner.beams))


def _without_needless_offsets(misfit: Misfit) -> Scanner:
    scanner = misfit.scanner
    needed = np.quantile(np.abs(scanner.beams[:, _OFFSETS]), 0.75, axis=0) > 4 * misfit.usual
    return _refitted(
        _with_columns(scanner, _OFFSETS, scanner.beams[:, _OFFSETS] * needed + 0.0), misfit.points, True
    )


def _refitted(scanner: Scanner, points: np.ndarray, with_zeros: bool = False) -> Scanner:
    """Offsets that are all zero stay so."""
    misfit = Misfit(scanner, *located(scanner, points))
    changes = np.zeros((2, 3, len(scanner.beams)))
    for direction in (0, 1, 2) if with_zeros else (0, 2):
        if scanner.beams[:, _OFFSETS[direction]].any():
            changes[:, direction] = misfit.lines[direction].fit(misfit.errors[direction])
        else:
            changes[0, direction] = misfit.lines[direction].slopes_through_origin(misfit.errors[direction])
    result = moved(scanner, *changes)
    return _with_columns(
        result, _OFFSETS, result.beams[:, _OFFSETS] * scanner.beams[:, _OFFSETS].any(axis=0) + 0.0
    )


def _with_round_zeros(scanner: Scanner) -> Scanner:
    """Calibration files give a beam's azimuth in thousandths of a degree, at the finest."""
    per_tick = 1000 * scanner.degrees
    thousandths = scanner.beams[:, ZERO] * per_tick
    if np.median(np.abs(wrapped(thousandths))) > 0.02:
        return scanner
    return _with_columns(scanner, ZERO, np.rint(thousandths) / per_tick)


def _with_angle_habit(scanner: Scanner, points: np.ndarray) -> Scanner:
    """The way to count the azimuth and to round it that leaves the least sideways error."""
    unit = scanner.degrees
    hundredths = round(100 * unit) if abs(wrapped(np.array(100 * unit))) < 1e-9 and unit > 0.005 else 1
    units = unit, hundredths * float(_single(unit / hundredths))
    factors, both = (_DEGREE, float(_single(_DEGREE))), Single.RADIANS | Single.DEGREES
    together = [
        (unit, _DEGREE, 0),
        (hundredths * float(_single(unit / hundredths * _DEGREE)), 1.0, Single.RADIANS),
        *product(units, factors, (Single.RADIANS, both)),
    ]
    apart = [(unit * _DEGREE, 1.0, Single.TICK | both), *product(units, factors, [Single.TICK | both])]
    turns = [_turned(scanner, *way) for way in product((1, -1), range(4), (0, scanner.ticks // 2))]

    def best(habits: Sequence[Habit], some: np.ndarray, shifts: np.ndarray) -> Scanner:
        choices = []
        for turned in turns:
            ahead, columns = located(turned, some)
            for degrees, radians, single in habits:
                habit = replace(turned, degrees=degrees, radians=radians, single=single)
                choices.append((_sideways(habit, ahead, columns, shifts).mean(axis=1).min(), habit))
        return min(choices, key=lambda choice: choice[0])[1]

    def error(habit: Scanner) -> float:
        return _sideways(habit, *located(habit, spaced(points, 4096)), _NO_SHIFT).mean()

    simple = best(together, spaced(points, 1024), _NO_SHIFT)
    if error(simple) < 2e-8:
        return simple
    # Rounded apart, it matters which whole ticks belong to the beam's zero.
    reach = min(round(_WIDEST_ZERO / unit), 64)
    shifts, (points, columns) = np.arange(-reach, reach + 1), located(scanner, points)
    habit = best(apart, spaced(points[columns[0] == np.bincount(columns[0]).argmax()], 128), shifts)
    for _ in range(2):
        some, columns = located(habit, spaced(points, 64 * len(habit.beams)))
        errors = _sideways(habit, some, columns, shifts)
        totals = np.array([np.bincount(columns[0], row, len(habit.beams)) for row in errors])
        totals[totals.sum(axis=1).argmin()] *= 0.6  # Beams that fire together are likely to share a shift.
        habit = _with_columns(habit, ZERO, habit.beams[:, ZERO] + shifts[totals.argmin(axis=0)])
        habit = _refitted(habit, points, with_zeros=True)
    return habit if error(habit) < 0.8 * error(simple) else simple


def _sideways(scanner: Scanner, points: np.ndarray, columns: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The errors of the points' angles, as [shifts, n], if so many ticks were part of the beams' zeros."""
    beams = np.tile(scanner.beams, (len(shifts), 1, 1))
    beams[:, :, ZERO] += shifts[:, None]
    many = np.repeat(columns[:, None], len(shifts), axis=1)
    many[0] += np.arange(len(shifts), dtype=np.int32)[:, None] * len(scanner.beams)
    many[1] = (many[1] - shifts[:, None]) % scanner.ticks
    made = (
        replace(scanner, beams=beams.reshape(-1, 6)).project(many.reshape(3, -1)).reshape(len(shifts), -1, 3)
    )
    across = (points - scanner.pose[:, 3]) @ np.cross(scanner.pose[:, 2], np.eye(3))
    across /= np.einsum("ij,ij->i", across, across)[:, None]
    return np.abs(np.einsum("kij,ij->ki", made - points, across)).clip(max=1e-6)


def _turned(scanner: Scanner, sense: int, quarters: int, start: int) -> Scanner:
    """The same scanner, with its azimuth counted from another axis, in either sense, and from `-start`."""
    cosine, sine = [(1, 0), (0, 1), (-1, 0), (0, -1)][quarters]
    turn = np.array([[cosine, -sine * sense, 0], [sine, cosine * sense, 0], [0, 0, 1]])
    beams = scanner.beams.copy()
    beams[:, ZERO] = sense * (beams[:, ZERO] - quarters * scanner.ticks % 4 / 4) - start
    beams[:, SIDE] = sense * beams[:, SIDE] + 0.0
    return replace(scanner, beams=beams, pose=np.c_[scanner.pose[:, :3] @ turn, scanner.pose[:, 3]] + 0.0)


def _range_habits(scanner: Scanner) -> Iterator[Scanner]:
    """Each way to hold the step of range and the beams' sines, and to round what is made from them."""
    lengths = np.hypot(scanner.beams[:, COSINE], scanner.beams[:, SINE])
    neat = float(f"{scanner.step * np.median(lengths):.4g}")
    for step, flags in product((neat, float(_single(neat))), range(0, 32, 4)):
        directions = scanner.beams[:, [COSINE, SINE]] * (scanner.step / step)
        for held in _single(directions), directions:
            habit = replace(
                _with_columns(scanner, [COSINE, SINE], held), step=step, single=scanner.single | flags
            )
            yield _with_columns(habit, _OFFSETS, _single(habit.beams[:, _OFFSETS]))


def _polished(scanner: Scanner, points: np.ndarray) -> Scanner:
    """Try the floats next to each beam's fitted ones."""
    points, columns = located(scanner, points)

    def best(candidates: Sequence[Scanner]) -> Scanner:
        winners = np.argmin([_costs(candidate, points, columns) for candidate in candidates], axis=0)
        tables = np.array([candidate.beams for candidate in candidates])
        return replace(scanner, beams=tables[winners, np.arange(len(winners))])

    def lifted(candidate: Scanner) -> Scanner:
        """With the height that suits its sine."""
        rises = ((points - candidate.project(columns)) @ candidate.pose[:, 2]).clip(
            -1e-3 * scanner.step, 1e-3 * scanner.step
        )
        sums, counts = (np.bincount(columns[0], weights, len(scanner.beams)) for weights in (rises, None))
        return _with_columns(candidate, UP, _single(candidate.beams[:, UP] + sums / counts.clip(1)))

    for column in COSINE, SINE:
        values = scanner.beams[:, column]
        places = np.spacing(values.astype(np.float32))
        candidates = [_with_columns(scanner, column, values + k * places) for k in _NEAR[:5]]
        if column == SINE and scanner.beams[:, UP].any():
            candidates += [lifted(candidate) for candidate in candidates]
        scanner = best(candidates)
    if scanner.single & Single.TICK:
        zeros = _single(scanner.beams[:, ZERO] * scanner.degrees)
        places = np.maximum(np.spacing(np.abs(zeros).astype(np.float32)), 2.0**-28 / scanner.radians)
        scanner = best([_with_columns(scanner, ZERO, (zeros + k * places) / scanner.degrees) for k in _NEAR])
    return scanner
