"""Turn any network into an integer program, by running it with ops that record themselves."""

from dataclasses import dataclass, replace

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels import program
from hybridinr_jax.kernels.program import SIGNED, WEIGHT_ONE, Earlier, Emit, Mul, Op, Program, limit_of
from hybridinr_jax.models.hybrid import Hybrid, variables_of
from hybridinr_jax.models.layers import Activations, Conv, Output
from hybridinr_jax.signals.groups import group_named


class NotExportable(CodecError):
    """A network does something that no integer op can."""


@dataclass(frozen=True, eq=False)
class Value:
    """An op whose sources are not yet numbered."""

    op: Op
    sources: tuple["Value", ...] = ()


class Recorder:
    """Signals are a `Value`, or a list of eight where they differ by child."""

    def __init__(self, network: Hybrid) -> None:
        self.names = {id(variable): name for name, variable in variables_of(network).items()}
        self.schedule = network.schedule
        self.groups: dict[str, Value] = {}
        self.bits = [Value(Earlier(child)) for child in range(8)]

    def context(self, name: str) -> Activations:
        return self.groups.setdefault(name, Value(group_named(name, self.schedule)))

    def earlier(self, child: int | None = None) -> Activations:
        return self.bits if child is None else self.bits[child]

    def conv(self, layer: Conv, sources: tuple[Activations, ...], output: Output) -> Activations:
        names = self.names[id(layer.weight)], self.names[id(layer.bias)]
        op = program.Conv((), *names, layer.taps, 0, layer.width, output.shift, output.bounds)
        if not layer.per_child:
            return Value(op, sources)
        views = zip(
            *(source if isinstance(source, list) else [source] * 8 for source in sources), strict=True
        )
        return [Value(replace(op, column=child * layer.width), view) for child, view in enumerate(views)]

    def mul(self, a: Activations, b: Activations) -> Activations:
        return Value(Mul((0, 0), a.op.width, SIGNED), (a, b))


def export(network: Hybrid) -> Program:
    """The network's program, without the ops and tensors that no logit depends on."""
    ops: list[Op] = []
    numbers: dict[Value, int] = {}

    def number(value: Value) -> int:
        if value not in numbers:
            sources = tuple(map(number, value.sources))
            numbers[value] = len(ops)
            ops.append(replace(value.op, sources=sources) if sources else value.op)  # type: ignore[arg-type]
        return numbers[value]

    try:
        for logit in network(Recorder(network)):
            number(Value(Emit((0,)), (logit,)))
        used = {name for op in ops if isinstance(op, program.Conv) for name in (op.weight, op.bias)}
        floats = {name: np.asarray(v[...]) for name, v in variables_of(network).items() if name in used}
        return Program(tuple(ops), {name: _integers(tensor) for name, tensor in floats.items()})
    except (TypeError, AttributeError, ValueError) as error:
        raise NotExportable(
            f"{_culprit(error)} cannot be exported ({error}): build it from the ops in layers.py"
        ) from error


def _integers(tensor: np.ndarray) -> np.ndarray:
    return np.round(tensor * WEIGHT_ONE).clip(-limit_of(tensor), limit_of(tensor)).astype(np.int16)


def _culprit(error: Exception) -> str:
    """The innermost block that was running."""
    import traceback

    from flax import nnx

    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    blocks = [type(owner).__name__ for owner in owners if isinstance(owner, nnx.Module)]
    return f"the block {blocks[-1]}" if blocks else "the network"
