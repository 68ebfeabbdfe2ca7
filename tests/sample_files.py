"""Point cloud files for the tests of `files`, written by independent libraries."""

import io
import struct

import laspy
import lazrs
import numpy as np
import plyfile
import pypcd4

from hybridinr_jax import files

UTM = np.array([289814.153, 4320978.613, 170.762])


def rows(count=50, kind="f4", seed=0, **attributes):
    """Records of x, y, z and attributes, given as name=type."""
    rng = np.random.default_rng(seed)
    result = np.zeros(count, [*((axis, kind) for axis in "xyz"), *attributes.items()])
    for name in result.dtype.names:
        result[name] = rng.uniform(0, 100, result[name].shape)
    return result


def xyz(records):
    return np.stack([records[axis] for axis in "xyz"], axis=1)


def ply(vertices, faces=None, faces_first=False, **options):
    elements = [plyfile.PlyElement.describe(vertices, "vertex")]
    if faces:
        lists = np.array([(np.array(face, "i4"),) for face in faces], [("vertex_indices", object)])
        elements.insert(0 if faces_first else 1, plyfile.PlyElement.describe(lists, "face"))
    out = io.BytesIO()
    plyfile.PlyData(elements, **options).write(out)
    return out.getvalue()


def pcd(points, encoding="binary"):
    names = points.dtype.names
    cloud = pypcd4.PointCloud.from_points([points[n] for n in names], names, [points.dtype[n] for n in names])
    out = io.BytesIO()
    cloud.save(out, pypcd4.Encoding(encoding))
    return out.getvalue()


def npy(array):
    out = io.BytesIO()
    np.save(out, array)
    return out.getvalue()


def las(point_format=3, version="1.2", count=50, compressed=False, extra=(), vlrs=(), evlrs=()):
    """Every bit of every point is random, but for the scanner channel."""
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.scales, header.offsets = np.full(3, 0.001), UTM.round()
    for params in extra:
        header.add_extra_dim(params)
    header.vlrs.extend(vlrs)
    dtype = header.point_format.dtype()
    random = np.frombuffer(bytearray(np.random.default_rng(0).bytes(count * dtype.itemsize)), dtype)
    for axis in "XYZ":
        random[axis] >>= 12
    data = laspy.LasData(header, laspy.PackedPointRecord(random, header.point_format))
    if point_format >= 6:
        data.scanner_channel[:] = 0
    data.evlrs = laspy.vlrs.vlrlist.VLRList(evlrs) if evlrs else None
    out = io.BytesIO()
    # LASzip does not open what lazrs writes for the older waveform formats.
    backend = laspy.LazBackend.Laszip if compressed and point_format in (4, 5) else None
    data.write(out, do_compress=compressed, laz_backend=backend)
    return out.getvalue()


def copc(counts=(20, 30, 9, 14), paged=False):
    """COPC with a node for each of `counts`: the root, and then children, perhaps on a page of their own."""
    points = laspy.read(io.BytesIO(las(6, "1.4", sum(counts))))
    for node, rows in enumerate(np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])[1:]):
        for bit, axis in enumerate("XYZ"):
            points.points.array[axis][rows] = abs(points[axis][rows]) * (1 if (node >> bit) & 1 else -1)
    points.vlrs.append(laspy.VLR("copc", 1, record_data=bytes(160)))
    points.write(out := io.BytesIO(), do_compress=True)
    head = out.getvalue()[: int.from_bytes(out.getvalue()[96:100], "little")]
    fixed, varying = (lazrs.LazVlr.new_for_compression(6, 0, varies) for varies in (False, True))
    (out := io.BytesIO()).write(head.replace(fixed.record_data(), varying.record_data()))
    compressor = lazrs.LasZipCompressor(out, varying)
    for node, rows in enumerate(np.split(points.points.array, np.cumsum(counts)[:-1])):
        if node:
            compressor.finish_current_chunk()
        compressor.compress_many(rows.tobytes())
    compressor.done()
    out.seek(len(head))
    sizes = [size for _, size in lazrs.read_chunk_table(out, varying)]
    keys = [(0, 0, 0, 0), *((1, node & 1, (node >> 1) & 1, node >> 2) for node in range(len(counts) - 1))]
    starts = len(head) + 8 + np.cumsum([0, *sizes])
    nodes = [struct.pack("<4iQii", *keys[i], starts[i], sizes[i], counts[i]) for i in range(len(counts))]
    data = bytearray(out.getvalue())
    first = len(data) + 60
    if paged:  # the last node's page comes first, and the root page points at it
        nodes = [nodes[-1], *nodes[:-1], struct.pack("<4iQii", *keys[-1], first, 32, -1)]
    struct.pack_into("<5d2Q", data, 375 + 54, *UTM.round(), 525, 8, first + 32 * paged, 32 * len(counts))
    struct.pack_into("<QI", data, 235, len(data), 1)
    return bytes(data) + struct.pack("<2x16sHQ32x", b"copc", 1000, 32 * len(nodes)) + b"".join(nodes)


def written(cloud, suffix=None, drop=()):
    return b"".join(files.write(cloud, suffix, drop))


def reread(data, suffix, **options):
    """The plain cloud of a file that comes back byte for byte."""
    cloud = files.read(data, suffix, files.ReadOptions(**options))
    assert written(cloud) == data
    return files.plain(cloud)


def independent(data, suffix):
    """The positions and the other columns of a file, as a library other than ours finds them."""
    match suffix:
        case ".las" | ".laz":
            found = laspy.read(io.BytesIO(data))
            if found.header.are_points_compressed and len(found):
                by_laszip = laspy.read(io.BytesIO(data), laz_backend=laspy.LazBackend.Laszip)
                assert by_laszip.points.array.tobytes() == found.points.array.tobytes()
            return found.xyz, {n: np.asarray(found[n]) for n in list(found.point_format.dimension_names)[3:]}
        case ".ply":
            table = plyfile.PlyData.read(io.BytesIO(data))["vertex"].data
        case ".pcd":
            table = pypcd4.PointCloud.from_fileobj(io.BytesIO(data)).pc_data
        case ".npy" if (table := np.load(io.BytesIO(data))).dtype.names:
            pass
        case ".npy":
            return table, {}
        case _:
            lines = data.decode().replace(",", " ").splitlines()
            titled = len(lines[0].split()) < 3 or lines[0].lstrip('"')[0].isalpha()
            table = np.loadtxt(lines[titled:], ndmin=2)
            names = lines[0].split()[3:] if titled else []
            names = names or [f"column{number + 1}" for number in range(3, table.shape[1])]
            return table[:, :3], dict(zip(names, table.T[3:], strict=True))
    axes = [name for name in table.dtype.names if name.lower() in ("x", "y", "z")]
    others = {name: table[name] for name in table.dtype.names if name not in axes}
    return np.stack([table[axis] for axis in axes], axis=1), others
