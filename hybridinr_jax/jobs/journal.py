"""Finished GoPCs on disk, for an interrupted encode to resume from."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import xxhash

from hybridinr_jax.format.records import Row
from hybridinr_jax.jobs.tiles import Network
from hybridinr_jax.kernels import jit
from hybridinr_jax.signals.codecs import Part
from hybridinr_jax.signals.model import shipped


class Coded(Row, frozen=True):
    """A GoPC's result."""

    networks: dict[str, Network]  # by role
    payloads: tuple[bytes, ...]  # one for each part
    resumed: bool = False


def note_for(folder: Path, parts: Sequence[Part], settings: object) -> Path:
    """Where a result is kept. Other parts or settings give another name."""
    shapes = [(part.role, [(array.shape, array.itemsize) for array in part.arrays]) for part in parts]
    digest = xxhash.xxh3_128(msgspec.msgpack.encode((settings, shapes)))
    for part in parts:
        for array in part.arrays:
            digest.update(np.ravel(array).data)
    return folder / digest.hexdigest()


def remember(note: Path, coded: Coded) -> None:
    jit.remember(note, msgspec.msgpack.encode(coded))


def recall(note: Path) -> Coded | None:
    with suppress(msgspec.DecodeError):
        coded = msgspec.msgpack.decode(jit.recall(note) or b"", type=Coded)
        if all(network.weights or shipped(network.model_hash) for network in coded.networks.values()):
            return Coded(coded.networks, coded.payloads, resumed=True)
    return None
