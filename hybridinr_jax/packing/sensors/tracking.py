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
UNSTEADY_KNOTS = 17
_WINDOW = 256  # A beam fires again within so many rows.
_FINEST_TICKS = 1 << 17  # With more in a turn, any yaw fits about as well.
_FASTEST_TURN = 0.15  # in radians a sweep


def ring_pairs(points: np.ndarray, count: int) -> np.ndarray:
    """Some points and then, for each, an earlier one that is likely of its beam: [2·pairs, 3]."""
    rows = spaced(np.arange(_WINDOW, len(points)), count)
    some = spaced(rows, 32)
    late, early = points[some] - points[some - 12], points[some - 12] - points[some - 24]
    is_straight = (late * early).sum(axis=1) > 0.8 * np.linalg.norm(late, axis=1) * np.linalg.norm(
        early, axis=1
    )
    # Where a file has one beam after another, farther pairs are as safe and say more.
    by_beam = count > 32 and is_straight.mean() > 0.4 and np.median(_nearest_lags(points, some)) <= 2
    lags = 24 if by_beam else _nearest_lags(points, rows)
    return points[np.concatenate([rows, rows - lags])]


def _nearest_lags(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    squares = sum(
        np.square(np.lib.stride_tricks.sliding_window_view(axis, _WINDOW)[rows - _WINDOW] - axis[rows, None])
        for axis in points.T
    )
    return _WINDOW - np.where(squares > 0, squares, np.inf).argmin(axis=1)


def _shapes(scanner: Scanner, times: np.ndarray) -> np.ndarray:
    """The ways in which a move may vary with time: not at all, steadily, or only near an inner knot."""
    if not scanner.motion:
        return np.ones((len(times), 1))
    knots = scanner.motion.times
    return np.c_[
        np.ones(len(times)), times, (1 - np.abs(times[:, None] - knots[1:-1]) * (len(knots) - 1)).clip(0)
    ]


def _rows(scanner: Scanner, local: np.ndarray, gradients: np.ndarray, times: np.ndarray) -> np.ndarray:
    """How each small move, in each shape, shifts points along their gradients: [n, shapes·6]."""
    (x, y, z), (a, b, c) = local.T * np.linalg.det(scanner.pose[:, :3]), gradients.T
    moves = np.stack([y * c - z * b, z * a - x * c, x * b - y * a, a, b, c])
    return (_shapes(scanner, times).T[:, None] * moves).reshape(-1, len(local)).T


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
    if not scanner.motion:
        return scanner
    return with_motion(scanner, knots=scanner.motion.knots + _shapes(scanner, scanner.motion.times) @ terms)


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


def onto_cones(scanner: Scanner, points: np.ndarray, beam: np.ndarray, is_placed: bool = False) -> Scanner:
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
    return _nudged(scanner, _solved(rows, errors, weights), is_placed)


def onto_steps(scanner: Scanner, points: np.ndarray, beam: np.ndarray) -> Scanner:
    """Move the scanner so that each beam's points differ by whole ticks and steps, wherever those start.

    Points that were measured close together share nearly all of their error, so farther pairs come later.
    """
    for lag in 1, 6, 36:
        local, times = scanner.at_rest(points)
        radius, distance = np.hypot(local[:, 0], local[:, 1]), np.linalg.norm(local, axis=1)
        low, high = lattice.pairs(times, beam, (lag,))
        low, high = spaced(
            np.c_[low, high][
                (np.abs(radius[high] / radius[low] - 1) < 0.1) & (radius[low] > np.median(radius) / 4)
            ],
            4096,
        ).T
        rises, per_tick = local[:, 2] / radius, 1 / scanner.tick_angle
        measures = (
            (rises, _cone_gradients(local, rises) / radius[:, None]),
            (distance / scanner.step, local / (distance * scanner.step)[:, None]),
            (
                np.arctan2(local[:, 1], local[:, 0]) * per_tick,
                np.cross([0, 0, per_tick], local) / radius[:, None] ** 2,
            ),
        )
        rows, errors, weights = [], [], []
        for values, gradients in measures:
            rows.append(np.subtract(*(_rows(scanner, local[k], gradients[k], times[k]) for k in (high, low))))
            errors.append(lattice.wrapped(values[high] - values[low]))
            weights.append(trust(np.abs(errors[-1])) / (np.median(np.abs(errors[-1])) + 1e-9) ** 2)
        block = np.vstack(rows)
        block[:, YAW] = 0
        scanner = _nudged(scanner, _solved(block, np.concatenate(errors), np.concatenate(weights)), True)
    return scanner


def adjusted(misfit: Misfit, beams_too: bool, is_placed: bool = True) -> Scanner:
    """Move the scanner so that its points lie where their ticks and ranges say."""
    scanner, errors, weights = misfit.scanner, misfit.errors, misfit.weights
    rows = [_rows(scanner, misfit.local, gradients, misfit.times) for gradients in misfit.directions()]
    if beams_too:  # Leave out what refining the beams can do.
        errors = [lines.rest(error) for lines, error in zip(misfit.lines, errors, strict=True)]
        for lines, block in zip(misfit.lines, rows, strict=True):
            block[:, [YAW, HEIGHT]] = 0
            block[:] = np.array([lines.rest(column) for column in block.T]).T
    scanner = _nudged(
        scanner, _solved(np.vstack(rows), np.concatenate(errors), np.concatenate(weights)), is_placed
    )
    return Misfit(scanner, misfit.points, misfit.columns).refined() if beams_too else scanner


def followed(scanner: Scanner, points: np.ndarray, from_afar: bool) -> Scanner:
    """The known scanner with its motion in this sweep, from a first guess that is near or `from_afar`."""
    assert scanner.motion
    divisor, count, sample = scanner.motion.divisor, len(scanner.motion.knots), spaced(points, 512)
    scanner = with_motion(with_knots(scanner, 2), divisor=0.0)
    scanner = started_by(scanner, points)
    if from_afar:
        scanner = started_by(along_rings(scanner, ring_pairs(points, 1024), 5, True)[0], points)
    misfit = Misfit(scanner, *located(scanner, sample))
    if misfit.usual > scanner.step / 16:
        for _ in range(6):
            scanner, move = _onto_known_cones(misfit)
            misfit = Misfit(scanner, *located(scanner, sample))
            if move < 1e-4:
                break
        if count >= UNSTEADY_KNOTS:
            ahead, columns = located(scanner, spaced(points, 1 << 15))
            scanner = onto_steps(with_knots(scanner, count), ahead, columns[0])
            misfit = Misfit(scanner, *located(scanner, sample := spaced(points, 256 * count)))
        scanner = _with_yaw(misfit)
        scanner = adjusted(Misfit(scanner, *located(scanner, sample)), False)
    if divisor:
        return onto_decimals(with_motion(scanner, divisor=divisor), points)
    scanner, sample = with_knots(scanner, count), spaced(points, max(2048, 256 * count))
    misfit = Misfit(scanner, *located(scanner, sample))
    for _ in range(1 if count == 2 else 3):
        misfit = Misfit(adjusted(misfit, False), misfit.points, misfit.columns)
    return adjusted(misfit, False)


def with_knots(scanner: Scanner, count: int) -> Scanner:
    assert scanner.motion
    return replace(scanner, motion=scanner.motion.resampled(count))


def started_by(scanner: Scanner, points: np.ndarray) -> Scanner:
    """With a clock that starts at the tick of the first rows."""
    assert scanner.motion
    if not scanner.motion.by_tick:
        return scanner
    turns = located(with_motion(scanner, knots=np.zeros((2, 6))), points[: 4 * _WINDOW])[1][1] / scanner.ticks
    sense = 1 if lattice.wrapped(np.diff(turns[:: len(turns) // 32 + 1])).clip(-0.02, 0.02).sum() > 0 else -1
    # The first rows are placed as if nothing moved after them, or some might be taken for the last.
    waiting = with_motion(scanner, knots=scanner.motion.knots[[0, 0] if sense > 0 else [-1, -1]])
    _, tick, steps = located(waiting, points[:32])[1]
    turns = tick[steps >= np.median(steps)] / scanner.ticks  # A wrong motion misleads least about far points.
    ahead = np.sort(sense * lattice.wrapped(turns - turns[0]))
    start = turns[0] + sense * (ahead[len(ahead) // 8] - 0.5 / scanner.ticks)
    delay = float(lattice.wrapped(start + 0.5 - scanner.motion.middle))
    if abs(delay) > 0.02:  # That is another sweep's motion, and this one's is likely to start as it did.
        return with_motion(scanner, middle=float(lattice.wrapped(start + 0.5)))
    return replace(scanner, motion=scanner.motion.resampled(len(scanner.motion.knots), delay))


def _onto_known_cones(misfit: Misfit) -> tuple[Scanner, float]:
    """Also how far, in radians, that moved the points."""
    scanner, beams = misfit.scanner, misfit.scanner.beams[misfit.beam]
    rises = beams[:, SINE] / beams[:, COSINE]
    errors, scale = misfit.errors[2] - rises * misfit.errors[0], 1 / misfit.distance
    rows = _rows(scanner, misfit.local, _cone_gradients(misfit.local, rises), misfit.times)
    rows[:, YAW::6] = 0
    moves = _solved(rows, errors, scale**2 * trust(np.abs(errors) * scale, 0.5))
    return _nudged(scanner, moves, True), float(np.median(np.abs(rows @ moves) * scale))


def _with_yaw(misfit: Misfit) -> Scanner:
    """Cones cannot show a turn about their axis, but it makes the points drift across their ticks."""
    scanner = misfit.scanner
    assert scanner.motion
    if scanner.ticks > _FINEST_TICKS:
        return scanner
    phases = misfit.errors[1] / (np.hypot(*misfit.local[:, :2].T) * scanner.tick_angle)
    drift, phase = lattice.drift(misfit.times, phases, _FASTEST_TURN / scanner.tick_angle)
    moves = np.zeros((len(scanner.motion.knots), 6))
    moves[:2, YAW] = np.array([phase, drift]) * scanner.tick_angle * np.linalg.det(scanner.pose[:, :3])
    return _nudged(scanner, moves, True)


def onto_decimals(scanner: Scanner, points: np.ndarray) -> Scanner:
    """Move the scanner so that the points, as they were before they moved, are round numbers again."""
    assert scanner.motion
    divisor = scanner.motion.divisor
    for some in spaced(points, 512), spaced(points, 512), spaced(points, 2048):
        assert scanner.motion
        local, times = scanner.at_rest(some)
        whole = np.rint((local @ scanner.pose[:, :3].T + scanner.pose[:, 3]) * divisor) / divisor
        moved = whole.copy()
        scanner.motion.apply(moved, np.zeros(len(moved), np.int32), scanner.ticks, scanner.pose)
        errors, radius = (some - moved) @ scanner.pose[:, :3], np.linalg.norm(local, axis=1)
        weights = trust(np.linalg.norm(errors, axis=1) / radius) / (np.abs(local).T + 0.01 * radius) ** 2
        rows = np.vstack(
            [_rows(scanner, local, np.broadcast_to(axis, local.shape), times) for axis in np.eye(3)]
        )
        scanner = _nudged(scanner, _solved(rows, errors.T.ravel(), weights.ravel()), True)
    return scanner
