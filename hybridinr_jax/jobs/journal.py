"""Finished GoPCs on disk, for an interrupted encode to resume from."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import xxhash

from hybridinr_jax.format.records import Row
from hybridinr_jax.jobs.tiles import Network
from hybridinr_jax.signals.model import shipped
from hybridinr_jax.signals.occupancy.octree import Octree

DIGEST_BYTES = 16


class Coded(Row, frozen=True):
    """A GoPC's result."""

    network: Network
    payloads: tuple[bytes, ...]
    resumed: bool = False


def note_for(folder: Path, octrees: Sequence[Octree], settings: object) -> Path:
    """Where a result is kept. Other octrees or settings give another name."""
    shapes = [[len(level) for level in octree.levels] for octree in octrees]
    digest = xxhash.xxh3_128(msgspec.msgpack.encode((settings, shapes)))
    for octree in octrees:
        for level in octree.levels:
            digest.update(level.data)
    return folder / digest.hexdigest()


def remember(note: Path, coded: Coded) -> None:
    data = msgspec.msgpack.encode(coded)
    note.parent.mkdir(exist_ok=True)
    note.write_bytes(_digest(note, data) + data)


def recall(note: Path) -> Coded | None:
    with suppress(OSError, msgspec.DecodeError):
        stored = note.read_bytes()
        if stored[:DIGEST_BYTES] == _digest(note, data := stored[DIGEST_BYTES:]):
            coded = msgspec.msgpack.decode(data, type=Coded)
            if coded.network.weights or shipped(coded.network.model_hash):
                return Coded(coded.network, coded.payloads, resumed=True)
    return None


def _digest(note: Path, data: bytes) -> bytes:
    return xxhash.xxh3_128_digest(note.name.encode() + data)
