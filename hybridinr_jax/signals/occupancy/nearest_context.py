"""The `nearest` group: context for nodes whose neighbours are far away, 16 nodes at a time.

Lengths are in sixteenths of a node's side, from the node's centre. Everything is integer arithmetic.

    words  0-23   two for each nearest node: its offset; its height above the plane and the ring
    words 24-29   two Gaussians fitted to them, one even and one that favours the closest
    words 30-34   the scanner's ring through the node, where the tile has a viewpoint
    words 35-42   the midpoints of nodes on opposite sides: six of them, and two means
    word  43      the scanner's column through the node, where the tile has a viewpoint
"""

from typing import Any

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.kernels.vector import (
    AHEAD,
    LANES,
    load,
    maximum,
    minimum,
    narrow,
    prefetch,
    quotient,
    root,
    store,
    where,
    wide,
)
from hybridinr_jax.signals.occupancy.nearest import CODE_SHIFT, COUNT

Lanes = Any  # a vector.Vector: one integer for each of 16 nodes

_REACH = 512  # nodes; farther ones are ignored, which bounds every product
_FITS, _RING, _PAIRS, _COLUMN = 2 * COUNT, 2 * COUNT + 6, 2 * COUNT + 11, 2 * COUNT + 19
_PAIRED, _SHOWN = 8, 6  # of the nearest nodes
_UNPAIRED = 1 << 14
# Rows of the scratch table, each [COUNT, LANES]. _SUM has three.
_X, _Y, _Z, _NEAR, _WEIGHT, _STATE, _RISE, _ALONG, _OUT, _PARTNER_XY, _PARTNER_Z, _MISS, _SUM = range(13)


@inlined
def _get(table: np.ndarray, row: int, k: int) -> Lanes:
    return load(table, (row * COUNT + k) * LANES)


@inlined
def _set(table: np.ndarray, row: int, k: int, value: Lanes) -> None:
    store(table, (row * COUNT + k) * LANES, value)


@inlined
def _clip(value: Lanes, limit: int) -> Lanes:
    return minimum(maximum(value, -limit), limit)


@inlined
def _squash(value: Lanes) -> Lanes:
    """Linear up to one node's side, then roughly logarithmic, within ±63."""
    size = abs(value)
    near = minimum(minimum(size, 12 + (size >> 2)), 24 + (size >> 4))
    size = minimum(minimum(near, 36 + (size >> 6)), minimum(50 + (size >> 9), 63))
    return where(value < 0, -size, size)


