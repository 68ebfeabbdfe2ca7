"""A slow, plain decoder of docs/format-packing.md. It shares no code with the package and checks little."""

import io
import struct
from itertools import permutations
from typing import NamedTuple

import numpy as np
import zstandard
from pcodec import standalone
from reference import quick
from reference.columns import Known, wrap, zeros
from reference.groups import Groups
from reference.neighbours import adjacent, alike, chain, morton, nearest
from reference.predictor import distances, model
from reference.sensors import Sensor

TYPES = [np.dtype(code) for code in ("f4", "f8", "f2", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?")]


class Frame(NamedTuple):
    positions: np.ndarray
    attributes: dict
    scale: tuple
    offset: tuple
    format: str
    layout: bytes
    pinned: bool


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


def decode(header, tiles, fit=b""):
    """`header` and `fit` are the preamble's first parts. A tile is its cells, or None, and its four parts.

    Any payloads of values follow those.
    """
    source = Fields(header)
    (flags,) = source.read(1)
    transform = [source.real() for _ in range(6)] if flags & 32 else [1.0] * 3 + [0.0] * 3
    names, attributes = Fields(source.squeezed() if flags & 128 else b""), []
    while names.remain():
        attributes.append((TYPES[names.count()], names.text()))
    fields = [(TYPES[flags & 15], "")] * 3 + attributes
    coded = [column_types(dtype, name) for dtype, name in fields]
    types = [dtype for group in coded for dtype in group]

    places, pieces = [], [[np.empty(0, dtype) for dtype in types]]
    for cells, parts, *payloads in tiles:
        header, positions, order, others = map(Fields, parts)
        rows, jumps = Fields(order.blob()).sparse() if flags & 16 else ([], [])
        if fit:
            sensor, rest = Sensor(Fields(fit), types[0]), Fields(positions.blob())
            sort = positions.count()
            groups = Groups(payloads, sensor.instrument.raster)
            measured = tile([np.dtype("i4")] * 3 + types[3:], None, header, positions, order, others, groups)
            listed = sensor.positions(rest, measured[:3], remainder) + measured[3:]
            pieces.append(sensor.in_order(listed, sort))
        else:
            pieces.append(tile(types, cells, header, positions, order, others, Groups(payloads)))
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


def tile(types, cells, header, positions, order, attributes, groups):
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
            values[number] = column(
                source, number, [*types, np.dtype("u1")][number], count, values, known, groups
            )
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


def column(source, number, dtype, count, values, known, groups=None):
    method = source.count()
    if method == 0:
        return np.repeat(source.array(1, dtype), count)
    if method == 1:
        return source.array(count, dtype)
    if method == 2:
        return np.frombuffer(source.squeezed(), dtype)
    if method == 15:
        known[number] = groups.column(source, number, count, values, known)
        return remainder(source, known[number].index[:-1], dtype)
    argument, memory, *others = (source.count() for _ in range(6))
    key, *guides = (known[other - 1] if other else zeros(count) for other in others)
    axes = [values[axis] for axis in range(3) if axis in values]
    if method == 6:
        references = adjacent(*(known[axis].index[:-1] for axis in range(3)))
        known[number] = quick.adjacent(source, argument, references, guides)
    elif method in quick.METHODS:
        known[number] = quick.METHODS[method](source, count, argument, key, guides)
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
    if flags & 128:
        width = 4 if flags & 2 else dtype.itemsize
        values = np.array([quick.mirrored(wrap(i, 8 * width), width) for i in index], f"i{width}").view(
            f"f{width}"
        )
    elif dtype.kind == "f":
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
