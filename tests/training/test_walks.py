from collections import Counter

import numpy as np
import pytest
from clouds import surface, sweep

from hybridinr_jax.configs import presets
from hybridinr_jax.fitting import gopc
from hybridinr_jax.signals.occupancy import level, octree


class Drawn(Exception):
    """Holds the sample, at the point where overfitting would start."""


def choices(monkeypatch, tile):
    """The sample that a tile is overfitted on, and how often each scale was built to get it."""
    built, build = Counter(), level.Level.__init__

    def counted(self, tree, scale, *rest):
        built[scale] += 1
        build(self, tree, scale, *rest)

    def stop(architecture, tensors, tasks, *_):
        raise Drawn(tasks[0].batches)

    config = presets.get_config("default")
    config.overfit.min_nodes = 0
    with monkeypatch.context() as patch, pytest.raises(Drawn) as caught:
        patch.setattr(level.Level, "__init__", counted)
        patch.setattr("hybridinr_jax.fitting.overfit.overfit", stop)
        gopc.fit([[tile]], config)
    return caught.value.args[0], built


@pytest.mark.parametrize("cells", [surface(90), sweep() * 5], ids=["dense", "sparse"])
@pytest.mark.parametrize("room", [0, 100_000], ids=["none", "for the coarsest scales"])
def test_one_walk_serves_every_choice_and_less_memory_changes_none(monkeypatch, cells, room):
    sample, built = choices(monkeypatch, octree.build(cells))
    assert set(built.values()) == {1}
    monkeypatch.setattr(gopc, "room_for_walks", lambda *_: room)
    again, built = choices(monkeypatch, octree.build(cells))
    assert max(built.values()) > 1 and (built[0] == 1) == bool(room)
    assert np.array_equal(sample.context, again.context) and np.array_equal(sample.codes, again.codes)
