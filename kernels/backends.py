"""Choose a backend, and check it on its device before it codes anything. All give the same bytes."""

import os
import platform
import threading
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

import xxhash

from hybridinr_jax import forks
from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels import BACKENDS, accelerator
from hybridinr_jax.kernels.jit import cache_folder, source_hash
from hybridinr_jax.kernels.known_answer import Backend, gives_right_logits, known_answer
from hybridinr_jax.kernels.processor import all_cores
from hybridinr_jax.kernels.program import Program

PLUGINS = "jax_plugins", "libtpu"  # JAX reaches a GPU through the first and a TPU through the second
_first_use = threading.Lock()  # threads that start together share one check and one race


def create(name: str, program: Program) -> Backend:
    """`name` is one of BACKENDS, or "auto" for the quickest on this machine."""
    if name not in ("auto", *BACKENDS):
        raise CodecError(f"no backend is called {name}; choose from auto, {', '.join(BACKENDS)}")
    with _first_use:
        name = _automatic(program) if name == "auto" else name
        if name != "cpu":
            accelerator.start_jax()
        if fault := fault_of(name):
            raise _refusal(name, fault)
    backend = unchecked(name, program)
    # The cpu backend has the same loop for any number of logits.
    if name != "cpu" and max(program.emits) > 1 and not gives_right_logits(backend, program):
        raise _refusal(name, "gives wrong answers")
    return backend


def _refusal(name: str, fault: str) -> CodecError:
    other = "xla" if name == "cpu" else "cpu"
    return CodecError(f"the {name} backend {fault} on this machine; use --backend={other}")


def unchecked(name: str, program: Program) -> Backend:
    if name == "cpu":
        from hybridinr_jax.kernels import cpu

        return cpu.Backend(program)
    accelerator.start_jax()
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
        return f"does not run ({accelerator.first_line(error)})"


def _automatic(program: Program) -> str:
    """The winner of a race on this machine. It is remembered, so a win for the CPU spares JAX's import."""
    without_jax = os.environ.get("JAX_PLATFORMS") == "cpu" or forks.lost_its_threads("jax")
    if without_jax or not any(map(find_spec, PLUGINS)):
        return "cpu"
    sources = source_hash("kernels.cpu", "kernels.pallas_layers")
    key = repr((platform.node(), all_cores(), sources, program.ops)).encode()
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
        if not fault_of("xla"):  # Otherwise the device may only be full for now.
            with suppress(OSError):
                note.write_text(winner)
    return winner


def _has_accelerator() -> bool:
    try:
        return accelerator.platform() != "cpu"
    except CodecError:  # JAX_PLATFORMS names a device that does not start, and the cpu backend needs none.
        return False
