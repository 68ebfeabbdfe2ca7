import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import plyfile
import pytest
from stream import samples

from hybridinr_jax.commands import demo
from hybridinr_jax.format import records

FAST = "--preset=fast"


def test_a_folder_comes_back_whole(command):
    survey = samples.survey(Path("survey"))
    (survey / "calib.txt").chmod(0o700)
    (survey / os.fsdecode(b"caf\xe9 \x1b[2J.prj")).write_bytes(b"")
    (survey / "log").write_bytes(np.random.default_rng(0).bytes(1 << 16) + bytes(records.CHUNK_BYTES))
    summary = command("encode", "survey/", FAST).out
    assert summary.startswith("survey.hpc: 3 frames, 3 other files, 1 link") and summary.count("\n") == 1
    assert command("decode", "survey.hpc", "-o", "back", "-q") == (0, "", "")
    assert samples.contents("back") == samples.contents(survey)
    for name in [".", *samples.contents(survey)]:
        old, new = (survey / name).lstat(), Path("back", name).lstat()
        assert (new.st_mtime_ns, new.st_mode) == (old.st_mtime_ns, old.st_mode)
    assert Path("survey.hpc").stat().st_mode & 0o077 == 0
    assert "\x1b" not in command("info", "survey.hpc").out
    assert samples.listing() == ["back", "survey", "survey.hpc"]


def test_one_file_comes_back_under_its_name_or_in_another_format(command):
    path = samples.write(Path("scan.ply"), scan := samples.scan(300))
    original = path.read_bytes()
    command("encode", path, FAST)
    path.unlink()
    assert command("decode", "scan.ply.hpc").out.startswith("scan.ply: 1 frame, 300 points")
    assert path.read_bytes() == original
    assert "--drop=" in command("decode", "scan.ply.hpc", "--format=bin").error
    assert command("decode", "scan.ply.hpc", "-o", "scan.csv").status == 0
    assert np.array_equal(np.loadtxt("scan.csv", delimiter=",", skiprows=1)[:, :3], scan.positions)
    assert samples.listing() == ["scan.csv", "scan.ply", "scan.ply.hpc"]


def test_inputs_of_one_name_stay_apart(command):
    paths = [samples.write(Path("in", day, "scan.ply"), samples.terrain(9, len(day))) for day in ("a", "bb")]
    assert "--output" in command("encode", *paths, FAST).error
    command("encode", *paths, FAST, "-o", "both.hpc")
    command("decode", "both.hpc")
    assert samples.contents("both") == samples.contents("in")


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("--frames=1:", ["day1/10.ply", "day2/2.ply"]),
        ("--frames=-1", ["day2/2.ply"]),
        ("--frames=:1", ["day1/2.ply"]),
        ("--only=2.ply", ["day1/2.ply", "day2/2.ply"]),
        ("--only=day1/", ["day1/10.ply", "day1/2.ply"]),
        ("--only=*.txt", ["calib.txt"]),
    ],
)
def test_frames_and_names_select(command, subject, choice, names):
    Path("a.hpc").write_bytes(subject.data)
    assert command("decode", "a.hpc", choice).status == 0
    found = {name: content for name, content in samples.contents("a").items() if content is not None}
    assert found == {name: subject.expected[name] for name in names}


def test_geometry_only_says_what_it_leaves_out(command):
    samples.survey(Path("survey"))
    summary = command("encode", "survey", FAST, "--geometry-only").out
    assert all(word in summary for word in ("intensity", "1 duplicate point", "skipped calib.txt"))
    assert "intensity" in command("info", "survey.hpc").out
    assert command("verify", "survey.hpc", "survey").status == 0
    command("decode", "survey.hpc", "-o", "back")
    assert plyfile.PlyData.read("back/day2/2.ply")["vertex"].data.dtype.names == ("x", "y", "z")


def test_info_accounts_for_every_byte(command, subject):
    Path("a.hpc").write_bytes(subject.data)
    info = json.loads(command("info", "a.hpc", "--json").out)
    assert sum(info["parts"].values()) == info["bytes"] == len(subject.data)
    assert (info["frames"], info["points"]) == (3, 16**2 + 20**2 + 60)
    assert all(info["parts"][part] for part in ("geometry", "header", "attributes", "stored", "container"))


def test_a_file_that_would_grow_is_stored_as_bytes(command):
    Path("tiny.xyz").write_text("1.5 2 3\n")
    assert "1 stored as bytes" in command("encode", "tiny.xyz", FAST).out
    assert Path("tiny.xyz.hpc").stat().st_size <= 8 + 200
    command("decode", "tiny.xyz.hpc", "-o", "back.xyz")
    assert Path("back.xyz").read_text() == "1.5 2 3\n"


