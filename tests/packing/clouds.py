"""Small seeded clouds, which between them need every method of packing."""

import numpy as np

from hybridinr_jax.files.cloud import Cloud, Layout
from hybridinr_jax.packing.cells import estimated_bytes
from hybridinr_jax.packing.frame import unpack


def decoded_tiles(packed):
    return [(tile.octree.cells() if tile.octree else None, tile.parts) for tile in packed.tiles]


def unpacked(packed):
    return unpack(packed.preamble, decoded_tiles(packed), sum(tile.rows for tile in packed.tiles))


def bits_a_point(packed):
    """With an estimate for the octrees, which packing does not code."""
    sizes = [sum(map(len, t.parts)) + (estimated_bytes(t.octree) if t.octree else 0) for t in packed.tiles]
    return 8 * sum(sizes) / sum(tile.rows for tile in packed.tiles)


def contents(cloud):
    """Types, names and every bit of a cloud's columns."""
    columns = {"": cloud.positions, **cloud.attributes}
    return [(name, column.dtype, column.shape, column.tobytes()) for name, column in columns.items()]


def shell(radius=9):
    """The voxels of a hollow ball, in lexicographic order."""
    cells = np.argwhere(np.ones((2 * radius + 3,) * 3))
    return cells[np.abs(np.linalg.norm(cells - radius - 1, axis=1) - radius) < 0.8]


def painted(radius=9):
    cells, random = shell(radius), np.random.default_rng(0)
    light = 120 + 100 * np.sin(cells @ (0.1, 0.15, 0.2)) + random.normal(0, 3, len(cells))
    colours = {
        name: (light * gain).astype("u1") for name, gain in (("red", 1), ("green", 0.9), ("blue", 0.5))
    }
    return Cloud(cells.astype("f4"), colours | {"alpha": np.full(len(cells), 255, "u1")})


def sweep(count=600, beams=4):
    """A spinning scanner's float32 points in a room, beam after beam at each angle."""
    random, rows = np.random.default_rng(1), np.arange(count)
    turn, rise = rows // beams * 0.004, rows % beams * 0.1 - 0.2
    rays = np.stack([np.cos(turn) * np.cos(rise), np.sin(turn) * np.cos(rise), np.sin(rise)], axis=1)
    ranges = 8 / np.abs(rays).max(axis=1) + random.normal(0, 0.02, count)
    intensity = (50 + 40 * np.sin(turn * 9) + random.integers(0, 3, count)).round() / 100
    attributes = {"intensity": intensity.astype("f4"), "ring": (rows % beams).astype("u1")}
    return Cloud((rays * ranges[:, None]).astype("f4"), attributes)


def gappy_sweep(count):
    """Without the numbers of its beams, and with returns missing at random."""
    return Cloud(sweep(count).positions[np.random.default_rng(6).random(count) < 0.7])


