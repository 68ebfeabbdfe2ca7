"""Works out from its first lines how a text file is laid out, or says why it cannot be told."""

import csv
import re
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import structs
from hybridinr_jax.files.cloud import Buffer, NotACloud, ReadOptions

SAMPLE_BYTES = 1 << 18
SAMPLE_LINES = 200
DELIMITERS = ";\t| ,"  # by preference
BLANKS = DELIMITERS + '"'  # all that a spreadsheet writes for an empty row
MARKS = {"point": ".", "comma": ",", None: ""}
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
AXIS_TITLES = [
    (r"(.*[ _.:])?x", r"(.*[ _.:])?y", r"(.*[ _.:])?z"),
    (r"x[ _.:-].*", r"y[ _.:-].*", r"z[ _.:-].*"),
    ("points:0", "points:1", "points:2"),
    (
        "x|e|east(ing)?|lon(g|gitude)?",
        "y|n|north(ing)?|lat(itude)?",
        "z|h|height|elev(ation)?|alt(itude)?|depth",
    ),
]

_NUMBER = re.compile(r"(?i)[-+]?((\d+([ '.,]\d{3})*([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)")
_UNIT = re.compile(r"\s*(\[[^\]]{0,20}\]|\([^)]{0,20}\))")


@dataclass(frozen=True)
class Dialect:
    start: int  # of the first row
    delimiter: str
    names: list[str]  # of the first columns, with the axes as x, y and z
    titles: int  # the number of the title line, from 1; or 0
    mark: str


class Shape(NamedTuple):
    width: int
    numeric: tuple[int, ...]  # the columns that hold numbers


def _cells(line: str, delimiter: str) -> list[str]:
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


def _is_comment(line: str) -> bool:
    return bool(re.match(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))", line))


def _with_axes(titles: list[str]) -> list[str] | None:
    """The titles with the axes renamed x, y and z, if it is plain which they are."""
    bare = [_UNIT.sub("", title).lower() for title in titles]
    for patterns in [("x", "y", "z"), *AXIS_TITLES]:
        found = [[i for i, title in enumerate(bare) if re.fullmatch(pattern, title)] for pattern in patterns]
        if all(len(columns) == 1 for columns in found):
            axes = {columns[0]: axis for columns, axis in zip(found, "xyz", strict=True)}
            return [axes.get(index, title) for index, title in enumerate(titles)]
    return None


def _titles(line: str, delimiter: str) -> list[str]:
    line = line.lstrip("#/% ")
    return _cells(_UNIT.sub("", line) if delimiter == " " else line, delimiter)


