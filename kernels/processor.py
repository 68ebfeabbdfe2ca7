"""What this process has of its machine's processor. Importing this module loads nothing heavy."""

import math
import os
from contextlib import suppress
from pathlib import Path

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # a container's microseconds in each period, and that period


def all_cores() -> int:
    """The cores that this process may use. A container may see far more than it has time on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no such file, or "max"
        quota, period = map(int, CPU_QUOTA.read_bytes().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def has_arm_dot_product() -> bool:
    """LLVM leaves this feature out of a host's, so ask NumPy, which asks the operating system."""
    from numpy._core._multiarray_umath import __cpu_features__

    return __cpu_features__.get("ASIMDDP", False)
