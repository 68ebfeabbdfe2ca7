"""Spatial indexes inside a LAZ file: COPC's hierarchy, and the one that LAStools appends.

They point at bytes of the file, and those depend on the compressor. So they are pointed anew at each writing.
"""

import struct
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridinr_jax.files.las_header import Record, Shell
from hybridinr_jax.files.laz import FIRST_CHUNK, Chunk

_INFO, _HIERARCHY = (b"copc", 1), (b"copc", 1000)
_ROOT = struct.Struct("<40xQQ")  # in the info: the offset and size of the first page of nodes
_NODE = np.dtype([("key", "<i4", 4), ("offset", "<u8"), ("size", "<i4"), ("points", "<i4")])
_PAGE = -1  # as a node's points: its offset and size are those of a further page
_APPENDED = struct.Struct("<16xqq")  # in LASzip's record: how many indexes follow the points, and where
_APPENDED_START = struct.pack("<16sH", b"LAStools", 30)  # after two reserved bytes


def _put(data: bytes, start: int, piece: bytes) -> bytes:
    return data[:start] + piece + data[start + len(piece) :]


def _appended(shell: Shell) -> tuple[Record, int] | None:
    """LASzip's record, and the place in the tail of the index that it points at."""
    for record in shell.vlrs:
        if record.is_laszip and _APPENDED.unpack_from(record.payload.ljust(32))[0] == 1:
            start = shell.tail.rfind(_APPENDED_START) - 2
            return (record, start) if start >= 0 else None
    return None


def is_copc(shell: Shell) -> bool:
    return any(record.is_copc for record in shell.vlrs)


def is_indexed(shell: Shell) -> bool:
    return is_copc(shell) or _appended(shell) is not None


def unindexed(shell: Shell) -> Shell:
    """Without any index, nor LASzip's record, which points at one."""
    if (appended := _appended(shell)) and all(record.start < appended[1] for record in shell.evlrs):
        shell = replace(shell, tail=shell.tail[: appended[1]])
    return shell.keeping(lambda record: not (record.is_laszip or record.is_copc))


def repointed(shell: Shell, chunks: Sequence[Chunk], size: int) -> Shell | None:
    """For compressed points of `size` bytes in these chunks. None if the index does not describe them."""
    tail_start = len(shell.head) + size
    if appended := _appended(shell):
        record, start = appended
        shell = replace(
            shell, head=_put(shell.head, record.start + 24, struct.pack("<q", tail_start + start))
        )
    if not any(record[:2] == _HIERARCHY for record in shell.records):
        return shell
    try:
        return _hierarchy_repointed(shell, chunks, tail_start)
    except (StopIteration, ValueError, struct.error):
        return None


def _hierarchy_repointed(shell: Shell, chunks: Sequence[Chunk], tail_start: int) -> Shell | None:
    """Chunks and pages keep their order, so the rank of an old offset tells which one it means."""
    info = next(record for record in shell.vlrs if record[:2] == _INFO)
    places = [(r.start, r.payload) for r in shell.vlrs if r[:2] == _HIERARCHY]
    places += [(len(shell.head) + r.start, r.payload) for r in shell.evlrs if r[:2] == _HIERARCHY]
    root = np.array([(0, *_ROOT.unpack_from(info.payload), _PAGE)], _NODE)
    nodes = np.concatenate([root, *(np.frombuffer(payload, _NODE) for _, payload in places)])
    before = nodes.copy()

    def in_order(chosen: np.ndarray) -> np.ndarray:
        return np.flatnonzero(chosen)[np.argsort(before["offset"][chosen], kind="stable")]

    counts, sizes = np.array(chunks, np.int64).reshape(-1, 2).T
    filled, pages = in_order(nodes["points"] > 0), in_order((nodes["points"] == _PAGE) & (nodes["size"] > 0))
    lengths = nodes["size"][pages] // _NODE.itemsize
    if not np.array_equal(nodes["points"][filled], counts[counts > 0]) or lengths.sum() != len(nodes) - 1:
        return None
    nodes["offset"][filled] = (len(shell.head) + FIRST_CHUNK + np.cumsum(sizes) - sizes)[counts > 0]
    nodes["size"][filled] = sizes[counts > 0]
    starts = np.concatenate([start + np.arange(0, len(payload), _NODE.itemsize) for start, payload in places])
    starts[starts >= len(shell.head)] += tail_start - len(shell.head)
    nodes["offset"][pages] = starts[np.cumsum(lengths) - lengths]
    if np.array_equal(nodes, before):
        return shell
    for field in "offset", "size":
        nodes[field][nodes["points"] == 0] = 0

    data = bytearray(
        _put(shell.head, info.start + 40, nodes["offset"][0].astype("<u8").tobytes()) + shell.tail
    )
    rest = memoryview(nodes[1:].tobytes())
    for start, payload in places:
        data[start : start + len(payload)], rest = rest[: len(payload)], rest[len(payload) :]
    return Shell(bytes(data[: len(shell.head)]), bytes(data[len(shell.head) :]))
