"""Groups of context that a researcher defines, in the file that HYBRIDINR_FEATURES names.

A stream names its model's groups, and never the code for them: opening one must run nothing that it chose.
"""

import os
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels.program import SIGNED, Input
from hybridinr_jax.signals.occupancy.groups import GROUPS

VARIABLE = "HYBRIDINR_FEATURES"


class Known(NamedTuple):
    """All that a decoder has of one scale before a stage."""

    cells: np.ndarray  # int64 [nodes, 3], in Morton order
    codes: np.ndarray  # uint8 [nodes + 1], each node's children; zero if not yet coded, and at the end
    neighbours: np.ndarray  # uint32 [nodes, 27], rows of those; `nodes` where there is none
    scale: int  # from the finest


Fill = Callable[[Known, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Feature:
    group: Input
    fill: Fill

    def packed(self, known: Known, nodes: np.ndarray) -> np.ndarray:
        """int32 [len(nodes), words]."""
        name, shape = self.group.name, (len(nodes), self.group.width)
        numbers = np.asarray(self.fill(known, nodes.copy()))
        if numbers.shape != shape or numbers.dtype.kind not in "biu":
            found = f"{numbers.dtype} {numbers.shape}"
            raise CodecError(f"the feature {name} is not filled: it gave {found}; return integers {shape}")
        if numbers.min() < SIGNED[0] or numbers.max() > SIGNED[1]:
            raise CodecError(f"the feature {name} is out of range; clip it to {SIGNED[0]} and {SIGNED[1]}")
        channels = np.zeros((len(nodes), 4 * self.group.words), np.int8)
        channels[:, : self.group.width] = numbers
        return channels.view(np.int32)


def feature(width: int) -> Callable[[Fill], Feature]:
    """Make a function a group of context, under the function's name."""
    return lambda fill: Feature(Input(fill.__name__, width, bits=False), fill)


def own_features() -> dict[str, Feature]:
    return _in_file(os.environ[VARIABLE]) if os.environ.get(VARIABLE) else {}


@cache
def _in_file(path: str) -> dict[str, Feature]:
    try:
        defined = runpy.run_path(path).values()
    except Exception as error:
        raise CodecError(
            f"{path} failed ({type(error).__name__}: {error}); correct it or {VARIABLE}"
        ) from error
    found = {own.group.name: own for own in defined if isinstance(own, Feature)}
    if taken := found.keys() & GROUPS.keys():
        raise CodecError(f"{path}: there is already a group of context named {min(taken)}; rename yours")
    return found
