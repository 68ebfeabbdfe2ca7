"""Taking part of a stream out: boxes, merged files, single entries and names."""

import io
import shlex
import struct
from pathlib import Path

import laspy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_files import copc, independent, las, pcd, ply, rows
from stream import samples
from stream.test_docs import blocks

import hybridinr_jax as hpc
from hybridinr_jax.format.reader import Reader, reading

FAST = {"preset": "fast", "time_budget": 0}
CRS = laspy.VLR("LASF_Projection", 2112, record_data=b'PROJCS["somewhere"]\0')
EVERYWHERE = ((-np.inf,) * 3, (np.inf,) * 3)


def tile(east, point_format=1, scale=0.01, offset=None, vlrs=(CRS,), standard_time=True, extra=()):
    """Ten metres square, with a point at each half metre."""
    header = laspy.LasHeader(point_format=point_format, version="1.4")
    header.scales, header.offsets = np.full(3, scale), np.array([east if offset is None else offset, 0, 0])
    header.global_encoding.value = int(standard_time)  # Its lowest bit says which time the file has.
    header.vlrs.extend(vlrs)
    for params in extra:
        header.add_extra_dim(params)
    data = laspy.LasData(header)
    x, y = np.mgrid[:10:0.5, :10:0.5].reshape(2, -1)
    data.x, data.y, data.z = east + x, y, x * y % 3
    data.intensity, data.gps_time = east + np.arange(400), 1 + east + x
    data.return_number = 1 + np.arange(400) % 3
    data.write(out := io.BytesIO())
    return out.getvalue()


@pytest.fixture
def stream_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def encode(contents, **options):
        for name, data in contents.items():
            Path("in", name).parent.mkdir(parents=True, exist_ok=True)
            Path("in", name).write_bytes(data)
        inputs = "in" if len(contents) > 1 else Path("in", *contents)
        return hpc.encode(inputs, "in.hpc", **FAST, **options).output

    return encode


def square(west, east):
    return (west, 2, -np.inf), (east, 4, np.inf)


def tenths(suffix):
    cells = np.mgrid[:20, :20, :1].reshape(3, -1).T - [5, 5, 0]
    if suffix == ".csv":
        return b"x,y,z\n" + b"".join(b"%.1f,%.1f,%.1f\n" % tuple(row) for row in cells / 10)
    if suffix == ".ply":
        return ply(np.rec.fromarrays((cells / 10).astype("f4").T, names="x,y,z"))
    header = laspy.LasHeader(point_format=0)
    header.scales, header.offsets = np.full(3, 0.1), np.array([-4e6, 0, 0])
    data = laspy.LasData(header)
    data.X, data.Y, data.Z = (cells + np.array([40_000_000, 0, 0])).T
    data.write(out := io.BytesIO())
    return out.getvalue()


@pytest.mark.parametrize("suffix", [".csv", ".las", ".ply"])
def test_a_box_takes_the_points_on_its_faces(stream_of, suffix):
    stream = stream_of({f"tenths{suffix}": tenths(suffix)})
    for low, high, count in (0, 0.3, 16), (-0.3, 0.7, 121), (0.7, 0.7, 1), (0.001, 0.299, 4), (-9, -0.5, 1):
        with hpc.open(stream, box=((low, low, 0), (high, high, 0))) as frames:
            assert len(frames[0]) == count


def test_a_box_does_not_round_to_coarse_floats():
    data = hpc.compress(np.array([[4320978.5, 0, 0], [4320978, 0, 0]], "f4"), **FAST)
    with hpc.open(data, box=((0, 0, 0), (4320978.3, 0, 0))) as frames:
        assert frames[0].positions.tolist() == [[4320978, 0, 0]]


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_an_empty_box_of_las_has_no_bounds(stream_of, suffix):
    hpc.decode(stream_of({"a.las": las()}), f"none{suffix}", box=square(0, 1))
    found = laspy.read(f"none{suffix}", laz_backend=laspy.LazBackend.Laszip)
    assert len(found) == 0 and not np.any([found.header.mins, found.header.maxs])


