"""Compiling for a GPU that is not there. It needs the cuda12 extra, and changes JAX's settings for good."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

HAS_COMPILER = find_spec("jax_cuda12_plugin") is not None


def devices(*flags):
    command = [sys.executable, "-m", "hybridinr_jax.commands.devices", *flags]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.skipif(not HAS_COMPILER, reason="the cuda12 extra is not installed")
def test_both_signals_and_their_overfitting_compile():
    ran = devices("--compile-for=h100", "--models=dense,colour", "--json")
    jobs = {(result["job"], result["backend"]) for result in json.loads(ran.stdout)["results"]}
    assert ran.returncode == 0, ran.stdout
    assert {("overfit the model dense, 4 at once", "xla"), ("decode with the model colour", "pallas")} <= jobs


@pytest.mark.skipif(HAS_COMPILER, reason="the cuda12 extra is installed")
@pytest.mark.parametrize(("gpu", "remedy"), [("h100", "[cuda12]"), ("h1000", "choose h100")])
def test_what_cannot_be_compiled_for_gets_one_line(gpu, remedy):
    ran = devices(f"--compile-for={gpu}", "--models=colour")
    (line,) = ran.stderr.splitlines()
    assert ran.returncode == 1 and remedy in line
