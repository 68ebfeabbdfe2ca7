"""What the packing page says of every column: its indices and errors, and sizes of numbers."""

from typing import NamedTuple

NONE = -1  # Every list of a column's indices, errors or distances ends with the entry for no row.


class Known(NamedTuple):
    index: list
    errors: list


def wrap(value, bits=64):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def level(value):
    top = (value + 1).bit_length() - 1
    return 2 * top + (2 * (value + 1) >> top & 1)


def slevel(value):
    return level(value) if value >= 0 else -level(-value)


def bound(value):
    return min(max(value, -(2**55)), 2**55)


def zeros(count):
    return Known([0] * (count + 1), [0] * (count + 1))
