"""Delimited text: .xyz, .csv and .txt, and the rows of .pts."""

import csv
import io
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import msgpack

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import cutting, dialect, lines, spelling, structs, table, text_reading
from hybridinr_jax.files.cloud import Buffer, Cloud, Extras, Holds, Layout, Reading
from hybridinr_jax.files.numerals import EMPTY
from hybridinr_jax.files.spelling import Table
from hybridinr_jax.files.table import Cells

HOLDS = Holds(tuple(code for code in structs.NUMBER_TYPES if code != "u8"), labels=True)
settle = text_reading.settle


class Details(NamedTuple):
    text: Table
    before: bytes | None = None  # None for the usual first line of the format
    after: bytes = b""
    rows: int = 0
    has_notes: bool = False  # lines that are neither rows nor column titles
    counts: tuple[bytes, ...] = ()  # the line above each scan of a .pts file but the first


def _points(cells: Cells, axes: list[int], reading: Reading, format: str) -> np.ndarray:
    """Which rows are points, and not a repeated title, a footer, a total or the count of a further scan."""
    # An empty cell between delimiters is a missing value, but a row that stops early is not.
    last, mark = max(axes), ord(reading.mark)
    stops = cells.starts[:, last] == cells.starts[:, last - 1] + cells.sizes[:, last - 1]
    points = cells.parse(axes[0], mark).kinds < EMPTY
    doubtful = table.select(cells, ~points)
    kinds = np.stack([doubtful.parse(column, mark).kinds for column in axes])
    points[~points] = (kinds < EMPTY).any(axis=0) | ((kinds == EMPTY).all(axis=0) & ~stops[~points])
    if reading.hash_names:  # such a line is a row only if it has all three numbers
        hashed = cells.text.take(cells.starts[:, 0], mode="clip") == lines.HASH
        named = table.select(cells, hashed)
        points[hashed] = np.all([named.parse(column, mark).kinds < EMPTY for column in axes], axis=0)
    if format == "pts":
        points &= cells.sizes[:, 1:-1].any(axis=1)
    for row in range(len(points))[-dialect.FOOTER_ROWS :]:
        points[row] &= not dialect.SUMMARY.fullmatch(cells.cell(row, 0))
    if (short := points & stops).any():
        raise CodecError(f"{cells.place(int(short.argmax()), last)}; mend or remove that line")
    return points


def read(data: Buffer, format: str, reading: Reading) -> Cloud:
    cells = table.split(data, reading, len(data), len(reading.names))
    names = structs.numbered(reading.names, cells.width)
    points = _points(cells, [names.index(axis) for axis in structs.axes(names)], reading, format)
    cells = table.select(cells, points)
    cloud, text = table.read(cells, names, ord(reading.mark))
    before, after = bytes(data[: cells.start]), bytes(data[cells.end :])
    others = before.removeprefix(dialect.BYTE_ORDER_MARK).splitlines() + after.splitlines()
    filled = sum(bool(line.strip(dialect.BLANKS.encode())) for line in others)
    comments = re.search(rb"(?m)^[ \t]*(#|//)", text.templates)
    has_notes = filled > reading.titled + reading.counted or not points.all() or bool(comments)
    return with_details(
        replace(cloud, layout=Layout(format)), Details(text, before, after, len(cloud), has_notes)
    )


def _delimiter(format: str) -> bytes:
    return b"," if format == "csv" else b" "


def _first_line(cloud: Cloud, format: str) -> bytes:
    titled = format == "csv" or (format == "txt" and cloud.attributes) or len(cloud) == 0
    return (
        _delimiter(format).join(name.encode() for name in structs.to_columns(cloud)) + b"\n"
        if titled
        else b""
    )


def details(cloud: Cloud) -> Details:
    return msgpack.decode(cloud.layout.data, type=Details)


def with_details(cloud: Cloud, new: Details) -> Cloud:
    return replace(cloud, layout=Layout(cloud.layout.format, msgpack.encode(new if new.counts else new[:-1])))


def write(cloud: Cloud, format: str) -> Iterator[Buffer]:
    found = details(cloud)
    yield _first_line(cloud, format) if found.before is None else found.before
    yield from table.write(cloud, found.text)
    yield found.after


def is_identical(cloud: Cloud) -> bool:
    return True


