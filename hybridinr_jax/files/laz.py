"""The compressed points of LAZ and COPC files, through lazrs."""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import lazrs
import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import structs
from hybridinr_jax.files.cloud import Buffer, Cloud
from hybridinr_jax.files.las_header import RECORD_SIZE, Record, Shell, laszip_record

BATCH_POINTS = 1 << 20
MAX_CHUNK_BYTES = 1 << 30  # once decompressed
_OFFSET = struct.Struct("<q")  # before the chunks: where their table is
_TABLE = struct.Struct("<4xI")  # at the start of that table: how many there are
_LAYERS = {6: (30, 9), 7: (36, 10), 8: (38, 11), 9: (59, 10), 10: (67, 12)}  # point format: bytes, layers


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


def new_record(point_format: int, extra_bytes: int) -> Record:
    return laszip_record(bytes(lazrs.LazVlr.new_for_compression(point_format, extra_bytes).record_data()))


def _chunk_table(data: Buffer, shell: Shell, vlr: lazrs.LazVlr) -> tuple[list[tuple[int, int]], int]:
    """The points and bytes of each chunk, and the end of their table."""
    start = len(shell.head) + _OFFSET.size
    (at,) = _OFFSET.unpack_from(data, len(shell.head))
    if at == -1:  # written to a pipe
        (at,) = _OFFSET.unpack_from(data, len(data) - _OFFSET.size)
    if not start <= at <= len(data) or (count := _TABLE.unpack_from(data, at)[0]) > at - start + 1:
        raise CodecError(
            "its table of chunks is missing; if the file is whole, save it again with LASzip 2 or later"
        )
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
    if max((points for points, _ in chunks), default=0) * vlr.item_size() > MAX_CHUNK_BYTES:
        raise CodecError("one of its chunks claims more than 1 GiB of points, which is the limit")
    return chunks, at + table.tell()


def _check_layers(data: Buffer, at: int, chunks: Sequence[tuple[int, int]], shell: Shell) -> None:
    """From point format 6 on, a chunk gives the sizes of its layers, which lazrs allocates on trust."""
    if shell.point_format not in _LAYERS:
        return
    least_size, layers = _LAYERS[shell.point_format]
    layers += shell[RECORD_SIZE] - least_size  # one for each extra byte
    for points, size in chunks:
        if points and sum(struct.unpack_from(f"<{layers}I", data, at + shell[RECORD_SIZE] + 4)) > size:
            raise struct.error
        at += size


def _batches(counts: Sequence[int]) -> Iterator[slice]:
    """Runs of chunks that together have about BATCH_POINTS."""
    starts = np.flatnonzero(np.diff(np.cumsum(counts) // BATCH_POINTS, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(counts)])


def decompress(data: Buffer, shell: Shell) -> tuple[Buffer, list[int], int]:
    """The records, the points in each chunk if chunks vary, and the end of the compressed data.

    Memory is taken a batch at a time, so that a false count fails before it has cost much.
    """
    at, rows = len(shell.head) + _OFFSET.size, bytearray()
    if shell.count == 0:
        return rows, [], len(shell.head)
    with _damage():
        vlr = _vlr(shell)
        chunks, end = _chunk_table(data, shell, vlr)
        _check_layers(data, at, chunks, shell)
        counts = [points for points, _ in chunks]
        for batch in _batches(counts):
            out, size = np.empty(sum(counts[batch]) * vlr.item_size(), "u1"), sum(n for _, n in chunks[batch])
            lazrs.decompress_points_with_chunk_table(
                data[at : at + size], vlr.record_data(), out, chunks[batch]
            )
            rows += out.data
            at += size
    return rows, counts if vlr.uses_variable_size_chunks() else [], end


def compress(cloud: Cloud, record: np.dtype, shell: Shell, counts: Sequence[int]) -> Buffer:
    """The compressed points and their table. `counts` is as `decompress` gave it."""
    out = io.BytesIO()
    out.write(shell.head)  # the offset of the table counts from the start of the file
    with _damage():
        compressor = lazrs.ParLasZipCompressor(out, _vlr(shell))
        sizes = counts or [
            min(BATCH_POINTS, len(cloud) - first) for first in range(0, len(cloud), BATCH_POINTS)
        ]
        ends = np.cumsum([0, *sizes]).tolist()
        for batch in _batches(sizes):
            chunks = [
                b"".join(structs.write(cloud, record, *ends[i : i + 2]))
                for i in range(batch.start, batch.stop)
            ]
            if counts:
                compressor.compress_chunks(chunks)
            else:
                compressor.compress_many(b"".join(chunks))
        compressor.done()
    return out.getbuffer()[len(shell.head) :]
