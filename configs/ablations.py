"""The paper's ablations (section 5.3), as `--config=configs/ablations.py:NAME` or `:NAME,PRESET`."""

from copy import deepcopy

from ml_collections import ConfigDict

from hybridinr_jax.configs import presets
from hybridinr_jax.errors import CodecError

NAMES = "no_smc", "no_smc_no_ppn", "scratch", "prior_only"


def get_config(choice: str = "no_smc") -> ConfigDict:
    name, _, preset = choice.partition(",")
    return ablate(presets.get_config(preset or "default"), name)


def ablate(config: ConfigDict, name: str) -> ConfigDict:
    if name not in NAMES:
        raise CodecError(f"there is no ablation named {name!r}; choose among {', '.join(NAMES)}")
    config = deepcopy(config)
    if name == "prior_only":  # stands in for the pretrained codecs
        config.overfit.max_steps = 0
    if name in ("no_smc", "no_smc_no_ppn"):
        config.overfit.smc, config.overfit.step = False, 1.0
    if name == "no_smc_no_ppn":
        config.start = "no_ppn"
    if name == "scratch":  # stands in for the plain INR codecs
        config.start = "scratch"
    return config
