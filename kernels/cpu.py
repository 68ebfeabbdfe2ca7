"""The tuned CPU backend: an interpreter of integer programs that keeps one node in each vector lane."""

import threading
from typing import Any

import numpy as np

from hybridinr_jax.kernels.coder import Coder, code_bits
from hybridinr_jax.kernels.cpu_plan import BITS, BYTES, CONV, EARLIER, GATHER, MUL, plan
from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.kernels.program import BLOCK, LOGIT_LIMIT, MAX_FAN_IN, ONE, Program, padded
from hybridinr_jax.kernels.vector import (
    LANES,
    TILE,
    any_lane,
    dot,
    load,
    load_tile,
    maximum,
    minimum,
    pack,
    store,
)

_thread = threading.local()  # keeps its memory between calls, which spares the page faults


class Backend:
    def __init__(self, program: Program) -> None:
        self.plan = plan(program)

    def code(
        self, context: np.ndarray, neighbours: np.ndarray | None, codes: np.ndarray, coder: Coder
    ) -> None:
        """Code all eight bits of the uint8 `codes`, which a decoder passes as zeros.

        `context` is int32 [words, padded(n)]. `neighbours` is [n, 27] with n for none, if it is needed.
        """
        own = self.plan
        taps = np.zeros((0, 27), np.uint32) if neighbours is None else neighbours.view(np.uint32)
        bits = np.zeros(padded(len(codes)), np.uint8)
        bits[: len(codes)] = codes
        coder.reserve(8 * len(codes))
        memory = _memory(own.fixed + own.per_block * (len(bits) // BLOCK + 1))
        tables = own.passes, own.steps, own.places, own.sources, own.weights
        _run(*tables, memory, context, taps, bits, len(codes), coder.state, coder.buffer)
        codes[:] = bits[: len(codes)]


def _memory(words: int) -> np.ndarray:
    if len(getattr(_thread, "memory", ())) < words:
        memory = np.empty(words + words // 4 + 16, np.int32)
        _thread.memory = memory[-memory.ctypes.data % 64 // 4 :]  # a vector should not straddle cache lines
    return _thread.memory


@inlined
def _start(place: Any, blocks: int, block: int) -> int:
    return place.fixed + blocks * place.per_block + block * place.stride


@inlined
def _four_bits(bits: Any) -> Any:
    """The lowest four bits as four bytes of 0 or ONE."""
    return (bits & 15) * (0x204081 * ONE) & 0x01010101 * ONE


@inlined
def _live_words(step: Any, places: Any, sources: Any, memory: Any, live: Any, blocks: int, block: int) -> Any:
    """List where each word of input and its weights lie, unless it is zero in the whole block.

    About half of the neighbours' bytes are not yet coded, and most are absent in sparse clouds.
    """
    count, offset = 0, 4
    for source in range(step.first_source, step.last_source):
        place = places[sources[source]]
        start = _start(place, blocks, block)
        for index in range(start, start + place.words * BLOCK, BLOCK):
            live[count, 0], live[count, 1] = index, offset
            seen = load(memory, index)
            for i in range(LANES, BLOCK, LANES):
                seen |= load(memory, index + i)
            count, offset = count + any_lane(seen), offset + 4
    return count, offset


@inlined
def _conv(
    step: Any, places: Any, sources: Any, weights: Any, memory: Any, live: Any, blocks: int, block: int
) -> None:
    count, stride = _live_words(step, places, sources, memory, live, blocks, block)
    out, shift = _start(places[step.value], blocks, block), step.shift
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    for word in range(places[step.value].words):
        first = np.uint64(step.data + word * stride)
        for tile in range(0, BLOCK, TILE):
            zero = load_tile(memory, 0) & 0
            a, b = zero + weights[first], zero + weights[first + one]
            c, d = zero + weights[first + two], zero + weights[first + three]
            for k in range(count):
                x, at = load_tile(memory, live[k, 0] + tile), first + live[k, 1]
                a, b = dot(a, x, weights[at]), dot(b, x, weights[at + one])
                c, d = dot(c, x, weights[at + two]), dot(d, x, weights[at + three])
            if step.high == LOGIT_LIMIT:
                store(memory, out + tile, minimum(maximum(a >> shift, -LOGIT_LIMIT), LOGIT_LIMIT))
            else:
                store(memory, out + word * BLOCK + tile, pack(a >> shift, b >> shift, c >> shift, d >> shift))


@inlined
def _copy(memory: Any, out: int, start: int, stride: int, others: Any, words: int) -> None:
    for i in range(len(others)):
        other = np.int64(others[i])
        at = start + (other >> 6) * stride + (other & 63)
        for word in range(words):
            memory[np.uint64(out + i + word * BLOCK)] = memory[np.uint64(at + word * BLOCK)]


@inlined
def _gather(
    step: Any, places: Any, sources: Any, memory: Any, blocks: int, block: int, neighbours: Any
) -> None:
    """Copy the 27 neighbours' words side by side. The padding node after the last stands for none."""
    out, none = _start(places[step.value], blocks, block), len(neighbours)
    per_tap, own = places[step.value].words // 27 * BLOCK, neighbours[block * BLOCK : (block + 1) * BLOCK]
    for source in range(step.first_source, step.last_source):
        place = places[sources[source]]
        for word in range(place.words):
            memory[_start(place, blocks, none >> 6) + word * BLOCK + (none & 63)] = place.zero * 0x01010101
        for word in range(0, place.words, 4):
            start, left = _start(place, blocks, 0) + word * BLOCK, place.words - word
            for tap in range(27):
                # With a constant count of words, the copy is unrolled.
                to, others = out + tap * per_tap + word * BLOCK, own[:, tap]
                if left >= 4:
                    _copy(memory, to, start, place.stride, others, 4)
                elif left == 2:
                    _copy(memory, to, start, place.stride, others, 2)
                elif left == 1:
                    _copy(memory, to, start, place.stride, others, 1)
                else:
                    _copy(memory, to, start, place.stride, others, 3)
        out += place.words * BLOCK


@inlined
def _mul(step: Any, places: Any, sources: Any, memory: Any, blocks: int, block: int) -> None:
    out, left, right = (
        places[step.value],
        places[sources[step.first_source]],
        places[sources[step.first_source + 1]],
    )
    for i in range(0, out.words * BLOCK, LANES):
        a, b = load(memory, _start(left, blocks, block) + i), load(memory, _start(right, blocks, block) + i)
        word = a & 0
        for byte in range(0, 32, 8):
            product = ((a >> byte & 255) - left.zero) * (
                (b >> byte & 255) - right.zero
            ) + ONE // 2 >> step.shift
            word |= minimum(maximum(product, step.low), step.high) - step.low << byte
        store(memory, _start(out, blocks, block) + i, word)


@compiled
def _run(
    passes: np.ndarray,
    steps: np.ndarray,
    places: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    memory: np.ndarray,
    context: np.ndarray,
    neighbours: np.ndarray,
    codes: np.ndarray,
    count: int,
    state: np.ndarray,
    buffer: np.ndarray,
) -> None:
    blocks, size = len(codes) // BLOCK + 1, len(codes)  # with room for `_gather`'s padding node
    live = np.empty((min(len(weights), MAX_FAN_IN), 2), np.uint32)
    for number in range(len(passes) - 1):
        for block in range(blocks - 1):
            node = block * BLOCK
            for index in range(passes[number], passes[number + 1]):
                step = steps[index]
                out, words = _start(places[step.value], blocks, block), places[step.value].words
                if step.kind == CONV:
                    _conv(step, places, sources, weights, memory, live, blocks, block)
                elif step.kind == BITS:
                    for word in range(words):
                        for i in range(0, BLOCK, LANES):
                            bits = load(context, (step.data + (word >> 3)) * size + node + i)
                            store(memory, out + word * BLOCK + i, _four_bits(bits >> 4 * (word & 7)))
                elif step.kind == BYTES:
                    for word in range(words):
                        for i in range(0, BLOCK, LANES):
                            signed = load(context, (step.data + word) * size + node + i)
                            store(memory, out + word * BLOCK + i, signed & 0x7F7F7F7F ^ 0x40404040)
                elif step.kind == EARLIER:
                    for i in range(0, BLOCK, LANES):
                        bits = load(codes, node + i) & step.data
                        store(memory, out + i, _four_bits(bits))
                        store(memory, out + BLOCK + i, _four_bits(bits >> 4))
                elif step.kind == GATHER:
                    _gather(step, places, sources, memory, blocks, block, neighbours)
                elif step.kind == MUL:
                    _mul(step, places, sources, memory, blocks, block)
                else:
                    logits = _start(places[sources[step.first_source]], blocks, block)
                    code_bits(state, buffer, memory, logits, codes, node, min(node + BLOCK, count), step.data)
