"""Random numbers, poses and noise fields that the generators share."""

from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from hybridinr_jax.kernels.jit import compiled

T = TypeVar("T")
NOISE_SIDE = 64
NOISE_WAVELENGTH = 8  # in table cells: long enough for linear interpolation to look smooth


def pick(rng: Generator, items: Sequence[T], weights: Sequence[float]) -> T:
    return items[rng.choice(len(items), p=np.divide(weights, np.sum(weights)))]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def any_rotation(rng: Generator) -> np.ndarray:
    return Rotation.from_quat(rng.normal(size=4)).as_matrix()


def any_heading(rng: Generator, vertical: int = 2) -> np.ndarray:
    return Rotation.from_rotvec(np.eye(3)[vertical] * rng.uniform(0, 2 * np.pi)).as_matrix()


def noise(rng: Generator, points: np.ndarray, wavelength: float) -> np.ndarray:
    """A smooth random field of unit variance at points [..., 3]; equal points get equal values."""
    turn = any_rotation(rng) * NOISE_WAVELENGTH / wavelength
    flat = np.ascontiguousarray(points, np.float64).reshape(-1, 3)
    return _interpolate(_noise_table(), flat, turn, rng.uniform(0, NOISE_SIDE, 3)).reshape(points.shape[:-1])


@cache
def _noise_table() -> np.ndarray:
    white = np.random.default_rng(0).normal(size=(NOISE_SIDE,) * 3)
    smooth = gaussian_filter(white, NOISE_WAVELENGTH / 5, mode="wrap")
    return np.pad(smooth / smooth.std(), (0, 1), mode="wrap").astype(np.float32)


@compiled
def _interpolate(table: np.ndarray, points: np.ndarray, turn: np.ndarray, shift: np.ndarray) -> np.ndarray:
    values = np.empty(len(points))
    for n in range(len(points)):
        a, b, c = points[n, 0], points[n, 1], points[n, 2]
        x = a * turn[0, 0] + b * turn[0, 1] + c * turn[0, 2] + shift[0]
        y = a * turn[1, 0] + b * turn[1, 1] + c * turn[1, 2] + shift[1]
        z = a * turn[2, 0] + b * turn[2, 1] + c * turn[2, 2] + shift[2]
        i, j, k = int(np.floor(x)), int(np.floor(y)), int(np.floor(z))
        x, y, z = x - i, y - j, z - k
        i, j, k = i % NOISE_SIDE, j % NOISE_SIDE, k % NOISE_SIDE
        total = 0.0
        for di in range(2):
            for dj in range(2):
                row = table[i + di, j + dj, k] * (1 - z) + table[i + di, j + dj, k + 1] * z
                total += row * (x if di else 1 - x) * (y if dj else 1 - y)
        values[n] = total
    return values
