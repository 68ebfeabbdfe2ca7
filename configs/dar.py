"""Pretrain a DAR's base layer under the frozen PPN of ppn.py.

Choose one with `--config=configs/dar.py:dense`, `:sparse`, `:colour`, `:values` or `:paper`. All but the last
have a larger kind too, such as `:dense-max`. Any may do without a PPN, such as `:paper-no-ppn`.
"""

from ml_collections import ConfigDict

from hybridinr_jax.configs import base

NO_PPN = "-no-ppn"


def get_config(kind: str = "dense") -> ConfigDict:
    if kind.endswith(NO_PPN):
        config = get_config(kind.removesuffix(NO_PPN))
        config.name, config.prior, config.architecture.ppn = kind, "", None
        return config
    if kind.startswith("paper"):
        from hybridinr_jax.configs import paper

        config = paper.pretraining(kind)
    else:
        config = base.pretraining(kind)
    if kind.endswith("-max"):
        config.rate = 0.004
    config.prior = f"runs/{base.clouds_of(kind)}-prior"
    return config
