import signal
import socket

import pytest
from stream import samples
from values.test_streams import as_cloud, assert_same, unfitted

import hybridinr_jax as hpc
from hybridinr_jax.jobs import cluster

clusters = pytest.importorskip("stream.clusters")


def test_a_job_outlives_a_worker_and_writes_the_bytes_of_a_local_run(tmp_path):
    frames, config = samples.sequence(tmp_path / "frames", 8), samples.small_gopcs(1)
    hpc.encode(frames, tmp_path / "local.hpc", config=config)
    with clusters.losing_a_worker() as (address, workers):
        hpc.encode(frames, tmp_path / "remote.hpc", config=config, scheduler=address)
        assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
        hpc.decode(tmp_path / "remote.hpc", tmp_path / "back", scheduler=address)
    assert (tmp_path / "remote.hpc").read_bytes() == (tmp_path / "local.hpc").read_bytes()
    assert samples.contents(tmp_path / "back") == samples.contents(frames)


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(hpc.CodecError, match=f"no scheduler answers at {address}"):
            hpc.compress(samples.terrain(4), preset="fast", scheduler=address)


def test_workers_code_values_as_a_local_run_does():
    cloud, config = as_cloud("8 bits"), unfitted()
    with clusters.losing_a_worker() as (address, _):
        data = hpc.compress(cloud, config=config, scheduler=address)
        assert_same(cloud, *hpc.decompress(data, scheduler=address))
    assert data == hpc.compress(cloud, config=config)
    assert hpc.info(data).parts.values
