"""The project's goals, as ratios to G-PCC by preset. They label the tables and steer nothing."""

from dataclasses import dataclass

PRESETS = ("fast", "default", "max")


@dataclass(frozen=True)
class Target:
    size: float | None = None
    encode: float | None = None
    decode: float | None = None
    further_frame: float | None = None


DENSE_SIZES = {
    "loot": (0.83, 0.765, 0.72),
    "longdress": (0.86, 0.81, 0.77),
    "basketball": (0.80, 0.75, 0.71),
    "phil": (1.00, 0.90, 0.83),
    "room": (1.00, 0.91, 0.87),
    "lion": (1.00, 0.91, 0.87),
}
SPARSE_SIZES = {
    "kitti_2cm": (0.97, 0.88, 0.82),
    "kitti_1mm": (0.95, 0.87, 0.82),
    "aerial": (0.97, 0.84, 0.78),
    "geyser": (1.00, 0.93, 0.90),
    "splat": (1.00, 0.985, 0.97),
}
SIZES = DENSE_SIZES | SPARSE_SIZES
DENSE_DECODE, SPARSE_DECODE = (0.25, 0.5, 4), (0.5, 1.0, 4)
SEQUENCE, SEQUENCE_ENCODE = "loot", (0.25, 1.0, 12)  # the one set long enough to time as a whole command
ENCODE_PEAK_BYTES, DECODE_PEAK_BYTES = 2e9, 1e9


def target(set_name: str, preset: str) -> Target:
    if preset not in PRESETS or set_name not in SIZES:
        return Target()
    column = PRESETS.index(preset)
    size, decode = SIZES[set_name][column], (DENSE_DECODE if set_name in DENSE_SIZES else SPARSE_DECODE)[column]
    if set_name == SEQUENCE:
        return Target(size, SEQUENCE_ENCODE[column], decode, decode)
    return Target(size, further_frame=decode)


def one_cloud_seconds(points: int, frame_seconds: float) -> tuple[float, float]:
    """How long whole commands may take to encode and to decode one cloud with `default`."""
    return 5 + 10 * points / 1e6, 1.5 + frame_seconds
