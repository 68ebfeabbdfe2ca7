"""LAS, LAZ and COPC, 1.0 to 1.4. laspy knows the point formats; the rest of a file is kept as bytes."""

import io
import struct
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import laspy
import numpy as np
import xxhash
from msgspec import msgpack

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import convert, laz, structs
from hybridinr_jax.files import las_header as at
from hybridinr_jax.files.cloud import Buffer, Cloud, Extras, Holds, Layout, ReadOptions
from hybridinr_jax.files.las_header import Shell

HOLDS = Holds(structs.NUMBER_TYPES, colours="words", gridded=True)
_EXTRA_BYTES = (b"LASF_Spec", 4)


class Details(NamedTuple):
    shell: Shell
    chunks: tuple[int, ...] = ()  # the points in each, where that varies
    extent: int = 0  # a hash that tells whether the header's counts and bounds still hold
    rows: int = 0  # a hash that tells whether a COPC index still holds


def _point_format(shell: Shell) -> laspy.PointFormat:
    """Extra bytes are plain bytes if the record that describes them does not fit."""
    for described in (
        shell.keeping(lambda record: record[:2] == _EXTRA_BYTES),
        shell.keeping(lambda _: False),
    ):
        with suppress(
            laspy.LaspyException, ArithmeticError, LookupError, TypeError, ValueError, struct.error
        ):
            point_format = laspy.LasHeader.read_from(io.BytesIO(described.head)).point_format
            if point_format.dtype().itemsize == shell[at.RECORD_SIZE]:
                return point_format
    raise CodecError("its point format and record length do not agree; the header is damaged")


def _record(shell: Shell) -> np.dtype:
    return structs.flat(structs.fields(_point_format(shell).dtype()).items())


def _corners(cloud: Cloud) -> np.ndarray:
    """[3, 2]: the greatest and least of each coordinate."""
    ends = [(axis.max(), axis.min()) if len(axis) else (0, 0) for axis in cloud.positions.T]
    return np.sort((np.transpose(ends) * cloud.scale + cloud.offset).T)[:, ::-1]


def _extent(cloud: Cloud) -> int:
    return xxhash.xxh3_64_intdigest(
        np.append(_corners(cloud), [len(cloud), *cloud.scale, *cloud.offset]).tobytes()
    )


def _rows(cloud: Cloud, shell: Shell) -> int:
    digest = xxhash.xxh3_64()
    for piece in structs.write(cloud, _record(shell)):
        digest.update(piece)
    return digest.intdigest()


def read(data: Buffer, format: str, options: ReadOptions) -> Cloud:
    shell = Shell.open(data)
    record, chunks = _record(shell), list[int]()
    if shell.is_compressed:
        rows, chunks, end = laz.decompress(data, shell)
        cloud = structs.read(rows, 0, shell.count, record)
    else:
        cloud = structs.read(data, len(shell.head), shell.count, record)
        end = len(shell.head) + shell.count * record.itemsize
    transform = shell[at.SCALE_AND_OFFSET]
    if not np.isfinite(transform).all() or 0 in transform[:3]:
        raise CodecError("its scale is zero, or its scale or offset is not finite; the header is damaged")
    cloud = replace(cloud, scale=transform[:3], offset=transform[3:])
    indexed = format == "laz" and any(record.is_copc for record in shell.vlrs)
    details = Details(
        shell.closed(data, end), tuple(chunks), _extent(cloud), _rows(cloud, shell) if indexed else 0
    )
    return replace(
        cloud, layout=Layout("copc" if indexed else format, msgpack.encode(details), pinned=indexed)
    )


def _details(cloud: Cloud) -> Details:
    return msgpack.decode(cloud.layout.data, type=Details)


def _refreshed(shell: Shell, cloud: Cloud) -> Shell:
    """With the counts, scale and bounds of a cloud whose points were moved or left out."""
    modern = shell.point_format >= 6
    returns = cloud.attributes.get("bit_fields", np.zeros(0, np.uint8)) & (15 if modern else 7)
    counts = [len(cloud), *np.bincount(returns, minlength=16)[1:]]
    shell = shell.set(at.COUNTS, *counts).set(at.LEGACY_COUNTS, *([0] * 6 if modern else counts[:6]))
    return shell.set(at.SCALE_AND_OFFSET, *cloud.scale, *cloud.offset).set(
        at.BOUNDS, *_corners(cloud).ravel()
    )


def _reframed(shell: Shell, compressed: bool) -> Shell:
    """As plain LAS or LAZ, with no index."""
    extra = shell[at.RECORD_SIZE] - laspy.PointFormat(shell.point_format).size
    added = [laz.new_record(shell.point_format, extra)] if compressed else []
    shell = shell.keeping(lambda record: not (record.is_laszip or record.is_copc), added)
    return shell.set(at.POINT_FORMAT, shell.point_format | at.COMPRESSED * compressed)


