"""Small steps that the quick methods' loops share."""

import numpy as np

from hybridinr_jax.kernels.jit import inlined
from hybridinr_jax.packing.side_information import S


@inlined
def short(value: int) -> int:
    """The low 32 bits, with their sign."""
    return S(np.int32(value))


@inlined
def median(a: int, b: int, c: int) -> int:
    return max(min(a, b), min(max(a, b), c))
