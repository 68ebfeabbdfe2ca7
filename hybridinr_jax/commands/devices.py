"""The `hybridinr-devices` command: check and time every backend on this machine's hardware."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from absl import flags

from hybridinr_jax.commands import terminal
from hybridinr_jax.errors import CodecError

USAGE = """
Check that every backend writes the same bytes on this machine, and time them against each other.

  hybridinr-devices [--backends=cpu,xla,pallas] [--models=dense,paper] [--nodes=N] [--json]

"""
FLAGS = flags.FlagValues()
flags.DEFINE_list("backends", "cpu,xla,pallas", "NAMES: the backends to try", flag_values=FLAGS)
flags.DEFINE_list("models", None, "NAMES: the shipped models to try (default: all)", flag_values=FLAGS)
flags.DEFINE_integer("nodes", 1 << 15, "N: the nodes in each timed call", 256, 1 << 20, flag_values=FLAGS)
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
        return f"{self.job:<44}{self.backend:<8}{self.fault or 'exact'}{time}"


def run() -> None:
    terminal.launch(main, USAGE + terminal.describe_flags(FLAGS[name] for name in FLAGS), FLAGS)


def main(arguments: list[str]) -> None:
    from hybridinr_jax.kernels import BACKENDS

    if arguments or not FLAGS.backends or set(FLAGS.backends) - set(BACKENDS):
        raise flags.Error(f"this command takes no input, and --backends are among {', '.join(BACKENDS)}")
    terminal.explain_compilation()
    show = (lambda _: None) if FLAGS.json else (lambda line: print(line, flush=True))
    show(hardware := _hardware())
    results = []
    for result in _results():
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
    from hybridinr_jax.kernels.pallas_conv import Target

    device, pallas = jax.devices()[0].device_kind, "interpreted" if Target.here().interpret else "compiled"
    return f"{hardware()}; vector path {vector.PATH}; JAX on {device}; Pallas {pallas}"


def _results() -> Iterator[Result]:
    from hybridinr_jax.kernels import autotune, backends
    from hybridinr_jax.signals import model
    from hybridinr_jax.signals.occupancy import octree
    from hybridinr_jax.signals.occupancy.walk import TileCodec

    models = (
        list(map(model.named, FLAGS.models)) if FLAGS.models else [*map(model.named, model.shipped_names())]
    )
    yield from (Result("known answer", name, backends.fault_of(name)) for name in FLAGS.backends)
    names = [name for name in FLAGS.backends if not backends.fault_of(name)]
    tree = octree.build(autotune.rolling_surface(TILE_POINTS))
    for own in models:
        payload = TileCodec(own, backend="cpu").encode(tree)
        for name in names:
            codec = TileCodec(own, backend=name)
            same = (
                codec.encode(tree) == payload and (codec.decode(payload, tree.points) == tree.cells()).all()
            )
            seconds = autotune.decoding_seconds(own.program, codec.backend, FLAGS.nodes) if same else math.inf
            yield Result.timed(f"decode with the model {own.name}", name, seconds)
    yield from _convolutions([name for name in names if name != "cpu"])


def _convolutions(names: list[str]) -> Iterator[Result]:
    from hybridinr_jax.kernels import autotune, pallas_conv, sparse_conv

    rivals = {"xla": sparse_conv.sparse_conv, "pallas": pallas_conv.sparse_conv(pallas_conv.Target.here())}
    for width in CONV_WIDTHS:
        times = {name: autotune.conv_seconds(rivals[name], FLAGS.nodes, width) for name in names}
        for index, way in enumerate(("forward", "both ways")):
            for name in names:
                yield Result.timed(f"sparse convolution, {width} channels, {way}", name, times[name][index])


if __name__ == "__main__":
    run()
