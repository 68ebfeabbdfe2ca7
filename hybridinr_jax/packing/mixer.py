"""Adaptive coding of one whole number: six contexts vote on each of its binary decisions."""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from hybridinr_jax.kernels.jit import inlined
from hybridinr_jax.packing.bits import transfer

CONTEXTS = 6
LOGIT_LIMIT = 2815
COUNT_LIMIT = 255
WEIGHT_SETS = 16
# Products and quotients only, so that the tables are the same on every machine.
_ODDS = np.cumprod(np.r_[1.0, np.full(LOGIT_LIMIT, 255 / 256)])
_LIKELY = np.floor(65536 / (1 + _ODDS)).astype(np.int32)
SQUASH = np.r_[65536 - _LIKELY[:0:-1], _LIKELY]
STRETCH = (np.searchsorted(SQUASH, np.arange(8, 65536, 16)) - LOGIT_LIMIT).astype(np.int16)
RATE = (2 * 65536 // (2 * np.arange(COUNT_LIMIT + 1) + 3)).astype(np.int32)
TRUST = np.searchsorted([1, 2, 3, 5, 9, 20, 64], np.arange(COUNT_LIMIT + 1), side="right").astype(np.uint8)
LOW, HIGH, CODE, AT, RAW_AT = range(5)  # The coder's state.
_ZERO, _LONGER, _UP, _DOWN, _SIGN, _DIGIT = range(6)
U = np.uint64


def new_weights() -> np.ndarray:
    return np.full(WEIGHT_SETS * CONTEXTS * 8, 65536 // 4, np.int32)


@inlined
def bit_length(value: int) -> int:
    """Of the value's 64 bits, taken as unsigned."""
    return 64 - leading_zeros(value)


@inlined
def code_decision(
    bit: int, node: int, weight_set: int, hashes: np.ndarray, model: tuple, coder: tuple, decoding: bool
) -> int:
    counters, weights = model
    state, data, _ = coder
    mask, total = len(counters) - 1, 0
    for c in range(CONTEXTS):
        counter = np.int64(counters[U(hashes[c] + node & mask)])
        weight = weights[U((weight_set * CONTEXTS + c) * 8 + TRUST[U(counter & 255)])]
        total += np.int64(weight) * STRETCH[U((counter >> 20) + 2048)]
    one = np.int64(SQUASH[U(min(max(total >> 16, -LOGIT_LIMIT), LOGIT_LIMIT) + LOGIT_LIMIT)])

    low, high = state[LOW], state[HIGH]
    middle = low + ((high - low) * one >> 16)
    if decoding:
        bit = np.int64(state[CODE] <= middle)
    low, high = low if bit else middle + 1, middle if bit else high
    while low >> 24 == high >> 24:
        at = state[AT]
        if decoding:
            state[CODE] = state[CODE] << 8 & 0xFFFFFFFF | (data[at + 4] if at + 4 < len(data) else 0)
        elif at < len(data):
            data[at] = low >> 24
        state[AT], low, high = at + 1, low << 8 & 0xFFFFFFFF, high << 8 & 0xFFFFFFFF | 255
    state[LOW], state[HIGH] = low, high

    error, target = (bit << 16) - one, (bit << 24) - (1 << 23) - bit
    if abs(error) > 16:
        for c in range(CONTEXTS):
            slot = U(hashes[c] + node & mask)
            counter = np.int64(counters[slot])
            count, chance = counter & 255, counter >> 8
            weights[U((weight_set * CONTEXTS + c) * 8 + TRUST[U(count)])] += (
                STRETCH[U((counter >> 20) + 2048)] * error + (1 << 15) >> 16
            )
            counters[slot] = chance + ((target - chance) * RATE[U(count)] >> 16) << 8 | min(
                count + 1, COUNT_LIMIT
            )
    return bit


@inlined
def code_number(
    value: int, usual: int, digits: int, hashes: np.ndarray, model: tuple, coder: tuple, decoding: bool
) -> int:
    """Code zero or not; the length, in unary from `usual`; the sign; the first `digits` bits; the rest raw."""
    size = abs(value)
    wanted = bit_length(size)
    phase, length, negative, top, left = _ZERO, usual, 0, 1, 0
    # One call serves every phase, which keeps the compiled code small.
    while True:
        if phase == _ZERO:
            bit, node, weight_set = wanted != 0, 0, min(usual, 4) + 7
        elif phase == _LONGER:
            bit, node, weight_set = wanted > length, 5 * length, 1
        elif phase == _UP:
            bit, node, weight_set = wanted > length, 5 * length + 1, 2 if length == usual + 1 else 12
        elif phase == _DOWN:
            bit, node, weight_set = wanted < length, 5 * length + 2, 3 if length == usual else 13
        elif phase == _SIGN:
            bit, node, weight_set = value < 0, 5 * length + 3, 4
        else:
            bit, weight_set = size >> left & 1 != 0, 5 if top == 1 else 6 if top < 4 else 7
            node = 5 * length + 4 + (2 * top + negative - 2) * (1 if top == 1 else 0x9E3779B1) * 1021
        answer = code_decision(np.int64(bit), node, weight_set, hashes, model, coder, decoding)
        if phase == _ZERO:
            if not answer:
                return 0
            phase = _LONGER
        elif phase < _SIGN:
            if phase == _LONGER:
                phase, length = _UP if answer else _DOWN, length + answer
            elif answer:
                length += 1 if phase == _UP else -1
            else:
                phase = _SIGN
            if length == 1 or length == 64:
                phase = _SIGN
        else:
            if phase == _SIGN:
                phase, negative, left = _DIGIT, answer, length - 1
            else:
                top = 2 * top + answer
            if left == 0 or length - 1 - left == digits:
                break
            left -= 1
    state, _, raw = coder
    size = top << left | transfer(raw, state[RAW_AT], 0 if decoding else size, left)
    state[RAW_AT] += left
    return -size if negative else size
