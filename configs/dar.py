"""Pretrain a DAR's base layer under the frozen PPN of ppn.py. Choose `:dense`, `:sparse` or `:paper`."""

from ml_collections import ConfigDict

from hybridinr_jax.configs import base


def get_config(kind: str = "dense") -> ConfigDict:
    if kind.startswith("paper"):
        from hybridinr_jax.configs import paper

        config = paper.pretraining(kind)
    else:
        config = base.pretraining(kind)
    config.prior = f"runs/{kind}-prior"
    return config
