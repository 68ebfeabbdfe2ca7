"""The encoder's presets. As a config file, choose one with `--config=configs/presets.py:max`."""

import runpy
from pathlib import Path

from ml_collections import ConfigDict

from hybridinr_jax.configs import base
from hybridinr_jax.errors import CodecError

NAMES = "fast", "default", "max", "paper"


def get_config(name: str = "default") -> ConfigDict:
    if name == "paper":
        from hybridinr_jax.configs import paper

        return paper.get_config()
    config = base.encoding()
    if name == "fast":
        config.models = "dense-prior", "sparse-prior"
        config.quick = True
        config.overfit.update(steps=192)
        config.tail.update(price=0.1, isolated_scales=1)
    elif name == "default":
        config.overfit.update(steps=200, steps_per_million=900, max_steps=2816, max_batches=2816)
        config.overfit.update(rate=0.003, sparse_pace=2.0)
        config.minor_models = "dense-prior", "sparse-prior"
        config.columns.models = "colour", "values"
        config.columns.overfit.update(
            steps=512, steps_per_million=1000, max_steps=2048, max_batches=1024, rate=0.008
        )
    elif name == "max":
        config.models = "dense-max", "sparse-max"
        config.tail.price = 0.005
        config.overfit.update(steps=12288, max_epochs=18.0, batch=2048, max_batches=4096)
        config.overfit.update(rate=0.0022, sparse_pace=2.5, rate_weight=1.0)
        config.least_share = 0.02
        config.columns.models = "colour-max", "values-max"
        config.columns.overfit.update(
            steps=3072, max_epochs=12.0, max_batches=1536, rate=0.004, rate_weight=1.0
        )
    else:
        raise CodecError(f"there is no preset named {name!r}; choose among {', '.join(NAMES)}")
    return config


def load(preset: str, file: str | None) -> ConfigDict:
    """The preset or, if one is given, the config in `FILE` or `FILE:ARGUMENT`."""
    return from_file(file) if file else get_config(preset)


def from_file(file: str) -> ConfigDict:
    """Run a config file. `ppn.py` or `configs/ppn.py` may also name one that the package ships."""
    name, suffix, argument = file.rpartition(".py")
    path, argument = Path(name + suffix), argument.removeprefix(":")
    if not path.exists() and path.parent in (Path(), Path("configs")):
        path = Path(__file__).parent / path.name
    if not path.is_file():
        raise CodecError(f"{file}: there is no such config; name a Python file that defines get_config()")
    try:
        config = runpy.run_path(str(path))["get_config"](*[argument] if argument else [])
    except Exception as error:
        cause = error if isinstance(error, CodecError) else f"{type(error).__name__}: {error}"
        raise CodecError(f"{file}: its get_config() failed ({cause})") from error
    if not isinstance(config, ConfigDict):
        raise CodecError(f"{file}: its get_config() must return a ConfigDict")
    return config
