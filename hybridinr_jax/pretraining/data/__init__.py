"""What to pretrain on: voxelised meshes, real scans, simulated scanners and their measurements."""

from pathlib import Path

from hybridinr_jax.pretraining.data.corpus import Corpus
from hybridinr_jax.pretraining.data.measurements import KINDS, Measurements

__all__ = ["Corpus", "Measurements", "corpus_for"]


def corpus_for(kind: str, folder: Path | None) -> Corpus | Measurements:
    return Measurements(folder, kind) if kind in KINDS else Corpus(folder)
