"""This machine: what it is, and what a command costs on it."""

import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from hybridinr_jax.errors import CodecError

VECTOR_FEATURES = ("avx2", "avx512_vnni", "avx_vnni", "asimd", "asimddp")


@dataclass(frozen=True)
class Hardware:
    cpu: str
    vector_features: str
    cores: int
    memory_bytes: int
    software: str

    def __str__(self) -> str:
        features = f" ({self.vector_features})" if self.vector_features else ""
        return f"{self.cpu}{features}, {self.cores} cores, {self.memory_bytes / 1e9:.0f} GB; {self.software}"


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int | None = None


def all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware() -> Hardware:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    words = {word for line in lines for word in line.split()}
    packages = (f"{name} {version(name)}" for name in ("hybridinr-jax", "jax", "numba"))
    return Hardware(
        cpu=next(names, platform.machine()),
        vector_features=" ".join(feature for feature in VECTOR_FEATURES if feature in words),
        cores=all_cores(),
        memory_bytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        software=", ".join([platform.system(), f"Python {platform.python_version()}", *packages]),
    )


def time_command(command: Sequence[object], cores: int) -> Cost:
    """The wall time and peak resident memory of a whole command, confined to some cores."""
    stopwatch = [sys.executable, "-I", "-S", Path(__file__).with_name("stopwatch.py"), cores]
    done = subprocess.run([*map(str, [*stopwatch, *command])], capture_output=True, text=True, errors="replace")
    seconds, peak, code = done.stdout.split() or ("", "", "unknown")
    if code != "0":
        last_words = done.stderr.strip().rpartition("\n")[2]
        raise CodecError(f"{Path(str(command[0])).name} ended with code {code}: {last_words}")
    return Cost(float(seconds), int(peak))


def total(costs: Sequence[Cost]) -> Cost:
    """The cost of commands run one after another."""
    return Cost(sum(cost.seconds for cost in costs), max(cost.peak_bytes or 0 for cost in costs) or None)
