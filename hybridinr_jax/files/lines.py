"""Compiled loops over the lines of a text table.

A line's *template* is its text, with any lines before it that are not rows, and with each cell replaced
by a slot: a zero byte and a style of three bytes. A cell that no style spells is kept in its slot: the
letter is `VERBATIM`, the other two bytes are its length, and its stored value and its text follow.
Most files need only one template.
"""

import numpy as np

from hybridinr_jax.files import numerals
from hybridinr_jax.files.numerals import (
    HASH,
    LETTER_E,
    LETTER_F,
    LETTER_G,
    LOWER,
    MAX_PRINTED,
    SPACE,
    index,
    signed,
)
from hybridinr_jax.kernels.jit import compiled, inlined

TAB, LF, CR, QUOTE, SLASH, VERBATIM, CAPITAL_A, CAPITAL_Z = b'\t\n\r"/sAZ'
SLOT_BYTES, VALUE_BYTES = 4, 8
MAX_CELL_BYTES = 0xFFFF


@inlined
def _ends_line(byte: int) -> bool:
    return (byte == LF) | (byte == CR)


@inlined
def _opens_comment(first: int, second: int, hash_names: bool) -> bool:
    """# or //, but not a spreadsheet's #N/A or #VALUE!, which stands in a row."""
    if first == HASH:
        return (second <= SPACE or second == HASH) if hash_names else not CAPITAL_A <= second <= CAPITAL_Z
    return first == second == SLASH


@inlined
def _pads(byte: int, delimiter: int) -> bool:
    return byte == SPACE or (byte == TAB and delimiter != TAB)


@inlined
def _next_cell(text: np.ndarray, at: int, delimiter: int, spanning: bool) -> tuple[int, int, int]:
    """The start and end of the cell at `at`, without padding or quotes, and where scanning stopped."""
    size, start, closing = len(text), at, at
    if at < size and text[at] == QUOTE:
        closing += 1
        while closing < size and (text[closing] != QUOTE or text[min(closing + 1, size - 1)] == QUOTE):
            if closing == size - 1 and text[closing] == QUOTE:
                break
            if not spanning and _ends_line(text[closing]):
                closing = size
            closing += 2 if closing < size and text[closing] == QUOTE else 1
        at = closing if closing < size else at
    while at < size:
        byte = text[index(at)]
        # Digits lie above CR, which spares them the last three tests.
        if byte == delimiter or (byte <= CR and (_ends_line(byte) or (byte == TAB and delimiter == SPACE))):
            break
        at += 1
    stop = at
    while stop > start and _pads(text[index(stop - 1)], delimiter):
        stop -= 1
    return (start + 1, closing, at) if start < closing == stop - 1 else (start, stop, at)


@compiled
def most_lines(text: np.ndarray) -> int:
    ends = 1
    for at in range(len(text) - 1):
        ends += (text[index(at)] == LF) | ((text[index(at)] == CR) & (text[index(at + 1)] != LF))
    return ends


@compiled
def split(
    text: np.ndarray,
    at: int,
    syntax: tuple[int, bool, bool],
    limit: int,
    starts: np.ndarray,
    sizes: np.ndarray,
) -> tuple[int, int, int, int]:
    """Find up to `limit` rows, passing over blank lines and comments. A space delimits as any blanks do.

    `syntax` is the delimiter, and `hash_names` and `quotes_span_lines` as a `Reading` has them.
    Fills as much of `starts` and `sizes`, [rows, columns + 1], as there is; the last start is the row's
    end. Returns the rows, the most cells in a row, the longest cell, and the end of the last row.
    """
    size, columns = len(text), starts.shape[1] - 1
    delimiter, hash_names, spanning = syntax
    rows = widest = longest = 0
    end = at
    while at < size and rows < limit:
        cells = filled = 0
        while True:
            while at < size and _pads(text[index(at)], delimiter):
                at += 1
            if cells == 0 and at + 1 < size and _opens_comment(text[at], text[at + 1], hash_names):
                while at < size and not _ends_line(text[at]):
                    at += 1
            start, stop, at = _next_cell(text, at, delimiter, spanning)
            if rows < len(starts) and cells < columns:
                starts[rows, cells], sizes[rows, cells] = start, stop - start
            cells += 1
            filled, longest = cells if stop > start else filled, max(longest, stop - start)
            if at == size or _ends_line(text[at]):
                break
            at += 1
        if rows < len(starts):
            for column in range(cells, columns):
                starts[rows, column], sizes[rows, column] = at, 0
        at = min(at + 1 + (at + 1 < size and text[at] == CR and text[at + 1] == LF), size)
        if filled:
            if rows < len(starts):
                starts[rows, columns] = at
            rows, widest, end = rows + 1, max(widest, filled), at
    return rows, widest, longest, end