@inlined
def _word(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Lanes:
    return a & 255 | (b & 255) << 8 | (c & 255) << 16 | d << 24


@inlined
def _squashed(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Lanes:
    return _word(_squash(a), _squash(b), _squash(c), _squash(d))


@inlined
def _offset(other: Lanes, own: Lanes, code: Lanes, upper: int) -> Lanes:
    """In quarters of a side: to the other node's centre, or to its children if they fill only one half."""
    return (other - own << 16 >> 14) + (code & upper != 0) - (code & ~upper != 0)


@inlined
def _locate(table: np.ndarray, seen: np.ndarray, x: Lanes, y: Lanes, z: Lanes, coded: int) -> None:
    closest = x * 0
    for k in range(COUNT):
        low, high = narrow(load(seen, k * LANES)), narrow(load(seen, k * LANES) >> 32)
        parity = (low & 1) << 2 | low >> 15 & 2 | high & 1
        code = where(coded >> parity & 1, high >> CODE_SHIFT - 32 & 255, 0)
        dx, dy, dz = (
            _offset(low, x, code, 0xF0),
            _offset(low >> 16, y, code, 0xCC),
            _offset(high, z, code, 0xAA),
        )
        near = high >> 24 & (maximum(maximum(abs(dx), abs(dy)), abs(dz)) < 4 * _REACH)
        dx, dy, dz = where(near, dx, 0), where(near, dy, 0), where(near, dz, 0)
        square = dx * dx + dy * dy + dz * dz + 16
        if k == 0:
            closest = square
        _set(table, _X, k, dx)
        _set(table, _Y, k, dy)
        _set(table, _Z, k, dz)
        _set(table, _NEAR, k, near)
        _set(table, _WEIGHT, k, where(near, minimum(1 + quotient(15 * closest, square), 16), 0))
        _set(table, _STATE, k, where(near, 16 * ((code != 0) + (code & code - 1 != 0)), -16))


@inlined
def _along_axis(pull: Lanes, cofactor: Lanes, determinant: Lanes, unit: Lanes, weight: Lanes) -> Lanes:
    """The Gaussian along one axis through the node: its mean, its spread, and the odds of the upper half."""
    mean = narrow(_clip(quotient(pull, cofactor), 1 << 14))
    variance = quotient(minimum(quotient(determinant, cofactor), 1 << 20) * unit * 16, weight * weight)
    variance = narrow(minimum(variance, 1 << 28)) + 1
    return _squashed(mean, root(variance), quotient(128 * mean, variance), mean * 0)


@inlined
def _fit(table: np.ndarray, weights: int, out: np.ndarray, at: int) -> tuple[Lanes, Lanes, Lanes]:
    """Write a word for each axis. Return the plane's normal, whose largest component is 1024."""
    w = x = y = z = xx = yy = zz = xy = xz = yz = _get(table, _X, 0) * 0
    for k in range(COUNT):
        weight, dx, dy, dz = (
            _get(table, weights, k),
            _get(table, _X, k),
            _get(table, _Y, k),
            _get(table, _Z, k),
        )
        wx, wy, wz = weight * dx, weight * dy, weight * dz
        w, x, y, z = w + weight, x + wx, y + wy, z + wz
        xx, yy, zz, xy, xz, yz = (
            xx + wx * dx,
            yy + wy * dy,
            zz + wz * dz,
            xy + wx * dy,
            xz + wx * dz,
            yz + wy * dz,
        )
    n, sx, sy, sz = wide(maximum(w, 1)), wide(x), wide(y), wide(z)
    # The covariance times n², with a floor for the rounding of the offsets, scaled to 18 bits.
    a, b, c = n * (wide(xx) + n) - sx * sx, n * (wide(yy) + n) - sy * sy, n * (wide(zz) + n) - sz * sz
    unit = (a + b + c >> 18) + 1
    a, b, c = quotient(a, unit) + 1, quotient(b, unit) + 1, quotient(c, unit) + 1
    d = quotient(n * wide(xy) - sx * sy, unit)
    e = quotient(n * wide(xz) - sx * sz, unit)
    f = quotient(n * wide(yz) - sy * sz, unit)
    aa, bb, cc = maximum(b * c - f * f, 1), maximum(a * c - e * e, 1), maximum(a * b - d * d, 1)
    ab, ac, bc = e * f - d * c, d * f - e * b, d * e - a * f
    determinant = maximum(a * aa + d * ab + e * ac, 0)
    largest = maximum(maximum(aa, bb), cc)
    is_x, is_y = aa == largest, bb == largest
    nx = narrow(_clip(quotient(1024 * where(is_x, aa, where(is_y, ab, ac)), largest), 1024))
    ny = narrow(_clip(quotient(1024 * where(is_x, ab, where(is_y, bb, bc)), largest), 1024))
    nz = narrow(_clip(quotient(1024 * where(is_x, ac, where(is_y, bc, cc)), largest), 1024))
    mx, my, mz, size = quotient(4 * sx, n), quotient(4 * sy, n), quotient(4 * sz, n), out.shape[1]
    store(out, at, _along_axis(aa * mx + ab * my + ac * mz, aa, determinant, unit, n) | nx >> 5 << 24)
    store(out, at + size, _along_axis(ab * mx + bb * my + bc * mz, bb, determinant, unit, n) | ny >> 5 << 24)
    store(
        out, at + 2 * size, _along_axis(ac * mx + bc * my + cc * mz, cc, determinant, unit, n) | nz >> 5 << 24
    )
    return nx, ny, nz


@inlined
def _next_on_ring(table: np.ndarray, side: int, beyond: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The node that best continues the ring on one side: how far along, above and out it is; or zeros."""
    along = rise = out = beyond * 0
    best = along + (1 << 20)
    for k in range(COUNT):
        ahead = side * _get(table, _ALONG, k)
        cost = where(ahead > beyond, ahead + 4 * abs(_get(table, _RISE, k)), 1 << 20)
        better, best = cost < best, minimum(cost, best)
        along = where(better, ahead, along)
        rise, out = where(better, _get(table, _RISE, k), rise), where(better, _get(table, _OUT, k), out)
    return along, rise, out


@inlined
def _in_line(table: np.ndarray, row: int) -> tuple[Lanes, Lanes, Lanes]:
    """Of the nodes that are about level with this one in a row: twice their mean, their spread and weight."""
    weights = sums = sizes = _get(table, row, 0) * 0
    for k in range(COUNT):
        value = _get(table, row, k)
        weight = quotient(_get(table, _NEAR, k) * (576 << 6), value * value + 576)
        weight *= weight
        weights, sums, sizes = weights + weight, sums + weight * value, sizes + weight * abs(value)
    return quotient(2 * sums, weights + 1), quotient(2 * sizes, weights + 1), weights >> 10


@inlined
def _ring(table: np.ndarray, x: Lanes, y: Lanes, z: Lanes, below: int, out: np.ndarray, start: int) -> None:
    """A spinning scanner's points share elevations and step evenly in azimuth; only their range is noisy.

    So measure the nearest nodes along the ring, out from the axis, and above the cone through the node.
    (x, y, z) leads from the viewpoint to the node, in cells.
    """
    distance = maximum(root(wide(x) * wide(x) + wide(y) * wide(y)), 1)
    cos, sin = narrow(quotient(wide(x) << 14, distance)), narrow(quotient(wide(y) << 14, distance))
    slope = narrow(_clip(quotient(wide(z) << 14, distance), 1 << 15))
    radius = maximum(narrow(distance << 3 >> below), 1)
    for k in range(COUNT):
        dx, dy = _get(table, _X, k), _get(table, _Y, k)
        along = dy * cos - dx * sin >> 12
        outward = _clip((dx * cos + dy * sin >> 12) + quotient(along * along, 2 * radius), 1 << 14)
        rise = _clip(4 * _get(table, _Z, k) - (slope * outward >> 14), 1 << 14)
        _set(table, _ALONG, k, along)
        _set(table, _OUT, k, outward)
        _set(table, _RISE, k, rise)
    size, left, right = out.shape[1], radius * 0, radius * 0
    at = _RING * size + start
    rise, _, weight = _in_line(table, _RISE)
    store(out, at, _word(_squash(rise), weight, _clip(slope >> 8, 63), _squash(radius >> 6)))
    shift, spread, weight = _in_line(table, _ALONG)
    column = _word(_squash(-shift * sin >> 14), _squash(shift * cos >> 14), _squash(spread), weight)
    store(out, _COLUMN * size + start, column)
    for step in range(2):  # the closest pair on the ring, then the pair beyond it
        left, left_rise, left_out = _next_on_ring(table, -1, left + (left >> 1) + 8)
        right, right_rise, right_out = _next_on_ring(table, 1, right + (right >> 1) + 8)
        shift, outward = right - left >> 1, left_out + right_out >> 1
        rise = quotient(left_rise * right + right_rise * left, left + right + 1)
        store(
            out, at + (1 + step) * size, _squashed(-shift * sin >> 14, shift * cos >> 14, rise, left + right)
        )
        if step == 0:
            ray = _squashed(
                outward * cos >> 14, outward * sin >> 14, outward * slope >> 14, abs(left_out - right_out)
            )
            store(out, at + 3 * size, ray)
            store(
                out,
                at + 4 * size,
                _word(cos >> 9, sin >> 9, _squash(abs(shift)), _squash(abs(left_rise - right_rise))),
            )


@inlined
def _opposite(table: np.ndarray, k: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The least sum of node k's offset and another's, and its length; or zeros and _UNPAIRED."""
    own_x, own_y, own_z = _get(table, _X, k), _get(table, _Y, k), _get(table, _Z, k)
    xy = z = own_x * 0
    best = z + _UNPAIRED
    for j in range(COUNT):
        if j != k:
            sz = own_z + _get(table, _PARTNER_Z, j)
            miss = abs(own_x + _get(table, _X, j)) + abs(own_y + _get(table, _Y, j)) + abs(sz)
            better, best = miss < best, minimum(miss, best)
            xy, z = where(better, _get(table, _PARTNER_XY, j), xy), where(better, sz, z)
    paired = _get(table, _NEAR, k) & (best < _UNPAIRED)
    x, y = own_x + ((xy << 16) >> 16), own_y + (xy >> 16)
    return where(paired, x, 0), where(paired, y, 0), where(paired, z, 0), where(paired, best, _UNPAIRED)


@inlined
def _midpoints(table: np.ndarray, out: np.ndarray, at: int) -> None:
    """Scanners sample at even steps, so a point tends to lie midway between two of its nearest."""
    size = out.shape[1]
    for k in range(COUNT):  # A node that is not near is put out of every pair's reach.
        _set(table, _PARTNER_XY, k, (_get(table, _X, k) & 0xFFFF) | (_get(table, _Y, k) << 16))
        _set(table, _PARTNER_Z, k, where(_get(table, _NEAR, k), _get(table, _Z, k), 2 * _UNPAIRED))
    for k in range(_PAIRED):
        x, y, z, miss = _opposite(table, k)
        _set(table, _SUM, k, x)
        _set(table, _SUM + 1, k, y)
        _set(table, _SUM + 2, k, z)
        _set(table, _MISS, k, miss)
        if k < _SHOWN:
            store(out, at + k * size, _squashed(2 * x, 2 * y, 2 * z, 2 * miss))
    for mean in range(2):  # of the pairs that miss by about one node, then by about four
        tolerance = 32 << 4 * mean
        weights = x = y = z = _get(table, _MISS, 0) * 0
        for k in range(_PAIRED):
            miss = _get(table, _MISS, k)
            weight = quotient(64 * tolerance, miss * miss + tolerance)
            weight *= weight
            weights, x = weights + weight, x + weight * _get(table, _SUM, k)
            y, z = y + weight * _get(table, _SUM + 1, k), z + weight * _get(table, _SUM + 2, k)
        x, y, z = quotient(8 * x, weights + 1), quotient(8 * y, weights + 1), quotient(8 * z, weights + 1)
        store(out, at + (_SHOWN + mean) * size, _squashed(x, y, z, weights >> 7))


@compiled
def fill(
    out: np.ndarray,
    nodes: np.ndarray,
    cells: np.ndarray,
    lists: np.ndarray,
    records: np.ndarray,
    coded: int,
    viewpoint: np.ndarray,
    below: int,
) -> None:
    """`coded` has a bit for each parity of the earlier stages. `viewpoint` is a cell, or empty."""
    table = np.zeros((_SUM + 3, COUNT, LANES), np.int32)
    seen = np.zeros((COUNT, LANES), np.int64)
    own = np.zeros((6, LANES), np.int32)
    size = out.shape[1]
    for start in range(0, len(nodes), LANES):
        for i in range(min(LANES, len(nodes) - start)):
            node = nodes[np.uint64(start + i)]
            soon = np.int64(nodes[np.uint64(min(start + i + AHEAD, len(nodes) - 1))])
            prefetch(lists, COUNT * soon)
            prefetch(lists, COUNT * soon + COUNT - 1)
            prefetch(cells, 3 * soon)
            prefetch(records, soon)
            for k in range(COUNT):
                seen[k, i] = records[lists[node, k]]
            for axis in range(3):
                own[axis, i] = cells[node, axis]
            for axis in range(len(viewpoint)):
                centre = 2 * np.int64(cells[node, axis]) + 1 << below
                own[3 + axis, i] = min(max(centre - viewpoint[axis], -(1 << 24)), 1 << 24)
        _locate(table, seen, load(own, 0), load(own, LANES), load(own, 2 * LANES), coded)
        nx = ny = nz = load(own, 0)
        for fit in range(2):
            nx, ny, nz = _fit(table, _NEAR if fit else _WEIGHT, out, (_FITS + 3 * fit) * size + start)
        _midpoints(table, out, _PAIRS * size + start)
        if len(viewpoint):
            x, y, z = load(own, 3 * LANES), load(own, 4 * LANES), load(own, 5 * LANES)
            _ring(table, x, y, z, below, out, start)
        for k in range(COUNT):
            dx, dy, dz = _get(table, _X, k), _get(table, _Y, k), _get(table, _Z, k)
            store(out, 2 * k * size + start, _squashed(4 * dx, 4 * dy, 4 * dz, abs(dx) + abs(dy) + abs(dz)))
            height = _squash(nx * dx + ny * dy + nz * dz >> 8)
            rise, along = _squash(_get(table, _RISE, k)), _squash(_get(table, _ALONG, k))
            store(out, (2 * k + 1) * size + start, _word(height, rise, along, _get(table, _STATE, k)))
