"""Overfit an enhancement layer to each of several GoPCs, under a frozen PPN and base layer."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax import forks
from hybridinr_jax.fitting import devices
from hybridinr_jax.fitting.rates import rates_at
from hybridinr_jax.fitting.tasks import Task
from hybridinr_jax.fitting.traced import traced
from hybridinr_jax.kernels.program import as_floats
from hybridinr_jax.signals.enhancement import STEP_ONE, Change

STEPS_PER_CALL = 32


def overfit(
    architecture: dict[str, Any],
    tensors: dict[str, np.ndarray],
    tasks: Sequence[Task],
    settings: ConfigDict,
    deadline: float | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> list[dict[str, Change]]:
    """The change to the base layer for each task, vmapped. One that diverges changes nothing.

    By `deadline`, on the monotonic clock, the learning rate has run down and the steps stop.
    """
    forks.require_jax()
    objective = json.dumps([architecture, settings.optimiser, settings.smc])
    shares = partial(jax.device_put, device=devices.split_along(0, len(tasks)))
    frozen = as_floats(tensors)
    nodes = shares(np.array([task.nodes / settings.rate_weight for task in tasks], np.float32))
    state = traced(objective, "start", frozen, shares(np.full(len(tasks), settings.step, np.float32)))
    longest, began, spent = max(task.steps for task in tasks), 0.0, 0.0
    for first in range(0, longest, STEPS_PER_CALL):
        steps = np.arange(first, first + STEPS_PER_CALL)
        rates = [
            rates_at(steps, task.steps, task.rate, settings.final_rate, settings.decay, spent)
            for task in tasks
        ]
        own = [task.batches.take(steps) for task in tasks]
        batches = tuple(jax.tree.map(lambda *arrays: np.stack(arrays), *own))
        state, losses, sizes, whole = traced(
            objective, "advance", frozen, state, nodes, *shares((batches, np.stack(rates)))
        )
        healthy = np.isfinite(losses).all(axis=1) & np.isfinite(sizes).all(axis=1)
        if deadline is not None:
            began = began or monotonic()  # after the first call, which may compile
            spent = (monotonic() - began) / (deadline - began) if deadline > began else 1.0
        progress(min(1.0, max(spent, (first + STEPS_PER_CALL) / longest)))
        if spent >= 1 or not healthy.any():
            break
    sizes, whole = jax.device_get((sizes, whole))
    return [
        {
            name: Change.of(round(STEP_ONE * size), values[index].astype(np.int32))
            if ok and np.isfinite(values[index]).all()
            else Change.of(STEP_ONE, np.zeros(values[index].shape, np.int32))
            for (name, values), size in zip(whole.items(), sizes[index], strict=True)
        }
        for index, ok in enumerate(healthy)
    ]
