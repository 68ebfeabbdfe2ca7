"""PLY. The header and every element but the vertices are kept as they are.

plyfile would rewrite the header, refuses comments that are not ASCII, and reads text and faces in Python
loops, so it serves as the independent reader in the tests instead.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from msgspec import msgpack

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import ply_lists, records, table
from hybridinr_jax.files.cloud import Buffer, Cloud, Extras, Holds, Layout, NotACloud, ReadOptions
from hybridinr_jax.files.ply_lists import Property
from hybridinr_jax.files.table import Table

NAMES = {"u1": "uchar", "i1": "char", "u2": "ushort", "i2": "short", "i4": "int", "u4": "uint"}
NAMES |= {"f4": "float", "f8": "double"}
HOLDS = Holds(tuple(NAMES), comments=True)

_CODES = {name: code for code, name in NAMES.items()}
_CODES |= {np.dtype(code).name: code for code in (*NAMES, "i8", "u8", "f2")}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)")


@dataclass(frozen=True)
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)

    @property
    def has_lists(self) -> bool:
        return any(p.length is not None for p in self.properties)

    @property
    def record(self) -> np.dtype:
        return records.flat((p.name, p.dtype) for p in self.properties if p.length is None)


class Header(NamedTuple):
    is_text: bool
    elements: list[Element]
    comments: list[bytes]

    @property
    def vertex(self) -> Element:
        for element in self.elements:
            if element.name.lower() == "vertex":
                return element
        raise NotACloud("it has no vertex element")

    @property
    def others(self) -> list[str]:
        """The elements and lists that refer to the vertices, or may."""
        lists = [p.name for p in self.vertex.properties if p.length is not None]
        return [e.name for e in self.elements if e is not self.vertex and e.count] + lists


class Details(NamedTuple):
    header: bytes = b""  # empty for a header that says only what the columns do
    text: Table | None = None
    before: bytes = b""
    after: bytes = b""
    lists: bytes = b""  # the list properties of binary vertices


def _parse(header: bytes) -> Header:
    encoding, elements, comments = "", list[Element](), []
    for number, line in enumerate(header.splitlines(), 1):
        try:
            order = _BYTE_ORDERS.get(encoding, "")
            match line.decode(errors="replace").split():
                case ["comment" | "obj_info", *_]:
                    comments.append(line.strip().removeprefix(b"comment").strip())
                case ["format", encoding, _] if encoding in _BYTE_ORDERS:
                    pass
                case ["element", name, count] if order and count.isdecimal():
                    elements.append(Element(name, int(count)))
                case ["property", "list", length, item, name] if _CODES[length][0] != "f":
                    types = np.dtype(order + _CODES[item]), np.dtype(order + _CODES[length])
                    elements[-1].properties.append(Property(name, *types))
                case ["property", item, *words] if words:
                    elements[-1].properties.append(Property(" ".join(words), np.dtype(order + _CODES[item]), None))
                case ["format" | "element" | "property", *_]:
                    raise ValueError
        except (LookupError, ValueError):
            shown = line[:60].decode(errors="replace")
            raise CodecError(f"line {number} of its header, {shown!r}, is not valid PLY") from None
    return Header(encoding == "ascii", elements, comments)


def _header_size(data: Buffer) -> int:
    first = re.match(rb"(?i)(?:\xef\xbb\xbf)?ply[ \t]*(\r\n|\n|\r)", data)
    if not first:
        raise CodecError("it does not begin with 'ply', so it is not a PLY file")
    end = _END.search(data, 0, records.MAX_HEADER_BYTES)
    if not end:
        raise CodecError("its header has no end_header line; the file is cut short or damaged")
    # Where lines end in CR alone, an LF after the header is the first byte of the data.
    return end.end() - (first[1] == b"\r" and end[1] == b"\r\n")


def _skip(data: Buffer, start: int, element: Element, is_text: bool) -> int:
    """The end of an element."""
    what = f"rows of {element.name!r}"
    if is_text:
        return table.skip(data, start, element.count, what)
    least = sum((p.dtype if p.length is None else p.length).itemsize for p in element.properties)
    if least * element.count > len(data) - start:
        raise records.cut_short(element.count, (len(data) - start) // least, what)
    if not element.has_lists:
        return start + least * element.count
    return start + int(ply_lists.sizes(data, start, element.count, element.properties, what).sum())


def read(data: Buffer, format: str, options: ReadOptions) -> Cloud:
    start = size = _header_size(data)
    header = _parse(bytes(data[:size]))
    vertex, text, lists = header.vertex, None, b""
    index = header.elements.index(vertex)
    for element in header.elements[:index]:
        start = _skip(data, start, element, header.is_text)
    if header.is_text:
        # Columns after a list have no fixed place in a line, so they stay in its text.
        fixed = next((i for i, p in enumerate(vertex.properties) if p.length is not None), None)
        record = replace(vertex, properties=vertex.properties[:fixed]).record
        records.axes(records.fields(record))
        cloud, text, end = table.read_declared(data, start, vertex.count, record)
    elif vertex.has_lists:
        end = _skip(data, start, vertex, False)
        scalars, lists = ply_lists.separate(data[start:end], vertex.count, vertex.properties)
        cloud = records.read(scalars, 0, vertex.count, vertex.record)
    else:
        cloud = records.read(data, start, vertex.count, vertex.record)
        end = start + vertex.count * vertex.record.itemsize
    details = Details(bytes(data[:size]), text, bytes(data[size:start]), bytes(data[end:]), lists)
    return replace(cloud, layout=Layout(format, msgpack.encode(details), pinned=bool(header.others)))


def _details(cloud: Cloud) -> Details:
    details = msgpack.decode(cloud.layout.data, type=Details) if cloud.layout.data else Details()
    if details.header:
        return details
    if details.text:
        return details._replace(header=_new_header(len(cloud), details.text.record, "ascii"))
    return details._replace(header=_new_header(len(cloud), records.record_of(cloud)))


def _new_header(
    count: int, record: np.dtype, encoding: str = "binary_little_endian", comments: Sequence[bytes] = ()
) -> bytes:
    lines = [b"ply", f"format {encoding} 1.0".encode(), *(b"comment " + line for line in comments)]
    lines.append(b"element vertex %d" % count)
    for name, dtype in records.fields(record).items():
        lines.append(f"property {NAMES.get(dtype.str[1:], dtype.name)} {name}".encode())
    return b"\n".join([*lines, b"end_header\n"])


def _recounted(details: Details, count: int) -> Details:
    """For some of the vertices, such as a box. Faces would point at the wrong ones, so they are left out."""

    def element(match: re.Match[bytes]) -> bytes:
        return match[1] + (b"%d" % count if match[2].lower() == b"vertex" else b"0")

    if details.lists:
        raise CodecError("a part of a PLY file cannot keep the lists of its vertices; --drop them by name")
    header = re.sub(rb"([\r\n][ \t]*element\s+(\S+)\s+)\d+", element, details.header)
    return Details(header, details.text)


def write(cloud: Cloud, format: str) -> Iterator[Buffer]:
    details = _details(cloud)
    vertex = _parse(details.header).vertex
    if vertex.count != len(cloud):
        details = _recounted(details, len(cloud))
    yield details.header + details.before
    if details.text:
        yield from table.write(cloud, details.text)
    elif details.lists:
        scalars = b"".join(records.write(cloud, vertex.record))
        yield ply_lists.interleave(scalars, details.lists, vertex.count, vertex.properties)
    else:
        yield from records.write(cloud, vertex.record)
    yield details.after


def is_identical(cloud: Cloud) -> bool:
    return True


def geometry_only(cloud: Cloud) -> Layout:
    text = _details(cloud).text
    return Layout("ply", msgpack.encode((b"", table.geometry_only(text))) if text else b"")


def plain(cloud: Cloud) -> Cloud:
    text = _details(cloud).text
    return table.plain(cloud, text) if text else cloud


def extras(cloud: Cloud) -> Extras:
    details = _details(cloud)
    header = _parse(details.header)
    kept = [slot.name for slot in details.text.slots] if details.text else records.fields(header.vertex.record)
    after_lists = [name for name in records.fields(header.vertex.record) if name not in kept]
    return Extras(tuple(header.comments), (*header.others, *after_lists))


def export(cloud: Cloud, format: str, comments: Sequence[bytes]) -> Iterator[Buffer]:
    record = records.record_of(cloud)
    yield _new_header(len(cloud), record, comments=comments)
    yield from records.write(cloud, record)
