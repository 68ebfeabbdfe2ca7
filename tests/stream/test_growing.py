"""Recording and appending: at any moment the file is a whole stream, which holds all that was flushed."""

import errno
import io
import os
import signal
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from reference import container as plain
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.format.reader import Reader, reading
from hybridinr_jax.jobs import outputs, tiles

FAST = {"preset": "fast", "time_budget": 0}
FLAGS = "--preset=fast", "--time-budget=0"
FORMAT_1 = Path(__file__).parents[1] / "golden" / "folder.hpc"


def names(stream):
    return [entry.name for entry in hpc.info(stream).entries]


class Disk(io.BytesIO):
    """A file that keeps each state that a kill could leave it in, and that can fail at any one step."""

    def __init__(self, data, fail_at=None, for_good=False):
        super().__init__(data)
        self.states, self.steps, self.fail_at, self.for_good = [], 0, fail_at, for_good

    def _step(self):
        self.steps += 1
        if self.steps == self.fail_at or (self.for_good and self.steps > self.fail_at):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def write(self, data):
        # A write within the first sector is whole or not at all. Any other may stop after any byte.
        size = len(data) if self.tell() == 0 else min(len(data), 1 if self.fail_at is None else 60)
        self._step()
        super().write(data[:size])
        self.states.append(self.getvalue())
        return size

    def truncate(self, size=None):
        self._step()
        super().truncate(size)
        self.states.append(self.getvalue())


def record(file, flushed=lambda: None):
    with hpc.Writer(file, append=True, **FAST) as writer:
        for number in 1, 2:
            writer.add(samples.terrain(4, number))
            writer.add_file(f"poses/{number}.txt", b"%d 0 0" % number)
            writer.flush()
            flushed()


@pytest.fixture(scope="module")
def start():
    return hpc.compress(samples.terrain(4), **FAST)


def test_a_kill_after_any_byte_leaves_all_that_was_flushed(start):
    disk, flushes = Disk(start), []
    record(disk, lambda: flushes.append(len(disk.states) - 1))
    stages = [{"000000.ply"}, {"000000.ply", "000001.ply", "poses/1.txt"}]
    stages.append(stages[1] | {"000002.ply", "poses/2.txt"})
    assert len(disk.states) > 400
    for moment, state in enumerate(disk.states):
        assert set(names(state)) == stages[sum(moment >= flush for flush in flushes)]
    for state in disk.states[::37]:
        hpc.verify(state)
        with hpc.Writer(file := io.BytesIO(state), append=True, **FAST) as writer:
            writer.add_file("later", b"")
        assert names(file) == [*names(state), "later"] and not hpc.verify(file).unflushed_bytes


@pytest.mark.parametrize("for_good", [False, True])
def test_a_failure_at_any_step_leaves_all_that_was_flushed(start, for_good):
    record(whole := Disk(start, fail_at=10**9))
    for step in range(1, whole.steps):  # The last step only tidies the header.
        disk, flushes = Disk(start, step, for_good), []
        with pytest.raises(hpc.CodecError, match="free some space"):
            record(disk, lambda flushes=flushes: flushes.append(1))
        assert all(len(names(state)) >= 1 for state in disk.states)
        assert len(hpc.verify(disk.getvalue()).entries) == 1 + 2 * len(flushes)


def test_data_reaches_the_disk_before_the_header_points_at_it(tmp_path, monkeypatch):
    path, synced = tmp_path / "a.hpc", []
    with hpc.Writer(path, **FAST) as writer:
        monkeypatch.setattr(outputs, "sync", lambda _: synced.append(path.read_bytes()))
        writer.add_file("a", b"1")
        writer.flush()
        before, after = synced
    assert (names(before), names(after), before[14:]) == ([], ["a"], after[14:])


def test_a_killed_recording_opens_and_goes_on(tmp_path):
    script = """
import os, time, hybridinr_jax, stream.samples
writer = hybridinr_jax.Writer("a.hpc", preset="fast", time_budget=0)
writer.add(stream.samples.terrain(9))
writer.flush()
size = os.path.getsize("a.hpc")
writer.add_file("unflushed", b"kept by a salvage")
while os.path.getsize("a.hpc") < size + 40:
    time.sleep(0.01)
os.kill(os.getpid(), 9)
"""
    assert samples.run(script, tmp_path) == -signal.SIGKILL
    path = tmp_path / "a.hpc"
    assert names(path) == ["000000.ply"] and hpc.verify(path).unflushed_bytes
    hpc.decode(path, tmp_path / "back", salvage=True)
    assert samples.listing(tmp_path / "back") == ["000000.ply", "unflushed"]
    with hpc.Writer(path, append=True, **FAST) as writer:
        writer.add(samples.terrain(7))
    assert [len(cloud) for cloud in hpc.decompress(path)] == [81, 49]
    assert samples.listing(tmp_path) == ["a.hpc", "back"]


