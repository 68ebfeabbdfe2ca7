"""Write the golden streams that do not exist yet: `PYTHONPATH=tests python -m golden.make`.

A stream that exists stands for those that users hold. Never replace or remove one.
"""

import hashlib
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from clouds import comb, depth_frame, frame_of_beams, lattice, surface, sweep, terrain_model
from packing import clouds as packed
from packing import instruments
from sample_files import copc, las, npy, pcd, ply, rows, xyz
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.configs import presets
from hybridinr_jax.signals import model

FOLDER = Path(__file__).parent
MANIFEST = FOLDER / "manifest.json"
FOLDERS_TO_REBUILD = "layouts", "stored", "stored-columns"


def digest(clouds):
    """Of the type and every bit of each frame's positions and attributes."""
    arrays = [array for cloud in clouds for array in (cloud.positions, *cloud.attributes.values())]
    # The code of NumPy's type for text differs between its releases, and its name does not.
    types = [str(array.dtype) if array.dtype.kind == "T" else array.dtype.str for array in arrays]
    pieces = (name.encode() + array.tobytes() for name, array in zip(types, arrays, strict=True))
    return hashlib.sha256(b"".join(pieces)).hexdigest()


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
    folder.mkdir()
    (folder / "site.copc.laz").write_bytes(copc())
    return folder


def _lines(table, delimiter=" "):
    return "".join(delimiter.join(f"{value:g}" for value in row) + "\n" for row in table).encode()


def layouts():
    """Files by name, in the layouts that `every_format` lacks."""
    points = rows(120, intensity="u2")
    for name in points.dtype.names:
        points[name] = points[name] // 4
    table = np.column_stack([xyz(points), points["intensity"]])
    coloured = np.column_stack([table, table[:, :3] * 8])
    return {
        "text.pcd": pcd(points, "ascii"),
        "compressed.pcd": pcd(points, "binary_compressed"),
        "big-endian.ply": ply(points, byte_order=">"),
        "fortran.npy": npy(np.asfortranarray(table)),
        "transposed.npy": npy(np.ascontiguousarray(table.T)),
        "scans.pts": b"70\n" + _lines(coloured[:70]) + b"50\n" + _lines(coloured[70:]),
        "kitti.bin": (table / 8).astype("<f4").tobytes(),  # its size fits five columns too
        "six-columns.bin": coloured[:, :6].astype("<f4").tobytes(),  # release 1.0 took it for KITTI
        "hash-names.csv": b"name,x,y,z\n" + b"".join(b"#%d,1,2,3\nA,%d,5,6\n" % (n, n) for n in range(60)),
    }


def too_small_to_code():
    """Frames that are stored as bytes, and so read again by the decoder. Release 1.0 misread many."""
    rng = np.random.default_rng(0)
    padded = b"FIELDS x y z _ i\nSIZE 4 4 4 1 4\nTYPE F F F U F\nCOUNT 1 1 1 4 1\nWIDTH 1\nHEIGHT 1\n"
    return {
        "kitti.bin": rng.normal(0, 9, 20).astype("<f4").tobytes(),
        "nuscenes.bin": np.column_stack([rng.normal(0, 9, (4, 4)), range(4)]).astype("<f4").tobytes(),
        "six-columns.bin": rng.normal(0, 9, 12).astype("<f4").tobytes(),
        "bytes.bin": bytes(rng.integers(0, 32, 32, np.uint8)),
        "array.npy": npy(rng.normal(0, 9, (2, 4))),
        "binary.ply": ply(rows(1), comments=["one point"]),
        "text.ply": ply(rows(1), text=True, comments=["one point"]),
        "padded.pcd": padded + b"POINTS 1\nDATA ascii\n1 2 3 0 0 0 0 5\n",
        "point.las": las(count=1),
        "matrix.txt": b"1 0 0 0.27\n0 1 0 -0.01\n0 0 1 0.08\n0 0 0 1\n",
        "gyro.csv": b"gyro_x,gyro_y,gyro_z,t\n0.1,0.2,0.3,5\n",
        "postcodes.csv": b"1000,48.02,11.9,a\n1007,47.28,11.8,b\n",
        "ids.txt": b"# ID, X, Y, Z, TRACK\n2 0.2 8.1 1.5 1 0\n5 6.4 8.0 1.9 1 1\n",
        "ditto.csv": b'x,y,z,d\n1,2,3,a\n4,5,6,"\n7,8,9,"\n2,4,6,b\n',
        "hash-names.csv": b"name,x,y,z\nA,1,2,3\n#1,4,5,6\n",
        "comma.csv": b"X;Y;Z\n1,5;2,5;3\nTotal;2,5;3\n",
        "scans.pts": b"2\n1 2 3 -9 4 5 6\n3 2 1 -8 6 5 4\n1\n7 8 9 -7 1 2 3\n",
    }


def folder_of(folder, contents):
    folder.mkdir()
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    return folder


def several_tiles(**options):
    """Tiles are cut short, to keep the stream small. Their rows interleave, and one row is not finite."""
    positions = samples.terrain(30)[np.arange(900).reshape(-1, 2, 30).swapaxes(0, 1).ravel()]
    positions[77, 2] = np.nan
    cloud = hpc.Cloud(positions, {"intensity": (np.arange(900) % 7).astype("u1")})
    with mock.patch("hybridinr_jax.packing.frame.row_limit", return_value=256):
        return hpc.compress(cloud, **options)


