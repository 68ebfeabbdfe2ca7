"""The research API, with the example of docs/research.md."""

import doctest
from pathlib import Path

import numpy as np
import pytest
from clouds import surface

import hybridinr_jax as hpc
from hybridinr_jax import CodecError, research


@pytest.fixture(scope="module")
def study():
    return research.Study(surface(12), "dense")


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Path(__file__).parents[2] / "docs" / "research.md"
    failed, attempted = doctest.testfile(str(page), module_relative=False)
    assert attempted > 10 and not failed


def test_an_enhancement_is_sent_as_it_was_given(study):
    change = {name: zeros + 3 / 128 for name, zeros in study.zeros().items()}
    mine = study.enhanced(change, step=[1.5] * len(change))
    decoded = research.layer.decode(study.model, mine.data).values()
    assert all(own.step == 384 and (own.integers == 2).all() for own in decoded)
    stream = hpc.compress(surface(12), models=[mine])
    assert mine.data in stream and hpc.info(stream).parts.model == 0


def test_mistakes_are_named(study):
    with pytest.raises(CodecError, match="hope to 1"):
        research.Study(surface(12), "colour")
    with pytest.raises(CodecError, match="choose among 'occupancy'"):
        research.Study(surface(12), "dense", role="colour")
    with pytest.raises(CodecError, match="zeros"):
        study.enhanced({})
    with pytest.raises(CodecError, match="not finite"):
        study.enhanced({name: np.full(zeros.shape, np.nan) for name, zeros in study.zeros().items()})
    with pytest.raises(CodecError, match="step"):
        study.enhanced(study.zeros(), step=0)
