"""How a file rounded its positions, and so which whole numbers stand for the values that it can hold."""

from dataclasses import dataclass

import numpy as np

from hybridinr_jax.kernels.jit import compiled
from hybridinr_jax.packing.grid import Grid, bits_of
from hybridinr_jax.packing.quantise import quantise, spaced
from hybridinr_jax.packing.wire import Reader, Writer, check

_FARTHEST = 2.0**60
_MOST_DIGITS = 15
_POWERS = np.array([float(10**k) for k in range(23)])  # those of ten that a double holds exactly
_NARROW, _STEP, _DIGITS = 1, 2, 4


@dataclass(frozen=True)
class Rounding:
    """To multiples of `step / divisor`, or to some significant `digits`, or else only to floats."""

    dtype: np.dtype  # of the values. Positions of float64 may hold values of float32.
    step: float = 0.0
    divisor: float = 1.0
    digits: int = 0

    @staticmethod
    def of(points: np.ndarray) -> "Rounding":
        """A guess from some finite points."""
        if points.dtype.kind != "f":
            return Rounding(points.dtype, 1.0)
        values = spaced(points, 1024).ravel()
        if np.mean(values.astype(np.float32) == values) > 0.99:
            values = values.astype(np.float32)
        grid, usual = quantise(values, len(values) + 1).grid, float(np.median(np.abs(values)))
        finest = max(grid.step / grid.divisor * (not grid.binary), usual * float(np.finfo(values.dtype).eps))
        decade = np.floor(np.log10(np.abs(values[values != 0]))).mean()
        for digits in range(3, _MOST_DIGITS + 1):
            if 10.0 ** (decade + 0.9 - digits) > finest and _are_printed(values, digits):
                return Rounding(values.dtype, digits=digits)
        if grid.binary or grid.origin or grid.shift or finest < 4 * usual * np.finfo(values.dtype).eps:
            return Rounding(values.dtype)
        return Rounding(values.dtype, float(grid.step), float(grid.divisor))

    @property
    def spacing(self) -> float:
        """0 unless the values are evenly spaced."""
        return self.step / self.divisor

    @property
    def is_plain(self) -> bool:
        return not (self.step or self.digits)

    @np.errstate(all="ignore")
    def holds(self, positions: np.ndarray) -> np.ndarray:
        """Which rows can be predicted? The others are stored as they are."""
        good = np.abs(positions) < _FARTHEST * (self.spacing or 1)
        if positions.dtype != self.dtype:
            good &= positions.astype(self.dtype) == positions
        return good[:, 0] & good[:, 1] & good[:, 2]

    @np.errstate(all="ignore")
    def codes(self, values: np.ndarray) -> np.ndarray:
        """The whole numbers of the nearest values, in a new array. Neighbours have neighbouring ones."""
        if self.dtype.kind == "f":
            values = values.astype(self.dtype, order="C")
        if self.step:
            scaled = np.multiply(values, self.divisor / self.step, dtype=np.float64, order="C")
            return np.rint(scaled, out=scaled).astype(np.int64)
        if self.digits:
            return _to_digits(values.astype(np.float64).ravel(), self.digits).reshape(values.shape)
        return bits_of(values)

    @np.errstate(all="ignore")
    def values(self, codes: np.ndarray) -> np.ndarray:
        if self.digits:
            return _from_digits(codes.ravel(), self.digits).astype(self.dtype).reshape(codes.shape)
        if self.dtype.kind != "f":
            return codes.astype(self.dtype)
        return (
            Grid(self.step, 0, self.divisor).values(codes, self.dtype)
            if self.step
            else codes.view(self.dtype)
        )

    def bits_between(self, predicted: np.ndarray, points: np.ndarray) -> np.ndarray:
        """About how many bits it takes to correct each row."""
        x, y, z = (
            np.abs(self.codes(predicted) - self.codes(points).astype(np.float64)).clip(max=2.0**32).T * 4 + 1
        )
        return np.log2(x * y * z)

    def write(self, out: Writer) -> None:
        out.count(
            _NARROW * (self.dtype == np.float32) | _STEP * bool(self.step) | _DIGITS * bool(self.digits)
        )
        if self.step:
            out.real(self.step)
            out.real(self.divisor)
        if self.digits:
            out.count(self.digits)

    @staticmethod
    def read(source: Reader, dtype: np.dtype) -> "Rounding":
        """`dtype` is that of the positions."""
        flags = source.count(_NARROW | _DIGITS)
        step, divisor = (source.real(), source.real()) if flags & _STEP else (0.0, 1.0)
        digits = source.count(_MOST_DIGITS) if flags & _DIGITS else 0
        check((step > 0 or not flags & _STEP) and (dtype.kind == "f" or flags == _STEP), "rounding")
        return Rounding(np.dtype(np.float32) if flags & _NARROW else dtype, step, divisor, digits)


def _are_printed(values: np.ndarray, digits: int) -> bool:
    return all(
        np.mean(np.array([f"{value:.{digits}g}" for value in some.tolist()], values.dtype) == some) > 0.9
        for some in (spaced(values, 24), spaced(values, 256))
    )


@compiled
def _to_digits(values: np.ndarray, digits: int) -> np.ndarray:
    codes, top, decade = np.empty(len(values), np.int64), _POWERS[digits], 9 * np.int64(_POWERS[digits - 1])
    for i in range(len(values)):
        size, places = abs(values[i]) if abs(values[i]) < _FARTHEST else 0.0, digits
        while places and size * _POWERS[places] >= top:
            places -= 1
        while places < 22 and size * _POWERS[places + 1] < top:
            places += 1
        code = (22 - places) * decade + np.int64(np.rint(size * _POWERS[places]))
        codes[i] = -code if values[i] < 0 else code
    return codes


@compiled
def _from_digits(codes: np.ndarray, digits: int) -> np.ndarray:
    values, least = np.empty(len(codes)), np.int64(_POWERS[digits - 1])
    for i in range(len(codes)):
        size = abs(max(codes[i], -(1 << 62)))
        decades = min(max(size - least, 0) // (9 * least), 22)
        value = (size - decades * 9 * least) / _POWERS[22 - decades]
        values[i] = -value if codes[i] < 0 else value
    return values
