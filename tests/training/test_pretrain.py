"""Pretraining through its command, with the example of docs/research.md."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from clouds import same_set, surface

import hybridinr_jax as hpc
from hybridinr_jax.configs import presets
from hybridinr_jax.errors import CodecError
from hybridinr_jax.models.export import NotExportable
from hybridinr_jax.pretraining import pretrain, runs
from hybridinr_jax.pretraining.estimate import estimate
from hybridinr_jax.signals import model
from hybridinr_jax.signals.occupancy import octree

PAGE = (Path(__file__).parents[2] / "docs" / "research.md").read_text()
FAMILY, CONFIG = re.findall(r"(?s)```python\n(.*?)```", PAGE)
COMMANDS = {"hybridinr": "codec", "hybridinr-train": "train", "hybridinr-bench": "bench"}


def command(line, **environment):
    program, *arguments = shlex.split(line)
    module = f"hybridinr_jax.commands.{COMMANDS[program]}"
    return subprocess.run(
        [sys.executable, "-m", module, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


class Surfaces:
    """A corpus that is quick to draw from."""

    def cloud(self, kind, seed, validation):
        return surface(70, seed)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    Path("gated.py").write_text(FAMILY)
    Path("small.py").write_text(CONFIG)
    return tmp_path


def test_the_example(folder):
    for name, mesh in {
        "a/b/ball.obj": trimesh.creation.icosphere(),
        "pill.off": trimesh.creation.capsule(),
    }.items():
        Path("meshes", name).parent.mkdir(parents=True, exist_ok=True)
        mesh.export(f"meshes/{name}")
    Path("meshes/notes.txt").write_text("not a mesh")
    Path("frames").mkdir()
    np.save("frames/0.npy", surface(50))

    train, *rest = re.search(r"(?s)```sh\n(.*?)```", PAGE)[1].splitlines()
    ran = [command(train, JAX_NUM_CPU_DEVICES="2"), *map(command, rest)]
    assert [(own.returncode, "error" in own.stderr) for own in ran] == [(0, False)] * 3, ran
    assert "1 files skipped" in ran[0].stderr and "round 2 of 2" in ran[0].stderr
    assert list(Path("runs/gated/tensorboard").iterdir())
    assert "gated" in json.dumps(json.loads(Path("results/curves.json").read_text()))

    trained, prior = model.load("runs/gated").program.tensors, model.named("dense-prior").program.tensors
    assert all(
        np.array_equal(tensor, prior[name]) for name, tensor in trained.items() if name.startswith("ppn/")
    )
    shutil.rmtree("runs")
    Path("gated.py").unlink()
    assert hpc.info("frames.hpc").parts.model > 0
    assert same_set(hpc.decompress("frames.hpc")[0].positions, surface(50))


def test_a_run_resumes_where_it_stopped_and_refuses_another_config(folder):
    config = presets.from_file("small.py")
    config.optimiser = "adam"
    rounds = pretrain.pretrain(config, Surfaces())
    first = next(rounds)
    rounds.close()
    resumed = list(pretrain.pretrain(config, Surfaces()))
    assert [result.number for result in resumed] == [2]
    assert resumed[0].validation < first.validation < 8
    assert resumed[0].validation == pytest.approx(resumed[0].unrounded, rel=0.05)

    config.output = "whole"
    assert list(pretrain.pretrain(config, Surfaces())) == [first, *resumed]
    config.rate /= 2
    with pytest.raises(CodecError, match="another rate"):
        next(pretrain.pretrain(config, Surfaces()))


def test_a_run_may_start_from_a_model_of_its_architecture():
    config = presets.from_file("configs/dar.py:dense")
    config.prior, config.start = "dense-prior", "dense"
    assert pretrain.exported(config, pretrain.starting_network(config)).hash == model.named("dense").hash
    config.start = "dense-max"
    with pytest.raises(CodecError, match="dense-max: its DAR is not the one"):
        pretrain.starting_network(config)


def test_a_block_that_cannot_be_exported_is_named_and_still_gives_estimates(folder):
    Path("smooth.py").write_text("import jax\n" + re.sub(r"ops.mul\(.*\)", "jax.nn.gelu(features)", FAMILY))
    config = presets.from_file("small.py")
    config.architecture.family, config.optimiser, config.rounds = "smooth", "adam", 1
    with pytest.raises(NotExportable, match="GatedMLP"):
        pretrain.exported(config, pretrain.starting_network(config))
    (result,) = pretrain.pretrain(config, Surfaces())
    tile = octree.build(surface(70, 0))
    assert not Path("runs/gated/model.hpm").exists()
    bits = estimate([tile], presets.get_config("default"), runs.folder_of(config))
    assert bits / tile.nodes == pytest.approx(result.unrounded, rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "--config="),
        ("--config=nothing.py", "no such config"),
        ("--config=configs/ppn.py:huge", "no architecture named 'huge'"),
        ("--config=configs/presets.py", "not a config for pretraining"),
        ("--config=configs/ppn.py --config.colour=red", "no setting 'colour'"),
        ("--config=configs/ppn.py --config.rounds=many", "takes a value like 16"),
    ],
)
def test_a_mistake_gets_one_line(folder, arguments, cause):
    ran = command(f"hybridinr-train {arguments}")
    assert (ran.returncode, len(ran.stderr.splitlines())) == (1, 1) and cause in ran.stderr
