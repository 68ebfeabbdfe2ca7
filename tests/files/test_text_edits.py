"""No row of a text file is lost unnoticed, and a switch or a selection changes only what was asked."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_files import independent, reread, written

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import lines, text_reading
from hybridinr_jax.packing import discarding
from hybridinr_jax.packing.rows import take
from hybridinr_jax.packing.types import Mode

PLY = "ply\nformat ascii 1.0\nelement vertex 2\n{}end_header\n"
PLY = PLY.format("".join(f"property float {name}\n" for name in ("x", "y", "z", "nx")))
PCD = "FIELDS x y z nx\nWIDTH 2\nHEIGHT 1\nDATA ascii\n"
SCANS = b"2\r\n1 2 3 -9\r\n4 5 6 -8\r\n0\r\n\r\n3\r\n7 8 9 -7\r\n1 1 1 -6\r\n2 2 2 -5"


@pytest.mark.parametrize("marks", [(1,), (1, 4), (0, 1, 5)])
def test_ditto_marks_swallow_no_rows(marks):
    labels = ['"' if row in marks else "kerb" for row in range(6)]
    cloud = reread(("x,y,z,d\n" + "".join(f"{n},2,3,{d}\n" for n, d in enumerate(labels))).encode(), ".csv")
    assert cloud.attributes["d"].tolist() == labels


@pytest.mark.parametrize("titles", ["name,x,y,z\n", ""])
@pytest.mark.parametrize("names", [["#1", "A2", "#b"], ["#1", "#2", "#3"]])
def test_names_may_start_with_a_hash(titles, names):
    text = titles + "".join(f"{name},1.5,2,3\n#made,5,ways\n# a note\n" for name in names)
    assert next(iter(reread(text.encode(), ".csv").attributes.values())).tolist() == names


def test_rows_that_are_read_as_comments_or_totals_are_counted():
    data = b"# made in 2024\nname,x,y,z\na,1,2,3\n# b,4,5,6\n#7,4,5,6\n// c,1,1,1\nTotal,5,7,9\n"
    reading = files.settle(data, ".csv", files.ReadOptions())
    assert (len(files.read(data, ".csv", reading)), text_reading.passed_over(data, reading)) == (2, 3)


@pytest.mark.parametrize(("suffix", "header"), [(".ply", PLY), (".pcd", PCD), (".csv", "x y z nx\n")])
def test_microsofts_nan_and_infinity_are_numbers(suffix, header):
    cloud = reread(f"{header}1 -1.#INF00 3 -1.#IND\n4 5 1.#QNAN0 0.5\n".encode(), suffix)
    assert_array_equal(cloud.positions, [[1, -np.inf, 3], [4, 5, np.nan]])
    assert_array_equal(cloud.attributes["nx"], [np.nan, 0.5])


def test_a_word_in_a_text_ply_is_kept():
    assert reread(f"{PLY}1 2 3 NA\n4 5 6 7\n".encode(), ".ply").attributes["nx"].tolist() == ["NA", "7"]


def test_typeset_numbers():
    text = "x;y;z\n1\xa0289,5;4\u202f320\u202f978,25;\u2212170,5\n"
    assert_array_equal(reread(text.encode(), ".csv").positions, [[1289.5, 4320978.25, -170.5]])


def test_columns_of_words_are_printed_once(monkeypatch):
    cloud = files.read(b"1,2,3" + b"".join(b",w%d" % n for n in range(40)) + b"\n", ".csv")
    calls, render = [], lines.render
    monkeypatch.setattr(lines, "render", lambda *arguments: calls.append(1) or render(*arguments))
    assert [column[0] for column in files.plain(cloud).attributes.values()] == [f"w{n}" for n in range(40)]
    assert len(calls) == 1


@pytest.mark.parametrize("step", ["0.25", "0.1", "0.003", "7"])
@pytest.mark.parametrize(("suffix", "header"), [(".ply", PLY), (".pcd", PCD), (".xyz", "")])
@pytest.mark.parametrize(
    "rows",
    [
        "1 22 3 7.10\n4 5 -16 8\n",
        "0.3 12.4 1.1 7.10\n-5.9 100.7 0.0 8\n",
        "0.3 12.4 nan 7.10\n-5.9 4320978.613 0.0 8\n",
        "1.23456791e+02 3.00000012e-01 1.00000000e+00 7.10\n5.5e+00 6.5e+00 7.5e+00 8\n",
    ],
    ids=["whole", "tenths", "nan", "floats"],
)
def test_a_step_writes_its_multiples(step, suffix, header, rows):
    cloud = files.for_step(files.read((header + rows).encode(), suffix), float(step))
    moved = written(discarding.reduce(cloud, Mode(step=float(step)))[0]).decode().removeprefix(header)
    for place, (old, new) in enumerate(zip(rows.split(), moved.split(), strict=True)):
        if place % 4 == 3 or old == "nan":
            assert new == old
        else:
            assert Decimal(new) % Decimal(step) == 0 and abs(Decimal(new) - Decimal(old)) <= Decimal(step) / 2


@pytest.mark.parametrize(
    ("text", "drop", "expected"),
    [
        (
            "x,y,z,t,id,code\n0.50,1,2,1700000000.123456789,9007199254740995,007\n1.5,3,2,1.0e3,,008\n",
            "code",
            "x,y,z,t,id\n0.50,1,2,1700000000.123456789,9007199254740995\n1.5,3,2,1.0e3,\n",
        ),
        (
            '\ufeffSite 4\r\n"Name";"X";"Y";"Z";"Note"\r\n"a;b";1,50;2;3;"oak"\r\nc;4;5;6\r\n',
            "Name,Note",
            '\ufeffSite 4\r\n"X";"Y";"Z"\r\n1,50;2;3\r\n4;5;6\r\n',
        ),
        ("//X Y Z t [s] i\n 1  2  3  4.0  5\n", "t", "//X Y Z i\n 1  2  3  5\n"),
        ("x\ty\tz\te\ta\tb\n1\t2\t3\t\t4\t5\n", "a", "x\ty\tz\te\tb\n1\t2\t3\t\t5\n"),
        (
            "n,a,x,y,z\np,7,1,2,3\nn,a,x,y,z\nq,8,4,5,6\nSum,15,5,7,9\n",
            "a",
            "n,x,y,z\np,1,2,3\nn,x,y,z\nq,4,5,6\nSum,5,7,9\n",
        ),
        ("Site 4\nx,y,z\n1.0,2,3\n# a note\n4,5,6\nEnd\n", "comments", "x,y,z\n1.0,2,3\n4,5,6\n"),
        ("1.0 2 3 4 5", "column4", "1.0 2 3 5"),
        ("x,y,z,a\n", "comments", "x,y,z,a\n"),
    ],
    ids=range(8),
)
def test_dropping_leaves_every_other_character(text, drop, expected):
    assert written(files.read(text.encode(), ".csv"), ".csv", drop.split(",")).decode() == expected


@pytest.mark.parametrize(("suffix", "header"), [(".ply", PLY), (".pcd", PCD)])
def test_text_with_a_header_stays_text_when_a_column_goes(suffix, header):
    found = written(files.read(f"{header}1.50 2 3 0.5\n4 5 6 -1.#IND\n".encode(), suffix), suffix, ["nx"])
    assert (
        found.decode() == header.replace("property float nx\n", "").replace(" nx", "") + "1.50 2 3\n4 5 6\n"
    )


def test_each_scan_keeps_its_rows_under_a_true_count():
    assert reread(SCANS, ".pts").attributes["scan"].tolist() == [0, 0, 2, 2, 2]
    cloud = files.read(SCANS, ".pts")
    assert written(take(cloud, np.array([3, 1, 2, 0]))).split(b"\r\n") == [
        *(b"2", b"4 5 6 -8", b"1 2 3 -9", b"0", b"", b"2", b"1 1 1 -6", b"7 8 9 -7")
    ]
    assert written(take(cloud, np.array([1]))).split() == b"1 4 5 6 -8 0 0".split()
    assert written(cloud, ".pts", ["scan", "intensity"]).split() == b"5 1 2 3 4 5 6 7 8 9 1 1 1 2 2 2".split()
    assert files.extras(cloud) == ["intensity", "scan"]


@pytest.mark.parametrize("data", [SCANS.replace(b"3\r\n7", b"4\r\n7"), b"1" + SCANS[1:], b"3" + SCANS[1:]])
def test_a_false_count_of_a_scan_is_refused(data):
    with pytest.raises(CodecError, match=r"count|claims"):
        files.read(data, ".pts")


def test_a_pts_has_its_usual_columns():
    cloud = files.read(b"2\n1.5 2 3 -1176 221 120 62\n4 5 6 29 0 95 255\n", ".pts")
    fields = independent(written(cloud, ".las"), ".las")[1]
    assert (fields["intensity"].tolist(), fields["red"].tolist()) == ([872, 2077], [221 * 256, 0])
    assert written(cloud, ".pts", ["red"]) == b"2\n1.5 2 3 -1176 0 120 62\n4 5 6 29 0 95 255\n"
    colours = {name: np.array([7 * n], "u1") for n, name in enumerate(["blue", "green", "red"])}
    bare = files.Cloud(np.ones((1, 3)), colours)
    assert written(bare, ".pts") == b"1\n1 1 1 0 14 7 0\n"
    with pytest.raises(CodecError, match="--drop=time"):
        written(replace(bare, attributes={"time": np.ones(1)}), ".pts")
    assert list(reread(b"1\n1 2 3 0.6 0.8 0\n", ".pts").attributes) == ["column4", "column5", "column6"]
