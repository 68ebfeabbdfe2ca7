"""A weighted least-squares fit that follows the data, in fixed point.

A fit is one int64 array: a line of the normal equations for each feature, and then the lines named
below. Only the slopes can overflow, and they are summed as vectors, which wrap.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from hybridinr_jax.kernels.jit import inlined
from hybridinr_jax.kernels.vector import LANES, aligned_zeros, load, narrow, store, wide

FEATURES = 12
INPUTS, _SCALED, _WEIGHTS, _SLOPES, _LANE = (LANES * line for line in range(FEATURES, FEATURES + 5))
_INPUT_BITS = 26  # Larger inputs lose their low bits, so that a prediction cannot overflow.
_WEIGHT_BITS = 26  # After the point.
_MOST_WEIGHT = 128 << _WEIGHT_BITS
_RANGE_BITS, _SCALED_BITS = 18, 7  # Before and after the point, of an input divided by the spread.
_DAMPING = 1 << 2 * _SCALED_BITS - 1  # Slows the weights of inputs that are small beside the spread.
# Rounding moves each entry by up to a half. With this on the diagonal, the equations stay positive definite.
_RIDGE = FEATURES // 2
U = np.uint64
S: Any = np.int64


def new_fit() -> np.ndarray:
    fit = aligned_zeros((_LANE + LANES,), np.int64)
    fit[_LANE:] = range(LANES)
    return fit


@inlined
def predict(fit: np.ndarray) -> tuple[int, int]:
    """The guess from the features at `INPUTS`, each below 2⁶¹, and the OR of their magnitudes."""
    largest = 0
    for j in range(FEATURES):
        largest |= abs(fit[INPUTS + j])
    dropped, guess = _dropped(largest), 1 << _WEIGHT_BITS - 1
    for j in range(FEATURES):
        guess += (fit[INPUTS + j] >> dropped) * fit[_WEIGHTS + j]
    return guess >> _WEIGHT_BITS << dropped, largest


@inlined
def _dropped(largest: int) -> int:
    return 64 - _INPUT_BITS - leading_zeros(largest | 1 << _INPUT_BITS - 1)


@inlined
def update(fit: np.ndarray, largest: int, miss: int, spread: int, memory: int) -> None:
    """Add the last prediction's row, divided by `spread`, and take one Gauss-Seidel sweep.

    The past loses one part in 2 to the power of `memory`.
    """
    dropped = _dropped(largest)
    inverse = S(U(1 << 32 + _SCALED_BITS) // U((max(spread, largest >> _RANGE_BITS) >> dropped) + 1))
    scaled = wide(narrow((load(fit, INPUTS) >> dropped) * inverse + (1 << 31) >> 32))
    store(fit, _SCALED, scaled)
    slopes, lane, half = load(fit, _SLOPES), load(fit, _LANE), 1 << memory - 1
    slopes += scaled * ((miss >> dropped) * inverse >> 32 - _WEIGHT_BITS) - (slopes >> memory)
    for j in range(FEATURES):
        line = load(fit, j * LANES)
        line += scaled * S(np.int32(fit[_SCALED + j])) - (line + half >> memory)
        line += (lane == j) * _RIDGE
        store(fit, j * LANES, line)
        store(fit, _SLOPES, slopes)
        # A power of two stands in for the divisor: a sweep converges with any step below twice the best.
        length = 64 - leading_zeros((fit[j * LANES + j] + _DAMPING) * 5 >> 3)
        change = (fit[_SLOPES + j] >> length - 1) + 1 >> 1
        fit[_WEIGHTS + j] = min(max(fit[_WEIGHTS + j] + change, -_MOST_WEIGHT), _MOST_WEIGHT)
        slopes -= line * change
    store(fit, _SLOPES, slopes)
