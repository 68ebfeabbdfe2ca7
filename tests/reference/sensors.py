"""A plain decoder of docs/format-sensors.md. NumPy rounds each operation as the page asks."""

import math
from itertools import permutations

import numpy as np
from reference.neighbours import morton


def single(values, wanted=True):
    return np.asarray(values).astype("f4").astype("f8") if wanted else values


def series(terms, square):
    total = 0.0
    for term in reversed(terms):
        total = (total + term) * square
    return total


def sine_and_cosine(angle):
    q = np.rint(angle * (2 / math.pi))
    r = angle - q * 1.5707963267341256 - q * 6.077100506506192e-11
    s = r + r * series([(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)], r * r)
    c = 1 + series([(-1) ** k / math.factorial(2 * k) for k in range(1, 9)], r * r)
    quadrant = q.astype(int) % 4
    return np.choose(quadrant, [s, c, -s, -c]), np.choose(quadrant, [c, -s, -c, s])


def azimuth(x, y):
    low, high = np.minimum(abs(x), abs(y)), np.maximum(abs(x), abs(y))
    steep = low > 0.4142 * high
    r = np.where(steep, (low - high) / (low + high), low / (high + 1e-300))
    t = (r + r * series([(-1) ** k / (2 * k + 1) for k in range(1, 12)], r * r)) * (1 / (2 * math.pi))
    t = t + 0.125 * steep
    t = np.where(abs(y) > abs(x), 0.25 - t, t)
    t = np.where(x < 0, 0.5 - t, t)
    return np.where(y < 0, -t, t)


class Scanner:
    def __init__(self, source):
        def reals(count):
            return source.array(count, "f8" if source.count() else "f4").astype("f8")

        count, self.ticks, self.flags = (source.count() for _ in range(3))
        self.degrees, self.radians, self.step = (source.real() for _ in range(3))
        self.pose = reals(12).reshape(3, 4)
        self.beams = np.array([reals(count) for _ in range(6)])

    def raster(self, beam, tick):
        order = sorted(range(self.beams.shape[1]), key=self.beams[1].__getitem__)
        return np.argsort(order)[beam], (tick + np.rint(self.beams[2]).astype(int)[beam]) % self.ticks

    def predict(self, source, beam, tick, steps, read_depths):
        def f(flag, values):
            return single(values, self.flags & flag)

        run, rise, zero, out, side, up = self.beams[:, beam]
        angle = f(2, f(1, f(32, tick * self.degrees) + f(32, zero * self.degrees)) * self.radians)
        s, c = (f(4, wave) for wave in sine_and_cosine(angle))
        d = f(8, steps * self.step)
        h = f(16, f(16, d * run) + out)
        x, y, z = f(16, h * c) - side * s, f(16, h * s) + side * c, f(16, d * rise) + up
        points = np.stack([row[0] * x + row[1] * y + row[2] * z + row[3] for row in self.pose], axis=1)
        count = source.count()
        return self.moved(source, count, points, tick) if count else points

    def moved(self, source, count, points, tick):
        by_tick, middle, divisor = source.count(), source.real(), source.real()
        knots = np.array([[source.real() for _ in range(6)] for _ in range(count)])
        points = single(np.rint(points * divisor) / divisor) if divisor else points
        p = points - self.pose[:, 3]
        time = (tick / self.ticks if by_tick else azimuth(p[:, 0], p[:, 1])) - middle
        place = (time - np.rint(time) + 0.5) * (count - 1)
        k = np.minimum(place, count - 2).astype(int)
        amounts = knots[k] + (place - k)[:, None] * (knots[k + 1] - knots[k])
        turn, shift = amounts[:, :3], amounts[:, 3:]
        a, b, c = turn.T[:, :, None]
        square = a * a + b * b + c * c
        once, twice = 1 - square * (1 / 6 - square * (1 / 120)), 0.5 - square * (1 / 24 - square * (1 / 720))
        across = np.cross(turn, p)
        return p + once * across + twice * np.cross(turn, across) + shift + self.pose[:, 3]


def ranked(source, rank, read_values):
    count = source.count()
    return np.array([0, *(read_values(source.array(count).tolist()) if count else [])], "f8")[rank]


