"""Code an octree or some values in either direction, on this machine's threads or on a cluster."""

from collections.abc import Callable
from functools import lru_cache, partial
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.jobs.workers import Workers
from hybridinr_jax.signals import codecs
from hybridinr_jax.signals.codecs import Codec, Part
from hybridinr_jax.signals.model import Model, shipped
from hybridinr_jax.signals.occupancy.octree import Octree
from hybridinr_jax.signals.occupancy.walk import TileCodec
from hybridinr_jax.signals.values.table import Surroundings
from hybridinr_jax.signals.values.walk import ValueCodec

T = TypeVar("T")
VALUE_BYTES_A_ROW = 160  # of memory, while values are coded
_building = Lock()


class Network(records.Row, frozen=True):
    """What codes a GoPC's parts of one role, in the form that a stream holds."""

    model_hash: bytes
    weights: bytes | None  # None if the package ships the model
    enhancement: bytes

    @classmethod
    def of(cls, model: Model, enhancement: bytes) -> "Network":
        return cls(model.hash, None if shipped(model.hash) else model.to_bytes(), enhancement)


def memory(cells: int, dense: bool) -> int:
    """About how many bytes coding a tile takes."""
    return cells * (60 if dense else 400)


def encode(workers: Workers, network: Network, part: Part, substreams: int) -> bytes:
    if isinstance(part, Octree):
        return _run(workers, TileCodec, TileCodec.encode, network, part, substreams)
    return _run(workers, ValueCodec, ValueCodec.encode, network, part)


def decode(workers: Workers, network: Network, payload: bytes, cells: int) -> np.ndarray:
    return _run(workers, TileCodec, TileCodec.decode, network, payload, cells)


def decode_values(
    workers: Workers, network: Network, payload: bytes, surroundings: Surroundings, columns: int
) -> np.ndarray:
    return _run(workers, ValueCodec, ValueCodec.decode, network, payload, surroundings, columns)


def codec(network: Network, backend: str) -> Codec:
    with _building:
        return _build(network, backend)


@lru_cache(maxsize=32)
def _build(network: Network, backend: str) -> Codec:
    model = shipped(network.model_hash) if network.weights is None else Model.from_bytes(network.weights)
    if model is None:
        name = network.model_hash.hex()
        raise CodecError(f"it needs model {name}, which this version lacks; upgrade HybridINR")
    records.require(model.hash, network.model_hash, "its model")
    return codecs.codec(model, network.enhancement, backend)


def _run(workers: Workers, kind: type, method: Callable[..., T], network: Network, *arguments: Any) -> T:
    work = partial(_call, kind, method, network, workers.runtime.backend, *arguments)
    if workers.cluster:
        return workers.cluster.run(work)
    return work(workers) if kind is TileCodec else work()  # Only an octree's substreams share threads.


def _call(kind: type, method: Callable[..., T], network: Network, backend: str, *arguments: Any) -> T:
    if not isinstance(own := codec(network, backend), kind):
        raise records.Damaged("its model is for another signal")
    return method(own, *arguments)
