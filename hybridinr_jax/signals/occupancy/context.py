"""What the networks see of a node: the groups in `groups.py`, packed for the nodes of one stage.

It depends only on coarser scales and earlier stages, whatever else the level has recorded. So training,
the encoder and the decoder all call `describe`.
"""

from itertools import product

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.kernels.program import BLOCK, padded
from hybridinr_jax.kernels.vector import AHEAD, LANES, load, narrow, prefetch, store
from hybridinr_jax.signals.occupancy import nearest_context
from hybridinr_jax.signals.occupancy.features import Feature, Known, own_features
from hybridinr_jax.signals.occupancy.groups import GROUPS, SCHEDULES
from hybridinr_jax.signals.occupancy.level import CENTRE, TAP_CHILD, TAP_PARENT, Level
from hybridinr_jax.signals.occupancy.octree import CHILD_COUNT


def prepare(level: Level, stage: int) -> None:
    """Work out what all nodes of a stage share. Call it for each stage in turn, before `describe`."""
    if stage == 0 and level.tree.reads("occupancy"):
        level.memo["cubes"] = np.empty((len(level.around), 6), np.int64)
        level.for_parents(_cubes, level.around, level.parent_codes, level.memo["cubes"])
    if stage == 0:
        level.memo["statistics"] = np.array([_statistics(level.parent_codes[:-1]), 0], np.int32)
    if stage == 1:
        level.memo["statistics"][1] = _statistics(level.known[level.slots[level.stages[0]]])
    for group in level.tree.inputs:
        if group.name not in GROUPS and group.name in own_features():
            _prepare_feature(level, stage, own_features()[group.name])


def _prepare_feature(level: Level, stage: int, feature: Feature) -> None:
    """An encoder's level has all its bytes, so the feature is shown only those of earlier stages."""
    codes, nodes = np.zeros(level.count + 1, np.uint8), level.stages[stage]
    for earlier in level.stages[:stage]:
        codes[earlier] = level.known[level.slots[earlier]]
    neighbours = level.neighbours.view()
    neighbours.flags.writeable = False  # The compiled loops index by them.
    table = level.memo[f"feature {feature.group.name}"] = np.empty(
        (level.count, feature.group.words), np.int32
    )
    if len(nodes):
        table[nodes] = feature.packed(
            Known(level.cells.astype(np.int64), codes, neighbours, level.below), nodes
        )


def describe(level: Level, stage: int, nodes: np.ndarray) -> np.ndarray:
    """Packed context, int32 [words, padded(len(nodes))], for uint32 `nodes` of this stage."""
    tree, stages = level.tree, SCHEDULES[level.tree.schedule]
    parity = stages[stage][0]
    coded = sum(1 << earlier for parities in stages[:stage] for earlier in parities)
    context = np.zeros((sum(group.words for group in tree.inputs), padded(len(nodes))), np.int32)
    row = 0
    for group in tree.inputs:
        out, row = context[row : row + group.words], row + group.words
        match group.name:
            case "children":
                _children(out, nodes, level.slots, level.around, level.known.view(np.int64), parity, coded)
            case "nearest":
                viewpoint = np.array(tree.viewpoint or (), np.int64)
                nearest_context.fill(
                    out, nodes, level.cells, level.lists, level.records, coded, viewpoint, level.below
                )
            case "occupancy":
                _occupancy(out, nodes, level.slots, level.memo["cubes"])
            case "ones":
                out[:] = 15
            case "place":
                _place(out, nodes, level.cells, level.scale, level.below)
                out[1:] = level.memo["statistics"][:, None]
            case "siblings":
                _siblings(out, nodes, level.slots, level.cells, level.parent_codes, level.below)
            case name if name in own_features():
                out[:, : len(nodes)] = level.memo[f"feature {name}"][nodes].T
            case name:
                raise CodecError(f"nothing fills the context {name!r}; define it as in docs/research.md")
    return context


@compiled
def _children(
    out: np.ndarray,
    nodes: np.ndarray,
    slots: np.ndarray,
    around: np.ndarray,
    known: np.ndarray,
    parity: int,
    coded: int,
) -> None:
    """26 bytes, zero for a neighbour that is absent or waits for its stage; then a bit for each waiting."""
    size, first = out.shape[1], np.uint64(TAP_PARENT[parity, 0])
    eights = np.zeros(14 * BLOCK, np.int64)  # by the parent's tap, less the first: its children's bytes
    for start in range(0, len(nodes), BLOCK):
        for i in range(min(BLOCK, len(nodes) - start)):
            parent = np.uint32(slots[nodes[np.uint64(start + i)]] >> 3)
            soon = 27 * np.int64(slots[nodes[np.uint64(min(start + i + AHEAD, len(nodes) - 1))]] >> 3)
            prefetch(around, soon + np.int64(first))
            prefetch(around, soon + np.int64(first) + 13)
            for corner in range(8):
                step = np.uint64(9 * (corner >> 2) + 3 * (corner >> 1 & 1) + (corner & 1))
                eights[step * np.uint64(BLOCK) + np.uint64(i)] = known[around[parent, first + step]]
        for neighbour in range(26):
            tap = neighbour + (neighbour >= CENTRE)
            child, row = TAP_CHILD[parity, tap], TAP_PARENT[parity, tap] - TAP_PARENT[parity, 0]
            is_coded = coded >> child & 1
            bit = 8 * neighbour if is_coded else 8 * 26 + neighbour
            for i in range(0, BLOCK, LANES):
                byte = narrow(load(eights, np.int64(row) * BLOCK + i) >> 8 * child) & 255
                at = (bit >> 5) * size + start + i
                store(out, at, load(out, at) | (byte if is_coded else byte != 0) << (bit & 31))


