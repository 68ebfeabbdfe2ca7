"""The adaptive model of the packing page."""

from functools import reduce
from operator import mul, or_

import numpy as np
from reference.columns import bound, level, slevel, wrap, zeros
from reference.neighbours import coordinates
from reference.numbers import Numbers


def distances(axes):
    result = []
    for point in zip(*coordinates(axes), strict=True):
        a, b, *_ = [min(abs(value) >> 25, 2**30) for value in point] + [0]
        length = max(a, b) + (3 * min(a, b) >> 3)
        for _ in range(2 if a and b else 0):
            length = length + (a * a + b * b) // length >> 1
        result.append(length)
    return [*result, 0]


def context(slot, x, y, z):
    return (
        wrap((((x * 0x2545F4914F6CDD1D + y) * 0x5851F42D4C957F2D + z) * 8 + slot) * 0x14057B7EF767814F) >> 40
    )


def along_ray(value, there, here):
    dropped = max(value.bit_length() - 26, 0)
    return bound(wrap(16 * (value >> dropped) * (here - there) // there << dropped))


def features(i, rows, shares, v, guides, shifts, rays):
    r0, r1, _, _ = rows
    _, d1, d2, d3 = (bound(wrap(v[row] - v[r0])) for row in rows)
    f = [wrap(shares[1] * d1 + shares[2] * d2 + shares[3] * d3) >> 3, 16 * (d2 - d1), 16 * (d3 - d2)]
    shifted = list(zip(guides, shifts, strict=True))
    f += [16 * bound(wrap(g.index[row] - g.index[r0])) >> shift for row in (i, r1) for g, shift in shifted]
    if rays is None:
        return f + [bound(guide.errors[i]) >> shift for guide, shift in shifted]
    if all(rays[i] < 32 * rays[row] and rays[row] < 32 * rays[i] for row in rows[:3]):
        p0, p1, p2 = (along_ray(v[row], rays[row], rays[i]) for row in rows[:3])
        return [*f, p0, p0 - p1, p0 - 2 * p1 + p2]
    return [*f, 0, 0, 0]


class Fit:
    def __init__(self, memory):
        self.m = 2 * memory + 2
        self.w, self.b, self.a = [0] * 12, np.zeros(12, np.int64), np.zeros((12, 12), np.int64)

    def predict(self, f):
        self.largest = reduce(or_, map(abs, f))
        self.k = max(self.largest.bit_length() - 26, 0)
        self.g = [feature >> self.k for feature in f]
        return wrap(sum(map(mul, self.g, self.w)) + 2**25 >> 26 << self.k)

    def update(self, miss, usual):
        spread = max((7 * abs(miss) + 2 * usual >> 2) + 6, self.largest >> 18)
        u = 2**39 // ((spread >> self.k) + 1)
        x = np.array([g * u + 2**31 >> 32 for g in self.g], np.int64)
        self.b += x * ((miss >> self.k) * u >> 6) - (self.b >> self.m)
        self.a += np.outer(x, x) + 6 * np.eye(12, dtype=np.int64) - (self.a + 2 ** (self.m - 1) >> self.m)
        for j in range(12):
            length = (5 * (int(self.a[j, j]) + 2**13) >> 3).bit_length()
            change = (int(self.b[j]) >> length - 1) + 1 >> 1
            self.w[j] = min(max(self.w[j] + change, -(2**33)), 2**33)
            self.b -= self.a[j] * change


def model(payload, references, memory, key, guides, rays):
    v, e = result = zeros(len(references))
    shifts, payload = [byte % 64 for byte in payload[:3].ljust(3, b"\0")], payload[3 if memory else 0 :]
    numbers, fit, usual, last, before = Numbers(payload, len(references)), Fit(memory), 0, 0, 0
    for i, (rows, shares) in enumerate(references):
        base, (e0, e1, e2, e3) = v[rows[0]], (e[row] for row in rows)
        _, d1, d2, d3 = (bound(wrap(v[row] - base)) for row in rows)
        guess = fit.predict(features(i, rows, shares, v, guides, shifts, rays)) if memory else 0
        step = wrap(guess + 8) >> 4
        fraction = wrap(guess - 16 * step)
        scale = level(4 * abs(e0) + 2 * abs(e1) + abs(e2) + abs(e3) + 8 * usual >> 6)
        g0, g1, g2 = (level(abs(g.errors[i]) >> by) for g, by in zip(guides, (3, 3, 4), strict=True))
        inputs = [
            (scale, level(usual >> 4) >> 1, fraction + 4 >> 3),
            (g0, g1 >> 1, scale >> 2),
            (key.index[i] * 65599 + key.index[rows[0]], scale >> 1, 0),
        ]
        if memory:
            inputs.append((slevel(step) >> 1, slevel(d1 - step) >> 2, 0))
            inputs.append((base + step if -1024 < base < 1024 else 0, 0, 0))
            inputs.append((slevel(e0 >> 4) >> 2, slevel(e1 >> 4) >> 2, g2 >> 1))
        else:
            inputs.append((base * 65599 + d1, d2, d3))
            inputs.append((base, guides[0].index[i], key.index[i]))
            inputs.append((last, before, g0 >> 1))
        number = numbers.next([context(slot, *three) for slot, three in enumerate(inputs)], not memory)
        v[i] = wrap(base + step + number)
        miss = 16 * bound(number) - fraction
        e[i] = bound(miss)
        usual += min(abs(e[i]), 4 * usual + 32) - usual + 8 >> 4
        last, before = (number, last) if number else (last, before)
        if memory in (1, 2) or (memory == 3 and i % 4 == 0):
            fit.update(miss, usual)
    return result
