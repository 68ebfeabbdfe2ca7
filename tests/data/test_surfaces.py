import numpy as np
import pytest
import trimesh
from scipy import ndimage

from hybridinr_jax.pretraining.data import recipes, scanners, voxels
from hybridinr_jax.pretraining.data.meshes import Mesh, tessellate

RADIUS = 20


def ball(bulge=0.5):
    coarse = trimesh.creation.icosphere(1, RADIUS)
    mesh = Mesh(np.array(coarse.vertices), np.array(coarse.faces))
    vertices, _, faces = tessellate(
        mesh.vertices[mesh.faces], mesh.normals[mesh.faces].astype(float), 3.0, bulge
    )
    return vertices[faces]


def test_tessellation_rounds_facets_off():
    flat, curved = (abs(np.linalg.norm(ball(bulge), axis=-1) - RADIUS).max() for bulge in (0.0, 0.5))
    assert curved < flat / 5


@pytest.mark.parametrize("rule", recipes.RULES)
def test_voxels_lie_on_the_surface(rule):
    cells = voxels.distinct_cells(rule(np.random.default_rng(0), ball()), 1.0)
    assert abs(np.linalg.norm(cells - cells.mean(axis=0), axis=1) - RADIUS).max() < 1.2
    assert 0.6 < len(cells) / (4 * np.pi * RADIUS**2) < 1.55


@pytest.mark.parametrize(
    ("rule", "connectivity", "regions"), [(voxels.thin, 1, 2), (voxels.thin, 3, 1), (voxels.touched, 3, 2)]
)
def test_a_closed_surface_separates_inside_from_outside(rule, connectivity, regions):
    empty = np.ones((50, 50, 50), bool)
    empty[tuple(voxels.distinct_cells(rule(None, ball() + np.array([25.13, 25.37, 25.71])), 1.0).T)] = False
    assert ndimage.label(empty, ndimage.generate_binary_structure(3, connectivity))[1] == regions


def test_a_camera_sees_only_the_near_side():
    image = scanners.depth_image(np.random.default_rng(0), ball(), 1.0)
    points = image[np.isfinite(image[..., 2])]
    assert len(points) > 0.8 * np.pi * RADIUS**2
    assert abs(np.linalg.norm(points, axis=1) - RADIUS).mean() < 1.5
    assert points[:, 2].mean() < -RADIUS / 2
