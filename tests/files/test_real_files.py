"""Files as real programs saved them. They lie beside the repository, so these tests skip without them."""

import csv
from pathlib import Path

import numpy as np
import pytest
from sample_files import independent, written

from hybridinr_jax import files

FOLDER = Path(__file__).parents[3] / "shared" / "formats"
TABLE = FOLDER / "EXPECTED.tsv"
EXPECTED = list(csv.DictReader(TABLE.read_text().splitlines(), delimiter="\t")) if TABLE.exists() else []

pytestmark = pytest.mark.parametrize("expected", EXPECTED, ids=lambda row: row["file"])


def assert_described(positions, expected):
    finite = positions[np.isfinite(positions).all(axis=1)]
    assert (len(positions), len(finite)) == (int(expected["points"]), int(expected["finite_points"]))
    if len(finite):
        bounds = [float(expected[f"{end}_{axis}"]) for end in ("min", "max") for axis in "xyz"]
        assert [*finite.min(axis=0).tolist(), *finite.max(axis=0).tolist()] == bounds


def test_comes_back(expected):
    path = FOLDER / expected["file"]
    cloud = files.read(path)
    assert files.matches(cloud, path.read_bytes())
    assert written(cloud) == path.read_bytes() or path.name.startswith("pcd_compressed")
    positions, attributes = independent(written(cloud), path.suffix)
    assert_described(positions, expected)
    assert ",".join(attributes) == expected["attributes"]


def test_means_what_another_reader_finds(expected):
    path = FOLDER / expected["file"]
    positions, attributes = independent(path.read_bytes(), path.suffix)
    cloud = files.plain(files.read(path))
    np.testing.assert_array_equal(cloud.positions, positions)
    for name, column in attributes.items():
        parts = {name: column} if column.ndim == 1 else {f"{name}_{i}": c for i, c in enumerate(column.T)}
        for part, values in parts.items():
            np.testing.assert_array_equal(cloud.attributes[part], values)


def test_positions_alone_make_a_valid_file(expected):
    path = FOLDER / expected["file"]
    assert_described(independent(written(files.geometry_only(files.read(path))), path.suffix)[0], expected)
