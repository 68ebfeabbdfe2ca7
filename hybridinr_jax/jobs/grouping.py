"""Gather the tiles of consecutive frames into GoPCs. The groups depend on the data and the config alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hybridinr_jax.jobs.prepare import Prepared
from hybridinr_jax.signals.occupancy.octree import Octree

MAX_BYTES = 96 << 20  # held by one GoPC while it waits to be coded
MAX_ITEMS = 4096


@dataclass
class Gopc:
    octrees: list[Octree] = field(default_factory=list)
    finished: list[Prepared] = field(default_factory=list)  # can be written once these octrees are coded
    points: int = 0
    held_bytes: int = 0
    share: float = 0.0  # of the whole job


def gather(inputs: Iterable[Prepared], total_size: int, tiles: int, points: int) -> Iterator[Gopc]:
    """Groups of at least `tiles` tiles and `points` points. A small remainder joins the last of them."""
    full: Gopc | None = None
    gopc = Gopc()
    for prepared in inputs:
        for tile in prepared.tiles or (None,):
            large = len(gopc.octrees) >= tiles and gopc.points >= points
            if large or gopc.held_bytes >= MAX_BYTES or len(gopc.finished) >= max(MAX_ITEMS, tiles):
                if full:
                    yield full
                full, gopc = gopc, Gopc()
            gopc.share += prepared.source.size / max(total_size, 1) / max(len(prepared.tiles), 1)
            gopc.held_bytes += sum(map(len, tile.parts)) if tile else 0
            if tile and tile.octree:
                gopc.octrees.append(tile.octree)
                gopc.points += tile.octree.points
                gopc.held_bytes += tile.octree.nodes
        gopc.held_bytes += sum(map(len, prepared.packed.preamble)) if prepared.packed else 0
        gopc.finished.append(prepared)
    if full and 4 * gopc.points < full.points:
        gopc = Gopc(*(getattr(full, name) + value for name, value in vars(gopc).items()))
    elif full:
        yield full
    yield gopc