def write(cloud: Cloud, format: str) -> Iterator[Buffer]:
    shell, chunks, extent, rows = _details(cloud)
    record, moved = _record(shell), extent != _extent(cloud)
    if {format, cloud.layout.format} in ({"las", "laz"}, {"las", "copc"}):
        shell, chunks = _reframed(shell, format != "las"), ()
    elif (moved and (chunks or not shell.count)) or (rows and rows != _rows(cloud, shell)):
        shell, chunks = _reframed(shell, shell.is_compressed), ()
    if chunks and (sum(chunks) != len(cloud) or min(chunks) < 0):
        raise ValueError("the chunks do not hold the points")
    shell = _refreshed(shell, cloud) if moved else shell
    if shell.is_compressed and (len(cloud) or shell != _details(cloud).shell):
        points = laz.compress(cloud, record, shell, chunks)
        yield shell.head_before(len(points))
        yield points
    else:
        yield shell.head_before(len(cloud) * record.itemsize)
        yield from structs.write(cloud, record)
    yield shell.tail


def is_identical(cloud: Cloud) -> bool:
    return cloud.layout.format == "copc" or not _details(cloud).shell.is_compressed


def geometry_only(cloud: Cloud) -> Layout:
    """The simplest point format that goes with the kind of CRS. Counts and bounds are left to `write`."""
    shell = _details(cloud).shell
    point_format = laspy.PointFormat(6 if shell.point_format >= 6 else 0)
    bare = shell.keeping(lambda record: record.is_crs).set(at.WAVEFORMS_START, 0)
    bare = bare.set(at.POINT_FORMAT, point_format.id | shell[at.POINT_FORMAT] & at.COMPRESSED)
    bare = _refreshed(bare.set(at.RECORD_SIZE, point_format.size), Cloud(cloud.positions[:0]))
    bare = bare if bare.evlrs else replace(bare, tail=b"").set(at.EVLRS_START, 0)
    return Layout(cloud.layout.format.replace("copc", "laz"), msgpack.encode([bare]))


def without(cloud: Cloud, names: Set[str]) -> Cloud | None:
    return None


def plain(cloud: Cloud) -> Cloud:
    attributes: dict[str, np.ndarray] = {}
    if cloud.attributes:
        shell = _details(cloud).shell
        point_format = _point_format(shell)
        rows = np.frombuffer(b"".join(structs.write(cloud, _record(shell))), point_format.dtype())
        points = laspy.PackedPointRecord(rows, point_format)
        for name in list(point_format.dimension_names)[3:]:
            values = np.asarray(points[name])
            attributes |= (
                {name: values} if values.ndim == 1 else {f"{name}_{i}": c for i, c in enumerate(values.T)}
            )
    return Cloud(convert.unscaled(cloud).positions.astype(np.float64, copy=False), attributes)


def extras(cloud: Cloud) -> Extras:
    shell = _details(cloud).shell
    found = [r for r in shell.vlrs + shell.evlrs if not (r.is_laszip or r.is_copc or r[:2] == _EXTRA_BYTES)]
    names = sorted({"crs" if record.is_crs else "vlrs" for record in found})
    loose = shell.tail[: shell[at.EVLRS_START] - 1] if shell.evlrs else shell.tail
    # Fewer bytes than a point takes are the empty table of chunks in a LAZ file of no points.
    return Extras(others=(*names, *(structs.trailer(loose) if len(loose) >= shell[at.RECORD_SIZE] else ())))


def _fits(dimension: laspy.DimensionInfo, column: np.ndarray) -> bool:
    values = structs.exactly(column, [dimension.dtype or np.uint8])
    return values is not None and (dimension.dtype is not None or values.max(initial=0) <= dimension.max)


def export(cloud: Cloud, format: str, comments: Sequence[bytes]) -> Iterator[Buffer]:
    """LAS 1.4. An attribute goes into the standard field of its name if it fits, or else into extra bytes."""
    lower = {name.lower() for name in cloud.attributes}
    header = laspy.LasHeader(point_format=8 if "nir" in lower else 7 if "red" in lower else 6, version="1.4")
    header.scales, header.offsets = np.array(cloud.scale), np.array(cloud.offset)
    header.global_encoding.wkt = True  # these point formats require it
    standard = {dimension.name: dimension for dimension in header.point_format.dimensions}
    taken = {*standard, *structs.fields(header.point_format.dtype())}
    columns, extra = dict(zip("XYZ", cloud.positions.T, strict=True)), list[laspy.ExtraBytesParams]()
    for name, column in cloud.attributes.items():
        dimension = standard.get(name.lower())
        if dimension and dimension.name not in columns and _fits(dimension, column):
            columns[dimension.name] = column.astype(dimension.dtype or np.uint8)
            continue
        label = f"{name}_extra" if name in taken else name
        if len(label.encode()) > 32 or label in columns or len(extra) == 341:
            raise CodecError(f"LAS has no room for {name!r}; choose another format, or list it in --drop")
        columns[label] = column
        extra.append(laspy.ExtraBytesParams(label, column.dtype))
    if extra:
        header.add_extra_dims(extra)
    points = laspy.PackedPointRecord.zeros(len(cloud), header.point_format)
    for name, column in columns.items():
        points[name] = column
    out = io.BytesIO()
    laspy.LasData(header, points).write(out, do_compress=format == "laz")
    yield out.getbuffer()
