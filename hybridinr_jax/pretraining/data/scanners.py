"""Simulated depth cameras and LiDAR. Each looks at triangles [T, 3, 3] and gives points."""

import numpy as np
from numpy.random import Generator

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.pretraining.data.chance import any_heading, log_uniform, noise
from hybridinr_jax.pretraining.data.meshes import grid_faces

MAX_IMAGE_SIDE = 640


def depth_image(rng: Generator, triangles: np.ndarray, pitch: float) -> np.ndarray:
    """A view along +z with a pixel every `pitch` voxels: points [H, W, 3], NaN in holes."""
    eye = triangles[:, 0].mean(axis=0) - (0, 0, np.abs(triangles).max() * 2 + rng.uniform(300, 1500))
    seen = triangles - eye
    pixel = pitch / -eye[2]
    rays, depth = _pinhole(seen, pixel, MAX_IMAGE_SIDE, np.zeros(2))
    image = rays * -eye[2]
    depth += noise(rng, image, log_uniform(rng, 4, 25)) * log_uniform(rng, 0.1, 1.2)
    depth += rng.standard_normal(depth.shape) * log_uniform(rng, 0.03, 0.5)
    depth[noise(rng, image, log_uniform(rng, 10, 80)) > rng.uniform(1.5, 3.5)] = np.nan
    quantum = log_uniform(rng, 0.4, 3)
    return rays * (np.round(depth / quantum) * quantum)[..., None] + eye


def image_triangles(image: np.ndarray, jump: float) -> np.ndarray:
    """Join neighbouring pixels, except across holes and jumps in depth."""
    faces, points = grid_faces(*image.shape[:2]), image.reshape(-1, 3)
    a, b, c = points[:, 2][faces.T]
    return points[faces[abs(a - b) + abs(b - c) + abs(c - a) < 2 * jump]]


def spinning_lidar(rng: Generator, scene: np.ndarray) -> np.ndarray:
    """One sweep of lasers at fixed elevations, from a vehicle."""
    beams = int(rng.choice([32, 64, 64, 128]))
    elevations = np.linspace(-rng.uniform(15, 30), rng.uniform(2, 20), beams)
    elevations += rng.uniform(-0.2, 0.2, beams) * (elevations[1] - elevations[0])
    columns = int(rng.uniform(900, 1100 if beams == 128 else 2200))
    azimuths = np.arange(columns) + rng.random((beams, 1)) * (rng.random() < 0.8)
    return _sweep(rng, scene, np.radians(elevations), azimuths, 2 * np.pi, log_uniform(rng, 0.003, 0.025))


def terrestrial_lidar(rng: Generator, scene: np.ndarray) -> np.ndarray:
    """A sector of one or two fine scans from a tripod."""
    pitch = log_uniform(rng, 0.0015, 0.005)
    elevations = rng.uniform(-0.3, -0.1) + pitch * np.arange(-150, 150)
    stations = [np.zeros(3), rng.normal(0, (2, 2, 0.1))][: 1 + (rng.random() < 0.25)]
    # Its mirror spins about a level axis, so it keeps its azimuths better than its elevations.
    azimuths = np.arange(360) + rng.normal(0, log_uniform(rng, 0.01, 0.2), (len(elevations), 360))
    slips = pitch * rng.random(360) * (rng.random() < 0.5)
    error = pitch * log_uniform(rng, 0.5, 25)
    # Tripods are set up to face things: here, a slope.
    scene = scene + np.maximum(scene[..., :1] - rng.uniform(2, 8), 0) * (0, 0, log_uniform(rng, 0.1, 4))
    return np.concatenate(
        [_sweep(rng, scene - s, elevations, azimuths, 360 * pitch, error, slips) + s for s in stations]
    )


def airborne_lidar(rng: Generator, scene: np.ndarray) -> np.ndarray:
    """A few overlapping strips of scan lines, seen from high above."""
    strips, spacing = [], log_uniform(rng, 0.15, 0.7)
    for _ in range(rng.integers(1, 4)):
        turn = any_heading(rng) * (1, 1, -1)
        eye = np.append(rng.normal(0, 60, 2), -600)
        seen = (scene.reshape(-1, 3) @ turn - eye).reshape(-1, 3, 3)
        wobble = rng.uniform(0, 0.5, 2)
        rays, depth = _pinhole(seen, spacing / 600 * np.exp(rng.normal(0, 0.3, 2)), 260, wobble)
        strips.append((_returns(rng, rays, depth, log_uniform(rng, 0.01, 0.05)) + eye) @ turn.T)
    return np.concatenate(strips)


