"""The paper's own networks. docs/paper.md lists where each variant departs from the paper.

`paper` is `--preset=paper` and the shipped model, sized for a CPU. `paper-literal` has the optimiser and
schedules of the paper's table 7, and wants a GPU: encode with `--config=configs/paper.py:paper-literal`.
"""

from ml_collections import ConfigDict

from hybridinr_jax.configs import base
from hybridinr_jax.errors import CodecError

VARIANTS = "paper", "paper-literal"
HALF_A_FRAME = 1 << 17  # nodes


def architecture() -> ConfigDict:
    """The paper gives no widths. A FEM's must be a multiple of four."""
    ppn = {"width": 8, "head": 16}
    dar = {"width": 16, "mlp": (48, 32)}
    return ConfigDict({"family": "paper", "schedule": "child", "ppn": ppn, "dar": dar})


def pretraining(variant: str = "paper") -> ConfigDict:
    config = base.pretraining("dense")
    config.update(name=variant, validation_clouds=32, window=1)
    config.architecture = architecture()
    if _is_literal(variant):
        config.update(optimiser="adam", rate=0.008, final_rate=0.0004, decay=0.0001, weight_decay=0.0)
        # A round stands for an epoch, and a batch for two clouds.
        config.update(rounds=25, clouds_per_round=2048, batches_per_round=1024, passes=1, batch=1 << 15)
    else:
        config.update(optimiser="soap", rate=0.006, final_rate=0.00006, weight_decay=0.02)
        config.update(rounds=4, clouds_per_round=80, batches_per_round=768, passes=6, batch=2048)
    return config


def get_config(variant: str = "paper") -> ConfigDict:
    config = base.encoding()
    config.models, config.gopc = ("paper",), 32
    overfit = config.overfit
    if _is_literal(variant):
        overfit.update(optimiser="adam", rate=0.01, final_rate=0.0004, step=4.0, rate_weight=1.0)
        overfit.update(decay=0.0001, always_send=True, min_nodes=0)
        overfit.update(steps=1 << 30, max_steps=1 << 30, batch=HALF_A_FRAME, max_batches=128)
    else:
        overfit.update(optimiser="soap", rate=0.003, final_rate=0.00003, step=2.0, rate_weight=1.3)
        overfit.update(steps=400, steps_per_million=160, max_steps=4096, batch=2048, max_batches=2048)
    return config


def _is_literal(variant: str) -> bool:
    if variant not in VARIANTS:
        raise CodecError(f"there is no variant named {variant!r}; choose {' or '.join(VARIANTS)}")
    return variant == "paper-literal"
