"""The project's goals. They label the tables and steer nothing."""

from dataclasses import dataclass

PRESETS = ("fast", "default", "max")


@dataclass(frozen=True)
class Target:
    """Ratios to G-PCC."""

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
PAPER_SEQUENCE, PAPER_SIZE = "loot[:32]", 0.80
OTHER_SIZE, OTHER_MEAN_SIZE = 1.0, 0.90  # of `default`, on clouds that are not in the benchmark

ENCODE_PEAK_BYTES, DECODE_PEAK_BYTES, LARGE_CLOUD_PEAK_BYTES = 2e9, 1e9, 4e9
HELP_SECONDS, FIRST_COMMAND_SECONDS = 0.3, 60
TENFOLD_TIME = 11
INTEGER_OVER_FLOAT, SORTED_OVER_GEOMETRY = 1.015, 1.01
FILE_OVER_XZ, FILE_OVER_LAZ, ANY_ORDER_OVER_LAZ = 0.85, 1.0, 0.90
FILE_POINTS = 100_000  # Smaller files have no target.


def target(set_name: str, preset: str) -> Target:
    if (set_name, preset) == (PAPER_SEQUENCE, "paper"):
        return Target(PAPER_SIZE)
    if preset not in PRESETS or set_name not in SIZES:
        return Target(OTHER_SIZE if preset == "default" else None)
    column = PRESETS.index(preset)
    decode = (DENSE_DECODE if set_name in DENSE_SIZES else SPARSE_DECODE)[column]
    if set_name == SEQUENCE:
        return Target(SIZES[set_name][column], SEQUENCE_ENCODE[column], decode, decode)
    return Target(SIZES[set_name][column], further_frame=decode)


def is_benchmark(set_name: str) -> bool:
    """Whether it is a benchmark set, or the start of one."""
    return set_name.partition("[")[0] in SIZES


def one_cloud_seconds(points: int, frame_seconds: float) -> tuple[float, float]:
    """How long whole commands may take to encode and to decode one cloud with `default`."""
    return 5 + 10 * points / 1e6, 1.5 + frame_seconds