def _returns(rng: Generator, rays: np.ndarray, ranges: np.ndarray, error: float) -> np.ndarray:
    back = np.isfinite(ranges) & (rng.random(ranges.shape) > log_uniform(rng, 0.003, 0.15))
    return rays[back] * rng.normal(ranges[back], error)[:, None]


def _sweep(
    rng: Generator,
    scene: np.ndarray,
    elevations: np.ndarray,
    azimuths: np.ndarray,
    span: float,
    error: float,
    slips: np.ndarray | float = 0,
) -> np.ndarray:
    """Scan `span` radians from a little above the origin. `azimuths` [rows, columns] count in columns.

    `slips` raises the elevations of each column.
    """
    eye, columns = np.array([0, 0, rng.uniform(1.5, 2.2)]), azimuths.shape[1]
    seen = scene - eye
    x, y, z = np.moveaxis(seen, -1, 0).astype(np.float32)
    row = np.interp(np.arctan2(z, np.sqrt(x * x + y * y)), elevations, np.arange(len(elevations)))
    column = (np.arctan2(y, x) / span + 0.5) * columns
    azimuths = (azimuths / columns - 0.5) * span
    level, rise = np.cos(elevations[:, None] + slips), np.sin(elevations[:, None] + slips)
    rays = np.stack(np.broadcast_arrays(level * np.cos(azimuths), level * np.sin(azimuths), rise), axis=-1)
    # A triangle across the seam behind the scanner would claim every column.
    whole = abs(column - np.roll(column, 1, axis=1)).sum(axis=1) < 2 * np.pi / span * columns
    ranges = _cast(seen[whole], row[whole], column[whole].astype(np.float64), rays)
    return _returns(rng, rays, ranges, error) + eye


def _pinhole(
    seen: np.ndarray, pixel: float | np.ndarray, side: int, wobble: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rays [H, W, 3] along +z that frame the triangles, and their depths. `wobble` shifts each row."""
    row, column = (seen[..., axis] / seen[..., 2] / np.broadcast_to(pixel, 2)[axis] for axis in range(2))
    lines = []
    for position in (row, column):
        count = min(int(np.ptp(position)) + 2, side)
        lines.append((position.min() + position.max() - count) / 2 + np.arange(count))
    grid = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
    grid += np.sin(lines[0] ** 2)[:, None, None] * wobble
    rays = np.concatenate([grid * pixel, np.ones_like(grid[..., :1])], axis=-1)
    return rays, _cast(seen, row - lines[0][0], column - lines[1][0], rays)


@compiled
def _cast(triangles: np.ndarray, row: np.ndarray, column: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """How far each ray from the origin goes, or NaN. `row` and `column` [T, 3] place corners in the image."""
    height, width = rays.shape[:2]
    nearest = np.full((height, width), np.nan)
    for n, t in enumerate(triangles):
        ax, ay, az = t[0, 0], t[0, 1], t[0, 2]
        bx, by, bz = t[1, 0], t[1, 1], t[1, 2]
        cx, cy, cz = t[2, 0], t[2, 1], t[2, 2]
        ux, uy, uz = by * cz - bz * cy, bz * cx - bx * cz, bx * cy - by * cx
        vx, vy, vz = cy * az - cz * ay, cz * ax - cx * az, cx * ay - cy * ax
        wx, wy, wz = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
        volume = ax * ux + ay * uy + az * uz
        for i in range(max(int(row[n].min()) - 1, 0), min(int(row[n].max()) + 2, height)):
            for j in range(max(int(column[n].min()), 0), min(int(column[n].max()) + 2, width)):
                x, y, z = rays[i, j, 0], rays[i, j, 1], rays[i, j, 2]
                u, v, w = x * ux + y * uy + z * uz, x * vx + y * vy + z * vz, x * wx + y * wy + z * wz
                if min(u * volume, v * volume, w * volume) > 0 and not volume / (u + v + w) > nearest[i, j]:
                    nearest[i, j] = volume / (u + v + w)
    return nearest
