"""`--config.KEY=VALUE`, for the commands with a config. ml_collections loads only when one is given."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from absl import flags

from hybridinr_jax.errors import CodecError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

FLAG = "config.KEY"  # holds those words until the config that they change is loaded
_PREFIXES = "--config.", "--noconfig."


def define(flag_values: flags.FlagValues) -> None:
    text = "VALUE: change one setting of configs/base.py, at any depth; may be repeated"
    flags.DEFINE_multi_string(FLAG, [], text, flag_values=flag_values)


def set_aside(word: str) -> str:
    return f"--{FLAG}={word}" if word.startswith(_PREFIXES) else word


def words_of(flag_values: flags.FlagValues) -> list[str]:
    return flag_values[FLAG].value or []


def changed(config: ConfigDict, flag_values: flags.FlagValues) -> ConfigDict:
    """The config, changed in place as the command line says."""
    by_key = defaultdict(list)  # A tuple may be given by repeating its flag.
    for word in words_of(flag_values):
        by_key[word.partition(".")[2].partition("=")[0]].append(word)
    for key, words in by_key.items():
        _change(config, key, ["", *words])
    return config


def _change(config: ConfigDict, key: str, argv: list[str]) -> None:
    from ml_collections import config_flags

    try:
        usual = config[key]
    except (LookupError, AttributeError, TypeError):
        usual = None
    if usual is None:
        raise CodecError(f"the config has no setting {key!r}; see configs/base.py")
    own = flags.FlagValues()
    try:
        config_flags.DEFINE_config_dict("config", config, flag_values=own, lock_config=False, sys_argv=argv)
        own(argv)
        if isinstance(usual, tuple) and usual and any(type(new) is not type(usual[0]) for new in config[key]):
            raise TypeError
    except (flags.Error, TypeError, ValueError):
        like = usual.to_dict() if hasattr(usual, "to_dict") else usual
        text = argv[-1].partition("=")[2]
        raise CodecError(f"--config.{key} takes a value like {like!r}, not {text!r}") from None