class Camera:
    def __init__(self, source):
        self.lenses = [(source.count(), source.count(), *(source.real() for _ in range(3))) for _ in range(2)]
        self.apex = [source.real() for _ in range(source.count())]

    def raster(self, row, column):
        return row, column

    def predict(self, source, row, column, rank, read_depths):
        points = np.stack([ranked(source, rank, read_depths)] * 3, axis=1)
        depth = points[:, 0] - (self.apex[3 - self.lenses[0][0] - self.lenses[1][0]] if self.apex else 0)
        for pixel, (axis, flags, centre, scale, unit) in zip((row, column), self.lenses, strict=True):
            p, d = single(pixel - centre, flags & 1), np.rint(depth / unit) if unit else depth
            first, second = (p, d) if flags & 4 else (d, p) if flags & 8 else (single(p * d, flags & 1), 1)
            points[:, axis] = single(first / scale if flags & 2 else first * scale, flags & 1) * second
            if self.apex:
                points[:, axis] += self.apex[axis]
        return points


class HeightMap:
    def __init__(self, source):
        self.axes = [source.count() for _ in range(3)]

    def raster(self, row, column):
        return row, column

    def predict(self, source, row, column, height, read_values):
        tables = [ranked(source, rank, read_values) for rank in (row, column, height)]
        return np.stack(tables, axis=1)[:, np.argsort(self.axes)]


class Sensor:
    def __init__(self, source, dtype):
        kind, flags = source.count(), source.count()
        self.dtype, self.type = dtype, np.dtype("f4") if flags & 1 else dtype
        self.step, self.divisor = (source.real(), source.real()) if flags & 2 else (0, 1)
        self.digits = source.count() if flags & 4 else 0
        self.instrument = (Scanner, Camera, HeightMap)[kind](source)
        assert not source.remain()

    def code(self, value):
        if self.step:
            return round(value * (self.divisor / self.step))
        places = max((k for k in range(23) if abs(value) * float(10**k) < 10**self.digits), default=0)
        code = (22 - places) * 9 * 10 ** (self.digits - 1) + round(abs(value) * float(10**places))
        return -code if value < 0 else code

    def in_order(self, columns, sort):
        if not sort:
            return columns
        codes = np.array([[self.code(value) for value in axis.tolist()] for axis in columns[:3]])
        cells = (codes - np.minimum(codes.min(axis=1, keepdims=True), 0)) % 2**32
        axes, key = list(permutations(range(3)))[(sort - 1) % 6], morton if sort <= 6 else list
        rows = sorted(range(cells.shape[1]), key=lambda row: key(cells[axes, row].tolist()))
        return [column[rows] for column in columns]

    def value(self, code):
        if self.step:
            return code * self.step / self.divisor
        least = 10 ** (self.digits - 1)
        decades = min(max(abs(code) - least, 0) // (9 * least), 22)
        return math.copysign(float(abs(code) - decades * 9 * least) / float(10 ** (22 - decades)), code)

    @np.errstate(all="ignore")
    def positions(self, source, columns, remainder):
        """`remainder` is packing's reader of one."""
        points = self.instrument.predict(source, *columns, lambda index: remainder(source, index, self.type))
        strays = columns[2] == 0
        points[strays] = 0
        stray_axes = [source.array(strays.sum(), self.dtype) for _ in range(3)]
        near, bits = points.astype(self.type) if self.type.kind == "f" else points, f"i{self.type.itemsize}"
        if plain := not (self.step or self.digits):
            codes = near.view(bits)
        else:
            codes = np.array([[self.code(value) for value in row] for row in near.tolist()], "i8")
        if levels := source.count():
            orders = np.abs(near).view(bits) >> np.finfo(self.type).nmant if plain else 0 * codes
            level = np.minimum(orders.max(axis=1, keepdims=True) - orders, levels - 1)
            fresh = np.append(True, (codes[1:] != codes[:-1]).any(axis=1))
            changes = np.zeros_like(codes)
            for axis in range(3):
                for own in range(levels):
                    rows = fresh & (level[:, axis] == own)
                    changes[rows, axis] = source.array(rows.sum(), codes.dtype)
            codes += changes[fresh][np.cumsum(fresh) - 1]
        places, changes = source.sparse(codes.dtype)
        codes.reshape(-1)[places] += changes
        if plain or self.type.kind != "f":
            values = codes.view(self.type) if plain else codes.astype(self.type)
        else:
            values = np.array([[self.value(code) for code in row] for row in codes.tolist()]).astype(
                self.type
            )
        places, changes = source.sparse(bits)
        values.view(bits).reshape(-1)[places] += changes
        values = values.astype(self.dtype)
        values[strays] = np.stack(stray_axes, axis=1)
        assert not source.remain()
        return list(values.T)
