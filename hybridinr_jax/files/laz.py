"""The compressed points of LAZ and COPC files, through lazrs."""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import laspy
import lazrs
import numpy as np
import xxhash

from hybridinr_jax import forks
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import las_header, structs
from hybridinr_jax.files.cloud import Buffer, Cloud
from hybridinr_jax.files.las_header import RECORD_SIZE, Shell

BATCH_POINTS = 1 << 20
MAX_CHUNK_BYTES = 1 << 30  # once decompressed
_OFFSET = struct.Struct("<q")  # before the chunks: where their table is
_TABLE = struct.Struct("<4xI")  # at the start of that table: how many there are
_LAYERS = {6: (30, 9), 7: (36, 10), 8: (38, 11), 9: (59, 10), 10: (67, 12)}  # point format: bytes, layers
_POINTWISE, _CHUNKED = b"\1\0", b"\2\0"  # how LASzip's record starts. Before LASzip 2 there were no chunks.
# The item of a wave packet. lazrs numbers it version 2, though it writes version 1, the only one there is.
_WAVE_ITEMS = struct.pack("<3H", 9, 29, 2), struct.pack("<3H", 9, 29, 1)
FIRST_CHUNK = _OFFSET.size

Chunk = tuple[int, int]  # its points and its bytes


class Compressed(NamedTuple):
    """Where the compressed points of a file lie."""

    chunks: list[Chunk]  # empty if there is no table of them
    end: int  # after that table

    def digest(self, data: Buffer, shell: Shell) -> int:
        return xxhash.xxh3_64_intdigest(data[len(shell.head) + FIRST_CHUNK : self.end])


def _has_threads() -> bool:
    return not forks.lost_its_threads("lazrs")


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # a panic in Rust is not an Exception
        if isinstance(error, lazrs.LazrsError | struct.error) or type(error).__name__ == "PanicException":
            raise CodecError("its compressed points are cut short, damaged or of an unknown kind") from error
        raise


def _vlr(shell: Shell) -> lazrs.LazVlr:
    found = [lazrs.LazVlr(record.payload) for record in shell.vlrs if record.is_laszip]
    if not found or found[0].item_size() != shell[RECORD_SIZE]:
        raise CodecError("its points are compressed, but no LASzip record describes them")
    return found[0]


def described(shell: Shell, varying: bool = False) -> Shell:
    """With a new LASzip record for its points, in chunks of one size unless they are `varying`."""
    extra_bytes = shell[RECORD_SIZE] - laspy.PointFormat(shell.point_format).size
    payload = bytes(lazrs.LazVlr.new_for_compression(shell.point_format, extra_bytes, varying).record_data())
    return _described(shell, payload.replace(*_WAVE_ITEMS))


def _described(shell: Shell, payload: bytes) -> Shell:
    record = las_header.new_record(*las_header.LASZIP, payload)
    return shell.keeping(lambda record: not record.is_laszip, [record])


def is_pointwise(shell: Shell) -> bool:
    return any(record.is_laszip and record.payload.startswith(_POINTWISE) for record in shell.vlrs)


def has_varying_chunks(shell: Shell) -> bool:
    return not is_pointwise(shell) and _vlr(shell).uses_variable_size_chunks()


def _layer_bytes(data: Buffer, at: int, shell: Shell) -> tuple[int, int, int]:
    """From point format 6 on, a chunk starts by giving its points and the sizes of its layers.

    Returns those points, the bytes of that start, and the bytes of the layers.
    """
    least_size, layers = _LAYERS[shell.point_format]
    layers += shell[RECORD_SIZE] - least_size  # one for each extra byte
    start = struct.Struct(f"<{shell[RECORD_SIZE]}x{1 + layers}I")
    points, *sizes = start.unpack_from(data, at)
    return points, start.size, sum(sizes)


def _walked(data: Buffer, shell: Shell) -> Compressed:
    """Chunks of layers need no table."""
    at, chunks, left = len(shell.head) + FIRST_CHUNK, [], shell.count
    while left:
        points, *sizes = _layer_bytes(data, at, shell)
        if not 0 < points <= left or (at := at + sum(sizes)) > len(data):
            raise structs.cut_short(shell.count, shell.count - left)
        chunks.append((points, sum(sizes)))
        left -= points
    return Compressed(chunks, at)


