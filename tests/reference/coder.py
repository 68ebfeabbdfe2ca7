"""The range coder of the format page."""

import itertools

import numpy as np

MAX_LOGIT = 767


def chances():
    """P(t), by logit."""
    ratio = sum(itertools.accumulate(range(1, 12), lambda u, k: u // (64 * k), initial=2**62))
    table, odds = {}, 2**62
    for k in range(MAX_LOGIT + 1):
        table[-k] = max(1, (2**79 // (2**62 + odds) + 1) >> 1)
        table[k] = 65536 - table[-k]
        odds = (odds * ratio) >> 62
    return table


P = chances()


class RangeDecoder:
    def __init__(self, data):
        self.bytes = itertools.chain(data, itertools.repeat(0))
        self.range = 2**56
        self.offset = self.read(7)

    def read(self, count):
        return int.from_bytes(itertools.islice(self.bytes, count), "big")

    def bit(self, chance):
        split = (self.range >> 16) * chance
        bit = self.offset < split
        if bit:
            self.range = split
        else:
            self.offset -= split
            self.range -= split
        if self.range < 2**32:
            self.range <<= 24
            self.offset = (self.offset << 24) + self.read(3)
        return bit

    def bits(self, logits):
        return np.array([self.bit(P[logit]) for logit in logits.tolist()], np.int64)
