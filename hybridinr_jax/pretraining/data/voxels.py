"""The rules by which triangles [T, 3, 3] become voxels. Each gives points whose floor is the voxel."""

import numpy as np
from numpy.random import Generator

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.pretraining.data.chance import any_rotation, log_uniform
from hybridinr_jax.pretraining.data.meshes import area_vectors

MAX_CROSSINGS = 2_000_000


def touched(rng: Generator, triangles: np.ndarray) -> np.ndarray:
    """Every voxel with an edge that the surface cuts: the thick, 26-separating surface."""
    around = np.array([[0, -1, -1], [0, -1, 1], [0, 1, -1], [0, 1, 1]]) / 2
    lines = [_crossings(triangles, axis, 1.0) for axis in range(3)]
    return np.concatenate([p + step for axis, p in enumerate(lines) for step in np.roll(around, axis, 1)])


def thin(rng: Generator, triangles: np.ndarray) -> np.ndarray:
    """Where the surface cuts the lines through voxel centres: the thin, 6-separating surface."""
    return lattice_crossings(triangles - 0.5, 1.0) + 0.5


def supersampled(rng: Generator, triangles: np.ndarray) -> np.ndarray:
    """A thin surface on a finer grid, scaled down, so that some barely touched voxels are left out."""
    pitch = rng.choice([1 / 2, 1 / 3, rng.uniform(0.4, 0.9)], p=[0.4, 0.15, 0.45])
    return lattice_crossings(triangles - pitch / 2, pitch) + pitch / 2


def resampled(rng: Generator, triangles: np.ndarray) -> np.ndarray:
    """Evenly spaced samples whose lattice has nothing to do with the voxels', as a texture's has."""
    turn = any_rotation(rng)
    turned = (triangles.reshape(-1, 3) @ turn).reshape(-1, 3, 3)
    return lattice_crossings(turned, log_uniform(rng, 0.35, 0.8)) @ turn.T


def sampled(rng: Generator, triangles: np.ndarray) -> np.ndarray:
    """Random samples, enough for all but the corner voxels."""
    return scatter(rng, triangles, log_uniform(rng, 4, 16))


def marching_cubes(rng: Generator, triangles: np.ndarray) -> np.ndarray:
    """The vertices that marching cubes finds on a grid of about the voxels' size."""
    return lattice_crossings(triangles, rng.choice([1.0, log_uniform(rng, 0.6, 1.4)])) + rng.random(3)


def lattice_crossings(triangles: np.ndarray, pitch: float) -> np.ndarray:
    return np.concatenate([_crossings(triangles, axis, pitch) for axis in range(3)])


def scatter(rng: Generator, triangles: np.ndarray, density: float) -> np.ndarray:
    """Uniform random samples, `density` to a unit of area."""
    expected = np.linalg.norm(area_vectors(triangles), axis=1) * density
    counts = (expected + rng.random(len(triangles))).astype(np.int64)
    return _scatter(triangles, counts, rng.random((counts.sum(), 2), np.float32))


@compiled
def _scatter(triangles: np.ndarray, counts: np.ndarray, draws: np.ndarray) -> np.ndarray:
    points = np.empty((len(draws), 3))
    n = 0
    for t in range(len(triangles)):
        for _ in range(counts[t]):
            low, high = min(draws[n, 0], draws[n, 1]), max(draws[n, 0], draws[n, 1])
            for d in range(3):
                a, b, c = triangles[t, 0, d], triangles[t, 1, d], triangles[t, 2, d]
                points[n, d] = a * low + b * (high - low) + c * (1 - high)
            n += 1
    return points


@compiled
def _crossings(triangles: np.ndarray, axis: int, pitch: float) -> np.ndarray:
    """Where the lines of a lattice that run along `axis` pierce the triangles."""
    points = np.empty((MAX_CROSSINGS, 3))
    u, v, n = (axis + 1) % 3, (axis + 2) % 3, 0
    for t in triangles:
        u0, u1, u2 = t[0, u] / pitch, t[1, u] / pitch, t[2, u] / pitch
        v0, v1, v2 = t[0, v] / pitch, t[1, v] / pitch, t[2, v] / pitch
        inverse = 1 / ((u1 - u0) * (v2 - v0) - (u2 - u0) * (v1 - v0))
        for i in range(int(np.ceil(min(u0, u1, u2))), int(np.floor(max(u0, u1, u2))) + 1):
            for j in range(int(np.ceil(min(v0, v1, v2))), int(np.floor(max(v0, v1, v2))) + 1):
                b = ((i - u0) * (v2 - v0) - (u2 - u0) * (j - v0)) * inverse
                c = ((u1 - u0) * (j - v0) - (i - u0) * (v1 - v0)) * inverse
                points[n, u], points[n, v] = i * pitch, j * pitch
                points[n, axis] = t[0, axis] * (1 - b - c) + t[1, axis] * b + t[2, axis] * c
                n += (b >= 0) & (c >= 0) & (b + c <= 1) & (n < MAX_CROSSINGS - 1)
    return points[:n]


@compiled
def distinct_cells(points: np.ndarray, step: float) -> np.ndarray:
    """The occupied cells of a grid, int64[N, 3], in order of first appearance."""
    mask = (4 << int(np.log2(len(points) + 1))) - 1
    slots = np.zeros(mask + 1, np.int32)
    cells = np.empty((len(points), 3), np.int64)
    n = 0
    for p in points:
        x, y, z = int(np.floor(p[0] / step)), int(np.floor(p[1] / step)), int(np.floor(p[2] / step))
        slot = ((x * 0x1E3779B97F4A7C15 + y * 0x42B2AE3D27D4EB4F + z * 0x165667B19E3779F9) >> 32) & mask
        while slots[slot]:
            seen = slots[slot] - 1
            if cells[seen, 0] == x and cells[seen, 1] == y and cells[seen, 2] == z:
                break
            slot = (slot + 1) & mask
        if not slots[slot]:
            cells[n, 0], cells[n, 1], cells[n, 2] = x, y, z
            n += 1
            slots[slot] = n
    return cells[:n]
