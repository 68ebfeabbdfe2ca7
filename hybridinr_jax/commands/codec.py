"""The `hybridinr` command."""

import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from absl import flags

from hybridinr_jax import api
from hybridinr_jax.commands import settings, terminal, wording
from hybridinr_jax.errors import CodecError
from hybridinr_jax.format.names import printable
from hybridinr_jax.format.summary import Extracted, Info
from hybridinr_jax.jobs import outputs
from hybridinr_jax.packing.types import Box

USAGE = """
HybridINR: lossless compression of point clouds.

  hybridinr encode INPUT... [-o F.hpc]    files or folders in, one stream out
  hybridinr decode F.hpc [-o PATH]        the same files back
  hybridinr info F.hpc                    what a stream holds, and where its bytes go
  hybridinr verify F.hpc [INPUT...]       decode everything, and compare it with the inputs
  hybridinr report F.hpc [-o F.png]       a picture of the bits that each point cost

Examples:
  hybridinr encode scans/                 writes scans.hpc, and loses nothing
  hybridinr encode frames/ --geometry-only --preset=fast -o frames.hpc
  hybridinr encode day2/ --append -o scans.hpc
  hybridinr decode frames.hpc --frames=10:20 -o back
  hybridinr decode site.las.hpc -o site.laz

`hybridinr COMMAND --help` lists a command's options.
"""

FLAGS = flags.FlagValues()  # our own, so that none of absl's flags shows or is accepted
_text = partial(flags.DEFINE_string, default=None, flag_values=FLAGS)
_texts = partial(flags.DEFINE_multi_string, default=[], flag_values=FLAGS)
_number = partial(flags.DEFINE_float, default=None, flag_values=FLAGS)
_switch = partial(flags.DEFINE_bool, default=False, flag_values=FLAGS)
_text("output", help="PATH: where to write, or - for a pipe (default: named after the input)", short_name="o")
_switch("force", help="replace an existing file; never a folder or an input", short_name="f")
_switch("append", help="add to the stream that --output names, and keep what it holds")
_text("preset", default="default", help="NAME: fast, default, max or paper")
_text("config", help="FILE: a config of your own, in place of a preset")
settings.define(FLAGS)
_texts("model", help="DIR: a model of your own, which the stream then holds; may be repeated")
_switch("geometry_only", help="keep only the set of distinct finite positions")
_number("step", help="S: move each position to the nearest multiple of S")
_switch("any_order", help="let points be reordered")
_number("time_budget", help="SECONDS: stop overfitting after this long in all")
_switch("no_verify", help="do not decode the stream and compare it with the inputs")
_texts("columns", help="[GLOB=]LIST: the columns of .bin, .npy or text files, as 5 or id,x,y,z; may repeat")
flags.DEFINE_enum("decimal", None, ["point", "comma"], "the decimal mark of text", flag_values=FLAGS)
_text("frames", help="A:B: only these frames, as a Python slice or one index")
_texts("only", help="GLOB: only the names that match; may be repeated")
_text("box", help="X,Y,Z,X,Y,Z: only the points between these two corners")
_text("format", help="EXT: convert frames to this format")
flags.DEFINE_list("drop", [], "LIST: what a conversion may leave out", flag_values=FLAGS)
_switch("salvage", help="recover what is intact in a damaged stream, and list the rest")
_switch("list", help="list every entry, with each frame's bounds, attributes and CRS", short_name="l")
flags.DEFINE_integer("frame", 0, "N: the frame to draw", flag_values=FLAGS)
_switch("values", help="draw the bits of colours and other values, and not those of positions")
_text("backend", default="auto", help="NAME: cpu, xla or pallas (default: the best here)")
flags.DEFINE_integer(
    "threads", None, "N: threads to use (default: all cores)", short_name="T", flag_values=FLAGS
)
_text("scheduler", help="ADDRESS: code on the workers of this Dask scheduler")
_switch("json", help="print the result as JSON")
_switch("quiet", help="print nothing but errors", short_name="q")
PIPE = "-"
RUNNING = "backend threads scheduler json quiet"


@dataclass(frozen=True)
class Outcome:
    result: Info | Extracted | None  # for --json
    words: Callable[[float], str]  # given the seconds that it took


def encode(inputs: list[str], options: api.RunOptions) -> Outcome:
    if PIPE in inputs:
        raise CodecError("a cloud cannot be read from a pipe, which has no name or format; give its file")
    config = FLAGS.config
    if settings.words_of(FLAGS):
        from hybridinr_jax.configs import presets

        config = settings.changed(presets.load(FLAGS.preset, config), FLAGS)
    info = api.encode(
        inputs,
        _output(),
        append=FLAGS.append,
        force=FLAGS.force,
        preset=FLAGS.preset,
        config=config,
        models=FLAGS.model,
        geometry_only=FLAGS.geometry_only,
        step=FLAGS.step,
        any_order=FLAGS.any_order,
        time_budget=FLAGS.time_budget,
        verify=not FLAGS.no_verify,
        columns=FLAGS.columns,
        decimal=FLAGS.decimal,
        **options,
    )
    return Outcome(info, partial(wording.encoded, info))


def decode(paths: list[str], options: api.RunOptions) -> Outcome:
    result = api.decode(
        _stream(paths[0]),
        _output(),
        frames=None if FLAGS.frames is None else _slice(FLAGS.frames),
        only=FLAGS.only,
        box=None if FLAGS.box is None else _box(FLAGS.box),
        format=FLAGS.format,
        drop=FLAGS.drop,
        salvage=FLAGS.salvage,
        force=FLAGS.force,
        **options,
    )
    return Outcome(result, partial(wording.decoded, result))


