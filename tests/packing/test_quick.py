"""The quick methods are exact on any indices, do as their page says, and make a scanner's habits free."""

from contextlib import suppress

import numpy as np
import pytest
from packing import clouds
from packing.clouds import bits_a_point, contents, unpacked
from packing.test_format import damaged
from reference import packing as reference
from stream import samples

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.packing import listing
from hybridinr_jax.packing.columns import KnownColumns, Method, Plan, read_column, write_column
from hybridinr_jax.packing.frame import pack
from hybridinr_jax.packing.grid import Grid, ordered_bits
from hybridinr_jax.packing.quantise import Quantised
from hybridinr_jax.packing.types import Effort, Mode
from hybridinr_jax.packing.wire import Reader, Writer

QUICK = Effort(quick=True)
ROWS = 701
GUIDED = {"key": 1, "guides": (2, 0, 1)}
PLANS = [
    Plan(Method.ADJACENT, 1, guides=(2, 0, 1)),
    Plan(Method.DIFFERENCE, 1, **GUIDED),
    Plan(Method.DIFFERENCE, 9, **GUIDED),
    Plan(Method.DIFFERENCE, 0, **GUIDED),
    Plan(Method.SUCCESSOR, **GUIDED),
    *(Plan(Method.CLOCK, width, **GUIDED) for width in (0, 4, 8)),
    *(Plan(method, argument, **GUIDED) for method in (Method.RUNS, Method.COPY) for argument in (0, 1)),
    Plan(Method.SLOPES, **GUIDED),
    Plan(Method.INDICES, **GUIDED),
]


def whole(values):
    return Quantised(Grid(), values.astype(np.int64), values)


def table_for(plan, wild):
    """Three columns to draw on, and one for the plan: a steady walk, perhaps with extreme values in it."""
    random = np.random.default_rng(0)
    key = np.cumsum(random.random(ROWS) < 0.9) % 9
    walk = np.cumsum(key * 3 + random.integers(0, 2, ROWS))
    earlier = [whole(column) for column in (np.arange(ROWS) // 9, key, walk // 40)]
    if plan.method == Method.CLOCK and plan.argument:
        times = (np.cumsum(key + 1) * 1.152e-6 - 0.002).astype(f"f{plan.argument}")
        times = clouds.with_oddities(np.repeat(times[:, None], 3, axis=1))[:, 0].copy() if wild else times
        return [*earlier, Quantised(Grid(ordered=True), ordered_bits(times), times)]
    values = np.where(wild & (random.random(ROWS) < 0.1), clouds.extremes("i8", ROWS)[:, 0], walk)
    narrowed = {Method.SUCCESSOR: (values % 200 if wild else key) - 77, Method.ADJACENT: values.astype("i4")}
    return [*earlier, whole(narrowed.get(plan.method, values))]


def written(columns, plan):
    out, table = Writer(), KnownColumns(ROWS)
    for number, column in enumerate(columns):
        write_column(out, table, number, column, plan if number == 3 else Plan(Method.INDICES))
    return bytes(out), table


def read(data, columns):
    source, table = Reader(data), KnownColumns(ROWS)
    for number, column in enumerate(columns):
        read_column(source, table, number, column.values.dtype)
    return table


def name_of(plan):
    return f"{plan.method.name}-{plan.argument}"


@pytest.mark.parametrize("wild", [False, True], ids=["steady", "wild"])
@pytest.mark.parametrize("plan", PLANS, ids=name_of)
def test_the_encoder_and_both_decoders_agree(plan, wild):
    columns = table_for(plan, wild)
    data, encoded = written(columns, plan)
    decoded, source, values, known = read(data, columns), reference.Fields(data), {}, {}
    for number, column in enumerate(columns):
        values[number] = reference.column(source, number, column.values.dtype, ROWS, values, known)
    assert values[3].tobytes() == decoded.values[3].tobytes() == columns[3].values.tobytes()
    assert known[3].errors == decoded.known[3].errors.tolist() == encoded.known[3].errors.tolist()


@pytest.mark.parametrize("plan", PLANS, ids=name_of)
def test_damage_gives_a_codec_error_or_some_column(plan):
    columns, random = table_for(plan, wild=False), np.random.default_rng(0)
    data, start = written(columns, plan)[0], len(written(columns[:3], plan)[0])
    for _ in range(60):
        with suppress(CodecError):
            assert len(read(data[:start] + damaged(data[start:], random), columns).values[3]) == ROWS


def column_bits(cloud, effort, monkeypatch):
    """The bits a point of each column, in a list."""
    bits, write = {}, listing.write_column

    def measure(out, table, column, *rest):
        before = len(out)
        write(out, table, column, *rest)
        bits[column] = 8 * (len(out) - before) / table.rows

    monkeypatch.setattr(listing, "write_column", measure)
    assert contents(unpacked(pack(cloud, Mode(), effort=effort, sensor_of=lambda *_: None))) == contents(
        cloud
    )
    return {name: bits[column] for column, name in enumerate(cloud.attributes, 3)}


@pytest.mark.parametrize("effort", [QUICK, Effort()], ids=["quick", "usual"])
def test_a_firing_order_and_its_clocks_cost_next_to_nothing(effort, monkeypatch):
    assert max(column_bits(clouds.firings(24_000), effort, monkeypatch).values()) < 0.3


def test_a_survey_is_predicted_along_its_rays(monkeypatch):
    cloud = clouds.slanted(20_000)
    alone = Writer()
    for axis in cloud.positions.T:
        alone.array(axis)
    packed = pack(cloud, Mode(), effort=QUICK)
    assert packed.tiles[0].octree is None and len(packed.tiles[0].parts.positions) < 0.65 * len(alone)


@pytest.mark.parametrize("cloud", [clouds.sweep(8000), clouds.survey(8000)], ids=["sweep", "survey"])
def test_the_quick_methods_stay_near_the_model(cloud):
    assert bits_a_point(pack(cloud, Mode(), effort=QUICK)) < 1.35 * bits_a_point(pack(cloud, Mode()))


@pytest.mark.parametrize("step", [1, 0.001, 257, None], ids=["whole", "decimal", "coarse", "none"])
def test_a_sample_finds_the_grid_and_what_it_misses_comes_back(step):
    random = np.random.default_rng(0)
    walk = np.cumsum(random.integers(-9, 10, (20_000, 3)), axis=0)
    positions = (walk * step if step else walk + random.random(walk.shape)).astype("f8")
    positions[[5, 9999], 1] = np.nan, np.pi
    packed = pack(Cloud(positions), Mode(), effort=QUICK)
    assert contents(unpacked(packed)) == contents(Cloud(positions))
    assert step is None or bits_a_point(packed) < 3 * np.log2(19) + 1


def test_only_dense_or_sorted_clouds_get_an_octree_in_a_hurry():
    cells = clouds.shell(12)
    kinds = cells, cells * 0.25 - 3, cells[:200], clouds.scattered(3000)
    octrees = [pack(Cloud(positions), Mode(), effort=QUICK).tiles[0].octree for positions in kinds]
    assert [tree is not None for tree in octrees] == [True, True, False, False]


def test_a_scan_is_encoded_without_jax(tmp_path):
    script = (
        "import sys, hybridinr_jax as hpc; from packing import clouds\n"
        "hpc.compress([clouds.slanted(3000), clouds.sweep(3000)], preset='fast')\n"
        "sys.exit('jax' in sys.modules)"
    )
    assert samples.run(script, tmp_path) == 0
