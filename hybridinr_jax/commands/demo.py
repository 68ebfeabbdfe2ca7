"""`make demo`: generate coloured frames, and code them whole and as geometry alone."""

import filecmp
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import zstandard
from absl import flags

from hybridinr_jax import api, files
from hybridinr_jax.commands import terminal, wording
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud

USAGE = """
Generate a short coloured sequence in a temporary folder. Encode, decode and check it: first the whole
files, and then their geometry alone.

  python -m hybridinr_jax.commands.demo [--preset=fast|default|max]
"""
FRAMES = 2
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


def painted(positions: np.ndarray, seed: int) -> Cloud:
    """Bands of colour under a light from above, with a camera's noise."""
    x, y, z = (positions - 256).T
    bands = np.sin(np.arctan2(y, x) * 7 + z / 9)
    light = 0.7 + z / 200 + np.random.default_rng(seed).normal(0, 0.01, len(z))
    tints = {"red": 170 + 60 * bands, "green": 130 + 30 * bands, "blue": 120 - 70 * bands}
    return Cloud(positions, {name: (tint * light).astype(np.uint8) for name, tint in tints.items()})


def round_trip(frames: Path, back: Path, geometry_only: bool) -> None:
    stream, start = back.with_suffix(".hpc"), time.perf_counter()
    with terminal.progress_bar("encode") as progress:
        info = api.encode(
            frames, stream, preset=FLAGS.preset, geometry_only=geometry_only, verify=False, progress=progress
        )
    encoded = time.perf_counter()
    print(f"  encoded {wording.contents(info)} in {wording.size(info)}, {encoded - start:.1f} s", flush=True)
    api.decode(stream, back)
    print(f"  decoded in {time.perf_counter() - encoded:.1f} s", flush=True)


def same_points(first: Path, second: Path) -> bool:
    """In any order."""
    a, b = (files.read(path).positions for path in (first, second))
    return np.array_equal(a[np.lexsort(a.T)], b[np.lexsort(b.T)])


def main(arguments: list[str]) -> None:
    if arguments:
        raise flags.Error("the demo takes no input")
    terminal.explain_compilation()
    with tempfile.TemporaryDirectory() as folder:
        (frames := Path(folder, "frames")).mkdir()
        clouds = (painted(rippling_ring(0.3 * number), number) for number in range(FRAMES))
        contents = [b"".join(files.write(cloud, ".ply")) for cloud in clouds]
        for number, data in enumerate(contents):
            (frames / f"{number}.ply").write_bytes(data)
        size, zstd = sum(map(len, contents)), sum(len(zstandard.compress(data)) for data in contents)
        print(f"generated {FRAMES} coloured frames of a rippling ring: {size:,} bytes, or {zstd:,} with zstd")

        for title, geometry_only, same, verdict in (
            ("whole files", False, partial(filecmp.cmp, shallow=False), "is identical to its original"),
            ("geometry alone", True, same_points, "has the points of its original"),
        ):
            print(f"{title}:", flush=True)
            round_trip(frames, back := Path(folder, title), geometry_only)
            if not all(same(path, back / path.name) for path in frames.iterdir()):
                raise CodecError("the decoded files differ from the originals; please report this")
            print(f"  every file {verdict}")


if __name__ == "__main__":
    terminal.launch(main, USAGE, FLAGS)
