"""Choose a backend, and check it on its device before it codes anything. All give the same bytes."""

import logging
import os
import platform
import threading
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import xxhash

from hybridinr_jax import forks
from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels import BACKENDS
from hybridinr_jax.kernels.jit import cache_folder, source_hash
from hybridinr_jax.kernels.known_answer import Backend, known_answer
from hybridinr_jax.kernels.program import Program

PLUGINS = "jax_plugins", "libtpu"  # JAX reaches a GPU through the first and a TPU through the second
NVIDIA_DRIVER = Path("/dev/nvidiactl")
_first_use = threading.Lock()  # threads that start together share one check and one race


def create(name: str, program: Program) -> Backend:
    """`name` is one of BACKENDS, or "auto" for the quickest on this machine."""
    if name not in ("auto", *BACKENDS):
        raise CodecError(f"no backend is called {name}; choose from auto, {', '.join(BACKENDS)}")
    with _first_use:
        name = _automatic(program) if name == "auto" else name
        if name != "cpu":
            forks.require_jax()
        if fault := fault_of(name):
            other = "xla" if name == "cpu" else "cpu"
            raise CodecError(f"the {name} backend {fault} on this machine; use --backend={other}")
    return unchecked(name, program)


def unchecked(name: str, program: Program) -> Backend:
    if name == "cpu":
        from hybridinr_jax.kernels import cpu

        return cpu.Backend(program)
    warn_of_unused_gpu()
    if name == "xla":
        from hybridinr_jax.kernels import xla

        return xla.Backend(program)
    from hybridinr_jax.kernels import pallas_conv, pallas_layers

    return pallas_layers.backend(program, pallas_conv.Target.here())


@cache
def fault_of(name: str) -> str | None:
    """How the backend fails the known-answer test, if it does."""
    program, question, answer = known_answer()
    try:
        return None if question.is_answered(unchecked(name, program), answer) else "gives wrong answers"
    except Exception as error:  # a device's compiler may raise anything
        first_line, _, _ = str(error).partition("\n")
        return f"does not run ({type(error).__name__}: {first_line})"


@cache
def warn_of_unused_gpu() -> None:
    """Say so, once, if there is an NVIDIA GPU that JAX cannot use and nobody asked for the CPU."""
    import jax

    if NVIDIA_DRIVER.exists() and not os.environ.get("JAX_PLATFORMS") and jax.default_backend() == "cpu":
        logging.getLogger(__name__).warning(
            "JAX cannot use this machine's NVIDIA GPU, so it runs on the CPU; "
            "install the cuda12 extra: pip install 'hybridinr-jax[cuda12]'"
        )


def _automatic(program: Program) -> str:
    """The winner of a race on this machine. It is remembered, so a win for the CPU spares JAX's import."""
    without_jax = os.environ.get("JAX_PLATFORMS") == "cpu" or forks.lost_its_threads("jax")
    if without_jax or not any(map(find_spec, PLUGINS)):
        return "cpu"
    key = repr((platform.node(), source_hash("kernels.cpu", "kernels.pallas_layers"), program.ops)).encode()
    note, winner = cache_folder() / f"backend-{xxhash.xxh3_64_hexdigest(key)}", ""
    with suppress(OSError, UnicodeError):
        winner = note.read_text()
    if winner == "cpu" or not _has_accelerator():
        return "cpu"
    if winner not in BACKENDS or fault_of(winner):
        from hybridinr_jax.kernels import autotune

        winner = autotune.quickest_backend(
            program, {n: unchecked(n, program) for n in BACKENDS if not fault_of(n)}
        )
        with suppress(OSError):
            note.write_text(winner)
    return winner


def _has_accelerator() -> bool:
    import jax

    warn_of_unused_gpu()
    return jax.default_backend() != "cpu"
