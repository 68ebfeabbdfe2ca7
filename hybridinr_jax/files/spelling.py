"""How the rows of a text file are spelled. It is apart from `table`, so that binary files need no Numba."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybridinr_jax.files import structs

TEXT = "T"  # the type of a column that has any word in it
DEFAULT_SLOT = b"\0g\0\2"  # as printf's %g, with every digit


class Slot(NamedTuple):
    name: str
    notation: int  # one of those in `numerals`
    digits: int
    declared: str  # the NumPy type that a header gives the column, or that of strings, if either


class Table(NamedTuple):
    """How to print a cloud's rows. `lines` describes templates."""

    slots: tuple[Slot, ...]
    templates: bytes
    sizes: bytes  # of the templates, as little-endian uint32
    mark: int = ord(".")
    last_line_ends: bool = True

    @property
    def record(self) -> np.dtype:
        return np.dtype([(slot.name, slot.declared) for slot in self.slots])


def uniform(slots: Sequence[Slot], delimiter: bytes) -> Table:
    """A table that prints each number in its fewest digits."""
    template = delimiter.join([DEFAULT_SLOT] * len(slots)) + b"\n"
    return Table(tuple(slots), template, len(template).to_bytes(4, "little"))


def geometry_only(table: Table, delimiter: bytes = b" ") -> Table:
    slots = {slot.name: slot for slot in table.slots}
    return uniform([slots[name]._replace(name=name.lower()) for name in structs.axes(slots)], delimiter)
