"""PLY. The header and every element but the vertices are kept as they are.

plyfile would rewrite the header, refuses comments that are not ASCII, and reads text and faces in Python
loops, so it serves as the independent reader in the tests instead. `table` and `ply_lists` load Numba, and so
are imported only for a file that needs them.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from msgspec import msgpack

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import convert, ply_header, spelling, structs
from hybridinr_jax.files.cloud import Buffer, Cloud, Extras, Holds, Layout, Reading
from hybridinr_jax.files.ply_header import Element
from hybridinr_jax.files.spelling import Table

HOLDS = Holds(tuple(ply_header.NAMES), comments=True)


class Details(NamedTuple):
    header: bytes = b""  # empty for a header that says only what the columns do
    text: Table | None = None
    before: bytes = b""
    after: bytes = b""
    lists: bytes = b""  # the list properties of binary vertices


def _skip(data: Buffer, start: int, element: Element, is_text: bool) -> int:
    """The end of an element."""
    what = f"rows of {element.name!r}"
    if is_text:
        from hybridinr_jax.files import table

        return table.skip(data, start, element.count, what)
    least = sum((p.dtype if p.length is None else p.length).itemsize for p in element.properties)
    if least * element.count > len(data) - start:
        raise structs.cut_short(element.count, (len(data) - start) // least, what)
    if not element.has_lists:
        return start + least * element.count
    from hybridinr_jax.files import ply_lists

    return start + int(ply_lists.sizes(data, start, element.count, element.properties, what).sum())


def read(data: Buffer, format: str, reading: Reading) -> Cloud:
    start = size = ply_header.size(data)
    header = ply_header.parse(bytes(data[:size]))
    vertex, text, lists = header.vertex, None, b""
    index = header.elements.index(vertex)
    for element in header.elements[:index]:
        start = _skip(data, start, element, header.is_text)
    if header.is_text:
        from hybridinr_jax.files import table

        # Columns after a list have no fixed place in a line, so they stay in its text.
        fixed = next((i for i, p in enumerate(vertex.properties) if p.length is not None), None)
        record = replace(vertex, properties=vertex.properties[:fixed]).record
        structs.axes(structs.fields(record))
        cloud, text, end = table.read_declared(data, start, vertex.count, record, reading.format1)
    elif vertex.has_lists:
        from hybridinr_jax.files import ply_lists

        end = _skip(data, start, vertex, False)
        scalars, lists = ply_lists.separate(data[start:end], vertex.count, vertex.properties)
        cloud = structs.read(scalars, 0, vertex.count, vertex.record)
    else:
        cloud = structs.read(data, start, vertex.count, vertex.record)
        end = start + vertex.count * vertex.record.itemsize
    details = Details(bytes(data[:size]), text, bytes(data[size:start]), bytes(data[end:]), lists)
    has_words = text is not None and any(slot.declared == spelling.TEXT for slot in text.slots)
    if not has_words and details == Details(_usual_header(cloud, text), text):
        details = Details(text=text)  # a small frame would feel the header's bytes
    return replace(cloud, layout=_layout(details, pinned=bool(header.others)))


def _layout(details: Details, pinned: bool = False) -> Layout:
    return Layout("ply", msgpack.encode(details) if any(details) else b"", pinned)


def _usual_header(cloud: Cloud, text: Table | None) -> bytes:
    if text:
        return ply_header.new(len(cloud), text.record, "ascii")
    return ply_header.new(len(cloud), structs.record_of(cloud))


def _stored(cloud: Cloud) -> Details:
    return msgpack.decode(cloud.layout.data, type=Details) if cloud.layout.data else Details()


def _details(cloud: Cloud) -> Details:
    details = _stored(cloud)
    return details._replace(header=details.header or _usual_header(cloud, details.text))


def write(cloud: Cloud, format: str) -> Iterator[Buffer]:
    details = _details(cloud)
    header = ply_header.parse(details.header)
    vertex = header.vertex
    if vertex.count != len(cloud):
        if header.others:  # they would point at the wrong vertices
            raise CodecError(f"a part of the file cannot keep {convert.remedy(header.others)}")
        details = Details(ply_header.recounted(details.header, len(cloud)), details.text)
    yield details.header + details.before
    if details.text:
        from hybridinr_jax.files import table

        yield from table.write(cloud, details.text)
    elif details.lists:
        from hybridinr_jax.files import ply_lists

        scalars = b"".join(structs.write(cloud, vertex.record))
        yield ply_lists.interleave(scalars, details.lists, vertex.count, vertex.properties)
    else:
        yield from structs.write(cloud, vertex.record)
    yield details.after


def is_identical(cloud: Cloud) -> bool:
    return True


def geometry_only(cloud: Cloud) -> Layout:
    text = _details(cloud).text
    return _layout(Details(text=text and spelling.geometry_only(text)))


def for_step(cloud: Cloud, step: float) -> Cloud:
    if not (details := _stored(cloud)).text:
        return cloud
    from hybridinr_jax.files import table

    cloud, text = table.for_step(cloud, details.text, step)
    return replace(cloud, layout=_layout(details._replace(text=text), cloud.layout.pinned))


def without(cloud: Cloud, names: Set[str]) -> Cloud | None:
    details = _details(cloud)
    header = ply_header.parse(details.header)
    vertex = header.vertex
    columns = list(structs.fields(vertex.record))
    if vertex.has_lists:
        return None

    def others_kept(data: bytes, elements: list[Element]) -> bytes:
        pieces, at = [], 0
        for element in elements:
            start, at = at, _skip(data, at, element, header.is_text)
            pieces += [data[start:at]] * (element.name not in names)
        return b"".join(pieces) + data[at:] * ("trailer" not in names)

    index = header.elements.index(vertex)
    before = others_kept(details.before, header.elements[:index])
    after = others_kept(details.after, header.elements[index + 1 :])
    narrower = ply_header.parse(start := ply_header.without(details.header, names))
    kept = [name for name in columns if name not in names]
    if text := details.text:
        from hybridinr_jax.files import cutting

        cloud, text = cutting.without(cloud, text, names)
    else:
        cloud = structs.renamed(cloud, kept, structs.fields(narrower.vertex.record))
    return replace(cloud, layout=_layout(Details(start, text, before, after), bool(narrower.others)))


def plain(cloud: Cloud) -> Cloud:
    if not (text := _details(cloud).text):
        return cloud
    from hybridinr_jax.files import table

    return table.plain(cloud, text)


def extras(cloud: Cloud) -> Extras:
    details = _details(cloud)
    header = ply_header.parse(details.header)
    kept = (
        [slot.name for slot in details.text.slots] if details.text else structs.fields(header.vertex.record)
    )
    after_lists = [name for name in structs.fields(header.vertex.record) if name not in kept]
    trailer = () if header.others else structs.trailer(details.after)
    return Extras(tuple(header.comments), (*header.others, *after_lists, *trailer))


def export(cloud: Cloud, format: str, comments: Sequence[bytes]) -> Iterator[Buffer]:
    record = structs.record_of(cloud)
    yield ply_header.new(len(cloud), record, comments=comments)
    yield from structs.write(cloud, record)
