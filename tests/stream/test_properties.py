"""Formats, switches and selections in seeded combinations, judged by other libraries' readers.

Each point keeps its attributes and its scan, and nothing changes that was not asked for.
"""

import io
import itertools
import os
import re
import shlex

import laspy
import numpy as np
import plyfile
import pypcd4
import pytest
from sample_files import independent, npy, pcd, ply

import hybridinr_jax as hpc

POINTS, RGB = 240, ("red", "green", "blue")
SWITCHES = [
    {},
    {"any_order": True},
    {"step": 0.05},
    {"step": 0.05, "any_order": True},
    {"geometry_only": True},
]
TARGETS = [".ply", ".pcd", ".las", ".laz", ".npy", ".csv", ".txt", ".pts", ".bin"]
# For a longer search: HYBRIDINR_SEEDS=20 pytest tests/stream/test_properties.py
SEEDS = range(int(os.environ.get("HYBRIDINR_SEEDS", "1")))


def points(rng, kind="f4", packed=False):
    """Centimetres, some of them twice. The intensity tells the points apart."""
    colour = [("rgb", "u4")] if packed else [(name, "u1") for name in RGB]
    rows = np.zeros(POINTS, [*((axis, kind) for axis in "xyz"), ("intensity", "u2"), *colour])
    cells = rng.integers(-20, 60, (POINTS, 3))
    cells[-5:] = cells[:5]
    for axis, column in zip("xyz", cells.T, strict=True):
        rows[axis] = column / 100
    rows["intensity"] = rng.permutation(2000)[:POINTS] + 1
    for name, _ in colour:
        rows[name] = rng.integers(0, 1 << (24 if packed else 8), POINTS)
    return rows


def survey(rng, point_format, version, compressed):
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.scales, header.offsets = np.full(3, 0.01), rng.integers(-9, 9, 3) * 100.0
    header.file_source_id, header.global_encoding.gps_time_type = 7, 1
    header.add_extra_dim(laspy.ExtraBytesParams("height", "i2", scales=[0.5], offsets=[10]))
    header.vlrs.append(laspy.VLR("LASF_Projection", 2112, record_data=b'PROJCS["somewhere"]\0'))
    header.vlrs.append(laspy.VLR("someone", 7, record_data=b"kept"))
    data, rows = laspy.LasData(header), points(rng, "f8")
    data.points = laspy.ScaleAwarePointRecord.zeros(POINTS, header=header)
    for name in rows.dtype.names:
        data[name] = rows[name] * np.uint16(256) if name in RGB else rows[name]
    data.gps_time, data.height = 3e8 + rng.random(POINTS), rng.integers(0, 99, POINTS)
    for name in "return_number", "number_of_returns", "classification", "user_data", "point_source_id":
        data[name] = rng.integers(1, 6, POINTS)
    data.write(out := io.BytesIO(), do_compress=compressed)
    return out.getvalue()


def lines(rows, delimiter=" "):
    return "".join(
        delimiter.join([*(f"{v:.2f}" for v in row[:3]), *map(str, row[3:])]) + "\n" for row in rows.tolist()
    )


def text_ply(rng):
    header = ply(rows := points(rng), text=True, comments=["mine"]).partition(b"end_header\n")
    return b"".join(header[:2]) + lines(rows).encode()


def scans(rng):
    return "".join(f"{len(rows)}\n{lines(rows)}" for rows in np.split(points(rng), [90, 200])).encode()


def sweep(rng):
    rows = points(rng)[:-1]  # so that its size fits four columns, and not five
    return np.column_stack([rows[name] for name in ("x", "y", "z", "intensity")]).astype("f4").tobytes()


