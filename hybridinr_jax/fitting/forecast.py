"""What the value networks will make of some columns once they are overfitted, judging by a sample of rows."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax.fitting.gopc import fit
from hybridinr_jax.fitting.tasks import steps_for
from hybridinr_jax.signals import enhancement
from hybridinr_jax.signals.model import Model
from hybridinr_jax.signals.values.payload import arrange
from hybridinr_jax.signals.values.references import rounds_of
from hybridinr_jax.signals.values.table import Search, Values
from hybridinr_jax.signals.values.walk import ValueCodec

# The most that overfitting is trusted to save of the base layer's bytes. A sensor has habits of its own to
# learn, so it saves much there; the attributes of scattered points are mostly noise.
SAVINGS = {Search.VOXELS: 0.15, Search.RASTER: 0.35, Search.NEAREST: 0.07, Search.CHAIN: 0.0}
# On a chain of positions it saves anything from a twentieth to a half, so a brief overfitting must tell.
REHEARSAL = {"steps": 192, "steps_per_million": 0, "rate": 0.012}
REHEARSED_ROWS = 100_000  # at least; fewer cannot teach a network a scanner's pattern
SAVINGS_AFTER_REHEARSAL = 0.04
RECORD_BYTES = 64  # that name the model, and hold the ranges and checksums


@dataclass(frozen=True, eq=False)
class Forecast:
    bank: Sequence[Model]
    config: ConfigDict  # for fitting values
    time_budget: float | None

    def __call__(self, values: Values, rows: np.ndarray, share: float) -> float:
        rounds, chosen = rounds_of(values.surroundings), np.zeros(values.nodes, bool)
        chosen[rows] = True
        tile, turns = arrange(values, rounds)[0], np.flatnonzero(chosen[rounds.order])
        codecs, kept = self._prospects(values, share)
        bits = min(codec.bits(tile, turns) for codec in codecs)
        return kept * bits / 8 * values.nodes / len(turns) + RECORD_BYTES

    def _prospects(self, values: Values, share: float) -> tuple[list[ValueCodec], float]:
        """The codecs to try, and the share of their bytes that overfitting should leave."""
        codecs, search = list(map(_base_codec, self.bank)), values.surroundings.search
        if self.time_budget == 0 or values.nodes < self.config.overfit.min_nodes:
            return codecs, 1
        kept = 1 - self.config.columns.hope
        if share < self.config.least_share or not steps_for([values], self.config.overfit):
            return codecs, kept
        if search == Search.CHAIN and values.nodes >= REHEARSED_ROWS and kept and self.time_budget is None:
            brief = deepcopy(self.config)
            brief.overfit.update(REHEARSAL)
            (refiner,) = fit([[values]], brief, self.bank[-1:])
            program = enhancement.apply(refiner.model, refiner.enhancement)
            return [ValueCodec(program)], kept * (1 - SAVINGS_AFTER_REHEARSAL)
        return codecs, kept * (1 - SAVINGS[search])


@lru_cache(maxsize=8)
def _base_codec(model: Model) -> ValueCodec:
    return ValueCodec(model.program)
