import io
from dataclasses import replace

import laspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sample_files import copc, independent, las, reread, written

from hybridinr_jax import files

KINDS = [(0, "1.1"), (1, "1.1"), (2, "1.2"), (3, "1.2"), (4, "1.3"), (5, "1.3")]
KINDS += [(point_format, "1.4") for point_format in (1, 6, 7, 8, 9, 10)]
CRS = laspy.VLR("LASF_Projection", 2112, record_data=b'PROJCS["somewhere"]\0')
NOTE = laspy.VLR("someone", 7, record_data=b"kept")
EXTRA = [
    laspy.ExtraBytesParams("height", "i2", scales=[0.5], offsets=[10]),
    laspy.ExtraBytesParams("normal", "3u1"),
]

both = pytest.mark.parametrize("suffix", [".las", ".laz"])


def load(data):
    return laspy.read(io.BytesIO(data))


def full(suffix, count=50):
    return las(7, "1.4", count, suffix == ".laz", EXTRA, vlrs=[NOTE], evlrs=[CRS, NOTE])


@both
@pytest.mark.parametrize(("point_format", "version"), KINDS)
def test_every_point_format(point_format, version, suffix):
    data = las(point_format, version, compressed=suffix == ".laz")
    cloud, (positions, attributes) = reread(data, suffix), independent(data, suffix)
    assert_array_equal(cloud.positions, positions)
    np.testing.assert_equal(cloud.attributes, attributes)
    other = written(files.read(data, suffix), ".las" if suffix == ".laz" else ".laz")
    assert load(other).header.are_points_compressed == (suffix == ".las")
    assert load(other).points.array.tobytes() == load(data).points.array.tobytes()


def test_version_1_0():
    data = bytearray(las(1, "1.1"))
    data[25] = 0
    assert len(reread(data, ".las")) == 50


@both
@pytest.mark.parametrize("count", [0, 50])
def test_extra_bytes_and_records_survive_a_change_of_compression(suffix, count):
    data = full(suffix, count)
    attributes = reread(data, suffix).attributes
    assert_array_equal(attributes["height"], np.asarray(load(data)["height"]))
    assert_array_equal(attributes["normal_2"], load(data)["normal"][:, 2])
    cloud = files.read(data, suffix)
    assert files.extras(cloud)[-2:] == ["crs", "vlrs"]
    other = load(written(cloud, ".las" if suffix == ".laz" else ".laz"))
    assert other.points.array.tobytes() == load(data).points.array.tobytes()
    assert [record.record_id for record in other.evlrs] == [2112, 7]
    assert other.vlrs.get_by_id("someone")[0].record_data == b"kept"


def test_extra_bytes_that_are_described_wrongly_are_still_kept():
    data = las(extra=[laspy.ExtraBytesParams("my_height", "u2")]).replace(b"my_height", b"intensity")
    assert len(reread(data, ".las")) == 50


@both
@pytest.mark.parametrize("count", [0, 20])
def test_geometry_alone_keeps_scale_and_crs(suffix, count):
    data = full(suffix)
    bare = files.geometry_only(files.read(data, suffix))
    found = load(written(replace(bare, positions=bare.positions[:count])))
    assert_array_equal(found.xyz, load(data).xyz[:count])
    assert [record.record_id for record in found.evlrs] == [2112]
    assert not found.vlrs.get_by_id("someone")
    if count:
        assert_array_equal([found.header.mins, found.header.maxs], [found.xyz.min(0), found.xyz.max(0)])


def test_laz_of_several_chunks():
    data = las(0, count=120_000, compressed=True)
    assert_array_equal(reread(data, ".laz").positions, load(data).xyz)


def test_copc_comes_back_byte_for_byte_until_its_points_change():
    cloud = files.read(copc(), ".laz")
    assert cloud.layout.format == "copc" and written(cloud) == copc()
    moved = written(replace(cloud, positions=cloud.positions + 1))
    assert not load(moved).vlrs.get_by_id("copc")
    assert_array_equal(load(moved).X, cloud.positions[:, 0] + 1)


def test_points_that_the_header_does_not_count_are_named():
    data = bytearray(las())
    data[107:111] = bytes(4)
    assert len(reread(data, ".las")) == 0
    assert "trailer" in files.extras(files.read(data, ".las"))


def test_an_extra_field_called_z_is_no_coordinate():
    named = las(extra=[laspy.ExtraBytesParams("other", "i4")])
    data = named.replace(b"other", b"z\0\0\0\0")
    assert_array_equal(reread(data, ".las").positions, load(named).xyz)
    assert_array_equal(reread(data, ".las").attributes["z"], load(named).other)
    assert written(files.read(data, ".las", files.Reading(format1=True))) == data
