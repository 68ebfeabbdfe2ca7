"""The tuned CPU backend: an interpreter of integer programs that keeps one node in each vector lane."""

import threading
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from hybridinr_jax.kernels.coder import Coder, code_bits
from hybridinr_jax.kernels.cpu_plan import BITS, BYTES, CONV, EARLIER, EMIT, GATHER, MUL, plan
from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.kernels.program import BLOCK, LOGIT_LIMIT, MAX_FAN_IN, ONE, Program, padded
from hybridinr_jax.kernels.vector import (
    LANES,
    TILE,
    aligned_zeros,
    any_lane,
    clip,
    closed,
    dot,
    load,
    load_tile,
    opened,
    pack,
    store,
)

U = np.uint64
_thread = threading.local()  # keeps its memory between calls, which spares the page faults


class Machine(NamedTuple):
    """A plan's tables and the memory to run it in, in the form that compiled loops take."""

    passes: np.ndarray
    steps: np.ndarray
    places: np.ndarray
    sources: np.ndarray
    weights: np.ndarray
    runs: np.ndarray
    memory: np.ndarray
    live: np.ndarray


class Backend:
    def __init__(self, program: Program) -> None:
        self.plan = plan(program)

    def code(
        self, context: np.ndarray, neighbours: np.ndarray | None, codes: np.ndarray, coder: Coder
    ) -> None:
        """Code all eight bits of the uint8 `codes`, which a decoder passes as zeros.

        `context` is int32 [words, padded(n)]. `neighbours` is [n, 27] with n for none, if it is needed.
        """
        taps = np.zeros((0, 27), np.uint32) if neighbours is None else neighbours.view(np.uint32)
        bits = np.zeros(padded(len(codes)), np.uint8)
        bits[: len(codes)] = codes
        coder.reserve(8 * len(codes))
        _code(self.machine(len(bits) // BLOCK), context, taps, bits, len(codes), coder.state, coder.buffer)
        codes[:] = bits[: len(codes)]

    def machine(self, blocks: int = 1) -> Machine:
        """What `evaluate` runs, on this thread."""
        own = self.plan
        memory = _memory(own.fixed + own.per_block * (blocks + 1))  # with room for `_gather`'s padding node
        live = np.empty((min(len(own.weights), MAX_FAN_IN) + 1, 3), np.uint32)
        return Machine(own.passes, own.steps, own.places, own.sources, own.weights, own.runs, memory, live)


def _memory(words: int) -> np.ndarray:
    if len(getattr(_thread, "memory", ())) < words:
        _thread.memory = aligned_zeros((words + words // 4,))
    return _thread.memory


@inlined
def _start(place: Any, blocks: int, block: int) -> int:
    return place.fixed + blocks * place.per_block + block * place.stride


@inlined
def _four_bits(bits: Any) -> Any:
    """The lowest four bits as four bytes of 0 or ONE."""
    return (bits & 15) * (0x204081 * ONE) & 0x01010101 * ONE


@inlined
def _live_words(step: Any, machine: Machine, blocks: int, block: int) -> int:
    """List where each word of input and its weights lie, unless it is zero in the whole block.

    About half of the neighbours' bytes are not yet coded, and most are absent in sparse clouds. The list's
    third column says how many of the words before each are in it. Gives the number of words.
    """
    memory, live, count, word = machine.memory, machine.live, 0, 0
    for source in range(step.first_source, step.last_source):
        place = machine.places[machine.sources[source]]
        start = _start(place, blocks, block)
        for index in range(start, start + place.words * BLOCK, BLOCK):
            word += 1
            live[U(count), 0], live[U(count), 1] = index, 4 * word
            seen = load(memory, index)
            for i in range(LANES, BLOCK, LANES):
                seen |= load(memory, index + i)
            count += any_lane(seen)
            live[U(word), 2] = count
    return word


@inlined
def _conv(step: Any, machine: Machine, blocks: int, block: int) -> None:
    weights, memory, live, place = machine.weights, machine.memory, machine.live, machine.places[step.value]
    inputs, logits = _live_words(step, machine, blocks, block), step.high == LOGIT_LIMIT
    out, shift, run = _start(place, blocks, block), step.shift, U(step.first_run)
    one, two, three = U(1), U(2), U(3)
    for word in range(place.words // (4 if logits else 1)):
        first, first_run = U(step.data + word * 4 * (1 + inputs)), run
        for tile in range(0, BLOCK, TILE):
            zero = load_tile(memory, 0) & 0
            a, b = zero + weights[first], zero + weights[first + one]
            c, d = zero + weights[first + two], zero + weights[first + three]
            run, end, done = first_run, U(0), U(0)
            while end < U(inputs):
                end, run = U(machine.runs[run]), run + one
                e, f, g, h = opened(a), opened(b), opened(c), opened(d)
                while done < live[end, 2]:
                    x, at = load_tile(memory, live[done, 0] + tile), first + live[done, 1]
                    e, f = dot(e, x, weights[at]), dot(f, x, weights[at + one])
                    g, h = dot(g, x, weights[at + two]), dot(h, x, weights[at + three])
                    done += one
                a, b, c, d = closed(a, e), closed(b, f), closed(c, g), closed(d, h)
            if logits:
                to = out + 4 * word * BLOCK + tile
                store(memory, to, clip(a >> shift, -LOGIT_LIMIT, LOGIT_LIMIT))
                store(memory, to + BLOCK, clip(b >> shift, -LOGIT_LIMIT, LOGIT_LIMIT))
                store(memory, to + 2 * BLOCK, clip(c >> shift, -LOGIT_LIMIT, LOGIT_LIMIT))
                store(memory, to + 3 * BLOCK, clip(d >> shift, -LOGIT_LIMIT, LOGIT_LIMIT))
            else:
                store(memory, out + word * BLOCK + tile, pack(a >> shift, b >> shift, c >> shift, d >> shift))


@inlined
def _copy(memory: Any, out: int, start: int, stride: int, others: Any, words: int) -> None:
    for i in range(len(others)):
        other = np.int64(others[i])
        at = start + (other >> 6) * stride + (other & 63)
        for word in range(words):
            memory[U(out + i + word * BLOCK)] = memory[U(at + word * BLOCK)]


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
            word |= (clip(product, step.low, step.high) - step.low) << byte
        store(memory, _start(out, blocks, block) + i, word)


@inlined
def _run(machine: Machine, number: int, block: int, context: Any, neighbours: Any, codes: Any) -> int:
    """Take a block through a pass. Gives where its logits lie in memory, or -1 if it emits none."""
    passes, steps, places, sources, _, _, memory, _ = machine
    size, node = context.shape[1], block * BLOCK
    blocks = size // BLOCK + 1
    for index in range(passes[number], passes[number + 1]):
        step = steps[index]
        out, words = _start(places[step.value], blocks, block), places[step.value].words
        if step.kind == CONV:
            _conv(step, machine, blocks, block)
        elif step.kind == BITS:
            for word in range(words):
                for i in range(0, BLOCK, LANES):
                    bits = load(context, (step.data + (word >> 3)) * size + node + i)
                    store(memory, out + word * BLOCK + i, _four_bits(bits >> 4 * (word & 7)))
        elif step.kind == BYTES:
            for word in range(words):
                for i in range(0, BLOCK, LANES):
                    signed = load(context, (step.data + word) * size + node + i)
                    store(memory, out + word * BLOCK + i, (signed & 0x7F7F7F7F) ^ 0x40404040)
        elif step.kind == MUL:
            _mul(step, places, sources, memory, blocks, block)
        elif step.kind == EMIT:
            return _start(places[sources[step.first_source]], blocks, block)
        elif codes is not None:  # Numba leaves this branch out where there are no children.
            if step.kind == GATHER:
                _gather(step, places, sources, memory, blocks, block, neighbours)
            elif step.kind == EARLIER:
                for i in range(0, BLOCK, LANES):
                    bits = load(codes, node + i) & step.data
                    store(memory, out + i, _four_bits(bits))
                    store(memory, out + BLOCK + i, _four_bits(bits >> 4))
    return -1


@compiled
def _code(
    machine: Machine,
    context: np.ndarray,
    neighbours: np.ndarray,
    codes: np.ndarray,
    count: int,
    state: np.ndarray,
    buffer: np.ndarray,
) -> None:
    for number in range(len(machine.passes) - 1):
        child = machine.steps[machine.passes[number + 1] - 1].data
        for node in range(0, count, BLOCK):
            logits = _run(machine, number, node // BLOCK, context, neighbours, codes)
            if logits >= 0:
                code_bits(state, buffer, machine.memory, logits, codes, node, min(node + BLOCK, count), child)


def evaluate(machine: Any, emit: int, context: np.ndarray, logits: np.ndarray) -> None:
    """Run one block of nodes on to an `Emit`, and fill in its `logits`, int32 [width, BLOCK].

    Emits go in order, and the program must read no neighbours and no children. A compiled loop passes
    this backend's machine. Every other backend's is a function, which a loop in Python passes.
    """
    logits[:] = machine(emit, context)


@overload(evaluate, jit_options={"_nrt": False})
def _evaluate(machine: Any, emit: int, context: np.ndarray, logits: np.ndarray) -> Any:
    def evaluate(machine: Any, emit: int, context: np.ndarray, logits: np.ndarray) -> None:
        start = _run(machine, emit, 0, context, None, None)
        for i in range(0, logits.size, LANES):
            store(logits, i, load(machine.memory, start + i))

    return evaluate
