import os
import subprocess
import sys
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import zstandard
from msgspec.structs import force_setattr
from msgspec.structs import replace as changed
from stream import damage, forge, samples

import hybridinr_jax as hpc
from hybridinr_jax import files
from hybridinr_jax.format import container, records
from hybridinr_jax.format.reader import reading

FAST = {"preset": "fast"}


@pytest.mark.parametrize("kind", damage.KINDS)
def test_damage_is_refused_and_salvage_is_never_wrong(subject, kind):
    rng, recovered = np.random.default_rng(0), 0
    for _ in range(12):
        data = subject.damaged(kind, rng)
        assert subject.is_refused(data)
        right, wrong, unreported = subject.salvage(data)
        assert not wrong and not unreported
        recovered += right
    assert recovered > 12 * len(subject.expected) / 3


def test_every_byte_of_a_stream_is_checked():
    data = hpc.compress(samples.terrain(6), **FAST)
    for at in range(len(data)):
        with pytest.raises(hpc.CodecError, match="damaged"):
            hpc.verify(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])


def test_a_frame_of_the_same_size_from_another_stream_is_named():
    ours, theirs = (hpc.compress([np.array([[1, 2, 3]], kind)] * 2, **FAST) for kind in ("i4", "u4"))
    with reading(ours) as reader:
        slot = reader.frames[1]
    start, end = slot.offset - slot.blob_bytes, slot.offset + slot.size
    with pytest.raises(hpc.CodecError, match=r"000001\.ply is damaged.*another stream"):
        hpc.decompress(ours[:start] + theirs[start:end] + ours[end:])


@pytest.mark.parametrize("field", ["cells_check", "cloud_check", "file_check"])
def test_what_a_frame_decodes_to_is_checked(tmp_path, field):
    path = samples.write(tmp_path / "a.ply", samples.terrain(16))
    hpc.encode(path, **FAST)
    parsed = forge.Parsed.of((tmp_path / "a.ply.hpc").read_bytes())
    frame = parsed.first(records.Frame)
    wrong = {"tiles": (changed(frame.tiles[0], cells_check=0),)} if field == "cells_check" else {field: 0}
    with pytest.raises(hpc.CodecError, match=r"a\.ply is damaged.*wrong checksum"):
        (hpc.verify if field == "file_check" else hpc.decompress)(parsed.build(changed(frame, **wrong)))


@pytest.mark.parametrize("keep", [slice(8, None), slice(-30), slice(3, -30)], ids=["header", "index", "both"])
def test_salvage_needs_neither_header_nor_index(tmp_path, subject, keep):
    assert hpc.decode(subject.data[keep], tmp_path / "back", salvage=True).lost
    assert samples.contents(tmp_path / "back") == subject.expected


def test_salvage_does_not_mistake_a_stored_stream_for_its_own(tmp_path):
    folder = samples.sequence(tmp_path / "outer", 1)
    (folder / "inner.hpc").write_bytes(
        hpc.compress([samples.scan(900)], **FAST) + np.random.default_rng(0).bytes(9000)
    )
    hpc.encode(folder, **FAST)
    data = (tmp_path / "outer.hpc").read_bytes()
    assert b"000000.ply" in data
    hpc.decode(data[8:-30], tmp_path / "back", salvage=True)
    assert samples.contents(tmp_path / "back") == samples.contents(folder)


def test_a_newer_stream_or_model_says_so(monkeypatch, subject):
    parsed = forge.Parsed.of(subject.data)
    with pytest.raises(hpc.CodecError, match=r"needs model 0000.*upgrade"):
        hpc.verify(parsed.build(changed(parsed.first(records.Refiner), model_hash=bytes(8))))
    with monkeypatch.context() as patch:
        patch.setattr("hybridinr_jax.format.writer.VERSION", 3)
        newer = parsed.build()
    for data in (newer, newer[:8] + b"laid out otherwise"):
        with pytest.raises(hpc.CodecError, match="has format 3, newer than 2; upgrade"):
            hpc.info(data)


@pytest.mark.parametrize(
    "name",
    [
        b"../out.ply",
        b"day1/../../out.ply",
        b"OUT",
        b"a\0b",
        b".",
        b"latest/x.ply",
        b"calib.txt",
        b"a/" * 1500,
    ],
)
@pytest.mark.parametrize("salvage", [False, True])
def test_a_stored_name_cannot_leave_the_folder_or_replace_another(tmp_path, subject, name, salvage):
    parsed = forge.Parsed.of(subject.data)
    name = name.replace(b"OUT", os.fsencode(tmp_path / "out.ply"))
    data = parsed.build(changed(parsed.first(records.Frame), name=name))
    with pytest.raises(hpc.CodecError, match=r"unsafe|inside the link|two files|256 parts"):
        hpc.decode(data, tmp_path / "back", salvage=salvage)
    assert not samples.listing(tmp_path)


