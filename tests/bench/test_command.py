import csv
import json
import os
from pathlib import Path

import laspy
import numpy as np
import pytest
from plyfile import PlyData

from hybridinr_jax import api
from hybridinr_jax.bench import benchmark, kinds, machine, results, streams
from hybridinr_jax.bench.machine import Cost, Cpu, time_command
from hybridinr_jax.bench.sets import hills, write_ply
from hybridinr_jax.configs import presets
from hybridinr_jax.fitting.gopc import Refiner
from hybridinr_jax.jobs import coding
from hybridinr_jax.kernels.program import as_floats
from hybridinr_jax.pretraining import runs
from hybridinr_jax.signals import enhancement
from hybridinr_jax.signals.model import Model, named


def rows(kind):
    return [row for _, row in results.newest(kinds.load(Path("results"), kind))]


def stream_bytes(preset="fast"):
    frames = sorted(Path("data/hills").iterdir())
    return api.encode(frames, "own.hpc", preset=preset, geometry_only=True, force=True).bytes


def test_geometry_is_set_beside_the_anchors_and_fills_a_page(command, tmc3, monkeypatch):
    monkeypatch.setattr(benchmark, "warm_encoder", lambda *_: None)
    ran = command(f"--data=data --presets=fast --cpus=one --tmc3={tmc3}")
    assert ran.status == 0 and "decode, one core" in ran.out and "Draco" in ran.out
    gpcc, _, ours = rows("geometry")
    assert ours.bytes == stream_bytes() and gpcc.bytes == gpcc.input_bytes
    assert ours.encode.peak_bytes > 10**7 and ours.further_frame_seconds
    assert Path("results/geometry.png").exists()

    Path("page.md").write_text("<!-- table: sizes -->\n<!-- end -->\n")
    assert command("tables page.md").status == 0
    assert (
        f"| hills | 1,800 | {gpcc.bpp:.3f} | {ours.bytes / gpcc.bytes:.3f} |" in Path("page.md").read_text()
    )


def test_coloured_text_is_coded_as_it_is_and_rewritten_only_for_gpcc(command, tmc3, monkeypatch):
    monkeypatch.setattr(machine, "MOST_REPEATS", 2)
    colours = dict.fromkeys(("red", "green", "blue"), np.arange(900).astype(np.uint8))
    binary = write_ply(Path("binary.ply"), hills(900), colours)
    PlyData(PlyData.read(binary).elements, text=True).write("painted.ply")
    ran = command(f"files --data=painted.ply --tmc3={tmc3} --presets=fast,default --switches=geometry-only")
    assert ran.status == 0 and "| coloured voxels | G-PCC |" in ran.out and Path("results/files.png").exists()
    sizes = {m.codec: m.bytes for m in rows("files")}
    ours = ["fast", "fast --geometry-only", "default"]
    assert list(sizes) == ["zstd -3", "xz -9", "pcodec", "LAZ", "G-PCC", *ours]
    assert sizes["G-PCC"] == binary.stat().st_size
    assert sizes["fast"] == api.encode("painted.ply", preset="fast").bytes > sizes["fast --geometry-only"]


def test_a_laz_file_counts_at_its_own_size(command, monkeypatch):
    monkeypatch.setattr(machine, "MOST_REPEATS", 2)
    survey = laspy.create(point_format=0)
    survey.X, survey.Y, survey.Z = hills(900).astype(np.int32).T
    survey.vlrs.append(laspy.VLR("test", 1, record_data=bytes(500)))
    survey.write("tile.laz")
    assert command("files --data=tile.laz --presets=fast --switches=").status == 0
    *_, laz, ours = rows("files")
    assert (laz.codec, laz.bytes) == ("LAZ", Path("tile.laz").stat().st_size)
    assert (ours.codec, ours.kind) == ("fast", "survey tiles") and ours.decode.cpu_seconds > 0


def test_a_wrong_decode_is_a_failure_and_the_run_goes_on(command, tmc3, monkeypatch):
    tmc3.write_text(tmc3.read_text().replace('"$from"', str(Path("data/hills/1.ply").absolute())))
    monkeypatch.setattr(benchmark, "_commands", lambda *_: None)
    ran = command(f"--data=data --tmc3={tmc3}")
    assert ran.status == 1 and "differ from 2.ply" in ran.err
    assert [m.codec for m in rows("geometry")] == ["Draco"]
    assert "differ from 2.ply" in command("tables").out


def test_a_command_is_confined_and_measured_apart_from_its_parent():
    assert time_command(["sh", "-c", "test $(nproc) = 1"], Cpu.ONE).peak_bytes < 30e6


def test_curves_count_an_embedded_model_apart(command):
    model = named(name := presets.get_config("fast").models[0])
    Path("mine").mkdir()
    Model("mine", model.architecture, model.program).save(Path("mine"))
    assert command(f"curves --data=data --steps=0 --model={name} --model=mine").status == 0
    shipped, own = rows("curves")
    assert shipped.model_bytes == 0 < own.model_bytes and 0 < own.bytes - shipped.bytes < 40
    assert command("tb-rate").status == 0
    assert rows("tb-rate")[0].tb_rate == pytest.approx(own.bytes / shipped.bytes - 1)


