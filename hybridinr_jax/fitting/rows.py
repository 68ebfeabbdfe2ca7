"""Draw rows of values at random: with their context to learn from, or to try a program on."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.kernels.program import BLOCK, Input, Program
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.signals.model import Model
from hybridinr_jax.signals.values import context
from hybridinr_jax.signals.values.context import PROBLEM, Block, Tile
from hybridinr_jax.signals.values.payload import arrange
from hybridinr_jax.signals.values.references import rounds_of
from hybridinr_jax.signals.values.table import COLUMNS, Values
from hybridinr_jax.signals.values.walk import ValueCodec


def _chosen(
    parts: Sequence[Values], count: int, rng: np.random.Generator
) -> Iterator[tuple[Tile, np.ndarray]]:
    """Each tile with its share of `count` turns, which repeat only if there are too few."""
    ends = np.cumsum([values.nodes for values in parts])
    turns = ((np.arange(count) + rng.random(count)) * (ends[-1] / count)).astype(np.int64)
    for values, end, own in zip(parts, ends, np.split(turns, np.searchsorted(turns, ends[:-1])), strict=True):
        if len(own):
            yield arrange(values, rounds_of(values.surroundings))[0], own - (end - values.nodes)


def draw(
    parts: Sequence[Values],
    inputs: tuple[Input, ...],
    schedule: str,
    batches: int,
    size: int,
    rng: np.random.Generator,
) -> Sample:
    """A shuffled sample with leading axes [batches, size]. Its codes are each column's problem."""
    contexts = np.empty((batches * size, sum(group.words for group in inputs)), np.int32)
    problems = np.zeros((batches * size, COLUMNS, PROBLEM), np.int32)  # A missing column has no choice.
    places, block = rng.permutation(batches * size), context.block_for(inputs)
    for tile, turns in _chosen(parts, batches * size, rng):
        _describe(tile, block, turns, places[: len(turns)], contexts, problems)
        places = places[len(turns) :]
    shape = batches, size
    return Sample(
        contexts.reshape(*shape, -1), problems.reshape(*shape, COLUMNS, PROBLEM), np.ones(shape, np.float32)
    )


@compiled
def _describe(
    tile: Tile,
    block: Block,
    turns: np.ndarray,
    places: np.ndarray,
    contexts: np.ndarray,
    problems: np.ndarray,
) -> None:
    for first in range(0, len(turns), BLOCK):
        own = places[first : first + BLOCK]
        context.describe(tile, block, turns[first : first + BLOCK])
        for column in range(tile.columns):
            context.pose(tile, block, column)
            for i, place in enumerate(own):
                for k in range(PROBLEM):
                    problems[place, column, k] = block.problem[k, i]
        for i, place in enumerate(own):
            for word in range(contexts.shape[1]):
                contexts[place, word] = block.context[word, i]


def trial(
    parts: Sequence[Values], model: Model, batches: int, size: int, rng: np.random.Generator
) -> Callable[[Program], np.ndarray]:
    """A function that gives a program's mean bits a row in each batch."""
    chosen = list(_chosen(parts, batches * size, rng))

    def bits(program: Program) -> np.ndarray:
        codec = ValueCodec(program)
        shares = (
            [(tile, turns[batch::batches].copy()) for tile, turns in chosen] for batch in range(batches)
        )
        return np.array(
            [sum(codec.bits(*pair) for pair in own) / sum(len(t) for _, t in own) for own in shares]
        )

    return bits
