"""A slow, plain decoder of docs/format-values.md. Names follow the page."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import msgspec
import numpy as np
from reference.coder import RangeDecoder
from reference.geometry import conv
from reference.neighbours import morton

VOXELS, RASTER, NEAREST, CHAIN = range(4)
PLACES = 12


class Group(NamedTuple):
    members: int
    search: int
    chained: bool
    cells: list  # of each row
    guides: list  # up to two lists


def shots(lines, ticks, pitch):
    cells, last = [None] * len(lines), (None, None, 0, 0)
    for line, tick, row in sorted(zip(lines, ticks, itertools.count())):
        echo, place = 0, (256 * tick + pitch // 2) // pitch
        if line == last[0]:
            echo, place = (last[2] + 1, last[3]) if tick == last[1] else (0, max(place, last[3] + 1))
        cells[row], last = (min(echo, 7), line, place % 2**21), (line, tick, echo, place)
    return cells


def front(cell):
    return 4 * cell[0] + 2 * cell[1] + cell[2]


def steps(search):
    def square(step):
        return sum(d * d for d in step)

    earlier = (step for step in itertools.product(range(-4, 5), repeat=3) if front(step) < 0)
    earlier = sorted(earlier, key=lambda step: (square(step), -front(step), step))
    if search == VOXELS:
        return [step for step in earlier if square(step) <= 6]
    flat = [step for step in earlier if step[0] == 0 and square(step) <= 20]
    return [(-1, 0, 0), *flat, (-1, 0, -1), (-1, 0, 1), (-1, -1, 0), (-1, 1, 0)]


def key(x, y, z):
    return (x * (2**30 + 98939) + y * (2**17 + 74691) + z) % 2**42


def on_lattice(cells, by_round, own_steps):
    references, slots, last = {}, {}, []
    for rows in by_round:
        for row in rows:
            wanted = [(key(*cells[row]) + key(*step)) % 2**42 for step in own_steps]
            held = [slots.get(own % 2**17) for own in wanted]
            found = [
                r for r, own in zip(held, wanted, strict=True) if r is not None and key(*cells[r]) == own
            ]
            references[row] = found[:PLACES] or last
        slots.update((key(*cells[row]) % 2**17, row) for row in rows)
        last = rows[-1:]
    return references


def scattered(cells, by_rank, times, rounds):
    by_time, ranks = sorted(range(len(cells)), key=times.__getitem__), np.argsort(by_rank)
    references, nearest = {}, []
    for time, row in enumerate(by_time):
        previous, start = by_time[max(time - 1, 0)], max(ranks[row] - 16, 0)
        candidates = [*by_rank[start : start + 32], previous]
        for other in (nearest + [previous] * PLACES)[:PLACES]:
            candidates += [other, by_time[min(times[other] + 1, len(cells) - 1)]]
        distances = {
            other: sum(min(abs(a - b), 3300) ** 2 for a, b in zip(cells[row], cells[other], strict=True))
            for other in candidates
            if rounds[other] < rounds[row]
        }
        nearest = sorted(distances, key=distances.__getitem__)[:PLACES]
        references[row] = (nearest + [None] * PLACES)[:PLACES]
        if rounds[previous] < rounds[row]:
            references[row][-1] = previous
    return references


def schedule(group):
    """The rows of each round, and each row's twelve places."""
    cells, count = group.cells, len(group.cells)
    period, times = max(-(-count // 60), 256), list(range(count))
    if group.search in (VOXELS, RASTER):
        times = (np.array(list(map(front, cells))) - min(map(front, cells))).tolist()
    elif group.search == NEAREST:
        by_rank = sorted(range(count), key=lambda row: morton(cells[row]))
        ranks = np.argsort(by_rank)
        times = ranks.tolist() if np.sum(abs(np.diff(ranks)) > period) > count / 2 else times
    rounds, members = [time % period for time in times], defaultdict(list)
    for row, own in enumerate(rounds):
        members[own].append(row)
    by_round = [members[own] for own in sorted(members)]
    if group.search == NEAREST:
        references = scattered(cells, by_rank, times, rounds)
    elif group.search == CHAIN:
        references = {row: [row - k - 1 for k in range(PLACES) if rounds[row] > k] for row in range(count)}
    else:
        references = on_lattice(cells, by_round, steps(group.search))
    return by_round, [(references[row] + [None] * PLACES)[:PLACES] for row in range(count)]


def clamp(value, low, high):
    return min(max(value, low), high)


def squash(d, s):
    v = min(abs(d), 2**23) + 2**s
    t = v.bit_length() - 1
    size = min((6 * (256 * t + ((256 * v) >> t) - 256 - 256 * s) + 128) >> 8, 63)
    return size if d >= 0 else -size


class Row:
    """A row with its places. `own` is its record, which is filled in column by column."""

    def __init__(self, group, shifts, bits, own, others):
        self.group, self.shifts, self.bits, self.own = group, shifts, bits, own
        self.empty = [other is None for other in others]
        self.places = [other or others[0] or [0] * 8 for other in others]
        self.errors = []

    def level(self, field, value):
        return clamp((64 * value) >> self.bits[field], -64, 63)

    def view(self, field, origin):
        d, s = [place[field] - origin for place in self.places], self.shifts[field]
        sums = squash(sum(d[:4]), s + 1), squash(sum(map(abs, d[:4])), s + 1), squash(sum(map(abs, d)), s + 2)
        return [*(squash(own, s) for own in d), self.level(field, origin), *sums]

    def known_view(self, field):
        view = self.view(field, self.own[field])
        return view + [abs(channel) for channel in view[:8]]

    def offsets(self):
        if self.group.search == CHAIN:
            for field in 5, 6, 7:
                moves = np.diff([place[field] for place in self.places])
                yield from (squash(int(d), self.shifts[field]) for d in (*moves, *2 * np.diff(moves[:6])))
            return
        for place, empty in zip(self.places, self.empty, strict=True):
            gaps, s = [4 * (place[axis] - self.own[axis]) for axis in range(3)], self.shifts[0]
            yield from (
                (0, 0, 0, 16)
                if empty
                else (*(squash(d, s) for d in gaps), squash(sum(map(abs, gaps)), s) - 16)
            )

    def references(self):
        return [channel for field in (5, 6, 7) for channel in self.view(field, self.places[0][field])]

    def guides(self):
        return self.known_view(3) + self.known_view(4)

    def first(self):
        return self.known_view(5)

    def second(self):
        return self.known_view(6)

    def setting(self):
        group, (_, y, z) = self.group, self.own[:3]
        return [
            *(16 * (group.search == search) for search in range(4)),
            *(16 * group.chained, 8 * group.members, 4 * self.shifts[5], 2 * sum(self.empty)),
            *(self.level(axis, self.own[axis]) for axis in range(3)),
            *(16 * (z & 1), *(16 * (y >> bit & 1) for bit in range(4))),
        ]

    def decode(self, column, logits, bounds, decoder):
        field, s = 5 + column, self.shifts[5 + column]
        base = self.places[0][field]

        def scaled(v, r):
            return clamp(v >> max(r - s, 0) << max(s - r, 0), -(2**17), 2**17)

        fields = [place[field] for place in self.places]
        origins = fields if self.group.search == CHAIN else [base] * PLACES
        terms = [scaled(4 * (fields[k] - origins[k - 1]), s) for k in range(1, PLACES)]
        terms.append(scaled(4 * (self.own[3] - self.places[0][3]), self.shifts[3]))
        terms += [scaled(self.errors[c], self.shifts[5 + c]) if c < column else 0 for c in range(2)]
        mixture = Mixture(logits, terms, s, self.group.chained)
        zero = base + self.group.chained * sum(self.own[5:field])  # the value whose number is 0
        number = mixture.number(bounds[0] - zero, bounds[1] + 1 - zero, decoder)
        self.own[field] = base + number
        self.errors.append((16 * number - mixture.centre + 2) >> 2)


def half(f):
    return 65536 - ((f * (43691 - ((10923 * f) >> 12))) >> 12)


class Mixture:
    def __init__(self, logits, terms, s, chained):
        self.curves = []
        for w, g, *h in (logits[at : at + 16] for at in range(0, len(logits), 16)):
            if not chained:
                h = [(clamp(abs(a) - 32, 0, 256) + max(abs(a) - 384, 0)) * (1 if a > 0 else -1) for a in h]
            mean = clamp((sum(a * b for a, b in zip(h, terms, strict=True)) + 32) >> 6, -(2**21), 2**21)
            light, scale = 64 * (max(logits[::16]) - w), 64 * clamp(g + 64 * (s + 5), 0, 1344)
            weight = max(half(light % 4096) >> (4 + (light >> 12)), 1)
            self.curves.append((mean, weight, half(scale % 4096) >> 3, scale >> 12))
        means, weights, _, octaves = np.array(self.curves).T
        self.W = int(weights.sum())
        shares = (512 * weights + self.W // 2) // self.W
        self.centre, self.step = int(shares @ means + 256) >> 9, 1 << max((int(shares @ octaves) >> 9) - 6, 0)

    def M(self, x):
        mass = 0
        for mean, weight, slope, octave in self.curves:
            gap, early = 16 * x - 8 - mean, max(octave - 12, 0)
            far = min((min(abs(gap) >> early, 2**18 - 1) * slope) >> (octave - early), 98304)
            power = far + (max(16384 - far, 0) ** 2 >> 16)
            beyond = (half(power % 4096) * weight) >> (6 + (power >> 12))
            mass += beyond if gap < 0 else 1024 * weight - beyond
        return mass

    def number(self, low, end, decoder):
        before, through, step = 0, 1024 * self.W, self.step
        while end - low > 1:
            step = min(step, -((low - end) // 16))
            first = max(min(((self.centre + 16) >> 4) - 8 * step, end - 16 * step), low)
            cuts = [first + j * step for j in range(1, 16) if first + j * step < end]
            starts, m = [low, *cuts, end], [before, *map(self.M, cuts), through]
            unit = decoder.range // (through - before + len(cuts) + 1)
            j = max(j for j in range(len(cuts) + 1) if unit * (m[j] - before + j) <= decoder.offset)
            decoder.offset -= unit * (m[j] - before + j)
            decoder.range = unit * (m[j + 1] - m[j] + 1)
            while decoder.range < 2**32:
                decoder.range, decoder.offset = decoder.range << 24, (decoder.offset << 24) + decoder.read(3)
            low, end, before, through, step = starts[j], starts[j + 1], m[j], m[j + 1], 8 * step
        return low


def run_program(model, rows, bounds, decoder):
    values, column = [], 0
    for kind, op in model.ops:
        sources = [values[source] for source in op.get("sources", [])]
        if kind == "Input":
            values.append(np.array([list(getattr(row, op["name"])()) for row in rows]))
        elif kind == "Conv":
            values.append(np.clip(conv(np.hstack(sources), op, model.tensors, None), *op["bounds"]))
        elif kind == "Mul":
            values.append(np.clip((sources[0] * sources[1] + 8) >> 4, *op["bounds"]))
        else:
            for row, logits in zip(rows, sources[0].tolist(), strict=True):
                row.decode(column, logits, bounds[column], decoder)
            values.append(None)
            if (column := column + 1) == len(bounds):
                return


def decode(payload, model, group):
    """Each member's values. Any enhancement is already in `model`."""
    shifts, bounds = msgspec.msgpack.decode(payload[1 : 1 + payload[0]])
    decoder, shifts = RangeDecoder(payload[1 + payload[0] :]), shifts[:1] * 2 + shifts
    guides = (group.guides + [[0] * len(group.cells)] * 2)[:2]
    records = [[*cell, a, b, 0, 0, 0] for cell, a, b in zip(group.cells, *guides, strict=True)]
    tops = ([high for _, high in bounds] + [0, 0])[:3]
    tops = np.max(records, axis=0).tolist()[:5] + ([max(tops)] * 3 if group.chained else tops)
    bits, (by_round, references) = [top.bit_length() for top in tops], schedule(group)
    for members in by_round:
        for start in range(0, len(members), 64):
            rows = [
                Row(
                    group,
                    shifts,
                    bits,
                    records[row],
                    [r if r is None else records[r] for r in references[row]],
                )
                for row in members[start : start + 64]
            ]
            run_program(model, rows, bounds, decoder)
    columns = np.array(records).T[5 : 5 + group.members]
    return np.cumsum(columns, axis=0) if group.chained else columns
