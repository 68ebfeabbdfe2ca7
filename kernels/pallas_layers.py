"""The integer layers as fused Pallas kernels.

One kernel takes a block of nodes through a sparse convolution and all the dense layers after it, and
writes only the values that are read later. Inside it, every width is a power of two, padded with zeros.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hybridinr_jax.kernels import xla
from hybridinr_jax.kernels.pallas_conv import WIDEST, Target, convolve, power_of_two, whole
from hybridinr_jax.kernels.program import LOGIT, ONE, Conv, Mul, Program
from hybridinr_jax.kernels.xla import Parameters, Values, finish, multiply, widened

_wide = partial(power_of_two, least=32)  # an int8 product takes no fewer


def backend(program: Program, target: Target) -> xla.Backend:
    return xla.Backend(program, layers_for(program, target))


def layers_for(program: Program, target: Target) -> xla.Layers:
    """A program with a layer that is too wide for the kernels runs in XLA instead."""
    gathered = [program.fan_in(op) // op.taps for op in program.ops if isinstance(op, Conv) and op.taps > 1]
    fits = max(op.width for op in program.ops) <= WIDEST and max(gathered, default=0) <= WIDEST // 2
    return Layers(target) if fits else xla.Layers()


@dataclass(frozen=True)
class Layers(xla.Layers):
    target: Target

    def parameters(self, program: Program, op: Conv) -> Any:
        """A matrix for each source or, with 27 taps, one array [27, inputs, outputs]; and the bias."""
        weight, bias = program.parameters(op)
        if op.taps > 1:
            parts = [weight.reshape(op.taps, -1, op.width)]
        else:
            parts = np.split(
                weight, np.cumsum([program.ops[source].width for source in op.sources[:-1]], dtype=int)
            )
        weights = [widened(part.astype(np.int8), _wide(part.shape[-2]), _wide(op.width)) for part in parts]
        return weights, widened(ONE * bias[None].astype(np.int32), _wide(op.width))

    def run(
        self,
        ops: dict[int, Conv | Mul],
        wanted: set[int],
        values: Values,
        parameters: Parameters,
        neighbours: Any,
    ) -> Values:
        runs: list[dict[int, Conv | Mul]] = []
        for number, op in ops.items():
            if not runs or _is_sparse(op):  # neighbours lie in any block, so all must be finished
                runs.append({})
            runs[-1][number] = op
        values = dict(values)
        for run in runs:
            read = wanted.union(*(op.sources for number, op in ops.items() if number not in run))
            if kept := read.intersection(run):
                values |= self._fuse(run, kept, values, parameters, neighbours)
        return values

    def _fuse(
        self,
        run: dict[int, Conv | Mul],
        kept: set[int],
        values: Values,
        parameters: Parameters,
        neighbours: Any,
    ) -> Values:
        target, first = self.target, next(iter(run.values()))
        nodes = len(values[first.sources[0]])
        around, around_blocks = (), ()
        if _is_sparse(first):
            table = jnp.concatenate([values[source] for source in first.sources], axis=1)
            around, around_blocks = target.around(widened(table, _wide(table.shape[1])), neighbours)
        read = {source for op in run.values() if not _is_sparse(op) for source in op.sources}.difference(run)
        rows = {number: widened(values[number], _wide(values[number].shape[1])) for number in read}
        own = {number: parameters[number] for number in run if number in parameters}
        inputs = (
            (around, rows, own),
            (around_blocks, jax.tree.map(target.by_rows, rows), jax.tree.map(whole, own)),
        )
        results = {number: _result_of(run[number], nodes) for number in kept}
        outputs = results, jax.tree.map(target.by_rows, results)
        made = target.call(partial(_kernel, run, target.block), nodes, inputs, outputs)
        return {number: value[:, : run[number].width] for number, value in made.items()}


def _is_sparse(op: Conv | Mul) -> bool:
    return isinstance(op, Conv) and op.taps > 1


def _result_of(op: Conv | Mul, nodes: int) -> jax.ShapeDtypeStruct:
    if op.bounds == LOGIT:
        return jax.ShapeDtypeStruct((nodes, 1 if op.width == 1 else _wide(op.width)), jnp.int32)
    return jax.ShapeDtypeStruct((nodes, _wide(op.width)), jnp.int8)


def _kernel(run: dict[int, Conv | Mul], block: int, inputs: Any, outputs: Any) -> None:
    around, rows, parameters = inputs
    values = {number: ref[...] for number, ref in rows.items()}
    for number, op in run.items():
        if isinstance(op, Mul):
            values[number] = multiply(op, values)
            continue
        weights, bias = parameters[number]
        sums = bias[...]
        if _is_sparse(op):
            sums += convolve(around, weights[0], block, jnp.int32)
        else:
            for source, weight in zip(op.sources, weights, strict=True):
                sums += jnp.dot(values[source], weight[...], preferred_element_type=jnp.int32)
        values[number] = finish(op, sums)
    for number, ref in outputs.items():
        # Triton cannot slice. A lone logit's other columns are zero, so their sum is the first.
        ref[...] = values[number].sum(axis=1, keepdims=True) if ref.shape[1] == 1 else values[number]