def geometry_only(cloud: Cloud) -> Layout:
    format = cloud.layout.format
    return Layout(format, msgpack.encode([spelling.geometry_only(details(cloud).text, _delimiter(format))]))


def for_step(cloud: Cloud, step: float) -> Cloud:
    found = details(cloud)
    cloud, text = table.for_step(cloud, found.text, step)
    return with_details(cloud, found._replace(text=text))


def _columns_of(text: Table, names: Set[str]) -> tuple[str, list[int], int]:
    """The delimiter, the places in a line of the slots with these names, and the number of places."""
    gaps = next(cutting.templates(text), [])[:-1:2]
    between = b"".join(gaps[1:])
    delimiter = next((d for d in ";|,\t" if all(d.encode() in gap for gap in gaps[1:3]) and gaps), " ")
    # A column of empty cells has no slot.
    counts = [gap.rpartition(b"\n")[2].count(delimiter.encode()) for gap in gaps]
    places = np.cumsum(counts).tolist() if between and delimiter != " " else range(len(text.slots))
    return (
        delimiter,
        [place for place, slot in zip(places, text.slots, strict=True) if slot.name in names],
        places[-1] + 1,
    )


def _cut_line(line: bytes, delimiter: str, columns: list[int]) -> bytes:
    """A line of titles or totals, less some cells."""
    start = re.match(rb"(\xef\xbb\xbf)?[#/% ]*", line)
    assert start
    unit = rb" *[\[(][^\])]{0,20}[\])]"
    cell = (
        rb"[^\s]+(?:%s)?" % unit
        if delimiter == " "
        else rb"(?<![^%s])[^%s\r\n]*" % ((delimiter.encode(),) * 2)
    )
    parts = re.split(rb'("[^"]*"|%s)' % cell, line[start.end() :])
    return start[0] + cutting.cut(parts, [column for column in columns if 2 * column + 2 < len(parts)])


def without(cloud: Cloud, names: Set[str]) -> Cloud:
    found = details(cloud)
    delimiter, columns, width = _columns_of(found.text, names)
    above, below = (found.before or b"").splitlines(keepends=True), found.after.splitlines(keepends=True)
    readable = {line: dialect.tidy(line.removeprefix(dialect.BYTE_ORDER_MARK)) for line in above + below}
    title, narrower = b"", b""
    for line in above:  # the last line that names the axes, or else the last with a cell for each column
        if dialect.axis_titles(readable[line], delimiter) or (
            len(dialect.titles_in(readable[line], delimiter)) == width
            and not dialect.axis_titles(readable.get(title, ""), delimiter)
        ):
            named = (
                d for d in (delimiter, *dialect.DELIMITERS) if len(dialect.titles_in(readable[line], d)) >= 3
            )
            title, narrower = line, _cut_line(line, next(named, delimiter), columns)
    if "comments" in names:
        above, below = [line for line in above if line == title or line.strip().isdigit()], []
    before = b"".join(narrower if line == title else line for line in above)
    totals = [column for column in columns if column]  # a line of totals keeps its label
    after = b"".join(
        _cut_line(line, delimiter, totals) if dialect.SUMMARY.match(line) else line for line in below
    )
    cloud, text = cutting.without(cloud, found.text, names, (title, narrower))
    has_notes = found.has_notes and "comments" not in names
    return with_details(
        cloud,
        found._replace(
            text=text, before=None if found.before is None else before, after=after, has_notes=has_notes
        ),
    )


def plain(cloud: Cloud) -> Cloud:
    return table.plain(cloud, details(cloud).text)


def extras(cloud: Cloud) -> Extras:
    return Extras(others=("comments",) * details(cloud).has_notes)


def export(cloud: Cloud, format: str, comments: Sequence[bytes]) -> Iterator[Buffer]:
    yield _first_line(cloud, format)
    columns = list(structs.to_columns(cloud).values())
    if all(column.dtype.kind in "iuf" for column in columns):
        yield from table.write(cloud, table.exact(cloud, _delimiter(format)))
        return
    for first in range(0, len(cloud), table.CHUNK_ROWS):  # labels need quotes, which the csv module knows
        out = io.StringIO()
        writer = csv.writer(
            out, delimiter=_delimiter(format).decode(), lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC
        )
        writer.writerows(
            zip(*(column[first : first + table.CHUNK_ROWS].tolist() for column in columns), strict=True)
        )
        yield out.getvalue().encode()
