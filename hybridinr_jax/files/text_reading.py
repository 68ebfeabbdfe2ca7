"""Settles how a text file is read: what its dialect suggests, if its titles or its values bear that out."""

import re
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from hybridinr_jax.files import dialect, evidence, structs, titles
from hybridinr_jax.files.cloud import Buffer, Doubtful, NotACloud, Reading, ReadOptions
from hybridinr_jax.files.dialect import Guess

_WINDOWS, _WINDOW_BYTES = 64, 2048
_COMMENT = re.compile(rb"(?m)^[ \t]*(?:#|//)+([^\r\n]*)")


def settle(data: Buffer, format: str, options: ReadOptions) -> Reading:
    try:
        guess = dialect.guess(data, format, options)
    except NotACloud as error:
        if _is_mostly_numbers(data):
            raise Doubtful(str(error)) from None
        raise
    reading = guess.reading
    if not guess.rows:
        return reading
    if not reading.declared:
        _check_untitled(data, guess, format, options)
    named_rows = 0 not in guess.usual.numeric and reading.names[0].lower() not in ("x", "y", "z")
    return replace(reading, hash_names=named_rows, quotes_span_lines=_quotes_span_lines(data, reading))


def _later_lines(data: Buffer, start: int) -> list[str]:
    """A whole line from each of many places after `start`."""
    places = range(start, len(data), max((len(data) - start) // _WINDOWS, _WINDOW_BYTES))
    windows = (bytes(data[at : at + _WINDOW_BYTES]).splitlines() for at in places)
    return [dialect.tidy(lines[1]) for lines in windows if len(lines) > 2]


def _is_mostly_numbers(data: Buffer) -> bool:
    """Whether text in which no row was found may still be points, in another encoding or notation."""
    text = bytes(data[: dialect.SAMPLE_BYTES]).replace(b"\0", b"")
    lines = [*text.decode(errors="replace").splitlines()[-dialect.SAMPLE_LINES :], *_later_lines(data, 0)]
    numerals = [re.findall(r"[\d.]*\d(?:[eE][-+]?\d+)?", line) for line in lines]
    found = [
        len(n) >= 3 and 3 * sum(map(len, n)) > len(line) for n, line in zip(numerals, lines, strict=True)
    ]
    return 2 * sum(found) > len(found)


def _check_untitled(data: Buffer, guess: Guess, format: str, options: ReadOptions) -> None:
    """Without titles that name them, the axes are the first three numeric columns, unless in doubt."""
    (width, numeric), rows, first = guess.usual, guess.rows, min(guess.rows)
    table = [cells for cells in rows.values() if dialect.shape(cells) == guess.usual]
    if options.names and not options.company:
        return
    filled = [line for line in guess.lines[first:] if dialect.is_filled(line)]
    if 2 * len(rows) < len(filled):
        cause = "most of its lines are not rows of numbers"
        raise options.doubt(cause, "x,y,z") if _is_mostly_numbers(data) else options.denial(cause, "x,y,z")
    if numeric[0] and all(cells[0].endswith(":") for cells in rows.values()):
        raise options.denial("its lines are settings, each with a name and a colon", "id,x,y,z")
    if not options.names:
        _check_lines_above(guess, table, format, options)
    counts = sorted(len(dialect.shape(cells).numeric) for cells in rows.values())
    if counts[len(counts) * 9 // 10] > counts[len(counts) // 10] + 3:
        raise options.doubt("its rows differ widely in length", "id,x,y,z")
    if not options.names and numeric[2] - numeric[0] > 2:
        raise options.doubt("its first three columns of numbers do not lie together", "id,x,y,z")
    if format == "csv" and table[0] == list(map(str, range(width))) and not options.names:  # noqa: SIM102
        if "." in "".join(map("".join, table)):
            raise Doubtful(
                f"line {first + 1} may be titles, as pandas writes them, or a point; write x,y,z there"
            )
    later = (dialect.split(line, guess.reading.delimiter) for line in _later_lines(data, guess.sampled))
    table += [cells for cells in later if dialect.shape(cells) == guess.usual]
    values = np.array([[_value(cells[column], guess.reading.mark) for column in numeric] for cells in table])
    evidence.check_values(values, options, numeric[0])
    if len(numeric) == width or len(numeric) > evidence.MAX_UNTITLED:  # a matrix has no labels
        evidence.check_shape(values.shape, options)


def _value(cell: str, mark: str) -> float:
    with suppress(ValueError):
        return float(re.sub(r"[ '.,]", lambda found: "." * (found[0] == mark), cell))
    return np.nan


def _check_lines_above(guess: Guess, table: list[list[str]], format: str, options: ReadOptions) -> None:
    """Lines above the rows may be titles that name no axes, or that do not fit the rows."""
    (width, numeric), delimiter, first = guess.usual, guess.reading.delimiter, min(guess.rows)
    for number, line in enumerate(guess.lines[:first], 1):
        if (named := dialect.axis_titles(line, delimiter)) and named.index("x") != numeric[0]:
            cause = f"line {number} has x as title {named.index('x') + 1}, but its titles do not fit the rows"
            raise options.doubt(cause, "id," * named.index("x") + "x,y,z")
        found = dialect.titles_in(line, delimiter)
        if named or len(found) != width or dialect.shape(found).numeric:
            continue
        plan, others = titles.map_axes(found), titles.other_quantities(found)
        rest = [column for column in numeric if column not in plan]
        if len(others) >= 3 and set(numeric[:3]) & set(others):
            raise options.denial(f"the titles on line {number} are not those of positions", "x,y,z")
        if plan and all(c < min(plan) and all(row[c].isdecimal() for row in table) for c in rest):
            raise options.denial(f"the titles on line {number} name two axes, and no height", "id,x,y,z")
        may_be_prose = delimiter == " " and (dialect.is_comment(line) or format not in ("csv", "txt"))
        vouched = len(numeric) == 3 and not plan and (not options.company or options.company.named)
        if not (may_be_prose or vouched):
            raise options.doubt(f"the titles on line {number} do not say which are x, y and z", "id,x,y,z")


def _is_point(line: bytes, reading: Reading) -> bool:
    numeric = dialect.shape(dialect.split(dialect.tidy(line), reading.delimiter)).numeric
    return all(reading.names.index(axis) in numeric for axis in structs.axes(reading.names))


def _quotes_span_lines(data: Buffer, reading: Reading) -> bool:
    """A quoted cell may hold line ends, but not points: then its quotes are ditto marks or inches."""
    text = np.frombuffer(data, np.uint8)[reading.start :]
    if not len(quotes := np.flatnonzero(text == ord('"'))):
        return False
    ends = np.flatnonzero((text == ord("\n")) | (text == ord("\r")))
    inside = ends[np.searchsorted(quotes, ends) % 2 == 1]
    following = (text[at + 1 : at + _WINDOW_BYTES].tobytes().splitlines()[:1] for at in inside)
    return len(inside) > 0 and not any(_is_point(line, reading) for lines in following for line in lines)


def passed_over(data: bytes, reading: Reading) -> int:
    """How many lines would be points, were they not comments or totals."""
    comments = _COMMENT.finditer(data) if b"#" in data or b"//" in data else ()
    lines = [
        found[1] for found in comments if not (reading.hash_names and re.match(rb"\s*#[^#\s]", found[0]))
    ]
    last = data[max(len(data) - _WINDOW_BYTES, reading.start) :].strip().splitlines()[-dialect.FOOTER_ROWS :]
    for line in last:
        title = dialect.split(dialect.tidy(line), reading.delimiter)[:1]
        lines += [line] * any(dialect.SUMMARY.fullmatch(cell.encode()) for cell in title)
    return sum(_is_point(line, reading) for line in lines)
