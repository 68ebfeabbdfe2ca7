"""The `hybridinr-train` command: pretrain a PPN or a base layer."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from hybridinr_jax.commands import settings, terminal
from hybridinr_jax.commands.wording import count
from hybridinr_jax.errors import CodecError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

USAGE = """
Pretrain a model on a folder of meshes, clouds and scans. Run the same command again to resume,
or with a higher --config.rounds to train on.

  hybridinr-train --config=configs/ppn.py --config.data=DIR     the PPN, into runs/dense-prior
  hybridinr-train --config=configs/dar.py --config.data=DIR     the base layer under it, into runs/dense
  hybridinr encode INPUT --model=runs/dense

  --config=FILE[:KIND]       KIND is dense, sparse or paper for geometry, and colour or values for the rest;
                             a larger base layer ends in -max, and one without a PPN in -no-ppn
  --config.KEY=VALUE         change a setting of configs/base.py, such as data or architecture.dar.head
  -q, --quiet                print nothing but errors
"""
FLAGS = flags.FlagValues()
flags.DEFINE_string("config", None, "the config file", flag_values=FLAGS)
flags.DEFINE_bool("quiet", False, "print nothing but errors", short_name="q", flag_values=FLAGS)
settings.define(FLAGS)


def run() -> None:
    terminal.launch(main, USAGE, FLAGS)


def main(arguments: list[str]) -> None:
    if arguments or not FLAGS.config:
        raise CodecError("write settings as --config=configs/ppn.py --config.KEY=VALUE; see --help")
    from hybridinr_jax.configs import presets

    config = presets.from_file(FLAGS.config)
    if "architecture" not in config:
        raise CodecError(f"{FLAGS.config} is not a config for pretraining; start from configs/ppn.py")
    _train(settings.changed(config, FLAGS))


def _train(config: "ConfigDict") -> None:
    from hybridinr_jax.kernels.accelerator import start_jax
    from hybridinr_jax.pretraining import runs

    runs.check(config)
    start_jax()
    say, done = (lambda _: None) if FLAGS.quiet else terminal.note, runs.rounds_done(config)
    if done >= config.rounds:
        say("there is nothing left to do; raise --config.rounds to train on")
    else:
        if done:
            say(f"{runs.folder_of(config)}: resuming after round {done} of {config.rounds}")
        _train_rounds(config, say)
    if not FLAGS.quiet:
        print(f"{runs.folder_of(config)}: trained for {count(max(done, config.rounds), 'round')}")


def _train_rounds(config: "ConfigDict", say: Callable[[str], None]) -> None:
    from tensorboardX import SummaryWriter

    from hybridinr_jax.models.export import NotExportable
    from hybridinr_jax.pretraining import pretrain, runs
    from hybridinr_jax.pretraining.data import corpus_for

    try:
        pretrain.exported(config, pretrain.starting_network(config))
    except NotExportable as error:
        terminal.note(f"{error}. This run will give estimates, and no model to encode with")
    corpus = corpus_for(config.clouds, Path(config.data) if config.data else None)
    say(f"{config.data}: {corpus}" if config.data else "training on generated shapes")
    folder = runs.claim(config)
    with (
        SummaryWriter(str(folder / "tensorboard")) as board,
        terminal.progress_bar("training", FLAGS.quiet) as show,
    ):
        for result in pretrain.pretrain(config, corpus):
            for name in "training", "validation", "unrounded":
                board.add_scalar(f"bits_per_node/{name}", asdict(result)[name], result.steps)
            board.flush()
            say(
                f"round {result.number} of {config.rounds}: {result.training:.4f} bits a node in training, "
                f"{result.validation:.4f} in validation, {result.unrounded:.4f} unrounded"
            )
            show(result.number / config.rounds)


if __name__ == "__main__":
    run()
