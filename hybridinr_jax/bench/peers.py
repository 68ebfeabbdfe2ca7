"""The libraries that whole files are compared with. Each is timed in memory."""

import lzma
from collections.abc import Callable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import zstandard
from pcodec import ChunkConfig, standalone

from hybridinr_jax import files
from hybridinr_jax.bench.checks import require
from hybridinr_jax.bench.machine import Cpu, time_typical_call
from hybridinr_jax.bench.measurement import LAZ, PCODEC, XZ, ZSTD, Measurement, measured
from hybridinr_jax.bench.sets import FrameSet
from hybridinr_jax.errors import CodecError

LAZRS = laspy.LazBackend.Lazrs  # on one thread


def raw_points(frame: Path) -> files.Cloud:
    """The points in the types that the file gives them. Those of LAS stay scaled integers and packed bits."""
    cloud = files.read(frame)
    return cloud if files.is_las(cloud.layout.format) else files.plain(cloud)


def _columns(frame: Path) -> list[np.ndarray]:
    cloud = raw_points(frame)
    return [
        np.require(column, requirements=["C", "A"])
        for column in (*cloud.positions.T, *cloud.attributes.values())
    ]


def zstd(frames: FrameSet) -> Measurement:
    """Level 3, on each frame's packed rows."""
    rows = [np.rec.fromarrays(_columns(frame)).tobytes() for frame in frames.frames]
    return _round_trip(frames, ZSTD, rows, zstandard.ZstdCompressor(3).compress, zstandard.decompress)


def xz(frames: FrameSet) -> Measurement:
    """Each file's bytes through liblzma, as `xz -9` sends them."""
    contents = [frame.read_bytes() for frame in frames.frames]
    return _round_trip(frames, XZ, contents, lambda data: lzma.compress(data, preset=9), lzma.decompress)


def pcodec(frames: FrameSet) -> Measurement:
    """Its default level, column by column."""
    config = ChunkConfig(enable_8_bit=True)
    return _round_trip(
        frames,
        PCODEC,
        [_columns(frame) for frame in frames.frames],
        lambda columns: [standalone.simple_compress(column, config) for column in columns],
        lambda streams: [standalone.simple_decompress(stream) for stream in streams],
        bits=lambda columns: [column.tobytes() for column in columns],
        size=lambda streams: sum(map(len, streams)),
    )


def laz(frames: FrameSet) -> Measurement | None:
    """None for a set that LAS cannot hold exactly. A LAZ file stands for itself, however it was written."""
    try:
        plain = [b"".join(files.write(files.read(frame), ".las", ["comments"])) for frame in frames.frames]
    except CodecError:
        return None

    def encode(las: laspy.LasData) -> bytes:
        las.write(stream := BytesIO(), do_compress=True, laz_backend=LAZRS)
        return stream.getvalue()

    def decode(stream: bytes) -> laspy.LasData:
        return laspy.read(BytesIO(stream), laz_backend=LAZRS)

    own = [frame.read_bytes() for frame in frames.frames] if frames.suffix == ".laz" else None
    try:
        clouds = list(map(decode, plain))
        return _round_trip(
            frames, LAZ, clouds, encode, decode, lambda las: las.points.array.tobytes(), own=own
        )
    except laspy.LaspyException as error:
        raise CodecError(f"laspy refuses it: {error}") from error


def _round_trip(
    frames: FrameSet,
    codec: str,
    inputs: Sequence[Any],
    encode: Callable[[Any], Any],
    decode: Callable[[Any], Any],
    bits: Callable[[Any], object] = bytes,
    size: Callable[[Any], int] = len,
    own: Sequence[bytes] | None = None,
) -> Measurement:
    """`bits` is what must come back of an input. `own` streams take the place of the new ones."""
    streams, encoding = time_typical_call(lambda: list(map(encode, inputs)))
    streams = list(own or streams)
    decoded, decoding = time_typical_call(lambda: list(map(decode, streams)))
    for frame, original, back in zip(frames.frames, inputs, decoded, strict=True):
        require(bits(original) == bits(back), frame)
    return measured(frames, codec, Cpu.ONE, sum(map(size, streams)), encoding, decoding)
