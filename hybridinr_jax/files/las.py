"""LAS, LAZ and COPC, 1.0 to 1.4. laspy knows the point formats; the rest of a file is kept as bytes."""

import io
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import laspy
import numpy as np
import xxhash
from msgspec import msgpack

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import convert, las_fields, las_index, laz, structs
from hybridinr_jax.files import las_header as at
from hybridinr_jax.files.cloud import Buffer, Cloud, Extras, Holds, Layout, Reading
from hybridinr_jax.files.colours import RGB
from hybridinr_jax.files.las_header import Shell

HOLDS = Holds(structs.NUMBER_TYPES, colours="words", gridded=True)


class Details(NamedTuple):
    shell: Shell
    chunks: tuple[int, ...] = ()  # the points in each, where that varies
    extent: int = 0  # a hash that tells whether the header's counts and bounds still hold
    rows: int = 0  # a hash that tells whether an index still holds
    compressed: int = 0  # a hash of the compressed points as they were read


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
    for piece in structs.write(cloud, las_fields.record_of(cloud, shell)):
        digest.update(piece)
    return digest.intdigest()


def read(data: Buffer, format: str, reading: Reading) -> Cloud:
    shell = Shell.open(data)
    record = las_fields.record(shell, reading.format1)
    if shell.is_compressed:
        rows, found = laz.decompress(data, shell)
        cloud = structs.read(rows, 0, shell.count, record)
        counts = (
            [points for points, _ in found.chunks] if len(cloud) and laz.has_varying_chunks(shell) else []
        )
        details = Details(shell.closed(data, found.end), tuple(counts), compressed=found.digest(data, shell))
    else:
        cloud = structs.read(data, len(shell.head), shell.count, record)
        details = Details(shell.closed(data, len(shell.head) + shell.count * record.itemsize))
    transform = shell[at.SCALE_AND_OFFSET]
    if not np.isfinite(transform).all() or 0 in transform[:3]:
        raise CodecError("its scale is zero, or its scale or offset is not finite; the header is damaged")
    cloud = replace(cloud, scale=transform[:3], offset=transform[3:])
    indexed = format == "laz" and las_index.is_indexed(details.shell)
    details = details._replace(extent=_extent(cloud), rows=_rows(cloud, shell) if indexed else 0)
    is_copc = indexed and las_index.is_copc(shell)
    return replace(cloud, layout=Layout("copc" if is_copc else format, _encoded(details), pinned=is_copc))


def _encoded(details: Details) -> bytes:
    return msgpack.encode(details if details.compressed else details[:-1])


def details_of(layout: Layout) -> Details:
    return msgpack.decode(layout.data, type=Details)


def new_layout(shell: Shell) -> Layout:
    """For any points of the shell's format. Counts and bounds are left to `write`."""
    return Layout("las", msgpack.encode([_reframed(shell, compressed=False)]))


def settled(layout: Layout) -> Layout:
    """Less all that depends on the bytes that a compressor chose, so that two layouts can be compared."""
    details = details_of(layout)
    counts = [count for count in details.chunks if count]
    shell = las_index.repointed(details.shell, [(count, 1) for count in counts], 0)
    return replace(layout, data=msgpack.encode([shell, counts, details.extent])) if shell else layout


def _refreshed(shell: Shell, cloud: Cloud) -> Shell:
    """With the counts, scale and bounds of a cloud whose points were moved or left out."""
    modern = shell.point_format >= 6
    returns = cloud.attributes.get("bit_fields", np.zeros(0, np.uint8)) & (15 if modern else 7)
    counts = [len(cloud), *np.bincount(returns, minlength=16)[1:]]
    legacy = [0] * 6 if modern and shell.has(at.COUNTS) else counts[:6]
    bounds = _corners(cloud).ravel() if len(cloud) else [0] * 6
    shell = shell.set(at.COUNTS, *counts).set(at.LEGACY_COUNTS, *legacy).set(at.BOUNDS, *bounds)
    return shell.set(at.SCALE_AND_OFFSET, *cloud.scale, *cloud.offset)


def _reframed(shell: Shell, compressed: bool) -> Shell:
    """As plain LAS or LAZ, with no index."""
    shell = las_index.unindexed(shell).coherent()
    shell = laz.described(shell) if compressed else shell
    return shell.set(at.POINT_FORMAT, shell.point_format | (at.COMPRESSED * compressed))


