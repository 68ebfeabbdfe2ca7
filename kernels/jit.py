"""Numba compilation, cached on disk where a stale, damaged, shared or missing cache is harmless."""

import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

import hybridinr_jax
from hybridinr_jax.kernels.processor import has_arm_dot_product

DIGEST_BYTES = 16
_IMPORT = re.compile(r"^from hybridinr_jax\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


@cache
def cache_folder() -> Path:
    """The user's cache folder, which may be read-only or even missing."""
    folder = Path(os.environ.get("HYBRIDINR_CACHE") or platformdirs.user_cache_path("hybridinr"))
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def recall(path: Path) -> bytes | None:
    """What `remember` kept under this name, if every byte of it is still right."""
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:DIGEST_BYTES] == _digest(path, data := stored[DIGEST_BYTES:]):
            return data
    return None


def remember(path: Path, data: bytes) -> None:
    """Keep `data` if the disk allows. Two processes may write at once: what they garble is not recalled."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_digest(path, data) + data)


def _digest(path: Path, data: bytes) -> bytes:
    return xxhash.xxh3_128_digest(path.name.encode() + data)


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
    files = (place.with_suffix(".py") for place in _places(module))
    text = next((file.read_text("utf-8") for file in files if file.is_file()), "")
    imported = []
    for origin, names in _IMPORT.findall(text):
        is_package = any(place.is_dir() for place in _places(origin))
        imported += [f"{origin}.{name}" for name in re.findall(r"\w+", names)] if is_package else [origin]
    return xxhash.xxh3_64_digest(text.encode()), imported


def _places(module: str) -> list[Path]:
    return [Path(folder, *module.split(".")) for folder in hybridinr_jax.__path__]


class _CheckedCache:
    """Stands in for Numba's cache, which runs damaged code, and whose index two processes can mix up.

    Here each compiled signature is one file, with a checksum, named after all that decided its code.
    """

    cache_path = None

    def __init__(self, function: Callable[..., Any]) -> None:
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        sources = source_hash(function.__module__.removeprefix("hybridinr_jax."))
        self._identity = sources, function.__module__, function.__qualname__, closure

    def _path(self, signature: object, codegen: Any) -> Path:
        import llvmlite
        import numba
        import numpy

        versions = sys.version, numba.__version__, llvmlite.__version__, numpy.__version__
        processor = codegen.magic_tuple(), has_arm_dot_product()
        key = self._identity, signature, processor, versions, numba.config.BOUNDSCHECK
        return cache_folder() / "loops" / xxhash.xxh3_128_hexdigest(repr(key).encode())

    def load_overload(self, signature: object, context: Any) -> Any:
        from numba.core.compiler import CompileResult

        context.refresh()
        data = recall(self._path(signature, context.codegen()))
        return CompileResult._rebuild(context, *pickle.loads(data)) if data else None

    def save_overload(self, signature: object, result: Any) -> None:
        from numba.core.serialize import dumps

        if not (result.lifted or result.library.has_dynamic_globals):  # Those hold this process's addresses.
            remember(self._path(signature, result.codegen), dumps(result._reduce()))


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a loop that runs without the GIL and without bounds checks."""
    import numba

    loop = numba.njit(function, nogil=True, error_model="numpy")
    loop._cache = _CheckedCache(function)
    return loop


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

    chosen = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    if chosen is None and os.access(cache_folder(), os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
