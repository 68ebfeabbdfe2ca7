"""A slow, plain decoder of docs/format-packing.md. It shares no code with the package and checks little."""

import io
import math
import struct
from bisect import bisect
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
import zstandard
from pcodec import standalone

TYPES = [np.dtype(code) for code in ("f4", "f8", "f2", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?")]
NONE = -1  # Every list of a column's indices, errors or distances ends with the entry for no row.


class Frame(NamedTuple):
    positions: np.ndarray
    attributes: dict
    scale: tuple
    offset: tuple
    format: str
    layout: bytes
    pinned: bool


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
    return int(min(max(value, -(2.0**55)), 2.0**55))


def morton(cell):
    return sum((int(c) >> bit & 1) << 3 * bit + 2 - axis for axis, c in enumerate(cell) for bit in range(32))


def zeros(count):
    return Known([0] * (count + 1), [0] * (count + 1))


class Fields(io.BytesIO):
    def remain(self):
        return self.tell() < len(self.getvalue())

    def count(self):
        (byte,) = self.read(1)
        return byte if byte < 128 else byte - 128 + 128 * self.count()

    def integer(self):
        value = self.count()
        return -(value + 1) // 2 if value % 2 else value // 2

    def real(self):
        return struct.unpack("<d", self.read(8))[0]

    def blob(self):
        return self.read(self.count())

    def text(self):
        return self.blob().decode(errors="surrogatepass")

    def squeezed(self):
        size = self.count()
        data = self.blob() if size else b""
        return data if len(data) == size else zstandard.decompress(data, size)

    def array(self, count, dtype="i8"):
        if count >= 16:
            return standalone.simple_decompress(self.blob())
        return np.array([self.integer() for _ in range(count)], f"i{np.dtype(dtype).itemsize}").view(dtype)

    def sparse(self, dtype="i8"):
        count = self.count()
        return np.cumsum(self.array(count)) - 1, self.array(count, dtype)

    def raw_bits(self, widths):
        rest, numbers = int.from_bytes(self.read((sum(widths) + 7) // 8), "little"), []
        for width in widths:
            numbers.append(rest % (1 << width))
            rest >>= width
        return numbers

    def series(self, count):
        nothing = zeros(count)
        return model(self.blob(), chain(count, 1), 0, nothing, [nothing] * 3, None).index[:-1]


def decode(head, tiles):
    """`head` is the head's header part. A tile is its cells, or None, and its four parts."""
    source = Fields(head)
    (flags,) = source.read(1)
    transform = [source.real() for _ in range(6)] if flags & 32 else [1.0] * 3 + [0.0] * 3
    names, attributes = Fields(source.squeezed() if flags & 128 else b""), []
    while names.remain():
        attributes.append((TYPES[names.count()], names.text()))
    fields = [(TYPES[flags & 15], "")] * 3 + attributes
    coded = [column_types(dtype, name) for dtype, name in fields]
    types = [dtype for group in coded for dtype in group]

    places, pieces = [], [[np.empty(0, dtype) for dtype in types]]
    for cells, parts in tiles:
        header, positions, order, others = map(Fields, parts)
        rows, jumps = Fields(order.blob()).sparse() if flags & 16 else ([], [])
        pieces.append(tile(types, cells, header, positions, order, others))
        steps = np.ones(len(pieces[-1][0]), np.int64)
        steps[rows] += np.array(jumps, np.int64)
        places.extend(np.cumsum(steps) - 1 + (0 if flags & 16 else len(places)))
    columns = (np.concatenate(column)[np.argsort(places)] for column in zip(*pieces, strict=True))
    whole = [
        np.stack([next(columns) for _ in group], axis=1).view(dtype)[:, 0]
        for group, (dtype, _) in zip(coded, fields, strict=True)
    ]
    named = {name: column for (_, name), column in zip(attributes, whole[3:], strict=True)}
    layout = source.text(), source.squeezed(), bool(flags & 64)
    return Frame(np.stack(whole[:3], axis=1), named, tuple(transform[:3]), tuple(transform[3:]), *layout)


def column_types(dtype, name):
    if name in ("rgb", "rgba") and dtype.itemsize == 4:
        return [np.dtype("u1")] * 4
    return [np.dtype(f"u{dtype.itemsize}") if dtype in (np.float16, bool) else dtype]


def tile(types, cells, header, positions, order, attributes):
    values, known, first = {}, {}, []
    if cells is None:
        count = header.count()
        first = [header.count() for _ in range(header.count())]
    else:
        cells = ordered(order, cells.tolist()) if order.remain() else cells.tolist()
        count, bare = len(cells), not positions.remain()
        for axis in range(3):
            index = [cell[axis] for cell in cells]
            if bare:
                values[axis] = np.array(index).astype("i4").astype(types[axis])
            else:
                origin, shift = positions.integer(), positions.count()
                lows = positions.raw_bits([shift] * count)
                index = [wrap((cell << shift) + low + origin) for cell, low in zip(index, lows, strict=True)]
                values[axis] = remainder(positions, index, types[axis])
            known[axis] = Known([*index, 0], zeros(count).errors)
    for number in *first, *range(len(types)):
        if number not in values:
            source = positions if number in (0, 1, 2, len(types)) else attributes
            values[number] = column(source, number, [*types, np.dtype("u1")][number], count, values, known)
    rows, seen = range(count), 0
    if order.remain():
        rows = []
        for back in order.series(order.count()):
            rows.append(seen - back)
            seen += back == 0
    assert not any(part.remain() for part in (header, positions, order, attributes))
    return [values[number][rows] for number in range(len(types))]


def ordered(source, distinct):
    copies = dict(zip(*source.sparse(), strict=True))
    cells = [cell for row, cell in enumerate(distinct) for _ in range(1 + copies.get(row, 0))]
    sort, ranked = divmod(source.count(), 2)
    axes, key = list(permutations(range(3)))[sort % 6], morton if sort < 6 else list
    cells.sort(key=lambda cell: key([cell[axis] for axis in axes]))
    return [cells.pop(rank) for rank in source.series(len(cells))] if ranked else cells


def column(source, number, dtype, count, values, known):
    method = source.count()
    if method == 0:
        return np.repeat(source.array(1, dtype), count)
    if method == 1:
        return source.array(count, dtype)
    if method == 2:
        return np.frombuffer(source.squeezed(), dtype)
    argument, memory, *others = (source.count() for _ in range(6))
    key, *guides = (known[other - 1] if other else zeros(count) for other in others)
    axes = [values[axis].astype(float) for axis in range(3) if axis in values]
    if method == 6:
        known[number] = quick(source, adjacent(*(known[axis].index[:-1] for axis in range(3))), guides)
    else:
        references = (
            chain(count, argument)
            if method == 3
            else alike(known[argument])
            if method == 4
            else nearest(axes)
        )
        rays = distances(axes) if number < 3 and axes else None
        known[number] = model(source.blob(), references, memory, key, guides, rays)
    return remainder(source, known[number].index[:-1], dtype)


@np.errstate(all="ignore")
def remainder(source, index, dtype):
    flags, number = source.count(), source.real if dtype.kind == "f" else source.integer
    defaults = {8: 1, 16: 0, 32: 1, 64: 0}
    step, origin, divisor, shift = (number() if flags & flag else value for flag, value in defaults.items())
    if dtype.kind == "f":
        exact = np.array(index, np.int64).astype(float) * step
        values = ((exact + origin if origin else exact) / divisor).astype("f4" if flags & 2 else dtype)
    else:
        values = np.array([wrap(i * step + origin) for i in index], np.int64).astype(dtype)
    bits = values.view(f"i{values.itemsize}")
    if flags & 4:
        first, table = source.integer(), source.array(source.count())
        bits += table[[min(max(wrap(i - first), 0), len(table) - 1) for i in index]] if len(table) else 0
    if flags & 1:
        precision = 24 if values.itemsize == 4 else 53
        bits += np.array(source.raw_bits([max(precision - i.bit_length(), 0) if i else 0 for i in index]))
    rows, corrections = source.sparse()
    bits[rows] += corrections
    values = values.astype(dtype) + shift if shift else values.astype(dtype)
    rows, replacements = source.sparse(dtype)
    values[rows] = replacements
    return values


def chain(count, lag):
    backs = (1, 2, 3, 4) if lag == 1 else (lag, 2 * lag, 1, lag + 1)
    return [([max(i - back, NONE) for back in backs], (0, 128, 0, 0)) for i in range(count)]


def alike(known):
    latest, last = {}, []
    for i, index in enumerate(known.index[:-1]):
        last.append(latest.get(index % 2**16, NONE))
        latest[index % 2**16] = i
    last.append(NONE)
    return [((last[i], last[last[i]], i - 1, last[i - 1]), (0, 128, 0, 0)) for i in range(len(last) - 1)]


@np.errstate(all="ignore")
def scaled_points(axes):
    axes, count = [np.where(np.isnan(axis), 0, axis).clip(-1e300, 1e300) for axis in axes], len(axes[0])
    rows = range(count) if count <= 256 else [(2 * k + 1) * count // 512 for k in range(256)]
    ends = [np.sort(axis[rows])[[len(rows) // 50, len(rows) - 1 - len(rows) // 50]] for axis in axes]
    exponent = math.frexp(max(high - low for low, high in ends))[1]
    points, unit = np.zeros((count, 3), np.int64), 2.0 ** min(max(exponent - 12, -900), 900)
    for number, (axis, (low, _)) in enumerate(zip(axes, ends, strict=True)):
        points[:, number] = ((axis - low) / unit * 16 + 2**19).clip(0, 2**21 - 1)
    return points


def nearest(axes):
    points, curve, result = scaled_points(axes), [], []

    def best(i, rows):
        squares = {r: int(((points[i] - points[r]) ** 2).sum()) for r in rows if 0 <= r < i}
        ranked = sorted((min(square, 2**40 - 1), -row) for row, square in squares.items())
        return ([(d, -row) for d, row in ranked] + [(2**40, NONE)] * 4)[:4]

    def references(row):
        return [NONE] * 4 if row == NONE else result[row][0]

    for i, point in enumerate(points):
        at = bisect(curve, entry := (morton(point >> 6), i))
        rows = [row for _, row in curve[max(at - 4, 0) : at + 4]] + [i - 1]
        rows += [row + after for row in references(i - 1) if row != NONE for after in (0, 1)]
        curve.insert(at, entry)
        for k in range(4):
            rows.append(references(best(i, rows)[0][1])[k])
        chosen, total = best(i, rows), 0.0
        for d, _ in chosen:
            total += 1 / (d + 1)
        result.append(([row for _, row in chosen], [int(128 / ((d + 1) * total) + 0.5) for d, _ in chosen]))
    return result


def adjacent(xs, ys, zs):
    def key(x, y, z):
        return (x * (2**29 + 49471) + y * (2**16 + 37345) + z) % 2**42

    cube = list(product((-1, 0, 1), repeat=3))
    offsets = [
        (offset, weight) for still, weight in ((2, 4), (1, 1)) for offset in cube if offset.count(0) == still
    ]
    slots, result = {}, []
    for i, (x, y, z) in enumerate(zip(xs, ys, zs, strict=True)):
        found = []
        for (dx, dy, dz), weight in offsets:
            wanted = key(x + dx, y + dy, z + dz)
            held, row = slots.get(wanted % 2**16, (None, None))
            found += [(row, weight)] if held == wanted else []
        total = sum(weight for _, weight in found[:4]) or 1
        found = (found + [(found[0][0] if found else i - 1, 0)] * 4)[:4]
        result.append(([row for row, _ in found], [round(128 * weight / total) for _, weight in found]))
        slots[key(x, y, z) % 2**16] = key(x, y, z), i
    return result


def quick(source, references, guides):
    w0, w1 = source.integer(), source.integer()
    groups = [iter(source.array(source.count(), "i4").tolist()) for _ in range(40)]
    v, e = result = zeros(len(references))
    for i, (rows, shares) in enumerate(references):
        base, g0, g1 = v[rows[0]], guides[0].errors[i], guides[1].errors[i]
        mean = sum(share * (v[row] - base) for row, share in zip(rows, shares, strict=True))
        guess = (mean >> 3) + (wrap(w0 * g0 + w1 * g1) >> 8)
        step = guess + 8 >> 4
        fraction = guess - 16 * step
        activity = (2 * abs(g0) + abs(g1) + sum(abs(e[row]) for row in rows) >> 4) % 2**32
        residual = next(groups[2 * min(level(activity), 19) + (abs(fraction) > 4)])
        v[i] = wrap(base + step + (-residual if fraction < 0 else residual), 32)
        e[i] = 16 * (v[i] - base) - guess
    return result


@np.errstate(all="ignore")
def distances(axes):
    lengths = np.sqrt(sum(axis * axis for axis in axes)).clip(1e-30, 1e30)
    return [*np.where(np.isnan(lengths), 1, lengths).tolist(), 1e-30]


def context(slot, x, y, z):
    return (
        wrap((((x * 0x2545F4914F6CDD1D + y) * 0x5851F42D4C957F2D + z) * 8 + slot) * 0x14057B7EF767814F) >> 40
    )


def features(i, rows, shares, v, guides, rays):
    r0, r1, _, _ = rows
    _, d1, d2, d3 = (wrap(v[row] - v[r0]) for row in rows)
    f = [float(wrap(shares[1] * d1 + shares[2] * d2 + shares[3] * d3)) / 128, wrap(d2 - d1), wrap(d3 - d2)]
    f += [wrap(guide.index[row] - guide.index[r0]) for row in (i, r1) for guide in guides]
    if rays is None:
        f += [float(guide.errors[i]) / 16 for guide in guides]
    elif all(1 / 32 < rays[i] / rays[row] < 32 for row in rows[:3]):
        p0, p1, p2 = (v[row] * (rays[i] / rays[row]) for row in rows[:3])
        f += [p0 - v[r0], p0 - p1 + d1, (p0 - p1) - (p1 - p2) + d1 + d1 - d2]
    else:
        f += [0, 0, 0]
    return np.array([float(feature) for feature in f])


class Fit:
    def __init__(self, memory):
        self.keep = (0, 0.9, 0.98, 0.995)[memory]
        self.w, self.b, self.a = np.zeros(12), np.zeros(12), np.zeros((12, 12))

    def predict(self, f):
        guess = 0.0
        for term in (f * self.w).tolist():
            guess += term
        return guess if abs(guess) < 2.0**55 else 0.0

    def update(self, f, miss, usual):
        u = 1 / (2 * miss * miss + (usual / 16) * (usual / 16) + 0.25)
        self.b = self.b * self.keep + (f * (u * miss) + 1e-30)
        for j in range(12):
            self.a[j] = self.a[j] * self.keep + (f * (u * f[j]) + 1e-30)
            change = self.b[j] * (1 / (self.a[j, j] + 0.5))
            self.w[j] += change
            self.b = self.b + (self.a[j] * -change + 1e-30)


@np.errstate(all="ignore")
def model(payload, references, memory, key, guides, rays):
    v, e = result = zeros(len(references))
    numbers, fit, usual, last, before = Numbers(payload, len(references)), Fit(memory), 0, 0, 0
    for i, (rows, shares) in enumerate(references):
        base, (e0, e1, e2, e3) = v[rows[0]], (e[row] for row in rows)
        _, d1, d2, d3 = (wrap(v[row] - base) for row in rows)
        guess = fit.predict(f := features(i, rows, shares, v, guides, rays)) if memory else 0.0
        step = round(guess)
        scale = level(4 * abs(e0) + 2 * abs(e1) + abs(e2) + abs(e3) + 8 * usual >> 6)
        g0, g1, g2 = (level(abs(g.errors[i]) >> by) for g, by in zip(guides, (3, 3, 4), strict=True))
        inputs = [
            (scale, level(usual >> 4) >> 1, int((guess - step) * 4)),
            (g0, g1 >> 1, scale >> 2),
            (key.index[i] * 65599 + key.index[rows[0]], scale >> 1, 0),
        ]
        if memory:
            inputs.append((slevel(step) >> 1, slevel(bound(d1 - guess)) >> 2, 0))
            inputs.append((base + step if -1024 < base < 1024 else 0, 0, 0))
            inputs.append((slevel(e0 >> 4) >> 2, slevel(e1 >> 4) >> 2, g2 >> 1))
        else:
            inputs.append((base * 65599 + d1, d2, d3))
            inputs.append((base, guides[0].index[i], key.index[i]))
            inputs.append((last, before, g0 >> 1))
        number = numbers.next([context(slot, *three) for slot, three in enumerate(inputs)], not memory)
        v[i] = wrap(base + step + number)
        miss = wrap(step + number) - guess
        e[i] = bound(miss * 16)
        usual += min(abs(e[i]), 4 * usual + 32) - usual + 8 >> 4
        last, before = (number, last) if number else (last, before)
        if memory in (1, 2) or (memory == 3 and i % 4 == 0):
            fit.update(f, miss, usual)
    return result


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
