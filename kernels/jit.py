"""Numba compilation, cached on disk where a stale or missing cache is harmless."""

import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"^from hybridinr_jax\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


@cache
def cache_folder() -> Path:
    """The user's cache folder, or a private temporary one if that cannot be written."""
    folder = Path(os.environ.get("HYBRIDINR_CACHE") or platformdirs.user_cache_path("hybridinr"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        import atexit
        import shutil

        folder = Path(tempfile.mkdtemp(prefix="hybridinr-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def source_hash(*modules: str) -> str:
    """A digest of these modules of ours, such as "kernels.cpu", and of all that they import at their top."""
    reached, pending = set(), list(modules)
    while pending:
        if (module := pending.pop()) not in reached:
            reached.add(module)
            pending += _source(module)[1]
    return xxhash.xxh3_64_hexdigest(b"".join(_source(module)[0] for module in sorted(reached)))


@cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """A module's digest, and what it imports. Of a package, that is the modules that are named."""
    path = PACKAGE.joinpath(*module.split(".")).with_suffix(".py")
    text = path.read_text("utf-8") if path.is_file() else ""
    imported = []
    for origin, names in _IMPORT.findall(text):
        is_package = PACKAGE.joinpath(*origin.split(".")).is_dir()
        imported += [f"{origin}.{name}" for name in re.findall(r"\w+", names)] if is_package else [origin]
    return xxhash.xxh3_64_digest(text.encode()), imported


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a loop that runs without the GIL and without bounds checks."""
    import numba

    # Numba's cache misses edits to the files that a loop calls into, so its folder is named after them.
    sources = source_hash(function.__module__.partition(".")[2])
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder() / "numba" / sources)
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    finally:
        numba.config.CACHE_DIR = previous


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper into the loops that call it."""
    import numba

    return numba.njit(function, forceinline=True, error_model="numpy", no_cpython_wrapper=True, _nrt=False)


def announce_compilation(callback: Callable[[], None]) -> None:
    """Call back once, when the first loop is not in the cache."""
    from numba.core import event

    once = cache(callback)

    class Listener(event.Listener):
        def on_start(self, started: event.Event) -> None:
            if started.data["dispatcher"].py_func.__module__.startswith("hybridinr_jax"):
                once()

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", Listener())


def keep_compiled_code() -> None:
    """Keep JAX's code in the cache folder too, unless the program has chosen another."""
    import jax

    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
