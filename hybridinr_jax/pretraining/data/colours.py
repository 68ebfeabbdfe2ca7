"""Coloured voxels, made from textured meshes and coloured clouds as a capture's pipeline might make them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import trimesh
from numpy.random import Generator
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from hybridinr_jax.pretraining.data import shapes
from hybridinr_jax.pretraining.data.chance import any_rotation, log_uniform, noise
from hybridinr_jax.pretraining.data.meshes import Mesh, area_vectors
from hybridinr_jax.signals.values.table import Search, Surroundings, Values

VOXELS = 30_000  # about so many in a patch
SAMPLES = 7  # for each voxel's area of a mesh, so that few voxels are missed


@dataclass(frozen=True, eq=False)
class Textured:
    mesh: Mesh
    texels: np.ndarray  # float [V, 2], each vertex's row and column in the image
    image: np.ndarray  # uint8 [3, rows, columns]

    @staticmethod
    def load(path: Path) -> "Textured":
        mesh = trimesh.load_mesh(path, process=False)
        material = mesh.visual.material  # type: ignore[union-attr]
        picture = getattr(material, "baseColorTexture", None) or material.image
        if min(picture.size) <= 2:  # trimesh's stand-in where the material file is missing
            (beside,) = (other for other in path.parent.iterdir() if other.suffix.lower() in (".png", ".jpg"))
            picture = Image.open(beside)
        image, uv = np.asarray(picture.convert("RGB")), mesh.visual.uv  # type: ignore[union-attr]
        texels = np.stack([(1 - uv[:, 1]) * image.shape[0], uv[:, 0] * image.shape[1]], axis=1) - 0.5
        surface = Mesh(np.asarray(mesh.vertices, np.float32), np.asarray(mesh.faces, np.int32))
        return Textured(surface, texels, np.moveaxis(image, 2, 0).copy())

    @staticmethod
    def generated(rng: Generator) -> "Textured":
        mesh, side = shapes.limbs(rng), 256
        grid = np.stack([*np.mgrid[:side, :side], np.zeros((side, side))], axis=-1)
        image = [128 + sum(noise(rng, grid, wave) * wave**0.5 * 4 for wave in (3, 9, 40)) for _ in range(3)]
        flat = mesh.vertices @ any_rotation(rng)[:, :2]
        texels = (flat - flat.min(axis=0)) * (side / np.ptp(flat, axis=0).max())
        return Textured(mesh, texels, np.clip(image, 0, 255).astype(np.uint8))

    def patch(self, rng: Generator) -> Values:
        """Voxels that span from about one texel to a few."""
        texel_area = np.linalg.norm(
            area_vectors(np.pad(self.texels, ((0, 0), (0, 1)))[self.mesh.faces]), axis=1
        )
        voxel_area = self.mesh.areas.sum() / texel_area.sum() * log_uniform(rng, 0.8, 4) ** 2
        faces = self.mesh.patch(rng, min(VOXELS / 1.3 * voxel_area / self.mesh.areas.sum(), 0.999))
        areas = np.linalg.norm(area_vectors(self.mesh.vertices[faces]), axis=1).astype(float)
        count = int(min(areas.sum() / voxel_area, 2 * VOXELS) * SAMPLES) + 1
        corners = faces[rng.choice(len(faces), count, p=areas / areas.sum())]
        shares = rng.dirichlet(np.ones(3), count)[:, :, None]
        points, texels = (
            (known[corners] * shares).sum(axis=1) for known in (self.mesh.vertices, self.texels)
        )
        colours = [map_coordinates(plane, texels.T, float, order=1, mode="nearest") for plane in self.image]
        return _voxelised(rng, points / np.sqrt(voxel_area), np.stack(colours, axis=1))


@dataclass(frozen=True, eq=False)
class Coloured:
    points: np.ndarray  # float32 [N, 3], in units of their usual spacing
    colours: np.ndarray  # [N, 3], red, green and blue from 0 to 255
    voxelised: bool

    @staticmethod
    def of(points: np.ndarray, colours: np.ndarray) -> "Coloured":
        finite = np.isfinite(points).all(axis=1)
        points, colours = points[finite] - points[finite].min(axis=0), colours[finite]
        gaps = KDTree(points).query(points[:: len(points) // 2000 + 1], k=[2, 7])[0]
        voxelised = not (points % 1).any() and np.median(gaps[:, 0]) == 1
        spacing = 1 if voxelised else np.median(gaps[:, 1]) / 1.4 + 1e-12
        return Coloured((points / spacing).astype(np.float32), colours, bool(voxelised))

    def patch(self, rng: Generator) -> Values:
        as_it_is = self.voxelised and rng.random() < 0.8
        size = 1 if as_it_is else log_uniform(rng, 1.2, 2.2)
        offsets = self.points - self.points[rng.integers(len(self.points))]
        count = min(int(VOXELS * size**2 / (1 if self.voxelised else 1.3)), len(offsets))
        near = np.argpartition(np.einsum("ij,ij->i", offsets, offsets), count - 1)[:count]
        if not as_it_is:
            return _voxelised(rng, offsets[near] / size, self.colours[near].astype(float))
        cells = offsets[near][:, rng.permutation(3)] * rng.choice([-1, 1], 3)
        colours = self.colours[near].astype(float)
        return _values(cells, colours if rng.random() < 0.5 else _recoloured(rng, colours))


def _voxelised(rng: Generator, points: np.ndarray, colours: np.ndarray) -> Values:
    """A voxel takes the mean of its samples' colours, or just one of them."""
    cells = np.floor((points - points[0]) @ any_rotation(rng)).astype(np.int64)
    _, first, voxel = np.unique(cells @ [1 << 42, 1 << 21, 1], return_index=True, return_inverse=True)
    means = (
        np.stack([np.bincount(voxel, channel) for channel in colours.T], axis=1) / np.bincount(voxel)[:, None]
    )
    return _values(cells[first], _recoloured(rng, means if rng.random() < 0.6 else colours[first]))


def _recoloured(rng: Generator, colours: np.ndarray) -> np.ndarray:
    """Another hue, saturation and exposure, and sometimes a sensor's noise."""
    colours = colours[:, rng.permutation(3)] if rng.random() < 0.3 else colours
    grey = colours.mean(axis=1, keepdims=True)
    colours = (grey + (colours - grey) * log_uniform(rng, 0.5, 2)) * log_uniform(rng, 0.6, 1.6)
    if rng.random() < 0.25:
        shared, own = (rng.normal(0, log_uniform(rng, 0.1, 2), (len(colours), width)) for width in (1, 3))
        colours = colours + shared + own / 2
    return colours


def _values(cells: np.ndarray, colours: np.ndarray) -> Values:
    cells = (cells - cells.min(axis=0)).astype(np.uint16).T
    green_red_blue = np.rint(colours[:, [1, 0, 2]]).clip(0, 255).astype(np.uint8).T
    return Values(Surroundings(Search.VOXELS, cells, cells[:0], chained=True), green_red_blue)
