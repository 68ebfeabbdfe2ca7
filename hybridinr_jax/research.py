"""The research API: a model as Flax modules, what it predicts of a cloud, and enhancements of your own.

docs/research.md has an example.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike
from ml_collections import ConfigDict

from hybridinr_jax import api, files
from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud
from hybridinr_jax.fitting.signals import signal_of
from hybridinr_jax.fitting.tasks import count_nodes
from hybridinr_jax.format.container import within
from hybridinr_jax.jobs.arrays import Clouds, snapshots
from hybridinr_jax.jobs.recipe import Enhanced
from hybridinr_jax.kernels.accelerator import start_jax
from hybridinr_jax.kernels.program import WEIGHT_ONE, as_floats
from hybridinr_jax.models.float_ops import FloatOps
from hybridinr_jax.models.hybrid import Hybrid, variables_of, with_weights
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.models.smc import SMC, Tensors, integers
from hybridinr_jax.packing.frame import pack
from hybridinr_jax.signals import enhancement as layer
from hybridinr_jax.signals.codecs import Part
from hybridinr_jax.signals.model import Model, load
from hybridinr_jax.signals.occupancy.octree import Octree, children_of
from hybridinr_jax.signals.occupancy.walk import TileCodec
from hybridinr_jax.signals.values.table import Values
from hybridinr_jax.signals.values.walk import ValueCodec

__all__ = ["SMC", "Enhanced", "Prediction", "Study", "network", "read"]


def read(path: PathLike[str] | str) -> Cloud:
    """The cloud in a file of any format that the codec reads."""
    with within(Path(path)):
        return files.read(Path(path))


def network(model: PathLike[str] | str | Model) -> Hybrid:
    """A shipped model or a run as Flax NNX modules, `ppn` and `dar`, with the weights that the codec uses."""
    start_jax()
    model = load(model)
    modules = nnx.eval_shape(lambda: Hybrid(ConfigDict(model.architecture), rngs=nnx.Rngs(0)))
    # A model keeps no layer that nothing reads, such as the last of a PPN under a DAR.
    unread = {name: np.zeros(variable.shape, np.float32) for name, variable in variables_of(modules).items()}
    return with_weights(modules, unread | as_floats(model.program.tensors))


@dataclass(frozen=True)
class Prediction:
    """For each node of one scale of an octree, or each row of one tile's values."""

    cells: np.ndarray  # [nodes, 3]
    symbols: np.ndarray  # [nodes, 8], whether each child is occupied; or [rows, columns], the numbers
    bits: np.ndarray  # that the coder spends on each symbol
    scale: int = 0  # from the finest

    @property
    def probabilities(self) -> np.ndarray:
        """Of each symbol, given all that is coded before it."""
        return np.exp2(-self.bits)


