"""Works out from its first lines how a text file seems to be laid out. `text_reading` judges the result.

Format 1 streams rely on what this finds with `format1`, so a new rule must leave that as it is.
"""

import csv
import re
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import structs, titles
from hybridinr_jax.files.cloud import Buffer, Delimiter, Doubtful, Mark, NotACloud, Reading, ReadOptions

SAMPLE_BYTES = 1 << 18
SAMPLE_LINES = 200
DELIMITERS: tuple[Delimiter, ...] = ";", "\t", "|", " ", ","  # by preference
BLANKS = "".join(DELIMITERS) + '"'  # all that a spreadsheet writes for an empty row
MARKS: dict[str | None, Mark] = {"point": ".", "comma": ","}
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
SUMMARY = re.compile(rb"(?i)((grand |sub)?totals?|sum|average|mean):?")
FOOTER_ROWS = 3

_NUMBER = re.compile(r"(?i)[-+]?((\d+([ '.,]\d{3})*([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)")
# Other spellings of numbers: a typeset minus, spaces that part thousands, and Microsoft's old C library.
_SPELLINGS = [
    (re.compile(old), new)
    for old, new in (
        ("\N{MINUS SIGN}".encode(), b"-"),
        (rb"(?<=\d)(?:\xc2?\xa0|\xe2\x80[\x89\x99\xaf])(?=\d{3})", b"'"),
        (rb"1[.,]#(?:IND|[QS]NAN?|[QS]N)0*(?:e\+0+)?", b"nan"),
        (rb"1[.,]#INF0*(?:e\+0+)?", b"inf"),
    )
]


class Shape(NamedTuple):
    width: int
    numeric: tuple[int, ...]  # the columns that hold numbers


@dataclass(frozen=True)
class Guess:
    reading: Reading
    lines: list[str]  # the first ones
    sampled: int  # the bytes that they take
    rows: dict[int, list[str]]  # the cells of those that are rows, by the index of the line
    usual: Shape


def respelled(text: bytes) -> bytes:
    """With its numbers as C spells them."""
    for old, new in _SPELLINGS:
        text = old.sub(new, text)
    return text


def tidy(line: bytes) -> str:
    """A line as it is looked at. #12 at its start is a name, and no comment."""
    line = re.sub(rb"\A\s*#(?=\d+\w*[;\t| ,])", b"No", line)
    return (respelled(line) if b"#" in line or not line.isascii() else line).decode(errors="replace")


def split(line: str, delimiter: str) -> list[str]:
    line = line.replace("\t", " ").strip() if delimiter == " " else line
    try:
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
    except csv.Error:
        return []
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _numeric(cells: list[str]) -> tuple[int, ...]:
    return tuple(index for index, cell in enumerate(cells) if len(cell) < 500 and _NUMBER.fullmatch(cell))


