"""The earlier rows that a row is predicted from, as the packing page chooses them."""

from bisect import bisect
from itertools import product

import numpy as np
from reference.columns import NONE, wrap


def morton(cell):
    return sum((int(c) >> bit & 1) << 3 * bit + 2 - axis for axis, c in enumerate(cell) for bit in range(32))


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
