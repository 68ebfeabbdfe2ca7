"""Starting JAX, in a new process, beside a plugin or a driver that is only pretended."""

import os
import subprocess
import sys

import pytest

PLUGIN = """
import os
from jax.extend.backend import register_backend_factory

def fail():
    raise RuntimeError("no driver; preallocation is " + os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"])

def initialize():
    {}
"""
FAILURES = {
    "loading": "fail()",
    "starting": "register_backend_factory('pretended', fail, priority=500, fail_quietly=False)",
}
CODE = """
from hybridinr_jax.kernels import accelerator, backends, cpu, known_answer
assert isinstance(backends.create("auto", known_answer.extreme_program()), cpu.Backend)
accelerator.start_jax()
import jax
print(jax.numpy.arange(4).sum())
"""


def run(folder, code, failure=None, **variables):
    if failure:
        (folder / "jax_plugins").mkdir()
        (folder / "jax_plugins" / "pretended.py").write_text(PLUGIN.format(FAILURES[failure]))
    own = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    own |= {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path]), **variables}
    return subprocess.run([sys.executable, "-c", code], env=own, capture_output=True, text=True)


@pytest.fixture(autouse=True)
def no_real_plugin():
    from hybridinr_jax.kernels import backends

    if any(map(backends.find_spec, backends.PLUGINS)):
        pytest.skip("JAX has a plugin here")


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failing_plugin_costs_one_line_and_no_memory(tmp_path, failure):
    ran = run(tmp_path, CODE, failure)
    (line,) = ran.stderr.splitlines()
    assert ran.stdout == "6\n" and "no driver; preallocation is false" in line and "runs on the CPU" in line


def test_a_device_that_was_asked_for_stops_only_what_needs_jax(tmp_path):
    ran = run(tmp_path, CODE, "starting", JAX_PLATFORMS="pretended", XLA_PYTHON_CLIENT_PREALLOCATE="true")
    assert "line 4, in <module>" in ran.stderr
    assert "CodecError: JAX cannot start on pretended" in ran.stderr and "preallocation is true" in ran.stderr


@pytest.mark.parametrize(("platforms", "warnings"), [("", 1), ("cpu", 0)])
def test_a_gpu_without_a_plugin_is_mentioned_once(tmp_path, platforms, warnings):
    code = "from hybridinr_jax.kernels import accelerator as a; a.NVIDIA_DRIVER = a.Path(); a.start_jax(); "
    ran = run(tmp_path, code + "print(a.platform())", JAX_PLATFORMS=platforms)
    assert (ran.stdout, ran.stderr.count("cuda12 extra")) == ("cpu\n", warnings)
