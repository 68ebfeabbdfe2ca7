"""HybridINR: a lossless point cloud codec. docs/python-api.md describes these names."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hybridinr_jax import forks as forks  # It must watch every fork from now on.
from hybridinr_jax.errors import CodecError

if TYPE_CHECKING:
    from hybridinr_jax.api import Writer, compress, decode, decompress, encode, info, open, save, verify
    from hybridinr_jax.files.cloud import Cloud

__all__ = [
    "Cloud",
    "CodecError",
    "Writer",
    "compress",
    "decode",
    "decompress",
    "encode",
    "info",
    "open",
    "save",
    "verify",
]

if not Path(__file__).with_name("kernels").is_dir():
    # A clone without symbolic links, as Git makes on Windows: `kernels` and `configs` are one folder up.
    __path__.append(str(Path(__file__).parent.parent))


def __getattr__(name: str) -> Any:
    """Import on first use, so that a command pays only for what it needs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(
        import_module("hybridinr_jax.files.cloud" if name == "Cloud" else "hybridinr_jax.api"), name
    )
