"""Whatever goes wrong, nothing is lost and nothing looks finished."""

import errno
import os
import signal
import threading
from pathlib import Path

import pytest
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.jobs import outputs, selection, tiles

FAST = "--preset=fast"


def stop_at(fraction, action):
    def progress(done):
        if done >= fraction:
            action()

    return progress


def interrupt():
    raise KeyboardInterrupt


def test_only_force_replaces_a_file_and_never_an_input_or_a_folder(command):
    samples.sequence(Path("frames"), 2)
    Path("frames.hpc").write_text("earlier")
    Path("link").symlink_to("frames/0.ply")
    before = samples.contents(".")
    assert "--force" in command("encode", "frames", FAST).error
    for output, cause in [("frames/1.ply", "is an input"), ("link", "is an input"), (".", "is a folder")]:
        assert cause in command("encode", "frames", FAST, "--force", "-o", output).error
    assert samples.contents(".") == before
    assert command("encode", "frames", FAST, "--force").status == 0


def test_decoding_into_a_folder_finds_conflicts_first_and_keeps_the_rest(command, subject):
    Path("a.hpc").write_bytes(subject.data)
    for name in ("a/day2/2.ply", "a/mine.ply"):
        samples.write(Path(name), samples.terrain(2))
    before = samples.contents("a")
    assert "a/day2/2.ply already exists" in command("decode", "a.hpc").error
    assert samples.contents("a") == before
    assert command("decode", "a.hpc", "--force").status == 0
    assert samples.contents("a") == {**subject.expected, "mine.ply": before["mine.ply"]}


def test_nothing_is_written_through_a_link_in_the_output(command, subject):
    Path("a.hpc").write_bytes(subject.data)
    for folder in ("a", "elsewhere"):
        Path(folder).mkdir()
    Path("a/day1").symlink_to("../elsewhere")
    assert "is a link" in command("decode", "a.hpc", "--force").error
    assert not samples.listing("elsewhere")


def test_two_commands_do_not_share_an_output(tmp_path):
    with outputs.workspace(tmp_path / "a.hpc"), pytest.raises(hpc.CodecError, match="another command"):
        hpc.save(samples.terrain(4), tmp_path / "a.hpc", preset="fast")


def test_a_mount_that_sets_the_owner_is_no_obstacle(tmp_path, monkeypatch):
    def owned(function):
        def status(*arguments, **options):
            found = function(*arguments, **options)
            return os.stat_result((*found[:4], 4321, *found[5:]))

        return status

    outputs.workspace_path(tmp_path / "a.hpc").mkdir()  # as a killed run leaves it
    with monkeypatch.context() as patch:
        patch.setattr(os, "fstat", owned(os.fstat))
        with pytest.raises(hpc.CodecError, match="not yours"):
            hpc.save(samples.terrain(4), tmp_path / "a.hpc", preset="fast")
        patch.setattr(Path, "lstat", owned(Path.lstat))
        hpc.save(samples.terrain(4), tmp_path / "a.hpc", preset="fast")
    assert samples.listing(tmp_path) == ["a.hpc"]


@pytest.mark.parametrize("system", ["NFS", "Windows"])
def test_a_file_system_that_deletes_no_open_file_is_left_clean(tmp_path, monkeypatch, system):
    unlink, calls = Path.unlink, []

    def keep_once(path):
        calls.append(path)
        if len(calls) > 1:
            return unlink(path)
        if system == "Windows":
            raise PermissionError
        threading.Timer(0.01, unlink, [path.rename(path.with_name(".nfs0001"))]).start()

    monkeypatch.setattr(Path, "unlink", keep_once)
    with outputs.workspace(tmp_path / "a.hpc"):
        pass
    assert calls and not samples.listing(tmp_path)


def test_names_that_windows_forbids_are_escaped_there(tmp_path, monkeypatch):
    escapes = {
        "12:30:00.txt": "12%3A30%3A00.txt",
        "..\\up": "..%5Cup",
        "aux/Con.tar.gz": "%61ux/%43on.tar.gz",
        "dot./space ": "dot%2E/space%20",
        "caf\udce9": "caf%E9",
        "console/café 5%.com1": "console/café 5%.com1",
    }
    with hpc.Writer(tmp_path / "a.hpc", preset="fast") as writer:
        for name, escaped in escapes.items():
            writer.add_file(name, escaped.encode())
    monkeypatch.setattr(selection, "platform", "win32")
    hpc.decode(tmp_path / "a.hpc")
    found = {name: content for name, content in samples.contents(tmp_path / "a").items() if content}
    assert found == {escaped: escaped.encode() for escaped in escapes.values()}


