"""Code whole numbers with a mixture of a few logistic curves, computed in integers from a network's logits.

For each curve the network gives a weight, a scale, and the shares of some terms whose sum is the curve's
mean. The terms are differences between earlier numbers, so narrow logits serve numbers of any range.

A number is found by a search that narrows its bounds sixteen ways at a time, with one cut in each lane.
"""

from typing import Any

import numpy as np

from hybridinr_jax.kernels.coder import DECODING, LOW, POSITION, RANGE, narrowed
from hybridinr_jax.kernels.jit import inlined
from hybridinr_jax.kernels.program import BLOCK, CURVE_LOGITS, LOGIT_ONE
from hybridinr_jax.kernels.vector import (
    LANES,
    clip,
    count_lanes,
    load,
    maximum,
    minimum,
    quotient,
    store,
    where,
)

WEIGHT, SCALE, SHARES = range(3)  # a curve's logits; the first two are logarithms to base 2
TERMS = CURVE_LOGITS - SHARES
SHARE_ONE = 256  # the logit that takes a whole term
# Where shares snap, a logit within SNAP of 0 gives exactly 0, and one up to three times that beyond a whole
# share gives exactly that. A network can then copy or extrapolate large terms without adding its own noise.
SNAP = 32
TERM_ONE, TERM_LIMIT = 4, 1 << 17  # terms are in quarters
MEAN_ONE, MEAN_LIMIT = 16, 1 << 21  # means are in sixteenths
FINEST, WIDEST = -5, 16  # the logarithms of the scales that a curve can have
MOST_BITS = 96  # more than any number can take

# A mixture is int32 [1 + curves, 4, BLOCK]: first three numbers about the whole, then four for each curve.
CENTRE, _STEP, _MASS = range(3)
_MEAN, _WEIGHT, _SLOPE, _OCTAVE = range(4)
_ONE = 4096  # of an exponent, and of a distance from a mean in units of the scale
_LANE = np.arange(LANES, dtype=np.int32)
S: Any = np.int64
U = np.uint64


@inlined
def _half_to(fraction: Any) -> Any:
    """About `65536 * 0.5 ** (fraction / 4096)`, along a parabola, for fractions below 4,096."""
    return 65536 - ((fraction * (43691 - ((fraction * 10923) >> 12))) >> 12)


@inlined
def _snapped(logit: Any) -> Any:
    size = clip(abs(logit) - SNAP, 0, SHARE_ONE) + maximum(abs(logit) - (SHARE_ONE + 4 * SNAP), 0)
    return where(logit < 0, -size, size)


