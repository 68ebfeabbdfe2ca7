"""Choose a backend."""

from typing import Any

from hybridinr_jax.kernels.program import Program


def create(name: str, program: Program) -> Any:
    from hybridinr_jax.kernels import cpu

    return cpu.Backend(program)
