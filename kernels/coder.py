"""The binary range coder, for occupancy and weights alike. It knows logits, and nothing of models.

One loop serves both directions: an encoder reads each bit from `codes`, a decoder writes it there.
"""

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.kernels.program import LOGIT_LIMIT, LOGIT_ONE

PRECISION = 16
WINDOW, REFILL = 56, 24  # bits; the range never stays below their difference
LOW, RANGE, POSITION, DECODING = range(4)  # a decoder keeps its offset into the range as LOW
Interval = tuple[int, int, int]  # the first three of those, kept in registers while a loop runs


def _sigmoid() -> np.ndarray:
    """The chance of a 1, in 65,536ths, for each logit from -LOGIT_LIMIT up. Made with integers alone."""
    one = 1 << 62
    term = ratio = one
    for order in range(1, 12):  # exp(1 / LOGIT_ONE) by its series
        term //= LOGIT_ONE * order
        ratio += term
    odds, lower = one, []
    for _ in range(LOGIT_LIMIT + 1):
        lower.append(max(1, ((one << PRECISION + 1) // (one + odds) + 1) >> 1))
        odds = odds * ratio >> 62
    return np.array(lower[:0:-1] + [(1 << PRECISION) - chance for chance in lower], np.uint16)


SIGMOID = _sigmoid()


class Coder:
    """One substream. Given `payload` it decodes that; otherwise it encodes until `finish`."""

    def __init__(self, payload: bytes | None = None) -> None:
        self.decoding = payload is not None
        self.buffer = np.frombuffer(bytearray(payload or b""), np.uint8)
        self.state = np.array([0, 1 << WINDOW, 0, self.decoding], np.int64)
        if payload is not None:
            self.state[[LOW, POSITION]] = int.from_bytes(bytes(payload[:7]).ljust(7, b"\0")), 7

    def reserve(self, bits: int) -> None:
        """Make room for this many more symbols. Do so before `code_bits`."""
        needed = self.state[POSITION] + bits * PRECISION // 8 + bits // 64 + 16
        if not self.decoding and needed > len(self.buffer):
            grown = np.empty(2 * needed, np.uint8)
            grown[: self.state[POSITION]] = self.buffer[: self.state[POSITION]]
            self.buffer = grown

    def code(self, logits: np.ndarray, codes: np.ndarray, child: int) -> None:
        """Code bit `child` of each of the uint8 `codes`. A decoder needs that bit to be zero beforehand."""
        self.reserve(len(codes))
        logits = np.clip(logits[: len(codes)], -LOGIT_LIMIT, LOGIT_LIMIT).astype(np.int32)
        _code_all(self.state, self.buffer, logits, codes, child)

    def finish(self) -> bytes:
        """The shortest bytes that, followed by zeros, lie within the range."""
        low, size, position, _ = map(int, self.state)
        step = 1 << (size.bit_length() - 1)
        number = (int.from_bytes(self.buffer[:position].tobytes()) << WINDOW) + -(-low // step) * step
        return number.to_bytes(position + WINDOW // 8).rstrip(b"\0")


class Meter(Coder):
    """Stands in for an encoder, and notes the bits that each child of each node would take."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.bits = np.zeros((nodes, 8))

    def code(self, logits: np.ndarray, codes: np.ndarray, child: int) -> None:
        logits = np.where((child == 7) & (codes & 127 == 0), LOGIT_LIMIT, logits[: len(codes)])
        towards = np.where(codes >> child & 1, logits, -logits)
        self.bits[:, child] = PRECISION - np.log2(SIGMOID[towards + LOGIT_LIMIT], dtype=float)


@inlined
def code_bits(
    state: np.ndarray,
    buffer: np.ndarray,
    logits: np.ndarray,
    at: int,
    codes: np.ndarray,
    start: int,
    stop: int,
    child: int,
) -> None:
    """Code bit `child` of `codes[start:stop]`, with the logits from index `at`."""
    interval, decoding = (state[LOW], state[RANGE], state[POSITION]), state[DECODING]
    earlier = 127 if child == 7 else 0
    for i in range(np.uint64(start), np.uint64(stop)):
        code = np.int64(codes[i])
        # A node has a child, so after seven zeros the last bit is as sure as a bit can be.
        sure = (earlier != 0) & (code & earlier == 0)
        logit = LOGIT_LIMIT if sure else logits[i + np.uint64(at - start)]
        chance = np.int64(SIGMOID[np.uint64(logit + LOGIT_LIMIT)])
        bit, interval = code_bit(code >> child & 1, chance, interval, buffer, decoding)
        codes[i] = code | bit << child
    state[LOW], state[RANGE], state[POSITION] = interval


@inlined
def code_bit(
    bit: int, chance: int, interval: Interval, buffer: np.ndarray, decoding: int
) -> tuple[int, Interval]:
    """Code one bit, which is 1 with this chance in 65,536. A decoder ignores the one that it is given."""
    low, size, _ = interval
    split = (size >> PRECISION) * chance
    zero = (split - 1 - low) >> 63 if decoding else bit - 1  # all ones if the bit is 0
    width = split + ((size - 2 * split) & zero)
    return zero + 1, narrowed(interval, split & zero, width, buffer, decoding)


@inlined
def narrowed(interval: Interval, start: int, width: int, buffer: np.ndarray, decoding: int) -> Interval:
    """The part of the range that a symbol takes, widened again if it has become small."""
    low, _, position = interval
    low = low - start if decoding else low + start
    while width < 1 << (WINDOW - REFILL):
        low = refill(buffer, position, low) if decoding else flush(buffer, position, low)
        width, position = width << REFILL, position + REFILL // 8
    return low, width, position


@inlined
def refill(buffer: np.ndarray, position: int, offset: int) -> int:
    for at in range(position, position + REFILL // 8):
        offset = offset << 8 | (buffer[at] if at < len(buffer) else 0)
    return offset


@inlined
def flush(buffer: np.ndarray, position: int, low: int) -> int:
    carry, at = low >> WINDOW - REFILL, position + REFILL // 8
    while at > position or carry:
        at -= 1
        carry += buffer[at] if at < position else 0
        buffer[at], carry = carry & 255, carry >> 8
    return (low & (1 << WINDOW - REFILL) - 1) << REFILL


@compiled
def _code_all(
    state: np.ndarray, buffer: np.ndarray, logits: np.ndarray, codes: np.ndarray, child: int
) -> None:
    code_bits(state, buffer, logits, 0, codes, 0, len(codes), child)
