"""Rows of text as a cloud and back, byte for byte. Text files, text PLY and text PCD share this."""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import dialect, lines, notation, numerals, spelling, structs
from hybridinr_jax.files.cloud import Buffer, Cloud, Reading
from hybridinr_jax.files.notation import Decimals, Stored
from hybridinr_jax.files.numerals import (
    COMMA,
    EMPTY,
    FIXED,
    LABEL,
    NUMBER,
    POINT,
    SCALED,
    SHORTEST64,
    SPACE,
    WORD,
)
from hybridinr_jax.files.spelling import TEXT, Slot, Table

SPELLING = "(spelling)"  # the attribute that numbers each row's template, if there are several
CHUNK_ROWS = 1 << 15


@dataclass(frozen=True)
class Cells:
    """Where the cells of some rows lie in a text, as `lines.split` gives them."""

    text: np.ndarray
    start: int
    starts: np.ndarray
    sizes: np.ndarray
    respells: bool  # see `dialect.respelled`

    @property
    def width(self) -> int:
        return self.starts.shape[1] - 1

    @property
    def end(self) -> int:
        return int(self.starts[-1, -1]) if len(self.starts) else self.start

    def parse(self, column: int, mark: int) -> Decimals:
        parsed = lines.parse(self.text, self.starts, self.sizes, column, mark)
        has_words = self.respells and WORD in parsed[0]
        if has_words and len(rows := self._oddly_spelled(np.flatnonzero(parsed[0] == WORD), column)):
            text = _array(dialect.respelled(b"".join(self.cell(row, column) + b"\0" for row in rows)))
            ends = np.flatnonzero(text == 0).reshape(-1, 1)
            sizes = np.diff(ends, axis=0, prepend=-1) - 1
            again = lines.parse(text, ends - sizes, sizes.astype(np.uint16), 0, mark)
            for found, better in zip(parsed, again, strict=True):
                found[rows] = better
        return Decimals(*parsed)

    def _oddly_spelled(self, rows: np.ndarray, column: int) -> np.ndarray:
        """Those of the rows whose cell has, near its start, a # or the first byte of a typeset sign."""
        starts, sizes = self.starts[rows, column], self.sizes[rows, column]
        odd = np.zeros(len(rows), bool)
        for place in range(7):
            odd |= np.isin(self.text.take(starts + place, mode="clip"), list(b"#\xa0\xe2")) & (place < sizes)
        return rows[odd]

    def cell(self, row: int, column: int) -> bytes:
        return self.text[self.starts[row, column] :][: self.sizes[row, column]].tobytes()

    def place(self, row: int, column: int) -> str:
        """A cell and its line, for a message."""
        before = self.text[: self.starts[row, column]]
        line = max(np.count_nonzero(before == end) for end in (lines.LF, lines.CR)) + 1
        cell = self.cell(row, column)[:40].decode(errors="replace")
        return f"line {line} has {repr(cell) if cell else 'nothing'} in column {column + 1}"


def _array(data: Buffer) -> np.ndarray:
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8)  # one type, so one compilation


def skip(data: Buffer, start: int, count: int, what: str) -> int:
    """The end of `count` rows."""
    nowhere = np.empty((0, 1), np.int64), np.empty((0, 1), np.uint16)
    rows, _, _, end = lines.split(_array(data), start, (SPACE, False, True), min(count, len(data)), *nowhere)
    if rows < count:
        raise structs.cut_short(count, rows, what)
    return end


def split(data: Buffer, reading: Reading, limit: int, width: int) -> Cells:
    """Up to `limit` rows, with at least `width` columns."""
    text, start = _array(data), min(reading.start, len(data))
    syntax = ord(reading.delimiter), reading.hash_names, reading.quotes_span_lines
    room = min(limit, lines.most_lines(text[start:]))
    structs.check_width(width)
    if room * width > 2 * (len(text) - start) + structs.CHUNK_BYTES:
        raise CodecError(f"most of its lines lack most of its {width} columns, so it is not a table")
    starts, sizes = np.empty((room, width + 1), np.int64), np.empty((room, width + 1), np.uint16)
    rows, widest, longest, end = lines.split(text, start, syntax, room, starts, sizes)
    if longest > lines.MAX_CELL_BYTES:
        raise CodecError(f"it has a cell of {longest:,} bytes, and the limit is {lines.MAX_CELL_BYTES:,}")
    if text[start:end].min(initial=1) == 0:
        raise CodecError("it has zero bytes among its text; the file is damaged, so copy it again")
    if widest > width:
        del starts, sizes
        return split(data, reading, rows, widest)
    return Cells(text, start, starts[:rows], sizes[:rows], not reading.format1)


