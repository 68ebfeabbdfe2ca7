import numpy as np
import pytest
import trimesh

from hybridinr_jax.errors import CodecError
from hybridinr_jax.pretraining.data import Corpus, corpus, voxels


def children_per_node(points):
    return len(voxels.distinct_cells(points, 1.0)) / len(voxels.distinct_cells(points, 2.0))


def save_sheet(path, points, height):
    xy = np.random.default_rng(0).integers(0, 3000, (points, 2))
    trimesh.PointCloud(np.column_stack([xy, xy[:, 0] * height // 3000])).export(path)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "nested/deep").mkdir(parents=True)
    ball = trimesh.creation.icosphere(2)
    for name in ["ball.obj", "nested/ball.OFF", "nested/deep/ball.glb", "nested/deep/ball.ply"]:
        ball.export(folder / name)
    save_sheet(folder / "ground__field.ply", 30_000, 100)
    save_sheet(folder / "camera__ramp.ply", 30_000, 3000)
    (folder / "cut.ply").write_bytes((folder / "nested/deep/ball.ply").read_bytes()[:400])
    (folder / "empty.obj").touch()
    (folder / "flat.obj").write_text("v 0 0 0\nv 1 1 1\nv 2 2 2\nf 1 2 3\n")
    (folder / "notes.txt").write_text("not a mesh")
    return Corpus(folder)


def test_finds_every_format_and_lists_what_it_skips(mixed):
    assert sorted(mesh.path.suffix for mesh in mixed.training.meshes) == [".OFF", ".glb", ".obj", ".ply"]
    assert {scan.group: scan.terrain for scan in mixed.training.scans} == {"ground": True, "camera": False}
    assert sorted(path.name for path in mixed.skipped) == ["cut.ply", "empty.obj", "flat.obj", "notes.txt"]
    assert "4 files skipped" in str(mixed)


def test_refuses_a_folder_without_data(tmp_path):
    with pytest.raises(CodecError, match="no readable"):
        Corpus(tmp_path)
    with pytest.raises(CodecError, match="not a folder"):
        Corpus(tmp_path / "missing")


def test_validation_takes_whole_families(tmp_path):
    names = [f"dancer_{frame:03}" for frame in range(14)]
    names += [f"{letter * 3}_{view}" for letter in "abcdefghijklmnopqr" for view in range(2)]
    for name in names:
        trimesh.creation.box().export(tmp_path / f"{name}.off")
    found = Corpus(tmp_path)
    held, kept = ({s.path.stem[:3] for s in side.meshes} for side in (found.validation, found.training))
    assert len(found.validation.meshes) == 4
    assert not held & kept and "dan" in kept


@pytest.mark.parametrize("kind", corpus.MIXES)
def test_a_seed_decides_the_cloud(kind):
    cloud = Corpus(None).cloud(kind, 1)
    assert cloud.dtype == np.uint32 and cloud.shape[1] == 3
    assert corpus.MIN_POINTS <= len(np.unique(cloud, axis=0)) == len(cloud)
    assert np.array_equal(cloud, Corpus(None).cloud(kind, 1))
    assert not np.array_equal(cloud, Corpus(None).cloud(kind, 2))
    assert not np.array_equal(cloud, Corpus(None).cloud(kind, 1, validation=True))


@pytest.mark.parametrize(("kind", "recipe"), [(k, r) for k, mix in corpus.MIXES.items() for r in mix])
def test_each_recipe_is_as_dense_as_its_kind(mixed, kind, recipe):
    clouds = [recipe(np.random.default_rng(seed), mixed.training) for seed in range(3)]
    assert all(np.isfinite(cloud).all() for cloud in clouds)
    assert (min(map(children_per_node, clouds)) > 1.8) == (kind == "dense")


def test_a_large_cloud_is_cropped_to_a_region(monkeypatch):
    whole = Corpus(None).cloud("dense", 3)
    monkeypatch.setattr(corpus, "MAX_POINTS", 8000)
    part = Corpus(None).cloud("dense", 3)
    assert 4000 <= len(part) < 9000 < len(whole)
    assert children_per_node(part.astype(float)) > 2.5
