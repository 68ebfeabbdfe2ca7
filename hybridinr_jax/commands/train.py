"""The `hybridinr-train` command: pretrain a PPN or a base layer."""

import ast
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from hybridinr_jax.commands import terminal
from hybridinr_jax.commands.wording import count
from hybridinr_jax.errors import CodecError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

USAGE = """
Pretrain a model on a folder of meshes, clouds and scans. Run the same command again to resume.

  hybridinr-train --config=configs/ppn.py --config.data=DIR     the PPN, into runs/dense-prior
  hybridinr-train --config=configs/dar.py --config.data=DIR     the base layer under it, into runs/dense
  hybridinr encode INPUT --model=runs/dense

  --config=FILE[:KIND]       KIND is dense, sparse or paper for geometry, and colour or values for the rest;
                             a larger base layer ends in -max
  --config.KEY=VALUE         change a setting of configs/base.py, such as data, output or rounds
  -q, --quiet                print nothing but errors
"""
FLAGS = flags.FlagValues()
flags.DEFINE_string("config", None, "the config file", flag_values=FLAGS)
flags.DEFINE_bool("quiet", False, "print nothing but errors", short_name="q", flag_values=FLAGS)
flags.DEFINE_multi_string("set", [], "what --config.KEY=VALUE stands for", flag_values=FLAGS)


def run() -> None:
    sys.argv[1:] = [
        word.replace("--config.", "--set=", word.startswith("--config.")) for word in sys.argv[1:]
    ]
    terminal.launch(main, USAGE, FLAGS)


def main(arguments: list[str]) -> None:
    if arguments or not FLAGS.config:
        raise CodecError("write settings as --config=configs/ppn.py --config.KEY=VALUE; see --help")
    from hybridinr_jax.configs import presets

    config = presets.from_file(FLAGS.config)
    if "architecture" not in config:
        raise CodecError(f"{FLAGS.config} is not a config for pretraining; start from configs/ppn.py")
    for setting in FLAGS.set:
        _change(config, *setting.partition("=")[::2])
    _train(config)


def _change(config: "ConfigDict", key: str, text: str) -> None:
    try:
        value = text if isinstance(config[key], str) else ast.literal_eval(text)
        config[key] = value
    except (KeyError, AttributeError):
        raise CodecError(f"the config has no setting {key!r}; see configs/base.py") from None
    except (ValueError, SyntaxError, TypeError):
        raise CodecError(f"--config.{key} takes a value like {config[key]!r}, not {text!r}") from None


def _train(config: "ConfigDict") -> None:
    from tensorboardX import SummaryWriter

    from hybridinr_jax.kernels.backends import warn_of_unused_gpu
    from hybridinr_jax.models.export import NotExportable
    from hybridinr_jax.pretraining import pretrain, runs
    from hybridinr_jax.pretraining.data import corpus_for

    warn_of_unused_gpu()
    say = (lambda _: None) if FLAGS.quiet else terminal.note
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
    if not FLAGS.quiet:
        print(f"{folder}: trained for {count(config.rounds, 'round')}")


if __name__ == "__main__":
    run()
