"""The two signals that the networks predict, and what codes each."""

from hybridinr_jax.signals import enhancement
from hybridinr_jax.signals.model import Model
from hybridinr_jax.signals.occupancy.octree import Octree
from hybridinr_jax.signals.occupancy.walk import TileCodec
from hybridinr_jax.signals.values.table import Values
from hybridinr_jax.signals.values.walk import ValueCodec

Part = Octree | Values  # one tile's share of a signal
Codec = TileCodec | ValueCodec


def codec(model: Model, enhanced_by: bytes = b"", backend: str = "auto") -> Codec:
    if model.codes_values:
        return ValueCodec(enhancement.apply(model, enhanced_by), backend)
    return TileCodec(model, enhanced_by, backend)
