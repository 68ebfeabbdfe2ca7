"""Models without a PPN, which the ablations start from."""

import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels.program import as_floats
from hybridinr_jax.models.export import export
from hybridinr_jax.models.hybrid import Hybrid, variables_of, with_weights
from hybridinr_jax.signals.model import Model


def variant(model: Model, start: str, seed: int) -> Model:
    """With "no_ppn" the base layer loses only the rows that read the PPN. With "scratch" it is random."""
    if start not in ("no_ppn", "scratch"):
        raise CodecError(f"there is no start named {start!r}; choose pretrained, no_ppn or scratch")
    if not model.architecture["dar"]:
        raise CodecError(f"the model {model.name} has no DAR, so it cannot do without its PPN")
    architecture = model.architecture | {"ppn": None}
    network = Hybrid(ConfigDict(architecture), rngs=nnx.Rngs(seed))
    if start == "no_ppn":
        rows = {name: len(np.asarray(variable[...])) for name, variable in variables_of(network).items()}
        network = with_weights(network, as_floats({n: t[: rows[n]] for n, t in model.refined.items()}))
    return Model(f"{model.name}-{start}", architecture, export(network))
