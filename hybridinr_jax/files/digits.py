"""Numbers in text that have more digits than a double gives back, such as times in nanoseconds."""

import re
from decimal import Decimal, InvalidOperation

import numpy as np

from hybridinr_jax.files import lines, table
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.files.colours import Columns
from hybridinr_jax.files.numerals import SCALED
from hybridinr_jax.files.spelling import Table

_LONG = re.compile(r"\d[\d.]{15,}(?:[eE][-+]?\d{1,3})?")  # A double gives back any 15 digits.


def _is_a_double(number: str) -> bool:
    """Whether a double was printed so, with its fewest digits or with a fixed number of them."""
    try:
        given, nearest = Decimal(number), float(number)
    except (InvalidOperation, ValueError):
        return True
    places = len(given.as_tuple().digits) - 1
    return given in (Decimal(repr(nearest)), Decimal(f"{nearest:.{places}e}"))


def kept(cloud: Cloud, text: Table, plain: Columns) -> Columns:
    """The plain attributes, with `Decimal`s in each column whose doubles have lost digits."""
    has_verbatim, result = bytes([0, lines.VERBATIM]) in text.templates, dict(plain)
    for slot in text.slots:
        if slot.name not in plain or plain[slot.name].dtype.kind != "f":
            continue
        is_long = slot.notation == SCALED and np.abs(cloud.attributes[slot.name]).max(initial=0) >= 1e15
        if not (is_long or has_verbatim):
            continue
        spelled = b"".join(table.write(cloud, text, {slot.name})).decode(errors="replace")
        spelled = re.sub(rf"[^\w\0{chr(text.mark)}+-]", "", spelled).replace(chr(text.mark), ".")
        if not all(_is_a_double(found[0]) for found in _LONG.finditer(spelled)):
            cells = zip(spelled.split("\0"), plain[slot.name].tolist(), strict=False)
            exact = [Decimal(cell) if _LONG.fullmatch(cell.lstrip("+-")) else value for cell, value in cells]
            result[slot.name] = np.array(exact, object)
    return result
