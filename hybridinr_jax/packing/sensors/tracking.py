"""Find where a scanner stood and how it moved, by robust least squares on more and more of its structure.

Neighbours in a ring share an elevation. That is enough to tell the beams' cones apart, the cones are enough
to count ticks and steps of range, and those fix every point.
"""

from dataclasses import replace

import numpy as np

from hybridinr_jax.packing.quantise import spaced
from hybridinr_jax.packing.sensors import lattice
from hybridinr_jax.packing.sensors.misfit import Lines, Misfit, located, trust
from hybridinr_jax.packing.sensors.spinning import COSINE, SINE, Scanner

YAW, HEIGHT = 2, 5  # of the six numbers of a small move, in the scanner's frame
_WINDOW = 256  # A beam fires again within so many rows.
_FASTEST_TURN = 0.15  # in radians a sweep


def ring_pairs(points: np.ndarray, count: int) -> np.ndarray:
    """Some points and then, for each, an earlier one that is likely of its beam: [2·pairs, 3]."""
    rows = spaced(np.arange(_WINDOW, len(points)), count)
    lags = _nearest_lags(points, spaced(rows, 32))
    # Where a file has one beam after another, farther pairs are as safe and say more.
    lags = np.full(1, 24) if np.median(lags) <= 2 and count > 32 else _nearest_lags(points, rows)
    return points[np.concatenate([rows, rows - lags])]


