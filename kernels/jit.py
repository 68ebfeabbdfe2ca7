"""Numba compilation, cached on disk where a stale or missing cache is harmless."""

import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs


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


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a loop that runs without the GIL and without bounds checks."""
    import numba

    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_folder() / "numba")
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    finally:
        numba.config.CACHE_DIR = previous


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper into the loops that call it."""
    import numba

    return numba.njit(function, forceinline=True, error_model="numpy", no_cpython_wrapper=True, _nrt=False)
