"""The adaptive coder of whole numbers, from the packing page."""

import io

import numpy as np
from reference.columns import wrap


class Numbers:
    def __init__(self, payload, count):
        self.source, lines = io.BytesIO(payload), 2 ** min(15, count.bit_length() + 3)
        self.logits, self.uses = np.zeros((lines, 16), np.int32), [0] * lines
        self.low, self.range = self.take(7), 2**56

    def take(self, size):
        return int.from_bytes(self.source.read(size).ljust(size, b"\0"), "big")

    def narrow(self, start, width):
        self.low, self.range = self.low - start, width
        while self.range < 2**32:
            self.low, self.range = self.low << 24 | self.take(3), self.range << 24

    def raw(self, bits):
        unit = self.range >> bits
        number = min(self.low // unit, 2**bits - 1)
        self.narrow(number * unit, unit)
        return number

    def symbol(self, symbols, node, hashes):
        lines = [(h + node) % len(self.uses) for h in hashes]
        x = (self.logits[lines].sum(axis=0) + 655360).astype("i4").astype("i8").clip(0, 26 * 65536 - 1)
        frequencies = (x % 65536 + 65536) << 9 >> 25 - (x >> 16)
        frequencies[symbols:] = 0
        starts = [0, *np.cumsum(frequencies).tolist()]
        unit = self.range // starts[-1]
        symbol = max(s for s in range(symbols) if unit * starts[s] <= self.low)
        self.narrow(unit * starts[symbol], unit * int(frequencies[symbol]))
        gradient = 65536 * (np.arange(16) == symbol) - (frequencies * (2**46 // starts[-1]) >> 30)
        for line in lines:
            self.logits[line] += gradient * (8 + 14400 // (48 + self.uses[line])) + 512 >> 10
            self.uses[line] = min(self.uses[line] + 1, 255)
        return symbol

    def next(self, hashes, deep):
        length, symbol = 0, 15
        while symbol == 15:
            symbol = self.symbol(min(65 - length, 16), length, hashes)
            length += symbol
        found, left = 0, length
        while left:
            is_symbol = deep or left == length
            bits = min(left, 4 if is_symbol else 16)
            left -= bits
            node = wrap(((found * 64 + left) * 64 + length) * 0x2545F4914F6CDD1D) >> 40
            found = found << bits | (self.symbol(2**bits, node, hashes) if is_symbol else self.raw(bits))
        if length == 0:
            return 0
        return wrap(-found if found >> length - 1 else found + 2 ** (length - 1))
