"""What packing hands to the container. Importing this module compiles and loads nothing heavy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np

    from hybridinr_jax.signals.occupancy.octree import Octree
    from hybridinr_jax.signals.values.table import Surroundings, Values

ValueReader = Callable[["Surroundings", int], "np.ndarray"]  # decodes one group of so many columns
Corner = tuple[float, float, float]
Box = tuple[Corner, Corner]


@dataclass(frozen=True)
class Mode:
    """What may be discarded. By default, nothing."""

    geometry_only: bool = False
    step: float | None = None
    any_order: bool = False

    @property
    def switches(self) -> list[str]:
        """As the command takes them."""
        named = ["--geometry-only"] * self.geometry_only + ["--any-order"] * self.any_order
        return named + [f"--step={self.step}"] * (self.step is not None)


@dataclass(frozen=True)
class Effort:
    """What the preset lets packing spend time on. It changes a stream's size, never what comes back."""

    quick: bool = False  # Use only the methods that code at about the speed of a general compressor.
    # What the value networks would make of some values, judging by these rows and by their kind's share of
    # the tile's bytes. Without it they get none.
    network_bytes: Callable[[Values, np.ndarray, float], float] | None = None


USUAL_EFFORT = Effort()
POINT_ORDER = "point order"  # among what a frame lost


class Parts(NamedTuple):
    """The bytes of a frame's preamble or of a tile, by what they describe. Most are often empty."""

    header: bytes = b""
    positions: bytes = b""
    order: bytes = b""
    attributes: bytes = b""


class Offered(NamedTuple):
    """Columns that packing leaves to the value networks."""

    values: Values
    size: float  # the bytes that they are expected to take


class DecodedTile(NamedTuple):
    cells: np.ndarray | None  # of the tile's octree, if it has one
    parts: Parts
    readers: tuple[ValueReader, ...] = ()


@dataclass(frozen=True)
class Tile:
    """Some nearby points of a frame, which decode without the other tiles."""

    octree: Octree | None  # None when `parts` holds the positions.
    parts: Parts
    rows: int
    # The least and greatest finite coordinates, with any scale and offset applied. None in a tile
    # with no finite position.
    box: Box | None = None
    offered: tuple[Offered, ...] = ()

    @property
    def signals(self) -> list[Octree | Values]:
        """What the networks are to code, in the order of its payloads."""
        return [*([self.octree] if self.octree else []), *(values for values, _ in self.offered)]

    def decoded(self) -> DecodedTile:
        """What a decoder will find."""
        readers = tuple(lambda *_, own=values: own.columns for values, _ in self.offered)
        return DecodedTile(self.octree.cells() if self.octree else None, self.parts, readers)


class Counted(NamedTuple):
    """Things that were discarded, whose numbers add up over frames."""

    number: int
    noun: str

    def __str__(self) -> str:
        return f"{self.number:,} {self.noun}{'s' * (self.number != 1)}"


@dataclass(frozen=True)
class Packed:
    preamble: Parts
    tiles: tuple[Tile, ...]  # Empty for a cloud of no points.
    discarded: tuple[str | Counted, ...] = ()  # For the user, such as "point order".
    max_error: float = 0.0  # The furthest that `step` moved a coordinate.
