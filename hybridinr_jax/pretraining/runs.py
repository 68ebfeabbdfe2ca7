"""A training run's folder: its config, its float weights and, if it can be exported, its model."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax.errors import CodecError
from hybridinr_jax.signals import model

CONFIG, FLOATS = "config.json", "floats.npz"


def folder_of(config: ConfigDict) -> Path:
    return Path(config.output or Path("runs") / config.name)


def plain(config: ConfigDict) -> dict[str, Any]:
    return json.loads(config.to_json())


def claim(config: ConfigDict) -> Path:
    """Make the run's folder, or check that the run in it has these settings."""
    folder, settings = folder_of(config), plain(config) | {"output": ""}
    if config.architecture.ppn and config.architecture.dar:
        settings["prior"] = model.load(config.prior).hash.hex()
    if not (folder / CONFIG).exists():
        if folder.exists() and any(folder.iterdir()):
            raise CodecError(f"{folder} holds files but no training run; set --config.output to a new folder")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CONFIG).write_text(json.dumps(settings, indent=2))
    earlier = json.loads((folder / CONFIG).read_text())
    if changed := sorted(key for key in settings | earlier if settings.get(key) != earlier.get(key)):
        raise CodecError(
            f"{folder}: this run has another {', '.join(changed)}; restore that or set --config.output"
        )
    return folder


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
