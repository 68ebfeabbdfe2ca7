"""The Point Cloud Library's PCD: text, binary or LZF-compressed, organised or not."""

import re
import struct
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import lzf
import numpy as np
from msgspec import msgpack

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import colours, spelling, structs
from hybridinr_jax.files.cloud import Buffer, Cloud, Extras, Holds, Layout, Reading
from hybridinr_jax.files.spelling import Table

HOLDS = Holds(structs.NUMBER_TYPES, comments=True, colours="packed")

_DATA = re.compile(rb"(?im)^[ \t]*DATA[ \t]+(ascii|binary|binary_compressed)[ \t]*(\r?\n|\Z)")
_SIZES = struct.Struct("<II")  # before compressed data: its bytes, and the bytes that it expands to
_MAX_EXPANSION = 88  # LZF's longest match is 264 bytes, and takes 3
_NO_VIEWPOINT = "0 0 0 1 0 0 0"
_FIELD_LINES = (b"FIELDS", b"COLUMNS", b"SIZE", b"TYPE", b"COUNT")  # each has a word for every field


@dataclass(frozen=True)
class Header:
    encoding: str
    fields: list[tuple[str, np.dtype]]
    points: int
    organised: bool
    has_viewpoint: bool
    comments: tuple[bytes, ...]

    @property
    def record(self) -> np.dtype:
        return structs.flat(self.fields)

    @property
    def planes(self) -> np.dtype:
        """A record with each field as opaque bytes. Compressed data is stored field by field."""
        return np.dtype([("", f"V{dtype.itemsize}") for _, dtype in self.fields])


class Details(NamedTuple):
    header: bytes = b""  # empty for a header that says only what the columns do
    text: Table | None = None
    after: bytes = b""


def _is_comment(line: bytes) -> bool:
    return line.lstrip()[:1] == b"#" and b".PCD v" not in line


def _parse(header: bytes) -> Header:
    lines = [line.strip() for line in header.splitlines()]
    comments = tuple(line[1:].strip() for line in lines if _is_comment(line))
    words = {w[0].upper(): w[1:] for line in lines if (w := line.decode(errors="replace").split())}
    try:
        # Before version 0.7, everything but the names and a number of points was optional.
        names = words.get("FIELDS") or words["COLUMNS"]
        given = (
            words.get(key, [usual] * len(names))
            for key, usual in (("TYPE", "F"), ("SIZE", "4"), ("COUNT", "1"))
        )
        fields = []
        for name, kind, size, count in zip(names, *given, strict=True):
            if (code := kind.lower() + size) not in structs.NUMBER_TYPES:
                raise ValueError
            fields.append((name, np.dtype((f"<{code}", (int(count),)))))
        height = int(words.get("HEIGHT", "1")[0])
        points = int(words["POINTS"][0]) if "POINTS" in words else int(words["WIDTH"][0]) * height
        viewpoint = [float(word) for word in words.get("VIEWPOINT", _NO_VIEWPOINT.split())]
        if points < 0:
            raise ValueError
    except (LookupError, ValueError):
        raise CodecError("its FIELDS, SIZE, TYPE, COUNT and POINTS lines are not valid PCD") from None
    moved = viewpoint != [float(word) for word in _NO_VIEWPOINT.split()]
    return Header(words["DATA"][0].lower(), fields, points, 1 < height < points, moved, comments)


def _decompress(data: Buffer, start: int, header: Header) -> tuple[Buffer, int]:
    """The records, and the end of the compressed data."""
    stride = header.record.itemsize
    if header.points == 0:
        return b"", start
    packed, size = _SIZES.unpack(bytes(data[start : start + _SIZES.size]).ljust(_SIZES.size, b"\0"))
    start += _SIZES.size
    present = min(size, max(min(packed, len(data) - start), 0) * _MAX_EXPANSION) // stride
    if header.points > present:
        raise structs.cut_short(header.points, present)
    try:
        planes = lzf.decompress(bytes(data[start : start + packed]), header.points * stride)
        rows, at = np.empty(header.points, header.planes), 0
        for name, dtype in structs.fields(header.planes).items():
            rows[name] = np.frombuffer(planes, dtype, len(rows), at)
            at += dtype.itemsize * len(rows)
    except (TypeError, ValueError):
        raise CodecError("its compressed points are cut short or damaged; copy the file again") from None
    return rows.view(np.uint8).data, start + packed


