"""Context, version 1, from the format page. Each group gives [nodes of the run, channels]."""

import numpy as np
from reference.arithmetic import bits_of, clip, div, halves, sqrt, wrap
from reference.scale import LIST


def ones(scale, run):
    return np.ones((len(run), 4), np.int64)


def siblings(scale, run):
    channels = np.zeros((len(run), 32), np.int64)
    channels[:, :8] = bits_of(scale.codes_above[scale.parents[run]])
    channels[:, 8:16] = bits_of(1 << scale.parities[run])
    channels[:, 16 : 16 + min(scale.below, 10)] = 1
    channels[:, 26:] = bits_of(scale.positions[run])[:, :, 1:3].reshape(-1, 6)
    return channels


def occupancy(scale, run):
    order = [32 * (dx + 2) + i for dx in range(-2, 2) for i in range(25)]
    order += [32 * (i // 7) + 25 + i % 7 for i in range(25)]
    channels = np.zeros((len(run), 128), np.int64)
    channels[:, order] = scale.occupied[run]
    return channels


def children(scale, run):
    taps = np.delete(scale.taps[run], 13, axis=1)
    codes = scale.codes_of(taps)
    channels = np.zeros((len(run), 236), np.int64)
    channels[:, :208] = bits_of(codes).reshape(-1, 208)
    channels[:, 208:234] = (taps >= 0) & (codes == 0)
    return channels


def statistics(codes):
    codes = codes[:: len(codes) // 4096 + 1]
    m = max(len(codes), 1)
    lower, upper = halves(codes)
    return [9 * (bits_of(codes).sum() - len(codes)) // m, *(63 * (lower & upper).sum(0) // m)]


def place(scale, run):
    channels = np.zeros((len(run), 12), np.int64)
    channels[:, :3] = ((64 * scale.positions[run] + 32) >> scale.number) - 32
    channels[:, 3] = min(4 * scale.below, 63)
    channels[:, 4:8] = statistics(scale.codes_above)
    channels[:, 8:] = statistics(scale.first_stage_codes)
    return channels


def S(v):
    size = abs(v)
    pieces = [size, 12 + (size >> 2), 24 + (size >> 4), 36 + (size >> 6), 50 + (size >> 9)]
    return np.sign(v) * np.minimum(np.min(pieces, axis=0), 63)


def fit(offsets, w):
    """A Gaussian's 12 channels and its normal, from offsets [nodes, 12, 3] and weights [nodes, 12]."""
    nodes = np.arange(len(w))
    n = np.maximum(w.sum(1), 1)
    s = np.einsum("nk,nki->in", w, offsets)
    moments = n * np.einsum("nk,nki,nkj->ijn", w, offsets, offsets) - s[:, None] * s[None, :]
    A, B, C = (moments[i, i] + n * n for i in range(3))
    unit = ((A + B + C) >> 18) + 1
    a, b, c = (div(value, unit) + 1 for value in (A, B, C))
    d, e, f = (div(moments[i, j], unit) for i, j in [(0, 1), (0, 2), (1, 2)])
    M = np.array(
        [
            [np.maximum(b * c - f * f, 1), e * f - d * c, d * f - e * b],
            [e * f - d * c, np.maximum(a * c - e * e, 1), d * e - a * f],
            [d * f - e * b, d * e - a * f, np.maximum(a * b - d * d, 1)],
        ]
    )
    determinant = np.maximum(a * M[0, 0] + d * M[0, 1] + e * M[0, 2], 0)
    m = div(4 * s, n)
    r = np.argmax([M[i, i] for i in range(3)], axis=0)
    normal = [clip(div(1024 * M[r, i, nodes], M[r, r, nodes]), 1024) for i in range(3)]
    channels = []
    for i in range(3):
        mean = clip(div((M[i] * m).sum(0), M[i, i]), 2**14)
        spread = 16 * unit * np.minimum(div(determinant, M[i, i]), 2**20)
        variance = np.minimum(div(spread, n * n), 2**28) + 1
        channels += [S(mean), S(sqrt(variance)), S(div(128 * mean, variance)), normal[i] >> 5]
    return np.stack(channels, 1), np.stack(normal, 1)


def next_on_ring(ahead, rise, out, p):
    """The `ahead`, `rise` and `out` of the next node on one side, each [nodes, 1]."""
    allowed = ahead > p + (p >> 1) + 8
    best = np.argmin(np.where(allowed, ahead + 4 * abs(rise), 2**62), axis=1, keepdims=True)
    return [np.take_along_axis(value * allowed, best, 1) for value in (ahead, rise, out)]


def in_line(values, near):
    """`mean`, `spread` and `support`, each [nodes, 1]."""
    g = div(36864 * near, values**2 + 576) ** 2
    total = g.sum(1, keepdims=True)
    mean, spread = (div(2 * (g * v).sum(1, keepdims=True), total + 1) for v in (values, abs(values)))
    return mean, spread, total >> 10


def ring(scale, run, offsets, near):
    """`along` and `rise`, each [nodes, 12], and channels 120 to 139 and 172 to 175."""
    if scale.viewpoint is None:
        return np.zeros_like(near), np.zeros_like(near), np.zeros((len(run), 24), np.int64)
    X, Y, Z = np.moveaxis(offsets, 2, 0)
    x, y, z = np.hsplit(clip(((2 * scale.positions[run] + 1) << scale.below) - scale.viewpoint, 2**24), 3)
    distance = np.maximum(sqrt(x * x + y * y), 1)
    radius = np.maximum((8 * distance) >> scale.below, 1)
    cos, sin, slope = div(2**14 * x, distance), div(2**14 * y, distance), div(2**14 * z, distance)
    slope = clip(slope, 2**15)
    along = (Y * cos - X * sin) >> 12
    out = clip(((X * cos + Y * sin) >> 12) + div(along**2, 2 * radius), 2**14)
    rise = clip(4 * Z - ((slope * out) >> 14), 2**14)
    mean, _, support = in_line(rise, near)
    channels = [S(mean), support, clip(slope >> 8, 63), S(radius >> 6)]

    first = next_on_ring(-along, rise, out, 0), next_on_ring(along, rise, out, 0)
    second = next_on_ring(-along, rise, out, first[0][0]), next_on_ring(along, rise, out, first[1][0])
    for (ahead_l, rise_l, _), (ahead_r, rise_r, _) in (first, second):
        shift = (ahead_r - ahead_l) >> 1
        level = div(rise_l * ahead_r + rise_r * ahead_l, ahead_l + ahead_r + 1)
        channels += [S((-shift * sin) >> 14), S((shift * cos) >> 14), S(level), S(ahead_l + ahead_r)]

    (ahead_l, rise_l, out_l), (ahead_r, rise_r, out_r) = first
    shift, outward = (ahead_r - ahead_l) >> 1, (out_l + out_r) >> 1
    channels += [S((outward * direction) >> 14) for direction in (cos, sin, slope)]
    channels += [S(abs(out_l - out_r)), cos >> 9, sin >> 9, S(abs(shift)), S(abs(rise_l - rise_r))]
    mean, spread, support = in_line(along, near)
    channels += [S((-mean * sin) >> 14), S((mean * cos) >> 14), S(spread), support]
    return along, rise, np.hstack(channels)


def midpoints(offsets, near):
    all_sums = offsets[:, :8, None] + offsets[:, None]
    paired = (near[:, :8, None] & near[:, None] & ~np.eye(8, LIST, dtype=bool)).astype(bool)
    misses = np.where(paired, abs(all_sums).sum(3), 2**14)
    miss, partner = misses.min(2), misses.argmin(2)
    sums = np.take_along_axis(all_sums, partner[:, :, None, None], 2)[:, :, 0] * paired.any(2)[:, :, None]
    channels = [S(2 * np.dstack([sums, miss])[:, :6]).reshape(-1, 24)]
    for t in 32, 512:
        h = div(64 * t, miss**2 + t) ** 2
        total = h.sum(1, keepdims=True)
        channels += [S(div(8 * (h[:, :, None] * sums).sum(1), total + 1)), S(total >> 7)]
    return np.hstack(channels)


def nearest(scale, run):
    lists = scale.lists[run]
    codes = scale.codes_of(lists)
    lower, upper = halves(codes)
    offsets = 4 * wrap(scale.positions[lists] - scale.positions[run, None], 16) + upper - lower
    near = ((lists >= 0) & (abs(offsets) < 2048).all(2)).astype(np.int64)
    offsets *= near[:, :, None]
    square = (offsets**2).sum(2) + 16
    weight = near * np.minimum(1 + div(15 * square[:, :1], square), 16)
    state = np.where(near, 16 * np.minimum(bits_of(codes).sum(2), 2), -16)

    first_fit, _ = fit(offsets, weight)
    second_fit, normal = fit(offsets, near)
    along, rise, ring_channels = ring(scale, run, offsets, near)
    height = (offsets * normal[:, None]).sum(2) >> 8
    places = np.dstack([S(4 * offsets), S(abs(offsets).sum(2)), S(height), S(rise), S(along), state])
    on_ring, in_column = np.hsplit(ring_channels, [20])
    return np.hstack(
        [places.reshape(-1, 8 * LIST), first_fit, second_fit, on_ring, midpoints(offsets, near), in_column]
    )


GROUPS = {group.__name__: group for group in (ones, siblings, occupancy, children, place, nearest)}
