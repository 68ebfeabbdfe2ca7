"""A damaged file or layout gives a CodecError, and takes little memory."""

import contextlib
import pickle
import struct
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sample_files import las, npy, pcd, ply, rows, written, xyz

from hybridinr_jax import files
from hybridinr_jax.errors import CodecError

BILLION = 10**9
POINTS = np.tile(rows(5, red="u1"), 10)
SAMPLES = {
    "binary.ply": ply(POINTS, [[0, 1, 2]], faces_first=True),
    "text.ply": ply(POINTS, [[0, 1, 2]], faces_first=True, text=True),
    "binary.pcd": pcd(POINTS),
    "text.pcd": pcd(POINTS, "ascii"),
    "compressed.pcd": pcd(POINTS, "binary_compressed"),
    "old.las": las(),
    "old.laz": las(compressed=True),
    "new.las": las(7, "1.4"),
    "new.laz": las(7, "1.4", compressed=True),
    "array.npy": npy(xyz(POINTS)),
    "records.npy": npy(POINTS),
    "counted.pts": b"50\n" + b"1.5 2 3 4\n" * 50,
    "labels.csv": b'x;y;z;kind\n1,5;2e3;-3;"a;b"\n\n4;nan;6,25;c\n',
}
READ_UNDER_A_CAP = """
import os, pickle, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from hybridinr_jax import errors, files
for name, data in pickle.load(sys.stdin.buffer):
    try:
        files.read(data, name)
    except errors.CodecError as error:
        print(error)
"""


def patched(data, offset, layout, value):
    result = bytearray(data)
    struct.pack_into(layout, result, offset, value)
    return bytes(result)


def boasting(name):
    """The sample with a header that claims a billion points."""
    data = SAMPLES[name]
    if name.startswith("old"):
        return patched(data, 107, "<I", BILLION)
    if name.startswith("new"):
        return patched(data, 247, "<Q", BILLION)
    if name.endswith(".npy"):
        return data.replace(b"(50,", b"(%d," % BILLION, 1).replace(b" " * 8 + b"\n", b"\n", 1)
    return data.replace(b"50\n", b"%d\n" % BILLION, 2 if name.endswith(".pcd") else 1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_false_claims_are_refused_within_2_gb():
    claims = [(name, boasting(name)) for name in SAMPLES if name != "labels.csv"]
    claims += [(n, SAMPLES[n].replace(b"face 1", b"face %d" % BILLION)) for n in ("binary.ply", "text.ply")]
    new, old = SAMPLES["new.laz"], boasting("old.laz")
    first_layer = struct.unpack_from("<I", new, 96)[0] + 8 + 36 + 4
    chunk_size = old.index(b"laszip encoded") + 52 + 12
    others = [
        (".laz", patched(new, first_layer, "<I", 4 * BILLION)),
        (".laz", patched(old, chunk_size, "<I", BILLION)),
    ]
    command = [sys.executable, "-c", READ_UNDER_A_CAP]
    lines = subprocess.check_output(command, input=pickle.dumps(claims + others)).decode().splitlines()
    assert len(lines) == len(claims) + len(others)
    assert all("claims 1,000,000,000" in line for line in lines[: len(claims)])


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "labels.csv"])
def test_a_cut_file_is_refused(name):
    for size in (0, 3, len(SAMPLES[name]) * 3 // 4):
        with pytest.raises(CodecError):
            files.read(SAMPLES[name][:size], name)


def mutations(data, count=150):
    rng = np.random.default_rng(0)
    for _ in range(count):
        result = bytearray(data)
        for place in rng.integers(0, min(len(data), 600), rng.integers(1, 4)):
            result[place] = rng.choice([rng.integers(256), 0, 255, *b'9 \n"-'])
        yield bytes(result)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_file_comes_back_or_is_refused(name):
    for data in mutations(SAMPLES[name]):
        with contextlib.suppress(CodecError):
            cloud = files.read(data, name)
            assert written(cloud) == data or not files.is_identical(cloud)
            assert len(files.plain(cloud)) == len(cloud)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_layout_raises_nothing_but_a_codec_error(name):
    cloud, refused = files.read(SAMPLES[name], name), 0
    for data in mutations(cloud.layout.data):
        damaged = replace(cloud, layout=replace(cloud.layout, data=data))
        for use in (written, files.plain, files.extras):
            try:
                use(damaged)
            except CodecError:
                refused += 1
    assert refused
