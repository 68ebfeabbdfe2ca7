"""The `hybridinr-bench` command. Heavy modules load when a subcommand needs them."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from hybridinr_jax.commands import settings, terminal
from hybridinr_jax.commands.wording import count
from hybridinr_jax.errors import CodecError

if TYPE_CHECKING:
    from hybridinr_jax.bench.benchmark import Entrant
    from hybridinr_jax.bench.results import Journal
    from hybridinr_jax.bench.sets import FrameSet
    from hybridinr_jax.bench.variants import Variant

USAGE = """
Measure HybridINR. Each command adds to a JSON and a CSV file in the output folder, draws them and
prints their tables.

  hybridinr-bench geometry --data=DIR     size, time and memory beside G-PCC and Draco (the default)
  hybridinr-bench files --data=DIR        whole files beside zstd, xz, pcodec, LAZ and G-PCC
  hybridinr-bench limits                  start-up, small jobs, growth with size, a very large cloud
  hybridinr-bench streams                 recording, appending, random reads and a box, as a stream grows
  hybridinr-bench curves --data=DIR       bits a point against the time to encode
  hybridinr-bench ablations --data=DIR    those curves without SMC, the PPN, pretraining or overfitting
  hybridinr-bench tb-rate                 the mean gap between the curves measured so far
  hybridinr-bench parts --data=DIR        bits and time by scale and by part
  hybridinr-bench histogram --data=DIR    the enhancement against the entropy bottleneck's fit
  hybridinr-bench tables [PAGE.md...]     redraw all results, and fill the marked tables of pages

Examples:
  hybridinr-bench --data=scans --tmc3=./tmc3 --presets=fast,default
  hybridinr-bench files --data=scans --presets=fast --switches=
  hybridinr-bench geometry --data=scans --tmc3=./tmc3 --model=runs/wide
  hybridinr-bench curves --data=scans --frames=8 --model=runs/wide --model=runs/deep

