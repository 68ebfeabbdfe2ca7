"""Choosing a backend, on machines that are only pretended."""

import json
import math
import os
import sys

import jax
import numpy as np
import pytest

from hybridinr_jax.commands import devices
from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels import autotune, backends, cpu, pallas_conv, processor, xla
from hybridinr_jax.kernels.known_answer import Definition, extreme_program
from hybridinr_jax.kernels.program import Program
from hybridinr_jax.kernels.sparse_conv import sparse_conv
from hybridinr_jax.signals import model

PROGRAM = extreme_program()


@pytest.fixture(autouse=True)
def forget():
    remembering = backends.fault_of, autotune._conv_winner
    for function in remembering:
        function.cache_clear()
    yield
    for function in remembering:
        function.cache_clear()


@pytest.fixture
def accelerator(monkeypatch, tmp_path):
    """A machine with a plugin and a device. Gives the list of the races that are run on it."""
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr(backends, "find_spec", lambda _: True)
    monkeypatch.setattr(backends, "_has_accelerator", lambda: True)
    monkeypatch.setattr(backends, "cache_folder", lambda: tmp_path)
    run = []
    monkeypatch.setattr(autotune, "quickest_backend", lambda _, rivals: run.append(list(rivals)) or "xla")
    return run


def break_backend(monkeypatch, broken, replacement):
    real = backends.unchecked
    monkeypatch.setattr(
        backends, "unchecked", lambda name, p: replacement() if name == broken else real(name, p)
    )


def wrong():
    return Definition(extreme_program(seed=1))


@pytest.mark.parametrize(
    ("replacement", "cause"), [(wrong, "wrong answers"), (lambda: 1 / 0, "does not run")]
)
def test_a_backend_that_fails_the_known_answer_is_refused(monkeypatch, replacement, cause):
    break_backend(monkeypatch, "xla", replacement)
    with pytest.raises(CodecError, match=f"xla backend.*{cause}.*--backend=cpu"):
        backends.create("xla", PROGRAM)


def test_a_backend_that_fails_only_with_many_logits_is_refused(monkeypatch):
    program = model.named("colour").program
    backends.create("xla", program)
    break_backend(monkeypatch, "xla", lambda: Definition(Program(program.ops, negated)))
    negated = {name: -tensor for name, tensor in program.tensors.items()}
    with pytest.raises(CodecError, match="xla backend gives wrong answers"):
        backends.create("xla", program)


def test_an_unknown_backend_is_named():
    with pytest.raises(CodecError, match="cuda; choose from auto, cpu"):
        backends.create("cuda", PROGRAM)


def test_auto_races_only_sound_backends_and_only_once(accelerator, monkeypatch, tmp_path):
    break_backend(monkeypatch, "pallas", wrong)
    assert all(isinstance(backends.create("auto", extreme_program(seed)), xla.Backend) for seed in (1, 2))
    assert accelerator == [["cpu", "xla"]]
    (note,) = tmp_path.iterdir()
    for stale in b"pallas", b"\xff":
        note.write_bytes(stale)
        assert isinstance(backends.create("auto", PROGRAM), xla.Backend) and note.read_text() == "xla"
    monkeypatch.setattr(backends, "_has_accelerator", lambda: False)
    assert isinstance(backends.create("auto", PROGRAM), cpu.Backend)


def test_a_wrong_or_failing_backend_loses_the_race(monkeypatch):
    monkeypatch.setattr(autotune, "NODES", 100)
    assert (
        autotune.quickest_backend(PROGRAM, {"cpu": wrong(), "pallas": None, "xla": xla.Backend(PROGRAM)})
        == "xla"
    )


def test_a_wrong_convolution_has_no_time():
    assert autotune.conv_seconds(lambda x, w, taps: sparse_conv(x, w[::-1], taps), 256, 8) == (
        math.inf,
        math.inf,
    )


@pytest.mark.parametrize("pallas_wins", [True, False])
def test_training_takes_pallas_where_it_wins(monkeypatch, pallas_wins):
    def seconds(convolution, *_):
        return 0, float(jax.numpy.where(convolution is sparse_conv, pallas_wins, 0.5))  # fails under a trace

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    monkeypatch.setattr(autotune, "conv_seconds", seconds)
    jax.eval_shape(lambda: autotune.quickest_conv() and np.zeros(1))
    kernels = pallas_conv.sparse_conv(pallas_conv.Target("gpu"))
    assert autotune.quickest_conv() is (kernels if pallas_wins else sparse_conv)


def test_the_race_counts_only_the_cores_that_the_process_may_use(monkeypatch, tmp_path):
    monkeypatch.setattr(autotune, "decoding_seconds", lambda _, seconds, __: seconds)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(processor, "CPU_QUOTA", tmp_path / "cpu.max")
    for allowed, quota, winner in (16, "max", "cpu"), (4, "max", "xla"), (16, "350000", "xla"):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, n=allowed: range(n), raising=False)
        processor.CPU_QUOTA.write_text(f"{quota} 100000\n")
        assert autotune.quickest_backend(PROGRAM, {"cpu": 8.0, "xla": 1.0}) == winner


def run_devices(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["hybridinr-devices", *arguments])
    devices.FLAGS.unparse_flags()
    devices.main(devices.FLAGS(sys.argv)[1:])


@pytest.mark.parametrize("name", ["dense-prior", "colour"])
def test_the_command_checks_and_times(monkeypatch, capsys, name):
    monkeypatch.setattr(devices, "CONV_WIDTHS", (8,))
    run_devices(monkeypatch, "--backends=cpu,xla", f"--models={name}", "--nodes=256", "--json")
    results = json.loads(capsys.readouterr().out)["results"]
    assert [result["backend"] for result in results] == ["cpu", "xla", "cpu", "xla", "xla", "xla"]
    assert not any(result["fault"] for result in results)
    assert all(result["nanoseconds_per_node"] > 0 for result in results[2:])


def test_the_command_fails_with_a_backend(monkeypatch, capsys):
    break_backend(monkeypatch, "pallas", wrong)
    with pytest.raises(CodecError, match="pallas failed"):
        run_devices(monkeypatch, "--backends=pallas", "--models=dense-prior")
    assert "gives wrong answers" in capsys.readouterr().out