def _compress(cloud: Cloud, header: Header) -> bytes:
    rows = np.frombuffer(b"".join(structs.write(cloud, header.record)), header.planes)
    planes = b"".join(rows[name].copy().tobytes() for name in structs.fields(header.planes))
    packed = lzf.compress(planes, len(planes) + len(planes) // 16 + 64)
    return _SIZES.pack(len(packed), len(planes)) + packed


def _printed(header: Header, rows: Buffer, reading: Reading) -> np.dtype:
    """The columns of text. PCL's reader steps over a number for each value of padding; not all write them."""
    first = re.search(rb"\S[^\r\n]*", rows)
    if first and len(first[0].split()) >= len(structs.fields(header.record)) and not reading.format1:
        return header.record
    return structs.flat(field for field in header.fields if field[0] != "_")


def read(data: Buffer, format: str, reading: Reading) -> Cloud:
    found = _DATA.search(data, 0, structs.MAX_HEADER_BYTES)
    if not found:
        raise CodecError("its header has no DATA line, so it is not a PCD file, or it is cut short")
    start, text = found.end(), None
    header = _parse(bytes(data[:start]))
    structs.axes(structs.fields(header.record))
    if header.encoding == "ascii":
        from hybridinr_jax.files import table  # loads Numba

        printed = _printed(header, data[start:], reading)
        cloud, text, end = table.read_declared(data, start, header.points, printed, reading.format1)
    elif header.encoding == "binary":
        cloud = structs.read(data, start, header.points, header.record)
        end = start + header.points * header.record.itemsize
    else:
        rows, end = _decompress(data, start, header)
        cloud = structs.read(rows, 0, header.points, header.record)
    details = Details(bytes(data[:start]), text, bytes(data[end:]))
    return replace(cloud, layout=Layout(format, msgpack.encode(details), pinned=header.organised))


def _new_header(count: int, record: np.dtype, encoding: str, comments: Sequence[bytes] = ()) -> bytes:
    fields = structs.fields(record)
    lines = [
        "VERSION 0.7",
        f"FIELDS {' '.join(fields)}",
        f"SIZE {' '.join(str(dtype.itemsize) for dtype in fields.values())}",
        f"TYPE {' '.join(dtype.kind.upper() for dtype in fields.values())}",
        f"COUNT{' 1' * len(fields)}",
        f"WIDTH {count}\nHEIGHT 1\nVIEWPOINT {_NO_VIEWPOINT}\nPOINTS {count}\nDATA {encoding}\n",
    ]
    return b"".join(b"# %s\n" % line for line in comments) + "\n".join(lines).encode()


def _details(cloud: Cloud) -> Details:
    details = msgpack.decode(cloud.layout.data, type=Details) if cloud.layout.data else Details()
    if details.header:
        return details
    if details.text:
        return details._replace(header=_new_header(len(cloud), details.text.record, "ascii"))
    return details._replace(header=_new_header(len(cloud), structs.record_of(cloud), "binary"))


def _recounted(header: bytes, count: int) -> bytes:
    """For points in no grid."""
    header = re.sub(rb"(?im)^([ \t]*(?:WIDTH|POINTS)[ \t]+)\d+", rb"\g<1>%d" % count, header)
    return re.sub(rb"(?im)^([ \t]*HEIGHT[ \t]+)\d+", rb"\g<1>1", header)


def write(cloud: Cloud, format: str) -> Iterator[Buffer]:
    start, text, after = _details(cloud)
    header = _parse(start)
    if header.points != len(cloud):  # some of the points, such as a box
        # PCL reads the sizes of compressed data even where there are no points.
        empty = header.encoding == "binary_compressed" and not len(cloud)
        start, after = _recounted(start, len(cloud)), _SIZES.pack(0, 0) if empty else b""
    yield start
    if text:
        from hybridinr_jax.files import table

        yield from table.write(cloud, text)
    elif header.encoding == "binary":
        yield from structs.write(cloud, header.record)
    elif len(cloud):
        yield _compress(cloud, header)
    yield after


def is_identical(cloud: Cloud) -> bool:
    return _parse(_details(cloud).header).encoding != "binary_compressed"


def geometry_only(cloud: Cloud) -> Layout:
    text = _details(cloud).text
    return Layout("pcd", msgpack.encode((b"", spelling.geometry_only(text))) if text else b"")


def for_step(cloud: Cloud, step: float) -> Cloud:
    if not (details := _details(cloud)).text:
        return cloud
    from hybridinr_jax.files import table

    cloud, text = table.for_step(cloud, details.text, step)
    return replace(cloud, layout=replace(cloud.layout, data=msgpack.encode(details._replace(text=text))))


def _without_channels(cloud: Cloud, text: Table | None, names: Set[str]) -> Cloud | None:
    """With zeros in some channels of a packed colour. None if it is text that spells a float."""
    if names.isdisjoint((*colours.RGB, "alpha")):
        return cloud
    columns = plain(cloud).attributes
    for name in colours.packed(columns).keys() - names:
        column, stored = (
            colours.without({name: columns[name]}, names.__contains__)[name],
            cloud.attributes[name],
        )
        if text and not (column.dtype.kind in "iu" and np.array_equal(stored, columns[name])):
            return None
        cloud = replace(cloud, attributes=cloud.attributes | {name: column})
    return cloud


def without(cloud: Cloud, names: Set[str]) -> Cloud | None:
    start, text, after = _details(cloud)
    header = _parse(start)
    kept = structs.kept_fields(header.fields, names)
    if kept is None or (zeroed := _without_channels(cloud, text, names)) is None:
        return None
    cloud = zeroed
    lines = []
    for line in start.splitlines(keepends=True):
        key, *words = line.split() or [b""]
        if key.upper() in _FIELD_LINES and len(kept) < len(header.fields):
            line = b" ".join([key, *(words[index] for index in kept)]) + line[len(line.rstrip()) :]
        elif key.upper() == b"VIEWPOINT" and "viewpoint" in names:
            line = f"VIEWPOINT {_NO_VIEWPOINT}\n".encode()
        lines += [line] * (not ("comments" in names and _is_comment(line)))
    start = _recounted(b"".join(lines), header.points) if "grid" in names else b"".join(lines)
    if text:
        from hybridinr_jax.files import cutting

        cloud, text = cutting.without(cloud, text, names)
    else:
        cloud = structs.renamed(cloud, chain(*kept.values()), structs.fields(_parse(start).record))
    details = Details(start, text, b"" if "trailer" in names else after)
    return replace(cloud, layout=Layout("pcd", msgpack.encode(details), _parse(start).organised))


def plain(cloud: Cloud) -> Cloud:
    if text := _details(cloud).text:
        from hybridinr_jax.files import table

        cloud = table.plain(cloud, text)
    fields = {name: column for name, column in cloud.attributes.items() if not re.fullmatch(r"_[_\d]*", name)}
    return replace(cloud, attributes=fields)


def extras(cloud: Cloud) -> Extras:
    details = _details(cloud)
    header = _parse(details.header)
    others = ("grid",) * header.organised + ("viewpoint",) * header.has_viewpoint
    return Extras(header.comments, others + structs.trailer(details.after))


def export(cloud: Cloud, format: str, comments: Sequence[bytes]) -> Iterator[Buffer]:
    record = structs.record_of(cloud)
    yield _new_header(len(cloud), record, "binary", comments)
    yield from structs.write(cloud, record)
