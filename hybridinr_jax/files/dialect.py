"""Works out from its first lines how a text file is laid out, or says why it cannot be told."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import records
from hybridinr_jax.files.cloud import Buffer, NotACloud, ReadOptions

SAMPLE_BYTES = 1 << 18
SAMPLE_LINES = 300
DELIMITERS = ";\t|, "  # by preference
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
AXIS_TITLES = [
    (r"(.*[ _.:])?x", r"(.*[ _.:])?y", r"(.*[ _.:])?z"),
    (r"x[ _.:-].*", r"y[ _.:-].*", r"z[ _.:-].*"),
    ("points:0", "points:1", "points:2"),
    ("x|e|east(ing)?|lon(g|gitude)?", "y|n|north(ing)?|lat(itude)?", "z|h|height|elev(ation)?|alt(itude)?|depth"),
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


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.replace("\t", " ").strip() if delimiter == " " else line
    try:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _numeric(cells: list[str]) -> tuple[int, ...]:
    return tuple(index for index, cell in enumerate(cells) if len(cell) < 500 and _NUMBER.fullmatch(cell))


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//"))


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
        f"the comma in {example!r} may mark decimals or part thousands; give --decimal=comma or --decimal=point"
    )


def _without_rows(lines: list[str], size: int) -> Dialect:
    """A title line alone is a cloud of no points."""
    last = max((number for number, line in enumerate(lines) if line.strip()), default=0)
    for delimiter in DELIMITERS:
        if size < SAMPLE_BYTES and len(lines) < SAMPLE_LINES and (names := _with_axes(_titles(lines[last], delimiter))):
            return Dialect(size, delimiter, names, last + 1, ".")
    raise NotACloud(f"none of its first {len(lines)} lines has three numbers, so it holds no x, y and z")


def detect(data: Buffer, format: str, options: ReadOptions) -> Dialect:
    sample = bytes(data[:SAMPLE_BYTES])
    if b"\0" in sample:
        raise NotACloud("it is not UTF-8 text; if it is UTF-16 ('Unicode text'), save it again as UTF-8")
    skipped = len(BYTE_ORDER_MARK) if sample.startswith(BYTE_ORDER_MARK) else 0
    raw = sample[skipped:].splitlines(keepends=True)[:SAMPLE_LINES] or [b""]
    lines = [line.decode(errors="replace").rstrip("\r\n") for line in raw]

    def rows_by(delimiter: str) -> dict[int, list[str]]:
        rows = {n: _cells(line, delimiter) for n, line in enumerate(lines) if not _is_comment(line)}
        return {number: cells for number, cells in rows.items() if len(_numeric(cells)) >= 3}

    used = [d for d in DELIMITERS if d.encode() in sample] or [" "]
    delimiter, rows = max(((d, rows_by(d)) for d in used), key=lambda found: len(found[1]))
    if not rows:
        return _without_rows(lines, len(data))
    width, numeric = Counter((len(c), _numeric(c)) for c in reversed(rows.values())).most_common(1)[0][0]
    first = next(n for n, cells in rows.items() if set(numeric[:3]) <= set(_numeric(cells)))
    if (pandas := rows[first]) == [str(index) for index in range(width)] and format == "csv" and len(rows) > 1:
        if any("." in cell for cell in list(rows.values())[1][:3]) and not options.names:
            raise CodecError(f"line {first + 1}, {','.join(pandas)}, may be titles or a point; put x,y,z there, or give --columns")

    names, titles = options.names, 0
    for number in reversed(range(first)):
        if found := next(filter(None, (_with_axes(_titles(lines[number], d)) for d in [delimiter, *DELIMITERS])), None):
            fits = len(found) == width or (len(found) > width and delimiter != " ")
            if not (fits or names or _is_comment(lines[number]) or len(found) > width):
                raise CodecError(
                    f"line {number + 1} has {len(found)} titles, but rows have {width} cells; if decimal commas "
                    "split them, save the file with semicolons; or else name them all, as in --columns=id,x,y,z"
                )
            if fits or names:
                names, titles, first = names or found, number + 1, number + 1
                break
    if not names:
        names = _untitled(lines[:first], list(rows.values()), delimiter, format, width, numeric)

    axes = [names.index(axis) for axis in records.axes(names)]
    if max(axes) >= width:
        raise CodecError(f"x, y and z would be columns {[a + 1 for a in axes]}, but rows have {width}; check --columns")
    marks = {"point": ".", "comma": ",", None: ""}
    numbers = [cells[index] for cells in rows.values() for index in _numeric(cells)]
    mark = marks[options.decimal] or _decimal_mark(numbers, delimiter)
    return Dialect(skipped + sum(map(len, raw[:first])), delimiter, names, titles, mark)


def _untitled(
    before: list[str], rows: list[list[str]], delimiter: str, format: str, width: int, numeric: tuple[int, ...]
) -> list[str]:
    """With no titles for them, the axes are the first three numeric columns, unless there is cause to doubt."""
    if len(numeric) > 3:
        remedy = "name the columns, as in --columns=id,x,y,z"
        for number, line in enumerate(before, 1):
            cells = _cells(line, delimiter)
            if format in ("csv", "txt") and len(cells) == width and not (_numeric(cells) or _is_comment(line)):
                raise NotACloud(f"the titles on line {number} do not say which are x, y and z; {remedy}")
        leading = [cells[numeric[0]] for cells in rows if len(cells) == width]
        if len(leading) > 2 and leading[0].isdecimal():
            if leading == [str(int(leading[0]) + index) for index in range(len(leading))]:
                raise CodecError(f"column {numeric[0] + 1} counts the rows, and so may not be x; {remedy}")
    axes = dict(zip(numeric, "xyz", strict=False))
    return [axes.get(index, "") for index in range(width)]
