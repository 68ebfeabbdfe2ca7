"""The one walk over a tile's values, for the encoder and the decoder and every backend.

Symbols go by round, block of up to 64 rows, column, then row.
"""

from typing import Any, NamedTuple

import numpy as np

from hybridinr_jax.kernels import backends, cpu, mixture
from hybridinr_jax.kernels.coder import POSITION, PRECISION, RANGE, WINDOW, Coder
from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.kernels.program import BLOCK, CURVE_LOGITS, Program
from hybridinr_jax.kernels.vector import LANES, aligned_zeros, load, store
from hybridinr_jax.signals.values import context
from hybridinr_jax.signals.values.context import COLUMN, HIGH, LOW, NUMBER, OWN, SNAPS, Block, Tile
from hybridinr_jax.signals.values.payload import Ranges, arrange, columns_of
from hybridinr_jax.signals.values.references import REFERENCES, rounds_of
from hybridinr_jax.signals.values.table import COLUMNS, Surroundings, Values


class _Room(NamedTuple):
    """For the coding of one block; all are int32 [..., BLOCK]."""

    logits: np.ndarray
    terms: np.ndarray
    mixture: np.ndarray
    errors: np.ndarray  # of each column, in the units of a term
    masses: np.ndarray


class ValueCodec:
    """A program, ready to code values. Threads may share it."""

    def __init__(self, program: Program, backend: str = "auto") -> None:
        # A block is too little work to be worth the trip to an accelerator.
        self.program, self.backend = (
            program,
            backends.create("cpu" if backend == "auto" else backend, program),
        )

    def encode(self, values: Values) -> bytes:
        rounds = rounds_of(values.surroundings)
        tile, ranges = arrange(values, rounds)
        return ranges.to_bytes() + self.code(tile, np.arange(values.nodes), rounds.ends, Coder()).finish()

    def decode(self, data: bytes, surroundings: Surroundings, columns: int) -> np.ndarray:
        """The columns, int32 [columns, rows]. Any bytes decode to something, in the usual time."""
        (ranges, coded), rounds = Ranges.from_bytes(data, columns), rounds_of(surroundings)
        tile = ranges.tile(surroundings, rounds)
        self.code(tile, np.arange(surroundings.rows), rounds.ends, Coder(coded))
        return columns_of(tile, rounds)

    def bits(self, tile: Tile, turns: np.ndarray) -> int:
        """What some rows take. An encoder knows every value, so it can code any rows as one round."""
        return 8 * len(self.code(tile, turns, np.array([len(turns)]), Coder()).finish())

    def value_bits(self, values: Values) -> np.ndarray:
        """What the coder spends on each value, float32 [rows, columns]."""
        rounds, coder = rounds_of(values.surroundings), Coder()
        tile, by_turn = arrange(values, rounds)[0], np.empty(values.columns.shape[::-1], np.float32)
        coder.reserve((BLOCK + 1) * mixture.MOST_BITS // PRECISION)
        machine, block = (
            backends.create("cpu", self.program).machine(),
            context.block_for(self.program.inputs),
        )
        _meter(
            machine, tile, block, self._room(), np.arange(values.nodes), by_turn, coder.state, coder.buffer
        )
        return by_turn[np.argsort(rounds.order)]

    def code(self, tile: Tile, turns: np.ndarray, ends: np.ndarray, coder: Coder) -> Coder:
        coder.reserve(tile.columns * len(turns) * mixture.MOST_BITS // PRECISION)
        machine, block = self.backend.machine(), context.block_for(self.program.inputs)
        walk = _walk if isinstance(machine, cpu.Machine) else _walk.py_func
        walk(machine, tile, block, self._room(), turns, ends, coder.state, coder.buffer)
        return coder

    def _room(self) -> _Room:
        logits = self.program.emits[0]
        shapes = (logits,), (mixture.TERMS,), (1 + logits // CURVE_LOGITS, 4), (COLUMNS,), ()
        return _Room(*(aligned_zeros((*shape, BLOCK)) for shape in shapes))


@compiled
def _walk(
    machine: Any,
    tile: Tile,
    block: Block,
    room: _Room,
    turns: np.ndarray,
    ends: np.ndarray,
    state: np.ndarray,
    buffer: np.ndarray,
) -> None:
    start = 0
    for end in ends:
        for first in range(start, end, BLOCK):
            own = turns[first : min(first + BLOCK, end)]
            context.describe(tile, block, own)
            for column in range(tile.columns):
                context.pose(tile, block, column)
                cpu.evaluate(machine, column, block.context, room.logits)
                _code_column(tile, block, room, own, column, state, buffer)
        start = end


@compiled
def _meter(
    machine: Any,
    tile: Tile,
    block: Block,
    room: _Room,
    turns: np.ndarray,
    bits: np.ndarray,
    state: np.ndarray,
    buffer: np.ndarray,
) -> None:
    """Code each number once more by itself, and see how far that narrows a fresh range."""
    fresh = state.copy()
    for first in range(0, len(turns), BLOCK):
        own = turns[first : first + BLOCK]
        context.describe(tile, block, own)
        for column in range(tile.columns):
            context.pose(tile, block, column)
            cpu.evaluate(machine, column, block.context, room.logits)
            _code_column(tile, block, room, own, column, state, buffer)
            for i in range(len(own)):
                for field in range(len(state)):
                    state[field] = fresh[field]
                numbers, lows, highs = (
                    block.problem[NUMBER, i:],
                    block.problem[LOW, i:],
                    block.problem[HIGH, i:],
                )
                mixture.code_numbers(
                    numbers, lows, highs, 1, room.mixture[:, :, i:], room.masses, state, buffer
                )
                bits[own[i], column] = 8 * state[POSITION] + WINDOW - np.log2(state[RANGE])


@compiled
def _code_column(
    tile: Tile,
    block: Block,
    room: _Room,
    turns: np.ndarray,
    column: int,
    state: np.ndarray,
    buffer: np.ndarray,
) -> None:
    """The last two terms are how far the row's earlier columns lay from their mixtures' means."""
    logits, terms, curves, errors, masses = room
    field, problem, shift = COLUMN + column, block.problem, tile.shifts[COLUMN + column]
    for i in range(0, REFERENCES * BLOCK, LANES):
        store(terms, i, load(problem, i))
    for earlier in range(COLUMNS - 1):
        for i in range(0, BLOCK, LANES):
            error = load(errors, earlier * BLOCK + i) * np.int32(earlier < column)
            error = context.rescaled(error, tile.shifts[COLUMN + earlier], shift)
            store(terms, (REFERENCES + earlier) * BLOCK + i, error)
    mixture.shape(logits, terms, shift, problem[SNAPS, 0] != 0, curves)
    numbers = problem[NUMBER]
    mixture.code_numbers(numbers, problem[LOW], problem[HIGH], len(turns), curves, masses, state, buffer)
    for i in range(len(turns)):
        value = numbers[i] + block.records[0, field, i]
        block.records[OWN, field, i] = tile.records[turns[i], field] = value
        errors[column, i] = (numbers[i] * mixture.MEAN_ONE - curves[0, mixture.CENTRE, i] + 2) >> 2
