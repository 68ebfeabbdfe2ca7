"""A slow, plain decoder of docs/format-packing.md. It shares no code with the package and checks little."""

import io
import struct
from bisect import bisect
from functools import reduce
from itertools import permutations, product
from operator import mul, or_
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
    return min(max(value, -(2**55)), 2**55)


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
    axes = [values[axis] for axis in range(3) if axis in values]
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


def core(numbers):
    sample = sorted(numbers[k * 0x9E3779B9 % 2**32 * len(numbers) >> 32] for k in range(256))
    return sample[5], sample[250]


def coordinates(axes):
    if axes[0].dtype.kind != "f":
        axes = [[wrap(value) for value in axis.tolist()] for axis in axes]
        top = max(end.bit_length() for axis in axes for end in core(axis))
        return [[wrap(value << max(56 - top, 0)) >> 3 for value in axis] for axis in axes]
    size = axes[0].itemsize
    p, special = (23, 255) if size == 4 else (52, 2047)
    axes = [[(bits, (bits >> p & special) % special) for bits in a.view(f"i{size}").tolist()] for a in axes]
    top = max(core([exponent for _, exponent in axis])[1] for axis in axes)

    def fixed(bits, exponent):
        magnitude = (2**p + bits % 2**p) << 60 - p >> max(top + 8 - exponent, 0) if exponent else 0
        return -magnitude if bits < 0 else magnitude

    return [[fixed(*value) for value in axis] for axis in axes]


def scaled_points(axes):
    axes, points = coordinates(axes), np.zeros((len(axes[0]), 3), np.int64)
    ends = [core(axis) for axis in axes]
    shift = max(max(high - low for low, high in ends).bit_length() - 16, 0)
    for number, (axis, (low, _)) in enumerate(zip(axes, ends, strict=True)):
        points[:, number] = [min(max((value - low >> shift) + 2**19, 0), 2**21 - 1) for value in axis]
    return points


def shares_of(weights):
    total = sum(weights) or 1
    return [(128 * weight + total // 2) // total for weight in weights]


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
        chosen = best(i, rows)
        weights = [(chosen[0][0] + 1 << 16) // (d + 1) for d, _ in chosen]
        result.append(([row for _, row in chosen], shares_of(weights)))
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
        found = (found + [(found[0][0] if found else i - 1, 0)] * 4)[:4]
        result.append(([row for row, _ in found], shares_of([weight for _, weight in found])))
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
