"""The rows that a quick method's loop visits: all of them to code a column, or a few runs to try it."""

from typing import NamedTuple

import numpy as np

from hybridinr_jax.packing.quantise import spaced_rows


class Runs(NamedTuple):
    starts: np.ndarray  # int64
    length: int

    @property
    def rows(self) -> np.ndarray:
        return (self.starts[:, None] + np.arange(self.length)).ravel()


def all_rows(rows: int) -> Runs:
    return Runs(np.zeros(1, np.int64), rows)


def some_runs(rows: int, count: int, length: int) -> Runs:
    return Runs(spaced_rows(rows - length, count), length) if rows > (count + 1) * length else all_rows(rows)