def test_an_empty_box_of_compressed_pcd_has_the_sizes_that_pcl_reads(stream_of):
    stream = stream_of({"a.pcd": pcd(np.tile(rows(2), 50), "binary_compressed")})
    hpc.decode(stream, "none.pcd", box=square(-9, -8))
    assert (
        Path("none.pcd")
        .read_bytes()
        .endswith(b"POINTS 0\nDATA binary_compressed\n" + struct.pack("<II", 0, 0))
    )


def test_a_part_of_a_mesh_must_do_without_its_faces(stream_of):
    stream = stream_of({"mesh.ply": ply(points := rows(), [[0, 1, 2]], byte_order=">")})
    half = (0, 0, 0), (50, 100, 100)
    with pytest.raises(hpc.CodecError, match=r"--drop=face$"):
        hpc.decode(stream, "half.ply", box=half)
    hpc.decode(stream, "half.ply", box=half, drop="face")
    assert Path("half.ply").read_bytes() == ply(points[points["x"] <= 50], byte_order=">")


def test_a_box_merges_tiles_under_their_header(stream_of):
    note = laspy.VLR("someone", 7, record_data=b"of the second tile")
    tiles = {
        "a.las": tile(0),
        "b.las": tile(10, scale=0.001, vlrs=[CRS, note]),
        "far.las": tile(50, 6, vlrs=[]),
    }
    result = hpc.decode(stream_of(tiles | {"notes.txt": b"none"}), "area.laz", box=square(8, 12))
    assert (result.files, result.frames, result.points) == (1, 2, 45)
    found, sources = laspy.read("area.laz"), [laspy.read(f"in/{name}.las") for name in "ab"]
    inside = [((s.xyz >= square(8, 12)[0]) & (s.xyz <= square(8, 12)[1])).all(axis=1) for s in sources]
    assert_allclose(
        found.xyz, np.concatenate([s.xyz[i] for s, i in zip(sources, inside, strict=True)]), atol=1e-9
    )
    for name, column in independent(Path("area.laz").read_bytes(), ".laz")[1].items():
        assert_array_equal(column, np.concatenate([s[name][i] for s, i in zip(sources, inside, strict=True)]))
    header = found.header
    assert (header.point_format.id, header.global_encoding.gps_time_type, header.scales[0]) == (1, 1, 0.001)
    assert [record.record_id for record in header.vlrs] == [2112, 7]
    assert_allclose([header.mins[:2], header.maxs[:2]], [[8, 2], [12, 4]])
    assert header.number_of_points_by_return.sum() == 45


@pytest.mark.parametrize(
    ("odd", "target", "drop"),
    [
        (lambda: tile(10, vlrs=[]), ".las", "crs"),
        (lambda: tile(10, standard_time=False), ".las", "gps_time"),
        (lambda: tile(10, 3), ".laz", "red,green,blue"),
        (lambda: tile(10, offset=np.pi), ".las", "precision"),
        (lambda: tile(10, extra=[laspy.ExtraBytesParams("height", "i2")]), ".las", "height"),
        (lambda: tile(10, vlrs=[CRS, laspy.VLR("LASF_Spec", 9, record_data=b"classes")]), ".las", "vlrs"),
        (lambda: tile(10) + b"uncounted" * 9, ".las", "trailer"),
    ],
)
def test_tiles_that_a_merge_would_harm_are_refused_by_name(stream_of, odd, target, drop):
    stream = stream_of({"a.las": tile(0), "odd.las": odd(), "z.las": tile(20)})
    with pytest.raises(hpc.CodecError, match=rf"odd\.las.*--drop={drop}$"):
        hpc.decode(stream, f"area{target}", box=EVERYWHERE)
    assert samples.listing() == ["in", "in.hpc"]
    assert hpc.decode(stream, f"area{target}", box=EVERYWHERE, drop=drop.split(",")).points == 1200
    expected = np.concatenate([laspy.read(path).xyz for path in sorted(Path("in").iterdir())])
    assert_allclose(
        laspy.read(f"area{target}").xyz, expected, rtol=0, atol=0.005 if drop == "precision" else 1e-9
    )


