"""The value networks' walk: exact on any numbers, and the same on every backend and in the plain decoder."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from flax import nnx
from ml_collections import ConfigDict
from reference import values as plain
from reference.model import read_model

from hybridinr_jax.errors import CodecError
from hybridinr_jax.fitting import rows
from hybridinr_jax.fitting.loop import mean_bits
from hybridinr_jax.kernels.known_answer import Definition
from hybridinr_jax.kernels.program import Program, as_floats, limit_of
from hybridinr_jax.models.hybrid import Hybrid, with_weights
from hybridinr_jax.signals import model
from hybridinr_jax.signals.values.references import NONE, rounds_of
from hybridinr_jax.signals.values.table import Search, Surroundings, Values
from hybridinr_jax.signals.values.walk import ValueCodec

COLOUR, VALUES = model.named("colour"), model.named("values")


def smooth(search, side=24, columns=3, size=40, seed=0, shuffled=False):
    """Waves with noise and outliers, on a slope or a raster with holes and second echoes."""
    rng = np.random.default_rng(seed)
    y, z = np.divmod(np.flatnonzero(rng.random(side * side) < 0.9), side)
    if shuffled:
        y, z = rng.permutation(np.stack([y, z], axis=1)).T
    x = rng.random(len(y)) < 0.2 if search == Search.RASTER else (y + z) // 3
    cells = np.stack([x, y, z]) * {Search.NEAREST: 150, Search.CHAIN: 0}.get(search, 1)
    waves = size * (2 + np.sin(y / 5 + np.arange(5)[:, None] / 3) * np.cos(z / 7))
    waves += rng.normal(0, size / 30, waves.shape) + size * 3 * (rng.random(waves.shape) < 0.01)
    numbers = waves.astype(np.uint32)
    guides = numbers[3 : 3 if search == Search.VOXELS else 5]
    return Values(
        Surroundings(search, cells.astype(np.uint32), guides, search == Search.VOXELS), numbers[:columns]
    )


def wild(original, seed):
    """The model with weights that drive its logits to their limits."""
    rng, tensors = np.random.default_rng(seed), original.program.tensors
    noisy = {
        name: rng.integers(-limit_of(t), limit_of(t), t.shape).astype(np.int16) for name, t in tensors.items()
    }
    return replace(original, program=Program(original.program.ops, noisy))


def comes_back(codec, values):
    data = codec.encode(values)
    assert np.array_equal(codec.decode(data, values.surroundings, len(values.columns)), values.columns)
    return data


@pytest.mark.parametrize("seed", range(24))
def test_any_numbers_come_back_under_any_weights(seed):
    rng = np.random.default_rng(seed)
    count, search = int(rng.choice([1, 2, 63, 65, 700, 5000])), Search(seed % 4)

    def numbers(rows, most_bits):
        tops = 1 << rng.integers(0, most_bits + 1, (rows, 1))
        return rng.integers(-tops // 4, tops * 5 // 4, (rows, count)).clip(0, tops - 1).astype(np.uint32)

    surroundings = Surroundings(search, numbers(3, 21), numbers(rng.integers(3), 22), bool(seed & 4))
    chosen = wild(VALUES, seed) if seed & 8 else VALUES
    comes_back(ValueCodec(chosen.program), Values(surroundings, numbers(rng.integers(1, 4), 22)))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("search", Search)
def test_references_are_from_earlier_rounds(search, shuffled):
    order, ends, references = rounds_of(smooth(search, 150, shuffled=shuffled).surroundings)
    starts = np.append(0, ends)[np.searchsorted(ends, np.arange(len(order)), side="right")]
    assert sorted(order) == list(range(len(order)))
    assert (references < starts[:, None]).all()
    assert np.mean(references[:, :4] != NONE) > 0.9


@pytest.mark.parametrize(
    ("search", "chosen", "options"),
    [
        (Search.VOXELS, COLOUR, {}),
        (Search.RASTER, VALUES, {"columns": 2, "size": 20_000}),
        (Search.NEAREST, VALUES, {"columns": 1}),
        (Search.NEAREST, wild(VALUES, 0), {"columns": 1, "shuffled": True, "side": 40, "size": 500_000}),
        (Search.CHAIN, VALUES, {"size": 3000}),
    ],
)
def test_the_plain_decoder_agrees(search, chosen, options):
    values = smooth(search, **options)
    cells, guides = values.surroundings.cells.T.tolist(), values.surroundings.guides.tolist()
    group = plain.Group(len(values.columns), search, values.surroundings.chained, cells, guides)
    data = comes_back(ValueCodec(chosen.program), values)
    assert np.array_equal(plain.decode(data, read_model(chosen.to_bytes()), group), values.columns)


@pytest.mark.parametrize("backend", ["xla", "pallas", "definition"])
def test_every_backend_writes_the_same_bytes(backend):
    values = smooth(Search.VOXELS, 9)
    codec = ValueCodec(COLOUR.program, backend.replace("definition", "cpu"))
    if backend == "definition":
        codec.backend = Definition(COLOUR.program)
    assert comes_back(codec, values) == ValueCodec(COLOUR.program, "cpu").encode(values)


@pytest.mark.parametrize(("search", "size"), [(Search.VOXELS, 40), (Search.RASTER, 5000)])
def test_the_float_network_spends_what_the_integer_program_does(search, size):
    values = smooth(search, 100, size=size)
    sample = rows.draw([values], VALUES.program.inputs, "", 1, values.nodes, np.random.default_rng(0))

    @jax.jit
    def bits(weights):
        network = with_weights(Hybrid(ConfigDict(VALUES.architecture), rngs=nnx.Rngs(0)), weights)
        return mean_bits(network, VALUES.program.inputs, jax.tree.map(lambda a: a[0], sample), rounding=False)

    real = 8 * len(ValueCodec(VALUES.program).encode(values)) / values.nodes
    assert real == pytest.approx(float(bits(as_floats(VALUES.program.tensors))), rel=0.01)


def test_damaged_bytes_give_an_error_or_numbers_within_the_bounds():
    values, codec, rng = smooth(Search.RASTER), ValueCodec(VALUES.program), np.random.default_rng(0)
    data, refused = codec.encode(values), 0
    for at in range(60):
        try:
            damaged = data[:at] + rng.bytes(rng.integers(3)) + data[at + 1 :]
            columns = codec.decode(damaged[: rng.choice([at, 9999])], values.surroundings, 3)
            assert 0 <= columns.min() <= columns.max() < 1 << 22
        except CodecError:
            refused += 1
    assert 10 < refused < 50


def test_a_model_that_reads_a_column_before_it_is_coded_is_refused():
    swap = {"first": "second", "second": "first"}
    ops = tuple(
        replace(op, name=swap[op.name]) if getattr(op, "name", "") in swap else op
        for op in COLOUR.program.ops
    )
    with pytest.raises(CodecError, match="not yet coded"):
        model.Model.from_bytes(replace(COLOUR, program=Program(ops, COLOUR.program.tensors)).to_bytes())
