"""Cuts columns and notes out of a text table, and leaves every other character as it was."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

import numpy as np

from hybridinr_jax.files import lines
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.files.spelling import Table

_DELIMITER = rb"[ \t]*[,;|][ \t]*| *\t *| +"
_FIRST_DELIMITER, _LAST_DELIMITER = (
    re.compile(rb"\A(?:%s)" % _DELIMITER),
    re.compile(rb"(?:%s)\Z" % _DELIMITER),
)
_NOTES = re.compile(rb"(?s)\A.*[\r\n]")  # the lines above a row, which its template holds


def templates(table: Table) -> Iterator[list[bytes]]:
    """Each template in parts: the text before the first slot, that slot, the text before the next, ..."""
    text, end = table.templates, 0
    for size in np.frombuffer(table.sizes, "<u4").tolist():
        parts, at, end = list[bytes](), end, end + size
        while (start := text.find(0, at, end)) >= 0:
            stop = start + lines.SLOT_BYTES
            if text[start + 1] == lines.VERBATIM:
                stop += lines.VALUE_BYTES + int.from_bytes(text[start + 2 : stop], "little")
            parts += text[at:start], text[start:stop]
            at = stop
        yield [*parts, text[at:end]]


def cut(parts: list[bytes], cells: Sequence[int]) -> bytes:
    """A line in such parts, less some cells, each with its quotes and one delimiter."""
    parts = list(parts)
    for cell in sorted(cells, reverse=True):
        left, _, right = parts[2 * cell : 2 * cell + 3]
        if left.endswith(b'"') and right.startswith(b'"'):
            left, right = left[:-1], right[1:]
        joined = _LAST_DELIMITER.sub(b"", left) + right if cell else left + _FIRST_DELIMITER.sub(b"", right)
        parts[2 * cell : 2 * cell + 3] = [joined]
    return b"".join(parts)


def without(
    cloud: Cloud, table: Table, names: Set[str], titles: tuple[bytes, bytes] = (b"", b"")
) -> tuple[Cloud, Table]:
    """Less the columns of these names, and the lines between rows if one name is "comments".

    `titles` is the title line before and after the cut, since it may be repeated among the rows.
    """
    dropped = [index for index, slot in enumerate(table.slots) if slot.name in names]
    edited = []
    for parts in templates(table):
        parts[0] = _NOTES.sub(b"", parts[0]) if "comments" in names else parts[0].replace(*titles)
        edited.append(cut(parts, dropped))
    table = table._replace(
        slots=tuple(slot for slot in table.slots if slot.name not in names),
        templates=b"".join(edited),
        sizes=np.array([len(template) for template in edited], "<u4").tobytes(),
    )
    return replace(cloud, attributes={n: c for n, c in cloud.attributes.items() if n not in names}), table