def info(paths: list[str], _: api.RunOptions) -> Outcome:
    result = api.info(_stream(paths[0]), details=FLAGS.list or FLAGS.json)
    return Outcome(result, lambda _: wording.report(result, paths[0], FLAGS.list))


def verify(paths: list[str], options: api.RunOptions) -> Outcome:
    result = api.verify(_stream(paths[0]), paths[1:], **options)
    verdict = "matches the inputs" if paths[1:] else "is intact"
    return Outcome(result, lambda _: f"{printable(paths[0])} {verdict}: {wording.contents(result)}")


def report(paths: list[str], _: api.RunOptions) -> Outcome:
    if PIPE in (paths[0], FLAGS.output):
        raise CodecError("report takes no pipes; give paths")
    stream = Path(paths[0])
    api.info(stream, details=False)
    output = Path(FLAGS.output or stream.with_suffix(".png"))
    outputs.check_target(output, FLAGS.force, [outputs.file_id(stream.stat())])
    from hybridinr_jax.bench import report

    with outputs.workspace(output) as space:
        draft = space.draft.with_suffix(output.suffix or ".png")
        report.report(stream, draft, FLAGS.frame, FLAGS.values)
        outputs.publish(draft, output, FLAGS.force)
    return Outcome(None, lambda _: f"{printable(output)}: frame {FLAGS.frame} of {printable(stream)}")


@dataclass(frozen=True)
class Command:
    run: Callable[[list[str], api.RunOptions], Outcome]
    arguments: str  # ends in dots if there may be several
    flags: str


ENCODING = "preset config config.KEY model geometry_only step any_order time_budget no_verify columns decimal"
COMMANDS = {
    "encode": Command(encode, "INPUT...", f"output force append {ENCODING} {RUNNING}"),
    "decode": Command(decode, "F.hpc", f"output force frames only box format drop salvage {RUNNING}"),
    "info": Command(info, "F.hpc", "list json"),
    "verify": Command(verify, "F.hpc [INPUT...]", RUNNING),
    "report": Command(report, "F.hpc", "output force frame values quiet"),
}


def main(arguments: list[str]) -> None:
    name, *paths = arguments or [""]
    if not (command := COMMANDS.get(name)):
        raise flags.Error(f"give a command: {', '.join(COMMANDS)}")
    if not paths or (len(paths) > 1 and "..." not in command.arguments):
        raise flags.Error(f"{name} takes {command.arguments}")
    for flag in (FLAGS[key] for key in FLAGS):
        if flag.present and flag.name not in command.flags.split():
            raise flags.Error(f"--{flag.name.replace('_', '-')} is not an option of {name}")
    start = time.perf_counter()
    if FLAGS.threads:
        os.environ["PJRT_NPROC"] = str(FLAGS.threads)  # XLA has a thread pool of its own
    if name != "info" and not FLAGS.quiet:
        terminal.explain_compilation()
    with terminal.progress_bar(name, FLAGS.quiet or name == "info") as progress:
        outcome = command.run(
            paths,
            {
                "backend": FLAGS.backend,
                "threads": FLAGS.threads,
                "scheduler": FLAGS.scheduler,
                "progress": progress,
            },
        )
    seconds = time.perf_counter() - start
    screen = sys.stderr if FLAGS.output == PIPE else sys.stdout
    if FLAGS.json and outcome.result:
        print(json.dumps({**asdict(outcome.result), "seconds": round(seconds, 3)}, indent=1), file=screen)
    elif not FLAGS.quiet:
        print(outcome.words(seconds), file=screen)
    if isinstance(outcome.result, Extracted) and outcome.result.lost:
        for lost in outcome.result.lost:
            terminal.note(f"lost: {lost}")
        raise CodecError(f"{paths[0]} is damaged; all that was intact is in {outcome.result.output}")


def _stream(path: str) -> str | BinaryIO:
    return sys.stdin.buffer if path == PIPE else path


def _output() -> str | BinaryIO | None:
    return sys.stdout.buffer if FLAGS.output == PIPE else FLAGS.output


def _slice(text: str) -> slice:
    try:
        bounds = [int(bound) if bound else None for bound in text.split(":")]
        chosen = slice(*bounds) if ":" in text else slice(int(text), int(text) + 1 or None)
        chosen.indices(0)
    except (ValueError, TypeError):
        raise flags.Error(f"--frames={text} is not a slice such as 10:20") from None
    return chosen


def _box(text: str) -> Box:
    try:
        x0, y0, z0, x1, y1, z1 = map(float, text.split(","))
    except ValueError:
        raise flags.Error(f"--box={text} is not six numbers such as 0,0,-inf,10,10,inf") from None
    return (x0, y0, z0), (x1, y1, z1)


def usage(arguments: list[str]) -> str:
    if not (name := next((word for word in arguments if word in COMMANDS), None)):
        return USAGE
    options = terminal.describe_flags(FLAGS[flag] for flag in COMMANDS[name].flags.split())
    examples = "\n".join(line for line in USAGE.splitlines() if line.startswith(f"  hybridinr {name}"))
    return f"Usage:\n{examples}\n\nOptions:\n{options}"


def run() -> None:
    # The codec has threads of its own. OpenBLAS would start one a core, and spin on them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    terminal.launch(main, usage, FLAGS)


if __name__ == "__main__":
    run()
