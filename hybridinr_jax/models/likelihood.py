"""What a row of values costs under the networks' mixtures: `kernels/mixture.py` in floats, with gradients."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from hybridinr_jax.kernels.mixture import (
    FINEST,
    SCALE,
    SHARE_ONE,
    SHARES,
    SNAP,
    TERM_LIMIT,
    TERM_ONE,
    WEIGHT,
    WIDEST,
)
from hybridinr_jax.kernels.program import CURVE_LOGITS, LOGIT_ONE
from hybridinr_jax.models.products import transposed
from hybridinr_jax.signals.values.context import HIGH, LOW, NUMBER, SHIFT, SNAPS

LEAST_CHANCE = 2.0**-28  # about what the coder gives a number that no curve reaches


def value_bits(logits: Sequence[jax.Array], problems: jax.Array) -> jax.Array:
    """The bits of each row, from each column's logits [rows, width] and int32 [rows, COLUMNS, PROBLEM]."""
    rows = len(problems)
    # With rows along the last axis, every step below runs in full vectors.
    problems = transposed(problems.reshape(rows, -1).astype(jnp.float32)).reshape(len(logits), -1, rows)
    errors, bits = [jnp.zeros(rows)] * (len(logits) - 1), jnp.zeros(rows)
    for column, (own, problem) in enumerate(zip(logits, problems, strict=True)):
        own, unit = transposed(own).reshape(-1, CURVE_LOGITS, rows), jnp.exp2(problem[SHIFT])
        terms = [*problem[:NUMBER], *((error * unit).clip(-TERM_LIMIT, TERM_LIMIT) for error in errors)]
        blend = (
            jnp.where(problem[SNAPS], _snapped(own[:, SHARES:]), own[:, SHARES:]) * jnp.stack(terms)
        ).sum(axis=1)
        gaps = problem[NUMBER] - blend * (LOGIT_ONE / SHARE_ONE / TERM_ONE)
        weights = jnp.exp2(own[:, WEIGHT])
        weights /= weights.sum(axis=0)
        scales = own[:, SCALE] + problem[SHIFT]
        scales += jax.lax.stop_gradient(scales.clip(FINEST, WIDEST) - scales)
        chances = _chances(gaps, jnp.exp2(-scales), *(problem[end] == problem[NUMBER] for end in (LOW, HIGH)))
        bits -= jnp.log2((weights * chances).sum(axis=0) + LEAST_CHANCE)
        if column < len(errors):
            errors[column] = jax.lax.stop_gradient(TERM_ONE * (weights * gaps).sum(axis=0) / unit)
    return bits


def _snapped(logits: jax.Array) -> jax.Array:
    snap, whole = SNAP / LOGIT_ONE, SHARE_ONE / LOGIT_ONE
    return jnp.sign(logits) * (
        (abs(logits) - snap).clip(0, whole) + jax.nn.relu(abs(logits) - whole - 4 * snap)
    )


def _chances(gaps: jax.Array, slopes: jax.Array, lowest: jax.Array, highest: jax.Array) -> jax.Array:
    """Each curve's mass within half a step of the number, and beyond it if it is at a bound."""
    # Mirrored to lie above the mean, where small masses are not lost in rounding.
    inner, outer = jnp.where(gaps < 0, highest, lowest), jnp.where(gaps < 0, lowest, highest)
    near, far = (abs(gaps) - 0.5) * slopes, (abs(gaps) + 0.5) * slopes
    beyond_near = jnp.where(near < 0, 1 - _beyond(-near), _beyond(near))
    return jnp.maximum(jnp.where(inner, 1, beyond_near) - jnp.where(outer, 0, _beyond(far)), 0)


def _beyond(distance: jax.Array) -> jax.Array:
    distance = distance.clip(0, 40)
    return jnp.exp2(-distance - jnp.square(jax.nn.relu(1 - distance / 4)))
