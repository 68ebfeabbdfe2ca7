"""This machine's devices, and sharding over them."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hybridinr_jax.kernels import accelerator


def split_along(axis: int | None, size: int = 0) -> NamedSharding:
    """Share an axis of this size among as many devices as divide it. With None, each gets a whole copy."""
    accelerator.start_jax()
    devices = jax.local_devices()
    count = max(n for n in range(1, len(devices) + 1) if size % n == 0)
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "shares")
    return NamedSharding(Mesh(np.array(devices[:count]), ("shares",)), spec)


def jit(training: Callable[..., Any]) -> Any:
    """`jax.jit`, with a GPU's products left to cuBLAS: XLA's own kernels fail to compile for thin ones."""
    options = {"xla_gpu_enable_triton_gemm": False} if accelerator.platform() == "gpu" else None
    return jax.jit(training, compiler_options=options)


def is_one_cpu() -> bool:
    return accelerator.platform() == "cpu" and jax.local_device_count() == 1
