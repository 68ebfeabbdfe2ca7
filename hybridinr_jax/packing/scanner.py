"""The columns that, by their names, tell where a scanner's next point will be."""

import re
from collections.abc import Sequence

import numpy as np

from hybridinr_jax.packing.quantise import distinct_values

TIME = re.compile("time|^t$", re.IGNORECASE)
_LEADING = re.compile(f"{TIME.pattern}|return|bit_fields|ring|channel|laser", re.IGNORECASE)
_KEY = re.compile("return|bit_fields|ring|channel|laser|beam|^tick$|^column$", re.IGNORECASE)
_CLOCK = re.compile(f"{TIME.pattern}|^tick$|azimuth|^column$", re.IGNORECASE)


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
        unsorted = TIME.search(name) and (times[1:] < times[:-1]).any()
        if unsorted and len(distinct_values(times)) > len(times) // 16:
            return np.argsort(times, kind="stable")
    return None
