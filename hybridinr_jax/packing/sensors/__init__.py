"""Sensors: exact, reversible maps between positions and the whole numbers that an instrument measured.

A sensor gives each row three int32 columns. The first two say where the instrument looked: a scanner's beam
and tick, or an image's row and column. The third says how far it saw, and is 0 where it saw nothing.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from hybridinr_jax.packing.sensors.camera import Camera
from hybridinr_jax.packing.sensors.heights import HeightMap
from hybridinr_jax.packing.sensors.remainders import read_positions, write_positions
from hybridinr_jax.packing.sensors.rounding import Rounding
from hybridinr_jax.packing.sensors.spinning import Scanner
from hybridinr_jax.packing.wire import Reader, Writer, check

Sensor = Scanner | Camera | HeightMap
_KINDS: tuple[type[Sensor], ...] = Scanner, Camera, HeightMap


@lru_cache(maxsize=8)
def write_sensor(sensor: Sensor) -> bytes:
    out = Writer()
    out.count(_KINDS.index(type(sensor)))
    sensor.rounding.write(out)
    sensor.write(out)
    return bytes(out)


@lru_cache(maxsize=8)
def read_sensor(data: bytes, dtype: np.dtype) -> Sensor:
    """`dtype` is that of the positions."""
    check(dtype != np.float16, "sensor")
    source = Reader(data)
    sensor = _KINDS[source.count(len(_KINDS) - 1)].read(source, Rounding.read(source, dtype))
    check(source.finished, "sensor")
    return sensor


@np.errstate(all="ignore")
def measure(sensor: Sensor, positions: np.ndarray) -> tuple[np.ndarray, bytes]:
    """The three columns, as int32 [3, n], and what else of this tile the sensor needs to predict it."""
    out = Writer()
    columns = sensor.measure(out, positions, sensor.rounding.holds(positions))
    return columns, bytes(out)


def write_rest(sensor: Sensor, columns: np.ndarray, notes: bytes, positions: np.ndarray) -> bytes:
    """All that the positions need besides their columns. `notes` are from `measure`."""
    out = Writer()
    out.extend(notes)
    predicted = sensor.predict(Reader(notes), columns)
    write_positions(out, sensor.rounding, predicted, np.flatnonzero(columns[2] == 0), positions)
    return bytes(out)


def restore(sensor: Sensor, columns: Sequence[np.ndarray], rest: bytes, dtype: np.dtype) -> np.ndarray:
    """The positions, from their three columns and the bytes of `write_rest`."""
    source = Reader(rest)
    predicted = sensor.predict(source, columns)
    positions = read_positions(source, sensor.rounding, predicted, np.flatnonzero(columns[2] == 0), dtype)
    check(source.finished, "length")
    return positions
