"""What tells where a scanner's next point will be: its clock, its returns and its beams."""

import re
from collections.abc import Sequence

import numpy as np

from hybridinr_jax.packing.quantise import distinct_values, spaced

_TIME = re.compile("time|^t$", re.IGNORECASE)
_LEADING = re.compile(f"{_TIME.pattern}|return|bit_fields|ring|channel|laser", re.IGNORECASE)
_KEY = re.compile("return|bit_fields|ring|channel|laser|beam|^tick$|^column$", re.IGNORECASE)
_CLOCK = re.compile(f"{_TIME.pattern}|^tick$|azimuth|^column$", re.IGNORECASE)
_MOST_BEAMS = 128
_BEAM_GAP = np.radians(0.05)


def leading_columns(names: Sequence[str]) -> list[int]:
    """The attributes to list before the positions."""
    return [column for column, name in enumerate(names) if _LEADING.search(name)]


def key_columns(names: Sequence[str]) -> list[int]:
    """The columns in which rows that agree are likely to be alike."""
    return [column for column, name in enumerate(names) if _KEY.search(name)]


def clock_columns(names: Sequence[str]) -> list[int]:
    """The columns that are likely to advance in fixed steps."""
    return [column for column, name in enumerate(names) if _CLOCK.search(name)]


def by_time(names: Sequence[str], columns: Sequence[np.ndarray]) -> np.ndarray | None:
    """The order in which the points were scanned, if the file tells it and is not in it."""
    for name, times in zip(names, columns, strict=True):
        unsorted = _TIME.search(name) and (times[1:] < times[:-1]).any()
        if unsorted and len(distinct_values(times)) > len(times) // 16:
            return np.argsort(times, kind="stable")
    return None


@np.errstate(all="ignore")
def beams(axes: Sequence[np.ndarray]) -> np.ndarray | None:
    """Each point's beam (uint8), if the points lie at a few angles of elevation from the origin."""

    def elevations(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        return np.arctan2(z, np.hypot(x, y, dtype=np.float64))

    sample = np.sort(elevations(*(spaced(axis, 4099) for axis in axes)))  # A prime, to miss no beam.
    gaps = np.diff(sample)
    wide = gaps > _BEAM_GAP
    if not 0 < wide.sum() < min(_MOST_BEAMS, len(sample) // 16) or gaps[wide].sum() < 0.9 * gaps.sum():
        return None
    return np.searchsorted(sample[1:][wide] - gaps[wide] / 2, elevations(*axes)).astype(np.uint8)