def _chunk_table(data: Buffer, shell: Shell, vlr: lazrs.LazVlr) -> Compressed | None:
    """None for a file that has no table, because its writer was old or did not finish."""
    start = len(shell.head) + FIRST_CHUNK
    (at,) = _OFFSET.unpack_from(data, len(shell.head))
    if is_pointwise(shell) or at == len(shell.head):  # LASzip leaves that until it has written the table
        return _walked(data, shell) if shell.point_format in _LAYERS else None
    if at == -1:  # written to a pipe
        (at,) = _OFFSET.unpack_from(data, len(data) - _OFFSET.size)
    if not start <= at <= len(data) or (count := _TABLE.unpack_from(data, at)[0]) > at - start + 1:
        raise CodecError("its table of chunks is missing; the file is cut short or damaged, so copy it again")
    chunks = lazrs.read_chunk_table_only(io.BytesIO(data[at : at + 64 + 20 * count]), vlr)
    table = io.BytesIO()
    lazrs.write_chunk_table(table, chunks, vlr)  # only this tells how long it is
    if not vlr.uses_variable_size_chunks():
        size = vlr.chunk_size()
        chunks = [(min(max(shell.count - index * size, 0), size), n) for index, (_, n) in enumerate(chunks)]
    if (present := sum(points for points, _ in chunks)) != shell.count or sum(
        n for _, n in chunks
    ) > at - start:
        raise structs.cut_short(shell.count, min(present, shell.count - 1))
    return Compressed(chunks, at + table.tell())


def _check_chunks(data: Buffer, chunks: Sequence[Chunk], shell: Shell) -> None:
    """lazrs allocates what a chunk and its layers claim, on trust."""
    at = len(shell.head) + FIRST_CHUNK
    for points, size in chunks:
        if points * shell[RECORD_SIZE] > MAX_CHUNK_BYTES:
            raise CodecError("one of its chunks claims more than 1 GiB of points, which is the limit")
        if points and shell.point_format in _LAYERS and _layer_bytes(data, at, shell)[2] > size:
            raise struct.error
        at += size