def test_small_files_that_claim_much_are_refused_in_two_gigabytes(tmp_path, subject):
    parsed = forge.Parsed.of(subject.data)
    frame, stored = parsed.first(records.Frame), parsed.first(records.File)
    bomb = zstandard.compress(bytes(1 << 26), 1)
    chunk = records.Chunk(len(bomb), records.checksum(bomb), records.CHUNK_BYTES)
    index = records.dump(records.Index(1, bomb), parsed.tag)

    def claiming(**claims):
        tile = changed(frame.tiles[0])
        for field, value in claims.items():
            force_setattr(tile, field, value)
        force_setattr(forged := changed(frame), "tiles", (tile,))
        return parsed.build(forged)

    streams = [
        claiming(cells=1 << 20),
        claiming(cells=10**9),
        claiming(extra_rows=10**9),
        parsed.build(changed(frame, name=b"x" * 5000)),
        parsed.build(changed(stored, chunks=(chunk,)), [bomb]),
        subject.data[:14] + index + container.FOOTER.pack(len(index)),
    ]
    for number, data in enumerate(streams):
        (tmp_path / f"{number}.hpc").write_bytes(data)
    header = samples.write(tmp_path / "a.ply", samples.terrain(3)).read_bytes()
    (tmp_path / "a.ply").write_bytes(header.replace(b"vertex 9", b"vertex 1000000000"))
    script = """
import pathlib, resource, pytest, hybridinr_jax as hpc
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
for path in pathlib.Path().glob("*.hpc"):
    pytest.raises(hpc.CodecError, hpc.verify, path, threads=2).match("damaged")
pytest.raises(hpc.CodecError, hpc.encode, "a.ply", preset="fast", threads=2).match("claims 1,000,000,000")
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True, timeout=300)


def test_parsers_survive_mutations_that_no_checksum_stops(tmp_path):
    rng, kinds = np.random.default_rng(0), set()
    pieces = [piece for stream in forge.seeds(tmp_path) for piece in forge.pieces(stream)]
    with forge.without_checksums():
        for piece in filter(lambda piece: piece.data, pieces * 2):
            kinds.add(piece.kind)
            forge.exercise(piece.stream_with(damage.flipped_bit(piece.data, None, rng)))
    assert kinds >= {"index", "record", "preamble", "layout", "packing", "geometry", "model", "enhancement"}


def test_a_stored_las_header_with_an_unknown_point_format_is_refused(tmp_path):
    cloud = files.read(samples.write(tmp_path / "a.las", samples.scan(9)))
    data = bytearray(cloud.layout.data)
    data[data.index(b"LASF") + 104] = 54
    stream = hpc.compress(replace(cloud, layout=replace(cloud.layout, data=bytes(data))), **FAST)
    with pytest.raises(hpc.CodecError, match="damaged"):
        hpc.decode(stream, tmp_path / "a.laz")


@pytest.mark.parametrize("cut", [0, 5], ids=["whole", "the first cut short"])
def test_salvage_recovers_streams_that_were_joined(command, subject, cut):
    one, other = (hpc.compress(samples.terrain(side), **FAST) for side in (5, 6))
    Path("a.hpc").write_bytes(subject.data[: len(subject.data) - cut] + one + other + subject.twin)
    assert "--salvage" in command("decode", "a.hpc").error
    ran = command("decode", "a.hpc", "--salvage")
    assert ran.status == bool(cut) and "a-2.ply, a-3.ply, a-4" in ran.out
    hpc.decode(subject.twin, "twin")
    assert (samples.contents("a"), samples.contents("a-4")) == (subject.expected, samples.contents("twin"))
    assert [len(files.read(Path(f"a-{number}.ply"))) for number in (2, 3)] == [25, 36]


def test_salvage_tells_a_stored_stream_from_its_own_even_with_one_tag(tmp_path):
    inner = hpc.compress([samples.scan(900, seed) for seed in range(4)], config=samples.small_gopcs(4))
    with hpc.Writer(outer := BytesIO(), **FAST) as writer:
        writer.add_file("inner.hpc", data := inner + np.random.default_rng(0).bytes(9000))
    assert outer.getvalue()[6:8] == inner[6:8] and b"000000.ply" in outer.getvalue()
    hpc.decode(outer.getvalue()[:-9], tmp_path / "back", salvage=True)
    assert samples.contents(tmp_path) == {"back": None, "back/inner.hpc": data}
