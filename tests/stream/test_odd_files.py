"""A guess costs bytes and never data, and one odd file never stops a folder."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_files import las, npy
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import evidence
from hybridinr_jax.jobs import grouping

QUICK = {"preset": "fast", "time_budget": 0}
FAST = "--preset=fast", "--time-budget=0"
RNG = np.random.default_rng(0)
XYZ = RNG.uniform(-9, 9, (300, 3)).round(3)
SURVEY = "".join(f"{100 + 2 * n},{x},{y},{z},TOPO\n" for n, (x, y, z) in enumerate(XYZ)).encode()
SCAN = b"300\n" + "".join(f"{x} {y} {z} -9 1 2 3\n" for x, y, z in XYZ).encode()
ODD = {"cut.las": las()[:-9], "survey.csv": SURVEY, "to_cam.txt": b"1 0.01 0\n0 1 0.02\n0 0 1\n"}


def folder(contents, name="in"):
    for path, data in contents.items():
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        Path(name, path).write_bytes(data)
    return name


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("switch", [(), ("--geometry-only",), ("--step=0.05",), ("--any-order",)])
def test_odd_files_are_kept_whole_and_listed(command, switch):
    folder(ODD | {"scan.pts": SCAN, "labels.bin": bytes(RNG.integers(0, 32, 3200, np.uint8))})
    info = json.loads(command("encode", "in", *FAST, *switch, "--json").out)
    remarks = {entry["name"]: entry["remark"] for entry in info["entries"] if entry["name"] in ODD}
    assert all(map(remarks.get, ODD)) and (info["frames"], info["points"]) == (1, 300)
    assert "cut short" in remarks["cut.las"] and "--columns=survey.csv=id,x,y,z" in remarks["survey.csv"]
    assert info["skipped"] == ["labels.bin"] * (switch == ("--geometry-only",))
    assert "cut.las is stored as bytes: its header claims" in command("info", "in.hpc").out
    assert command("verify", "in.hpc", "in").status == command("decode", "in.hpc", "-o", "back").status == 0
    assert samples.contents("back").items() >= ODD.items()


def test_asking_for_points_that_are_in_doubt_names_the_option(command):
    summary = command("encode", folder({"survey.csv": SURVEY, "scan.pts": SCAN}), *FAST).out
    assert "survey.csv is stored as bytes: column 1 counts the rows" in summary
    for choice in "--box=0,0,0,9,9,9", "--format=npy":
        assert "--columns=survey.csv=" in command("decode", "in.hpc", choice, "-o", choice[2:5]).out
    assert "--columns=survey.csv=" in command("decode", "in.hpc", "--only=*.csv", "-o", "a.ply").error
    with hpc.open("in.hpc") as frames:
        with pytest.raises(CodecError, match="--columns"):
            frames["survey.csv"]
        with pytest.warns(UserWarning, match="survey.csv.*--columns"):
            assert len(list(frames)) == 1


def test_a_file_by_itself(command):
    folder(ODD, ".")
    assert "cut short" in command("encode", "cut.las", *FAST).error
    assert "--columns=id,x,y,z" in command("encode", "survey.csv", *FAST, "--geometry-only").error
    assert "--columns=id,x,y,z" in command("encode", "survey.csv", *FAST).out
    Path("survey.csv").unlink()
    assert command("decode", "survey.csv.hpc").status == 0 and Path("survey.csv").read_bytes() == SURVEY
    assert "--columns" in command("decode", "survey.csv.hpc", "-o", "survey.ply").error
    with pytest.raises(CodecError, match="--columns"):
        hpc.decompress("survey.csv.hpc")


@pytest.mark.parametrize(
    "columns", [["survey.csv=id,x,y,z,code"], ["id,x,y,z,code"], ["in/*.csv=id,x,y,z", "5"]]
)
def test_columns_for_one_file_leave_the_others_alone(command, columns):
    folder({"survey.csv": SURVEY, "scan.pts": SCAN})
    assert command("encode", "in", *FAST, "--any-order", *(f"--columns={c}" for c in columns)).status == 0
    found = [np.sort(cloud.positions, axis=0) for cloud in hpc.decompress("in.hpc")]
    assert_array_equal(found, [np.sort(XYZ, axis=0)] * 2)


@pytest.mark.parametrize(("columns", "cause"), [("a.csv=x,y,z", "matches no input"), ("a,b", "x, y and z")])
def test_wrong_columns_stop_the_job(columns, cause):
    with pytest.raises(CodecError, match=cause):
        hpc.encode(folder({"survey.csv": SURVEY}), columns=columns, **QUICK)


def test_a_stream_records_how_each_file_was_read(monkeypatch):
    five = np.c_[XYZ, RNG.random(300), np.arange(300) % 32].astype("<f4")
    hpc.encode(folder({"0.bin": five.tobytes(), "1.bin": five[:4].tobytes()}), **QUICK)
    assert [entry.stored_as_bytes for entry in hpc.info("in.hpc").entries] == [False, True]
    monkeypatch.delattr(evidence, "weigh")
    assert_array_equal(hpc.decompress("in.hpc")[1].positions, five[:4, :3])


@pytest.mark.parametrize(
    "partner",
    [
        {"color.npy": npy(RNG.random((300, 3)))},
        {"segment.npy": npy(np.arange(300))},
        {"labels/coord.label": np.arange(300, dtype="u4").tobytes()},
        {"lidarseg/8f3a_lidarseg.bin": bytes(RNG.integers(0, 32, 300, np.uint8))},
        {"coord.labels": b"7\n" * 300},
        {"faces.npy": npy(RNG.integers(0, 300, (50, 3)))},
    ],
    ids=lambda partner: next(iter(partner)),
)
def test_arrays_that_go_together_keep_their_rows_together(partner):
    info = hpc.encode(folder({"coord.npy": npy(XYZ)} | partner), any_order=True, step=0.5, **QUICK)
    assert any(f"because {next(iter(partner))}" in entry.remark for entry in info.entries)
    hpc.decode("in.hpc", "back")
    assert_array_equal(np.load("back/coord.npy"), np.rint(XYZ * 2) / 2)
    assert samples.contents("back").items() >= partner.items()


def test_frames_of_one_size_may_be_reordered():
    titled = b"x y z i r g b" + SCAN[3:]
    contents = {"0.npy": npy(XYZ), "1.npy": npy(-XYZ), "a.csv": titled, "images/7.png": bytes(2400)}
    info = hpc.encode(folder(contents), any_order=True, **QUICK)
    assert [entry.name for entry in info.entries if entry.remark] == ["a.csv"]


def test_the_final_check_notices_a_missing_input(monkeypatch):
    gather = grouping.gather
    monkeypatch.setattr(grouping, "gather", lambda inputs, *rest: gather(list(inputs)[1:], *rest))
    with pytest.raises(CodecError, match=r"missing from the stream: a\.pts"):
        hpc.encode(folder({"a.pts": SCAN, "b.pts": SCAN}), **QUICK)
    assert samples.listing() == ["in"]


def test_named_files_beside_each_other():
    folder({"times.csv": b"x,y,z\n1,2,3\n", "scan.pts": SCAN, "notes.txt": b"Rain\n"}, ".")
    info = hpc.encode(["times.csv", "scan.pts", "notes.txt"], "a.hpc", **QUICK)
    assert [entry.points for entry in info.entries] == [None, 300, 1]


def test_each_scan_keeps_its_rows():
    rows = [f"{x} {y} {z} {n}".encode() for n, (x, y, z) in enumerate(XYZ)]
    hpc.encode(
        folder({"a.pts": b"\n".join([b"200", *rows[:200], b"100", *rows[200:]])}), any_order=True, **QUICK
    )
    hpc.decode("in.hpc", "box", box=((0, -9, -9), (9, 9, 9)))
    lines, inside = Path("box/a.pts").read_bytes().splitlines(), XYZ[:, 0] >= 0
    for scan in range(200), range(200, 300):
        count = int(lines.pop(0))
        assert sorted(lines.pop(0) for _ in range(count)) == sorted(rows[n] for n in scan if inside[n])
    assert not lines


def test_a_step_on_text_and_what_the_summary_counts(command):
    folder({f"{n}.csv": b"x,y,z,532 nm\n1.3,2,3,7\n1.2,2,3,8\n#4,5,6,9\n" for n in range(2)})
    summary = command("encode", "in", *FAST, "--geometry-only", "--step=0.25").out
    assert "discarded 532 nm, comments, 2 duplicate points" in summary
    assert "0.csv: 1 row read as comments" in summary
    assert command("verify", "in.hpc", "in").status == command("decode", "in.hpc", "-o", "back").status == 0
    assert Path("back/0.csv").read_bytes() == b"x,y,z\n1.25,2,3\n"


def test_verify_checks_one_file_against_its_entry(command):
    command("encode", samples.survey(Path("survey")), *FAST)
    assert command("verify", "survey.hpc", "survey/day2/2.ply", "survey/calib.txt").status == 0
    folder({name: Path("survey/day1", name).read_bytes() for name in ("2.ply", "10.ply")}, ".")
    assert command("verify", "survey.hpc", "10.ply").status == 0
    assert "could be day1/2.ply, day2/2.ply" in command("verify", "survey.hpc", "2.ply").error
    Path("2.ply").replace("10.ply")
    assert command("verify", "survey.hpc", "10.ply").error.endswith("differ from the inputs: day1/10.ply\n")
    Path("10.ply").rename("11.ply")
    assert command("verify", "survey.hpc", "11.ply").error.endswith("missing from the stream: 11.ply\n")


@pytest.mark.parametrize("options", [{}, {"any_order": True}, {"geometry_only": True}, {"step": 0.01}])
def test_a_saved_stream_verifies_against_its_decoded_files(options):
    hpc.save([samples.scan(60), XYZ, np.c_[XYZ, XYZ]], "a.hpc", **options, **QUICK)
    hpc.verify("a.hpc", hpc.decode("a.hpc").output)
    samples.write(Path("a/000001.ply"), XYZ + 1)
    with pytest.raises(CodecError, match=r"differ from the inputs: 000001\.ply$"):
        hpc.verify("a.hpc", "a")


@pytest.mark.parametrize("suffix", [".npy", ".laz"])
def test_a_saved_array_verifies_against_its_file_in_any_format(suffix):
    hpc.save(XYZ, "a.hpc", **QUICK)
    hpc.verify("a.hpc", hpc.decode("a.hpc", "a" + suffix).output)
