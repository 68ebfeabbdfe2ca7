"""A slow, plain decoder of geometry payloads, written from the format page alone.

This folder shares no code with the codec, so where the two agree the page is complete. Names follow the page.
"""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass

import msgspec
import numpy as np
from reference.arithmetic import bits_of
from reference.coder import MAX_LOGIT, P, RangeDecoder
from reference.context import GROUPS
from reference.model import Model
from reference.scale import Scale

PARITY_ORDER = (0, 3, 5, 6, 1, 2, 4, 7)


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


@dataclass(frozen=True)
class Payload:
    depth: int
    tail: int
    viewpoint: list[int] | None
    substreams: list[bytes]
    by_planes: int = 0


def read_payload(data: bytes) -> Payload:
    if data[0] < 128:
        return Payload(data[0], 0, None, [data[1:]])
    start = 2 + data[1]
    tail, viewpoint, sizes, *by_planes = msgspec.msgpack.decode(data[2:start])
    edges = [*itertools.accumulate(sizes, initial=start), len(data)]
    substreams = [data[a:b] for a, b in itertools.pairwise(edges)]
    return Payload(data[0] - 128, tail, viewpoint, substreams, *by_planes)


def stages(scale, schedule):
    if schedule == "child":
        return [np.arange(len(scale.positions))]
    assert schedule == "parity"
    return [np.flatnonzero(scale.parities == parity) for parity in PARITY_ORDER]


def tail_bytes(positions, decoder):
    counters, histories = defaultdict(lambda: (2**23, 4)), defaultdict(tuple)
    places = 2 ** (len(positions).bit_length() + 2)

    def bit(name):
        p, n = counters[name]
        found = int(decoder.bit(p >> 8 | 1))
        counters[name] = p + ((found * (2**24 - 1) - p) >> (n.bit_length() - 1)), min(n + 1, 1024)
        return found

    for position in positions.tolist():
        found = ()
        if bit("single"):
            for place in enumerate(c % places for c in position):
                found += (bit((place[0], histories[place])),)
                histories[place] = (*histories[place], found[-1])[-5:]
            yield 1 << 4 * found[0] + 2 * found[1] + found[2]
        else:
            for _ in range(8):
                found += (bit(("byte", found)),)
            yield sum(own << 7 - j for j, own in enumerate(found))


def bytes_by_planes(positions, decoder):
    weights, histories = defaultdict(lambda: (0, 0)), defaultdict(tuple)
    size = 2 ** (len(positions).bit_length() + 1)
    counts = [Counter((axis % size).tolist()) for axis in positions.T]

    def crowd(axis, c):
        own, beside = counts[axis][c % size], counts[axis][(c - 1) % size] + counts[axis][(c + 1) % size]
        return (4 * own > beside) + (own > beside + 2)

    def bit(*names):
        logit = sum(weights[name][0] for name in names) >> 12
        chance = P[min(max(logit, -MAX_LOGIT), MAX_LOGIT)]
        found = int(decoder.bit(chance))
        for name in names:
            w, n = weights[name]
            w += (5 * (65536 * found - chance)) >> ((n + 1).bit_length() // 2)
            weights[name] = min(max(w, -(2**24)), 2**24), min(n + 1, 1023)
        return found

    for position in positions.tolist():
        crowds, halves, surprises = tuple(map(crowd, range(3), position)), (), ()
        for axis in 2, 1, 0:
            c = position[axis]
            places = [(axis, 0, c % size)]
            places += [(axis, k, ((c * 0x9E3779B1 >> 8) + position[(axis + k) % 3]) % size) for k in (1, 2)]
            plane, first, second = (histories[place] for place in places)
            evidence = (
                plane,
                (crowds, surprises, plane[-2:]),
                (first[-2:], second[-2:], plane[-1:]),
                (crowds, halves),
            )
            both, upper = ([(axis, question, *own) for own in enumerate(evidence)] for question in range(2))
            found = "both" if bit(*both) else "upper" if bit(*upper) else "lower"
            halves += (found,)
            surprises += ("none" if plane[-1:] == (found,) else "both" if found == "both" else "one",)
            for place in places:
                histories[place] = (*histories[place], found)[-5:]
        barred = [{"lower": 1, "upper": 0, "both": None}[half] for half in halves]
        children = [child for child in range(8) if all(child >> k & 1 != barred[k] for k in range(3))]
        found = ()
        for _ in children:
            found += (bit((halves, found)) if halves.count("both") > 1 else 1,)
        yield sum(own << child for own, child in zip(found, children, strict=True))


def decode(data: bytes, model: Model) -> np.ndarray:
    """A payload's cells, uint32 [cells, 3] in Morton order. Any enhancement is already in `model`."""
    payload = read_payload(data)
    decoders = [RangeDecoder(substream) for substream in payload.substreams]
    scale = None
    for _ in range(payload.depth - payload.tail):
        scale = Scale(scale, payload.depth, payload.viewpoint)
        for number, stage in enumerate(stages(scale, model.schedule)):
            if len(stage) == 0:
                continue
            count = max(n for n in (1, 2, 4, 8, 16) if n == 1 or n <= min(len(decoders), len(stage) / 1024))
            runs = np.array_split(stage, count)
            codes = [
                run_program(model, scale, run, decoders[substream]) for substream, run in enumerate(runs)
            ]
            scale.codes[stage] = np.concatenate(codes)
            assert scale.codes[stage].all()
            if number == 0:
                scale.first_stage_codes = scale.codes[stage]
        # A wrong turn makes the tree grow without end, so stop at the container's limit.
        assert bits_of(scale.codes).sum() <= 2**20
    for below in reversed(range(payload.tail)):
        scale = Scale(scale, payload.depth, None)
        scale.codes[:] = list(
            (bytes_by_planes if payload.by_planes >> below & 1 else tail_bytes)(scale.positions, decoders[0])
        )
    _, cells = scale.children()
    return cells.astype(np.uint32)
