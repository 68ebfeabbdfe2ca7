"""Generated inputs, and a way to compare folders, for the tests and the scripts beside them."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridinr_jax import Cloud, files
from hybridinr_jax.configs import ablations, presets
from hybridinr_jax.signals import enhancement, model


def terrain(side, phase=0.0):
    """A dense surface of side² points, as float32 [N, 3] in lexicographic order."""
    x, y = np.arange(side, dtype=np.float32)[:, None], np.arange(side, dtype=np.float32)
    positions = np.empty((side, side, 3), np.float32)
    positions[..., 0], positions[..., 1] = x, y
    waves = 9 * np.sin(x / 23 + phase) * np.cos(y / 31) + 2 * np.sin(x / 7 - y / 11 + 2 * phase)
    positions[..., 2] = np.floor(12 + waves)
    return positions.reshape(-1, 3)


def scan(count, seed=0):
    """Millimetres in UTM, in no order, with attributes and a duplicate."""
    rng = np.random.default_rng(seed)
    millimetres = rng.integers(0, 300, (count, 3)) + np.array([512_345_000, 4_320_978_000, 250_000])
    millimetres[-1] = millimetres[0]
    attributes = {"intensity": rng.integers(0, 4096, count, np.uint16), "time": np.arange(count) / 64}
    return Cloud(millimetres / 1000, attributes)


def write(path, cloud):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(files.write(cloud if isinstance(cloud, Cloud) else Cloud(cloud), path.suffix)))
    return path


def sequence(folder, frames, side=24):
    for number in range(frames):
        write(folder / f"{number}.ply", terrain(side, 0.2 * number))
    return folder


def survey(folder, seed=0):
    """A folder with every kind of entry."""
    write(folder / "day1" / "2.ply", terrain(16, seed))
    write(folder / "day1" / "10.ply", terrain(20, seed + 1))
    write(folder / "day2" / "2.ply", scan(60, seed))
    (folder / "calib.txt").write_text(f"P0: {seed} 0 0\n" * 20)
    (folder / "empty").mkdir()
    (folder / "latest").symlink_to("day2/2.ply")
    for number, path in enumerate([*sorted(folder.rglob("*")), folder]):
        os.utime(path, ns=(1_600_000_000_123_456_789 + number,) * 2, follow_symlinks=False)
    return folder


def contents(folder):
    """Each name below a folder with its bytes, its link's target, or None for a folder."""

    def content(path):
        return path.readlink() if path.is_symlink() else None if path.is_dir() else path.read_bytes()

    return {str(path.relative_to(folder)): content(path) for path in Path(folder).rglob("*")}


def small_gopcs(tiles):
    """No overfitting, an octree even for a few points, and GoPCs of this many tiles."""
    config = ablations.ablate(presets.get_config("fast"), "prior_only")
    config.gopc, config.gopc_points, config.quick = tiles, 0, False
    return config


def unshipped_model():
    return replace(model.named(presets.get_config("fast").models[0]), name="mine")


def random_enhancement(base, seed=0):
    """A valid enhancement of a few weights, made without overfitting."""
    rng = np.random.default_rng(seed)
    logits = np.full(enhancement.CHANCES, -20)
    return enhancement.encode(
        {
            name: enhancement.Change(
                enhancement.STEP_ONE, logits, (rng.random(tensor.shape) < 0.002).astype(int)
            )
            for name, tensor in base.refined.items()
        }
    )


def run(script, folder):
    """The exit status of a Python script, in a process that imports what this one does."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.call([sys.executable, "-c", script], cwd=folder, env=environment)


def listing(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())
