"""Where work runs: this machine's threads and, if the user names one, a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from hybridinr_jax.errors import CodecError

T = TypeVar("T")
U = TypeVar("U")
MEMORY_BYTES = 550 << 20  # for the frames or tiles in flight, however many threads there are
CONNECT_SECONDS = 30
BACKENDS = ("auto", "cpu", "xla", "pallas")


@dataclass(frozen=True)
class Runtime:
    """How to run a job."""

    backend: str = "auto"
    threads: int | None = None  # all the cores that this process may use
    scheduler: str | None = None
    progress: Callable[[float], None] | None = None  # called with the fraction done

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise CodecError(f"no backend is called {self.backend}; choose from {', '.join(BACKENDS)}")
        if self.threads is not None and self.threads < 1:
            raise CodecError("--threads must be 1 or more")


def tile_memory(cells: int, dense: bool) -> int:
    """About how many bytes coding a tile takes."""
    return cells * (60 if dense else 350)


class Workers:
    """One pool for each level of work, so that a task never waits for its own pool."""

    def __init__(self, runtime: Runtime) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.runtime, self.threads = runtime, runtime.threads or cores
        self._client = _connect(runtime.scheduler) if runtime.scheduler else None
        self.remote_threads = sum(self._client.nthreads().values()) if self._client else 0
        self._width = max(self.threads, self.remote_threads)
        self.frames, self.tiles, self.lanes = (
            ThreadPoolExecutor(self._width) if self._width > 1 else None for _ in range(3)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._client:
            self._client.close()  # first, which wakes the threads that wait for it
        for pool in (self.frames, self.tiles, self.lanes):
            if pool:
                pool.shutdown(cancel_futures=True)

    def report(self, fraction: float) -> None:
        if self.runtime.progress:
            self.runtime.progress(fraction)

    def remotely(self, function: Callable[..., U], *arguments: Any) -> U:
        """Run a function on the cluster, which starts it again elsewhere if its worker is lost."""
        from distributed import KilledWorker

        assert self._client
        try:
            result: U = self._client.submit(function, *arguments, pure=False).result()
        except KilledWorker:
            raise CodecError("several workers died on the same task; give them more memory") from None
        return result

    def map(
        self,
        pool: ThreadPoolExecutor | None,
        function: Callable[[T], U],
        items: Iterable[T],
        memory: Callable[[T], int],
    ) -> Iterator[U]:
        """Results in order, computed only as far ahead as the threads and the memory allow."""
        if pool is None:
            yield from map(function, items)
            return
        pending: deque[tuple[Future[U], int]] = deque()
        try:
            for item in items:
                needed = memory(item)
                while pending and (
                    len(pending) > self._width or needed + sum(size for _, size in pending) > MEMORY_BYTES
                ):
                    yield pending.popleft()[0].result()
                pending.append((pool.submit(function, item), needed))
            while pending:
                yield pending.popleft()[0].result()
        finally:
            for future, _ in pending:
                future.cancel()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise CodecError("--scheduler needs Dask; install this package with its `dask` extra") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False, direct_to_workers=False)
    except (OSError, ValueError):
        raise CodecError(f"no Dask scheduler answers at {address}; start one with `dask scheduler`") from None
    try:
        client.wait_for_workers(1, timeout=CONNECT_SECONDS)
    except TimeoutError:
        client.close()
        raise CodecError(
            f"the scheduler at {address} has no workers; start some with `dask worker`"
        ) from None
    return client
