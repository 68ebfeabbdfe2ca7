"""Compiled conversions among text, decimals and floats.

A decimal is `mantissa * 10**exponent`, with at most 19 digits and no trailing zeros. Only basic IEEE
operations are used, so that every machine prints the same digits whatever its C library or locale.
"""

import math
from typing import Any

import numpy as np

from hybridinr_jax.kernels.jit import inlined

# What a cell holds.
NUMBER, SPECIAL, EMPTY, WORD = range(4)
# How a stored value gives its decimal: an integer count of 10**-digits; a float rounded to `digits`
# decimals or significant digits; the shortest decimal that identifies a float32 or a float64; or the
# rank of a decimal among all those of `digits` significant digits. A label has no value.
SCALED, FIXED, SIGNIFICANT, SHORTEST32, SHORTEST64, RANKED, LABEL = range(7)

MAX_DIGITS = 19
MAX_EXPONENT = 400
MAX_PRINTED = 1200  # bytes, whatever the decimal and the style
LEAST_RANKED = -20  # the exponent of the last digit of the decimal of rank 1

signed: Any = np.int64  # Numba's `int` leaves an unsigned type as it is
ZERO, ONE, TEN = np.uint64(0), np.uint64(1), np.uint64(10)
POWERS = 10 ** np.arange(MAX_DIGITS + 1, dtype=np.uint64)
EXACT_POWERS = np.array([float(10**exponent) for exponent in range(23)])
SMALL_NUMBERS = np.arange(10_000).astype("S4").view(np.uint8).reshape(-1, 4)
PLUS, COMMA, MINUS, POINT, DIGIT_0, SPACE, APOSTROPHE, HASH = b"+,-.0 '#"
LETTER_E, LETTER_F, LETTER_G, LETTER_I, LETTER_N, LETTER_A, LETTER_Y = b"efginay"
LOWER = 32  # the bit that makes a letter lower case


def _power_of_ten(exponent: int) -> tuple[float, float, int]:
    """10**exponent as (high + low) * 2**shift, good to 106 bits."""
    shift = exponent * 10 // 3
    scaled = (10**exponent << 120 >> shift) if exponent >= 0 else (1 << 120 - shift) // 10**-exponent
    return math.ldexp(scaled, -120), math.ldexp(scaled - int(float(scaled)), -120), shift


WIDE_POWERS = np.array([_power_of_ten(exponent) for exponent in range(-MAX_EXPONENT, MAX_EXPONENT + 1)])


@inlined
def index(at: int) -> np.uint64:
    """Unsigned, which spares the test for an index that counts from the end."""
    return np.uint64(at)


@inlined
def _halves(value: float) -> tuple[float, float]:
    spread = value * 134217729.0
    high = spread - (spread - value)
    return high, value - high


@inlined
def _times_power(high: float, low: float, exponent: int) -> tuple[float, float, int]:
    """(high + low) * 10**exponent in the form of `_power_of_ten`, by Dekker's exact product."""
    row = min(max(exponent, -MAX_EXPONENT), MAX_EXPONENT) + MAX_EXPONENT
    power = WIDE_POWERS[row, 0]
    product = high * power
    a, b = _halves(high)
    c, d = _halves(power)
    error = ((a * c - product) + a * d + b * c) + b * d
    return product, error + (high * WIDE_POWERS[row, 1] + low * power), int(WIDE_POWERS[row, 2])


@inlined
def to_float(mantissa: np.uint64, exponent: int) -> float:
    if mantissa < np.uint64(1 << 53) and abs(exponent) < len(EXACT_POWERS):
        power = EXACT_POWERS[abs(exponent)]
        return float(mantissa) / power if exponent < 0 else float(mantissa) * power
    rounded = float(mantissa)
    high, low, shift = _times_power(rounded, float(np.int64(mantissa - np.uint64(rounded))), exponent)
    return math.ldexp(high + low, shift)


@inlined
def _rounded(value: float, exponent: int) -> np.uint64:
    """The nearest count of 10**exponent, ties to even, or more than 19 digits if it is too great."""
    fraction, power = math.frexp(value)
    high, low, shift = _times_power(fraction, 0.0, -exponent)
    high, low = math.ldexp(high, shift + power), math.ldexp(low, shift + power)
    if not high < 1.8e19:
        return np.uint64(1.8e19)
    rest = (high - np.floor(high)) + low
    count = np.uint64(np.floor(high)) + np.uint64(np.int64(np.floor(rest)))
    rest -= np.floor(rest)
    return count + ONE if rest > 0.5 or (rest == 0.5 and count & ONE) else count


