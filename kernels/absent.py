"""Compile for a GPU that is not there: XLA and Triton down to machine code, with nothing run."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import AbstractDevice, AbstractMesh, SingleDeviceSharding

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels import PLACE, accelerator, autotune, hashing, pallas_layers, xla
from hybridinr_jax.kernels.pallas_conv import Target
from hybridinr_jax.kernels.program import BLOCK, Program
from hybridinr_jax.kernels.sparse_conv import TAPS

# Each is XLA's GpuTargetConfigProto, as text.
GPUS = {
    "h100": """
        platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
        runtime_version {major: 12 minor: 9} dnn_version_info {major: 9 minor: 10}
        gpu_device_info {
            cuda_compute_capability {major: 9 feature_extension: ACCELERATED_FEATURES}
            core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
            threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
            block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
            registers_per_block_limit: 65536 registers_per_core_limit: 65536
            shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
            shared_memory_per_core: 233472 l2_cache_size: 52428800
            device_memory_size: 84942979072 memory_bandwidth: 3352320000000
        }"""
}


@cache
def _device(gpu: str) -> Any:
    if gpu not in GPUS:
        raise CodecError(f"no GPU is called {gpu}; choose {' or '.join(GPUS)}")
    jax.config.update("jax_platforms", "cpu")  # The plugin then loads without looking for a driver.
    jax.config.update("jax_enable_compilation_cache", False)
    accelerator.start_jax()
    try:
        return topologies.get_topology_desc(gpu, "cuda", target_config=GPUS[gpu], topology="1x1x1").devices[0]
    except Exception as error:  # as the plugin is missing, or of another version
        cause = accelerator.first_line(error)
        raise CodecError(f"JAX has no CUDA compiler ({cause}); pip install '.[cuda12]'") from error


class Compiler:
    """Traces as the product would on that GPU if `backend` had won its races."""

    def __init__(self, gpu: str, backend: str) -> None:
        self.device, self.backend = _device(gpu), backend

    @contextmanager
    def assumed(self) -> Iterator[None]:
        token = accelerator.assumed_backend.set(self.backend)
        mesh = AbstractMesh((), (), abstract_device=AbstractDevice(self.device.device_kind, 1, "cuda"))
        try:
            with jax.sharding.use_abstract_mesh(mesh):
                yield
        finally:
            accelerator.assumed_backend.reset(token)

    def compile(self, jitted: Any, *arguments: Any) -> Any:
        """Give the shapes of the results. Of the arguments too, only shapes and types count."""
        there = SingleDeviceSharding(self.device)
        shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=there), arguments)
        with self.assumed():
            lowered = jitted.trace(*shapes).lower()
        compiled = lowered.compile({"xla_gpu_autotune_level": 0})  # Tuning would run each candidate.
        return compiled.out_info

    def compile_kernel_map(self, nodes: int) -> None:
        self.compile(hashing.neighbours_in_patches, np.empty((nodes, PLACE), np.uint32))

    def compile_conv(self, nodes: int, width: int) -> None:
        both = jax.jit(lambda *arguments: autotune.both_ways(autotune.quickest_conv(), *arguments))
        features, weight = np.empty((nodes, width), np.float32), np.empty((TAPS, width, width), np.float32)
        self.compile(both, features, weight, np.empty((nodes, TAPS), np.int32))

    def compile_program(self, program: Program, nodes: int | None) -> None:
        """As `Backend.code` runs it on this many nodes or, with None, as `Backend.machine` does."""
        layers = (
            pallas_layers.layers_for(program, Target("gpu")) if self.backend == "pallas" else xla.Layers()
        )
        context = np.empty((sum(group.words for group in program.inputs), nodes or BLOCK), np.int32)
        neighbours = np.empty((nodes, TAPS), np.int32) if nodes and program.reads_neighbours else None
        codes = np.empty(nodes, np.uint8) if nodes else None
        values: xla.Values = {}
        for span, segment in xla.segments(program.ops, program.inputs, layers):
            own = xla.parameters_of(program, span, layers)
            values |= self.compile(segment, own, values, context, neighbours, codes)[1]
