"""The kinds of cloud that a model learns from. Each recipe gives points in voxels, [N, 3]."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from hybridinr_jax.pretraining.data import scanners, shapes, voxels
from hybridinr_jax.pretraining.data.chance import any_heading, any_rotation, log_uniform, noise, pick
from hybridinr_jax.pretraining.data.meshes import Mesh, roughen, tessellate
from hybridinr_jax.pretraining.data.sources import Source, load

BODY_AREA = 0.6  # of a person one unit tall
ENOUGH_POINTS = 30_000
ENOUGH_SCANS = 8  # a group of fewer is drawn less often, or its files would be learned by heart
PROP_FACES = 10_000

RULES: dict[Callable[[Generator, np.ndarray], np.ndarray], float] = {
    voxels.touched: 0.18,
    voxels.thin: 0.12,
    voxels.supersampled: 0.25,
    voxels.resampled: 0.27,
    voxels.sampled: 0.1,
    voxels.marching_cubes: 0.08,
}


@dataclass(frozen=True)
class Stock:
    """The files on one side of the split. Generated shapes stand in when it has no meshes."""

    meshes: Sequence[Source]
    scans: Sequence[Source]

    def body(self, rng: Generator) -> Mesh:
        return self._mesh(rng, [mesh.likeness for mesh in self.meshes])

    def thing(self, rng: Generator, max_faces: float = np.inf) -> Mesh:
        return self._mesh(rng, [mesh.faces <= max_faces for mesh in self.meshes])

    def _mesh(self, rng: Generator, weights: Sequence[float]) -> Mesh:
        return load(pick(rng, self.meshes, weights).path) if any(weights) else shapes.limbs(rng)


def captured_body(rng: Generator, stock: Stock) -> np.ndarray:
    slope = 0 if rng.random() < 0.3 else log_uniform(rng, 0.002, 0.025)
    return _voxelise(rng, _surface(rng, stock.body(rng), rng.uniform(35e3, 75e3), slope))


def noisy_surface(rng: Generator, stock: Stock) -> np.ndarray:
    """A rough surface whose samples scatter about it, and so form a thick shell."""
    mesh = stock.body(rng) if rng.random() < 0.5 else stock.thing(rng)
    triangles = _surface(rng, mesh, rng.uniform(30e3, 50e3), log_uniform(rng, 0.005, 0.06))
    if rng.random() < 0.5:
        points = voxels.scatter(rng, triangles, log_uniform(rng, 1, 5))
    else:
        points = voxels.lattice_crossings(triangles, log_uniform(rng, 0.6, 1.3)) @ any_rotation(rng)
    return points + rng.standard_normal(points.shape, np.float32) * log_uniform(rng, 0.03, 0.6)


def merged_views(rng: Generator, stock: Stock) -> np.ndarray:
    """Depth images from a few cameras that do not quite agree."""
    triangles = _surface(rng, stock.body(rng), rng.uniform(50e3, 80e3), 0.005, edge=8)
    triangles -= triangles[:, 0].mean(axis=0)
    joined = rng.random() < 0.65
    pitch = log_uniform(rng, 1.5, 3.5) if joined else log_uniform(rng, 0.7, 1.1)
    views = []
    for view in range(rng.integers(1, 4) if joined else 2):
        turn = np.eye(3) if view == 0 and rng.random() < 0.5 else any_heading(rng, vertical=1)
        image = scanners.depth_image(rng, (triangles.reshape(-1, 3) @ turn).reshape(-1, 3, 3), pitch)
        seen = scanners.image_triangles(image, 4 * pitch) if joined else image[np.isfinite(image[..., 2])]
        views.append((seen.reshape(-1, 3) @ turn.T + rng.normal(0, 0.7, 3)).reshape(seen.shape))
    return _voxelise(rng, np.concatenate(views)) if joined else np.concatenate(views)


def fused_surface(rng: Generator, stock: Stock) -> np.ndarray:
    """Walls and things as a fused distance field gives them: wavy, with unseen holes."""
    slope = log_uniform(rng, 0.004, 0.04)
    parts = [_surface(rng, mesh, 25e3, slope, (150, 700)) for mesh in (shapes.box(), stock.thing(rng))]
    triangles = np.concatenate([part - part[:, 0].mean(axis=0) for part in parts])
    points = voxels.marching_cubes(rng, triangles)
    points = points[noise(rng, points, log_uniform(rng, 20, 120)) < rng.uniform(0.7, 2.5)]
    return points @ any_rotation(rng) if rng.random() < 0.4 else points


def coarsened_scan(rng: Generator, stock: Stock) -> np.ndarray:
    """A real scan on a grid so coarse that most voxels hold several samples."""
    scans = [scan for scan in stock.scans if not scan.terrain]
    if not scans:
        return merged_views(rng, stock)
    points = _posed_scan(rng, scans[rng.integers(len(scans))])
    wanted = max(len(points) * rng.uniform(0.2, 0.7), min(ENOUGH_POINTS, 0.6 * len(points)))
    low, high = 1.0, 256.0
    for _ in range(5):
        step = np.sqrt(low * high)
        low, high = (step, high) if len(voxels.distinct_cells(points, step)) > wanted else (low, step)
    return points / np.sqrt(low * high)


def real_scan(rng: Generator, stock: Stock) -> np.ndarray:
    """A real scan, at its own step or up to 60 times coarser."""
    if not stock.scans:
        return simulated_lidar(rng, stock)
    sizes = Counter(scan.group for scan in stock.scans)
    scan = pick(rng, stock.scans, [1 / max(sizes[scan.group], ENOUGH_SCANS) for scan in stock.scans])
    points = _posed_scan(rng, scan)
    step = 1.0 if rng.random() < 0.3 else log_uniform(rng, 1, 60)
    while step > 2 and len(voxels.distinct_cells(points, step)) < min(ENOUGH_POINTS, len(points) / 2):
        step /= 2
    return points / step


def simulated_lidar(rng: Generator, stock: Stock) -> np.ndarray:
    scanner, finest, coarsest, relief = pick(
        rng,
        [
            (scanners.spinning_lidar, 0.001, 0.05, 0.005),
            (scanners.terrestrial_lidar, 0.0005, 0.006, 0.04),
            (scanners.airborne_lidar, 0.002, 0.05, 0.025),
        ],
        [0.25, 0.55, 0.2],
    )
    props = [stock.thing(rng, PROP_FACES) for _ in range(3)]
    scene = shapes.outdoor_scene(rng, props, relief * log_uniform(rng, 0.15, 1))
    return scanner(rng, scene) @ any_heading(rng) / log_uniform(rng, finest, coarsest)


def surface_samples(rng: Generator, stock: Stock) -> np.ndarray:
    """Random samples of a surface, denser in some places, and further off it in others."""
    area = 50e3
    triangles = _surface(rng, stock.thing(rng), area, log_uniform(rng, 0.003, 0.05), (250, 800), edge=6)
    points = voxels.scatter(rng, triangles, rng.uniform(60e3, 130e3) / area)
    points = points[noise(rng, points, log_uniform(rng, 10, 100)) < rng.normal(1, 1, len(points))]
    error = log_uniform(rng, 0.01, 1) * np.exp(noise(rng, points, 60) * rng.random())
    return (points + rng.standard_normal(points.shape) * error[:, None]) * log_uniform(rng, 1.2, 100)


def _voxelise(rng: Generator, triangles: np.ndarray) -> np.ndarray:
    return pick(rng, list(RULES), list(RULES.values()))(rng, triangles)


def _surface(
    rng: Generator,
    mesh: Mesh,
    area: float,
    slope: float,
    heights: tuple[float, float] = (500, 1500),
    edge: float | None = None,
) -> np.ndarray:
    """Triangles that cover `area` square voxels of a mesh, at the detail of a body `heights` voxels tall."""
    whole = max(BODY_AREA * log_uniform(rng, *heights) ** 2, area)
    faces, turn = mesh.patch(rng, area / whole), _pose(rng, mesh)
    corners = (mesh.vertices[faces.ravel()] @ turn * np.sqrt(whole / mesh.areas.sum())).reshape(-1, 3, 3)
    normals = (mesh.normals[faces.ravel()] @ turn).reshape(-1, 3, 3)
    bulge = 0.5 if rng.random() < 0.75 and mesh is not shapes.box() else 0.0
    vertices, normals, faces = tessellate(corners, normals, edge or rng.uniform(3, 6), bulge)
    return ((roughen(rng, vertices, normals, slope) if slope else vertices) + rng.random(3))[faces]


def _pose(rng: Generator, mesh: Mesh) -> np.ndarray:
    """Mostly upright, with the longest side along y as capture rigs have it, or along z."""
    if rng.random() < 0.25:
        return any_rotation(rng)
    vertical = 1 if rng.random() < 0.8 else 2
    longest = int(np.ptp(mesh.vertices[::16], axis=0).argmax())
    upright = np.roll(np.eye(3), vertical - longest, axis=1)
    return upright @ any_heading(rng, vertical) if rng.random() < 0.85 else upright


def _posed_scan(rng: Generator, scan: Source) -> np.ndarray:
    """Flip, swap and perhaps turn a scan's cell centres. Terrain stays z-up."""
    tumble = not scan.terrain and rng.random() < 0.4
    axes = rng.permutation(3) if tumble else [*rng.permutation(2), 2]
    turn = np.eye(3)[axes] * [*rng.choice([-1, 1], 2), rng.choice([-1, 1]) if tumble else 1]
    if rng.random() < 0.4:
        turn = turn @ (any_rotation(rng) if tumble else any_heading(rng))
    return load(scan.path).vertices @ turn + (rng.integers(0, 64, 3) + 0.5)
