"""Guess how a scanner's driver rounded as it computed. With the right guess, no remainder is left."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.sensors.calibration import Misfit, located, moved
from hybridinr_jax.packing.sensors.lattice import wrapped
from hybridinr_jax.packing.sensors.spinning import COSINE, OUT, SIDE, SINE, UP, ZERO, Scanner, Single

_OFFSETS = [OUT, SIDE, UP]
_DEGREE = math.pi / 180


def _single(values: np.ndarray | float) -> np.ndarray:
    return np.asarray(values, np.float32).astype(np.float64)


def like_its_driver(scanner: Scanner, points: np.ndarray, dtype: np.dtype) -> Scanner:
    """The scanner with no more digits than it needs, and with its driver's roundings if they can be told."""
    points = spaced(points, 1 << 15)
    misfit = Misfit(scanner, *located(scanner, points))
    if scanner.rounding.step or np.median(misfit.sizes) > 1e-6:
        return replace(scanner, beams=_single(scanner.beams))
    scanner = _without_needless_offsets(misfit)
    if dtype != np.float32:
        return scanner
    plain = scanner = _with_columns(scanner, _OFFSETS, _single(scanner.beams[:, _OFFSETS]))
    few = spaced(points, 1024)
    scanner = _refitted(
        min(_angle_habits(_with_round_zeros(scanner), few), key=lambda pair: pair[0])[1], points
    )
    few, columns = located(scanner, spaced(points, 4096))
    scanner = max(_range_habits(scanner), key=lambda habit: _exact(habit, few, columns).sum())
    scanner = _polished(scanner, *located(scanner, points))
    return max(plain, scanner, key=lambda choice: _exact(choice, *located(choice, few)).sum())


def _with_columns(scanner: Scanner, columns: int | list[int], values: np.ndarray) -> Scanner:
    beams = scanner.beams.copy()
    beams[:, columns] = values
    return replace(scanner, beams=beams)


def _exact(scanner: Scanner, points: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """How many coordinates of each beam come out right."""
    right = (scanner.project(columns).astype(np.float32) == points).sum(axis=1)
    return np.bincount(columns[0], right, len(scanner.beams))


def _without_needless_offsets(misfit: Misfit) -> Scanner:
    scanner = misfit.scanner
    noise = np.median(misfit.sizes * misfit.noise)
    needed = np.quantile(np.abs(scanner.beams[:, _OFFSETS]), 0.75, axis=0) > noise
    return _refitted(
        _with_columns(scanner, _OFFSETS, scanner.beams[:, _OFFSETS] * needed + 0.0), misfit.points, True
    )


def _refitted(scanner: Scanner, points: np.ndarray, with_zeros: bool = False) -> Scanner:
    """Offsets that are all zero stay so."""
    misfit = Misfit(scanner, *located(scanner, points))
    lines, changes = misfit.lines(), np.zeros((2, 3, len(scanner.beams)))
    for direction in (0, 1, 2) if with_zeros else (0, 2):
        if scanner.beams[:, _OFFSETS[direction]].any():
            changes[:, direction] = lines.fit(misfit.errors[direction])
        else:
            changes[0, direction] = lines.slopes_through_origin(misfit.errors[direction])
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


def _angle_habits(scanner: Scanner, points: np.ndarray) -> Iterator[tuple[float, Scanner]]:
    """Each way to count the azimuth and to round it, with the sideways error that it leaves."""
    unit = scanner.degrees
    hundredths = round(100 * unit) if abs(wrapped(np.array(100 * unit))) < 1e-9 and unit > 0.005 else 1
    units = unit, hundredths * float(_single(unit / hundredths))
    roundings = Single.RADIANS, Single.RADIANS | Single.DEGREES
    habits = [
        (unit, _DEGREE, 0),
        (hundredths * float(_single(unit / hundredths * _DEGREE)), 1.0, Single.RADIANS),
        *product(units, (_DEGREE, float(_single(_DEGREE))), roundings),
    ]
    for sense, quarters, start in product((1, -1), range(4), (0, scanner.ticks // 2)):
        turned = _turned(scanner, sense, quarters, start)
        ahead, columns = located(turned, points)
        sideways = np.cross(turned.pose[:, 2], ahead) / (ahead * ahead).sum(axis=1, keepdims=True)
        for degrees, radians, single in habits:
            habit = replace(turned, degrees=degrees, radians=radians, single=single)
            errors = np.abs(((habit.project(columns) - ahead) * sideways).sum(axis=1))
            yield float(errors.clip(max=1e-6).mean()), habit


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


def _polished(scanner: Scanner, points: np.ndarray, columns: np.ndarray) -> Scanner:
    """Try the floats next to each beam's fitted ones."""

    def best(candidates: Sequence[Scanner]) -> Scanner:
        winners = np.argmax([_exact(candidate, points, columns) for candidate in candidates], axis=0)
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
        candidates = [_with_columns(scanner, column, values + k * places) for k in (0, -1, 1, -2, 2)]
        if column == SINE and scanner.beams[:, UP].any():
            candidates += [lifted(candidate) for candidate in candidates]
        scanner = best(candidates)
    return scanner
