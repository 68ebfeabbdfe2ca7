"""Models without a PPN, which the ablations start from."""

from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels.accelerator import start_jax
from hybridinr_jax.models.export import export
from hybridinr_jax.models.hybrid import Hybrid
from hybridinr_jax.signals.model import Model


def variant(model: Model, start: str, seed: int) -> Model:
    """With "no_ppn" the model must have been pretrained without one. With "scratch" its DAR is random."""
    if start not in ("no_ppn", "scratch"):
        raise CodecError(f"there is no start named {start!r}; choose pretrained, no_ppn or scratch")
    if not model.architecture["dar"]:
        raise CodecError(f"the model {model.name} has no DAR, so it cannot do without its PPN")
    if start == "no_ppn":
        if model.architecture["ppn"]:
            remedy = "give one that `hybridinr-train --config=configs/dar.py:KIND-no-ppn` made"
            raise CodecError(f"this ablation needs a model without a PPN, and {model.name} has one; {remedy}")
        return model
    start_jax()
    architecture = model.architecture | {"ppn": None}
    return Model(
        f"{model.name}-{start}", architecture, export(Hybrid(ConfigDict(architecture), rngs=nnx.Rngs(seed)))
    )
