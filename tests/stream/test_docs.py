"""The examples in the docs, run as they stand."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
from msgspec import msgpack
from stream import forge, samples

from hybridinr_jax.configs import presets
from hybridinr_jax.format import records

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (DOCS / page).read_text())


def test_commands(command, monkeypatch):
    fast = presets.load("fast", None)
    monkeypatch.setattr(presets, "load", lambda *_: fast)  # Overfitting is slow, and has tests of its own.
    samples.survey(Path("scans"))
    samples.sequence(Path("frames"), 12, side=10)
    samples.write(Path("site.las"), samples.scan(500))
    for day in "monday", "tuesday":
        samples.write(Path(day, f"{day}.ply"), samples.terrain(9))
    lines = "".join(
        blocks("usage.md", "sh") + blocks("streams.md", "sh") + blocks("reliability.md", "sh")
    ).splitlines()
    assert len(lines) > 10
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        ran = command(*arguments)
        assert (program, ran.status, ran.err) == ("hybridinr", 0, ""), line
    assert samples.contents("restored") == samples.contents("scans")


@pytest.mark.parametrize("page", ["python-api.md", "streams.md"])
def test_python(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testfile(str(DOCS / page), module_relative=False)
    assert attempted > 5 and not failed


@pytest.mark.parametrize("stream", ["folder", "embedded model"])
def test_the_reader_of_the_container(subject, stream):
    data = subject.data if stream == "folder" else forge.embedded(samples.terrain(8))
    exec(*blocks("format.md", "python"), names := {})
    found = list(names["records"](data))
    for (kind, fields, blobs), (record, own_blobs) in zip(found, forge.Parsed.of(data).items, strict=True):
        assert (kind, blobs) == (record.__struct_config__.tag, own_blobs)
        assert fields == msgpack.decode(records.encode(record))[2:]
