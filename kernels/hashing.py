"""A hash table of coordinates, built and probed under jit, and the kernel map that it gives."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np

from hybridinr_jax.kernels import PLACE

OFFSETS = np.array(list(product((-1, 0, 1), repeat=3)), np.int32)  # tap 9(dx+1) + 3(dy+1) + (dz+1)
SLOTS_PER_CELL = 4  # a sparse table keeps the longest probe short, and every query waits for that one


def bucket(count: int) -> int:
    """The size to pad `count` rows to, so that few shapes are ever compiled."""
    size = 256
    while size < count:
        size *= 4 if size < 1 << 14 else 2
    return size


def kernel_map(cells: np.ndarray) -> jax.Array:
    """`neighbours_of` for distinct int32 or uint32 cells [n, 3], padded to `bucket(n)` rows."""
    if cells.dtype not in (np.int32, np.uint32):
        raise TypeError(f"cells must be int32 or uint32, not {cells.dtype}")
    return neighbours_of(np.pad(cells, ((0, bucket(len(cells)) - len(cells)), (0, 0))), len(cells))


@jax.jit
def neighbours_of(cells: jax.Array, count: jax.Array) -> jax.Array:
    """The row of each cell's 3³ neighbours, int32 [n, 27], with n where there is none.

    The first `count` cells [n, 3] are real and distinct. The others are padding, and have no neighbours.
    """
    real = jnp.arange(len(cells)) < count
    return neighbours_in_patches(jnp.column_stack([cells, real.astype(cells.dtype)]))


@jax.jit
def neighbours_in_patches(places: jax.Array) -> jax.Array:
    """As `neighbours_of`, for several sets of cells that must not see each other.

    A place, a row of [n, PLACE], is a cell and then the number of its patch, which is 0 in padding.
    """
    cells, real = places[:, None, :3], places[:, 3] != 0
    wrapped = ((cells + OFFSETS.astype(cells.dtype) < cells) != (OFFSETS < 0)).any(axis=-1)
    return find(build(places, real), places, real[:, None] & ~wrapped)


def build(places: jax.Array, real: jax.Array) -> jax.Array:
    """An open-addressed table of row numbers. All rows try a slot at once, and the losers move on."""
    none = len(places)
    size = 1 << (SLOTS_PER_CELL * none).bit_length()
    rows = jnp.arange(none, dtype=jnp.int32)

    def insert(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        table, slots, waiting = state
        table = table.at[slots].min(jnp.where(waiting & (table[slots] == none), rows, none))
        return table, (slots + 1) % size, waiting & (table[slots] != rows)

    start: tuple[jax.Array, ...] = jnp.full(size, none, jnp.int32), _hash(places) % size, real
    return jax.lax.while_loop(lambda state: state[2].any(), insert, start)[0]


def find(table: jax.Array, places: jax.Array, wanted: jax.Array) -> jax.Array:
    """The rows [n, 27] of each place's neighbours; n for one that is absent or not wanted."""
    none, steps = len(places), np.pad(OFFSETS, ((0, 0), (0, 1))).astype(places.dtype)

    def probe(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        found, slots, waiting = state
        rows = table[slots]
        waiting &= rows != none
        # Stepping back from what was found spares the loop a 27-fold copy of the places.
        hit = waiting & (places.at[rows].get(mode="clip") - steps == places[:, None]).all(axis=-1)
        return jnp.where(hit, rows, found), (slots + 1) % len(table), waiting & ~hit

    start: tuple[jax.Array, ...] = (
        jnp.full(wanted.shape, none, jnp.int32),
        _hash(places[:, None] + steps) % len(table),
        wanted,
    )
    return jax.lax.while_loop(lambda state: state[2].any(), probe, start)[0]


def _hash(places: jax.Array) -> jax.Array:
    """Mix after every axis, so that lines and lattices do not collide."""
    value = jnp.zeros(places.shape[:-1], jnp.uint32)
    for axis in range(PLACE):
        value += jax.lax.bitcast_convert_type(places[..., axis], jnp.uint32)
        for factor in (0x9E3779B1, 0x85EBCA6B):
            value *= np.uint32(factor)
            value ^= value >> 15
    return value
