"""JAX's device: start it before any array is made, or only assume one. Importing this loads no JAX."""

import logging
import os
import threading
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from hybridinr_jax import forks
from hybridinr_jax.errors import CodecError

NVIDIA_DRIVER = Path("/dev/nvidiactl")
# While code is traced for a GPU that is not there: "xla" or "pallas", in place of a race between them.
assumed_backend: ContextVar[str | None] = ContextVar("assumed_backend", default=None)
_starting = threading.Lock()


def platform() -> str:
    """What code is traced for: "cpu", "gpu" or "tpu"."""
    start_jax()
    import jax

    return "gpu" if assumed_backend.get() else jax.default_backend()


def start_jax() -> None:
    """On an accelerator if one starts, and otherwise on the CPU, unless JAX_PLATFORMS rules that out."""
    forks.require_jax()
    with _starting:
        if refusal := _start():
            raise CodecError(refusal)


@cache
def _start() -> str | None:
    # Left alone, JAX takes 75% of a GPU's memory at once.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    started, fault = _try_devices()
    if asked := jax.config.jax_platforms:  # type: ignore[attr-defined]
        return None if started else f"JAX cannot start on {asked} ({fault}); unset JAX_PLATFORMS"
    if not started:
        from jax.extend.backend import clear_backends

        jax.config.update("jax_platforms", "cpu")
        clear_backends()
    if jax.default_backend() == "cpu" and (fault or NVIDIA_DRIVER.exists()):
        logging.getLogger(__name__).warning(
            f"JAX cannot start an accelerator ({fault}), so this runs on the CPU; JAX_PLATFORMS=cpu skips it"
            if fault
            else "JAX cannot use this machine's NVIDIA GPU, so it runs on the CPU; "
            "install the cuda12 extra: pip install '.[cuda12]'"
        )
    return None


def _try_devices() -> tuple[bool, str | None]:
    """Whether JAX started, and the first thing that went wrong, which it would log with a traceback."""
    import jax

    errors: list[BaseException] = []

    def hold_back(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            errors.append(record.exc_info[1])
        return record.levelno < logging.WARNING

    log, started = logging.getLogger("jax._src.xla_bridge"), False
    log.addFilter(hold_back)
    try:
        started = bool(jax.devices())
    except Exception as error:  # a plugin may raise anything
        errors.append(error)
    finally:
        log.removeFilter(hold_back)
    return started, first_line(errors[0]) if errors else None


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