def _decimal_mark(numbers: list[str], delimiter: str) -> str:
    """A mark is the decimal one where it cannot be parting thousands."""
    doubtful = [n for n in numbers if re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", n)]
    certain = set()
    for number in set(numbers) - set(doubtful):
        if marks := re.findall(r"[.,]", number):
            certain.add(marks[-1] if marks.count(marks[-1]) == 1 else ",."[marks[-1] == ","])
    doubtful_marks = {number[-4] for number in doubtful}
    if len(certain) == 1:
        return certain.pop()
    if not certain and doubtful_marks <= {"."}:
        return "."
    if not certain and doubtful_marks == {","} and delimiter == ";":
        return ","  # semicolons are what spreadsheets write where the comma is the decimal mark
    example = next(number for number in numbers if "," in number)
    raise CodecError(
        f"the comma in {example!r} may mark decimals or thousands; give --decimal=comma or --decimal=point"
    )


def _without_rows(lines: list[str], size: int, format: str) -> Dialect:
    """A title line alone, or a count of 0, is a cloud of no points."""
    last = max((number for number, line in enumerate(lines) if line.strip()), default=0)
    if size < SAMPLE_BYTES and len(lines) < SAMPLE_LINES:
        if format == "pts" and "".join(lines).strip() == "0":
            return Dialect(size, " ", list("xyz"), 0, ".")
        for delimiter in DELIMITERS:
            if names := _with_axes(_titles(lines[last], delimiter)):
                return Dialect(size, delimiter, names, last + 1, ".")
    raise NotACloud(
        f"no line near its start has three plain numbers; line {last + 1} is {lines[last][:60]!r}"
    )


def _rows(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    """The cells of the lines that have three numbers, by the index of the line."""
    rows = {number: _cells(line, delimiter) for number, line in enumerate(lines) if not _is_comment(line)}
    return {number: cells for number, cells in rows.items() if len(_numeric(cells)) >= 3}


def _is_row(line: str, delimiter: str, usual: Shape) -> bool:
    """A row with one bad coordinate counts, so that it is reported and not taken for a title."""
    cells = [] if _is_comment(line) else _cells(line, delimiter)
    found = len(set(usual.numeric[:3]) & set(_numeric(cells)))
    return found == 3 or (found == 2 and (len(cells) == usual.width or delimiter != " "))


def _delimiter(lines: list[str]) -> str:
    """The one that gives the most rows, and then leaves the fewest cells that are not numbers."""

    def merit(delimiter: str) -> tuple[int, int]:
        rows = _rows(lines, delimiter).values()
        return len(rows), sum(len(_numeric(cells)) - len(cells) for cells in rows)

    text = "".join(lines)
    return max([delimiter for delimiter in DELIMITERS if delimiter in text] or [" "], key=merit)


def _title_line(before: list[str], delimiter: str, width: int, named: bool) -> tuple[int, list[str]]:
    """The number, from 1, and the names of the last line that says which columns are x, y and z."""
    for number, line in reversed(list(enumerate(before, 1))):
        readings = (_with_axes(_titles(line, other)) for other in delimiter + DELIMITERS)
        if not (found := next(filter(None, readings), None)):
            continue
        if named or len(found) == width or (len(found) > width and delimiter != " "):
            return number, found
        if len(found) < width and not _is_comment(line):
            raise CodecError(
                f"line {number} has {len(found)} titles, but rows have {width} cells; if decimal commas "
                "split them, save the file with semicolons; or else name them all, as in --columns=id,x,y,z"
            )
    return 0, []


def _refuse_doubtful(
    lines: list[str], rows: dict[int, list[str]], delimiter: str, format: str, shape: Shape
) -> None:
    """Without titles, the axes are the first three numeric columns, unless there is cause to doubt."""
    remedy = "name the columns, as in --columns=id,x,y,z"
    first, width, column = min(rows), shape.width, shape.numeric[0]
    if 2 * len(rows) < sum(bool(line.strip(BLANKS)) and not _is_comment(line) for line in lines[first:]):
        raise NotACloud("most of its lines are not rows of numbers, so it holds no x, y and z")
    table = [cells for cells in rows.values() if len(cells) == width]
    if format == "csv" and table[0] == list(map(str, range(width))) and "." in "".join(map("".join, table)):
        raise CodecError(
            f"line {first + 1} may be titles, as pandas writes them, or a point; write x,y,z there"
        )
    if len(shape.numeric) == 3:
        return
    for number, line in enumerate(lines[:first], 1):
        cells = _cells(line, delimiter)
        if format in ("csv", "txt") and len(cells) == width and not (_numeric(cells) or _is_comment(line)):
            raise NotACloud(f"the titles on line {number} do not say which are x, y and z; {remedy}")
    leading = [int(cells[column]) for cells in table if cells[column].isdecimal()]
    if len(table) > 2 and leading and leading == list(range(leading[0], leading[0] + len(table))):
        raise CodecError(f"column {column + 1} counts the rows, and so may not be x; {remedy}")


def _numbers(data: Buffer, start: int, rows: dict[int, list[str]], delimiter: str) -> list[str]:
    """Some numbers that show the decimal mark. The first rows may have only whole ones."""
    numbers = [cells[index] for cells in rows.values() for index in _numeric(cells)]
    if delimiter == "," or any("." in number or "," in number for number in numbers):
        return numbers
    comma = re.compile(b",").search(data, start)
    text = bytes(data[max(comma.start() - 40, start) :][:SAMPLE_BYTES]) if comma else b""
    lines = text.decode(errors="replace").splitlines()[:SAMPLE_LINES]
    return [
        cells[index] for cells in (_cells(line, delimiter) for line in lines) for index in _numeric(cells)
    ]


def detect(data: Buffer, format: str, options: ReadOptions) -> Dialect:
    sample = bytes(data[:SAMPLE_BYTES])
    if b"\0" in sample:
        raise NotACloud("it is not UTF-8 text; if it is UTF-16 ('Unicode text'), save it again as UTF-8")
    skipped = len(BYTE_ORDER_MARK) if sample.startswith(BYTE_ORDER_MARK) else 0
    raw = sample[skipped:].splitlines(keepends=True)[:SAMPLE_LINES] or [b""]
    lines = [line.decode(errors="replace").rstrip("\r\n") for line in raw]
    delimiter = _delimiter(lines)
    if not (rows := _rows(lines, delimiter)):
        return _without_rows(lines, len(data), format)
    shapes = {number: Shape(len(cells), _numeric(cells)) for number, cells in rows.items()}
    usual = statistics.mode(reversed(shapes.values()))
    first_usual = next(number for number, shape in shapes.items() if shape == usual)

    titles, names = _title_line(lines[:first_usual], delimiter, usual.width, bool(options.names))
    first = titles or next(n for n, line in enumerate(lines) if _is_row(line, delimiter, usual))
    first += lines[first].strip().isdecimal()  # CloudCompare may put a count under the titles
    rows = {number: cells for number, cells in rows.items() if number >= first}
    if not (names := options.names or names):
        _refuse_doubtful(lines, rows, delimiter, format, usual)
        axis_in = dict(zip(usual.numeric, "xyz", strict=False))
        names = [axis_in.get(index, "") for index in range(usual.width)]
    if (last := max(names.index(axis) for axis in structs.axes(names))) >= usual.width:
        raise CodecError(
            f"{names[last]} would be column {last + 1}, but rows have {usual.width}; check --columns"
        )

    start = skipped + sum(map(len, raw[:first]))
    mark = MARKS[options.decimal] or _decimal_mark(_numbers(data, start, rows, delimiter), delimiter)
    return Dialect(start, delimiter, names, titles, mark)