def write(cloud: Cloud, format: str) -> Iterator[Buffer]:
    """The format "laz" keeps a COPC index that still holds, and "copc" insists on it."""
    shell, counts, extent, rows, proven = details_of(cloud.layout)
    record, moved = las_fields.record_of(cloud, shell), extent != _extent(cloud)
    converted = (format == "las") != (cloud.layout.format == "las")
    is_plain = shell.count and not (counts or las_index.is_indexed(shell) or laz.is_pointwise(shell))
    if reframed := converted or (moved and not is_plain) or (rows and rows != _rows(cloud, shell)):
        if format == "copc":
            raise CodecError("its COPC index no longer fits its points; end the name in plain .laz")
        shell, counts = _reframed(shell, format != "las" if converted else shell.is_compressed), ()
    if counts and (sum(counts) != len(cloud) or min(counts) < 0):
        raise ValueError("the chunks do not hold the points")
    shell = _refreshed(shell, cloud) if moved else shell
    if shell.is_compressed and (len(cloud) or moved or reframed):
        points, chunks = laz.compress(cloud, record, shell, counts, proven)
        shell = las_index.repointed(shell, chunks, len(points)) or shell
        yield shell.head_before(len(points))
        yield points
    else:
        yield shell.head_before(len(cloud) * record.itemsize)
        yield from structs.write(cloud, record)
    yield shell.tail


def is_identical(cloud: Cloud) -> bool:
    return not details_of(cloud.layout).shell.is_compressed


def geometry_only(cloud: Cloud) -> Layout:
    """The simplest point format that goes with the kind of CRS. Counts and bounds are left to `write`."""
    shell = details_of(cloud.layout).shell
    point_format = laspy.PointFormat(6 if shell.point_format >= 6 else 0)
    bare = shell.keeping(lambda record: record.is_crs).set(at.WAVEFORMS_START, 0)
    bare = bare.set(at.POINT_FORMAT, point_format.id | (shell[at.POINT_FORMAT] & at.COMPRESSED))
    bare = _refreshed(bare.set(at.RECORD_SIZE, point_format.size), Cloud(cloud.positions[:0]))
    bare = bare if bare.evlrs else replace(bare, tail=b"").set(at.EVLRS_START, 0)
    return Layout(cloud.layout.format.replace("copc", "laz"), msgpack.encode([bare]))


def without(cloud: Cloud, names: Set[str]) -> Cloud | None:
    details = details_of(cloud.layout)
    shell = details.shell
    holds_index = details.rows and details.rows == _rows(cloud, shell)
    rows, narrower = las_fields.without(cloud, shell, names)
    narrower = narrower.keeping(lambda record: record.extra_name not in names)
    narrower = narrower.ending_in(narrower.evlrs) if "trailer" in names else narrower
    kept = structs.read(rows, 0, len(cloud), las_fields.record(narrower))
    kept = replace(kept, scale=cloud.scale, offset=cloud.offset)
    if narrower.is_compressed and narrower[at.RECORD_SIZE] != shell[at.RECORD_SIZE]:
        narrower = laz.described(narrower, varying=bool(details.chunks))
    if "return_number" in names and details.extent == _extent(cloud):
        narrower = _refreshed(narrower, kept)  # for its counts by return
    details = details._replace(
        shell=narrower,
        extent=details.extent if len(cloud) else 0,  # Even a LAZ file of no points has a pointer to move.
        rows=_rows(kept, narrower) if holds_index else details.rows,
    )
    return replace(kept, layout=replace(cloud.layout, data=_encoded(details)))


def plain(cloud: Cloud) -> Cloud:
    attributes = las_fields.meanings(cloud, details_of(cloud.layout).shell) if cloud.attributes else {}
    return Cloud(convert.unscaled(cloud).positions.astype(np.float64, copy=False), attributes)


def extras(cloud: Cloud) -> Extras:
    shell = details_of(cloud.layout).shell
    shell = las_index.unindexed(shell) if not las_index.is_copc(shell) else shell
    names = sorted({record.extra_name for record in shell.records} - {""})
    # Fewer bytes than a point takes are the empty table of chunks in a LAZ file of no points.
    trailer = structs.trailer(shell.loose) if len(shell.loose) >= shell[at.RECORD_SIZE] else ()
    return Extras(others=(*names, *trailer))


def _fits(dimension: laspy.DimensionInfo, column: np.ndarray) -> bool:
    values = structs.exactly(column, [dimension.dtype or np.uint8])
    return values is not None and (dimension.dtype is not None or values.max(initial=0) <= dimension.max)


def export(cloud: Cloud, format: str, comments: Sequence[bytes]) -> Iterator[Buffer]:
    """LAS 1.4. An attribute goes into the standard field of its name if it fits, or else into extra bytes."""
    lower = {name.lower() for name in cloud.attributes}
    header = laspy.LasHeader(point_format=8 if "nir" in lower else 7 if lower & {*RGB} else 6, version="1.4")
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
    for name in "return_number", "number_of_returns":  # LAS counts returns from 1.
        columns.setdefault(name, np.ones(len(cloud), np.uint8))
    points = laspy.PackedPointRecord.zeros(len(cloud), header.point_format)
    for name, column in columns.items():
        points[name] = column
    out = io.BytesIO()
    laspy.LasData(header, points).write(out, do_compress=False)
    yield from (
        [out.getbuffer()] if format == "las" else write(read(out.getbuffer(), "las", Reading()), format)
    )
