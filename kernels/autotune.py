"""Time the implementations of one job against each other on this machine. A wrong one never wins."""

import math
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from hybridinr_jax.kernels import accelerator
from hybridinr_jax.kernels.hashing import kernel_map
from hybridinr_jax.kernels.known_answer import Backend, Definition, Question
from hybridinr_jax.kernels.processor import all_cores
from hybridinr_jax.kernels.program import Program
from hybridinr_jax.kernels.sparse_conv import TAPS, Convolution, sparse_conv

NODES = 1 << 15  # about one stage of a dense frame's finest scale
CHECKED_NODES = 200
WIDTH = 16


def seconds(call: Callable[[], object]) -> float:
    """The best of a few calls, after one that may compile."""
    return min(timeit.repeat(lambda: jax.block_until_ready(call()), number=1, repeat=4)[1:])


def decoding_seconds(program: Program, backend: Backend, nodes: int) -> float:
    """For one stage of random nodes, coder and transfers included. Infinite if the backend is wrong."""
    small, large = Question.random(program, CHECKED_NODES), Question.random(program, nodes)
    payload = large.encode(backend)
    right = small.is_answered(backend, small.encode(Definition(program)))
    right &= np.array_equal(large.decode(backend, payload), large.codes)
    return seconds(lambda: large.decode(backend, payload)) if right else math.inf


def quickest_backend(program: Program, backends: dict[str, Backend]) -> str:
    def cost(name: str) -> float:
        sharers = all_cores() if name == "cpu" else 1  # every core codes a frame of its own
        return _or_never(lambda: decoding_seconds(program, backends[name], NODES)) / sharers

    return min(backends, key=cost, default="cpu")


def rolling_surface(count: int) -> np.ndarray:
    """Distinct cells, uint32 [count, 3]."""
    x, y = np.divmod(np.arange(count), math.isqrt(count))
    return np.stack([x, y, 8 + 8 * np.sin(x / 11) * np.cos(y / 7)], axis=1).astype(np.uint32)


def conv_arguments(nodes: int, width: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Numbers so small and whole that every device computes with them exactly."""
    rng = np.random.default_rng(0)
    neighbours = jnp.minimum(kernel_map(rolling_surface(nodes))[:nodes], nodes)
    features, weight = (rng.integers(-2, 3, shape) for shape in ((nodes, width), (TAPS, width, width)))
    return jnp.asarray(features, jnp.float32), jnp.asarray(weight, jnp.float32), neighbours


def both_ways(convolution: Convolution, x: jax.Array, weight: jax.Array, taps: jax.Array) -> tuple:
    sums, backward = jax.vjp(lambda x, weight: convolution(x, weight, taps), x, weight)
    return sums, *backward(jnp.sign(sums))


def conv_seconds(convolution: Convolution, nodes: int, width: int) -> tuple[float, float]:
    """Forward, and forward with backward. Infinite if the results are not XLA's."""
    arguments = conv_arguments(nodes, width)
    forward, both = jax.jit(convolution), jax.jit(both_ways, static_argnums=0)
    if not all(map(np.array_equal, both(convolution, *arguments), both(sparse_conv, *arguments))):
        return math.inf, math.inf
    return seconds(lambda: forward(*arguments)), seconds(lambda: both(convolution, *arguments))


def conv_of(backend: str) -> Convolution:
    if backend == "xla":
        return sparse_conv
    from hybridinr_jax.kernels import pallas_conv

    return pallas_conv.sparse_conv(pallas_conv.Target.here())


def quickest_conv() -> Convolution:
    """The sparse convolution to train with."""
    return conv_of(accelerator.assumed_backend.get() or _conv_winner())


@cache
def _conv_winner() -> str:
    if accelerator.platform() == "cpu" or jax.device_count() > 1:  # JAX cannot shard a kernel.
        return "xla"

    def cost(backend: str) -> float:
        return _or_never(lambda: conv_seconds(conv_of(backend), NODES, WIDTH)[1])

    with ThreadPoolExecutor(1) as outside:  # the caller is being traced, and another thread is not
        return outside.submit(lambda: min("xla", "pallas", key=cost)).result()


def _or_never(measure: Callable[[], float]) -> float:
    try:
        return measure()
    except Exception:  # a kernel that this device cannot compile just loses
        return math.inf
