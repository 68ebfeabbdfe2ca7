"""Write the golden streams that do not exist yet: `PYTHONPATH=tests python -m golden.make`.

A stream that exists stands for those that users hold. Never replace or remove one.
"""

import hashlib
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from clouds import comb, lattice, surface, sweep
from sample_files import copc
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.configs import presets
from hybridinr_jax.signals import model

FOLDER = Path(__file__).parent
MANIFEST = FOLDER / "manifest.json"


def digest(clouds):
    """Of the type and every bit of each frame's positions and attributes."""
    arrays = [array for cloud in clouds for array in (cloud.positions, *cloud.attributes.values())]
    return hashlib.sha256(
        b"".join(array.dtype.str.encode() + array.tobytes() for array in arrays)
    ).hexdigest()


def overfitted(preset, name):
    config = presets.get_config(preset)
    config.overfit.update(steps=64, min_nodes=0, max_epochs=64.0, rate_weight=4.0)
    frames = [comb(36), sweep() // 8] if "sparse" in name else [comb(36), surface(40)]
    return hpc.compress(
        [cells.astype("f4") for cells in frames], config=config, models=[name], geometry_only=True
    )


def from_files(folder, **options):
    return Path(hpc.encode(folder, folder.with_suffix(".hpc"), force=True, **options).output).read_bytes()


def every_format(folder):
    positions = samples.terrain(14)[np.random.default_rng(0).permutation(196)]
    cloud = hpc.Cloud(positions / 4 - 2, {"intensity": (positions[:, 2] * 9).astype("u2")})
    for suffix in ".ply", ".pcd", ".las", ".laz", ".npy", ".csv", ".xyz", ".pts":
        samples.write(folder / f"cloud{suffix}", cloud)
    np.column_stack([sweep(3, 101) / 1000, np.arange(303) % 7]).astype("f4").tofile(folder / "sweep.bin")
    rows = [f"{x};{y};{z};n{x:.0f}".replace(".", ",") for x, y, z in cloud.positions]
    (folder / "sheet.csv").write_bytes("\r\n".join(["\ufeffSurvey", "X;Y;Z;Name", *rows, ""]).encode())
    header = "ply\nformat ascii 1.0\nelement vertex 196\n" + "".join(f"property float {a}\n" for a in "xyz")
    header += "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    (folder / "mesh.ply").write_text(
        header + "".join(f"{x} {y} {z}\n" for x, y, z in cloud.positions) + "3 0 1 2\n"
    )
    return folder


def copc_file(folder):
    """It decodes only while lazrs writes the same bytes, so a version that does not is caught here."""
    folder.mkdir()
    (folder / "site.copc.laz").write_bytes(copc())
    return folder


def recipes(scratch):
    for preset in presets.NAMES:
        for name in presets.get_config(preset).models:
            yield f"{preset}-{name}", lambda p=preset, n=name: overfitted(p, n)
    scan, own = samples.scan(300), replace(model.named("dense-prior"), name="own")
    yield "folder", lambda: from_files(samples.survey(scratch / "survey"))
    yield "formats", lambda: from_files(every_format(scratch / "formats"))
    yield "copc", lambda: from_files(copc_file(scratch / "copc"))
    yield "tail", lambda: hpc.compress(lattice(66), geometry_only=True, time_budget=0)
    yield "any-order", lambda: hpc.compress(scan, any_order=True)
    yield "step", lambda: hpc.compress(scan, step=0.01)
    yield "geometry-only", lambda: hpc.compress(scan, geometry_only=True)
    yield (
        "odd-floats",
        lambda: hpc.compress([np.array([[np.nan, -0.0, 1e300], [np.inf, 0.1, 5e-324]]), np.zeros((0, 3))]),
    )
    yield "lanes", lambda: hpc.compress(samples.terrain(300), models=["dense-prior"], time_budget=0)
    yield "embedded-model", lambda: hpc.compress(samples.terrain(20), models=[own])


if __name__ == "__main__":
    manifest = json.loads(MANIFEST.read_text()) if MANIFEST.exists() else {"models": {}, "streams": {}}
    for name in model.shipped_names():
        manifest["models"].setdefault(name, model.named(name).hash.hex())
    with tempfile.TemporaryDirectory() as scratch:
        for name, make in recipes(Path(scratch)):
            if name not in manifest["streams"]:
                stream = make()  # which the encoder has compared with its input
                (FOLDER / f"{name}.hpc").write_bytes(stream)
                manifest["streams"][name] = digest(hpc.decompress(stream))
                MANIFEST.write_text(json.dumps(manifest, indent=2) + "\n")
