"""The `hybridinr-devices` command: check and time every backend here, or compile it for an absent GPU."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from absl import flags

from hybridinr_jax.commands import terminal
from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels import BACKENDS, accelerator

if TYPE_CHECKING:
    from hybridinr_jax.signals.model import Model

USAGE = """
Check that every backend writes the same bytes on this machine, and time them against each other.

  hybridinr-devices [--backends=cpu,xla,pallas] [--models=dense,paper] [--nodes=N] [--json]
  hybridinr-devices --compile-for=h100 [--gopcs=N] ...

"""
FLAGS = flags.FlagValues()
flags.DEFINE_list("backends", ",".join(BACKENDS), "NAMES: the backends to try", flag_values=FLAGS)
flags.DEFINE_list("models", None, "NAMES: the shipped models to try (default: all)", flag_values=FLAGS)
flags.DEFINE_integer("nodes", 1 << 15, "N: the nodes in each call", 256, 1 << 20, flag_values=FLAGS)
flags.DEFINE_string(
    "compile_for",
    None,
    "GPU: only compile, for an h100 that need not be here",
    flag_values=FLAGS,
)
flags.DEFINE_integer("gopcs", 4, "N: compile overfitting for N GoPCs, or for none", 0, flag_values=FLAGS)
flags.DEFINE_bool("json", False, "print one JSON object", flag_values=FLAGS)
TILE_POINTS = 600  # so few that the walk compiles only the smallest shape
CONV_WIDTHS = 8, 16, 32


@dataclass(frozen=True)
class Result:
    job: str
    backend: str
    fault: str | None = None
    nanoseconds_per_node: float | None = None

    @staticmethod
    def timed(job: str, backend: str, seconds: float) -> "Result":
        if math.isinf(seconds):
            return Result(job, backend, "gives wrong answers")
        return Result(job, backend, None, 1e9 * seconds / FLAGS.nodes)

    def __str__(self) -> str:
        time = "" if self.nanoseconds_per_node is None else f"{self.nanoseconds_per_node:12,.1f} ns a node"
        verdict = self.fault or ("compiles" if FLAGS.compile_for else "exact")
        return f"{self.job:<44}{self.backend:<8}{verdict}{time}"


def run() -> None:
    terminal.launch(main, USAGE + terminal.describe_flags(FLAGS[name] for name in FLAGS), FLAGS)


def main(arguments: list[str]) -> None:
    from hybridinr_jax.signals import model

    if arguments or not FLAGS.backends or set(FLAGS.backends) - set(BACKENDS):
        raise flags.Error(f"this command takes no input, and --backends are among {', '.join(BACKENDS)}")
    models = list(map(model.named, FLAGS.models or model.shipped_names()))
    terminal.explain_compilation()
    hardware, pending = _compiled(models) if FLAGS.compile_for else (_hardware(), _measured(models))
    show = (lambda _: None) if FLAGS.json else (lambda line: print(line, flush=True))
    show(hardware)
    results = []
    for result in pending:
        show(result)
        results.append(result)
    if FLAGS.json:
        print(json.dumps({"hardware": hardware, "nodes": FLAGS.nodes, "results": list(map(asdict, results))}))
    if failed := sorted({result.backend for result in results if result.fault}):
        raise CodecError(f"{' and '.join(failed)} failed on this machine; please report this output")


def _hardware() -> str:
    import jax

    from hybridinr_jax.bench.machine import hardware
    from hybridinr_jax.kernels import vector

    pallas = "interpreted" if accelerator.platform() == "cpu" else "compiled"
    return f"{hardware()}; vector path {vector.PATH}; JAX on {jax.devices()[0].device_kind}; Pallas {pallas}"


def _part_for(model: "Model", points: int) -> Any:
    """A rolling surface: its octree or, for a value network, its noisy colours."""
    import numpy as np

    from hybridinr_jax.kernels.autotune import rolling_surface
    from hybridinr_jax.signals.occupancy import octree
    from hybridinr_jax.signals.values.table import Search, Surroundings, Values

    tree = octree.build(rolling_surface(points))
    if not model.codes_values:
        return tree
    cells = np.ascontiguousarray(tree.cells().T)
    colours = (3 * cells + np.random.default_rng(0).integers(8, size=cells.shape, dtype=np.uint32)) % 256
    return Values(Surroundings(Search.VOXELS, cells, cells[:0], chained=True), colours)


def _measured(models: list["Model"]) -> Iterator[Result]:
    from hybridinr_jax.kernels import autotune, backends

    yield from (Result("known answer", name, backends.fault_of(name)) for name in FLAGS.backends)
    names = [name for name in FLAGS.backends if not backends.fault_of(name)]
    for model in models:
        for name in names:
            seconds = (_value_seconds if model.codes_values else _occupancy_seconds)(model, name)
            yield Result.timed(f"decode with the model {model.name}", name, seconds)
    names = [name for name in names if name != "cpu"]
    for width in CONV_WIDTHS:
        times = {name: autotune.conv_seconds(autotune.conv_of(name), FLAGS.nodes, width) for name in names}
        for index, way in enumerate(("forward", "both ways")):
            for name in names:
                yield Result.timed(f"sparse convolution, {width} channels, {way}", name, times[name][index])


def _occupancy_seconds(model: "Model", backend: str) -> float:
    """Infinite if the backend is wrong."""
    from hybridinr_jax.kernels import autotune
    from hybridinr_jax.signals.occupancy.walk import TileCodec

    tree, codec = _part_for(model, TILE_POINTS), TileCodec(model, backend=backend)
    payload = TileCodec(model, backend="cpu").encode(tree)
    same = codec.encode(tree) == payload and (codec.decode(payload, tree.points) == tree.cells()).all()
    return autotune.decoding_seconds(model.program, codec.backend, FLAGS.nodes) if same else math.inf


def _value_seconds(model: "Model", backend: str) -> float:
    """Infinite if the backend is wrong."""
    from hybridinr_jax.kernels import autotune
    from hybridinr_jax.signals.values.walk import ValueCodec

    values = _part_for(model, FLAGS.nodes)
    payload = ValueCodec(model.program, "cpu").encode(values)
    try:
        codec = ValueCodec(model.program, backend)
    except CodecError:
        return math.inf
    decode = partial(codec.decode, payload, values.surroundings, len(values.columns))
    same = codec.encode(values) == payload and (decode() == values.columns).all()
    return autotune.seconds(decode) if same else math.inf


def _compiled(models: list["Model"]) -> tuple[str, Iterator[Result]]:
    import jax

    from hybridinr_jax.kernels.absent import Compiler

    compilers = [Compiler(FLAGS.compile_for, name) for name in FLAGS.backends if name != "cpu"]
    if not compilers:
        raise flags.Error("only the backends xla and pallas compile for a GPU")

    def results() -> Iterator[Result]:
        for compiler in compilers:
            for job, attempt in _compilations(compiler, models):
                try:
                    attempt()
                except Exception as error:  # a device's compiler may raise anything
                    yield Result(job, compiler.backend, accelerator.first_line(error))
                else:
                    yield Result(job, compiler.backend)

    return f"{compilers[0].device.device_kind}, compiled for and not run; jax {jax.__version__}", results()


def _compilations(compiler: Any, models: list["Model"]) -> Iterator[tuple[str, Callable[[], object]]]:
    from hybridinr_jax.fitting.compiling import compile_overfitting
    from hybridinr_jax.kernels.hashing import bucket
    from hybridinr_jax.kernels.known_answer import extreme_program

    nodes = bucket(FLAGS.nodes)
    yield "known answer", partial(compiler.compile_program, extreme_program(), bucket(1))
    if compiler.backend == "xla":
        yield "kernel map", partial(compiler.compile_kernel_map, nodes)
    for width in CONV_WIDTHS:
        yield f"sparse convolution, {width} channels, both ways", partial(compiler.compile_conv, nodes, width)
    for model in models:
        size = None if model.codes_values else nodes
        yield f"decode with the model {model.name}", partial(compiler.compile_program, model.program, size)
        # Overfitting differs between the backends only in its sparse convolutions.
        if FLAGS.gopcs and (compiler.backend == "xla" or model.program.reads_neighbours):
            job = f"overfit the model {model.name}, {FLAGS.gopcs} at once"
            settings, part = _overfitting_of(model), _part_for(model, TILE_POINTS)
            yield job, partial(compile_overfitting, compiler, model, settings, part, FLAGS.gopcs)


def _overfitting_of(model: "Model") -> Any:
    """The settings of the first preset that uses the model, or else of the default one."""
    from hybridinr_jax.configs import presets

    configs = [presets.get_config(name) for name in ("default", *presets.NAMES)]
    signals = [config.columns if model.codes_values else config for config in configs]
    return next((signal for signal in signals if model.name in signal.models), signals[0]).overfit


if __name__ == "__main__":
    run()