def read_declared(
    data: Buffer, start: int, count: int, record: np.dtype, format1: bool
) -> tuple[Cloud, Table, int]:
    """The rows that a PLY or PCD header declares, and where they end."""
    types = structs.fields(record)
    cells = split(data, Reading(start=start, quotes_span_lines=format1, format1=format1), count, len(types))
    if len(cells.starts) < count:
        raise structs.cut_short(count, len(cells.starts))
    if not (present := cells.sizes[:, len(types) - 1]).all():
        place = cells.place(int(present.argmin()), len(types) - 1)
        raise CodecError(f"{place}; the file is cut short or damaged, so copy it again")
    sample = cells.text[start : cells.end][:4096]
    mark = COMMA if COMMA in sample and POINT not in sample else POINT  # as C prints in many locales
    declared = [dtype.str[1:] for dtype in types.values()]
    return *read(cells, list(types), mark, declared), cells.end


def read(cells: Cells, names: Sequence[str], mark: int, declared: Sequence[str] = ()) -> tuple[Cloud, Table]:
    """Store the named columns. The rest of each line goes into its template."""
    names = structs.unique([SPELLING, *names])[1:] if SPELLING in names else names
    axes = [names.index(axis) for axis in structs.axes(names)]
    coordinates = [cells.parse(column, mark) for column in axes]
    for column, parsed in zip(axes, coordinates, strict=True):
        if WORD in parsed.kinds:
            place = cells.place(int(np.argmax(parsed.kinds == WORD)), column)
            raise CodecError(f"{place}, which is not a number; mend it, or check --columns and --decimal")
    stored = dict(zip(axes, notation.choose(coordinates, linear=True), strict=True))
    del coordinates, parsed
    types = list(declared) or [""] * len(names)
    for column in sorted(set(range(len(names))) - set(axes)):
        parsed = cells.parse(column, mark)
        words = np.count_nonzero(parsed.kinds == WORD)
        types[column] = TEXT if words else types[column]
        if words > np.count_nonzero(parsed.kinds == NUMBER):  # otherwise the numbers code better as such
            stored[column] = Stored(np.zeros(len(parsed.kinds), np.uint8), LABEL, 0)
        elif declared or not (parsed.kinds == EMPTY).all():
            (chosen,) = notation.choose([parsed], linear=False)
            stored[column] = chosen._replace(values=notation.narrowed(chosen.values))
    stored = dict(sorted(stored.items()))

    numbers, templates, bounds = _find_templates(cells, stored, mark)
    attributes = {names[c]: s.values for c, s in stored.items() if c not in axes and s.notation != LABEL}
    if len(bounds) > 2:
        attributes[SPELLING] = notation.narrowed(numbers)
    positions = np.stack([stored[column].values for column in axes], axis=1)
    if positions.dtype.kind == "i" and np.abs(positions).max(initial=0) < 2**31:
        positions = positions.astype(np.int32)
    x, y, z = (float(f"1e-{stored[c].digits}") if stored[c].notation == SCALED else 1.0 for c in axes)
    slots = [Slot(names[c], s.notation, s.digits, types[c]) for c, s in stored.items()]
    ends = not len(numbers) or cells.text[cells.end - 1] in (lines.LF, lines.CR)
    table = Table(tuple(slots), templates, np.diff(bounds).astype("<u4").tobytes(), mark, bool(ends))
    return Cloud(positions, attributes, scale=(x, y, z)), table


