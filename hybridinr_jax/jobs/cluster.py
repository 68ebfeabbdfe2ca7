"""A Dask cluster that the user started. It runs a task again elsewhere if its worker is lost."""

import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TypeVar

from hybridinr_jax.errors import CodecError

T = TypeVar("T")
CONNECT_SECONDS = 30


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise CodecError("--scheduler needs Dask; install this package with its `dask` extra") from None
        # Dask's remedy, to scatter the data first, would lose it along with a worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        self._address = address
        try:
            self._client = Client(
                address, timeout=CONNECT_SECONDS, set_as_default=False, direct_to_workers=False
            )
        except (OSError, ValueError):
            raise CodecError(f"no scheduler answers at {address}; start one with `dask scheduler`") from None
        try:
            self._client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            self.close()
            raise CodecError(f"{address} has no workers; start some with `dask worker`") from None
        self.threads: int = sum(self._client.nthreads().values())

    def run(self, work: Callable[[], T]) -> T:
        from distributed import KilledWorker

        try:
            result: T = self._client.submit(work, pure=False).result()
        except KilledWorker:
            raise CodecError("several workers died on the same task; give them more memory") from None
        except CancelledError:
            raise ConnectionError(
                f"lost the scheduler at {self._address}; restart it, and run again"
            ) from None
        return result

    def close(self) -> None:
        self._client.close()
