"""The ways of encoding that experiments compare, and the streams that they write."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ml_collections import ConfigDict

from hybridinr_jax import api
from hybridinr_jax.bench.sets import FrameSet, scratch
from hybridinr_jax.configs import presets
from hybridinr_jax.format.records import Frame
from hybridinr_jax.format.summary import Info
from hybridinr_jax.pretraining.runs import FLOATS
from hybridinr_jax.signals.model import SUFFIX, load
from hybridinr_jax.signals.occupancy import octree
from hybridinr_jax.signals.occupancy.walk import TileCodec


@dataclass(frozen=True)
class Variant:
    name: str
    config: ConfigDict
    model: Path | None = None  # in place of the models that the config names

    @property
    def is_float(self) -> bool:
        """Whether its model is a training run that could not be exported, and so writes no stream."""
        return bool(self.model and (self.model / FLOATS).exists() and not any(self.model.glob(f"*{SUFFIX}")))

    def with_steps(self, steps: int) -> "Variant":
        """The same, overfitting for this many steps a GoPC, however many epochs that makes."""
        config = copy.deepcopy(self.config)
        config.overfit.update(steps=steps, steps_per_million=0, max_steps=steps, max_epochs=1e9)
        return replace(self, config=config)

    def encode(self, frames: FrameSet, stream: Path, threads: int | None = None) -> Info:
        models = [self.model] if self.model else None
        return api.encode(
            frames.frames,
            stream,
            force=True,
            geometry_only=True,
            verify=False,
            config=self.config,
            models=models,
            threads=threads,
        )


def variants_of(names: Sequence[str], config: str | None, models: Sequence[Path], seed: int) -> list[Variant]:
    """Each preset, or else the config, with each model."""
    variants = []
    for preset in names[:1] if config else names:
        settings = copy.deepcopy(presets.load(preset, config))
        settings.seed = seed
        for model in models or (None,):
            labels = [
                Path(config).name if config else preset,
                model and f"with {model}",
                seed and f"seed {seed}",
            ]
            variants.append(Variant(" ".join(str(label) for label in labels if label), settings, model))
    for variant in variants:
        if variant.model and not variant.is_float:
            load(variant.model)  # A wrong path is refused before any work.
    return variants


def check_stream(frames: FrameSet, stream: Path) -> None:
    with scratch() as folder:
        api.decode(stream, frames.output_in(folder))
        frames.check(folder)


def coded_octrees(stream: Path) -> Iterator[tuple[TileCodec, octree.Octree]]:
    """Each octree of a stream, with what coded it."""
    with api.open(stream) as frames:
        decoder = frames.decoder
        for slot in decoder.reader.frames:
            frame = decoder.reader.record(slot.number, Frame)
            for index, (cells, *_) in enumerate(decoder.tiles(frame)):
                if cells is not None:
                    yield decoder.codec(frame, frame.tiles[index]), decoder.octree(frame, index, cells)
