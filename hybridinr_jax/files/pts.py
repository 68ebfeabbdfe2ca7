"""Leica's .pts: text in which each scan's rows follow a line that counts them."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

import numpy as np
from msgspec import structs as fields

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import colours, dialect, notation, structs, table, text
from hybridinr_jax.files.cloud import Buffer, Cloud, Holds, Reading, ReadOptions
from hybridinr_jax.files.text import extras, for_step, geometry_only, is_identical

__all__ = ["extras", "for_step", "geometry_only", "is_identical"]

HOLDS = Holds(text.HOLDS.types, names=("intensity", *colours.RGB), colours="bytes")
SCAN = "(scan)"  # the attribute that numbers each row's scan, if there are several
_NEXT_COUNT = re.compile(rb"\s*(\d{1,18})[ \t]*(?:\r\n|\n|\r|\Z)")


def settle(data: Buffer, format: str, options: ReadOptions) -> Reading:
    """After x, y and z come an intensity, a colour, or both."""
    reading = text.settle(data, format, options)
    if options.names or any(reading.names[3:]) or reading.names[:3] != ("x", "y", "z"):
        return reading
    width = len(reading.names)
    lines = bytes(data[reading.start :][:4096]).splitlines()[: dialect.SAMPLE_LINES]
    rows = [
        cells for line in lines if len(cells := dialect.split(dialect.tidy(line), reading.delimiter)) == width
    ]
    names = ["x", "y", "z", *["intensity"] * (width in (4, 7)), *colours.RGB * (width in (6, 7))]
    is_colour = all(re.fullmatch(r"[01]?\d?\d|2[0-4]\d|25[0-5]", cell) for row in rows for cell in row[-3:])
    is_usual = len(names) == width and (width < 6 or is_colour)
    return fields.replace(reading, names=tuple(names)) if is_usual else reading


def _scans(data: Buffer, start: int, count: int) -> Iterator[re.Match[bytes]]:
    """The count line of each scan after the first."""
    while found := _NEXT_COUNT.match(data, table.skip(data, start, count, "points")):
        yield found
        start, count = found.end(), int(found[1])


def read(data: Buffer, format: str, reading: Reading) -> Cloud:
    """Further counts are taken out from among the rows, so that rows can move or go without them."""
    count = dialect.point_count(data[: reading.start])
    if count is None or reading.format1:
        return text.read(data, format, reading)
    lines = list(_scans(data, reading.start, count))
    ends = [0, *(end for line in lines for end in line.span()), len(data)]
    rows = b"".join(data[a:b] for a, b in zip(ends[::2], ends[1::2], strict=True)) if lines else data
    cloud = text.read(rows, format, reading)
    details, counts = text.details(cloud), [count, *(int(line[1]) for line in lines)]
    if sum(counts) > len(cloud):
        raise structs.cut_short(sum(counts), len(cloud))
    if details.has_notes and re.search(rb"[\r\n][ \t]*\d+[ \t]*[\r\n]", b"\n" + details.text.templates):
        raise CodecError("a scan has more rows than the count above it; mend the counts")
    if not lines:
        return cloud
    counts[-1] += len(cloud) - sum(counts)
    scans = notation.narrowed(np.repeat(np.arange(len(counts)), counts))
    cloud = replace(cloud, attributes=cloud.attributes | {SCAN: scans})
    return text.with_details(cloud, details._replace(counts=tuple(bytes(line[0]) for line in lines)))


def _recounted(line: bytes, count: int) -> bytes:
    return re.sub(rb"\d+(?=\s*\Z)", b"%d" % count, line)


def write(cloud: Cloud, format: str) -> Iterator[Buffer]:
    details = text.details(cloud)
    lines = [b"%d\n" % len(cloud) if details.before is None else details.before, *details.counts]
    ends, order = [len(cloud)], None
    if details.counts:
        order = np.argsort(cloud.attributes[SCAN], kind="stable")
        ends = [*np.searchsorted(cloud.attributes[SCAN][order], range(1, len(lines))), len(cloud)]
    for scan, (line, start, end) in enumerate(zip(lines, [0, *ends], ends, strict=False)):
        is_part = details.rows != len(cloud) and (
            scan or dialect.point_count(line) is not None
        )  # such as a box
        yield _recounted(line, end - start) if is_part else line
        rows = slice(None) if order is None else order[start:end]
        attributes = {name: column[rows] for name, column in cloud.attributes.items()}
        spelled = details.text._replace(last_line_ends=details.text.last_line_ends or scan < len(lines) - 1)
        yield from table.write(
            replace(cloud, positions=cloud.positions[rows], attributes=attributes), spelled
        )
    yield details.after


def plain(cloud: Cloud) -> Cloud:
    found = text.plain(cloud)
    if SCAN not in cloud.attributes:
        return found
    name = structs.unique([*found.attributes, "scan"])[-1]
    return replace(found, attributes=found.attributes | {name: cloud.attributes[SCAN]})


def without(cloud: Cloud, names: Set[str]) -> Cloud:
    """One channel of a colour becomes zeros, because a reader knows the columns only by their number."""
    attributes, details = dict(cloud.attributes), text.details(cloud)
    if not names >= set(colours.RGB):
        attributes |= {
            name: np.zeros_like(attributes[name]) for name in attributes.keys() & names & {*colours.RGB}
        }
        names = names - set(colours.RGB)
    if "scan" in names and details.counts:
        del attributes[SCAN]
        details = details._replace(counts=(), before=_recounted(details.before or b"", details.rows))
    return text.without(text.with_details(replace(cloud, attributes=attributes), details), names)


def export(cloud: Cloud, format: str, comments: Sequence[bytes]) -> Iterator[Buffer]:
    """Three, four or seven columns, as readers expect. What the cloud lacks of those is zero."""
    given = {name.lower(): column for name, column in cloud.attributes.items()}
    names = ["intensity"] * bool(given) + [*colours.RGB] * (not given.keys().isdisjoint(colours.RGB))
    usual = replace(
        cloud, attributes={name: given.get(name, np.zeros(len(cloud), np.uint8)) for name in names}
    )
    yield b"%d\n" % len(cloud)
    yield from table.write(usual, table.exact(usual, b" "))
