"""Tables in Markdown, and pages that hold generated ones."""

import re
from collections.abc import Iterable, Mapping, Sequence

from hybridinr_jax.errors import CodecError

MISSING = "–"
NOT_MEASURED = "Not measured yet."
_MARKED = re.compile(r"^(<!-- table: (\S+) -->\n)(?:(?!<!-- ).*\n)*(<!-- end -->)?", re.MULTILINE)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Columns with nothing in them are left out, and a table with no rows is empty."""
    if not (body := list(rows)):
        return ""
    shown = [i for i in range(len(header)) if any(row[i] not in (MISSING, "") for row in body)]
    lines = [header, ["---"] * len(header), *body]
    return "\n".join(f"| {' | '.join(escape(line[i]) for i in shown)} |" for line in lines)


def escape(text: str) -> str:
    """Keep a name from becoming markup or a terminal's control code."""
    return "".join("\\" + c if c in "\\|<*" else c if c.isprintable() else "?" for c in text)


def figure(value: float | None, digits: int) -> str:
    return MISSING if value is None else f"{value:,.{digits}f}"


def significant(value: float | None) -> str:
    """With no more digits than a time deserves."""
    return figure(value, 0 if not value or value >= 10 else 1 if value >= 2 else 2)


def fill(page: str, tables: Mapping[str, str]) -> str:
    """Replace what stands between each `<!-- table: NAME -->` and its `<!-- end -->`."""

    def filled(match: re.Match[str]) -> str:
        start, name, end = match.groups()
        if name not in tables:
            raise CodecError(f"no table is named {name}; choose among {', '.join(tables)}")
        if not end:
            raise CodecError(f"the table {name} has no end; add a line `<!-- end -->` after it")
        return f"{start}\n{tables[name] or NOT_MEASURED}\n\n{end}"

    return _MARKED.sub(filled, page)
