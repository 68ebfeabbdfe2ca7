"""The quick methods of the packing page."""

import math
import struct

import numpy as np
from reference.columns import NONE, Known, level, wrap, zeros


def short(value):
    return wrap(value, 32)


def median(*three):
    return sorted(three)[1]


def grouped(source, contexts):
    """A function that gives the next residual of a context."""
    count = source.count()
    table, groups = source.squeezed() if count > 1 else bytes(contexts), []
    for _ in range(count):
        values = np.zeros(source.count(), np.int64)
        width, sparse = divmod(source.count(), 2)
        dtype = f"i{2**width}"
        rows, members = source.sparse(dtype) if sparse else (slice(None), source.array(len(values), dtype))
        values[rows] = members
        groups.append(iter(values.tolist()))
    return lambda context: next(groups[table[context]])


def adjacent(source, argument, references, guides):
    w0, w1 = source.integer(), source.integer()
    if argument:
        residual_of = grouped(source, 800)
    else:
        groups = [iter(source.array(source.count(), "i4").tolist()) for _ in range(40)]
    v, e = result = zeros(len(references))

    def size(value):
        return min(level((value >> 4) % 2**32), 19)

    for i, (rows, shares) in enumerate(references):
        base, g0, g1 = v[rows[0]], guides[0].errors[i], guides[1].errors[i]
        mean = sum(share * (v[row] - base) for row, share in zip(rows, shares, strict=True))
        guess = (mean >> 3) + (wrap(w0 * g0 + w1 * g1) >> 8)
        step = guess + 8 >> 4
        fraction = guess - 16 * step
        guided, own, doubt = 2 * abs(g0) + abs(g1), sum(abs(e[row]) for row in rows), abs(fraction) > 4
        if argument:
            spread = max(v[row] for row in rows) - min(v[row] for row in rows)
            residual = residual_of(400 * doubt + 20 * size(guided) + size(own + 8 * spread))
        else:
            residual = next(groups[2 * size(guided + own) + doubt])
        v[i] = short(base + step + (-residual if fraction < 0 else residual))
        e[i] = 16 * (v[i] - base) - guess
    return result


def single(count, lag, key):
    references, last = [], {}
    for i in range(count):
        references.append((i - lag if i >= lag else i - 1) if lag else last.get(key[i] % 2**16, i - 1))
        last[key[i] % 2**16] = i
    return references  # That of row 0 is -1, which is NONE.


