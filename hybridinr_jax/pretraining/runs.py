"""A training run's folder: its config, its float weights and, if it can be exported, its model."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax.errors import CodecError
from hybridinr_jax.signals import model

CONFIG, FLOATS, CHECKPOINTS = "config.json", "floats.npz", "checkpoints"


def folder_of(config: ConfigDict) -> Path:
    return Path(config.output or Path("runs") / config.name)


def plain(config: ConfigDict) -> dict[str, Any]:
    return json.loads(config.to_json())


def check(config: ConfigDict) -> dict[str, Any]:
    """Refuse a folder that holds anything but a run with these settings. Only its rounds may differ."""
    folder, settings = folder_of(config), plain(config) | {"output": ""}
    if config.architecture.ppn and config.architecture.dar:
        settings["prior"] = model.load(config.prior).hash.hex()
    if (folder / CONFIG).exists():
        try:
            # A run may be older than some setting.
            earlier = settings | json.loads((folder / CONFIG).read_text()) | {"rounds": config.rounds}
        except (ValueError, TypeError):
            raise CodecError(f"{folder / CONFIG} is not a run's config; set --config.output") from None
        if changed := ", ".join(_differences(earlier, settings)):
            raise CodecError(f"{folder}: this run has another {changed}; restore that or set --config.output")
    elif folder.exists() and any(folder.iterdir()):
        raise CodecError(f"{folder} holds files but no training run; set --config.output to a new folder")
    return settings


def _differences(earlier: Any, now: Any, key: str = "") -> Iterator[str]:
    if isinstance(earlier, dict) and isinstance(now, dict):
        for inner in sorted(earlier | now):
            yield from _differences(earlier.get(inner), now.get(inner), f"{key}.{inner}")
    elif earlier != now:
        yield f"{key[1:]} ({earlier!r})"


def claim(config: ConfigDict) -> Path:
    """Make the run's folder or take it up again, and note the settings in it."""
    folder, settings = folder_of(config), check(config)
    settings["rounds"] = max(config.rounds, rounds_done(config))
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"draft-{CONFIG}"
    draft.write_text(json.dumps(settings, indent=2))
    draft.replace(folder / CONFIG)
    return folder


def rounds_done(config: ConfigDict) -> int:
    from orbax.checkpoint.utils import checkpoint_steps

    return max(checkpoint_steps(folder_of(config).absolute() / CHECKPOINTS), default=0)


def save_floats(folder: Path, weights: dict[str, Any]) -> None:
    draft = folder / f"draft-{FLOATS}"
    np.savez(draft, **weights)
    draft.replace(folder / FLOATS)


def load_floats(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The architecture and the weights, by name."""
    if not (folder / FLOATS).is_file():
        raise CodecError(f"{folder}: there are no weights here; name the output folder of a training run")
    with np.load(folder / FLOATS) as weights:
        return json.loads((folder / CONFIG).read_text())["architecture"], dict(weights)