@inlined
def _significant(value: float, digits: int) -> tuple[np.uint64, int]:
    exponent = ((math.frexp(value)[1] - 1) * 78913 >> 18) - digits + 1  # 78913 / 2**18 is log10(2)
    mantissa = _rounded(value, exponent)
    if mantissa > POWERS[digits]:
        return _rounded(value, exponent + 1), exponent + 1
    return mantissa, exponent


@inlined
def _stripped(mantissa: np.uint64, exponent: int) -> tuple[np.uint64, int]:
    if mantissa == ZERO:
        return ZERO, 0
    while mantissa % TEN == ZERO:
        mantissa, exponent = mantissa // TEN, exponent + 1
    return mantissa, exponent


@inlined
def count_digits(mantissa: np.uint64) -> int:
    count = 1
    while count <= MAX_DIGITS and mantissa >= POWERS[count]:
        count += 1
    return count


@inlined
def rank(mantissa: np.uint64, exponent: int, digits: int) -> int:
    """The place of a positive decimal among those of `digits` significant digits, counted from 1."""
    padding = digits - count_digits(mantissa)
    least = np.int64(POWERS[digits - 1])
    return (exponent - padding - LEAST_RANKED) * 9 * least + np.int64(mantissa * POWERS[padding]) - least + 1


@inlined
def to_decimal(stored: int, notation: int, digits: int) -> tuple[bool, np.uint64, int]:
    """The sign, mantissa and exponent of a stored integer, or of the bits of a finite float64."""
    mantissa, exponent = np.uint64(abs(stored)), -digits
    value = abs(np.int64(stored).view(np.float64))
    if notation == RANKED and stored != 0:
        least = POWERS[min(max(digits, 1), MAX_DIGITS) - 1]
        decade, place = divmod(mantissa - ONE, np.uint64(9) * least)
        mantissa, exponent = least + place, signed(min(decade, np.uint64(MAX_EXPONENT))) + LEAST_RANKED
    elif notation == FIXED:
        mantissa = _rounded(value, exponent)
    elif notation in (SIGNIFICANT, SHORTEST32, SHORTEST64):
        first = last = min(max(digits, 1), MAX_DIGITS)
        if notation != SIGNIFICANT:
            first, last = (6, 9) if notation == SHORTEST32 else (15, 17)
        for count in range(first, last + 1):
            mantissa, exponent = _significant(value, count)
            back = value if count == last else to_float(mantissa, exponent)
            if back == value or (notation == SHORTEST32 and np.float32(back) == np.float32(value)):
                break
    mantissa, exponent = _stripped(mantissa, exponent)
    return stored < 0, mantissa, exponent


@inlined
def is_special(stored: int, notation: int) -> bool:
    """Whether a stored value is NaN or infinite."""
    return notation != SCALED and notation != RANKED and (stored >> 52) & 0x7FF == 0x7FF


@inlined
def is_digit(text: np.ndarray, at: int, stop: int) -> bool:
    return at < stop and DIGIT_0 <= text[index(at)] <= DIGIT_0 + 9


@inlined
def _spells(text: np.ndarray, at: int, stop: int, a: int, b: int, c: int) -> bool:
    return (
        at + 3 <= stop and text[at] | LOWER == a and text[at + 1] | LOWER == b and text[at + 2] | LOWER == c
    )


@inlined
def _parse_special(text: np.ndarray, at: int, stop: int) -> tuple[int, float]:
    """nan, nan(ind), inf or infinity, in any case."""
    if _spells(text, at, stop, LETTER_N, LETTER_A, LETTER_N) and (at + 3 == stop or text[at + 3] == 40):
        return SPECIAL, np.nan
    whole = at + 3 == stop or (at + 8 == stop and text[stop - 1] | LOWER == LETTER_Y)
    if whole and _spells(text, at, stop, LETTER_I, LETTER_N, LETTER_F):
        return SPECIAL, np.inf
    return WORD, np.nan


@inlined
def _parts_thousands(text: np.ndarray, at: int, stop: int) -> bool:
    byte = text[at]
    three = is_digit(text, at + 1, stop) and is_digit(text, at + 2, stop) and is_digit(text, at + 3, stop)
    return byte in (POINT, COMMA, SPACE, APOSTROPHE) and three and not is_digit(text, at + 4, stop)


