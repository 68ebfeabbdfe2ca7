"""The enhancement's integers against the entropy bottleneck's fit to them (section 5.3 of the paper)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hybridinr_jax.bench import plots
from hybridinr_jax.bench.markdown import figure, table
from hybridinr_jax.bench.results import Run, newest
from hybridinr_jax.bench.sets import FrameSet, scratch
from hybridinr_jax.bench.variants import Variant, check_stream
from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.format.reader import reading
from hybridinr_jax.kernels.program import LOGIT_ONE
from hybridinr_jax.signals import enhancement
from hybridinr_jax.signals.model import Model, shipped


@dataclass(frozen=True)
class Histogram:
    """Of the first enhancement in a stream, over the tensors that it changes."""

    set: str
    variant: str
    bytes: int
    mean_step: float  # in units of an integer weight
    values: list[int]
    counts: list[int]
    expected: list[float]  # by the bottleneck


def measure(frames: FrameSet, variant: Variant) -> Histogram:
    with scratch() as folder:
        variant.encode(frames, folder / "stream.hpc")
        check_stream(frames, folder / "stream.hpc")
        model, data = _first_enhancement(folder / "stream.hpc")
    changes = [change for change in enhancement.decode(model, data).values() if change.step]
    integers = np.concatenate([change.integers.ravel() for change in changes])
    reach = int(abs(integers).max())
    values, counts = np.arange(-reach, reach + 1), np.bincount(integers + reach, minlength=2 * reach + 1)
    expected = np.sum([change.integers.size * chances(change.logits, values) for change in changes], axis=0)
    step = (
        sum(change.step * change.integers.size for change in changes) / len(integers) / enhancement.STEP_ONE
    )
    return Histogram(
        frames.name, variant.name, len(data), step, values.tolist(), counts.tolist(), expected.tolist()
    )


def chances(logits: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How likely a tensor's stored logits make each of these integers."""
    sizes = np.minimum(np.arange(int(abs(values).max()) + 1), enhancement.CHANCES - 1)
    nats = logits[sizes].astype(float) * enhancement.LOGIT_GRAIN / LOGIT_ONE
    at_least = np.cumprod([1, *1 / (1 + np.exp(-nats))])
    return -np.diff(at_least)[abs(values).astype(int)] / np.where(values, 2, 1)


def _first_enhancement(stream: Path) -> tuple[Model, bytes]:
    with reading(stream) as reader:
        for _, record in reader.all_records():
            if isinstance(record, records.Refiner) and record.enhancement:
                model = shipped(record.model_hash) or Model.from_bytes(
                    reader.record(record.number - record.model, records.EmbeddedModel).weights
                )
                return model, record.enhancement
    raise CodecError("no enhancement paid for itself; give more frames, or a preset that overfits for longer")


def tables(runs: Sequence[Run[Histogram]]) -> dict[str, str]:
    rows = []
    for _, result in newest(runs):
        total, zero = sum(result.counts), result.values.index(0)
        shares = f"{result.counts[zero] / total:.1%}", f"{result.expected[zero] / total:.1%}"
        rows.append(
            [
                result.set,
                result.variant,
                figure(total, 0),
                figure(result.mean_step, 2),
                *shares,
                figure(result.bytes, 0),
            ]
        )
    return {
        "histogram": table(
            ["set", "variant", "weights", "mean step", "zeros", "zeros expected", "bytes"], rows
        )
    }


def draw(runs: Sequence[Run[Histogram]], path: Path) -> None:
    results = [result for _, result in newest(runs)]
    with plots.panels(path, [f"{result.set}, {result.variant}" for result in results]) as panels:
        for axes, result in zip(panels, results, strict=True):
            changes = np.multiply(result.values, result.mean_step)
            axes.bar(changes, result.counts, 0.92 * result.mean_step, label="coded", log=True)
            axes.plot(changes, result.expected, ".-", c=plots.COLOURS[3], label="entropy bottleneck")
            axes.set(
                xlabel=f"change to an integer weight, at the mean step of {result.mean_step:.1f}",
                ylabel="weights",
            )
            axes.set_ylim(0.5, 20 * max(result.counts))
            axes.yaxis.set_major_formatter("{x:,.0f}")
            axes.yaxis.set_minor_formatter("")
        panels[0].legend(ncols=2, loc="upper center")
