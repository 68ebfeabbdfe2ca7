"""Jobs stream, share the cores, and read only what they need."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.format.reader import Reader
from hybridinr_jax.jobs import coding, workers
from hybridinr_jax.jobs.workers import Runtime, Workers
from hybridinr_jax.signals.occupancy import octree


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, read = [], Reader.read
    monkeypatch.setattr(Reader, "read", lambda self, at, n: sizes.append(n) or read(self, at, n))
    return sizes


@pytest.fixture(scope="module")
def tiled():
    """A cloud of several tiles, and its stream."""
    positions = samples.terrain(1500)
    return positions, hpc.compress(
        positions, preset="fast", time_budget=0, geometry_only=True, verify=False, threads=3
    )


def test_one_frame_is_read_without_the_others(bytes_read):
    data = hpc.compress([samples.terrain(40, i) for i in range(20)], config=samples.small_gopcs(4))
    bytes_read.clear()
    with hpc.open(data) as frames:
        assert np.array_equal(frames[13].positions, samples.terrain(40, 13))
    assert sum(bytes_read) < len(data) / 6


def test_a_box_is_read_without_the_other_tiles(tiled, bytes_read):
    positions, data = tiled
    with hpc.open(data, box=((10, 20, -np.inf), (30, 25, np.inf))) as frames:
        found = frames[0].positions
    assert np.array_equal(
        np.unique(found, axis=0), positions.reshape(1500, 1500, 3)[10:31, 20:26].reshape(-1, 3)
    )
    assert sum(bytes_read) < len(data) / 2


def test_damage_names_the_tile(tiled):
    data = bytearray(tiled[1])
    data[len(data) // 2] ^= 1
    with pytest.raises(hpc.CodecError, match=r"frame 000000\.ply is damaged: tile 1"):
        hpc.verify(data)


def test_the_bytes_do_not_depend_on_the_threads():
    clouds = [samples.terrain(400), samples.scan(500), samples.terrain(250, 1)]
    one, several = (hpc.compress(clouds, preset="fast", time_budget=0, threads=threads) for threads in (1, 3))
    assert one == several


def test_few_or_large_tiles_get_substreams():
    def tile(points, nodes):
        return octree.Octree((np.empty(nodes, np.uint8),), points)

    assert [coding._substreams(tile(800_000, 300_000), tiles) for tiles in (1, 3, 32)] == [8, 4, 1]
    assert coding._substreams(tile(1_000_000, 5_000_000), 32) == 8
    assert coding._substreams(tile(1000, 5000), 1) == 1


def test_frames_are_written_before_later_ones_are_read(tmp_path):
    loaded, ahead = [], []

    class Lazy:
        def __len__(self):
            return 60

        def __getitem__(self, index):
            loaded.append(index)
            return samples.terrain(4, index)

    def progress(done):
        ahead.append(len(loaded) - 60 * done)

    hpc.compress(Lazy(), config=samples.small_gopcs(2), verify=False, threads=2, progress=progress)
    assert max(ahead) <= 2 * (coding.GOPCS_A_FIT + 1) + 5


def test_maps_nest_and_keep_their_order():
    with Workers(Runtime(threads=2)) as pool:
        sums = pool.map(lambda i: sum(pool.map(lambda j: sum(pool.map(int, range(j))), range(i))), range(12))
        assert list(sums) == [sum(sum(range(j)) for j in range(i)) for i in range(12)]


def test_the_substreams_of_one_task_spread_over_all_threads():
    together = threading.Barrier(3, timeout=60)
    with Workers(Runtime(threads=3)) as pool:
        (arrivals,) = pool.map(lambda _: sorted(pool.map(lambda _: together.wait(), range(3))), [0])
    assert arrivals == [0, 1, 2]


def test_work_ahead_keeps_within_the_memory_budget():
    started = []
    with Workers(Runtime(threads=8)) as pool:
        for done, _ in enumerate(pool.ahead(started.append, range(20), lambda _: workers.MEMORY_BYTES // 2)):
            assert len(started) <= done + 2


def test_workers_go_on_working_in_a_forked_process():
    script = """
import os, signal
from hybridinr_jax.jobs.workers import Runtime, Workers
pool = Workers(Runtime(threads=2))
list(pool.map(abs, range(99)))
if not os.fork():
    signal.alarm(60)
    os._exit(sum(pool.map(abs, [-1, -2])))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)
