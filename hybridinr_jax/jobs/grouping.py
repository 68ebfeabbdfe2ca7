"""Gather the tiles of consecutive frames into GoPCs. The groups depend on the data and the config alone."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hybridinr_jax.jobs.prepare import Prepared
from hybridinr_jax.packing.cells import estimated_bytes
from hybridinr_jax.packing.types import Tile
from hybridinr_jax.signals.codecs import Part

MAX_BYTES = 96 << 20  # held by one GoPC while it waits to be coded
MAX_ITEMS = 4096
PLAIN_BYTES, PLAIN_ITEMS = 8 << 20, 256  # the same for frames that wait for no network


@dataclass
class Gopc:
    parts: list[Part] = field(default_factory=list)  # each tile's octree, and then its values
    finished: list[Prepared] = field(default_factory=list)  # can be written once these parts are coded
    tiles: int = 0  # that have parts
    points: int = 0
    held_bytes: int = 0
    attribute_bytes: int = 0  # that packing has coded
    share: float = 0.0  # of the whole job
    expected: Counter[str] = field(default_factory=Counter)  # bytes, by the parts' role

    def add(self, tile: Tile) -> None:
        self.held_bytes += sum(map(len, tile.parts))
        self.attribute_bytes += len(tile.parts.attributes)
        self.parts += tile.signals
        if tile.signals:
            self.tiles += 1
            self.points += tile.octree.points if tile.octree else tile.rows
        if tile.octree:
            self.held_bytes += tile.octree.nodes
            if tile.offered or tile.parts.attributes:  # Alone, it has nothing to be weighed against.
                self.expected[tile.octree.role] += int(estimated_bytes(tile.octree))
        for values, size in tile.offered:
            self.held_bytes += sum(array.nbytes for array in values.arrays)
            self.expected[values.role] += int(size)

    def is_full(self, tiles: int, points: int) -> bool:
        if not self.parts:
            return self.held_bytes >= PLAIN_BYTES or len(self.finished) >= PLAIN_ITEMS
        large = self.tiles >= tiles and self.points >= points
        return large or self.held_bytes >= MAX_BYTES or len(self.finished) >= max(MAX_ITEMS, tiles)


def gather(inputs: Iterable[Prepared], total_size: int, tiles: int, points: int) -> Iterator[Gopc]:
    """Groups of at least `tiles` tiles and `points` points. A small remainder joins the last of them."""
    full: Gopc | None = None
    gopc = Gopc()
    for prepared in inputs:
        for tile in prepared.tiles or (None,):
            if gopc.is_full(tiles, points):
                if full:
                    yield full
                if not gopc.parts:
                    yield gopc
                full, gopc = gopc if gopc.parts else None, Gopc()
            gopc.share += prepared.source.size / max(total_size, 1) / max(len(prepared.tiles), 1)
            if tile:
                gopc.add(tile)
        gopc.held_bytes += sum(map(len, prepared.packed.preamble)) if prepared.packed else 0
        gopc.finished.append(prepared)
    if full and 4 * gopc.points < full.points:
        gopc = Gopc(*(getattr(full, name) + value for name, value in vars(gopc).items()))
    elif full:
        yield full
    yield gopc
