"""A slow, plain decoder of geometry payloads, written from the format page alone.

It shares no code with the codec, so where the two agree the page is complete. Names follow the page.
Every array is int64, and has a row for each node. The page's `a ÷ b` is `div(a, b)`.
"""

import hashlib
import itertools
import json
import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import msgspec
import numpy as np
import zstandard

WEIGHTS = Path(__file__).parents[2] / "hybridinr_jax" / "weights"
PARITY_ORDER = (0, 3, 5, 6, 1, 2, 4, 7)
CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))  # child j's (x, y, z)
MAX_LOGIT = 767
LIST = 12


def div(a, b):
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b))


def clip(a, limit):
    return np.clip(a, -limit, limit)


def sqrt(a):
    return np.vectorize(math.isqrt, otypes=[np.int64])(a)


def wrap(a, bits):
    half = 1 << (bits - 1)
    return (a + half) % (2 * half) - half


def bits_of(codes):
    """[...] bytes as [..., 8] bits, from bit 0 up."""
    return (codes[..., None] >> np.arange(8)) & 1


def halves(codes):
    """Whether each byte has a child in the lower half of x, y and z, and in the upper: [..., 3] twice."""
    return np.sign(bits_of(codes) @ (1 - CORNERS)), np.sign(bits_of(codes) @ CORNERS)


# The range coder