def _find_templates(
    cells: Cells, stored: dict[int, Stored], mark: int
) -> tuple[np.ndarray, bytes, np.ndarray]:
    rows = len(cells.starts)
    bits = np.empty((len(stored), rows), np.int64)
    for slot, column in enumerate(stored.values()):
        bits[slot] = notation.as_bits(column.values)
    columns = np.array([(s.notation, s.digits, column) for column, s in stored.items()])
    styles = np.array([list(spelling.DEFAULT_SLOT[1:])] * len(stored))
    # Room for the worst case, which costs nothing until it is written to.
    room = np.empty(
        cells.end - cells.start + bits.size * (lines.SLOT_BYTES + lines.VALUE_BYTES) + 1, np.uint8
    )
    for count in (min(rows, 1000), rows):  # the first pass only learns the styles
        known = np.zeros(2 << count.bit_length(), np.uint32)
        where = cells.text, cells.start, cells.starts[:count], cells.sizes
        numbers, bounds = lines.find_templates(*where, bits, columns, styles, mark, room, known)
    return numbers, room[: bounds[-1]].tobytes(), bounds


def exact(cloud: Cloud, delimiter: bytes) -> Table:
    """A table for plain columns, whose text any reader of doubles takes for the very same values."""
    kinds = {name: column.dtype.kind for name, column in structs.to_columns(cloud).items()}
    slots = [Slot(name, SHORTEST64 if kind == "f" else SCALED, 0, "") for name, kind in kinds.items()]
    return spelling.uniform(slots, delimiter)


def _columns(cloud: Cloud, table: Table) -> list[tuple[Slot, np.ndarray]]:
    """Each slot with its values. The cloud's scale, which --step may change, rules scaled positions."""
    names = [slot.name for slot in table.slots]
    columns, scales = (
        structs.to_columns(cloud, names),
        dict(zip(structs.axes(names), cloud.scale, strict=True)),
    )
    result = []
    for slot in table.slots:
        if slot.name in scales and slot.notation == SCALED:
            slot = slot._replace(digits=round(-math.log10(scales[slot.name])))
        if abs(slot.digits) > notation.MAX_DECIMALS or not 0 <= slot.notation <= LABEL:
            raise ValueError("unknown notation")
        result.append(
            (slot, np.zeros(len(cloud), np.uint8) if slot.notation == LABEL else columns[slot.name])
        )
    return result


def write(cloud: Cloud, table: Table, only: Set[str] = frozenset()) -> Iterator[Buffer]:
    """The text of the rows, or else the cells of the columns in `only`, with a zero byte after each."""
    sizes = np.frombuffer(table.sizes, "<u4")
    bounds = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    numbers = cloud.attributes.get(SPELLING, np.zeros(len(cloud), np.uint8)).astype(np.uint32)
    if bounds[-1] != len(table.templates) or (len(cloud) and numbers.max() >= len(sizes)):
        raise ValueError("missing template")
    slots, columns = zip(*_columns(cloud, table), strict=True)
    structs.check_width(len(slots))
    notations = np.array([(slot.notation, slot.digits, slot.name in only) for slot in slots], np.int64)
    room = structs.CHUNK_BYTES + int(sizes.max(initial=0)) + numerals.MAX_PRINTED * len(slots)
    for first in range(0, len(cloud), CHUNK_ROWS):
        rows, row = slice(first, first + CHUNK_ROWS), 0
        bits = np.stack([notation.as_bits(column[rows]) for column in columns])
        if bits.shape != (len(slots), len(numbers[rows])):
            raise ValueError("columns of unequal length")
        while row < bits.shape[1]:
            out = np.empty(room, np.uint8)
            row, size = lines.render(
                _array(table.templates),
                bounds,
                numbers[rows],
                bits,
                notations,
                int(table.mark),
                bool(only),
                row,
                out,
            )
            if row < 0:
                raise ValueError("malformed template")
            if not only and not table.last_line_ends and first + row == len(cloud):
                size = len(out[:size].tobytes().rstrip(b"\r\n"))
            yield out[:size].data


