"""The tuned CPU backend: an interpreter of integer programs that keeps one node in each vector lane."""

import threading
from typing import Any

import numpy as np

from hybridinr_jax.kernels.coder import Coder, code_bits
from hybridinr_jax.kernels.cpu_plan import BITS, BYTES, CONV, EARLIER, GATHER, MUL, plan
from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.kernels.program import BLOCK, LOGIT_LIMIT, ONE, Program, padded
from hybridinr_jax.kernels.vector import LANES, TILE, dot, load, load_tile, maximum, minimum, pack, store

_thread = threading.local()  # keeps its memory between calls, which spares the page faults


class Backend:
    def __init__(self, program: Program) -> None:
        self.plan = plan(program)

    def code(self, context: np.ndarray, neighbours: np.ndarray | None, codes: np.ndarray, coder: Coder) -> None:
        """Code all eight bits of the uint8 `codes`, which a decoder passes as zeros.

        `context` is int32 [words, padded(n)]. `neighbours` is [n, 27] with n for none, if the program needs it.
        """
        own = self.plan
        taps = np.zeros((0, 27), np.uint32) if neighbours is None else neighbours.view(np.uint32)
        bits = np.zeros(padded(len(codes)), np.uint8)
        bits[: len(codes)] = codes
        coder.reserve(8 * len(codes))
        memory = _memory(own.fixed + own.per_block * len(bits) // BLOCK)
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
def _conv(step: Any, places: Any, sources: Any, weights: Any, memory: Any, blocks: int, block: int) -> None:
    out, at = _start(places[step.value], blocks, block), np.uint64(step.data)
    one, shift = np.uint64(1), step.shift
    for word in range(places[step.value].words):
        first = at
        for tile in range(0, BLOCK, TILE):
            at, zero = first + np.uint64(4), load_tile(memory, 0) & 0
            a, b = zero + weights[first], zero + weights[first + one]
            c, d = zero + weights[first + one + one], zero + weights[at - one]
            for source in range(step.first_source, step.last_source):
                place = places[sources[source]]
                start = _start(place, blocks, block) + tile
                for index in range(start, start + place.words * BLOCK, BLOCK):
                    x = load_tile(memory, index)
                    a, b = dot(a, x, weights[at]), dot(b, x, weights[at + one])
                    c, d = dot(c, x, weights[at + np.uint64(2)]), dot(d, x, weights[at + np.uint64(3)])
                    at += np.uint64(4)
            if step.high == LOGIT_LIMIT:
                store(memory, out + tile, minimum(maximum(a >> shift, -LOGIT_LIMIT), LOGIT_LIMIT))
            else:
                store(memory, out + word * BLOCK + tile, pack(a >> shift, b >> shift, c >> shift, d >> shift))


@inlined
def _gather(step: Any, places: Any, sources: Any, memory: Any, blocks: int, block: int, neighbours: Any) -> None:
    """Copy the 27 neighbours' words side by side."""
    out, count = _start(places[step.value], blocks, block), len(neighbours)
    for tap in range(27):
        for source in range(step.first_source, step.last_source):
            place = places[sources[source]]
            start, stride, zero = _start(place, blocks, 0), place.stride, place.zero * 0x01010101
            for word in range(start, start + place.words * BLOCK, BLOCK):
                for i in range(min(BLOCK, count - block * BLOCK)):
                    other = np.int64(neighbours[np.uint64(block * BLOCK + i), tap])
                    there = min(other, count - 1)
                    value = memory[np.uint64(word + (there >> 6) * stride + (there & 63))]
                    memory[np.uint64(out + i)] = value if other < count else zero
                out += BLOCK


@inlined
def _mul(step: Any, places: Any, sources: Any, memory: Any, blocks: int, block: int) -> None:
    out, left, right = places[step.value], places[sources[step.first_source]], places[sources[step.first_source + 1]]
    for i in range(0, out.words * BLOCK, LANES):
        a, b = load(memory, _start(left, blocks, block) + i), load(memory, _start(right, blocks, block) + i)
        word = a & 0
        for byte in range(0, 32, 8):
            product = ((a >> byte & 255) - left.zero) * ((b >> byte & 255) - right.zero) + ONE // 2 >> step.shift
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
    blocks, size = len(codes) // BLOCK, len(codes)
    for number in range(len(passes) - 1):
        for block in range(blocks):
            node = block * BLOCK
            for index in range(passes[number], passes[number + 1]):
                step = steps[index]
                out, words = _start(places[step.value], blocks, block), places[step.value].words
                if step.kind == CONV:
                    _conv(step, places, sources, weights, memory, blocks, block)
                elif step.kind == BITS:
                    for word in range(words):
                        for i in range(0, BLOCK, LANES):
                            bits = load(context, (step.data + (word >> 3)) * size + node + i) >> 4 * (word & 7)
                            store(memory, out + word * BLOCK + i, _four_bits(bits))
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