@compiled
def parse(
    text: np.ndarray, starts: np.ndarray, sizes: np.ndarray, column: int, mark: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The kind, float, mantissa and exponent of each cell of a column."""
    rows = len(starts)
    kinds, floats = np.empty(rows, np.uint8), np.empty(rows, np.float64)
    mantissas, exponents = np.empty(rows, np.uint64), np.empty(rows, np.int16)
    for row in range(rows):
        at = starts[row, column]
        cell = numerals.parse(text, at, at + sizes[row, column], mark)
        kinds[row], floats[row], mantissas[row], exponents[row] = cell
    return kinds, floats, mantissas, exponents


@compiled
def gives_back(
    stored: np.ndarray, notation: int, digits: int, mantissas: np.ndarray, exponents: np.ndarray
) -> bool:
    """Whether a notation turns the stored values into these decimals."""
    for row in range(len(stored)):
        if not numerals.is_special(stored[row], notation):
            _, mantissa, exponent = numerals.to_decimal(stored[row], notation, digits)
            if mantissa != mantissas[row] or exponent != exponents[row]:
                return False
    return True


@compiled
def ranks(mantissas: np.ndarray, exponents: np.ndarray, digits: int) -> np.ndarray:
    result = np.empty(len(mantissas), np.int64)
    for row in range(len(result)):
        result[row] = numerals.rank(mantissas[row], exponents[row], digits) if mantissas[row] else 0
    return result


@compiled
def to_floats(stored: np.ndarray, notation: int, digits: int) -> np.ndarray:
    """The float64 that a reader of the printed text would get."""
    floats = np.empty(len(stored), np.float64)
    for row in range(len(stored)):
        if numerals.is_special(stored[row], notation):
            floats[row] = np.int64(stored[row]).view(np.float64)
        else:
            negative, mantissa, exponent = numerals.to_decimal(stored[row], notation, digits)
            floats[row] = numerals.to_float(mantissa, exponent) * (-1.0 if negative else 1.0)
    return floats


@inlined
def _equal(a: np.ndarray, a_at: int, b: np.ndarray, b_at: int, size: int) -> bool:
    same = 0
    while same < size and a[index(a_at + same)] == b[index(b_at + same)]:
        same += 1
    return same == size


@inlined
def _copy(out: np.ndarray, at: int, source: np.ndarray, start: int, stop: int) -> int:
    while start < stop:  # too short to gain from the vector code that a `for` gets
        out[index(at)] = source[index(start)]
        at, start = at + 1, start + 1
    return at


@inlined
def _style_of(text: np.ndarray, start: int, stop: int, mark: int, letter: int) -> tuple[int, int, int]:
    """The style that a cell seems to have; `letter` serves if it has no exponent."""
    point, end, power_digits = stop, stop, 2
    for at in range(start, stop):
        if text[at] == mark:
            point = at
        elif text[at] | LOWER == LETTER_E:
            letter, end, power_digits = signed(text[at]), at, min(max(stop - at - 2, 1), 3)
    padded = point < end and text[end - 1] == numerals.DIGIT_0
    decimals = min(end - point - 1, 255) if padded else 0
    return LETTER_F if letter == LETTER_G and decimals > 1 else letter, decimals, power_digits


@compiled
def find_templates(
    text: np.ndarray,
    at: int,
    starts: np.ndarray,
    sizes: np.ndarray,
    stored: np.ndarray,
    columns: np.ndarray,
    styles: np.ndarray,
    mark: int,
    room: np.ndarray,
    known: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's template number, and the bounds of the distinct templates, which are written to `room`.

    `stored` is int64 [slots, rows]; `columns` gives each slot's notation, digits and column of `starts`.
    A slot keeps its entry of `styles` for as long as that spells its cells. `known` is a hash table of
    zeros, whose size is a power of two above the number of rows.
    """
    rows = len(starts)
    numbers, bounds = np.empty(rows, np.uint32), np.empty(rows + 1, np.int64)
    printed = np.empty(MAX_PRINTED, np.uint8)
    bounds[0] = count = number = 0
    for row in range(rows):
        begin = end = bounds[count]
        for slot in range(len(columns)):
            notation, digits, value = columns[slot, 0], columns[slot, 1], stored[slot, row]
            start, size = starts[row, columns[slot, 2]], np.int64(sizes[row, columns[slot, 2]])
            end, at = _copy(room, end, text, at, start), start + size
            style, spelled = (styles[slot, 0], styles[slot, 1], styles[slot, 2]), False
            if notation != numerals.LABEL:
                for attempt in range(3):
                    if attempt:
                        style = _style_of(text, start, at, mark, LETTER_G if attempt == 1 else LETTER_F)
                    length = numerals.print_stored(printed, 0, value, notation, digits, style, mark)
                    spelled = length == size and _equal(printed, 0, text, start, size)
                    if spelled:
                        styles[slot, 0], styles[slot, 1], styles[slot, 2] = style
                        break
            room[end] = 0
            room[end + 1], room[end + 2], room[end + 3] = style if spelled else (VERBATIM, size, size >> 8)
            end += SLOT_BYTES
            if not spelled:
                for byte in range(VALUE_BYTES):
                    room[end + byte] = value >> 8 * byte
                end = _copy(room, end + VALUE_BYTES, text, start, at)
        end, at = _copy(room, end, text, at, starts[row, -1]), starts[row, -1]
        if not _ends_line(text[at - 1]):  # the last row may be moved, and then needs its line end
            room[end], end = LF, end + 1

        size, place = end - begin, -1
        while not (
            count
            and bounds[number + 1] - bounds[number] == size
            and _equal(room, bounds[number], room, begin, size)
        ):
            if place < 0:
                for hashed in range(begin, end):
                    place = (place ^ room[hashed]) * 0x100000001B3
                place ^= place >> 32
            place = (place + 1) & (len(known) - 1)
            if known[place] == 0:
                count += 1
                known[place], bounds[count] = count, end
            number = signed(known[place]) - 1
        numbers[row] = number
    return numbers, bounds[: count + 1]


@compiled
def render(
    templates: np.ndarray,
    bounds: np.ndarray,
    numbers: np.ndarray,
    stored: np.ndarray,
    columns: np.ndarray,
    mark: int,
    cells_only: bool,
    row: int,
    out: np.ndarray,
) -> tuple[int, int]:
    """Print rows from `row` on while they surely fit `out`. Returns the next row, and the bytes printed.

    `columns` gives each slot's notation, its digits, and whether it is wanted. With `cells_only`, print
    just the cells of those that are, each followed by a zero byte. The caller has checked `bounds` and
    `numbers`; a malformed template gives a row of -1.
    """
    end = 0
    while row < len(numbers):
        at, stop, slot = bounds[numbers[row]], bounds[numbers[row] + 1], 0
        if end + stop - at + MAX_PRINTED * len(columns) > len(out):
            break
        while at < stop:
            if templates[at]:
                out[end] = templates[at]
                end, at = end + (not cells_only), at + 1
                continue
            if slot == len(columns) or at + SLOT_BYTES > stop:
                return -1, 0
            style = signed(templates[at + 1]), signed(templates[at + 2]), signed(templates[at + 3])
            notation, digits, value = columns[slot, 0], columns[slot, 1], stored[slot, row]
            at, begin, copied = at + SLOT_BYTES, end, False
            if style[0] == VERBATIM:
                start = at + VALUE_BYTES
                at = start + style[1] + (style[2] << 8)
                if at > stop:
                    return -1, 0
                meant = 0
                for byte in range(VALUE_BYTES):
                    meant |= signed(templates[start - VALUE_BYTES + byte]) << 8 * byte
                copied, style = meant == value, (LETTER_G, 0, 2)  # --step may have moved the value
                end = _copy(out, end, templates, start, at) if copied else end
            if not copied:
                end = numerals.print_stored(out, end, value, notation, digits, style, mark)
            if cells_only:
                out[end] = 0
                end = end + 1 if columns[slot, 2] else begin
            slot += 1
        row += 1
    return row, end
