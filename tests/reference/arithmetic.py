"""The format page's arithmetic. Every array is int64, and its `a ÷ b` is `div(a, b)`."""

import itertools
import math

import numpy as np

CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))  # child j's (x, y, z)


def div(a, b):
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b))


def clip(a, limit):
    return np.clip(a, -limit, limit)


def sqrt(a):
    return np.vectorize(math.isqrt, otypes=[np.int64])(a)


def wrap(a, bits):
    half = 1 << (bits - 1)
    return (a + half) % (2 * half) - half


def bits_of(codes):
    """[...] bytes as [..., 8] bits, from bit 0 up."""
    return (codes[..., None] >> np.arange(8)) & 1


def halves(codes):
    """Whether each byte has a child in the lower half of x, y and z, and in the upper: [..., 3] twice."""
    return np.sign(bits_of(codes) @ (1 - CORNERS)), np.sign(bits_of(codes) @ CORNERS)