def _keeps_digits(stored: np.ndarray, values: np.ndarray, slot: Slot) -> bool:
    """Whether the declared float type is wide enough for the text. Often `float` stands before doubles."""
    with np.errstate(over="ignore", invalid="ignore"):
        errors = np.abs(values.astype(slot.declared) - values)
    if slot.notation == SCALED:
        return bool((errors <= 0.501 * 10.0**-slot.digits).all())
    return stored.dtype != np.float64 or not (errors > 0).any()


def _labels(cloud: Cloud, table: Table) -> dict[str, np.ndarray]:
    """The columns of words, from one pass over the rows."""
    names, strings = [slot.name for slot in table.slots if slot.declared == TEXT], np.dtypes.StringDType()
    pieces: list[np.ndarray] = [np.empty(0, strings)]
    for piece in write(cloud, table, set(names)) if names else ():
        cells = bytes(piece).decode(errors="backslashreplace").replace('""', '"').split("\0")
        pieces.append(np.array(cells[:-1], strings))
    columns = np.concatenate(pieces).reshape(len(cloud), len(names)).T
    return dict(zip(names, map(np.ascontiguousarray, columns), strict=True))


def plain(cloud: Cloud, table: Table) -> Cloud:
    """The columns as a reader of the text finds them: declared types, integers, doubles or strings."""
    columns, narrow = {}, dict[str, str]()
    labels = _labels(cloud, table)
    for slot, stored in _columns(cloud, table):
        values = stored
        if slot.declared == TEXT:
            values = labels[slot.name]
        elif slot.notation != SCALED or slot.digits:
            values = lines.to_floats(notation.as_bits(stored), slot.notation, slot.digits)
        if slot.declared.startswith("f"):
            values = values.astype(np.float64, copy=False)
            narrow |= {slot.name: slot.declared} if _keeps_digits(stored, values, slot) else {}
        elif slot.declared and (cast := structs.exactly(values, [slot.declared])) is not None:
            values = cast
        columns[slot.name] = values
    axes = set(structs.axes(columns))
    for name in narrow.keys() - (set() if axes <= narrow.keys() else axes):
        columns[name] = columns[name].astype(narrow[name])
    return structs.to_cloud(columns)


def for_step(cloud: Cloud, table: Table, step: float) -> tuple[Cloud, Table]:
    """The same positions, in a notation that has the digits to print every multiple of `step`."""
    digits = max(-int(Decimal(repr(step)).normalize().as_tuple().exponent), 0)
    names = structs.axes(slot.name for slot in table.slots)
    columns = {slot.name: (slot, values) for slot, values in _columns(cloud, table) if slot.name in names}
    axes = [columns[name] for name in names]
    scaled = all(slot.notation == SCALED for slot, _ in axes)
    declared_whole = any(slot.declared[:1] in ("i", "u") for slot, _ in axes)
    if declared_whole or (scaled and all(slot.digits >= digits for slot, _ in axes)):
        return cloud, table
    floats = np.stack([lines.to_floats(notation.as_bits(v), s.notation, s.digits) for s, v in axes], axis=1)
    places = [max(slot.digits, digits) if scaled else digits for slot, _ in axes]
    largest = float(np.abs(floats[np.isfinite(floats)]).max(initial=0)) + step
    fits = max(places) < 16 and largest * 10.0 ** max(places) < 2**50
    if scaled and fits:
        factors = np.array(
            [10 ** (wanted - slot.digits) for wanted, (slot, _) in zip(places, axes, strict=True)]
        )
        x, y, z = (float(f"1e-{wanted}") for wanted in places)
        return replace(cloud, positions=cloud.positions * factors, scale=(x, y, z)), table
    # Three times 0.1 is not the double nearest to 0.3, so a multiple is printed with the step's decimals.
    way, digits = (FIXED, digits) if fits else (SHORTEST64, 0)
    slots = tuple(
        slot._replace(notation=way, digits=digits) if slot.name in names else slot for slot in table.slots
    )
    return replace(cloud, positions=floats, scale=Cloud.scale), table._replace(slots=slots)


def select(cells: Cells, rows: np.ndarray) -> Cells:
    """Keep some rows. The lines of the others become part of the templates."""
    return cells if rows.all() else replace(cells, starts=cells.starts[rows], sizes=cells.sizes[rows])
