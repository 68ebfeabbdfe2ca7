"""Seeded sets of cells, uint32 [n, 3], in shapes that stress an octree."""

import numpy as np


def surface(side, seed=0):
    x, y = np.mgrid[:side, :side].reshape(2, -1)
    a, b, c = np.random.default_rng(seed).uniform(0, 6, 3)
    z = 20 + 9 * np.sin(x / 17 + a) * np.cos(y / 23 + b) + 4 * np.sin(x / 9 - y / 13 + c)
    return np.stack([x, y, z], axis=1).astype(np.uint32)


def sweep(rings=12, steps=600, seed=0):
    """A spinning scanner over flat ground, with noise in its ranges."""
    elevation, azimuth = np.meshgrid(np.linspace(-0.5, -0.15, rings), np.linspace(0, 2 * np.pi, steps, False))
    reach = -1500 / np.sin(elevation) + np.random.default_rng(seed).normal(0, 15, elevation.shape)
    flat = reach * np.cos(elevation)
    points = np.stack([flat * np.cos(azimuth), flat * np.sin(azimuth), reach * np.sin(elevation)], axis=-1)
    return (points.reshape(-1, 3) + np.array([12000, 12000, 2000])).astype(np.uint32)


def tripod(side=130, seed=0):
    """A scanner at (9000, -4000, 500) that sweeps columns over a rough wall. It stands outside its cloud."""
    elevation, azimuth = np.meshgrid(np.linspace(0, 0.2, side), np.linspace(2, 2.2, side))
    reach = 9000 + np.random.default_rng(seed).normal(0, 30, azimuth.shape)
    points = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)], axis=-1) * reach[..., None]
    return (points.reshape(-1, 3) + np.array([9000, -4000, 500])).astype(np.uint32)


def lattice(side, step=37):
    """As marching cubes gives them: two coordinates of each point lie on a lattice."""
    cells = surface(side) * np.uint32(step)
    cells[:, 2] += np.random.default_rng(0).integers(step, size=len(cells), dtype=np.uint32)
    return cells


def frame_of_beams(count=6000):
    """Points scattered along 120 beams, each of which runs along some axis."""
    rng = np.random.default_rng(0)
    beam = rng.integers(120, size=count)
    cells = rng.integers(4096, size=(120, 3))[beam]
    cells[np.arange(count), beam % 3] = rng.integers(4096, size=count)
    return cells.astype(np.uint32)


def terrain_model(side=60):
    """Steep heights over a lattice that was rounded to a finer grid."""
    x, y = np.mgrid[:side, :side].reshape(2, -1)
    z = 200 + 90 * np.sin(x / 17) * np.cos(y / 13) + np.random.default_rng(0).normal(0, 1, len(x))
    return np.rint(np.stack([7.3 * x, 7.3 * y, z], axis=1))


APEX = np.array([1500, 1100, -700])


def depth_frame(focal=150.0):
    """Whole millimetres seen from APEX. Evenly spaced disparities make several apexes fit its lattices."""
    v, u = np.mgrid[:100, :130].reshape(2, -1)
    distance = 900 + 3 * v + 2 * u + 700 * (np.hypot(u - 50, v - 45) > 28)
    z = np.rint(90_000 / np.rint(90_000 / distance))
    return np.rint(np.stack([(u - 64.3) * z / focal, (v - 49.6) * z / focal, z], axis=1)) + APEX


def comb(side, seed=0):
    """A pattern that is easy to learn, and like nothing in pretraining."""
    cells = surface(side, seed)
    return np.concatenate(
        [cells * np.uint32(4) + np.uint32(tooth) for tooth in ([0, 1, 3], [3, 0, 2], [2, 3, 1])]
    )


_rng = np.random.default_rng(0)
_TOP = 2**32 - 1
ODD_SHAPES = {
    name: np.array(cells, np.uint32)
    for name, cells in {
        "origin": [[0, 0, 0]],
        "one point": [[5, 70000, 3]],
        "two far apart": [[0, 0, 0], [_TOP, _TOP, _TOP]],
        "line": np.arange(700)[:, None] * [1, 0, 0],
        "diagonal": np.arange(500)[:, None] * [1, 3, 7],
        "plane": np.mgrid[:40, 9:10, :40].reshape(3, -1).T,
        "full cube": np.mgrid[:16, :16, :16].reshape(3, -1).T,
        "duplicates": _rng.integers(0, 6, (900, 3)),
        "noise": _rng.integers(0, 2**12, (800, 3)),
        "wide noise": _rng.integers(0, 2**32, (200, 3)),
        "cluster at the edge": _TOP - _rng.integers(0, 30, (500, 3)),
    }.items()
}


def same_set(a, b):
    return len(a) == len(np.unique(b, axis=0)) and np.array_equal(np.unique(a, axis=0), np.unique(b, axis=0))
