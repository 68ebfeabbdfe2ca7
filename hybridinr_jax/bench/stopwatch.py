"""Run a command on some cores, and print its wall seconds, CPU seconds, peak memory and exit code.

This is a program of its own because Linux starts a child's peak memory at its parent's.
"""

import os
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    cores, *command = sys.argv[1:]
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    start = time.perf_counter()
    code = subprocess.call(command, stdout=sys.stderr)
    seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(seconds, usage.ru_utime + usage.ru_stime, peak, code)
