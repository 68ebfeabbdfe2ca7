"""What the benchmarks record of one codec on one set."""

from dataclasses import dataclass

from hybridinr_jax.bench.machine import Cost, Cpu
from hybridinr_jax.bench.sets import FrameSet

GPCC, DRACO, ZSTD, XZ, PCODEC, LAZ = "G-PCC", "Draco", "zstd -3", "xz -9", "pcodec", "LAZ"


@dataclass(frozen=True)
class Measurement:
    """It exists only if every decoded frame held the input's points."""

    set: str
    grid: str
    frames: int
    points: int
    format: str
    input_bytes: int
    codec: str  # one of the names above, or how this codec was run
    cpu: Cpu
    bytes: int  # without an embedded model
    encode: Cost | None  # None if it was not timed
    decode: Cost | None
    further_frame_seconds: float | None  # to decode a frame of mean size once the process has started
    model_bytes: int = 0
    kind: str = ""

    @property
    def bpp(self) -> float:
        return 8 * self.bytes / self.points


def measured(
    frames: FrameSet,
    codec: str,
    cpu: Cpu,
    size: int,
    encode: Cost | None,
    decode: Cost | None,
    further_frame_seconds: float | None = None,
    model_bytes: int = 0,
) -> Measurement:
    source = frames.name, frames.grid, len(frames.frames), frames.points, frames.suffix
    input_bytes = sum(frame.stat().st_size for frame in frames.frames)
    costs = encode, decode, further_frame_seconds
    return Measurement(*source, input_bytes, codec, cpu, size - model_bytes, *costs, model_bytes, frames.kind)