FILES = {
    "little.ply": lambda rng: ply(points(rng), comments=["mine"]),
    "big.ply": lambda rng: ply(points(rng, "f8"), byte_order=">"),
    "text.ply": text_ply,
    "binary.pcd": lambda rng: pcd(points(rng, packed=True)).replace(b"VIEWPOINT 0.0", b"VIEWPOINT 7.5"),
    "compressed.pcd": lambda rng: pcd(np.sort(points(rng, "f8", True), order="x"), "binary_compressed"),
    "text.pcd": lambda rng: pcd(points(rng, "f8", True), "ascii"),
    "old.las": lambda rng: survey(rng, 3, "1.2", False),
    "old.laz": lambda rng: survey(rng, 3, "1.2", True),
    "new.laz": lambda rng: survey(rng, 7, "1.4", True),
    "records.npy": lambda rng: npy(points(rng)),
    "titled.csv": lambda rng: ("x,y,z,intensity,red,green,blue\n" + lines(points(rng), ",")).encode(),
    "scans.pts": scans,
    "sweep.bin": sweep,
}


def read_pts(data):
    """Each count must be followed by that many rows."""
    rest, rows, numbers = data.decode().splitlines(), [], []
    for scan in itertools.count():
        if not rest:
            break
        count, *rest = rest
        assert len(rest) >= int(count)
        rows, rest = rows + [line.split() for line in rest[: int(count)]], rest[int(count) :]
        numbers += [scan] * int(count)
    table = np.array(rows or np.zeros((0, 3)), float)
    names = {3: [], 4: ["intensity"], 6: RGB, 7: ["intensity", *RGB]}[table.shape[1]]
    columns = dict(zip(names, table.T[3:], strict=True))
    return table[:, :3], columns | ({"scan": np.array(numbers)} if scan > 1 else {})


def table(path):
    """Positions, and attributes with each channel of a colour in 8 bits."""
    data = path.read_bytes()
    if path.suffix == ".pts":
        return read_pts(data)
    if path.suffix == ".bin":
        rows = np.frombuffer(data, "f4").reshape(-1, 4)
        return rows[:, :3], {"intensity": rows[:, 3]}
    positions, columns = independent(data, path.suffix)
    if "rgb" in columns:
        bits = np.array(columns.pop("rgb")).view("u4")
        columns |= {name: (bits >> shift) & 255 for name, shift in zip(RGB, (16, 8, 0), strict=True)}
    if path.suffix in (".las", ".laz") or any(columns.get(name, np.zeros(1)).max() > 255 for name in RGB):
        columns |= {name: columns[name] / 256 for name in RGB if name in columns}
    return positions, columns


def surroundings(path):
    """What a file holds besides its points."""
    data = path.read_bytes()
    match path.suffix:
        case ".las" | ".laz":
            found = laspy.read(io.BytesIO(data))
            header = found.header
            returns = np.bincount(found.return_number, minlength=6)[1:6]
            assert header.number_of_points_by_return[:5].tolist() == returns.tolist()
            np.testing.assert_allclose(
                [header.mins, header.maxs], [found.xyz.min(0), found.xyz.max(0)], atol=1e-9
            )
            records = [
                (r.user_id, r.record_id, r.record_data_bytes()) for r in header.vlrs if r.record_id != 4
            ]
            return (
                header.version,
                header.global_encoding.value,
                header.file_source_id,
                list(header.scales),
                records,
            )
        case ".ply":
            found = plyfile.PlyData.read(io.BytesIO(data))
            return found.text, found.byte_order, found.comments, found["vertex"].data.dtype["x"]
        case ".pcd":
            found = pypcd4.PointCloud.from_fileobj(io.BytesIO(data)).metadata
            return found.data, found.viewpoint, found.size[:3]
    return None


def centimetres(positions):
    cells = np.rint(np.asarray(positions, float) * 100)
    np.testing.assert_allclose(positions, cells / 100, rtol=0, atol=1e-7)
    return cells.astype(int)


def expected_table(paths, switches, box):
    """The inputs' points in turn, after the switches and the box."""
    all_cells, all_columns = [], []
    for positions, columns in map(table, paths):
        cells = centimetres(positions)
        cells = np.rint(cells / 5).astype(int) * 5 if "step" in switches else cells
        if "geometry_only" in switches:
            cells, columns = np.unique(cells, axis=0), {}
        inside = ((cells >= box[0]) & (cells <= box[1])).all(axis=1) if box else slice(None)
        all_cells.append(cells[inside])
        all_columns.append({name: column[inside] for name, column in columns.items()})
    return np.concatenate(all_cells), {n: np.concatenate([c[n] for c in all_columns]) for n in all_columns[0]}