def by_position(points):
    return points[np.lexsort(points.T)].astype("f4")


def quick_methods():
    """Between them the frames use every quick method. The voxels are let off the size that theirs needs."""
    frames = [packed.firings(3000), packed.slanted(1500), packed.sweep(800), packed.painted(12)]
    with mock.patch("hybridinr_jax.packing.planner._QUICK_ROWS", 0):
        return hpc.compress(frames, preset="fast", time_budget=0)


def sweeps():
    """Two that share a fit with a driver's roundings, and one that was printed with six digits."""
    first, second = (instruments.sweep(4, driver=np.float32, ticks=36000, seed=seed)[0] for seed in range(2))
    second[::9] = np.nan
    six = instruments.printed(instruments.sweep(4, offsets=0.03)[0], ".6g")
    return [points.reshape(-1, 3) for points in (first, second, six)]


def moving_sweeps():
    """One timed by its ticks, and one by its azimuths after rounding."""
    still, times = instruments.sweep(offsets=0.03)[0], np.linspace(-1, 0, 512)[:, None] + np.zeros(8)
    by_tick = instruments.rows(instruments.moved(still, times)).astype("f4")
    return [by_tick, instruments.moved_by_azimuth(instruments.rows(still.swapaxes(0, 1)))]


def files_digest(folder):
    """Of each file's name and bytes, except where another library's compressor writes those."""
    paths = sorted(path for path in folder.iterdir() if path.name != "compressed.pcd")
    return hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in paths)).hexdigest()


def by_value_networks(preset, model_name, cloud):
    """With every column that they can take, however few its rows, and a brief overfitting."""
    config = presets.get_config(preset)
    config.columns.hope, config.least_share, config.overfit.max_steps = 1.0, 0.0, 0
    config.columns.models = (model_name,)
    config.columns.overfit.update(
        steps=64, steps_per_million=0, min_nodes=0, max_epochs=64.0, rate_weight=4.0
    )
    config.columns.overfit.always_send = True
    with mock.patch("hybridinr_jax.packing.offers.FEWEST_ROWS", 0):
        return hpc.compress(cloud, config=config)


def measured(positions, *names, size=100, dtype="u1"):
    """A cloud with these attributes, which vary smoothly along its rows."""
    rng, rows = np.random.default_rng(0), np.arange(len(positions))
    waves = (
        (1.2 + np.sin(rows / (9 + k)) + rng.normal(0, 0.03, len(rows))) * size for k in range(len(names))
    )
    return hpc.Cloud(positions, {name: wave.astype(dtype) for name, wave in zip(names, waves, strict=True)})


def recipes(scratch):
    colours = "red", "green", "blue"
    voxels, shots = measured(samples.terrain(30), *colours), instruments.sweep(4)[0].reshape(-1, 3)
    flight = np.cumsum(np.random.default_rng(0).integers(20, 60, (700, 3)), axis=0, dtype="i4") % 5000
    survey = measured(flight, "intensity", *colours, size=20_000, dtype="u2")
    yield "default-colour", lambda: by_value_networks("default", "colour", voxels)
    yield "max-colour-max", lambda: by_value_networks("max", "colour-max", voxels)
    yield "default-values", lambda: by_value_networks("default", "values", measured(shots, "intensity"))
    yield "max-values-max", lambda: by_value_networks("max", "values-max", survey)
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
    quick = {"preset": "fast", "time_budget": 0}
    yield "quick-methods", quick_methods
    yield "tiles", lambda: several_tiles(**quick)
    yield "tiles-geometry-only", lambda: several_tiles(geometry_only=True, **quick)
    yield "layouts", lambda: from_files(folder_of(scratch / "layouts", layouts()), **quick)
    yield "stored", lambda: from_files(folder_of(scratch / "stored", too_small_to_code()), **quick)
    yield "scanner", lambda: hpc.compress(sweeps(), **quick)
    yield "moving-scanner", lambda: hpc.compress(moving_sweeps(), **quick)
    yield "camera", lambda: hpc.compress(instruments.depth_frame().reshape(-1, 3), **quick)
    yield "moved-camera", lambda: hpc.compress(by_position(depth_frame()[2600:7800]), **quick)
    yield "planes", lambda: hpc.compress(frame_of_beams(4500), geometry_only=True, **quick)
    yield "height-map", lambda: hpc.compress(terrain_model(40).astype("f4"), **quick)
    ids = {"ids.csv": b"1,7,8,9\n2,4,6,5\n", "ids.bin": np.array([1, 0.3, 0.7, 1.9], "<f4").tobytes()}
    yield (
        "stored-columns",
        lambda: from_files(folder_of(scratch / "stored-columns", ids), columns="id,x,y,z", **quick),
    )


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
                if name in FOLDERS_TO_REBUILD:
                    manifest.setdefault("files", {})[name] = files_digest(Path(scratch, name))
                MANIFEST.write_text(json.dumps(manifest, indent=2) + "\n")
