"""The learning rate at each step."""

import numpy as np


def rates_at(
    steps: np.ndarray, total: int, rate: float, final_rate: float, decay: float, spent: float = 0
) -> np.ndarray:
    """A short warm-up and a straight line down or, with `decay`, the paper's StepLR down to its floor.

    Either has gone as far as the steps or the `spent` share of the time.
    """
    done = np.clip(steps / total, spent, 1)
    if decay:
        rates = np.maximum(rate * (1 - decay) ** (done * total), final_rate)
    else:
        rates = np.minimum(1, (steps + 1) / min(200, 1 + total / 20)) * (rate + (final_rate - rate) * done)
    return (rates * (steps < total)).astype(np.float32)
