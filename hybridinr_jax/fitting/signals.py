"""All that fitting and pretraining need to know of a signal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridinr_jax.fitting import rows, samples, tails, walks
from hybridinr_jax.kernels.program import Program
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.signals.values.groups import SCHEDULE


def _whole(part: Any, *_: Any, **__: Any) -> Any:
    return part


@dataclass(frozen=True)
class Signal:
    # (parts, inputs, schedule, batches, size, rng): nodes to learn from
    draw: Callable[..., Sample]
    # (parts, model, batches, size, rng): a function that gives a program's bits a node in each batch
    trial: Callable[..., Callable[[Program], np.ndarray]]
    # The share of a part that the networks code: under the base layer, while overfitting, and after it.
    cut: Callable[..., Any] = _whole
    contested: Callable[..., Any] = _whole
    recut: Callable[..., Any] = _whole
    # (part, walks): the part, such that those choices share one walk of it
    kept: Callable[..., Any] = _whole


OCCUPANCY = Signal(samples.draw, samples.trial, tails.cut, tails.contested, tails.recut, walks.kept)
VALUES = Signal(rows.draw, rows.trial)


def signal_of(schedule: str) -> Signal:
    return VALUES if schedule == SCHEDULE else OCCUPANCY
