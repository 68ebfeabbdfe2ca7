"""Delimited text: .xyz, .pts, .csv and .txt."""

import csv
import io
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import msgpack

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import dialect, spelling, structs, table
from hybridinr_jax.files.cloud import Buffer, Cloud, Extras, Holds, Layout, ReadOptions
from hybridinr_jax.files.numerals import EMPTY
from hybridinr_jax.files.spelling import Table
from hybridinr_jax.files.table import Cells

HOLDS = Holds(tuple(code for code in structs.NUMBER_TYPES if code != "u8"), labels=True)
_COUNT_LINE = re.compile(rb"(?m)^(\xef\xbb\xbf)?[ \t]*(\d+)\s*\Z")  # the number of points, in .pts
_SUMMARY = re.compile(rb"(?i)((grand |sub)?totals?|sum|average|mean):?")
_FOOTER_ROWS = 3


class Details(NamedTuple):
    text: Table
    before: bytes | None = None  # None for the usual first line of the format
    after: bytes = b""
    rows: int = 0
    has_notes: bool = False  # lines that are neither rows nor column titles


def _points(cells: Cells, axes: list[int], mark: int, format: str) -> np.ndarray:
    """Which rows are points, and not a repeated title, a footer, a total or the count of a further scan."""
    # An empty cell between delimiters is a missing value, but a row that stops early is not.
    last = max(axes)
    stops = cells.starts[:, last] == cells.starts[:, last - 1] + cells.sizes[:, last - 1]
    points = cells.parse(axes[0], mark).kinds < EMPTY
    doubtful = table.select(cells, ~points)
    kinds = np.stack([doubtful.parse(column, mark).kinds for column in axes])
    points[~points] = (kinds < EMPTY).any(axis=0) | ((kinds == EMPTY).all(axis=0) & ~stops[~points])
    if format == "pts":
        points &= cells.sizes[:, 1:-1].any(axis=1)
    for row in range(len(points))[-_FOOTER_ROWS:]:
        points[row] &= not _SUMMARY.fullmatch(cells.cell(row, 0))
    if (short := points & stops).any():
        raise CodecError(f"{cells.place(int(short.argmax()), last)}; mend or remove that line")
    return points


def read(data: Buffer, format: str, options: ReadOptions) -> Cloud:
    found = dialect.detect(data, format, options)
    cells = table.split(data, found.start, ord(found.delimiter), len(data), len(found.names))
    names = structs.numbered(found.names, cells.width)
    points = _points(cells, [names.index(axis) for axis in structs.axes(names)], ord(found.mark), format)
    cells = table.select(cells, points)
    cloud, text = table.read(cells, names, ord(found.mark))
    before, after = bytes(data[: found.start]), bytes(data[cells.end :])
    counted = _COUNT_LINE.search(before) if format == "pts" else None
    if counted and int(counted[2]) > len(cloud):
        raise structs.cut_short(int(counted[2]), len(cloud))
    lines = before.removeprefix(dialect.BYTE_ORDER_MARK).splitlines() + after.splitlines()
    notes = (
        sum(bool(line.strip(dialect.BLANKS.encode())) for line in lines) - bool(found.titles) - bool(counted)
    )
    has_notes = notes > 0 or not points.all() or bool(re.search(rb"(?m)^[ \t]*(#|//)", text.templates))
    return replace(
        cloud, layout=Layout(format, msgpack.encode(Details(text, before, after, len(cloud), has_notes)))
    )


def _delimiter(format: str) -> bytes:
    return b"," if format == "csv" else b" "


def _first_line(cloud: Cloud, format: str) -> bytes:
    if format == "pts":
        return b"%d\n" % len(cloud)
    titled = format == "csv" or (format == "txt" and cloud.attributes) or len(cloud) == 0
    return (
        _delimiter(format).join(name.encode() for name in structs.to_columns(cloud)) + b"\n"
        if titled
        else b""
    )


def _details(cloud: Cloud) -> Details:
    return msgpack.decode(cloud.layout.data, type=Details)


def write(cloud: Cloud, format: str) -> Iterator[Buffer]:
    text, before, after, rows, _ = _details(cloud)
    if before is None:
        before = _first_line(cloud, format)
    elif format == "pts" and rows != len(cloud):  # some of the points, such as a box
        before = _COUNT_LINE.sub(b"%d\n" % len(cloud), before)
    yield before
    yield from table.write(cloud, text)
    yield after


def is_identical(cloud: Cloud) -> bool:
    return True


def geometry_only(cloud: Cloud) -> Layout:
    format = cloud.layout.format
    return Layout(format, msgpack.encode([spelling.geometry_only(_details(cloud).text, _delimiter(format))]))


def without(cloud: Cloud, names: Set[str]) -> Cloud | None:
    return None


def plain(cloud: Cloud) -> Cloud:
    return table.plain(cloud, _details(cloud).text)


def extras(cloud: Cloud) -> Extras:
    return Extras(others=("comments",) * _details(cloud).has_notes)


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
