"""Meshes that need no files: lumpy limbs to pretrain on, and outdoor scenes to scan."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import trimesh
from numpy.random import Generator

from hybridinr_jax.pretraining.data.chance import any_heading, any_rotation, log_uniform, noise
from hybridinr_jax.pretraining.data.meshes import Mesh, grid_faces

SCENE_RADIUS = 80.0  # metres


@cache
def box() -> Mesh:
    """A unit cube of small faces, so that a patch of it can be a floor with two walls."""
    cube = trimesh.creation.box().subdivide().subdivide().subdivide()
    return Mesh(np.array(cube.vertices), cube.faces.astype(np.int32))


def limbs(rng: Generator) -> Mesh:
    """A few stretched, dented spheres that overlap."""
    sphere = trimesh.creation.icosphere(3)
    parts = []
    for _ in range(rng.integers(1, 6)):
        radius = np.exp(noise(rng, sphere.vertices, rng.uniform(1, 3)) * rng.uniform(0.03, 0.2))
        limb = sphere.vertices * radius[:, None] * rng.uniform(0.2, 1, 3)
        parts.append(limb @ any_rotation(rng) + rng.normal(0, 0.5, 3))
    faces = [sphere.faces + i * len(sphere.vertices) for i in range(len(parts))]
    return Mesh(np.concatenate(parts), np.concatenate(faces).astype(np.int32))


def outdoor_scene(rng: Generator, props: Sequence[Mesh], relief: float) -> np.ndarray:
    """Triangles [T, 3, 3] of ground, buildings, trees and props, in metres, z up, clear around the origin."""
    # The ground's faces grow with distance, as a scanner's footprint does.
    radii, angles = np.geomspace(0.3, SCENE_RADIUS, 64)[:, None], np.linspace(0, 2 * np.pi, 97)
    ground = np.stack([radii * np.cos(angles), radii * np.sin(angles), radii * angles * 0], axis=-1)
    ground[..., 2] = sum(noise(rng, ground, w) * w * relief for w in (1.5, 10, 60))
    ground[..., 2] -= ground[0, 0, 2]
    parts = [ground.reshape(-1, 3)[grid_faces(*ground.shape[:2])]]

    def place(triangles: np.ndarray, size: np.ndarray, turn: np.ndarray) -> None:
        distance = min(np.hypot(*size[:2]) / 2 + log_uniform(rng, 2, 50), SCENE_RADIUS)
        foot = ground[np.searchsorted(radii[:-1, 0], distance), rng.integers(len(angles))]
        parts.append(((triangles.reshape(-1, 3) * size) @ turn + foot).reshape(-1, 3, 3))

    street = any_heading(rng)
    for _ in range(rng.integers(0, 14)):
        place(box().vertices[box().faces], np.exp(rng.uniform(0.5, 3.3, 3)), street)
    for _ in range(rng.integers(0, 30)):
        leaves = rng.normal(0, 0.2, (400, 1, 3)) + rng.normal(0, 0.03, (400, 3, 3)) + (0, 0, 0.6)
        place(leaves, log_uniform(rng, 1, 12) * rng.uniform(0.7, 1.3, 3), street)
    for prop in props:
        unit = (prop.vertices - prop.vertices.min(axis=0)) / np.ptp(prop.vertices, axis=0).max()
        place((unit - (0.5, 0.5, 0))[prop.faces], np.full(3, log_uniform(rng, 1.5, 8)), any_heading(rng))
    return np.concatenate(parts)
