"""Causes to doubt that a file without a header is a cloud, or that its first three columns are x, y and z.

A file is read only if nothing here speaks against it. The user's word settles every doubt.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from hybridinr_jax.files.cloud import Company, Doubtful, NotACloud, Reading, ReadOptions

SAMPLE_ROWS = 256
MAX_UNTITLED = 11  # columns; a position, a colour, a normal, an intensity and a label. A pose has 12.
MATRICES = (3, 3), (3, 4), (4, 4)

_SHARED_SUFFIXES = (".txt", ".csv", ".bin", ".npy")  # of clouds and of the files beside them alike
_ROUTE = r"poses?|traj(ector(y|ies))?|cameras|groundtruth"  # which have an x, a y and a z too
_COMPANION = rf"{_ROUTE}|calib(ration)?s?|times(tamps)?|oxts|imu|(in|ex)trinsics?|labels?|readme|licen[cs]e"
_ATTRIBUTE = r"colou?rs?|rgba?|normals?|flows?|velocit(y|ies)|feat(ure)?s?|scales?|rotations?"
_INDICES = r"faces|triangles|tris|indices"


def sample(rows: np.ndarray) -> np.ndarray:
    """Some rows from all through a table, in their order, as doubles."""
    with np.errstate(invalid="ignore"):
        return rows[:: len(rows) // SAMPLE_ROWS + 1].astype(np.float64)


def among_others(options: ReadOptions) -> bool:
    """Whether neither its suffix nor the user says that a file is a cloud."""
    return options.company is not None and options.company.path.suffix.lower() in _SHARED_SUFFIXES


def check_shape(shape: tuple[int, ...], options: ReadOptions) -> None:
    """For a whole table without titles."""
    if among_others(options) and shape[-2:] in MATRICES:
        raise options.doubt(f"its {shape[-2]} by {shape[-1]} numbers may be a matrix", "x,y,z")
    if among_others(options) and not options.names and shape[-1] > MAX_UNTITLED:
        refusal = options.denial if shape[0] == 1 else options.doubt  # One long row is a record of a sensor.
        raise refusal(f"it has {shape[-1]} columns and no titles, so it may not be a cloud", "x,y,z")


def check_values(rows: np.ndarray, options: ReadOptions, first: int = 0) -> None:
    """`rows` is a sample of the numeric columns of a table without titles, which start at column `first`."""
    rows = rows[(np.abs(rows[:, :3]) < 1e150).all(axis=1)]
    if options.names or not len(rows):
        return
    if among_others(options) and len(rows) > 1 and np.allclose((rows[:, :3] ** 2).sum(axis=1), 1, atol=2e-3):
        raise options.doubt("every row has length 1, so they may be normals", "x,y,z")
    if cause := _unlike_x(rows):
        raise options.doubt(f"column {first + 1} {cause}, and so may not be x", "id,x,y,z")


def _unlike_x(rows: np.ndarray) -> str | None:
    """Tables often start with an id or a time."""
    x, spare = rows[:, 0], rows.shape[1] > 3
    whole = (rows[:, :3] == np.rint(rows[:, :3])).all(axis=0)
    steps = np.diff(x)
    rises = len(rows) > 2 and (steps > 0).all()
    apart = len(rows) > 1 and whole[0] and not whole[1] and x.any()
    if whole[0] and rises and (spare or (apart and len(rows) > 8)):
        return "counts the rows"
    if spare and apart:
        return "has whole numbers, unlike the next"
    if spare and not whole[0] and (x.min() > 1e8 or (rises and len(rows) > 8 and _is_steady(steps))):
        return "looks like a clock"
    return None


def _is_steady(steps: np.ndarray) -> bool:
    """Where rows are sorted by x, its steps vary widely. A sample has a clock's at two paces."""
    low, high = np.percentile(steps, [20, 45])
    return bool(high < 1.2 * low)


def is_companion(path: PurePath) -> bool:
    """Whether a file, or its folder, has the very name of something that lies beside scans."""
    exact = rf"(?i)({_COMPANION})[-_\d]*"
    named = re.fullmatch(rf"{exact}|.*[._-](pose|calib|info)s?", path.stem)
    return path.suffix.lower() in _SHARED_SUFFIXES and bool(named or re.fullmatch(exact, path.parent.name))


def holds_indices(name: str) -> bool:
    """Whether a file's name says that it has the row numbers of another."""
    return bool(re.search(rf"(?i)(?<![a-z])({_INDICES})[-_\d]*\.(npy|txt|csv|bin)$", name))


def may_be_companion(path: PurePath, words: str = _COMPANION) -> bool:
    """As `is_companion`, or if its name only starts with such a word."""
    starts = re.match(rf"(?i)({words})(?![a-z])", path.stem)
    return is_companion(path) or (path.suffix.lower() in _SHARED_SUFFIXES and bool(starts))


def _check_name(reading: Reading, company: Company, options: ReadOptions) -> None:
    path = company.path
    is_plain = reading.declared or path.suffix.lower() == ".bin"
    if not company.named and may_be_companion(path, _ROUTE if is_plain else _COMPANION):
        raise options.doubt("its name is that of a file that lies beside scans", "x,y,z")
    attribute = rf"(?i)(?<![a-z])({_ATTRIBUTE})[-_\d]*$"
    beside = re.search(attribute, path.stem) or re.match(attribute, path.parent.name)
    if not reading.declared and 3 <= len(reading.names) <= 4 and (beside or holds_indices(path.name)):
        raise options.doubt("its name says that it goes with another file's points", "x,y,z")


def weigh(settle: Callable[[ReadOptions], Reading], options: ReadOptions) -> Reading:
    """The reading that `settle` finds in a file's content, unless its company speaks against that.

    A name is never more than a cause for doubt. Only with the content's agreement does it rule a cloud out.
    """
    if (company := options.company) is None:
        return settle(options)
    try:
        reading = settle(replace(options, columns=None))
    except Doubtful:
        if not company.named and is_companion(company.path):
            raise NotACloud("its name and its content are not those of a cloud") from None
        if options.columns is None:
            raise
        reading = settle(options)
    else:
        if options.columns is not None and _is_meant(reading, options):
            reading = settle(options)
    if among_others(options):
        _check_name(reading, company, options)
    return reading


def _is_meant(own: Reading, options: ReadOptions) -> bool:
    """Whether columns that were given for all inputs may be those of a file that is clear without them."""
    width = len(own.names)
    if not (given := [name.lower() for name in options.names]):
        count = int(options.columns or 0)
        return count > 0 and width > 0 and (count % width == 0 or width % count == 0)
    if not width or (len(given) == width and not own.declared):
        return bool(width)
    old, new = ([names.index(axis) for axis in "xyz"] for names in (own.names, given))
    return set(old) == set(new) and (not own.declared or old != new or len(given) == width)