def survey(count=600):
    """Flight lines on a grid of centimetres, from two channels that fire in no fixed order."""
    random, rows = np.random.default_rng(2), np.arange(count)
    channel = random.integers(0, 2, count)
    x, y = rows // 40 * 60 + channel * 9000, np.abs(rows % 80 - 40) * 55
    z = 300 * np.sin(x / 500) + y / 7
    positions = (np.stack([x + 43209786, y - 51234500, z], axis=1) + random.normal(0, 2, (count, 3))).astype(
        "i4"
    )
    attributes = {
        "gps_time": 3.1e8 + np.cumsum(random.integers(1, 3, count)) * 1e-5,
        "scanner_channel": channel.astype("u1"),
        "red": (np.abs(np.sin(y / 130) * np.sin(y / 47)) * 255).astype("u2") * 257,
        "rgb": (rows // 9 * 0x10203).astype("u4").view("f4"),
        "pattern": np.resize(random.integers(0, 2**32, 37), count).astype("u4"),
        "noise": random.integers(-(2**62), 2**62, count),
    }
    return Cloud(positions, attributes, Layout("", b"a header " * 20, False), (0.01,) * 3, (5.0, -0.0, 0.0))


def firings(count):
    """Sixteen beams in a fixed order, a few of them silent for a while, with their clocks and angles."""
    random, slots = np.random.default_rng(7), np.arange(count)
    firing, turn = slots // 16, slots % 16
    heard = random.random((count // 1600 + 1, 16))[firing // 100, turn] < 0.9
    firing, turn = firing[heard], turn[heard]
    ring = random.permutation(16)[turn]
    positions = np.column_stack([firing, ring * 9, ring]) + random.normal(0, 0.1, (len(ring), 3))
    time = firing * 55.296e-6 + turn * 2.304e-6
    attributes = {
        "ring": ring.astype("u2"),
        "laser_id": (15 - ring).astype("u1"),
        "time": (time + 0.02).astype("f4"),
        "timestamp": time + 1.7e9,
        "azimuth": (firing * 20 + ring % 4 * 417).astype("f4"),
        "packet": (firing // 24).astype("u4"),
    }
    return Cloud(positions.astype("f4"), attributes)


def slanted(count):
    """An airborne scanner's returns from a wood, each at some depth along a ray that slowly turns."""
    random, rows = np.random.default_rng(8), np.arange(count)
    lean, depth = 0.4 * np.sin(rows / 900), random.exponential(600, count)
    across = 30_000 * lean + depth * lean
    positions = np.column_stack([0.6 * across + rows, 0.8 * across - rows / 2, -depth])
    return Cloud(positions.round().astype("i4"), {"gps_time": 3.1e8 + rows * 1e-5})


def scattered(count=400, dtype="f8"):
    """Points of a rough surface in no order."""
    random = np.random.default_rng(3)
    ground = random.uniform(-30, 30, (count, 2))
    return np.column_stack([ground, np.sin(ground / 9).sum(axis=1)]).astype(dtype)


def with_oddities(positions):
    """NaNs with payloads, infinities, negative zero, the type's extremes, and duplicates."""
    positions, limits = positions.copy(), np.finfo(positions.dtype)
    odd = np.nan, np.inf, -np.inf, -0.0, limits.max, limits.min, limits.smallest_subnormal, np.nan, np.nan
    for number, value in enumerate(odd):
        positions[7 * number, number % 3] = value
    bits = positions.view(f"u{positions.itemsize}")
    bits[49, 1] |= 5
    bits[56, 2] = np.iinfo(bits.dtype).max ^ 1 << limits.nmant - 1  # signalling
    positions[70:75] = positions[69]
    return positions


def extremes(dtype, count=90):
    random, limits = np.random.default_rng(4), np.iinfo(dtype)
    values = random.integers(limits.min, limits.max, (count, 3), dtype, endpoint=True)
    values[:4] = [[limits.min], [limits.max], [0], [limits.max]]
    return values


def examples():
    random, ground = np.random.default_rng(5), scattered()
    millimetres = np.round(ground + np.array([4320978, 512345, 100]), 3)
    shifted = scattered(700, "f4") + np.array([4320000.0, 512300.0, 0.0])
    depths = random.normal(0, 1, 9).astype("f4")[random.integers(0, 9, 400)]
    others = {"half": ground[:, 2].astype("f2"), "flag": ground[:, 0] > 0, "depth": depths}
    steps = np.cumsum(random.integers(-2, 3, (500, 3)), axis=0)
    return {
        "empty": Cloud(np.empty((0, 3), "f4"), {"label": np.empty(0, "u1")}),
        "one point": Cloud(np.array([[-1.5, 2.25, 1e9]]), {"größe \udc80": np.array([7], "i2")}),
        "sorted voxels": Cloud(shell(4).astype("i2")),
        "shuffled voxels": Cloud(random.permutation(np.repeat(shell(4), 2, axis=0)[5:]).astype("u1")),
        "painted voxels": painted(),
        "sweep": sweep(),
        "gappy sweep": gappy_sweep(700),
        "survey": survey(),
        "millimetres": Cloud(millimetres, others, Layout(pinned=True)),
        "shifted floats": Cloud(shifted),
        "rounded steps": Cloud(steps.astype("f4") * np.float32(0.006) + np.float32(-1.494)),
        "odd doubles": Cloud(with_oddities(ground[:150]), {"z": with_oddities(millimetres[:150])[:, 2]}),
        "odd narrow doubles": Cloud(with_oddities(scattered(300, "f4").astype("f8"))),
        "odd halves": Cloud(with_oddities(scattered(100, "f2"))),
        "saved twice": Cloud(np.tile(ground[:200].astype("f4"), (2, 1))),
        "extreme integers": Cloud(extremes("i8"), {"id": np.cumsum(extremes("u8")[:, 0] >> 40) - 2**28}),
    }
