import numpy as np
import pytest

from hybridinr_jax.kernels.coder import SIGMOID, Coder
from hybridinr_jax.kernels.program import LOGIT_LIMIT, LOGIT_ONE, limit_of
from hybridinr_jax.signals import enhancement, model
from hybridinr_jax.signals.enhancement import MAX_SIZE, Change


def encoded(logits, bits):
    coder = Coder()
    coder.code(logits, bits.copy(), 0)
    return coder.finish()


def test_the_table_is_a_sigmoid():
    logits = np.arange(-LOGIT_LIMIT, LOGIT_LIMIT + 1) / LOGIT_ONE
    assert np.array_equal(SIGMOID, np.round(65536 / (1 + np.exp(-logits))).clip(1, 65535))


@pytest.mark.parametrize("spread", [0, 50, 400, 5000])
@pytest.mark.parametrize("honest", [True, False])
def test_bits_round_trip_at_their_entropy(spread, honest):
    rng = np.random.default_rng(spread)
    logits = rng.integers(-spread, spread + 1, 20000).clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    chances = SIGMOID[logits + LOGIT_LIMIT] / 65536
    bits = ((rng.random(len(logits)) < chances) == honest).astype(np.uint8)
    payload, back = encoded(logits, bits), np.zeros_like(bits)
    Coder(payload).code(logits, back, 0)
    assert np.array_equal(back, bits)
    assert len(payload) <= -np.log2(np.where(bits, chances, 1 - chances)).sum() / 8 + 2


def test_an_enhancement_round_trips_and_changes_only_the_base_layer():
    base, rng = model.named("dense"), np.random.default_rng(0)
    changes = {
        name: Change.of(
            32 * (8 + 30 * index),
            rng.laplace(0, index**2, tensor.shape).clip(-MAX_SIZE, MAX_SIZE).astype(np.int32),
        )
        for index, (name, tensor) in enumerate(list(base.refined.items())[:8])
    }
    changes = {
        name: Change.of(256, np.zeros(t.shape, np.int32)) for name, t in base.refined.items()
    } | changes
    data = enhancement.encode(changes)
    decoded, program = enhancement.decode(base, data), enhancement.apply(base, data)
    assert all(np.array_equal(decoded[name].integers, change.integers) for name, change in changes.items())
    for name, tensor in base.program.tensors.items():
        change = np.floor(changes[name].step * changes[name].integers / 256 + 0.5) if name in changes else 0
        assert np.array_equal(
            program.tensors[name], np.clip(tensor + change, -limit_of(tensor), limit_of(tensor))
        )
    assert all(name.startswith("dar/") for name in changes)