class Study:
    """One model, and the octrees or the values that an encode with these options would hand to it."""

    def __init__(
        self,
        clouds: Clouds,
        model: PathLike[str] | str | Model,
        role: str | None = None,
        **options: Unpack[api.EncodeOptions],
    ) -> None:
        self.model = load(model)
        self._signal, found = signal_of(self.model.schedule), []
        options["models"] = [self.model]
        with api.job_for(**options) as job:
            for source in snapshots(clouds, job.mode).sources:
                tiles = pack(source.load(), job.mode, effort=job.recipe.effort).tiles
                found += [part for tile in tiles for part in tile.signals]
        found = [part for part in found if isinstance(part, Values) == self.model.codes_values]
        self.roles = tuple(dict.fromkeys(part.role for part in found))
        if not self.roles:
            remedy = (
                "set columns.hope to 1 in the config"
                if self.model.codes_values
                else "pass geometry_only=True"
            )
            raise CodecError(f"the encoder leaves nothing of this cloud to {self.model.name}; {remedy}")
        self.role = role or self.roles[0]
        if self.role not in self.roles:
            raise CodecError(
                f"the cloud has no role {role!r}; choose among {', '.join(map(repr, self.roles))}"
            )
        self.parts: list[Part] = [
            self._signal.cut(part, self.model, job.recipe.config.tail)
            for part in found
            if part.role == self.role
        ]
        self.nodes = count_nodes(self.parts)
        self.network = network(self.model)

    def predict(self, enhanced: Enhanced | None = None) -> list[Prediction]:
        """From the integer program, as a stream has them: each tile's values, or its scales from the root."""
        data = enhanced.data if enhanced else b""
        results: list[Prediction] = []
        for part in self.parts:
            if isinstance(part, Octree):
                results += _by_scale(part, TileCodec(self.model, data))
            else:
                bits = ValueCodec(layer.apply(self.model, data)).value_bits(part)
                results.append(Prediction(part.surroundings.cells.T, part.columns.T, bits))
        return results

    def batches(self, count: int, size: int = 1024, seed: int = 0) -> Iterator[Sample]:
        """Random nodes or rows with their context. They repeat only if there are too few."""
        inputs, rng = self.model.program.inputs, np.random.default_rng(seed)
        drawn = self._signal.draw(self.parts, inputs, self.model.schedule, count, size, rng)
        return (drawn.take(np.array(number)) for number in range(count))

    def zeros(self) -> Tensors:
        """The enhancement that changes nothing: one array for each tensor of the base layer, by its name."""
        return {name: jnp.zeros(tensor.shape) for name, tensor in self.model.refined.items()}

    def logits(self, enhancement: Tensors, batch: Sample) -> jax.Array:
        """[nodes, 8], for each child's being occupied; or [rows, 3, 16 * curves], each column's mixture."""
        ops = self._ops(batch)
        logits = self._with(enhancement)(ops)
        return jnp.stack(logits, axis=1) if self.model.codes_values else ops.by_child(logits)

    def bits(self, enhancement: Tensors, batch: Sample) -> jax.Array:
        """Of each node or row, times the batch's weight for it, so that their mean is bits a node."""
        ops = self._ops(batch)
        return ops.cost(self._with(enhancement)(ops)) * batch.weights

    def enhanced(self, enhancement: Tensors, step: ArrayLike = 2.0) -> Enhanced:
        """Round and code an enhancement, for an encode's `models`.

        `step` is in 128ths, the unit of the integer weights: one number, or one for each tensor.
        """
        base = self.model.refined
        if {name: np.shape(t) for name, t in enhancement.items()} != {n: t.shape for n, t in base.items()}:
            raise CodecError(
                f"the enhancement does not have the tensors of {self.model.name}; start from zeros()"
            )
        if not all(np.isfinite(tensor).all() for tensor in enhancement.values()):
            raise CodecError("the enhancement is not finite; lower the learning rate")
        grains = np.rint(np.asarray(step, float) * layer.STEP_ONE / layer.STEP_GRAIN)
        steps = grains * layer.STEP_GRAIN
        if steps.shape not in ((), (len(base),)) or not ((steps > 0) & (steps <= layer.MAX_STEP)).all():
            raise CodecError(
                f"the step is not one number or {len(base)}, from 1/8 to 255/8; give such a step"
            )
        changes = {}
        for name, own in zip(base, np.broadcast_to(steps, len(base)), strict=True):
            whole = integers(enhancement[name] * (WEIGHT_ONE * layer.STEP_ONE / own))
            changes[name] = layer.Change.of(int(own), np.asarray(whole, np.int32))
        return Enhanced(self.role, self.model.to_bytes(), layer.encode(changes))

    def _ops(self, batch: Sample) -> FloatOps:
        return FloatOps(batch, self.model.program.inputs, rounding=True)

    def _with(self, enhancement: Tensors) -> Hybrid:
        base = as_floats(self.model.refined)
        return with_weights(self.network, {name: base[name] + change for name, change in enhancement.items()})


def _by_scale(octree: Octree, codec: TileCodec) -> Iterator[Prediction]:
    cells = accumulate(octree.trunk[:-1], children_of, initial=np.zeros((1, 3), np.uint32))
    for depth, (own, codes, bits) in enumerate(
        zip(cells, octree.trunk, codec.child_bits(octree), strict=True)
    ):
        children = np.unpackbits(codes[:, None], axis=1, bitorder="little")
        yield Prediction(own, children, bits, len(octree.levels) - 1 - depth)
