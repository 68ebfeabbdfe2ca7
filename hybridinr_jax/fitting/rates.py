"""The learning rate at each step."""

import numpy as np


def rates_at(steps: np.ndarray, total: int, rate: float, final_rate: float, spent: float = 0) -> np.ndarray:
    """A short warm-up, then a straight line down, as far as the steps or the `spent` share of time are."""
    warm = np.minimum(1, (steps + 1) / min(200, 1 + total / 20))
    return (warm * (rate + (final_rate - rate) * np.clip(steps / total, spent, 1)) * (steps < total)).astype(
        np.float32
    )
