from pathlib import Path

import pytest

from hybridinr_jax import CodecError
from hybridinr_jax.bench import comparison, file_comparison, kinds, markdown, results
from hybridinr_jax.bench.curves import tb_rate
from hybridinr_jax.bench.machine import Cost, Cpu, hardware
from hybridinr_jax.bench.measurement import GPCC, Measurement

ROOT = Path(__file__).parents[2]


def run(day, busy, **codecs):
    """Made-up results on loot: bytes, then seconds to encode and to decode."""
    rows = {}
    for codec, (size, encode, decode) in codecs.items():
        name, cpu = (GPCC, Cpu.ONE) if codec == "gpcc" else (codec, Cpu.ALL)
        costs = encode and Cost(encode, 0, 3 * 10**9), Cost(decode, 0, 10**8)
        rows[codec] = Measurement("loot", "", 10, 8000, ".ply", 1, name, cpu, size, *costs, decode / 20)
    return results.Run(day, hardware(), busy, rows)


def test_sizes_and_times_are_ratios_to_the_anchor():
    tables = comparison.tables([run("1", False, gpcc=(1000, 4, 2), default=(800, 2, 1.5))])
    assert "| loot | 8,000 | 1.000 | 0.800 |" in tables["sizes"]
    assert "| decode, all cores | 0.75 |\n| encode, all cores | 0.50 |" in tables["times"]
    assert "| loot | 0.38 |" in tables["further"]


def test_a_busy_run_gives_sizes_and_memory_but_no_time():
    tables = comparison.tables([run("1", True, gpcc=(1000, 9, 9), max=(700, 77, 77))])
    assert "0.700" in tables["sizes"] and not tables["times"]
    assert "| max | 700 | 3,000 | 100 |" in tables["costs"]


def files_run(day, name, codecs, input_bytes=20_000):
    """Made-up results on a set of sweeps: bytes, then CPU seconds to encode and to decode."""
    rows = {}
    for codec, (size, *seconds) in codecs.items():
        source, costs = (name, "", 2, 8000, ".bin", input_bytes), (Cost(99, cpu) for cpu in seconds)
        rows[f"{name}, {codec}"] = Measurement(
            *source, codec, Cpu.ONE, size, *costs, None, kind="LiDAR sweeps"
        )
    return results.Run(day, hardware(), False, rows)


def test_the_headline_is_a_mean_over_a_kind_with_times_from_within_a_run():
    runs = [
        files_run("1", "a", {"zstd -3": (1000, 1, 1), "fast": (100, 3, 2)}),
        files_run("2", "a", {"zstd -3": (1000, 5, 5), "max": (50, 500, 50)}),
        files_run("3", "b", {"zstd -3": (1000, 1, 1), "fast": (400, 3, 8)}),
    ]
    tables = file_comparison.tables(runs)
    assert "| LiDAR sweeps | zstd -3 | 0.20 | 4.0 / – | 3.0 / – |" in tables["headline"]
    assert "| a | zstd -3 | 2,500 | 2.0 | 10 |" in tables["file-times"]


@pytest.mark.parametrize(("input_bytes", "labels"), [(20_000, ["a, default"]), (9000, [])])
def test_a_stream_that_is_larger_than_it_should_be_is_a_fault(input_bytes, labels):
    sizes = {"xz -9": 500, "default": 501, "default --any-order": 522, "default --geometry-only": 521}
    runs = [files_run("1", "a", {codec: (size, 1, 1) for codec, size in sizes.items()}, input_bytes)]
    assert list(file_comparison.faults(runs)) == ["a, default --any-order", *labels]


def test_times_are_compared_only_within_a_run():
    tables = comparison.tables([run("1", False, gpcc=(1000, 4, 2)), run("2", False, fast=(800, 1, 1))])
    assert "0.800" in tables["sizes"] and not tables["times"]


def test_runs_add_up_and_a_failure_withdraws_an_earlier_result(tmp_path):
    def fail():
        raise CodecError("it broke")

    path = tmp_path / "numbers.json"
    first, second, third = (results.Journal(path, int, False, print) for _ in range(3))
    first.measure("a", int, 1)
    second.measure("a", fail)
    first.measure("b", int, 2)
    runs = results.load(path, int)
    assert [row for _, row in results.newest(runs)] == [2]
    assert results.open_failures(runs) == {"a": "it broke"}
    third.measure("a", int, 3)
    assert not results.open_failures(results.load(path, int))


@pytest.mark.parametrize(
    ("curve", "rate"),
    [
        ([(0, 1.8), (9, 1.8)], -0.1),
        ([(2, 2.0), (4, 3.0)], 0.125),  # only from 2 to 3 counts
        ([(0.5, 3.0)], 0.5),
        ([(5, 1.0), (6, 1.0)], None),
    ],
)
def test_tb_rate_is_the_mean_gap_over_the_shared_times(curve, rate):
    assert tb_rate(curve, [(1, 2.0), (3, 2.0)]) == pytest.approx(rate)


def test_only_marked_tables_change():
    page = "Before\n<!-- table: a -->\nold\n<!-- end -->\nBetween\n<!-- table: b -->\n<!-- end -->\n"
    filled = markdown.fill(page, {"a": "new", "b": ""})
    assert filled == page.replace("old", "\nnew\n").replace("b -->", "b -->\n\nNot measured yet.\n")
    for broken in page.replace("<!-- end -->", "", 1), page.replace(": a", ": c"):
        with pytest.raises(CodecError):
            markdown.fill(broken, {"a": "new", "b": ""})


def test_the_docs_show_the_committed_results():
    tables = kinds.all_tables(ROOT / "docs/results")
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        text = page.read_text()
        assert markdown.fill(text, tables) == text, f"run `bin/bench tables -o docs/results {page}`"