def test_your_model_stands_beside_the_shipped_one_in_tables_and_csv(command, tmc3, monkeypatch):
    def encode(frames, stream, *flags, cpu):  # in this process, which is quicker
        preset, *models = (flag.partition("=")[2] for flag in flags)
        api.encode(frames.frames, stream, preset=preset, models=models, geometry_only=True)

    monkeypatch.setattr(benchmark, "encode_set", encode)
    monkeypatch.setattr(benchmark, "decode_set", lambda *_: Cost(1, 1))
    model = named(presets.get_config("fast").models[0])
    Path("mine").mkdir()
    size = Model("mine", model.architecture, model.program).save(Path("mine")).stat().st_size
    ran = command(f"--data=data --presets=fast --model=mine --cpus=all --busy --tmc3={tmc3}")
    assert ran.status == 0 and "embedded model, bytes" in ran.out and f"| {size:,} |" in ran.out
    lines = {
        line["codec"]: line for line in csv.DictReader(Path("results/geometry.csv").read_text().splitlines())
    }
    shipped, own = lines["fast"], lines["fast with mine"]
    assert (shipped["model_bytes"], own["model_bytes"]) == ("0", str(size))
    assert 0 < int(own["bytes"]) - int(shipped["bytes"]) < 40 and float(lines["G-PCC"]["encode.seconds"]) > 0


def test_a_busy_curve_is_timed_on_one_core_and_named_after_its_settings(command):
    cores = os.sched_getaffinity(0)
    assert command("curves --data=data --steps=0 --busy --config.tail.price=0.5").status == 0
    ((run, point),) = results.newest(kinds.load(Path("results"), "curves"))
    assert (run.hardware.cores, point.variant) == (1, "default tail.price=0.5")
    assert os.sched_getaffinity(0) == cores


def test_a_run_without_an_exported_model_gets_an_estimate(command):
    model = named(presets.get_config("fast").models[0])
    Path("run").mkdir()
    Path("run", runs.CONFIG).write_text(json.dumps({"architecture": model.architecture}))
    runs.save_floats(Path("run"), as_floats(model.program.tensors))
    ran = command("curves --data=data --steps=0 --model=run")
    assert ran.status == 0 and "default with run (estimate)" in ran.out
    real = api.info(api.compress([hills(900, 1), hills(900, 2)], models=[model], geometry_only=True))
    assert rows("curves")[0].bytes == pytest.approx(real.parts.geometry, rel=0.2)


def test_an_ablation_without_overfitting_is_one_point(command):
    assert command("ablations --data=data --steps=0,16 --ablations=prior_only --presets=default").status == 0
    points = [(point.variant, point.steps) for point in rows("ablations")]
    assert points == [("default", 0), ("default", 16), ("default, prior_only", 0)]


def test_the_parts_add_up_to_the_stream(command):
    assert command("parts --data=data --presets=fast").status == 0
    (parts,) = rows("parts")
    assert parts.decode["prior"] > 0 and set(parts.encode) - set(parts.decode) == {"enhancement"}
    assert sum(parts.bits.values()) == pytest.approx(8 * stream_bytes())
    assert sum(parts.bits_by_scale) / 8 == pytest.approx(api.info("own.hpc").parts.geometry, abs=12)


def test_the_histogram_shows_the_coded_integers_and_their_fit(command, monkeypatch):
    assert "no enhancement" in command("histogram --data=data").err
    model, rng = named(presets.get_config("default").models[0]), np.random.default_rng(0)
    integers = {name: rng.laplace(0, 0.6, t.shape).round().astype(int) for name, t in model.refined.items()}
    data = enhancement.encode({name: enhancement.Change.of(512, own) for name, own in integers.items()})
    monkeypatch.setattr(coding, "fit", lambda gopcs, *_: [Refiner(model, data, (0,) * len(gopcs[0]))])
    assert command("histogram --data=data").status == 0
    (result,) = rows("histogram")
    zero = result.values.index(0)
    assert result.mean_step == 2 and result.counts[zero] == sum((q == 0).sum() for q in integers.values())
    assert result.expected[zero - 1 : zero + 2] == pytest.approx(result.counts[zero - 1 : zero + 2], rel=0.1)


def test_sorted_voxels_are_set_beside_their_geometry(command):
    ran = command("limits --checks=sorted --points=100000")
    assert ran.status == 0 and ran.out.count("× the bytes") == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "--data"),
        ("--data=absent", "absent"),
        ("--data=data --sets=loot", "choose among hills"),
        ("--data=data --presets=best", "choose among fast"),
        ("--data=data --tmc3=absent", "not a program"),
        ("--data=data --step=0", "above 0"),
        ("curves --data=data --steps=many", "whole numbers"),
        ("curves --data=data --model=absent", "no model"),
        ("--data=data --model=colour", "use `files`"),
        ("ablations --data=data --ablations=no_smc_no_ppn", "paper-no-ppn"),
        ("ablations --data=data --no-ppn=paper", "has a PPN"),
        ("limits --data=data", "not an option"),
        ("tb-rate", "run `curves`"),
        ("tables", "results"),
        ("draw", "give one command"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(command, line, cause):
    ran = command(line)
    assert ran.status and ran.err.count("\n") == 1 and cause in ran.err
    assert not Path("results").exists()


def test_a_file_that_holds_something_else_is_not_replaced(command):
    Path("geometry.json").write_text('{"mine": 1}')
    assert "does not hold results" in command("--data=data -o .").err
    assert Path("geometry.json").read_text() == '{"mine": 1}'


def test_streams_are_timed_at_two_sizes(command, monkeypatch):
    monkeypatch.setattr(streams, "TRIES", 1)
    monkeypatch.setattr(streams, "sweep", lambda seed: np.full((9, 4), seed, np.float32))
    monkeypatch.setattr(streams, "hills", lambda points, seed: hills(400, seed, spacing=12))
    monkeypatch.setattr(streams, "time_module", lambda *_: time_command(["true"]))
    ran = command("streams --length=1")
    assert ran.status == 0 and "| 1 | 10 |" in ran.out
    assert all(figure.small > 0 and figure.large > 0 for figure in rows("streams")[0])