`hybridinr-bench COMMAND --help` lists a command's options.
"""

NO_PPN = "give --no-ppn a run of `hybridinr-train --config=configs/dar.py:paper-no-ppn`"

FLAGS = flags.FlagValues()
_text = partial(flags.DEFINE_string, default=None, flag_values=FLAGS)
_list = partial(flags.DEFINE_list, default=[], flag_values=FLAGS)
_integer = partial(flags.DEFINE_integer, default=None, lower_bound=1, flag_values=FLAGS)
_text("output", default="results", help="DIR: the folder of results (default: results)", short_name="o")
_text("data", help="DIR: clouds of any format; files whose names differ only in digits are one set")
_list("sets", help="LIST: only these sets")
_integer("frames", help="N: only the first frames of each set")
flags.DEFINE_float(
    "step", None, "S: voxelise with this step (default: a file's own, or 12 bits)", flag_values=FLAGS
)
_list("presets", help="LIST: of fast, default, max and paper")
_text("tmc3", help="PATH: G-PCC's program, to run beside this codec")
_list("cpus", default=["all", "one"], help="LIST: of all (cores), one and avx2 (default: all,one)")
_list(
    "switches",
    default=None,
    help="LIST: of any-order and geometry-only, under the first preset (default: both)",
)
flags.DEFINE_bool(
    "busy", False, "the machine has other work: any time is CPU time on one core", flag_values=FLAGS
)
_text("config", help="FILE: a config of your own, in place of a preset")
settings.define(FLAGS)
flags.DEFINE_multi_string(
    "model", [], "DIR: a model of your own; repeat to compare several", flag_values=FLAGS
)
_integer("seed", default=0, lower_bound=0, help="N: for overfitting")
_list("steps", default=["0", "100", "400", "1600"], help="LIST: overfitting steps (default: 0,100,400,1600)")
_list("ablations", help="LIST: of no_smc, no_smc_no_ppn, scratch and prior_only (default: all)")
_text("no_ppn", help="DIR: for no_smc_no_ppn, a run of a base layer that was pretrained without a PPN")
_text("anchor", help="NAME: the curve to compare with (default: each set's first)")
_integer("length", default=100, help="N: frames in the smaller stream (default: 100)")
_list("checks", help="LIST: of commands, tiny-frames, first-command, growth, large-cloud, sorted")
_integer(
    "points", default=50_000_000, lower_bound=100_000, help="N: of the large cloud, which sets the others"
)


def geometry(journal: Journal) -> None:
    from hybridinr_jax.bench import benchmark
    from hybridinr_jax.bench.machine import Cpu

    cpus = [cpu for cpu in Cpu if cpu in _chosen("cpus", list(Cpu))]
    plan = benchmark.Plan(_entrants(_models()), cpus, _tmc3(), _has_draco(), FLAGS.busy)
    with _voxelised_sets() as sets:
        benchmark.measure(sets, plan, journal)


def whole_files(journal: Journal) -> None:
    from hybridinr_jax.bench import whole_files

    switches = [] if FLAGS.switches == [] else _chosen("switches", whole_files.SWITCHES)
    plan = whole_files.Plan(_entrants(_models(geometry_only=False)), switches, _tmc3())
    whole_files.measure(_sets(), plan, journal)


def limits(journal: Journal) -> None:
    from hybridinr_jax.bench import limits

    for name in _chosen("checks", limits.CHECKS):
        journal.measure(name, limits.measure, name, FLAGS.points, FLAGS.busy)


def streams(journal: Journal) -> None:
    from hybridinr_jax.bench import streams

    journal.measure("streams", streams.measure, FLAGS.length, FLAGS.busy)


def each_set(module: str, journal: Journal) -> None:
    """For the experiments that give one result for a set and a variant."""
    measure, variants = import_module(f"hybridinr_jax.bench.{module}").measure, _variants()
    with _voxelised_sets() as sets:
        for frames in sets:
            for variant in variants:
                journal.measure(f"{frames.name}, {variant.name}", measure, frames, variant)


def curves(journal: Journal, variants: list[Variant] | None = None) -> None:
    from hybridinr_jax.bench import curves

    if not all(steps.isdecimal() for steps in FLAGS.steps):
        raise flags.Error("--steps takes whole numbers, such as 0,100,400")
    variants = variants or _variants()
    with _voxelised_sets() as sets:
        curves.measure(sets, variants, sorted(map(int, FLAGS.steps)), journal)


def ablations(journal: Journal) -> None:
    from hybridinr_jax.configs import ablations
    from hybridinr_jax.signals.model import load

    names, variants = _chosen("ablations", ablations.NAMES), []
    no_ppn = Path(FLAGS.no_ppn) if FLAGS.no_ppn else None
    if no_ppn and load(no_ppn).architecture["ppn"]:
        raise CodecError(f"{no_ppn} has a PPN; {NO_PPN}")
    if not no_ppn and "no_smc_no_ppn" in names:
        if FLAGS.ablations:
            raise CodecError(f"no_smc_no_ppn has no model; {NO_PPN}")
        terminal.note(f"no_smc_no_ppn is left out; {NO_PPN}")
        names.remove("no_smc_no_ppn")
    for full in _variants("paper"):
        variants.append(replace(full, config=ablations.full(full.config)))
        for name in names:
            config, model = (
                ablations.ablate(full.config, name),
                no_ppn if name == "no_smc_no_ppn" else full.model,
            )
            variants.append(replace(full, name=f"{full.name}, {name}", config=config, model=model))
    curves(journal, variants)


def tb_rate(journal: Journal) -> None:
    from hybridinr_jax.bench import curves, kinds

    measured = (kinds.load(journal.path.parent, name) for name in ("curves", "ablations"))
    if not (rates := [rate for runs in measured for rate in curves.rates(runs, FLAGS.anchor)]):
        wanted = f"a curve named {FLAGS.anchor} and another" if FLAGS.anchor else "two curves"
        raise CodecError(f"{FLAGS.output} lacks {wanted} that overlap in time; run `curves` or `ablations`")
    for rate in rates:
        journal.measure(f"{rate.set}, {rate.variant} against {rate.anchor}", lambda row: row, rate)


def tables(pages: list[Path]) -> None:
    from hybridinr_jax.bench import kinds, markdown
    from hybridinr_jax.jobs import outputs

    (folder := Path(FLAGS.output)).stat()
    found = kinds.all_tables(folder)
    for name in kinds.KINDS:
        kinds.draw(folder, name)
    for page in pages:
        try:
            text = markdown.fill(page.read_text(encoding="utf-8"), found)
        except (CodecError, UnicodeError) as error:
            raise CodecError(f"{page}: {error}") from error
        with outputs.workspace(page) as space:
            space.draft.write_text(text, encoding="utf-8")
            outputs.publish(space.draft, page, force=True)
    if not pages:
        _show(found)


def _chosen(flag: str, known: Collection[str], default: Collection[str] = ()) -> list[str]:
    if unknown := [name for name in FLAGS[flag].value or () if name not in known]:
        raise flags.Error(f"--{flag} has no {unknown[0]}; choose among {', '.join(known)}")
    return list(FLAGS[flag].value or default or known)


def _sets() -> list[FrameSet]:
    from hybridinr_jax.bench.sets import find_sets

    return find_sets(Path(FLAGS.data), FLAGS.sets, FLAGS.frames)


@contextmanager
def _voxelised_sets() -> Iterator[list[FrameSet]]:
    from hybridinr_jax.bench.sets import scratch, voxelised

    if FLAGS.step is not None and not 0 < FLAGS.step < float("inf"):
        raise flags.Error("--step must be above 0")
    with scratch() as folder:
        yield [voxelised(frames, FLAGS.step, folder) for frames in _sets()]


def _models(geometry_only: bool = True) -> list[Path]:
    """A wrong one is refused before any work."""
    from hybridinr_jax.signals.model import load

    for path in FLAGS.model:
        if load(path).codes_values and geometry_only:
            raise CodecError(f"{path} codes values, and this command measures geometry; use `files`")
    return list(map(Path, FLAGS.model))


def _entrants(models: list[Path]) -> list[Entrant]:
    from hybridinr_jax.bench.benchmark import Entrant
    from hybridinr_jax.configs import presets

    shipped = [Entrant(name) for name in _chosen("presets", presets.NAMES, ("fast", "default", "max"))]
    return shipped + [Entrant(name, model) for model in models for name in FLAGS.presets or ["default"]]


def _variants(usual: str = "default") -> list[Variant]:
    from hybridinr_jax.bench.variants import variants_of

    if FLAGS.config and FLAGS.presets:
        raise flags.Error("give --config or --presets, not both")
    found = variants_of(FLAGS.presets or [usual], FLAGS.config, list(map(Path, FLAGS.model)), FLAGS.seed)
    changes = [word.partition(".")[2] for word in settings.words_of(FLAGS)]  # so that results stay apart
    return [
        replace(
            own, name=" ".join([own.name, *changes]), config=settings.changed(deepcopy(own.config), FLAGS)
        )
        for own in found
    ]


def _tmc3() -> Path | None:
    if FLAGS.tmc3 is None:
        return None
    if not (found := shutil.which(FLAGS.tmc3)):
        raise CodecError(f"{FLAGS.tmc3} is not a program; docs/benchmarks.md says how to build G-PCC")
    return Path(found).absolute()


def _has_draco() -> bool:
    if not (found := bool(find_spec("DracoPy"))):
        terminal.note("Draco is left out; install this package with its `bench` extra to add it")
    return found


def _show(tables: dict[str, str]) -> None:
    print("\n\n".join(f"## {name}\n\n{text}" for name, text in tables.items() if text))


@dataclass(frozen=True)
class Command:
    measure: Callable[[Journal], None]
    flags: str


EXPERIMENT = "data sets frames step presets config config.KEY model seed"
COMMANDS = {
    "geometry": Command(geometry, "data sets frames step presets model tmc3 cpus busy"),
    "files": Command(whole_files, "data sets frames presets switches model tmc3 busy"),
    "limits": Command(limits, "checks points busy"),
    "streams": Command(streams, "length busy"),
    "curves": Command(curves, f"{EXPERIMENT} steps busy"),
    "ablations": Command(ablations, f"{EXPERIMENT} steps ablations no_ppn busy"),
    "tb-rate": Command(tb_rate, "anchor"),
    "parts": Command(partial(each_set, "parts"), EXPERIMENT),
    "histogram": Command(partial(each_set, "histogram"), EXPERIMENT),
}


def _flags_of(name: str) -> list[str]:
    return ["output", *(COMMANDS[name].flags.split() if name in COMMANDS else ())]


def main(arguments: list[str]) -> None:
    name, *pages = arguments or ["geometry"]
    if name != "tables" and (name not in COMMANDS or pages):
        raise flags.Error(f"give one command: {', '.join(COMMANDS)} or tables")
    for flag in (FLAGS[key] for key in FLAGS):
        if flag.present and flag.name not in _flags_of(name):
            raise flags.Error(f"--{flag.name.replace('_', '-')} is not an option of {name}")
    if "data" in _flags_of(name) and not FLAGS.data:
        raise flags.Error("name a folder of clouds with --data")
    if name == "tables":
        return tables(list(map(Path, pages)))
    from hybridinr_jax.bench.machine import one_core

    confined = name == "files" or (FLAGS.busy and name != "geometry")  # A busy `geometry` gives no times.
    with one_core() if confined else nullcontext():
        _measure(name)


def _measure(name: str) -> None:
    from hybridinr_jax.bench import kinds
    from hybridinr_jax.bench.results import Journal

    folder = Path(FLAGS.output)
    journal = Journal(folder / f"{name}.json", kinds.KINDS[name].row_type, FLAGS.busy, terminal.note)
    COMMANDS[name].measure(journal)
    kinds.draw(folder, name)
    _show(kinds.KINDS[name].tables(kinds.load(folder, name)))
    faults = kinds.KINDS[name].faults([journal.run])
    for label, cause in faults.items():
        terminal.note(f"{label} failed: {cause}")
    if failures := journal.run.failures | faults:
        raise CodecError(f"{count(len(failures), 'measurement')} failed; `tables` lists the causes")


def usage(arguments: list[str]) -> str:
    if not (name := next((word for word in arguments if word in (*COMMANDS, "tables")), None)):
        return USAGE
    examples = "\n".join(line for line in USAGE.splitlines() if line.startswith(f"  hybridinr-bench {name}"))
    return (
        f"Usage:\n{examples}\n\nOptions:\n{terminal.describe_flags(FLAGS[flag] for flag in _flags_of(name))}"
    )


def run() -> None:
    terminal.launch(main, usage, FLAGS)


if __name__ == "__main__":
    run()
