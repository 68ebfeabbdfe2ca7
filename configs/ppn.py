"""Pretrain a PPN on its own.

Choose one with `--config=configs/ppn.py:dense`, `:sparse`, `:colour`, `:values` or `:paper`.
"""

from ml_collections import ConfigDict

from hybridinr_jax.configs import dar


def get_config(kind: str = "dense") -> ConfigDict:
    config = dar.get_config(kind)
    config.name, config.prior = f"{kind}-prior", ""
    config.architecture.dar = None
    if config.architecture.family == "values":
        config.rounds = 8  # Its PPN is small, and soon learns all that it can.
    return config
