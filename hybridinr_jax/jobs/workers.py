"""Where work runs: this machine's threads and, if the user names one, a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock, get_ident, local
from typing import Any, Generic, NamedTuple, TypeVar

from hybridinr_jax import kernels
from hybridinr_jax.errors import CodecError
from hybridinr_jax.jobs.cluster import Cluster
from hybridinr_jax.kernels.processor import all_cores

T = TypeVar("T")
U = TypeVar("U")
MEMORY_BYTES = 550 << 20  # for the frames or tiles in flight, however many threads there are
SMALL_BYTES = 2 << 20  # Smaller work is mostly Python, which more threads only slow down.
BACKENDS = "auto", *kernels.BACKENDS
FORK_SECONDS = 120  # that a fork waits for tasks, which may be compiling
_running: dict[Future, int] = {}  # each with its thread


@dataclass(frozen=True)
class Runtime:
    """How to run a job. None of this changes the bytes that given weights write."""

    backend: str = "auto"
    threads: int | None = None  # all the cores that this process may use
    scheduler: str | None = None
    progress: Callable[[float], None] | None = None  # called with the fraction done

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise CodecError(f"no backend is called {self.backend}; choose from {', '.join(BACKENDS)}")
        if self.threads is not None and self.threads < 1:
            raise CodecError("--threads must be 1 or more")


class _Task(NamedTuple, Generic[U]):
    result: Future[U]
    memory: int
    # Holds the work until a thread takes it. Once empty, it keeps nothing alive in the pool's queue.
    offer: list[tuple[Callable[[], U], Future[U]]]


def _take(offer: list[tuple[Callable[[], U], Future[U]]]) -> bool:
    """Do the work, unless another thread has taken it."""
    try:
        work, result = offer.pop()
    except IndexError:
        return False
    _running[result] = get_ident()
    try:
        result.set_result(work())
    except BaseException as error:
        result.set_exception(error)
    finally:
        del _running[result]
    return True


def _finish_running_tasks() -> None:
    """A forked process would wait for ever for a lock that one of them holds, such as the compiler's."""
    while (running := dict(_running)) and get_ident() not in running.values():
        if wait(running, timeout=FORK_SECONDS).not_done:
            break


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_running_tasks, after_in_child=_running.clear)


class Workers(Executor):
    """One pool for frames, their tiles, and the tiles' substreams.

    A thread of the pool does the tasks that it waits for if no other has begun them. So maps may nest,
    and inner work spreads only over threads that have nothing else to do.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.threads = runtime, runtime.threads or all_cores()
        self.cluster = Cluster(runtime.scheduler) if runtime.scheduler else None
        self._width = max(self.threads, self.cluster.threads if self.cluster else 0)
        self._thread, self._reporting, self._reported = local(), Lock(), 0.0
        self._open_pool()

    def _open_pool(self) -> None:
        self._process = os.getpid()
        self._pool = ThreadPoolExecutor(self._width, initializer=partial(setattr, self._thread, "ours", True))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        if self.cluster:
            self.cluster.close()  # first, which wakes the threads that wait for it
        self._pool.shutdown(wait, cancel_futures=cancel_futures)

    def with_runtime(self, **changes: Any) -> "Workers":
        """The same threads and cluster, with another backend, say."""
        other = copy(self)
        other.runtime = replace(self.runtime, **changes)
        return other

    def report(self, fraction: float) -> None:
        if self.runtime.progress:
            with self._reporting:
                self._reported = max(self._reported, min(fraction, 1.0))
                self.runtime.progress(self._reported)

    def map(self, fn: Callable[..., U], *iterables: Iterable[Any], **_: Any) -> Iterator[U]:
        """As `Executor.map`, but lazy, and at most 32 items ahead."""
        memory = MEMORY_BYTES // 32
        return self.ahead(lambda items: fn(*items), zip(*iterables, strict=False), lambda _: memory)

    def ahead(
        self, function: Callable[[T], U], items: Iterable[T], memory: Callable[[T], int]
    ) -> Iterator[U]:
        """Results in order, computed only as far ahead as the threads and the memory allow."""
        if self._width == 1:
            yield from map(function, items)
            return
        if self._process != os.getpid():  # A fork, such as a data loader makes, copies no threads.
            self._open_pool()
        pending: deque[_Task[U]] = deque()
        try:
            for item in items:
                needed = memory(item)
                while pending and (
                    len(pending) >= 2 * self._width or needed + sum(t.memory for t in pending) > MEMORY_BYTES
                ):
                    yield self._first(pending)
                pending.append(self._start(partial(function, item), needed))
            while pending:
                yield self._first(pending)
        finally:
            for task in pending:
                task.offer.clear()

    def _start(self, work: Callable[[], U], memory: int) -> _Task[U]:
        result: Future[U] = Future()
        offer = [(work, result)]
        if memory < SMALL_BYTES and not self.cluster:
            _take(offer)
        else:
            self._pool.submit(_take, offer)
        return _Task(result, memory, offer)

    def _first(self, pending: deque[_Task[U]]) -> U:
        if hasattr(self._thread, "ours"):
            while not pending[0].result.done() and any(_take(task.offer) for task in pending):
                pass
        return pending.popleft().result.result()