def test_extra_bytes_of_different_scales_merge_only_as_their_values(stream_of):
    kinds = [laspy.ExtraBytesParams("height", "i2", scales=[scale], offsets=[scale]) for scale in (1, 2)]
    stream = stream_of({"a.las": tile(0, extra=kinds[:1]), "b.las": tile(10, extra=kinds[1:])})
    with pytest.raises(hpc.CodecError, match=r"a\.las cannot be merged with b\.las.*\.ply"):
        hpc.decode(stream, "area.las", box=EVERYWHERE)
    with pytest.raises(hpc.CodecError, match=r"a\.las.*--drop=crs$"):
        hpc.decode(stream, "area.ply", box=EVERYWHERE)
    hpc.decode(stream, "area.ply", box=EVERYWHERE, drop="crs")
    assert_array_equal(
        independent(Path("area.ply").read_bytes(), ".ply")[1]["height"], np.repeat([1, 2], 400)
    )


def test_older_and_newer_point_formats_get_no_advice_that_cannot_help(stream_of):
    with pytest.raises(hpc.CodecError, match=r"a\.las cannot be merged with b\.las.*or a folder$"):
        hpc.decode(stream_of({"a.las": tile(0), "b.las": tile(10, 6)}), "area.las", box=EVERYWHERE)


def test_formats_merge_if_their_attributes_agree(stream_of):
    packed, apart = rows(30, "f8", rgb="u4"), rows(20, red="u1", green="u1", blue="u1")
    stream = stream_of(
        {"a.pcd": pcd(packed), "b.ply": ply(apart), "c.ply": ply(rows(red="u2", green="u2", blue="u2"))}
    )
    hpc.decode(stream, "both.ply", only=["a.*", "b.*"])
    positions, attributes = independent(Path("both.ply").read_bytes(), ".ply")
    assert_array_equal(positions[:, 0], [*packed["x"], *apart["x"]])
    assert_array_equal(attributes["blue"], [*packed["rgb"], *apart["blue"]])
    with pytest.raises(hpc.CodecError, match=r"with c\.ply.*depth"):
        hpc.decode(stream, "all.ply", box=EVERYWHERE)


def test_a_merge_rounds_no_integer():
    clouds = [
        hpc.Cloud(np.zeros((1, 3)), {"time": time}) for time in (np.array([2**53 + 1]), np.array([0.5]))
    ]
    with pytest.raises(hpc.CodecError, match=r"--drop=time$"):
        hpc.decode(hpc.compress(clouds, **FAST), "never.npy", box=EVERYWHERE)


def test_a_box_reads_and_writes_only_the_frames_that_have_points_in_it(stream_of, monkeypatch):
    corners = ply(np.array([(0, 0, 0), (99, 99, 0)], rows().dtype))
    tiny = b"x,y,z\n50,50,0\n"  # It is stored as bytes.
    tiles = {"west/a.las": tile(0), "east/b.las": tile(10), "around/c.ply": corners, "d.csv": tiny}
    stream, reads, blob = stream_of(tiles), [], Reader.blob
    monkeypatch.setattr(Reader, "blob", lambda *given: reads.append(1) or blob(*given))
    assert hpc.decode(stream, "part", box=square(10, 12)).files == 1
    assert list(samples.contents("part")) == ["east", "east/b.las"] and len(reads) == 2
    reads.clear()
    assert hpc.decode(stream, "none", box=square(200, 300)).files == 0 and not samples.listing("none")
    assert hpc.decode(stream, "none.ply", box=square(200, 300)).points == 0
    with hpc.open(stream, box=square(200, 300)) as frames:
        assert [len(frames[name]) for name in tiles if name != "d.csv"] == [0, 0, 0]
    assert not reads


def test_one_entry_becomes_one_file(stream_of):
    stream = stream_of({"a.las": tile(0), "day/b.las": tile(10), "calib.txt": b"P0: 1 2\n"})
    hpc.decode(stream, "client.laz", only="b.las")
    assert laspy.read("client.laz").points == laspy.read("in/day/b.las").points
    hpc.decode(stream, "same.las", frames=slice(1))
    hpc.decode(stream, "camera.txt", only="calib.txt")
    assert Path("same.las").read_bytes() == tile(0) and Path("camera.txt").read_bytes() == b"P0: 1 2\n"
    with pytest.raises(hpc.CodecError, match="--force"):
        hpc.decode(stream, "same.las", only="b.las")
    hpc.decode(stream, "folder.las/", only="a.las")
    assert samples.listing("folder.las") == ["a.las"]


