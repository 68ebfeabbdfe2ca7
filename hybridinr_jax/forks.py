"""A fork copies no threads. A library whose threads the parent started would wait for them for ever."""

import os
import sys

from hybridinr_jax.errors import CodecError

_without_threads: set[str] = set()


def lost_its_threads(library: str) -> bool:
    """Was this process forked from one that may have used `library`, which is "jax" or "lazrs"?"""
    return library in _without_threads


def require_jax() -> None:
    if lost_its_threads("jax"):
        raise CodecError(
            "this process was forked after its parent used JAX, which cannot run here; start workers "
            "with multiprocessing's `spawn` method, or encode with time_budget=0 and backend='cpu'"
        )


def _note_libraries() -> None:
    # Importing JAX starts no threads; its first array does.
    if getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", "jax" in sys.modules):
        _without_threads.add("jax")
    if "lazrs" in sys.modules:
        _without_threads.add("lazrs")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_libraries)
