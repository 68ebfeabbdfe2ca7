"""The header of a PLY file, read as leniently as programs write it."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import structs
from hybridinr_jax.files.cloud import Buffer, NotACloud

NAMES = {"u1": "uchar", "i1": "char", "u2": "ushort", "i2": "short", "i4": "int", "u4": "uint"}
NAMES |= {"f4": "float", "f8": "double"}

_CODES = {name: code for code, name in NAMES.items()}
_CODES |= {np.dtype(code).name: code for code in (*NAMES, "i8", "u8", "f2")}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)")


class Property(NamedTuple):
    name: str
    dtype: np.dtype
    length: np.dtype | None  # the type of a list's length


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
        return structs.flat((p.name, p.dtype) for p in self.properties if p.length is None)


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


def parse(header: bytes) -> Header:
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
                    elements[-1].properties.append(
                        Property(" ".join(words), np.dtype(order + _CODES[item]), None)
                    )
                case ["format" | "element" | "property", *_]:
                    raise ValueError
        except (LookupError, ValueError):
            shown = line[:60].decode(errors="replace")
            raise CodecError(f"line {number} of its header, {shown!r}, is not valid PLY") from None
    return Header(encoding == "ascii", elements, comments)


def size(data: Buffer) -> int:
    first = re.match(rb"(?i)(?:\xef\xbb\xbf)?ply[ \t]*(\r\n|\n|\r)", data)
    if not first:
        raise CodecError("it does not begin with 'ply', so it is not a PLY file")
    end = _END.search(data, 0, structs.MAX_HEADER_BYTES)
    if not end:
        raise CodecError("its header has no end_header line; the file is cut short or damaged")
    # Where lines end in CR alone, an LF after the header is the first byte of the data.
    return end.end() - (first[1] == b"\r" and end[1] == b"\r\n")


def new(
    count: int, record: np.dtype, encoding: str = "binary_little_endian", comments: Sequence[bytes] = ()
) -> bytes:
    lines = [b"ply", f"format {encoding} 1.0".encode(), *(b"comment " + line for line in comments)]
    lines.append(b"element vertex %d" % count)
    for name, dtype in structs.fields(record).items():
        lines.append(f"property {NAMES.get(dtype.str[1:], dtype.name)} {name}".encode())
    return b"\n".join([*lines, b"end_header\n"])


def recounted(header: bytes, count: int) -> bytes:
    """For some of the vertices, such as those in a box."""
    return re.sub(rb"(?i)([\r\n][ \t]*element\s+vertex\s+)\d+", rb"\g<1>%d" % count, header)


def without(header: bytes, names: Set[str]) -> bytes:
    """Less the lines of some elements, of some of the vertices' columns, or of "comments"."""
    columns = iter(structs.fields(parse(header).vertex.record))
    lines, element = [], ""
    for line in header.splitlines(keepends=True):
        match line.decode(errors="replace").split():
            case ["comment" | "obj_info", *_]:
                dropped = "comments" in names
            case ["element", element, _]:
                dropped = element in names and element.lower() != "vertex"
            case ["property", *_]:
                dropped = (next(columns) if element.lower() == "vertex" else element) in names
            case _:
                dropped = False
        lines += [line] * (not dropped)
    return b"".join(lines)