def test_verify_names_what_differs_or_is_missing(command):
    frames = samples.sequence(Path("frames"), 3)
    command("encode", frames, FAST)
    assert "matches the inputs" in command("verify", "frames.hpc", frames).out
    (frames / "0.ply").rename(frames / "3.ply")
    with (frames / "1.ply").open("ab") as file:
        file.write(b"\0")
    error = command("verify", "frames.hpc", frames).error
    assert (
        "differ from the inputs: 1.ply; missing from the stream: 3.ply; missing from the inputs: 0.ply"
        in error
    )


@pytest.mark.parametrize("name", ["encode", "decode", "verify", "info"])
@pytest.mark.parametrize("content", [None, b"", b"ply\nformat binary_l", b"\x89PNG\r\n\x1a\n" * 9], ids=repr)
def test_bad_input_gets_one_line_and_leaves_nothing(command, name, content):
    path = Path("a.ply" if name == "encode" else "a.hpc")
    if content is not None:
        path.write_bytes(content)
    assert path.name in command(name, path, *[FAST] * (name == "encode")).error
    assert samples.listing() == [path.name] * (content is not None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "give a command"),
        ("encode", "encode takes INPUT"),
        ("encode 0.ply --preset=best", "best"),
        ("encode 0.ply --threads=0", "--threads"),
        ("encode 0.ply --backend=gpu", "no backend"),
        ("encode 0.ply --frames=1", "not an option of encode"),
        ("encode 0.ply --preset=fast --step=-1", "step"),
        ("encode 0.ply --preset=fast -o nowhere/a.hpc", "does not exist"),
        ("encode 0.ply --preset=fast -o new/", "names a folder"),
        ("encode 0.ply --config=configs/ppn.py", "not one for encoding"),
        ("encode 0.ply --config.overfit.stpes=1", "no setting 'overfit.stpes'"),
        ("encode 0.ply --preset=fast --config.models=best", "no shipped model is named 'best'"),
        ("decode a.hpc --config.gopc=1", "not an option of decode"),
        ("encode - -o b.hpc", "from a pipe"),
        ("encode 0.ply --append", "name the stream"),
        ("encode 0.ply --append --force -o a.hpc", "only one of them"),
        ("encode 0.ply --preset=fast --model=nowhere", "no model"),
        ("decode a.hpc --frames=1-2", "not a slice"),
        ("decode a.hpc --frames=7:9", "none of its 3 frames"),
        ("decode a.hpc --box=1,2,3", "six numbers"),
        ("decode a.hpc --format=obj", "not a point cloud format"),
        ("decode a.hpc --verbosity=1", "verbosity"),
    ],
)
def test_bad_options_get_one_line(command, subject, arguments, cause):
    samples.sequence(Path(), 1)
    Path("a.hpc").write_bytes(subject.data)
    assert cause in command(*arguments.split()).error
    assert samples.listing() == ["0.ply", "a.hpc"]


def test_salvage_lists_the_lost_and_fails(command, subject):
    Path("a.hpc").write_bytes(subject.data.replace(b"day1/10.ply", b"day1/1O.ply", 1))
    assert "frame day1/10.ply is damaged" in command("decode", "a.hpc").error
    status, _, errors = command("decode", "a.hpc", "--salvage")
    assert status == 1 and errors.startswith("lost: frame day1/10.ply\nerror: ")
    assert samples.contents("a") == {n: c for n, c in subject.expected.items() if n != "day1/10.ply"}


def test_help_is_short_and_about_one_command(command):
    assert "Examples" in command("--help").out
    text = command("decode", "-h").out
    assert "--salvage" in text and "--preset" not in text and "absl" not in text and text.count("\n") < 30


def test_report_draws_a_picture(command, subject):
    Path("a.hpc").write_bytes(subject.data)
    assert command("report", "a.hpc").status == 0
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert "--force" in command("report", "a.hpc").error


@pytest.mark.parametrize(
    ("arguments", "unwanted"), [("info a.hpc", {"numpy", "numba"}), ("decode a.hpc", {"jax", "distributed"})]
)
def test_a_command_imports_only_what_it_needs(tmp_path, subject, arguments, unwanted):
    (tmp_path / "a.hpc").write_bytes(subject.data)
    start = [sys.executable, "-X", "importtime", "-m", "hybridinr_jax.commands.codec", *arguments.split()]
    done = subprocess.run(start, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in imported and not imported & unwanted


def test_the_demo_checks_its_sequence(command, monkeypatch, capsys):
    ring = demo.rippling_ring(0)
    monkeypatch.setattr(demo, "rippling_ring", lambda phase: ring[: 1000 + int(100 * phase)])
    demo.FLAGS(["demo", FAST])
    demo.main([])
    printed = capsys.readouterr().out
    assert "bits a point" in printed and "identical" in printed
