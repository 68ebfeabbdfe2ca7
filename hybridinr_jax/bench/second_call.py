"""Decode a stream's first frame, then time decoding its first few: the cost of frames without start-up."""

import sys
import tempfile
import time
from pathlib import Path

from hybridinr_jax import api

if __name__ == "__main__":
    stream, output, count, result = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        api.decode(stream, Path(folder) / Path(output).name, frames=slice(1))
    start = time.perf_counter()
    api.decode(stream, output, frames=slice(int(count)))
    Path(result).write_text(str(time.perf_counter() - start))