def chances():
    """P(t), by logit."""
    ratio = sum(itertools.accumulate(range(1, 12), lambda u, k: u // (64 * k), initial=2**62))
    table, odds = {}, 2**62
    for k in range(MAX_LOGIT + 1):
        table[-k] = max(1, (2**79 // (2**62 + odds) + 1) >> 1)
        table[k] = 65536 - table[-k]
        odds = (odds * ratio) >> 62
    return table


P = chances()


class RangeDecoder:
    def __init__(self, data):
        self.bytes = itertools.chain(data, itertools.repeat(0))
        self.range = 2**56
        self.offset = self.read(7)

    def read(self, count):
        return int.from_bytes(itertools.islice(self.bytes, count), "big")

    def bit(self, logit):
        split = (self.range >> 16) * P[logit]
        bit = self.offset < split
        if bit:
            self.range = split
        else:
            self.offset -= split
            self.range -= split
        if self.range < 2**32:
            self.range <<= 24
            self.offset = (self.offset << 24) + self.read(3)
        return bit

    def bits(self, logits):
        return np.array([self.bit(logit) for logit in logits.tolist()], np.int64)


# The model file and the enhancement


@dataclass(frozen=True)
class Model:
    hash: bytes
    schedule: str
    ops: list
    tensors: dict[str, np.ndarray]  # in the order of their names


def read_model(file: bytes) -> Model:
    content = zstandard.decompress(file)
    line, weights = content.split(b"\n", 1)
    header = json.loads(line)
    assert header["context_version"] == 1
    low, high = np.frombuffer(weights, np.uint8).astype(np.int64).reshape(2, -1)
    values = wrap(low + 256 * high, 16) - 128
    tensors = {}
    for name, shape in sorted(header["shapes"].items()):
        tensor, values = np.split(values, [math.prod(shape)])
        tensors[name] = tensor.reshape(shape)
    assert len(values) == 0
    digest = hashlib.sha256(content).digest()
    return Model(digest[:8], header["architecture"]["schedule"], header["ops"], tensors)


@cache
def shipped_models() -> dict[bytes, Model]:
    """By hash."""
    models = [read_model(path.read_bytes()) for path in WEIGHTS.glob("*.hpm")]
    return {model.hash: model for model in models}


def enhanced(model: Model, enhancement: bytes) -> Model:
    if not enhancement:
        return model
    names = [name for name in model.tensors if name.startswith("dar/")] or list(model.tensors)
    decoder = RangeDecoder(enhancement[5 * len(names) :])
    tensors = dict(model.tensors)
    for i, name in enumerate(names):
        step, *c = enhancement[5 * i : 5 * i + 5]
        if step == 0:
            continue
        base = tensors[name]
        q = np.zeros(base.shape, np.int64)
        for k in range(255):
            logit = clip(8 * wrap(c[min(k, 3)], 8), MAX_LOGIT)
            q[q == k] += decoder.bits(np.full(np.sum(q == k), logit))
        q[q != 0] *= 1 - 2 * decoder.bits(np.full(np.sum(q != 0), 0))
        tensors[name] = clip(base + ((32 * step * q + 128) >> 8), 127 if base.ndim == 2 else 2047)
    return replace(model, tensors=tensors)


# The octree


class Scale:
    """The nodes of one scale, in Morton order. `codes` holds their bytes, and 0 for those not yet coded."""

    def __init__(self, above, depth, viewpoint):
        self.above, self.viewpoint = above, viewpoint
        if above is None:
            self.number, self.codes_above = 0, np.array([1])
            self.parents, self.positions = np.array([0]), np.array([[0, 0, 0]])
        else:
            self.number, self.codes_above = above.number + 1, above.codes
            self.parents, self.positions = above.children()
        self.below = depth - 1 - self.number
        self.parities = (self.positions & 1) @ [4, 2, 1]
        self.codes = np.zeros(len(self.positions), np.int64)
        self.first_stage_codes = np.zeros(0, np.int64)

    def children(self):
        """The parent and the position of each node of the next scale."""
        parents, j = np.nonzero(bits_of(self.codes))
        return parents, 2 * self.positions[parents] + CORNERS[j]

    def within(self, reach):
        """[nodes, (2 reach + 1)³]: the node at each offset, with dx the slowest, or -1."""
        # Positions as single Python integers, with room for an offset to overstep either end.
        keys = [(x << 68) + (y << 34) + z for x, y, z in self.positions.tolist()]
        offsets = itertools.product(range(-reach, reach + 1), repeat=3)
        steps = [(x << 68) + (y << 34) + z for x, y, z in offsets]
        node_at = {key: node for node, key in enumerate(keys)}
        return np.array([[node_at.get(key + step, -1) for step in steps] for key in keys])

    @cached_property
    def taps(self):
        return self.within(1)

    @cached_property
    def occupied(self):
        return self.within(2) >= 0

    @cached_property
    def lists(self):
        """[nodes, 12]: each node's list, and then -1."""
        lists = np.full((len(self.positions), LIST), -1)
        if self.above is None:
            return lists
        families = [[] for _ in self.above.positions]
        for node, parent in enumerate(self.parents):
            families[parent].append(node)
        for parent, others in enumerate(self.above.lists.tolist()):
            candidates = [child for other in [parent, *others] if other >= 0 for child in families[other]]
            for node in families[parent]:
                found = np.array([other for other in candidates[:32] if other != node], np.int64)
                if len(candidates) > 13:
                    d = clip(self.positions[found] - self.positions[node], 2047)
                    found = found[np.argsort((d * d).sum(1), kind="stable")[:LIST]]
                lists[node, : len(found)] = found
        return lists

    def codes_of(self, nodes):
        return np.where(nodes >= 0, self.codes[nodes], 0)


# Context, version 1. Each group gives [nodes of the run, channels].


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


def ring(scale, run, offsets, near):
    """`along` and `rise`, each [nodes, 12], and channels 120 to 139."""
    if scale.viewpoint is None:
        return np.zeros_like(near), np.zeros_like(near), np.zeros((len(run), 20), np.int64)
    X, Y, Z = np.moveaxis(offsets, 2, 0)
    x, y, z = np.hsplit(clip(((2 * scale.positions[run] + 1) << scale.below) - scale.viewpoint, 2**24), 3)
    distance = np.maximum(sqrt(x * x + y * y), 1)
    radius = np.maximum((8 * distance) >> scale.below, 1)
    cos, sin, slope = div(2**14 * x, distance), div(2**14 * y, distance), div(2**14 * z, distance)
    slope = clip(slope, 2**15)
    along = (Y * cos - X * sin) >> 12
    out = clip(((X * cos + Y * sin) >> 12) + div(along**2, 2 * radius), 2**14)
    rise = clip(4 * Z - ((slope * out) >> 14), 2**14)
    g = div(36864 * near, rise**2 + 576) ** 2
    total = g.sum(1, keepdims=True)
    channels = [S(div(2 * (g * rise).sum(1, keepdims=True), total + 1)), total >> 10]
    channels += [clip(slope >> 8, 63), S(radius >> 6)]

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
    return np.hstack(
        [places.reshape(-1, 8 * LIST), first_fit, second_fit, ring_channels, midpoints(offsets, near)]
    )


GROUPS = {group.__name__: group for group in (ones, siblings, occupancy, children, place, nearest)}


# The program


def conv(x, op, tensors, scale):
    if op["taps"] == 27:  # The run is the whole scale, and tap -1 picks the added row of zeros.
        x = np.pad(x, [(0, 1), (0, 0)])[scale.taps].reshape(len(x), -1)
    columns = slice(op["column"], op["column"] + op["width"])
    W, b = tensors[op["weight"]][:, columns], tensors[op["bias"]][columns]
    # Far quicker than a product of integers, and exact, as no sum leaves 32 bits.
    product = (x.astype(np.float64) @ W.astype(np.float64)).astype(np.int64)
    return (product + 16 * b + (1 << (op["shift"] - 1))) >> op["shift"]


def run_program(model, scale, run, decoder):
    """The bytes of the nodes of one run."""
    codes = np.zeros(len(run), np.int64)
    values, j = [], 0
    for kind, op in model.ops:
        sources = [values[source] for source in op.get("sources", [])]
        match kind:
            case "Input":
                value = GROUPS[op["name"]](scale, run) * (16 if op["bits"] else 1)
                assert value.shape == (len(run), op["width"])
            case "Earlier":
                value = 16 * bits_of(codes) * (np.arange(8) < op["child"])
            case "Conv":
                value = np.clip(conv(np.hstack(sources), op, model.tensors, scale), *op["bounds"])
            case "Mul":
                a, b = sources
                value = np.clip((a * b + 8) >> 4, *op["bounds"])
            case "Emit":
                logits = np.where((j == 7) & (codes == 0), MAX_LOGIT, sources[0][:, 0])
                codes |= decoder.bits(logits) << j
                value, j = None, j + 1
            case _:
                raise AssertionError(f"no op of kind {kind}")
        values.append(value)
    return codes


# The payload


@dataclass(frozen=True)
class Payload:
    depth: int
    viewpoint: list[int] | None
    lanes: list[bytes]


def read_payload(data: bytes) -> Payload:
    if data[0] < 128:
        return Payload(data[0], None, [data[1:]])
    start = 2 + data[1]
    viewpoint, sizes = msgspec.msgpack.decode(data[2:start])
    edges = [*itertools.accumulate(sizes, initial=start), len(data)]
    return Payload(data[0] - 128, viewpoint, [data[a:b] for a, b in itertools.pairwise(edges)])


def stages(scale, schedule):
    if schedule == "child":
        return [np.arange(len(scale.positions))]
    assert schedule == "parity"
    return [np.flatnonzero(scale.parities == parity) for parity in PARITY_ORDER]


def decode(data: bytes, model: Model) -> np.ndarray:
    """A payload's cells, uint32 [cells, 3] in Morton order. Any enhancement is already in `model`."""
    payload = read_payload(data)
    decoders = [RangeDecoder(lane) for lane in payload.lanes]
    scale = None
    for _ in range(payload.depth):
        scale = Scale(scale, payload.depth, payload.viewpoint)
        for number, stage in enumerate(stages(scale, model.schedule)):
            if len(stage) == 0:
                continue
            runs = np.array_split(stage, 1 if len(stage) < 1024 else len(decoders))
            codes = [run_program(model, scale, run, decoders[lane]) for lane, run in enumerate(runs)]
            scale.codes[stage] = np.concatenate(codes)
            assert scale.codes[stage].all()
            if number == 0:
                scale.first_stage_codes = scale.codes[stage]
        # A wrong turn makes the tree grow without end, so stop at the container's limit.
        assert bits_of(scale.codes).sum() <= 2**20
    _, cells = scale.children()
    return cells.astype(np.uint32)
