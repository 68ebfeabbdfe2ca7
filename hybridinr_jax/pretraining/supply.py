"""The batches that pretraining learns from. The seed and the round alone decide them, so a run can resume."""

from collections.abc import Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import lru_cache
from threading import Event

import numpy as np
from ml_collections import ConfigDict

from hybridinr_jax.fitting.signals import signal_of
from hybridinr_jax.kernels.processor import all_cores
from hybridinr_jax.kernels.program import Input
from hybridinr_jax.models.sample import Sample
from hybridinr_jax.pretraining.data import Corpus, Measurements
from hybridinr_jax.signals.codecs import Part


class Supply:
    def __init__(self, config: ConfigDict, corpus: Corpus | Measurements, inputs: tuple[Input, ...]) -> None:
        self.config, self.corpus, self.inputs = config, corpus, inputs
        self.stopped = Event()
        self._group = lru_cache(config.window + 1)(self._new_group)

    def validation(self) -> Sample:
        parts = self._build(range(self.config.validation_clouds), validation=True)
        return self._draw(parts, max(1, self.config.batches_per_round // 16), [self.config.seed, 0])

    def round(self, number: int) -> Sample:
        """From a window of groups of clouds, which moves on by one each round, and wraps."""
        groups = max(self.config.rounds, self.config.window)
        window = (group % groups for group in range(number, number + self.config.window))
        parts = [part for group in window for part in self._group(group)]
        return self._draw(parts, self.config.batches_per_round, [self.config.seed, number + 1, 1])

    def _new_group(self, number: int) -> list[Part]:
        rng = np.random.default_rng([self.config.seed, number + 1])
        return self._build(rng.integers(1 << 62, size=self.config.clouds_per_round), validation=False)

    def _build(self, seeds: Iterable[int], validation: bool) -> list[Part]:
        def one(seed: int) -> Part:
            if self.stopped.is_set():
                raise CancelledError
            return self.corpus.part(self.config.clouds, int(seed), validation)

        with ThreadPoolExecutor(max(1, all_cores() // 2)) as pool:
            return list(pool.map(one, seeds))

    def _draw(self, parts: list[Part], batches: int, seed: list[int]) -> Sample:
        schedule, rng = self.config.architecture.schedule, np.random.default_rng(seed)
        return signal_of(schedule).draw(parts, self.inputs, schedule, batches, self.config.batch, rng)