def test_a_full_disk_leaves_earlier_outputs(command, monkeypatch):
    samples.sequence(Path("frames"), 2)
    command("encode", "frames", FAST)
    before = samples.contents(".")

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    for arguments in (["encode", "frames", FAST, "--geometry-only"], ["decode", "frames.hpc"]):
        assert "free some space" in command(*arguments, "--force").error
    assert {name: c for name, c in samples.contents(".").items() if ".partial" not in name} == before


@pytest.mark.parametrize("change", ["edit", "add", "remove"])
def test_an_input_that_changes_is_an_error(tmp_path, change):
    frames = samples.sequence(tmp_path / "frames", 3)
    action = {
        "edit": lambda: samples.write(frames / "0.ply", samples.terrain(24, 1)),
        "add": (frames / "new.txt").touch,
        "remove": lambda: (frames / "0.ply").unlink(missing_ok=True),
    }[change]
    with pytest.raises(hpc.CodecError, match="changed while it was being read"):
        hpc.encode(frames, preset="fast", verify=False, progress=stop_at(0.5, action))
    assert samples.listing(tmp_path) == ["frames"]


def test_an_encoder_fault_is_caught_before_the_file_appears(tmp_path, monkeypatch):
    encode = tiles.encode
    monkeypatch.setattr(tiles, "encode", lambda *arguments: encode(*arguments)[:-9])
    with pytest.raises(hpc.CodecError, match="the new stream"):
        hpc.save(samples.terrain(24), tmp_path / "a.hpc", preset="fast")
    assert not samples.listing(tmp_path)


def test_an_interrupted_decode_leaves_nothing(tmp_path, subject):
    with pytest.raises(KeyboardInterrupt):
        hpc.decode(subject.data, tmp_path / "back", progress=stop_at(0.5, interrupt))
    assert not samples.listing(tmp_path)


@pytest.mark.parametrize(
    ("change", "resumed"),
    [("nothing", 3), ("an input", 2), ("a note", 2), ("the config", 0), ("the model", 0)],
)
def test_an_encode_resumes_only_from_what_is_unchanged(tmp_path, change, resumed):
    frames = samples.sequence(tmp_path / "frames", 6)
    options = {"config": samples.small_gopcs(1), "verify": False}
    with pytest.raises(KeyboardInterrupt):
        hpc.encode(frames, progress=stop_at(0.65, interrupt), **options)
    assert not (tmp_path / "frames.hpc").exists()
    match change:
        case "an input":
            samples.write(frames / "1.ply", samples.terrain(24, 5))
        case "a note":
            note = next(tmp_path.glob(".*/journal/*"))
            note.write_bytes(note.read_bytes()[:-1])
        case "the config":
            options["config"].seed += 1
        case "the model":
            options["models"] = [samples.unshipped_model()]
    assert hpc.encode(frames, **options).resumed == resumed
    assert samples.listing(tmp_path) == ["frames", "frames.hpc"]
    hpc.encode(frames, tmp_path / "fresh.hpc", **options)
    assert (tmp_path / "frames.hpc").read_bytes() == (tmp_path / "fresh.hpc").read_bytes()


def test_a_killed_encode_resumes(tmp_path):
    frames = samples.sequence(tmp_path / "frames", 6)
    script = """
import os, hybridinr_jax, stream.samples
kill = lambda done: done > 0.7 and os.kill(os.getpid(), 9)
hybridinr_jax.encode("frames", config=stream.samples.small_gopcs(1), progress=kill)
"""
    assert samples.run(script, tmp_path) == -signal.SIGKILL
    assert samples.listing(tmp_path) == [".frames.hpc.partial", "frames"]
    assert hpc.encode(frames, config=samples.small_gopcs(1)).resumed >= 4


def test_a_link_becomes_a_file_where_none_can_be_made(tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    folder = samples.survey(tmp_path / "scans")
    hpc.encode(folder, tmp_path / "scans.hpc", preset="fast", time_budget=0)
    monkeypatch.setattr(os, "symlink", refuse)
    hpc.decode(tmp_path / "scans.hpc", tmp_path / "back")
    expected = {name: bytes(c) if isinstance(c, Path) else c for name, c in samples.contents(folder).items()}
    assert samples.contents(tmp_path / "back") == expected
    assert [message.partition(":")[0] for message in caplog.messages] == ["latest"]
