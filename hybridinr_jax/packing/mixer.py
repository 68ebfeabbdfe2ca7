"""Adaptive coding of one whole number, as a few symbols of 16 values.

Each of six contexts owns a row of 16 logits. Their sum gives the symbol's frequencies, and every
symbol moves the six rows one step down the gradient of its own cost. All of it is integer.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from hybridinr_jax.kernels.coder import LOW, POSITION, RANGE, narrowed
from hybridinr_jax.kernels.jit import inlined
from hybridinr_jax.kernels.vector import (
    LANES,
    aligned_zeros,
    load,
    maximum,
    minimum,
    narrow,
    store,
    total,
    where,
    wide,
)

CONTEXTS = 6
ONE = 1 << 16  # A logit that doubles a frequency.
MOST_BYTES = 96  # More than any one number can take.
RATES = np.array([8 + 14400 // (48 + uses) for uses in range(256)], np.int32)  # In 1,024ths.
_LANE = np.arange(LANES, dtype=np.int32)
U = np.uint64
S: Any = np.int64


def new_contexts(count: int) -> tuple[np.ndarray, ...]:
    """For `count` numbers: rows of logits, how often each was used, room for frequencies, and 0 to 15."""
    rows = 1 << min(15, count.bit_length() + 3)
    return (
        aligned_zeros((rows * LANES,)),
        np.zeros(rows, np.uint8),
        np.zeros(LANES, np.int32),
        _LANE.copy(),
    )


@inlined
def _narrow_range(coder: tuple, start: int, width: int, decoding: bool) -> None:
    state, buffer = coder
    interval = state[LOW], state[RANGE], state[POSITION]
    state[LOW], state[RANGE], state[POSITION] = narrowed(interval, start, width, buffer, decoding)


@inlined
def _code_raw(value: int, bits: int, coder: tuple, decoding: bool) -> int:
    unit = coder[0][RANGE] >> bits
    if decoding:
        value = min(S(U(coder[0][LOW]) // U(unit)), (1 << bits) - 1)
    _narrow_range(coder, value * unit, unit, decoding)
    return value


@inlined
def _code_symbol(
    symbol: int, symbols: int, node: int, hashes: tuple, contexts: tuple, coder: tuple, decoding: bool
) -> int:
    logits, uses, frequencies, lanes = contexts
    mask, lane = len(uses) - 1, load(lanes, 0)
    logit = lane * 0 + 10 * ONE
    for c in range(CONTEXTS):
        logit += load(logits, (hashes[c] + node & mask) * LANES)
    logit = minimum(maximum(logit, 0), 26 * ONE - 1)
    # Two to the power of the logit, with a straight line between whole powers.
    frequency = where(lane < symbols, ((logit & ONE - 1 | ONE) << 9) >> 25 - (logit >> 16), 0)
    whole = S(total(frequency))
    unit = S(U(coder[0][RANGE]) // U(whole))
    store(frequencies, 0, frequency)
    if decoding:
        symbol, below = 0, 0
        for k in range(LANES - 1):
            below += frequencies[k] * unit
            symbol += below <= coder[0][LOW]
        symbol = min(symbol, symbols - 1)
    start = S(total(where(lane < symbol, frequency, 0)))
    _narrow_range(coder, start * unit, frequencies[U(symbol)] * unit, decoding)

    gradient = ((lane == symbol) << 16) - narrow(wide(frequency) * S(U(1 << 46) // U(whole)) >> 30)
    for c in range(CONTEXTS):
        row = hashes[c] + node & mask
        count = uses[U(row)]
        store(logits, row * LANES, load(logits, row * LANES) + (gradient * RATES[count] + 512 >> 10))
        uses[U(row)] = min(count + 1, 255)
    return symbol


@inlined
def code_number(value: int, deep: bool, hashes: tuple, contexts: tuple, coder: tuple, decoding: bool) -> int:
    """Code the length of its magnitude, then its sign with three bits, then the rest: raw unless `deep`."""
    size = abs(value)
    wanted, length, symbol = 64 - leading_zeros(size), 0, 15
    while symbol == 15:
        symbol = _code_symbol(
            min(wanted - length, 15), min(65 - length, 16), length, hashes, contexts, coder, decoding
        )
        length += symbol
    if length == 0:
        return 0
    # The sign takes the place of the leading one.
    word, found, left = size ^ S(value > 0) << length - 1, 0, length
    while left:
        modelled = deep or left == length
        bits = min(left, 4 if modelled else 16)
        left -= bits
        part = word >> left & (1 << bits) - 1
        if modelled:
            node = ((found * 64 + left) * 64 + length) * 0x2545F4914F6CDD1D >> 40
            part = _code_symbol(part, 1 << bits, node, hashes, contexts, coder, decoding)
        else:
            part = _code_raw(part, bits, coder, decoding)
        found = found << bits | part
    size = found | 1 << length - 1
    return -size if found == size else size
