"""Pretrain a DAR's base layer under the frozen PPN of ppn.py.

Choose one with `--config=configs/dar.py:dense`, `:sparse`, `:colour`, `:values` or `:paper`. All but the last
have a larger kind too, such as `:dense-max`.
"""

from ml_collections import ConfigDict

from hybridinr_jax.configs import base


def get_config(kind: str = "dense") -> ConfigDict:
    if kind.startswith("paper"):
        from hybridinr_jax.configs import paper

        config = paper.pretraining(kind)
    else:
        config = base.pretraining(kind)
    if kind.endswith("-max"):
        config.rate = 0.004
    config.prior = f"runs/{base.clouds_of(kind)}-prior"
    return config
