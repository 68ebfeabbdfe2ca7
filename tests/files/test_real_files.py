"""Files as real programs save them: generated lookalikes, and any originals beside the repository."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from lookalike_files import lookalikes
from sample_files import independent, written

from hybridinr_jax import files

TABLE = Path(__file__).parents[3] / "shared" / "formats" / "EXPECTED.tsv"


class Case(NamedTuple):
    path: Path
    data: bytes
    summary: list[float]
    attributes: str


def summary(positions):
    """The number of points, that of the finite ones, and their lowest and highest corner."""
    finite = positions[np.isfinite(positions).all(axis=1)]
    corners = [*finite.min(axis=0).tolist(), *finite.max(axis=0).tolist()] if len(finite) else []
    return [len(positions), len(finite), *corners]


def cases():
    for name, (data, positions, attributes) in lookalikes().items():
        yield Case(Path(name), data, summary(positions), ",".join(attributes))
    for row in csv.DictReader(TABLE.read_text().splitlines() if TABLE.exists() else [], delimiter="\t"):
        path, corners = TABLE.with_name(row["file"]), [f"{end}_{a}" for end in ("min", "max") for a in "xyz"]
        keys = ["points", "finite_points", *(corners if int(row["finite_points"]) else [])]
        yield Case(path, path.read_bytes(), [float(row[key]) for key in keys], row["attributes"])


pytestmark = pytest.mark.parametrize("case", list(cases()), ids=lambda case: case.path.name)


def test_comes_back(case):
    cloud = files.read(case.data, case.path.suffix)
    assert files.matches(cloud, case.data)
    assert written(cloud) == case.data or b"binary_compressed" in case.data  # LZF's writers differ.
    positions, attributes = independent(written(cloud), case.path.suffix)
    assert (summary(positions), ",".join(attributes)) == (case.summary, case.attributes)


def test_means_what_another_reader_finds(case):
    positions, attributes = independent(case.data, case.path.suffix)
    cloud = files.plain(files.read(case.data, case.path.suffix))
    np.testing.assert_array_equal(cloud.positions, positions)
    if case.path.suffix == ".pts":  # The format names its columns, and the other reader only numbers them.
        attributes = dict(zip(("intensity", "red", "green", "blue"), attributes.values(), strict=True))
    for name, column in attributes.items():
        parts = {name: column} if column.ndim == 1 else {f"{name}_{i}": c for i, c in enumerate(column.T)}
        for part, values in parts.items():
            np.testing.assert_array_equal(cloud.attributes[part], values)


def test_positions_alone_make_a_valid_file(case):
    alone = written(files.geometry_only(files.read(case.data, case.path.suffix)))
    assert summary(independent(alone, case.path.suffix)[0]) == case.summary
