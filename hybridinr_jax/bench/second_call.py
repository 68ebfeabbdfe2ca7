"""Decode a stream's first frame, then time decoding its first few: the cost of frames without start-up."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from hybridinr_jax import api


def seconds(stream: str, output: Path, frames: int) -> float:
    start = time.perf_counter()
    api.decode(stream, output, frames=slice(frames))
    return time.perf_counter() - start


def discarded(stream: str, output: Path, frames: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return seconds(stream, Path(folder) / output.name, frames)


if __name__ == "__main__":
    stream, output, frames, repeats, result = sys.argv[1:]
    discarded(stream, Path(output), 1)
    times = [discarded(stream, Path(output), int(frames)) for _ in range(int(repeats) - 1)]
    Path(result).write_text(str(median([*times, seconds(stream, Path(output), int(frames))])))
