"""Find the even steps that noisy measurements lie on, when each group of them has an offset of its own."""

from collections.abc import Sequence

import numpy as np

_LAGS = 1, 4, 16, 64, 256
_COHERENT = 0.08  # the least mean cosine of the phases, with a step that is really there
_MULTIPLES = 1, 2, 3, 4, 5, 8, 9, 10, 16, 18, 20, 25, 40, 50, 100, 200


def wrapped(cycles: np.ndarray) -> np.ndarray:
    return cycles - np.rint(cycles)


def wholes(values: np.ndarray) -> np.ndarray:
    """The nearest whole numbers, after the fraction that all of the values share is taken off."""
    return np.rint(values - np.angle(np.exp(2j * np.pi * values).sum()) / (2 * np.pi))


def pairs(values: np.ndarray, groups: np.ndarray, lags: tuple[int, ...] = _LAGS) -> tuple[np.ndarray, ...]:
    """Two arrays of rows: of one group, and `lags` apart in the order of their values."""
    order = np.lexsort((values, groups))
    low, high = np.concatenate([order[:-lag] for lag in lags]), np.concatenate([order[lag:] for lag in lags])
    together = groups[low] == groups[high]
    return low[together], high[together]


def frequency(differences: np.ndarray, lowest: int, bins: int) -> int | None:
    """The least whole number, from `lowest` to half of `bins`, that makes the differences nearly whole."""
    if len(differences) < 64:
        return None
    histogram = np.bincount(np.rint(differences * bins).astype(np.int64) % bins, minlength=bins)
    coherence = np.fft.rfft(histogram).real[lowest:] / len(differences)
    first = int(np.argmax(coherence >= 0.8 * coherence.max()))
    found = lowest + first + int(np.argmax(coherence[first : first + lowest // 4]))
    # The histogram's own bins can fake a step, so the verdict rests on the differences themselves.
    score = np.cos(2 * np.pi * found * differences).mean()
    return found if score > max(_COHERENT, 5 / len(differences) ** 0.5) else None


def finer(cycles: np.ndarray, others: Sequence[float] | np.ndarray = ()) -> float:
    """What to divide a step by, so that nearly all of these differences lie on it, and not only most.

    That is a small whole number, or one of the `others`.
    """
    factors, some = np.sort([*_MULTIPLES, *others]), cycles[:: len(cycles) // 2048 + 1]
    misses = np.quantile(np.abs(wrapped(factors[:, None] * some)), 0.95, axis=1) if len(some) else factors
    return float(factors[np.argmax(misses <= max(3 * misses.min(), 1e-6))])


def step(values: np.ndarray, groups: np.ndarray, reach: float, fewest: int = 4) -> float | None:
    """The step, from the differences of values that are within `reach`, which is at least `fewest` steps."""
    low, high = pairs(values, groups)
    differences = values[high] - values[low]
    differences = differences[(differences > reach / 8) & (differences < reach)]
    found = frequency(differences / (16 * reach), 16 * fewest, 1 << 17)
    if not found:
        return None
    size = 1 / sharpened(differences, found / (16 * reach))
    return size / finer(differences / size)


def sharpened(differences: np.ndarray, rough: float) -> float:
    """The frequency near a rough one that fits best."""
    for _ in range(2):
        counts = np.rint(differences * rough)
        weights = counts / (1 + (20 * (differences * rough - counts)) ** 2)
        rough = float((weights * counts).sum() / (weights * differences).sum())
    return rough


def drift(along: np.ndarray, cycles: np.ndarray, steepest: float) -> tuple[float, float]:
    """The slope and offset that best make `cycles - slope·along - offset` whole, for `along` within ±0.5."""
    bins = 1 << int(64 * steepest + 64).bit_length()
    places, waves = np.rint(along * (bins // 16)).astype(np.int64) % bins, np.exp(2j * np.pi * cycles)
    spectrum = np.fft.fft(np.bincount(places, waves.real, bins) + 1j * np.bincount(places, waves.imag, bins))
    slopes = np.fft.fftfreq(bins, 16 / bins)
    best = np.argmax(np.abs(spectrum) * (np.abs(slopes) <= steepest))
    return float(slopes[best]), float(np.angle(spectrum[best]) / (2 * np.pi))


def phase_lines(
    along: np.ndarray, cycles: np.ndarray, groups: np.ndarray, steepest: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each group, the slope and offset that make `cycles - slope·along - offset` nearly whole.

    Near pairs give a rough slope, with which the whole cycles between farther pairs can be counted.
    """
    count = int(groups.max()) + 1
    low, high = pairs(along, groups)
    runs, rises, owners = along[high] - along[low], cycles[high] - cycles[low], groups[low]
    slopes, reach = np.zeros(count), 0.2 / steepest
    for _ in range(24):
        near = np.flatnonzero((runs < reach) & (runs > reach / 16))
        run, owner = runs[near], owners[near]
        miss = wrapped(rises[near] - slopes[owner] * run)
        slopes += np.bincount(owner, run * miss, count) / (
            np.bincount(owner, run * run, count) + reach**2 / 4
        )
        if reach > 2 * runs.max(initial=0):
            break
        reach *= 2
    angles = 2 * np.pi * (cycles - slopes[groups] * along)
    sines, cosines = (np.bincount(groups, wave(angles), count) for wave in (np.sin, np.cos))
    return slopes, np.arctan2(sines, cosines) / (2 * np.pi)