def _batches(counts: Sequence[int]) -> Iterator[slice]:
    """Runs of chunks that together have about BATCH_POINTS."""
    starts = np.flatnonzero(np.diff(np.cumsum(counts) // BATCH_POINTS, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(counts)])


def _serial_reader(
    body: Buffer, chunks: Sequence[Chunk], vlr: lazrs.LazVlr
) -> tuple[lazrs.LasZipDecompressor, io.BytesIO]:
    """lazrs's serial decoder of some chunks, and what it reads from."""
    source = io.BytesIO()
    source.write(_OFFSET.pack(FIRST_CHUNK + len(body)) + body)
    lazrs.write_chunk_table(source, chunks, vlr)
    source.seek(FIRST_CHUNK * bytes(vlr.record_data()).startswith(_POINTWISE))
    reader = lazrs.LasZipDecompressor(source, vlr.record_data())
    source.truncate(FIRST_CHUNK + len(body))  # so that the table cannot pass for points that were cut off
    return reader, source


def _rows_of_chunks(data: Buffer, shell: Shell, vlr: lazrs.LazVlr, chunks: list[Chunk]) -> Iterator[Buffer]:
    """Memory is taken a batch at a time, so that a false count fails before it has cost much."""
    _check_chunks(data, chunks, shell)
    at, counts = len(shell.head) + FIRST_CHUNK, [points for points, _ in chunks]
    for batch in _batches(counts):
        out = np.empty(sum(counts[batch]) * vlr.item_size(), np.uint8)
        body = data[at : (at := at + sum(size for _, size in chunks[batch]))]
        if _has_threads():
            lazrs.decompress_points_with_chunk_table(body, vlr.record_data(), out, chunks[batch])
        else:
            _serial_reader(body, chunks[batch], vlr)[0].decompress_many(out)
        yield out.data


def _without_table(data: Buffer, shell: Shell, vlr: lazrs.LazVlr) -> tuple[Buffer, Compressed]:
    """Only decoding every point, one after another, tells where they end."""
    if has_varying_chunks(shell):
        raise CodecError("its chunks vary in size, and their table is missing; copy the file again")
    start, rows = len(shell.head) + FIRST_CHUNK * (not is_pointwise(shell)), bytearray()
    reader, source = _serial_reader(data[start:], [], vlr)
    step = max(structs.CHUNK_BYTES // vlr.item_size(), 1)
    for first in range(0, shell.count, step):
        reader.decompress_many(out := bytearray(min(step, shell.count - first) * vlr.item_size()))
        rows += out
    # lazrs reads ahead into a buffer. What it yields before it reads again was not part of the points.
    fetched, unused = source.tell(), 0
    source.truncate(fetched)
    with suppress(lazrs.LazrsError, OSError):
        while True:
            reader.read_raw_bytes_into(bytearray(1))
            unused += 1
    return rows, Compressed([], start + fetched - FIRST_CHUNK - unused)


def decompress(data: Buffer, shell: Shell) -> tuple[Buffer, Compressed]:
    """The records, and where they lay."""
    rows = bytearray()
    if shell.count == 0:
        return rows, Compressed([], len(shell.head))
    with _damage():
        vlr = _vlr(shell)
        if (found := _chunk_table(data, shell, vlr)) is None:
            return _without_table(data, shell, vlr)
        for batch in _rows_of_chunks(data, shell, vlr, found.chunks):
            rows += batch
    return rows, found


def compress(
    cloud: Cloud, record: np.dtype, shell: Shell, counts: Sequence[int], proven: int
) -> tuple[Buffer, list[Chunk]]:
    """The compressed points with their table, and their chunks. `counts` sizes those, if they vary.

    They are read back, unless their digest is `proven`: that of the file that the points were read from.
    """
    if is_pointwise(shell):  # lazrs cannot write that, but it is one chunk with nothing around it
        payload = next(record.payload for record in shell.vlrs if record.is_laszip)
        whole = _described(shell, _CHUNKED + payload[2:12] + struct.pack("<I", len(cloud)) + payload[16:])
        points, [(_, size)] = compress(cloud, record, whole, (), 0)
        return points[FIRST_CHUNK : FIRST_CHUNK + size], []
    out, given = io.BytesIO(), xxhash.xxh3_64()
    out.write(shell.head)  # the offset of the table counts from the start of the file
    with _damage():
        vlr = _vlr(shell)
        compressor = (lazrs.ParLasZipCompressor if _has_threads() else lazrs.LasZipCompressor)(out, vlr)
        sizes = counts or [
            min(BATCH_POINTS, len(cloud) - first) for first in range(0, len(cloud), BATCH_POINTS)
        ]
        ends = np.cumsum([0, *sizes]).tolist()
        for batch in _batches(sizes):
            chunks = [
                b"".join(structs.write(cloud, record, *ends[i : i + 2]))
                for i in range(batch.start, batch.stop)
            ]
            for chunk in chunks:
                given.update(chunk)
            if counts:
                compressor.compress_chunks(chunks)
            else:
                compressor.compress_many(b"".join(chunks))
        compressor.done()
    data = out.getbuffer()
    return data[len(shell.head) :], _read_back(data, shell, given.intdigest(), proven) if len(cloud) else []


def _read_back(data: Buffer, shell: Shell, rows_digest: int, proven: int) -> list[Chunk]:
    with suppress(CodecError), _damage():
        vlr, found = _vlr(shell), xxhash.xxh3_64()
        if written := _chunk_table(data, shell, vlr):
            if written.digest(data, shell) == proven:
                return written.chunks
            for batch in _rows_of_chunks(data, shell, vlr, written.chunks):
                found.update(batch)
            if found.intdigest() == rows_digest:
                return written.chunks
    raise CodecError(
        "this version of lazrs compresses its points to ones that read back wrong; "
        "upgrade lazrs, or decode with --format=las"
    )
