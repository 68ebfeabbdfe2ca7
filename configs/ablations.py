"""The paper's ablations (section 5.3), as `--config=configs/ablations.py:NAME` or `:NAME,PRESET`.

The preset is `paper` unless one is named. `no_smc_no_ppn` needs a `--model` of `dar.py:paper-no-ppn`.
"""

from copy import deepcopy

from ml_collections import ConfigDict

from hybridinr_jax.configs import presets
from hybridinr_jax.errors import CodecError

NAMES = "no_smc", "no_smc_no_ppn", "scratch", "prior_only"


def get_config(choice: str = "no_smc") -> ConfigDict:
    name, _, preset = choice.partition(",")
    return ablate(presets.get_config(preset or "paper"), name)


def full(config: ConfigDict) -> ConfigDict:
    """With the enhancement always sent. Otherwise one that is costly would pass for no overfitting."""
    config = deepcopy(config)
    config.overfit.update(always_send=True, min_nodes=0)
    return config


def ablate(config: ConfigDict, name: str) -> ConfigDict:
    if name not in NAMES:
        raise CodecError(f"there is no ablation named {name!r}; choose among {', '.join(NAMES)}")
    config = full(config)
    if name == "prior_only":  # stands in for the pretrained codecs
        config.overfit.max_steps = 0
    if name in ("no_smc", "no_smc_no_ppn"):
        config.overfit.smc, config.overfit.step = False, 1.0
    if name == "no_smc_no_ppn":
        config.start = "no_ppn"
    if name == "scratch":  # stands in for the plain INR codecs
        config.start = "scratch"
    return config