def test_a_stream_that_has_grown_is_refused_if_cut_or_changed(start):
    record(file := io.BytesIO(start))
    data = file.getvalue()
    assert [entry.name.decode() for entry in plain.read(data).entries] == names(data)
    for at in range(len(data)):
        for wrong in data[:at], data[:at] + bytes([data[at] ^ 2]) + data[at + 1 :]:
            with pytest.raises(hpc.CodecError):
                hpc.verify(wrong, threads=1)
    with pytest.raises(hpc.CodecError, match="does not end where"):
        hpc.info(data + start)


def test_many_flushes_keep_the_stream_small_and_quick_to_open(start):
    with hpc.Writer(file := io.BytesIO(start), append=True, **FAST) as writer:
        for number in range(300):
            writer.add_file(str(number), b"")
            writer.flush()
    with reading(file) as reader:
        assert len(reader.entries) == 301 and len(reader.chain) <= 9 and reader.size < 300 * 200
    assert len(plain.read(file.getvalue()).entries) == 301


def test_an_append_neither_reads_nor_changes_earlier_entries(command, monkeypatch):
    samples.survey(Path("first"))
    samples.write(Path("second/day2/3.ply"), samples.scan(70))
    command("encode", "first", *FLAGS, "-o", "a.hpc")
    before, offsets, read = Path("a.hpc").read_bytes(), [], Reader.read
    with reading(before) as reader:
        entries = range(14, reader.entries[-1].end)
    with monkeypatch.context() as patch:
        patch.setattr(Reader, "read", lambda self, at, n: offsets.append(at) or read(self, at, n))
        assert "added 1 frame" in command("encode", "second", *FLAGS, "--append", "-o", "a.hpc").out
    assert offsets and not set(offsets) & set(entries)
    assert Path("a.hpc").read_bytes()[14 : len(before)] == before[14:]
    command("decode", "a.hpc")
    assert samples.contents("a") == samples.contents("first") | samples.contents("second")


def test_an_append_starts_a_stream_or_turns_one_file_into_a_folder(command):
    samples.sequence(Path("in"), 2)
    Path("in/calib.txt").write_text("P0: 1 0 0")
    for name in "0.ply", "1.ply", "calib.txt":
        assert command("encode", f"in/{name}", *FLAGS, "--append", "-o", "a.hpc").status == 0
    assert command("verify", "a.hpc", "in").status == 0


def test_what_appends_discard_adds_up(tmp_path):
    for _ in range(2):
        with hpc.Writer(tmp_path / "a.hpc", append=True, geometry_only=True, **FAST) as writer:
            writer.add(samples.scan(30))
    assert "2 duplicate points" in hpc.info(tmp_path / "a.hpc").discarded


@pytest.mark.parametrize("old", [False, True], ids=["format 2", "format 1"])
def test_a_refused_append_changes_nothing(command, subject, old):
    Path("a.hpc").write_bytes(before := FORMAT_1.read_bytes() if old else subject.data)
    taken = next(entry.name for entry in hpc.info(before).entries if entry.kind == "frame")
    for name in f"same/{taken}", f"below/{taken}/0.ply", "new/new.ply":
        samples.write(Path(name), samples.terrain(5))
    for arguments, cause in [
        ("same", f"already holds {taken}"),
        ("below", f"already holds {taken}"),
        ("new --step=0.5", "made with no switch, and not with --step=0.5"),
        ("new a.hpc", "is an input"),
    ]:
        assert cause in command("encode", *arguments.split(), *FLAGS, "--append", "-o", "a.hpc").error
    assert Path("a.hpc").read_bytes() == before and not list(Path().glob(".*"))


def test_a_failed_append_is_undone(tmp_path, subject, monkeypatch):
    (path := tmp_path / "a.hpc").write_bytes(subject.data)
    encode = tiles.encode
    monkeypatch.setattr(tiles, "encode", lambda *arguments: encode(*arguments)[:-9])
    with pytest.raises(hpc.CodecError, match="the new stream"):
        hpc.encode(samples.write(tmp_path / "b.ply", samples.terrain(24)), path, append=True, **FAST)
    assert path.read_bytes() == subject.data


def test_the_first_append_migrates_format_1(tmp_path):
    (path := tmp_path / "a.hpc").write_bytes(FORMAT_1.read_bytes())
    path.chmod(0o640)
    (tmp_path / "link.hpc").symlink_to("a.hpc")
    hpc.decode(path, tmp_path / "before")
    with hpc.Writer(tmp_path / "link.hpc", append=True, **FAST) as writer:
        writer.add_file("new", b"1")
    hpc.decode(path, tmp_path / "after")
    assert samples.contents(tmp_path / "after") == samples.contents(tmp_path / "before") | {"new": b"1"}
    assert (path.read_bytes()[4], path.stat().st_mode & 0o777) == (2, 0o640)


