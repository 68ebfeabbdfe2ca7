"""This machine: what it is, and what a command or a call costs on it."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels.processor import all_cores

VECTOR_FEATURES = ("avx2", "avx512_vnni", "avx_vnni", "asimd", "asimddp")
AVX2_ONLY = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}
REPEATS = 3  # A short measurement is the median of this many.
MOST_REPEATS, REPEAT_SECONDS = 9, 1.0  # A quick call is repeated until either is reached.
COMPILING_SHARE = 0.1  # of a call; with more than this, the call is timed again
T = TypeVar("T")


class Cpu(StrEnum):
    """What a command may use: all cores, one, or all cores with no instruction beyond AVX2."""

    ALL = "all"
    ONE = "one"
    AVX2 = "avx2"


@dataclass(frozen=True)
class Hardware:
    cpu: str
    vector_features: str
    cores: int
    memory_bytes: int
    software: str

    def __str__(self) -> str:
        features = f" ({self.vector_features})" if self.vector_features else ""
        memory = f", {self.memory_bytes / 1e9:.0f} GB" if self.memory_bytes else ""
        return f"{self.cpu}{features}, {self.cores} cores{memory}; {self.software}"


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int = 0  # of a command
    compile_seconds: float = 0.0  # the CPU time that a call took more while it compiled

    def time(self, busy: bool) -> float:
        """The wall clock says nothing on a machine that has other work."""
        return self.cpu_seconds if busy else self.seconds


def hardware() -> Hardware:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    words = {word for line in lines for word in line.split()}
    packages = (f"{name} {version(name)}" for name in ("jax", "numba"))
    return Hardware(
        cpu=next(names, platform.machine()),
        vector_features=" ".join(feature for feature in VECTOR_FEATURES if feature in words),
        cores=all_cores(),
        memory_bytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if os.name == "posix" else 0,
        software=", ".join([platform.system(), f"Python {platform.python_version()}", *packages]),
    )


@contextmanager
def one_core() -> Iterator[None]:
    """Confine this thread and those that it starts, where the system can.

    Threads spin while they wait for each other, so CPU time on several cores grows with the machine's load.
    """
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[os.getpid() % len(cores)]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def time_command(
    command: Sequence[object], cpu: Cpu = Cpu.ALL, environment: Mapping[str, str] | None = None
) -> Cost:
    """The time and the peak resident memory of a whole command."""
    if cpu == Cpu.AVX2 and "avx2" not in hardware().vector_features:
        raise CodecError("this CPU has no AVX2; leave it out of --cpus")
    cores = 1 if cpu == Cpu.ONE else all_cores()
    words = [sys.executable, "-I", "-S", Path(__file__).with_name("stopwatch.py"), cores, *command]
    variables = {**os.environ, **(AVX2_ONLY if cpu == Cpu.AVX2 else {}), **(environment or {})}
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, errors="replace", env=variables)
    if done.stdout.split()[3:] != ["0"]:
        last_words = done.stderr.strip().rpartition("\n")[2]
        raise CodecError(last_words.removeprefix("error: ") or f"{command[0]} failed without a word")
    seconds, cpu_seconds, peak, _ = done.stdout.split()
    return Cost(float(seconds), float(cpu_seconds), int(peak))


def time_module(
    module: str, *arguments: object, cpu: Cpu = Cpu.ALL, environment: Mapping[str, str] | None = None
) -> Cost:
    """As `time_command`, for a program of this package."""
    return time_command([sys.executable, "-P", "-m", f"hybridinr_jax.{module}", *arguments], cpu, environment)


def time_codec(*arguments: object, cpu: Cpu = Cpu.ALL, environment: Mapping[str, str] | None = None) -> Cost:
    return time_module("commands.codec", *arguments, cpu=cpu, environment=environment)


def time_call(function: Callable[[], object]) -> Cost:
    start, cpu_start = time.perf_counter(), time.process_time()
    function()
    return Cost(time.perf_counter() - start, time.process_time() - cpu_start)


def time_warm_call(function: Callable[[], object]) -> Cost:
    """As `time_call`, with compilation counted apart. The function may be called twice."""
    with _compilations() as spans:
        cost = time_call(function)
    compiling = reached = 0.0
    for start, end in sorted(spans):  # They nest and overlap.
        compiling, reached = compiling + max(0.0, end - max(start, reached)), max(end, reached)
    if compiling <= COMPILING_SHARE * cost.seconds:
        return cost
    warm = time_call(function)
    return replace(warm, compile_seconds=max(0.0, cost.cpu_seconds - warm.cpu_seconds))


def time_typical_call(function: Callable[[], T]) -> tuple[T, Cost]:
    """What a function returns, and the median CPU time of as many warm calls as there is time for."""
    results: list[T] = []
    costs = [time_warm_call(lambda: results.append(function()))]
    while len(costs) < MOST_REPEATS and total(costs).cpu_seconds < REPEAT_SECONDS:
        costs.append(time_call(function))
    return results[0], sorted(costs, key=lambda cost: cost.cpu_seconds)[(len(costs) - 1) // 2]


@contextmanager
def _compilations() -> Iterator[list[tuple[float, float]]]:
    """When JAX and Numba were compiling, or loading what they had compiled before."""
    from jax import monitoring
    from numba.core.event import install_recorder

    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **_: object) -> None:
        if "compile" in event:
            spans.append((start_time, end_time))

    monitoring.register_event_time_span_listener(listen)
    try:
        with install_recorder("numba:compiler_lock") as recorder:
            yield spans
    finally:
        monitoring.unregister_event_time_span_listener(listen)
    starts = (when for when, event in recorder.buffer if event.is_start)
    spans += zip(starts, (when for when, event in recorder.buffer if event.is_end), strict=False)


def total(costs: Sequence[Cost]) -> Cost:
    """The cost of commands run one after another."""
    seconds, cpu_seconds = sum(c.seconds for c in costs), sum(c.cpu_seconds for c in costs)
    return Cost(seconds, cpu_seconds, max(c.peak_bytes for c in costs))
