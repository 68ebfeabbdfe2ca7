"""Chooses the numbers to store for columns of decimals: those that give back each digit and code best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from hybridinr_jax.files import lines, numerals
from hybridinr_jax.files.numerals import (
    FIXED,
    MAX_DIGITS,
    RANKED,
    SCALED,
    SHORTEST32,
    SHORTEST64,
    SIGNIFICANT,
)
from hybridinr_jax.files.structs import NUMBER_TYPES

MAX_DECIMALS = 30


@dataclass(frozen=True)
class Decimals:
    """A parsed column. The floats carry the signs."""

    kinds: np.ndarray
    floats: np.ndarray
    mantissas: np.ndarray
    exponents: np.ndarray

    @cached_property
    def places(self) -> int:
        return -int(self.exponents.min(initial=0))

    @cached_property
    def digits(self) -> int:
        return len(str(self.mantissas.max(initial=0)))

    @cached_property
    def largest(self) -> float:
        """The largest magnitude in units of the last decimal place; not finite if no integer can hold it."""
        if self.places > MAX_DECIMALS:
            return np.inf
        return float(max(self.floats.max(initial=0), -self.floats.min(initial=0))) * 10.0**self.places

    def signed(self, magnitudes: np.ndarray) -> np.ndarray:
        return np.negative(magnitudes, out=magnitudes, where=self.floats < 0)


class Stored(NamedTuple):
    values: np.ndarray
    notation: int
    digits: int


def as_bits(values: np.ndarray) -> np.ndarray:
    """Stored values as the compiled loops take them: int64, or the bits of float64."""
    wide = np.float64 if values.dtype.kind == "f" else np.int64
    with np.errstate(invalid="ignore"):
        return np.require(values, wide, ["C", "A", "W"]).view(np.int64)


def _scaled(column: Decimals, limit: float) -> Stored | None:
    if not column.largest < (limit if column.places else 9.2e18):
        return None
    powers = numerals.POWERS.take(column.exponents + column.places, mode="clip")
    return Stored(column.signed((column.mantissas * powers).view(np.int64)), SCALED, column.places)


def _ranked(column: Decimals) -> Stored | None:
    """For columns printed with %g, which hold fewer digits than either a grid or a float would store."""
    least = -column.places - column.digits
    if column.digits > 7 or least < numerals.LEAST_RANKED or column.kinds.any():
        return None
    ranks = lines.ranks(column.mantissas, column.exponents, column.digits)
    return Stored(column.signed(ranks), RANKED, column.digits)


def _floats(column: Decimals, dtype: type) -> Stored | None:
    """The floats that were printed, if some notation prints them all as they were."""
    with np.errstate(over="ignore"):
        values: np.ndarray = column.floats.astype(dtype, copy=False)
    if np.count_nonzero(np.isinf(values)) != np.count_nonzero(np.isinf(column.floats)):
        return None
    choices = [(SHORTEST32, 0)] if dtype is np.float32 else []
    choices += [(SHORTEST64, 0), (SIGNIFICANT, column.digits)]
    choices += [(FIXED, column.places)] if column.largest < 10.0**MAX_DIGITS else []
    bits = as_bits(values)
    for notation, digits in choices:
        if lines.gives_back(bits, notation, digits, column.mantissas, column.exponents):
            return Stored(values, notation, digits)
    return None


def choose(columns: Sequence[Decimals], linear: bool) -> list[Stored]:
    """Store the columns in one way. With `linear`, as positions need, values are proportional to the text."""
    ways: list[Callable[[Decimals], Stored | None]] = [
        lambda column: _scaled(column, min(2**24, 10 ** (column.digits + 1))),
        *([] if linear else [_ranked]),
        partial(_scaled, limit=2**24),
        partial(_floats, dtype=np.float32),
        partial(_scaled, limit=2**53),
        partial(_floats, dtype=np.float64),
        partial(_scaled, limit=9.2e18),
    ]
    for way in ways:
        stored = list(filter(None, takewhile(bool, map(way, columns))))
        if len(stored) == len(columns):
            return stored
    # The nearest doubles always serve, because a cell that they misspell is kept as text.
    return [Stored(column.floats, SHORTEST64, 0) for column in columns]


def narrowed(values: np.ndarray) -> np.ndarray:
    """Integers in the smallest type that holds them."""
    if values.dtype.kind == "f":
        return values
    low, high = values.min(initial=0), values.max(initial=0)
    types = map(np.dtype, NUMBER_TYPES)
    return values.astype(next(t for t in types if np.iinfo(t).min <= low and high <= np.iinfo(t).max))