def test_two_writers_cannot_mix_but_a_reader_may_look(tmp_path):
    path = tmp_path / "a.hpc"
    with hpc.Writer(path, **FAST) as writer:
        os.link(path, tmp_path / "b.hpc")
        for name, how in ("a.hpc", "append"), ("a.hpc", "force"), ("b.hpc", "append"):
            with pytest.raises(hpc.CodecError, match="another command"):
                hpc.Writer(tmp_path / name, **{how: True}, **FAST)
        counts, done = [], threading.Event()

        def look():
            while not done.is_set():
                counts.append(len(names(path)))
            counts.append(len(names(path)))

        (reader := threading.Thread(target=look)).start()
        for number in range(20):
            writer.add_file(str(number), b"")
            writer.flush()
    done.set()
    reader.join()
    assert counts == sorted(counts) and counts[-1] == 20


def test_what_a_writer_refuses_costs_nothing_else(tmp_path):
    cloud = samples.terrain(5)
    with pytest.raises(KeyboardInterrupt), hpc.Writer(tmp_path / "a.hpc", **FAST) as writer:
        writer.add(cloud, "scans/1")
        for points, name, cause in [
            (cloud, "scans/1", "already holds"),
            (cloud, "scans", "already holds"),
            (cloud, "scans/1/2", "inside the link or file"),
            (cloud, "../up", "unsafe"),
            (cloud[:, :2], None, "shape"),
            (samples.scan(5), "a.bin", "end its name in .npy"),
        ]:
            with pytest.raises(hpc.CodecError, match=cause):
                writer.add(points, name)
        with pytest.raises(hpc.CodecError, match="give bytes"):
            writer.add_file("text", "text")
        writer.add(cloud, "1718000000.25")
        raise KeyboardInterrupt
    assert hpc.decode(tmp_path / "a.hpc").frames == writer.info.frames == 2
    with pytest.raises(hpc.CodecError, match="closed"):
        writer.add(cloud)


def test_a_writer_keeps_its_own_copy_and_lets_go_of_the_callers(tmp_path):
    with hpc.Writer(tmp_path / "a.hpc", **FAST) as writer:
        buffer = np.empty((50, 4), np.float32)
        for number in range(3):
            buffer[:] = np.arange(200).reshape(50, 4) + number
            writer.add(buffer, f"velodyne/{number}.bin")
        last, held = buffer.tobytes(), weakref.ref(buffer)
        del buffer
        assert held() is None
    assert [cloud.to_array()[0, 0] for cloud in hpc.decompress(tmp_path / "a.hpc")] == [0, 1, 2]
    hpc.decode(tmp_path / "a.hpc")
    assert (tmp_path / "a/velodyne/2.bin").read_bytes() == last


def test_a_writer_that_is_never_closed_still_flushes(tmp_path):
    script = """
import hybridinr_jax, stream.samples
hybridinr_jax.Writer("dropped.hpc", preset="fast").add(stream.samples.terrain(9))
writer = hybridinr_jax.Writer("kept.hpc", preset="fast")
writer.add(stream.samples.terrain(9))
"""
    assert samples.run(script, tmp_path) == 0
    assert samples.listing(tmp_path) == ["dropped.hpc", "kept.hpc"]
    assert all(hpc.verify(path).points == 81 for path in tmp_path.iterdir())


def test_real_kills_and_a_real_limit_on_the_files_size(tmp_path):
    script = """
import os, resource, signal, hybridinr_jax as hpc
from pathlib import Path
from stream import samples
from hybridinr_jax.jobs import outputs

def append():
    hpc.encode("new", "a.hpc", append=True, preset="fast", time_budget=0, threads=1)

def kill_at_sync(count):
    left = iter(range(count))
    outputs.sync = lambda _: next(left, None) is None and os.kill(os.getpid(), signal.SIGKILL)

def limit_size(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

samples.sequence(Path("new", "more"), 3)
for start in Path(FORMAT_1).read_bytes(), hpc.compress([samples.terrain(9)], preset="fast"):
    Path("a.hpc").write_bytes(start)
    old = hpc.verify(start).entries
    append()
    new, size = hpc.verify("a.hpc").entries, os.path.getsize("a.hpc")
    faults = [(kill_at_sync, n) for n in range(6)]
    faults += [(limit_size, n) for n in range(size - 1, 300, -size // 9)]
    for fault, argument in faults:
        Path("a.hpc").write_bytes(start)
        if not os.fork():
            try:
                fault(argument), append()
            finally:
                os._exit(0)
        os.wait()
        found = hpc.verify("a.hpc").entries
        assert found == old or (found == new and fault is kill_at_sync)
        if found == old:
            append()
        assert hpc.verify("a.hpc").entries == new
"""
    assert samples.run(f"FORMAT_1 = {str(FORMAT_1)!r}" + script, tmp_path) == 0
