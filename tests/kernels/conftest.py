import warnings
from dataclasses import dataclass

import jax
import pytest
from jax.sharding import AbstractDevice, AbstractMesh

from hybridinr_jax.kernels.pallas_conv import Target


@dataclass(frozen=True)
class Absent:
    """A device that code is lowered for, without being there."""

    target: Target
    kind: str
    platform: str
    call: str

    def kernels_in(self, function, *arguments):
        """How many kernels a jitted function lowers to."""
        mesh = AbstractMesh((), (), abstract_device=AbstractDevice(self.kind, 1, self.platform))
        with jax.sharding.use_abstract_mesh(mesh), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The Pallas Triton backend is deprecated")
            text = function.trace(*arguments).lower(lowering_platforms=(self.platform,)).as_text()
        return sum("custom_call" in line and self.call in line for line in text.splitlines())


@pytest.fixture(params=["gpu", "tpu"])
def absent(request):
    if request.param == "gpu":
        return Absent(Target("gpu"), "NVIDIA H100", "cuda", "triton")
    return Absent(Target("tpu"), "TPU v5e", "tpu", "tpu_custom_call")