def assert_holds(path, cells, columns, drop, ordered):
    positions, found = table(path)
    kept = [name for name in columns if name not in drop and not (name in RGB and "rgb" in drop)]
    for name in found.keys() - set(kept):  # A format may have fields that the points lack.
        assert set(found[name].tolist()) <= ({0, 1} if "return" in name else {0}), name
    ours = np.column_stack(
        [centimetres(positions), *(found.get(name, np.zeros(len(cells))) for name in kept)]
    )
    theirs = np.column_stack([cells, *(columns[name] for name in kept)])
    if not ordered:
        ours, theirs = (rows[np.lexsort(rows.T)] for rows in (ours, theirs))
    np.testing.assert_array_equal(ours, theirs)


def decode_accepting_losses(stream, output, drop, **options):
    """Adds to `drop` whatever a refusal names, as a user would, and returns it."""
    for _ in range(4):
        try:
            hpc.decode(stream, output, drop=drop, **options)
        except hpc.CodecError as error:
            assert not output.exists()
            drop = [*drop, *shlex.split(re.search("--drop=(.*)$", str(error))[1])[0].split(",")]
        else:
            return drop
    raise AssertionError(f"still refused with --drop={drop}")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", FILES)
def test_only_what_was_asked_for_changes(tmp_path, name, seed):
    rng = np.random.default_rng([seed, list(FILES).index(name)])
    (folder := tmp_path / "in").mkdir()
    paths = [folder / f"{letter}_{name}" for letter in "ab"]
    for path in paths:
        path.write_bytes(FILES[name](rng))
    own, outputs = paths[0].suffix, (tmp_path / str(number) for number in itertools.count())
    for switches in SWITCHES:
        stream = hpc.encode(folder, next(outputs), preset="fast", time_budget=0, **switches).output
        whole = "geometry_only" not in switches
        for shape, converts in itertools.product(["folder", "one", "merged"], [False, True]):
            target = rng.choice(TARGETS) if converts else own
            box = np.stack([rng.integers(-2, 1, 3), rng.integers(2, 7, 3)]) * 10
            box = box.tolist() if shape == "merged" or rng.random() < 0.5 else None
            choices = [[], ["intensity"], [*RGB], ["green"]][: 2 if own == ".bin" else 4]
            asked = choices[rng.integers(len(choices))] if whole else []
            output = next(outputs).with_suffix("" if shape == "folder" else target)
            options = (
                {"format": target} if shape == "folder" else {"only": paths[1].name} if shape == "one" else {}
            )
            print(switches, shape, target, box, asked)  # shown on a failure
            # Twelve steps of 0.05 are a little over 0.6 as a double, so then no face is put on a point.
            corners = box and (box + np.array([[-0.5], [0.5]]) * ("step" in switches)) / 100
            drop = decode_accepting_losses(stream, output, asked, box=corners, **options)

            if target == own and shape != "merged":
                assert drop == asked
            elif target not in (".pts", ".bin"):
                assert set(drop) - set(asked) <= {"comments", "crs", "vlrs", "viewpoint"}
            if shape == "folder":
                results = {output / path.with_suffix(target).name: [path] for path in paths}
                assert sorted(output.iterdir()) == list(results)
            else:
                results = {output: paths[shape == "one" :]}
            for result, sources in results.items():
                ordered = not switches.keys() & {"any_order", "geometry_only"}
                assert_holds(result, *expected_table(sources, switches, box), drop, ordered)
                if target == own and whole and (shape != "merged" or own in (".las", ".laz")):
                    assert surroundings(result) == surroundings(sources[0])
                if target == own and not (switches or box or drop) and name != "compressed.pcd":
                    assert result.read_bytes() == sources[0].read_bytes()
