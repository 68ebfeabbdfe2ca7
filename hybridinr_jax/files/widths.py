"""Finds how many float32 make a row of a .bin file, which does not say."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from hybridinr_jax.files import evidence
from hybridinr_jax.files.cloud import Buffer, ReadOptions

USUAL = 4, 5  # KITTI and nuScenes
MAX_FOUND = 16
_MAX_TESTED = 64
_SAMPLE_RUNS, _RUN = 32, 256  # values
_SIBLINGS_READ = 4


def _measured(values: np.ndarray) -> float:
    """The share of the values, zero and NaN apart, that could be measurements. Other bytes seldom are."""
    magnitudes = values.view("<u4") & 0x7FFFFFFF
    exponents = magnitudes[(magnitudes != 0) & (magnitudes != 0x7FC00000)] >> 23
    return float(np.mean(np.abs(exponents.astype(int) - 127) < 30)) if len(exponents) else 1.0


def _places(count: int) -> np.ndarray:
    """Runs of values from all through a file."""
    if count <= _SAMPLE_RUNS * _RUN:
        return np.arange(count)
    return (np.arange(_SAMPLE_RUNS)[:, None] * (count // _SAMPLE_RUNS) + np.arange(_RUN)).ravel()


def _contrast(classes: np.ndarray, columns: np.ndarray, width: int) -> float:
    """How much the columns differ in their classes of values: a G-test, less far more than chance gives."""
    kinds = int(classes.max()) + 1
    counts = np.bincount(columns * kinds + classes, minlength=width * kinds).reshape(width, kinds)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(classes)
    seen = counts > 0
    statistic = 2 * (counts[seen] * np.log(counts[seen] / expected[seen])).sum()
    return float(statistic - 3 * (width - 1) * (kinds - 1) - 10)


def _period(values: np.ndarray) -> int | None:
    """The least width at which each column has its own kind of values. A wrong one mixes them."""
    if not len(places := _places(len(values))):
        return None
    with np.errstate(invalid="ignore"):
        sample = np.nan_to_num(values[places])
        bands = 4 if len(sample) < 1000 else 8
        edges = np.sort(sample)[np.arange(1, bands) * len(sample) // bands]
        is_whole = sample == np.rint(sample)
        classes = 2 * np.searchsorted(edges, sample) + is_whole
    classes = np.unique(classes, return_inverse=True)[1]
    contrasts = np.array([_contrast(classes, places % width, width) for width in range(1, _MAX_TESTED + 1)])
    # Where beams or returns take turns, a multiple of the true width shows more than it does.
    width = int(np.argmax(contrasts >= 0.8 * contrasts[:MAX_FOUND].max())) + 1
    found = contrasts[width - 1]
    if width < 3 or found <= max(contrasts.max() / 2, 0):
        return None
    # So a wide row may be several points, unless only some of those would have whole numbers in a column.
    wholes = np.bincount(places % width, is_whole) / np.bincount(places % width)
    for part in range(3, width if width >= 8 else 0):
        alike = width % part == 0 and np.ptp(wholes.reshape(-1, part), axis=0)[:3].max() < 0.9
        if alike and 3 * contrasts[part - 1] >= found:
            return None
    return width


def _of_siblings(count: int, siblings: Sequence[tuple[Path, int]]) -> int | None:
    """What the largest files of the same series show, or else the one width that their sizes share."""
    periods = set()
    for path, size in siblings[:_SIBLINGS_READ]:
        with suppress(OSError), path.open("rb") as file:
            data = file.read(1 << 22)
            if (period := _period(np.frombuffer(data, "<f4", len(data) // 4))) and size % (4 * period) == 0:
                periods.add(period)
    if periods:
        return min(periods) if len(periods) == 1 and count % min(periods) == 0 else None
    shared = math.gcd(4 * count, *(size for _, size in siblings))
    return shared // 4 if shared < 4 * count and shared / 4 in USUAL else None


def find(data: Buffer, options: ReadOptions) -> int:
    if not len(data):
        return USUAL[0]
    values = np.frombuffer(data, "<f4", len(data) // 4)
    if _measured(values[_places(len(values))]) < 0.3:  # doubles give a half, and random bytes under a quarter
        raise options.denial("its bytes are not float32 coordinates", "N")
    width = _period(values) or _of_siblings(len(values), options.company.siblings if options.company else ())
    if width is None:
        # Its size alone decides only for a file that the user calls a cloud.
        fitting = [width for width in USUAL if len(data) % (4 * width) == 0]
        if len(fitting) != 1 or len(data) % 12 == 0 or (options.company and not options.company.named):
            raise options.doubt("its values do not show how many columns it has", *map(str, fitting or "N"))
        (width,) = fitting
    if len(data) % (4 * width):
        raise options.doubt(
            f"it seems to have {width} columns, but ends within a row and may be cut short", "N"
        )
    rows = values.reshape(-1, width)
    axes = rows[:: len(rows) // evidence.SAMPLE_ROWS + 1, :3].T
    if min(map(_measured, axes)) < 0.5 or not (axes[0].any() or axes[2].any()):
        raise options.doubt("its first three columns are not all float32 coordinates", "id,x,y,z")
    evidence.check_values(evidence.sample(rows), options)
    return width
