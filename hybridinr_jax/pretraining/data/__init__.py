"""Clouds to pretrain on: voxelised meshes, real scans and simulated scanners."""

from hybridinr_jax.pretraining.data.corpus import Corpus

__all__ = ["Corpus"]
