"""`make demo`: generate a short sequence, encode it, decode it and check it."""

import filecmp
import tempfile
import time
from pathlib import Path

import numpy as np
from absl import flags

from hybridinr_jax import api, files
from hybridinr_jax.commands import terminal, wording
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud

USAGE = """
Generate a short sequence in a temporary folder, encode it, decode it and check it.

  python -m hybridinr_jax.commands.demo [--preset=fast|default|max]
"""
FRAMES = 4
FLAGS = flags.FlagValues()
flags.DEFINE_string("preset", "default", "the preset to encode with", flag_values=FLAGS)


def rippling_ring(phase: float) -> np.ndarray:
    """The voxels of a torus with waves running round it, as float32 [N, 3] in lexicographic order."""
    around, across = np.meshgrid(np.linspace(0, 2 * np.pi, 2000), np.linspace(0, 2 * np.pi, 600), sparse=True)
    tube = 45 + 8 * np.sin(5 * around + phase) * np.cos(3 * across - phase)
    ring = 130 + tube * np.cos(across)
    axes = ring * np.cos(around), ring * np.sin(around), tube * np.sin(across)
    shape = (512, 512, 512)
    voxels = np.unique(np.ravel_multi_index([(axis + 256).astype(int) for axis in axes], shape))
    return np.stack(np.unravel_index(voxels, shape), axis=1).astype(np.float32)


def main(arguments: list[str]) -> None:
    if arguments:
        raise flags.Error("the demo takes no input")
    terminal.explain_compilation()
    with tempfile.TemporaryDirectory() as folder:
        frames, stream, back = (Path(folder, name) for name in ("frames", "frames.hpc", "back"))
        frames.mkdir()
        names = [f"{number}.ply" for number in range(FRAMES)]
        for number, name in enumerate(names):
            (frames / name).write_bytes(b"".join(files.write(Cloud(rippling_ring(0.3 * number)), ".ply")))
        print(f"generated {FRAMES} frames of a rippling ring", flush=True)

        start = time.perf_counter()
        with terminal.progress_bar("encode") as progress:
            info = api.encode(frames, stream, preset=FLAGS.preset, verify=False, progress=progress)
        encoded = time.perf_counter()
        print(f"encoded {wording.contents(info)} in {wording.size(info)}, {encoded - start:.1f} s")

        api.decode(stream, back)
        seconds = time.perf_counter() - encoded
        if filecmp.cmpfiles(frames, back, names, shallow=False)[0] != names:
            raise CodecError("the decoded files differ from the originals; please report this")
        print(f"decoded in {seconds:.1f} s, and every file is identical to its original")


if __name__ == "__main__":
    terminal.launch(main, USAGE, FLAGS)