@inlined
def parse(text: np.ndarray, at: int, stop: int, mark: int) -> tuple[int, float, np.uint64, int]:
    """What a cell holds, its float, and its decimal. Digits after the nineteenth are ignored."""
    if at == stop:
        return EMPTY, np.nan, ZERO, 0
    sign = -1.0 if text[at] == MINUS else 1.0
    at += text[at] in (MINUS, PLUS)
    first, mantissa, exponent, digits, fraction = at, ZERO, 0, 0, False
    while at < stop:
        if is_digit(text, at, stop):
            digits += 1
            if mantissa < POWERS[MAX_DIGITS - 1]:
                mantissa, exponent = (
                    mantissa * TEN + np.uint64(text[index(at)] - DIGIT_0),
                    exponent - fraction,
                )
            else:
                exponent += not fraction
        elif text[at] == mark and not fraction:
            fraction = True
        elif (
            fraction or mantissa == ZERO or (at - first == digits > 3) or not _parts_thousands(text, at, stop)
        ):
            break
        at += 1
    if digits == 0:
        kind, value = _parse_special(text, first, stop)
        return kind, -value if sign < 0 else value, ZERO, 0
    if at + 1 < stop and text[at] | LOWER == LETTER_E:
        direction, power = -1 if text[at + 1] == MINUS else 1, 0
        at += 2 if text[at + 1] in (MINUS, PLUS) and at + 2 < stop else 1
        while is_digit(text, at, stop):
            power, at = min(power * 10 + text[at] - DIGIT_0, 99999), at + 1
        exponent += direction * power
    if at < stop:
        return WORD, np.nan, ZERO, 0
    mantissa, exponent = _stripped(mantissa, exponent)
    exponent = min(max(exponent, -MAX_EXPONENT), MAX_EXPONENT)
    value = sign * to_float(mantissa, exponent)
    return NUMBER if np.isfinite(value) else SPECIAL, value, mantissa, exponent


@inlined
def _print_digits(out: np.ndarray, at: int, number: np.uint64, width: int) -> np.uint64:
    """Print the last `width` digits of a number, and return the rest of it."""
    while width > 0:
        width -= 1
        out[index(at + width)] = np.uint64(DIGIT_0) + number % TEN
        number //= TEN
    return number


@inlined
def _print_special(out: np.ndarray, at: int, stored: int) -> int:
    out[at] = MINUS
    if stored << 12:
        out[at], out[at + 1], out[at + 2] = LETTER_N, LETTER_A, LETTER_N
    else:
        at += stored < 0
        out[at], out[at + 1], out[at + 2] = LETTER_I, LETTER_N, LETTER_F
    return at + 3


@inlined
def _print_decimal(
    out: np.ndarray, at: int, decimal: tuple[bool, np.uint64, int], style: tuple[int, int, int], mark: int
) -> int:
    """Print at `at`, and return the end. No digit is ever rounded away.

    A style is a letter as in printf (e, E, f or g), the least number of decimals, and the least number
    of digits in an exponent.
    """
    negative, mantissa, exponent = decimal
    letter, decimals, power_digits = style
    digits = count_digits(mantissa)
    power = exponent + digits - 1
    if letter == LETTER_G and not -4 <= power <= MAX_DIGITS:
        letter, decimals = LETTER_E, 0
    scientific = letter | LOWER == LETTER_E
    if scientific:
        exponent = 1 - digits
    out[at] = MINUS
    at += negative
    places = max(-exponent, 0)
    whole = max(digits - places, 1)
    point = at + whole + max(exponent, 0)
    _print_digits(out, at, _print_digits(out, point + 1, mantissa, places), whole)
    _print_digits(out, at + whole, ZERO, exponent)
    _print_digits(out, point + 1 + places, ZERO, decimals - places)
    out[point] = mark
    at = point + 1 + max(places, decimals) if places or decimals else point
    if scientific:
        out[at], out[at + 1] = letter, MINUS if power < 0 else PLUS
        width = max(count_digits(np.uint64(abs(power))), power_digits & 3)
        _print_digits(out, at + 2, np.uint64(abs(power)), width)
        at += 2 + width
    return at


@inlined
def print_stored(
    out: np.ndarray, at: int, stored: int, notation: int, digits: int, style: tuple[int, int, int], mark: int
) -> int:
    """Print a stored value at `at`, and return the end. A few bytes after that may change too."""
    if notation == SCALED and digits == style[1] == 0 and style[0] == LETTER_G and 0 <= stored < 10_000:
        # Voxels and colours, whose lengths no branch predictor foresees.
        for place in range(4):
            out[index(at + place)] = SMALL_NUMBERS[index(stored), place]
        return at + 1 + (stored >= 10) + (stored >= 100) + (stored >= 1000)
    if is_special(stored, notation):
        return _print_special(out, at, stored)
    return _print_decimal(out, at, to_decimal(stored, notation, digits), style, mark)
