"""Streams in pipes and in file objects."""

import io
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.jobs import tiles

FAST = {"preset": "fast", "time_budget": 0}


class Pipe(io.RawIOBase):
    """It cannot seek, and moves a few bytes at a time."""

    def __init__(self, data=b"", terminal=False):
        self.data, self.terminal = bytearray(data), terminal

    def isatty(self):
        return self.terminal

    def write(self, data):
        self.data += data[:100]
        return min(len(data), 100)

    def read(self, size):
        piece, self.data = self.data[: min(size, 100)], self.data[min(size, 100) :]
        return bytes(piece)


def test_a_pipe_gets_the_bytes_that_a_file_would(tmp_path, subject):
    hpc.encode(samples.survey(tmp_path / "in"), pipe := Pipe(), config=samples.small_gopcs(2))
    assert pipe.data == subject.data
    hpc.decode(pipe, tmp_path / "back")
    assert samples.contents(tmp_path / "back") == subject.expected


def test_a_model_that_was_sent_long_ago_still_checks_later_frames():
    with hpc.Writer(pipe := Pipe(), models=[samples.unshipped_model()], **FAST) as writer:
        for side in 5, 6:
            writer.add(samples.terrain(side))
            writer.flush()
            assert hpc.verify(bytes(pipe.data)).frames == side - 4


def test_a_record_that_fails_its_check_is_never_sent(monkeypatch):
    encode, pipe = tiles.encode, Pipe()
    monkeypatch.setattr(tiles, "encode", lambda *arguments: encode(*arguments)[:-9])
    with pytest.raises(hpc.CodecError, match="the new stream"):
        hpc.save(samples.terrain(24), pipe, **FAST)
    assert not pipe.data


def test_terminals_and_text_files_are_refused(subject):
    for call, cause in [
        (lambda: hpc.save(samples.terrain(4), Pipe(terminal=True), **FAST), "terminal"),
        (lambda: hpc.decode(subject.data, Pipe(terminal=True), only="calib.txt"), "terminal"),
        (lambda: hpc.info(Pipe(terminal=True)), "terminal"),
        (lambda: hpc.save(samples.terrain(4), io.StringIO(), **FAST), "mode wb"),
        (lambda: hpc.info(io.StringIO()), "mode rb"),
        (lambda: hpc.Writer(Pipe(), append=True, **FAST), "only a file"),
        (lambda: hpc.decode(subject.data, Pipe()), "one file"),
        (lambda: hpc.decode(subject.data, Pipe(), only="day1"), "one file"),
    ]:
        with pytest.raises(hpc.CodecError, match=cause):
            call()


def test_an_fsspec_file_is_read_only_where_needed_and_left_open():
    clouds = [samples.terrain(40, number) for number in range(20)]
    with fsspec.open("memory://pipes/a.hpc", "wb") as file:
        size = hpc.save(clouds, file, config=samples.small_gopcs(4)).bytes
    store, sizes = fsspec.filesystem("memory"), []

    class Remote(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            sizes.append(end - start)
            return store.cat_file(self.path, start, end)

    with Remote(store, "/pipes/a.hpc", cache_type="none") as file:
        with hpc.open(file) as frames:
            assert np.array_equal(frames[13].positions, clouds[13])
        assert not file.closed and sum(sizes) < size / 6


def test_the_commands_work_in_a_pipeline(tmp_path):
    path = samples.write(tmp_path / "a.ply", samples.terrain(20))
    command = f"{sys.executable} -m hybridinr_jax.commands.codec"
    line = f"{command} encode a.ply --preset=fast -o - | {command} decode - -o - -q"
    done = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, check=True)
    assert done.stdout == Path(path).read_bytes() and b"-: 1 frame" in done.stderr
    assert samples.listing(tmp_path) == ["a.ply"]
