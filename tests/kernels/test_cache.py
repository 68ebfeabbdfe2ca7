"""No state of the cache of compiled loops can stop or crash a run."""

import numpy as np
import pytest
from numba.core import codegen

from hybridinr_jax.kernels import jit


def double(value):
    return 2 * value


def run(value=21):
    """Call the loop as a new process would. Says whether it came from the cache."""
    loop = jit.compiled(double)
    assert loop(value) == 2 * value
    return bool(loop.stats.cache_hits)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.mark.parametrize("damage", ["cut", "emptied", "zeroed", "another signature's"])
def test_damaged_code_is_compiled_again_and_replaced(folder, damage):
    assert not run() and run()
    (path,) = (folder / "loops").iterdir()
    assert not run(np.float32(1.5))
    (other,) = set(path.parent.iterdir()) - {path}
    data, third = path.read_bytes(), path.stat().st_size // 3
    zeroed = data[:third] + bytes(third) + data[2 * third :]
    path.write_bytes({"cut": data[:third], "emptied": b"", "zeroed": zeroed}.get(damage, other.read_bytes()))
    assert not run() and run()


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    folder.write_text("not a folder")
    assert not run() and not run()


def test_two_kinds_of_processor_keep_their_own_code(folder, monkeypatch):
    assert not run()
    with monkeypatch.context() as patch:
        patch.setattr(codegen.CPUCodegen, "magic_tuple", lambda _: ("another", "kind", ""))
        assert not run() and run()
    assert run()
