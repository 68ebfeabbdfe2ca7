"""A forked process works, or says at once what to do."""

from stream import samples

START = """
import os, signal, sys, threading, time, traceback, warnings
from pathlib import Path
import pytest, hybridinr_jax as hpc
from stream import samples
warnings.simplefilter("ignore")

def in_child(work):
    if not os.fork():
        signal.alarm(100)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.wait()[1] == 0
"""


def test_after_laz_and_amid_other_work(tmp_path):
    script = """
from hybridinr_jax.jobs import tiles
from hybridinr_jax.jobs.workers import Runtime, Workers

def round_trip():
    hpc.encode(samples.write(Path("a.laz"), samples.scan(60_000)), preset="fast", time_budget=0, force=True)
    assert hpc.decode("a.laz.hpc", "b.laz", force=True).points == 60_000
    assert len(hpc.decompress(data)[0]) == 81

def hold(seconds):
    with tiles._building if seconds else threading.Lock():
        holding.set() if seconds else holding.wait()
        time.sleep(seconds)

data, holding = hpc.compress(samples.terrain(9), preset="fast"), threading.Event()
round_trip()
with hpc.Writer("live.hpc", preset="fast") as writer:
    next(Workers(Runtime(threads=2)).map(hold, [0, 0.3]))
    in_child(lambda: (round_trip(), writer.close()))
    writer.add_file("after the fork", b"")
assert len(hpc.verify("live.hpc").entries) == 1
"""
    assert samples.run(START + script, tmp_path) == 0


def test_after_jax(tmp_path):
    script = """
import jax
from hybridinr_jax.configs import presets
config = presets.get_config("fast")
config.overfit.update(steps=1, min_nodes=0)

def encode():
    pytest.raises(hpc.CodecError, hpc.compress, samples.terrain(30), config=config).match("spawn")
    pytest.raises(hpc.CodecError, hpc.compress, samples.terrain(9), backend="xla").match("spawn")
    assert len(hpc.decompress(hpc.compress(samples.terrain(30), config=config, time_budget=0))[0]) == 900

jax.numpy.ones(1).block_until_ready()
in_child(encode)
"""
    assert samples.run(START + script, tmp_path) == 0
