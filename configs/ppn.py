"""Pretrain a PPN on its own.

Choose one with `--config=configs/ppn.py:dense`, `:sparse`, `:colour`, `:values` or `:paper`.
"""

from ml_collections import ConfigDict

from hybridinr_jax.configs import dar
from hybridinr_jax.errors import CodecError


def get_config(kind: str = "dense") -> ConfigDict:
    if kind.endswith(dar.NO_PPN):
        raise CodecError(f"{kind} has no PPN to pretrain; use configs/dar.py")
    config = dar.get_config(kind)
    config.name, config.prior = f"{kind}-prior", ""
    config.architecture.dar = None
    if config.architecture.family == "values":
        config.rounds = 8  # Its PPN is small, and soon learns all that it can.
    return config
