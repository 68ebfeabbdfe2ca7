"""What the coders of columns predict a row from: earlier rows, and columns that are already known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from hybridinr_jax.kernels.jit import inlined
from hybridinr_jax.limits import MAX_TILE_POINTS

GUIDES = 3
ERROR_BITS, SHARE_BITS = 4, 7
ERROR_ONE = 1 << ERROR_BITS  # Errors are kept in sixteenths of an index.
SHARE_ONE = 1 << SHARE_BITS  # The shares of a row's references add up to about this.
S: Any = np.int64
_ZEROS = np.zeros(MAX_TILE_POINTS + 1, np.int64)  # Never written, so it takes no memory.
# glibc hands each frame's arrays back to the system, and taking them again doubles the time of a quick
# decode. It stops once it has seen one large block freed: see M_MMAP_THRESHOLD in mallopt(3).
np.empty(31 << 20, np.uint8)


def _zeros(length: int) -> np.ndarray:
    return _ZEROS[:length] if length <= len(_ZEROS) else np.zeros(length, np.int64)


@dataclass(frozen=True, eq=False)
class References:
    """Four earlier rows for each row, likeliest first. Row `n`, which holds zero, stands for none."""

    rows: np.ndarray  # int32 [n, 4], or [n, 1] for a method that needs only one
    shares: np.ndarray  # uint8 [n, 4] or, for all rows alike, [1, 4]: the weights of their mean


@dataclass(frozen=True, eq=False)
class Known:
    """A column that both sides have, each array with a zero after its last row."""

    index: np.ndarray  # int64 [n + 1]
    errors: np.ndarray  # int64 [n + 1], of its own prediction

    @staticmethod
    def blank(count: int) -> "Known":
        return Known(np.zeros(count + 1, np.int64), np.zeros(count + 1, np.int64))

    @staticmethod
    def nothing(count: int) -> "Known":
        """A column of zeros, only to be read."""
        return Known(_zeros(count + 1), _zeros(count + 1))

    @staticmethod
    def without_errors(index: np.ndarray) -> "Known":
        """Only to be read. `index` has its zero after the last row."""
        return Known(index, _zeros(len(index)))

    @staticmethod
    def unfilled(count: int) -> "Known":
        """For a loop that writes every row before it reads it."""
        index, errors = np.empty(count + 1, np.int64), np.empty(count + 1, np.int64)
        index[-1] = errors[-1] = 0
        return Known(index, errors)

    @staticmethod
    def of(index: np.ndarray) -> "Known":
        known = Known(np.empty(len(index) + 1, np.int64), np.zeros(len(index) + 1, np.int64))
        known.index[:-1], known.index[-1] = index, 0
        return known


@dataclass(frozen=True, eq=False)
class SideInformation:
    """All that a column is predicted from."""

    references: References
    memory: int  # into `predictor.MEMORIES`
    guides: tuple[Known, ...]  # GUIDES columns that vary with it
    key: np.ndarray  # int64 [n + 1], a column of categories
    distance: np.ndarray  # int64 [n + 1] from a sensor at the origin, along the known axes; or empty
    argument: int = 0  # of the plan

    @property
    def rows(self) -> int:
        return len(self.key) - 1


@inlined
def plus(a: int, b: int) -> int:
    """A sum that wraps. Numba leaves the overflow of a signed one undefined."""
    return S(np.uint64(a) + np.uint64(b))


@inlined
def minus(a: int, b: int) -> int:
    return S(np.uint64(a) - np.uint64(b))


@inlined
def level(size: int) -> int:
    """Twice the logarithm of `size + 1`, rounded down along straight lines, for `0 <= size < 2⁶²`."""
    top = 63 - leading_zeros(size + 1)
    return 2 * top + (2 * (size + 1) >> top & 1)
