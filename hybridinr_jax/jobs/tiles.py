"""Code one octree in either direction, on this machine's threads or on a cluster."""

from collections.abc import Callable
from functools import lru_cache, partial
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.jobs.workers import Workers
from hybridinr_jax.signals.model import Model, shipped
from hybridinr_jax.signals.occupancy.octree import Octree
from hybridinr_jax.signals.occupancy.walk import TileCodec

T = TypeVar("T")
_building = Lock()


class Network(records.Row, frozen=True):
    """What codes a GoPC's octrees, in the form that a stream holds."""

    model_hash: bytes
    weights: bytes | None  # None if the package ships the model
    enhancement: bytes

    @classmethod
    def of(cls, model: Model, enhancement: bytes) -> "Network":
        return cls(model.hash, None if shipped(model.hash) else model.to_bytes(), enhancement)


def memory(cells: int, dense: bool) -> int:
    """About how many bytes coding a tile takes."""
    return cells * (60 if dense else 400)


def encode(workers: Workers, network: Network, octree: Octree, substreams: int) -> bytes:
    return _run(workers, TileCodec.encode, network, octree, substreams)


def decode(workers: Workers, network: Network, payload: bytes, cells: int) -> np.ndarray:
    return _run(workers, TileCodec.decode, network, payload, cells)


def codec(network: Network, backend: str) -> TileCodec:
    with _building:
        return _build(network, backend)


@lru_cache(maxsize=8)
def _build(network: Network, backend: str) -> TileCodec:
    model = shipped(network.model_hash) if network.weights is None else Model.from_bytes(network.weights)
    if model is None:
        name = network.model_hash.hex()
        raise CodecError(f"it needs model {name}, which this version lacks; upgrade HybridINR")
    records.require(model.hash, network.model_hash, "its model")
    return TileCodec(model, network.enhancement, backend)


def _run(workers: Workers, method: Callable[..., T], network: Network, *arguments: Any) -> T:
    work = partial(_call, method, network, workers.runtime.backend, *arguments)
    return workers.cluster.run(work) if workers.cluster else work(workers)


def _call(method: Callable[..., T], network: Network, backend: str, *arguments: Any) -> T:
    return method(codec(network, backend), *arguments)