def test_a_salvage_merges_what_is_intact(stream_of):
    stream = stream_of({"a.las": tile(0), "b.las": tile(10), "c.las": tile(20)})
    with reading(stream) as reader:
        data, middle = bytearray(Path(stream).read_bytes()), reader.frames[1]
    data[middle.offset - 1] ^= 1
    result = hpc.decode(data, "area.las", box=EVERYWHERE, salvage=True)
    assert len(laspy.read("area.las")) == 800 and "b.las" in result.lost[0]


def test_a_name_that_nothing_has_cannot_be_dropped(stream_of):
    stream = stream_of({"a.ply": ply(rows()), "b.las": tile(0)})
    for name in "GPS_time", "GPS*":
        with pytest.raises(hpc.CodecError, match=r"--drop names GPS.* intensity, .*gps_time, crs$"):
            hpc.decode(stream, "back", drop=["user_data", name])
    assert hpc.decode(stream, "back", drop=["gps_time", "face"]).frames == 2
    assert Path("back/a.ply").read_bytes() == ply(rows()) and laspy.read("back/b.las").point_format.id == 0


def test_only_copc_gets_the_name_of_copc(stream_of):
    stream = stream_of({"a.copc.laz": copc(), "b.las": tile(0)})
    half = (0, 0, 0), (289_814, np.inf, np.inf)
    for choice in {"only": "b.las"}, {"only": "a.*", "box": half}, {"box": EVERYWHERE}:
        with pytest.raises(hpc.CodecError, match=r"plain \.laz"):
            hpc.decode(stream, "out.copc.laz", **choice)
    with pytest.raises(hpc.CodecError, match=r"b\.las.*plain \.laz"):
        hpc.decode(stream, "out", format="copc.laz")
    hpc.decode(stream, "out.copc.laz", only="a.*")
    assert Path("out.copc.laz").read_bytes() == copc()
    hpc.decode(stream, "part", box=half)
    assert samples.listing("part") == ["a.laz", "b.las"]


def test_the_examples_in_the_docs(command):
    Path("tiles").mkdir()
    for name, data in ("west.las", tile(0)), ("east.las", tile(10)), ("calib.txt", b"P0: 1 2\n"):
        Path("tiles", name).write_bytes(data)
    for line in "".join(blocks("selecting.md", "sh")).splitlines():
        _, *arguments = shlex.split(line, comments=True)
        assert command(*arguments, *["--time-budget=0"] * ("encode" in line)).status == 0, line
    assert len(laspy.read("area.laz")) == 21 * 11 and samples.listing("area") == ["east.las", "west.las"]
    assert len(laspy.read("client.laz")) == 400 and Path("camera.txt").read_bytes() == b"P0: 1 2\n"
    assert laspy.read("untimed/east.las").point_format.id == 0 and Path("for-viewing/west.ply").exists()


def test_a_folder_that_exists_keeps_its_mode(stream_of):
    Path("in/day").mkdir(parents=True, mode=0o700)
    stream = stream_of({"day/a.ply": ply(rows()), "b.ply": ply(rows())})
    Path("back/day").mkdir(parents=True)
    Path("back/day").chmod(0o775)
    hpc.decode(stream, "back")
    hpc.decode(stream, "new")
    assert [Path(name, "day").stat().st_mode & 0o777 for name in ("back", "new")] == [0o775, 0o700]


def test_frames_and_files_by_name(subject):
    with hpc.open(subject.data) as frames:
        assert_array_equal(frames["day1/10.ply"].positions, frames[1].positions)
        assert "day1/10.ply" in frames and "calib.txt" not in frames and frames.other_names == ["calib.txt"]
        assert [frames.read(name) for name in ("calib.txt", "day2/2.ply")] == [
            subject.expected[name] for name in ("calib.txt", "day2/2.ply")
        ]
        for name, advice in ("10.ply", "as in day1/10.ply"), ("calib.txt", "`read`"), ("x", "`names`"):
            with pytest.raises(KeyError, match=advice):
                frames[name]
        for name, advice in ("latest", "points at day2/2.ply"), ("empty", "no file"), ("x", "nothing"):
            with pytest.raises(hpc.CodecError, match=advice):
                frames.read(name)
