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
from clouds import same_set, surface, sweep
from PIL import Image

import hybridinr_jax as hpc
from hybridinr_jax.bench.sets import write_ply
from hybridinr_jax.commands import terminal
from hybridinr_jax.commands import train as train_command
from hybridinr_jax.configs import presets
from hybridinr_jax.errors import CodecError
from hybridinr_jax.fitting.variants import variant
from hybridinr_jax.models.export import NotExportable
from hybridinr_jax.pretraining import pretrain, runs
from hybridinr_jax.pretraining.estimate import estimate
from hybridinr_jax.signals import model
from hybridinr_jax.signals.occupancy import octree
from hybridinr_jax.signals.occupancy.walk import TileCodec

PAGE = (Path(__file__).parents[2] / "docs" / "research.md").read_text()
*_, FAMILY, CONFIG, FEATURE = re.findall(r"(?s)```python\n(.*?)```", PAGE)
RGB = "red", "green", "blue"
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

    def part(self, kind, seed, validation):
        return octree.build(surface(70, seed))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    Path("gated.py").write_text(FAMILY)
    Path("small.py").write_text(CONFIG)
    return tmp_path


@pytest.fixture
def train(monkeypatch, capsys):
    """Run the command in this process. Gives its status, and what it said."""
    monkeypatch.setattr(terminal, "_set_up_process", lambda: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["hybridinr-train", *line.split()])
        train_command.FLAGS.unparse_flags()
        with pytest.raises(SystemExit) as exit:
            train_command.run()
        return exit.value.code, capsys.readouterr().err

    return run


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
    config.rounds = 3
    assert [result.number for result in pretrain.pretrain(config, Surfaces())] == [3]
    config.architecture.dar.head = 12
    with pytest.raises(CodecError, match=r"another architecture.dar.head \(8\)"):
        next(pretrain.pretrain(config, Surfaces()))


def test_the_command_looks_at_the_run_before_the_data(folder, train):
    config = presets.from_file("small.py")
    config.update(data="absent", optimiser="adam")
    next(pretrain.pretrain(config, Surfaces()))
    line = "--config=small.py --config.data=absent --config.optimiser=adam"
    assert train(line)[1].startswith("runs/gated: resuming after round 1 of 2\nerror: absent is not a folder")
    assert "another architecture.dar.trunk" in train(f"{line} --config.architecture.dar.trunk=16,8")[1]
    status, said = train(f"{line} --config.rounds=1")
    assert status == 0 and "nothing left to do" in said


def test_value_networks_learn_from_a_folder_and_then_encode(folder, train):
    Path("data").mkdir()
    cells, rng = surface(80), np.random.default_rng(0)
    colours = {name: (cells.sum(axis=1) + rng.integers(9, size=len(cells))).astype(np.uint8) for name in RGB}
    write_ply(Path("data/painted.ply"), cells, colours)
    np.save("data/scan.npy", np.column_stack([sweep(), rng.binomial(99, 0.3, len(sweep()))]))
    ball, image = (
        trimesh.creation.icosphere(),
        Image.fromarray(rng.integers(256, size=(64, 64, 3), dtype=np.uint8)),
    )
    ball.visual = trimesh.visual.TextureVisuals(uv=ball.vertices[:, :2] / 2 + 0.5, image=image)
    ball.export("data/ball.glb")
    tiny = "rounds=1 clouds_per_round=4 window=1 validation_clouds=1 batches_per_round=32 batch=64"
    words = f"data=data optimiser=adam {tiny} architecture.ppn.trunk=8 architecture.ppn.curves=1".split()
    status, said = train("--config=configs/ppn.py:values " + " ".join(f"--config.{word}" for word in words))
    assert status == 0 and "3 files for training" in said

    config = presets.get_config("default")
    config.columns.hope, config.columns.overfit.min_nodes, config.columns.overfit.max_steps = 1.0, 0, 0
    info = hpc.encode("data/painted.ply", "painted.hpc", models=["runs/values-prior"], config=config)
    assert info.parts.values > 0 and info.parts.model == Path("runs/values-prior/model.hpm").stat().st_size
    shutil.rmtree("runs")
    assert np.array_equal(hpc.decompress("painted.hpc")[0].attributes["red"], colours["red"])


def test_a_base_layer_without_a_ppn_serves_its_ablation():
    config = presets.from_file("configs/dar.py:dense-no-ppn")
    alone = pretrain.exported(config, pretrain.starting_network(config))
    assert config.name == "dense-no-ppn" and all(name.startswith("dar/") for name in alone.program.tensors)
    assert variant(alone, "no_ppn", 0) is alone
    with pytest.raises(CodecError, match="KIND-no-ppn"):
        variant(model.named("dense"), "no_ppn", 0)


def test_a_feature_takes_one_file_and_is_never_left_empty(folder, monkeypatch):
    def define(name, source):
        Path(name).write_text(source)
        monkeypatch.setenv("HYBRIDINR_FEATURES", str(folder / name))

    define("crowd.py", FEATURE)
    config = presets.from_file("small.py")
    config.architecture.dar.context = "siblings", "crowd"
    own, tree = pretrain.exported(config, pretrain.starting_network(config)), octree.build(surface(40))
    stream = hpc.compress(surface(40), models=[own])
    assert same_set(hpc.decompress(stream)[0].positions, surface(40))

    codec = TileCodec(own, backend="cpu")
    payload = codec.encode(tree)
    define("other.py", FEATURE.replace("// 4", "// 8"))
    assert codec.encode(tree) != payload
    for name, change, cause in ("a.py", ("return ", ""), "not filled"), ("b.py", ("// 4", "* 99"), "range"):
        define(name, FEATURE.replace(*change))
        with pytest.raises(CodecError, match=cause):
            codec.encode(tree)
    monkeypatch.delenv("HYBRIDINR_FEATURES")
    with pytest.raises(CodecError, match="nothing fills"):
        codec.encode(tree)
    with pytest.raises(CodecError, match=r"unknown context 'crowd'.*HYBRIDINR_FEATURES"):
        model.Model.from_bytes(own.to_bytes())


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
        ("--config=configs/ppn.py --config.architecture.dar.head=32", "no setting 'architecture.dar.head'"),
        ("--config=configs/ppn.py --config.architecture.ppn.trunk=wide", "like (64, 48)"),
        ("--config=configs/ppn.py --config.architecture.ppn.context=colour", "unknown context 'colour'"),
        ("--config=configs/ppn.py:values --config.architecture.ppn.context=place", "unknown context 'place'"),
        ("--config=configs/ppn.py:paper-no-ppn", "has no PPN"),
    ],
)
def test_a_mistake_gets_one_line(folder, train, arguments, cause):
    status, said = train(arguments)
    assert (status, len(said.splitlines())) == (1, 1) and cause in said