def _rows_of_two() -> np.ndarray:
    """By a parent's z tap, its byte and a child's x: those four children's bits in a plane of `_cubes`."""
    table = np.zeros((3, 256, 2), np.int64)
    for tap, window, x, y, z in product(range(3), *[range(2)] * 4):
        if 0 <= (column := 2 * tap + z - window) < 5:
            table[tap, :, x] |= (np.arange(256) >> 4 * x + 2 * y + z & 1) << 32 * window + 5 * y + column
    return table


_ROWS_OF_TWO = _rows_of_two()


@compiled
def _cubes(start: int, stop: int, around: np.ndarray, parent_codes: np.ndarray, cubes: np.ndarray) -> None:
    """The 6³ nodes about each parent, as six planes. A plane's halves are 6 × 5 bits, for even and odd z."""
    for parent in range(np.uint64(start), np.uint64(stop)):
        for x in range(3):
            low = high = 0
            for y in range(3):
                for z in range(3):
                    code = parent_codes[around[parent, 9 * x + 3 * y + z]]
                    low |= _ROWS_OF_TWO[z, code, 0] << 10 * y
                    high |= _ROWS_OF_TWO[z, code, 1] << 10 * y
            cubes[parent, 2 * x], cubes[parent, 2 * x + 1] = low, high


@compiled
def _occupancy(out: np.ndarray, nodes: np.ndarray, slots: np.ndarray, cubes: np.ndarray) -> None:
    """Four planes of 5 × 5 bits, a word each; the fifth plane fills the seven bits left in each."""
    for i in range(len(nodes)):
        slot = np.int64(slots[nodes[i]])
        parent, x, shift = np.uint32(slot >> 3), slot >> 2 & 1, 32 * (slot & 1) + 5 * (slot >> 1 & 1)
        fifth = cubes[parent, x + 4] >> shift & 0x1FFFFFF
        for plane in range(4):
            out[plane, i] = cubes[parent, x + plane] >> shift & 0x1FFFFFF | (fifth >> 7 * plane) << 25


@compiled
def _siblings(
    out: np.ndarray,
    nodes: np.ndarray,
    slots: np.ndarray,
    cells: np.ndarray,
    parent_codes: np.ndarray,
    below: int,
) -> None:
    """The parent's byte, the parity as one of eight bits, the scale in unary, and low bits of the cell."""
    scale = (1 << min(below, 10)) - 1
    for i in range(len(nodes)):
        node = nodes[i]
        slot = slots[node]
        low = (cells[node, 0] >> 1 & 3) | (cells[node, 1] >> 1 & 3) << 2 | (cells[node, 2] >> 1 & 3) << 4
        out[0, i] = parent_codes[np.uint32(slot >> 3)] | 256 << (slot & 7) | scale << 16 | low << 26


@compiled
def _place(out: np.ndarray, nodes: np.ndarray, cells: np.ndarray, scale: int, below: int) -> None:
    """The node's centre in 64ths of the root, about its middle, and the number of scales below."""
    for i in range(len(nodes)):
        word = np.int64(min(4 * below, 63) << 24)
        for axis in range(3):
            word |= ((64 * np.int64(cells[nodes[i], axis]) + 32 >> scale) - 32 & 255) << 8 * axis
        out[0, i] = word


@compiled
def _statistics(codes: np.ndarray) -> int:
    """Four bytes about a sample of these nodes: children a node, and the share that is thick in x, y, z."""
    children = thick_x = thick_y = thick_z = count = 0
    for i in range(0, len(codes), len(codes) // 4096 + 1):
        code, count = codes[i], count + 1
        children += CHILD_COUNT[code] - 1
        thick_x += (code & 0x0F != 0) & (code & 0xF0 != 0)
        thick_y += (code & 0x33 != 0) & (code & 0xCC != 0)
        thick_z += (code & 0x55 != 0) & (code & 0xAA != 0)
    count = max(count, 1)
    return (
        9 * children // count
        | 63 * thick_x // count << 8
        | 63 * thick_y // count << 16
        | 63 * thick_z // count << 24
    )
