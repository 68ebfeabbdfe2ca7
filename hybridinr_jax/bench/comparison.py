"""Set each measurement beside G-PCC's on the same frames."""

from collections.abc import Sequence
from dataclasses import dataclass

from hybridinr_jax.bench import targets
from hybridinr_jax.bench.results import GPCC, Measurement, Run


@dataclass(frozen=True)
class Comparison:
    """Ratios to G-PCC, point for point. Sizes hold on any machine; times compare only within one run."""

    measured: Measurement
    all_cores: bool
    size: float | None
    encode: float | None
    decode: float | None
    further_frame: float | None


def compare(runs: Sequence[Run]) -> list[Comparison]:
    """The newest result for each set, codec and number of cores, in the order of the targets."""
    anchors = [m for run in runs for m in run.measurements if m.codec == GPCC]
    newest = {}
    for run in runs:
        timed = {m.set: m for m in run.measurements if m.codec == GPCC}
        for m in run.measurements:
            same_frames = (a for a in anchors if (a.set, a.frames, a.points) == (m.set, m.frames, m.points))
            all_cores = m.cores == run.hardware.cores
            newest[m.set, m.codec, m.cores] = _ratios(m, all_cores, timed.get(m.set), next(same_frames, None))
    order = [*targets.SIZES, GPCC, *targets.PRESETS, *(name for key in newest for name in key[:2])]
    return [newest[k] for k in sorted(newest, key=lambda k: (order.index(k[0]), order.index(k[1]), -k[2]))]


def _ratios(m: Measurement, all_cores: bool, timed: Measurement | None, sized: Measurement | None) -> Comparison:
    if timed is None or timed.encode is None:
        return Comparison(m, all_cores, m.bpp / sized.bpp if sized else None, None, None, None)
    share = m.points / timed.points
    decode_seconds = timed.decode.seconds * share
    return Comparison(
        m,
        all_cores,
        size=m.bpp / timed.bpp,
        encode=m.encode.seconds / (timed.encode.seconds * share) if m.encode else None,
        decode=m.decode.seconds / decode_seconds,
        further_frame=m.further_frame_seconds and m.further_frame_seconds * m.frames / decode_seconds,
    )
