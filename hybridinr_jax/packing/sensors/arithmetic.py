"""Functions made of sums, products and quotients alone, so that every machine gets the same bits."""

import math

import numpy as np

from hybridinr_jax.kernels.jit import inlined

TURN = 2 * math.pi
_HALF_PI = 1.5707963267341256, 6.077100506506192e-11  # The first has 33 bits, so its multiples are exact.
# The terms of Taylor series after the first, from the last.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8, 0, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, 0, -1))
_ARCTANGENT = tuple((-1) ** k / (2 * k + 1) for k in range(11, 0, -1))


@inlined
def rounded(value: float, single: int) -> float:
    """To single precision, unless `single` is zero."""
    return np.float64(np.float32(value)) if single else value


@inlined
def _series(terms: tuple, square: float) -> float:
    total = 0.0
    for term in terms:
        total = (total + term) * square
    return total


@inlined
def sine_and_cosine(angle: float) -> tuple[float, float]:
    quarters = np.rint(angle * (2 / math.pi))
    rest = (angle - quarters * _HALF_PI[0]) - quarters * _HALF_PI[1]
    sine, cosine = rest + rest * _series(_SINE, rest * rest), 1 + _series(_COSINE, rest * rest)
    quadrant = np.int64(quarters)
    if quadrant & 1:
        sine, cosine = cosine, -sine
    return (-sine, -cosine) if quadrant & 2 else (sine, cosine)


@inlined
def azimuth(x: float, y: float) -> float:
    """The direction of (x, y) in turns, from -0.5 to 0.5, and good to ten digits."""
    low, high = min(abs(x), abs(y)), max(abs(x), abs(y))
    is_steep = low > 0.4142 * high
    ratio = (low - high if is_steep else low) / (low + high if is_steep else high + 1e-300)
    turns = (ratio + ratio * _series(_ARCTANGENT, ratio * ratio)) * (1 / TURN) + 0.125 * is_steep
    turns = 0.25 - turns if abs(y) > abs(x) else turns
    turns = 0.5 - turns if x < 0 else turns
    return -turns if y < 0 else turns
