"""Meshes, and the smooth, slightly bumpy surfaces that a capture of one would give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.pretraining.data.chance import log_uniform, noise

MAX_TRIANGLES = 200_000  # of one tessellation, so that a mesh of slivers cannot stall training


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: np.ndarray  # float[V, 3]
    faces: np.ndarray  # int32[F, 3]

    @cached_property
    def areas(self) -> np.ndarray:
        return np.linalg.norm(area_vectors(self.vertices[self.faces]), axis=1).astype(np.float32)

    @cached_property
    def centres(self) -> np.ndarray:
        return self.vertices[self.faces].mean(axis=1, dtype=np.float32)

    @cached_property
    def normals(self) -> np.ndarray:
        """Unit normals at the vertices; zero where the faces cancel."""
        weighted = np.repeat(area_vectors(self.vertices[self.faces]), 3, axis=0)
        sums = np.stack([np.bincount(self.faces.ravel(), w, len(self.vertices)) for w in weighted.T], axis=1)
        return (sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-30)).astype(np.float32)

    def patch(self, rng: Generator, share: float) -> np.ndarray:
        """The faces around a random spot that hold this share of the area, nearest first."""
        running = np.cumsum(self.areas, dtype=np.float64)
        offsets = self.centres - self.centres[np.searchsorted(running, rng.random() * running[-1])]
        order = np.argsort(np.einsum("ij,ij->i", offsets, offsets))
        return self.faces[order[: np.searchsorted(np.cumsum(self.areas[order]), share * running[-1]) + 1]]


def area_vectors(triangles: np.ndarray) -> np.ndarray:
    """Each triangle's normal, as long as its area."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


def grid_faces(rows: int, columns: int) -> np.ndarray:
    """Two triangles for each square of a row-major grid of vertices."""
    corner = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)[:-1, :-1].reshape(-1, 1, 1)
    return (corner + np.array([[0, columns, 1], [1, columns, columns + 1]], np.int32)).reshape(-1, 3)


def roughen(rng: Generator, corners: np.ndarray, normals: np.ndarray, slope: float) -> np.ndarray:
    """Displace along the normals in three bands, as multi-view stereo errs; lengths are in voxels."""
    wavelengths = log_uniform(rng, 6, 16) * np.array([1, 2.5, 7])
    height = sum(noise(rng, corners, w) * w * slope * log_uniform(rng, 0.3, 1.5) for w in wavelengths)
    return corners + normals * np.expand_dims(height, -1)


@inlined
def _distance2(a: np.ndarray, b: np.ndarray) -> float:
    return (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2


@compiled
def tessellate(
    corners: np.ndarray, normals: np.ndarray, edge: float, bulge: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bisect triangles [F, 3, 3] until no side exceeds `edge`; gives vertices, their normals, and faces.

    Whether a side is cut depends on that side alone, so no cracks open. New vertices rise towards the
    corners' tangent planes by `bulge` (Phong tessellation), which rounds the facets off.
    """
    capacity = 3 * MAX_TRIANGLES + 256
    flat, curved, directions = np.empty((capacity, 3)), np.empty((capacity, 3)), np.empty((capacity, 3))
    weights = np.empty((capacity, 3))
    faces = np.empty((MAX_TRIANGLES, 3), np.int32)
    pending = np.empty((128, 3), np.int32)
    vertices = count = 0
    for f in range(len(corners)):
        for i in range(3):
            for d in range(3):
                flat[vertices, d] = curved[vertices, d] = corners[f, i, d]
                directions[vertices, d] = normals[f, i, d]
                weights[vertices, d] = i == d
            pending[0, i] = vertices
            vertices += 1
        top = 0
        while top >= 0 and count < MAX_TRIANGLES:
            a, b, c = pending[top, 0], pending[top, 1], pending[top, 2]
            ab, bc = _distance2(flat[a], flat[b]), _distance2(flat[b], flat[c])
            ca = _distance2(flat[c], flat[a])
            if max(ab, bc, ca) <= edge * edge or top == len(pending) - 1:
                faces[count, 0], faces[count, 1], faces[count, 2] = a, b, c
                count += 1
                top -= 1
                continue
            if ab < max(bc, ca):
                a, b, c = (b, c, a) if bc >= ca else (c, a, b)
            new = vertices
            vertices += 1
            for d in range(3):
                flat[new, d] = curved[new, d] = (flat[a, d] + flat[b, d]) / 2
                directions[new, d] = (directions[a, d] + directions[b, d]) / 2
                weights[new, d] = (weights[a, d] + weights[b, d]) / 2
            for i in range(3):
                below = 0.0
                for d in range(3):
                    below += (corners[f, i, d] - flat[new, d]) * normals[f, i, d]
                for d in range(3):
                    curved[new, d] += bulge * weights[new, i] * below * normals[f, i, d]
            pending[top, 0], pending[top, 1], pending[top, 2] = a, new, c
            top += 1
            pending[top, 0], pending[top, 1], pending[top, 2] = new, b, c
        if count == MAX_TRIANGLES:
            break
    return curved[:vertices], directions[:vertices], faces[:count]
