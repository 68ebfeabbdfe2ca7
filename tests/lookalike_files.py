"""Files with the quirks that real programs give them, written by libraries other than ours."""

import io
from typing import NamedTuple

import laspy
import numpy as np
import plyfile
from sample_files import UTM, copc, las, pcd, ply, rows, xyz

COLOURS = dict.fromkeys(("red", "green", "blue"), "u1")
NORMALS = dict.fromkeys(("nx", "ny", "nz"), "f4")
FACES = [[0, 1, 2], [2, 3, 4, 5]]


class Lookalike(NamedTuple):
    data: bytes
    positions: np.ndarray
    attributes: list[str]


def _of(records, data):
    return Lookalike(data, xyz(records), list(records.dtype.names[3:]))


def _ply(records, *options, edit=lambda data: data, **named):
    return _of(records, edit(ply(records, *options, **named)))


def _crlf(data):
    return data.replace(b"\n", b"\r\n")


def _in_header(edit):
    def edited(data):
        end = data.index(b"end_header\n") + len(b"end_header\n")
        return edit(data[:end]) + data[end:]

    return edited


def _textured_mesh():
    records = rows(**NORMALS)
    faces = np.array(
        [([0, 1, 2], np.arange(6) / 7)] * 2, [("vertex_indices", "i4", 3), ("texcoord", "f4", 6)]
    )
    elements = [plyfile.PlyElement.describe(*pair) for pair in ((records, "vertex"), (faces, "face"))]
    plyfile.PlyData(elements, comments=["TextureFile skin.jpg"]).write(out := io.BytesIO())
    return _of(records, out.getvalue())


def _pcd(encoding, edit=lambda data: data, empty_pixels=slice(0), **attributes):
    records = rows(400, **attributes)
    for axis in "xyz":  # few enough digits for text, and few enough values to compress
        records[axis] = np.round(records[axis]) / 4
        records[axis][empty_pixels] = np.nan
    return _of(records, edit(pcd(records, encoding)))


def _organised(data):
    return data.replace(b"WIDTH 400\nHEIGHT 1\n", b"WIDTH 20\nHEIGHT 20\n")


def _las(data):
    found = laspy.read(io.BytesIO(data))
    return Lookalike(data, found.xyz, list(found.point_format.dimension_names)[3:])


def _text(names, title="", **options):
    values = np.random.default_rng(0).uniform(0, 200, (20, 3 + len(names)))
    table = np.column_stack([(values[:, :3] + UTM).round(2), values[:, 3:].round()])
    out = io.BytesIO()
    np.savetxt(out, table, ["%.2f"] * 3 + ["%d"] * len(names), header=title, comments="", **options)
    return Lookalike(out.getvalue(), table[:, :3], names)


def lookalikes():
    """By the name of the file."""
    late_record = laspy.VLR("survey", 7, record_data=b"flown at dawn")
    extra = [laspy.ExtraBytesParams("width", "u2"), laspy.ExtraBytesParams("normal", "3i2")]
    unnamed = [f"column{number}" for number in range(4, 8)]
    return {
        "obj_info.ply": _ply(rows(**COLOURS), obj_info=["scanned indoors"], comments=["Author: nobody"]),
        "doubles.ply": _ply(rows(kind="f8", **COLOURS)),
        "textured_mesh.ply": _textured_mesh(),
        "crlf_header.ply": _ply(rows(), edit=_in_header(_crlf)),
        "faces_first.ply": _ply(rows(kind="f8"), FACES, faces_first=True),
        "big_endian.ply": _ply(rows(kind="f8"), FACES, byte_order=">"),
        "text_mesh.ply": _ply(rows(**NORMALS, s="f4", t="f4"), FACES, text=True),
        "text_faces_first.ply": _ply(rows(kind="f8"), FACES, faces_first=True, text=True),
        "text_no_points.ply": _ply(rows(0), text=True),
        "text_one_point.ply": _ply(rows(1, **NORMALS, **COLOURS, alpha="u1"), text=True),
        "text_integers.ply": _ply(rows(kind="i4"), text=True),
        "text_crlf.ply": _ply(
            rows(), FACES, text=True, edit=lambda d: _crlf(d.replace(b"float ", b"float32 "))
        ),
        "text_trailing_spaces.ply": _ply(rows(), text=True, edit=lambda d: d.replace(b"5\n", b"5 \n")),
        "text_normals.pcd": _pcd("ascii", normal_x="f4", normal_y="f4", normal_z="f4", curvature="f4"),
        "text_organised.pcd": _pcd("ascii", _organised),
        "packed_colours.pcd": _pcd("binary", rgb="f4", curvature="f4"),
        "padded_to_a_page.pcd": _pcd("binary", lambda data: data + bytes(-len(data) % 4096), rgb="u4"),
        "capital_axes.pcd": _pcd("binary", lambda data: data.replace(b"x y z", b"X Y Z", 1), Intensity="f8"),
        "compressed.pcd": _pcd("binary_compressed", rgb="f4"),
        "compressed_organised.pcd": _pcd("binary_compressed", _organised, slice(30, 90)),
        "colours.las": _las(las()),
        "colours.laz": _las(las(compressed=True)),
        "no_points.las": _las(las(count=0)),
        "late_record.las": _las(las(6, "1.4", evlrs=[late_record])),
        "late_record.laz": _las(las(6, "1.4", compressed=True, evlrs=[late_record])),
        "extra_bytes.las": _las(las(3, "1.4", extra=extra)),
        "octree.copc.laz": _las(copc()),
        "colours.xyz": _text(unnamed[:3]),
        "counted.pts": _text(unnamed, "20"),
        "crlf.csv": _text(["Intensity"], "X,Y,Z,Intensity", delimiter=",", newline="\r\n"),
        "quoted_titles.csv": _text([], '"X","Y","Z"', delimiter=","),
        "two_spaces.txt": _text([], "X  Y  Z", delimiter="  "),
    }