@inlined
def shape(logits: np.ndarray, terms: np.ndarray, shift: int, snaps: bool, mixture: np.ndarray) -> None:
    """Fill in a mixture from `logits` [CURVE_LOGITS * curves, BLOCK] and `terms` [TERMS, BLOCK].

    `shift` is added to the logarithm of every scale.
    """
    curves = len(mixture) - 1
    for i in range(0, BLOCK, LANES):
        heaviest = load(logits, WEIGHT * BLOCK + i)
        for curve in range(1, curves):
            heaviest = maximum(heaviest, load(logits, (curve * CURVE_LOGITS + WEIGHT) * BLOCK + i))
        weights = octaves = centre = heaviest & 0
        for curve in range(curves):
            at, to = curve * CURVE_LOGITS * BLOCK + i, 4 * (1 + curve) * BLOCK + i
            blend = heaviest & 0
            for term in range(TERMS):
                share = load(logits, at + (SHARES + term) * BLOCK)
                blend += (_snapped(share) if snaps else share) * load(terms, term * BLOCK + i)
            lighter = (heaviest - load(logits, at + WEIGHT * BLOCK)) * (_ONE // LOGIT_ONE)
            weight = maximum(_half_to(lighter & (_ONE - 1)) >> (4 + (lighter >> 12)), 1)
            scale = load(logits, at + SCALE * BLOCK) + (shift - FINEST) * LOGIT_ONE
            scale = clip(scale, 0, (WIDEST - FINEST) * LOGIT_ONE) * (_ONE // LOGIT_ONE)
            store(mixture, to + _MEAN * BLOCK, clip((blend + 32) >> 6, -MEAN_LIMIT, MEAN_LIMIT))
            store(mixture, to + _WEIGHT * BLOCK, weight)
            store(mixture, to + _SLOPE * BLOCK, _half_to(scale & (_ONE - 1)) >> 3)
            store(mixture, to + _OCTAVE * BLOCK, scale >> 12)
            weights += weight
        for curve in range(curves):
            to = 4 * (1 + curve) * BLOCK + i
            share = quotient(load(mixture, to + _WEIGHT * BLOCK) * 512 + (weights >> 1), weights)
            centre += share * load(mixture, to + _MEAN * BLOCK)
            octaves += share * load(mixture, to + _OCTAVE * BLOCK)
        store(mixture, CENTRE * BLOCK + i, (centre + 256) >> 9)
        store(mixture, _STEP * BLOCK + i, 1 << maximum((octaves >> 9) + FINEST - 1, 0))
        store(mixture, _MASS * BLOCK + i, weights * 1024)


@inlined
def _below(cuts: Any, mixture: np.ndarray, row: int) -> Any:
    """The mass below each cut. It never falls, and each curve's adds up to 1,024 times its weight."""
    mass, edges = cuts & 0, cuts * MEAN_ONE - MEAN_ONE // 2
    for curve in range(U(1), U(len(mixture))):
        weight, octave = mixture[curve, _WEIGHT, row], mixture[curve, _OCTAVE, row]
        gap, early = edges - mixture[curve, _MEAN, row], max(octave - 12, 0)  # to stay within 32 bits
        far = (minimum(abs(gap) >> early, (1 << 18) - 1) * mixture[curve, _SLOPE, row]) >> (octave - early)
        far = minimum(far, 24 * _ONE)
        bend = maximum(4 * _ONE - far, 0)
        exponent = far + ((bend * bend) >> 16)  # about log2(1 + 2 ** far)
        beyond = (_half_to(exponent & (_ONE - 1)) * weight) >> (6 + (exponent >> 12))
        mass += where(gap < 0, beyond, weight * 1024 - beyond)
    return mass


@inlined
def code_numbers(
    numbers: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    count: int,
    mixture: np.ndarray,
    masses: np.ndarray,
    state: np.ndarray,
    buffer: np.ndarray,
) -> None:
    """Code the first `count` numbers, each within its low and its high. A decoder writes them.

    Bounds must be below 2²⁶ in size. The mass outside them goes to the number at that end. `masses` is room
    for 17 numbers.
    """
    interval, decoding, lane = (state[LOW], state[RANGE], state[POSITION]), state[DECODING], load(_LANE, 0)
    for row in range(U(count)):
        low, end, step = S(lows[row]), S(highs[row]) + 1, S(mixture[0, _STEP, row])
        centre, before, through = (S(mixture[0, CENTRE, row]) + MEAN_ONE) >> 4, 0, S(mixture[0, _MASS, row])
        while end - low > 1:
            step = min(step, (end - low + LANES - 1) >> 4)
            first = max(min(centre - LANES // 2 * step, end - LANES * step), low)
            cuts = lane * step + first
            inside = cuts < end
            mass = where(lane, where(inside, _below(cuts, mixture, row), through), before)
            store(masses, 0, mass)
            masses[LANES], bins = through, count_lanes(inside)
            # Every bin gets one unit more than its mass, so that none is impossible.
            unit = S(U(interval[1]) // U(through - before + bins))
            if decoding:
                reached = mass - before + lane <= min(S(U(interval[0]) // U(unit)), 1 << 30)
            else:
                reached = cuts <= numbers[row]
            chosen = count_lanes(reached & inside & (lane > 0))
            start, through = S(masses[U(chosen)]), S(masses[U(chosen + 1)])
            interval = narrowed(
                interval, (start - before + chosen) * unit, (through - start + 1) * unit, buffer, decoding
            )
            low = first + chosen * step if chosen else low
            end = first + (chosen + 1) * step if chosen + 1 < bins else end
            before, step = start, 8 * step
        numbers[row] = low
    state[LOW], state[RANGE], state[POSITION] = interval