def point_count(before: Buffer) -> int | None:
    """The number that stands alone on the last line above the rows."""
    found = re.search(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*(\d{1,18})\s*\Z", before)
    return int(found[1]) if found else None


def shape(cells: list[str]) -> Shape:
    return Shape(len(cells), _numeric(cells))


def is_comment(line: str) -> bool:
    return bool(re.match(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))", line))


def is_filled(line: str) -> bool:
    return bool(line.strip(BLANKS)) and not is_comment(line)


def titles_in(line: str, delimiter: str) -> list[str]:
    line = line.lstrip("#/% ")
    return split(titles.without_units(line) if delimiter == " " else line, delimiter)


def axis_titles(line: str, delimiter: str, format1: bool = False) -> list[str] | None:
    """The titles on a line, if they name the axes. They may have a delimiter of their own."""
    readings = (titles.with_axes(titles_in(line, other), format1) for other in (delimiter, *DELIMITERS))
    return next(filter(None, readings), None)


def _decimal_mark(numbers: list[str], delimiter: str) -> Mark:
    """A mark is the decimal one where it cannot be parting thousands."""
    doubtful = [n for n in numbers if re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", n)]
    certain = set()
    for number in set(numbers) - set(doubtful):
        if marks := re.findall(r"[.,]", number):
            certain.add(marks[-1] if marks.count(marks[-1]) == 1 else ",."[marks[-1] == ","])
    doubtful_marks = {number[-4] for number in doubtful}
    if len(certain) == 1:
        return "," if "," in certain else "."
    if not certain and doubtful_marks <= {"."}:
        return "."
    if not certain and doubtful_marks == {","} and delimiter == ";":
        return ","  # semicolons are what spreadsheets write where the comma is the decimal mark
    example = max(numbers, key=lambda number: ("," in number, number.count(".") > 1))
    signs = "comma" if "," in example else "points"
    raise Doubtful(
        f"the {signs} in {example!r} may mark decimals or thousands; give --decimal=comma or --decimal=point"
    )


def _without_rows(lines: list[str], size: int, format: str, format1: bool) -> Reading:
    """A title line alone, or a count of 0, is a cloud of no points."""
    last = max((number for number, line in enumerate(lines) if line.strip()), default=0)
    if size < SAMPLE_BYTES and len(lines) < SAMPLE_LINES:
        if format == "pts" and "".join(lines).strip() == "0":
            return Reading(("x", "y", "z"), size, counted=True)
        for delimiter in DELIMITERS:
            if names := titles.with_axes(titles_in(lines[last], delimiter), format1):
                return Reading(tuple(names), size, delimiter, titled=True)
    raise NotACloud(
        f"no line near its start has three plain numbers; line {last + 1} is {lines[last][:60]!r}"
    )


def _rows(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    """The cells of the lines that have three numbers, by the index of the line."""
    rows = {number: split(line, delimiter) for number, line in enumerate(lines) if not is_comment(line)}
    return {number: cells for number, cells in rows.items() if len(_numeric(cells)) >= 3}


def _is_row(line: str, delimiter: str, usual: Shape) -> bool:
    """A row with one bad coordinate counts, so that it is reported and not taken for a title."""
    cells = [] if is_comment(line) else split(line, delimiter)
    found = len(set(usual.numeric[:3]) & set(_numeric(cells)))
    return found == 3 or (found == 2 and (len(cells) == usual.width or delimiter != " "))


def _delimiter(lines: list[str]) -> Delimiter:
    """The one that gives the most rows, and then leaves the fewest cells that are not numbers."""

    def merit(delimiter: str) -> tuple[int, int]:
        rows = _rows(lines, delimiter).values()
        return len(rows), sum(len(_numeric(cells)) - len(cells) for cells in rows)

    text = "".join(lines)
    return max([delimiter for delimiter in DELIMITERS if delimiter in text] or [" "], key=merit)


def _title_line(
    before: list[str], delimiter: str, width: int, options: ReadOptions, format1: bool
) -> tuple[int, list[str]]:
    """The number, from 1, and the names of the last line that says which columns are x, y and z."""
    for number, line in reversed(list(enumerate(before, 1))):
        if not (found := axis_titles(line, delimiter, format1)):
            continue
        if options.names or len(found) == width or (len(found) > width and delimiter != " "):
            return number, found
        if len(found) < width and not is_comment(line):
            raise options.doubt(
                f"line {number} has {len(found)} titles, but rows have {width} cells (if decimal commas "
                "split them, save the file with semicolons)",
                "id,x,y,z",
            )
    return 0, []


def _numbers(data: Buffer, start: int, rows: dict[int, list[str]], delimiter: str) -> list[str]:
    """Some numbers that show the decimal mark. The first rows may have only whole ones."""
    numbers = [cells[index] for cells in rows.values() for index in _numeric(cells)]
    if delimiter == "," or any("." in number or "," in number for number in numbers):
        return numbers
    comma = re.compile(b",").search(data, start)
    text = bytes(data[max(comma.start() - 40, start) :][:SAMPLE_BYTES]) if comma else b""
    lines = text.decode(errors="replace").splitlines()[:SAMPLE_LINES]
    return [cells[index] for cells in (split(line, delimiter) for line in lines) for index in _numeric(cells)]


def guess(data: Buffer, format: str, options: ReadOptions, format1: bool = False) -> Guess:
    sample = bytes(data[:SAMPLE_BYTES])
    if b"\0" in sample:
        raise NotACloud("it has zero bytes; if it is UTF-16 ('Unicode text'), save it again as UTF-8")
    skipped = len(BYTE_ORDER_MARK) if sample.startswith(BYTE_ORDER_MARK) else 0
    raw = sample[skipped:].splitlines(keepends=True)[:SAMPLE_LINES] or [b""]
    lines = [(line.decode(errors="replace") if format1 else tidy(line)).rstrip("\r\n") for line in raw]
    delimiter, sampled = _delimiter(lines), skipped + sum(map(len, raw))
    if not (rows := _rows(lines, delimiter)):
        return Guess(_without_rows(lines, len(data), format, format1), lines, sampled, {}, Shape(0, ()))
    shapes = {number: shape(row) for number, row in rows.items()}
    usual = statistics.mode(reversed(shapes.values()))
    first_usual = next(number for number, found in shapes.items() if found == usual)

    titled, names = _title_line(lines[:first_usual], delimiter, usual.width, options, format1)
    first = titled or next(n for n, line in enumerate(lines) if _is_row(line, delimiter, usual))
    first += lines[first].strip().isdecimal()  # CloudCompare may put a count under the titles
    rows = {number: row for number, row in rows.items() if number >= first}
    if not (names := options.names or names):
        axis_in = dict(zip(usual.numeric, "xyz", strict=False))
        names = [axis_in.get(index, "") for index in range(usual.width)]
    if (last := max(names.index(axis) for axis in structs.axes(names))) >= usual.width:
        raise CodecError(
            f"{names[last]} would be column {last + 1}, but rows have {usual.width}; check --columns"
        )

    start = skipped + sum(map(len, raw[:first]))
    mark = MARKS.get(options.decimal) or _decimal_mark(_numbers(data, start, rows, delimiter), delimiter)
    counted = format == "pts" and point_count(sample[:start]) is not None
    reading = Reading(tuple(names), start, delimiter, mark, bool(titled), counted)
    return Guess(reading, lines, sampled, rows, usual)
