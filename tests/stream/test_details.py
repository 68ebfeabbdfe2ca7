"""`info` says where each frame is and what it holds."""

import json
import struct
from pathlib import Path

import laspy
import numpy as np
import pytest
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.format import boxes

FAST = {"preset": "fast", "time_budget": 0}
WKT = 'PROJCS["RGF93 / Lambert-93",AUTHORITY["EPSG","2154"]]'


def geo_keys(*keys):
    rows = [(1, 1, 0, len(keys)), *((key, 0, 1, value) for key, value in keys)]
    return 34735, b"".join(struct.pack("<4H", *row) for row in rows)


@pytest.mark.parametrize(
    ("record", "crs"),
    [
        (None, None),
        ((2112, WKT.encode() + b"\0"), WKT),
        (geo_keys((2048, 4289), (3072, 28992), (4096, 5709)), "EPSG:28992+5709"),
        (geo_keys((2048, 4326)), "EPSG:4326"),
        (geo_keys((2048, 4326), (3072, 32767)), "user-defined GeoTIFF keys"),
    ],
)
def test_a_survey_tile(command, record, crs):
    las = laspy.read(samples.write(Path("a.las"), samples.scan(300)))
    if record:
        las.vlrs.append(laspy.VLR("LASF_Projection", record[0], "", record[1]))
    las.write("a.las")
    hpc.encode("a.las", **FAST)
    (entry,) = json.loads(command("info", "a.las.hpc", "--json").out)["entries"]
    assert np.allclose(entry["bounds"], [las.header.mins, las.header.maxs], rtol=0, atol=1e-6)
    assert entry["crs"] == crs and entry["attributes"] == list(hpc.decompress("a.las.hpc")[0].attributes)
    listed = command("info", "a.las.hpc", "--list").out
    assert "bounds 512345" in listed and "intensity" in listed
    assert ("CRS RGF93 / Lambert-93\n" if crs == WKT else crs or "") in listed


def test_bounds_are_those_of_the_finite_points_that_come_back():
    clouds = [
        np.array([[0.26, -1, 2], [np.nan, 9, 9], [1, 1, 300.1]]),
        np.empty((0, 3)),
        np.full((1, 3), np.inf),
    ]
    entries = hpc.info(hpc.compress(clouds, step=0.5, **FAST)).entries
    assert [entry.bounds for entry in entries] == [((0.5, -1, 2), (1, 1, 300)), None, None]


def test_a_frame_that_is_stored_as_bytes(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,height\n1.5,2,3,4\n")
    (entry,) = hpc.info(hpc.encode(tmp_path / "a.csv", **FAST).output).entries
    assert (entry.stored_as_bytes, entry.bounds, entry.attributes) == (True, ((1.5, 2, 3),) * 2, ("height",))


def test_format_1_has_attributes_but_no_bounds():
    entries = hpc.info(Path(__file__).parents[1] / "golden" / "formats.hpc").entries
    assert all(entry.bounds is None and entry.attributes is not None for entry in entries)


@pytest.mark.parametrize(
    ("value", "size"), [(255, 6), (-1, 12), (0.5, 24), (40_000, 24), (0.1, 48), (1e300, 48)]
)
def test_a_box_takes_the_fewest_bytes_that_hold_it(value, size):
    box = (0.0, 1.0, float(value)), (2.0, 3.0, 4.0)
    assert (len(boxes.pack(box)), boxes.unpack(boxes.pack(box))) == (size, box)


def test_only_a_small_file_that_is_alone_goes_without_its_box(tmp_path):
    path = samples.write(tmp_path / "in" / "a.ply", samples.terrain(20))
    alone, among = (hpc.encode(given, **FAST) for given in (path, path.parent))
    assert alone.entries[0].bounds is None and not alone.entries[0].stored_as_bytes
    assert hpc.info(alone.output).entries[0].bounds == among.entries[0].bounds is not None