def _nearest_lags(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    squares = sum(
        np.square(np.lib.stride_tricks.sliding_window_view(axis, _WINDOW)[rows - _WINDOW] - axis[rows, None])
        for axis in points.T
    )
    return _WINDOW - np.where(squares > 0, squares, np.inf).argmin(axis=1)


def _rows(scanner: Scanner, local: np.ndarray, gradients: np.ndarray, times: np.ndarray) -> np.ndarray:
    """How each small move, times each power of time, shifts points along their gradients: [n, terms·6]."""
    handedness = np.linalg.det(scanner.pose[:, :3])
    moves = np.hstack([np.cross(local, gradients) * handedness, gradients])
    powers = np.vander(times, len(scanner.motion.terms) if scanner.motion else 1, increasing=True)
    return (powers[:, :, None] * moves[:, None, :]).reshape(len(moves), -1)


def _solved(rows: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = rows * weights[:, None]
    normal = weighted.T @ rows
    if not np.isfinite(normal).all():
        return np.zeros(len(normal))
    return np.linalg.solve(normal + np.diag(1e-10 * normal.diagonal() + 1e-100), weighted.T @ errors)


def _nudged(scanner: Scanner, moves: np.ndarray, is_placed: bool) -> Scanner:
    """After these small moves. Until the scanner `is_placed`, the constant one changes its pose."""
    axes, origin = scanner.pose[:, :3], scanner.pose[:, 3]
    terms = (moves.reshape(-1, 3) @ axes.T).reshape(-1, 6)
    if not is_placed:
        half = np.cross(np.eye(3), terms[0, :3] / 2)
        turn = np.linalg.solve(np.eye(3) - half, np.eye(3) + half)  # Cayley's, which is exactly a rotation.
        scanner, terms[0] = replace(scanner, pose=np.c_[turn @ axes, origin + terms[0, 3:]]), 0
    return with_motion(scanner, terms=scanner.motion.terms + terms) if scanner.motion else scanner


def with_motion(scanner: Scanner, **changes: object) -> Scanner:
    assert scanner.motion
    return replace(scanner, motion=replace(scanner.motion, **changes))  # type: ignore[arg-type]


def _cone_gradients(local: np.ndarray, rises: np.ndarray) -> np.ndarray:
    """Of the height above a cone that rises so steeply."""
    return np.c_[local[:, :2] * (-rises / np.hypot(local[:, 0], local[:, 1]))[:, None], np.ones(len(local))]


def along_rings(
    scanner: Scanner, pairs: np.ndarray, steps: int, is_placed: bool = False
) -> tuple[Scanner, float]:
    """Move the scanner until pairs share their elevations. Also the usual slope of a pair to its cone."""
    count = len(pairs) // 2
    lengths = np.linalg.norm(pairs[:count] - pairs[count:], axis=1) + 1e-30
    for _ in range(steps):
        local, times = scanner.at_rest(pairs)
        radius = np.hypot(local[:, 0], local[:, 1])
        rises = local[:, 2] / radius
        scale = radius[:count] / (lengths * np.hypot(1, rises[:count]))
        rows = _rows(scanner, local, _cone_gradients(local, rises) / radius[:, None], times)
        rows, errors = (rows[:count] - rows[count:]) * scale[:, None], (rises[:count] - rises[count:]) * scale
        rows[:, YAW::6] = 0
        # The cones' tips may be at several heights, so each band of elevations gets its own.
        bands = np.argsort(np.argsort(rises[:count])) * 6 // count
        tips = rows[:, HEIGHT, None] * (bands[:, None] == np.arange(1, 6))
        rows, weights = np.hstack([rows, tips]), trust(np.abs(errors), 0.5)
        moves = _solved(rows, errors, weights)
        moves = _solved(rows, errors, trust(np.abs(errors - rows @ moves), 0.5))
        if is_placed:
            moves[HEIGHT] = 0
        scanner = _nudged(scanner, moves[:-5], is_placed)
    return scanner, float(np.median(np.abs(errors - tips @ moves[-5:])))


def onto_cones(scanner: Scanner, points: np.ndarray, beam: np.ndarray) -> Scanner:
    """Move the scanner so that each beam's points lie on a cone, whichever it is."""
    local, times = scanner.at_rest(points)
    radius = np.hypot(local[:, 0], local[:, 1])
    weights = evenly = 1 / (radius**2 + np.median(radius) ** 2)
    for _ in range(3):
        lines = Lines(radius, beam, weights, int(beam.max()) + 1)
        errors = lines.rest(local[:, 2])
        weights = evenly * trust(np.abs(errors) * evenly**0.5)
    rows = _rows(scanner, local, _cone_gradients(local, lines.fit(local[:, 2])[0][beam]), times)
    rows = np.stack([lines.rest(column) for column in rows.T], axis=1)
    rows[:, YAW::6] = rows[:, HEIGHT] = 0
    return _nudged(scanner, _solved(rows, errors, weights), False)


def adjusted(misfit: Misfit, beams_too: bool, is_placed: bool = True) -> Scanner:
    """Move the scanner so that its points lie where their ticks and ranges say."""
    scanner, weights = misfit.scanner, misfit.weights()
    local, times = misfit.local, misfit.times
    rows = [_rows(scanner, local, gradients, times) for gradients in misfit.directions()]
    errors = misfit.errors
    if beams_too:  # Leave out what refining the beams can do.
        lines = misfit.lines(weights)
        rows = [np.stack([lines.rest(column) for column in block.T], axis=1) for block in rows]
        errors = [lines.rest(error) for error in errors]
        for block in rows:
            block[:, [YAW, HEIGHT]] = 0
    scanner = _nudged(
        scanner, _solved(np.vstack(rows), np.concatenate(errors), np.tile(weights, 3)), is_placed
    )
    return Misfit(scanner, misfit.points, misfit.columns).refined() if beams_too else scanner


def followed(scanner: Scanner, points: np.ndarray, from_afar: bool) -> Scanner:
    """The known scanner with its motion in this sweep, from a first guess that is near or `from_afar`."""
    assert scanner.motion
    divisor, count, sample = scanner.motion.divisor, len(scanner.motion.terms), spaced(points, 1024)
    scanner = with_motion(scanner, divisor=0.0, terms=scanner.motion.terms[:2])
    if from_afar:
        scanner = along_rings(scanner, ring_pairs(points, 1024), 5, True)[0]
    scanner = started_by(scanner, points)
    for _ in range(6):
        scanner, move = _onto_known_cones(scanner, sample)
        if move < 1e-5:
            break
    scanner = with_terms(_with_yaw(scanner, sample), count)
    for some in sample, sample, spaced(points, 2048):
        scanner = adjusted(Misfit(scanner, *located(scanner, some)), False)
    return onto_decimals(with_motion(scanner, divisor=divisor), points) if divisor else scanner


def with_terms(scanner: Scanner, count: int) -> Scanner:
    assert scanner.motion
    return with_motion(scanner, terms=np.vstack([scanner.motion.terms, np.zeros((count, 6))])[:count])


def started_by(scanner: Scanner, points: np.ndarray) -> Scanner:
    """With a clock that starts at the tick of the first rows."""
    assert scanner.motion
    if not scanner.motion.by_tick:
        return scanner
    turns = located(scanner, points[: _WINDOW * 4])[1][1] / scanner.ticks
    if len(turns) < 64:
        return scanner
    ahead = lattice.wrapped(turns - np.median(turns[:15]))
    sense = np.sign(np.median(ahead[-len(ahead) // 4 :]))
    start = np.median(turns[:15]) + sense * (np.quantile(sense * ahead[:64], 0.1) - 0.5 / scanner.ticks)
    return with_motion(scanner, middle=float(lattice.wrapped(start + 0.5)))


def _onto_known_cones(scanner: Scanner, points: np.ndarray) -> tuple[Scanner, float]:
    """Also how far, in radians, that moved the points."""
    misfit = Misfit(scanner, *located(scanner, points))
    beams = scanner.beams[misfit.beam]
    rises = beams[:, SINE] / beams[:, COSINE]
    errors, scale = misfit.errors[2] - rises * misfit.errors[0], 1 / misfit.distance
    rows = _rows(scanner, misfit.local, _cone_gradients(misfit.local, rises), misfit.times)
    rows[:, YAW::6] = 0
    moves = _solved(rows, errors, scale**2 * trust(np.abs(errors) * scale, 0.5))
    return _nudged(scanner, moves, True), float(np.median(np.abs(rows @ moves) * scale))


def _with_yaw(scanner: Scanner, points: np.ndarray) -> Scanner:
    """Cones cannot show a turn about their axis, but it makes the points drift across their ticks."""
    misfit = Misfit(scanner, *located(scanner, points))
    phases = misfit.errors[1] / (np.hypot(*misfit.local[:, :2].T) * scanner.tick_angle)
    drift, phase = lattice.drift(misfit.times, phases, _FASTEST_TURN / scanner.tick_angle)
    moves = np.zeros((2, 6))
    moves[:, YAW] = np.array([phase, drift]) * scanner.tick_angle * np.linalg.det(scanner.pose[:, :3])
    return _nudged(scanner, moves, True)


def onto_decimals(scanner: Scanner, points: np.ndarray) -> Scanner:
    """Move the scanner so that the points, as they were before they moved, are round numbers again."""
    assert scanner.motion
    points, divisor = spaced(points, 4096), scanner.motion.divisor
    for _ in range(3):
        assert scanner.motion
        local, times = scanner.at_rest(points)
        whole = np.rint((local @ scanner.pose[:, :3].T + scanner.pose[:, 3]) * divisor) / divisor
        moved = whole.copy()
        scanner.motion.apply(moved, np.zeros(len(moved), np.int32), scanner.ticks, scanner.pose)
        errors, radius = (points - moved) @ scanner.pose[:, :3], np.linalg.norm(local, axis=1)
        weights = trust(np.linalg.norm(errors, axis=1) / radius) / (np.abs(local).T + 0.01 * radius) ** 2
        rows = np.vstack(
            [_rows(scanner, local, np.broadcast_to(axis, local.shape), times) for axis in np.eye(3)]
        )
        scanner = _nudged(scanner, _solved(rows, errors.T.ravel(), weights.ravel()), True)
    return scanner
