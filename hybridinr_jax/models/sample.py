"""Nodes that a network learns from."""

from typing import Any, NamedTuple

import numpy as np


class Sample(NamedTuple):
    """A pytree of NumPy or JAX arrays. Batches of samples have further leading axes."""

    context: Any  # int32 [nodes, words], packed
    codes: Any  # uint8 [nodes], the children to predict; or for values, int32 [nodes, COLUMNS, PROBLEM]
    weights: Any  # float32 [nodes], what a node counts for: zero in padding and in a crop's halo
    # Only if a network has 27 taps: a kernel map [nodes, 27], or the places [nodes, PLACE] to hash for one.
    neighbours: Any = None

    def take(self, batches: np.ndarray) -> "Sample":
        """These batches, going round again after the last."""
        return Sample(*(None if own is None else own.take(batches, axis=0, mode="wrap") for own in self))