def spread(source, references, guide):
    shift, residual_of, count = source.count(), grouped(source, 784), len(references)
    residuals, span = [0] * (count + 2), -(-count // 4)

    def length(value):
        return (abs(value) % 2**32).bit_length()

    for first in range(span):
        for i in range(first, count, span):
            own = sum(length(residuals[row]) for row in (i - 1, i - 2, references[i])) >> 1
            guided = min(length(guide.errors[i] >> shift), 7)
            residuals[i] = residual_of(98 * guided + 49 * (i > 0 and references[i] == i - 1) + own)
    return residuals[:count]


def difference(source, count, argument, key, guides):
    weights, references = [source.integer() for _ in range(6)], single(count, argument, key.index)
    v, e = result = zeros(count)
    steps = [0, 0, 0]
    for i, (r, residual) in enumerate(zip(references, spread(source, references, guides[0]), strict=True)):
        beside, slope = short(v[i - 1] - v[r]), short(v[r] - v[r - 1]) if r > 0 else 0
        errors = (short(guide.errors[i] >> 4) for guide in guides[:2])
        features = beside, slope, median(beside, 0, beside + slope), median(*steps[-3:]), *errors
        guess = sum(w * f for w, f in zip(weights, features, strict=True)) + 512 >> 10
        v[i], e[i] = wrap(v[r] + guess + residual), 16 * short(residual)
        steps.append(short(v[i] - v[i - 1]))
    return result


def slopes(source, count, argument, key, guides):
    weights = []
    for _ in range(5):
        shift = source.count()
        weights.append([weight << shift for weight in source.array(-(-count // 128)).tolist()])
    v, e = result = zeros(count)
    steps = [0, 0, 0]
    for i, residual in enumerate(spread(source, range(-1, count - 1), guides[0])):
        features = *(short(g.index[i] - g.index[i - 1]) for g in guides), steps[-1], median(*steps[-3:])
        guess = wrap(sum(w[i // 128] * f for w, f in zip(weights, features, strict=True)) + 2**27) >> 28
        v[i], e[i] = wrap(v[i - 1] + guess + residual), 16 * short(residual)
        steps.append(short(v[i] - v[i - 1]) if i else 0)
    return result


def successor(source, count, argument, key, guides):
    low, kinds, residual_of = source.integer(), source.count() + 1, grouped(source, 1024)
    v, e = result = zeros(count)
    lists, histories, last, repeated, outcome = {}, {}, 0, False, 0
    for i in range(count):
        slot = (key.index[i] % 256 * 37 >> 4) % 16, repeated, last
        order = lists.setdefault(slot, [(last + 1 + k) % kinds for k in range(kinds)])
        history = histories.get(slot, 0)
        place = residual_of(4 * history + outcome)
        category, outcome = order[place], min(place, 2)
        if place:
            order.insert(0 if history % 4 else 1, order.pop(place))
        histories[slot], v[i], e[i] = (4 * history + outcome) % 256, wrap(low + category), 16 * outcome
        last, repeated = category, category == last
    return result


def mirrored(bits, width):
    return bits ^ (2 ** (8 * width - 1) - 1) if bits < 0 else bits


def clock(source, count, width, key, guides):
    unit, (pairs, steps), residual_of = source.real(), source.sparse(), grouped(source, 64)
    table = {p: min(max(s * unit, -(2.0**60)), 2.0**60) for p, s in zip(pairs.tolist(), steps, strict=True)}
    whole, real = ("<i", "<f") if width == 4 else ("<q", "<d")
    v, e = result = zeros(count)
    time, carry, misses = 0.0, 0.0, 0
    for i in range(count):
        step = float(table.get(key.index[i - 1] % 256 * 256 + key.index[i] % 256, 0))
        ahead = carry + step
        if width:
            data = struct.pack(real, time + ahead)
            near, expected = struct.unpack(real, data)[0], mirrored(struct.unpack(whole, data)[0], width)
            lean = ahead - (near - time)
            gap = math.ldexp(1, math.frexp(near)[1] - (24 if width == 4 else 53)) if near else 0.0
        else:
            near, expected, lean, gap = 0.0, v[i - 1] + round(ahead), ahead - round(ahead), 1.0
        sign, doubt = -1 if lean < 0 else 1, sum(8 * abs(lean) > k * gap for k in (1, 2, 3))
        residual = residual_of(32 * (step != 0) + 8 * doubt + misses)
        v[i], e[i] = wrap(expected + sign * residual), 16 * short(sign * residual)
        time, carry, misses = near, lean, (2 * misses + (residual != 0)) % 8
        if residual:
            carry = -0.375 * sign * gap if residual == 1 else 0.0
        if residual and width:
            (time,) = struct.unpack(real, struct.pack(whole, mirrored(wrap(v[i], 8 * width), width)))
            time = time if abs(time) < 2**60 else 0.0
    return result


def runs(source, count, argument, key, guides):
    starts, result, value = dict(zip(*(a.tolist() for a in source.sparse()), strict=True)), zeros(count), 0
    for i in range(count):
        value = starts.get(i, value)
        result.index[i] = wrap(value + argument * result.index[i - 1])
    return result


def copy(source, count, argument, key, guides):
    table, exceptions = (dict(zip(*(a.tolist() for a in source.sparse()), strict=True)) for _ in range(2))
    usual = (table.get(k % 256, 0) if argument else wrap(k + table.get(0, 0)) for k in key.index[:NONE])
    return Known([*(exceptions.get(i, value) for i, value in enumerate(usual)), 0], zeros(count).errors)


def indices(source, count, argument, key, guides):
    v = source.array(count).tolist()
    return Known([*v, 0], [0, *(wrap(16 * (v[i] - v[i - 1])) for i in range(1, count)), 0])


METHODS = {7: difference, 8: successor, 9: clock, 10: runs, 11: copy, 12: slopes, 13: indices}
