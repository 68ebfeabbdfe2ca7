"""Some columns of a tile for the networks to code, and what a decoder knows before them."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

COLUMNS, GUIDES = 3, 2  # at most
VALUE_BITS, CELL_BITS = 22, 21


class Search(IntEnum):
    """How the rows lie, and so how a row's references are found."""

    VOXELS = 0  # cells that touch
    RASTER = 1  # pixels or a scanner's shots, whose cell is (echo, line, place along the line)
    NEAREST = 2  # scattered points
    CHAIN = 3  # the rows before; cells are not known


@dataclass(frozen=True, eq=False)
class Surroundings:
    search: Search
    cells: np.ndarray  # unsigned [3, rows], below 2 ** CELL_BITS
    guides: np.ndarray  # unsigned [0 to GUIDES, rows], below 2 ** VALUE_BITS: known columns that vary alike
    chained: bool = False  # each column is predicted less the one before it, as suits colours

    @property
    def rows(self) -> int:
        return self.cells.shape[1]


@dataclass(frozen=True, eq=False)
class Values:
    surroundings: Surroundings
    columns: np.ndarray  # unsigned [1 to COLUMNS, rows], below 2 ** VALUE_BITS
    role: str = ""  # what they measure; the tiles of a GoPC that agree in it share an enhancement

    @property
    def nodes(self) -> int:
        """A row is to a value network what a node of an octree is to an occupancy network."""
        return self.surroundings.rows

    points = nodes

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.columns, self.surroundings.cells, self.surroundings.guides
