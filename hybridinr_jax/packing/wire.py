"""The fields that packing's bytes are made of. The reader trusts nothing."""

import struct

import numpy as np
import zstandard
from pcodec import ChunkConfig, DeltaSpec, ModeSpec, standalone

from hybridinr_jax.errors import CodecError

FEW = 16  # Shorter arrays are stored as they are: pcodec's own header would outweigh them.
_PIECE = 1 << 22
_ANY = ChunkConfig(enable_8_bit=True)
_NOISE = ChunkConfig(mode_spec=ModeSpec.classic(), delta_spec=DeltaSpec.no_op(), enable_8_bit=True)


def damaged(what: str) -> CodecError:
    return CodecError(f"the stream is damaged (impossible {what}); restore it from another copy")


def check(condition: object, what: str) -> None:
    if not condition:
        raise damaged(what)


class Writer:
    def __init__(self) -> None:
        self._data = bytearray()
        self.append, self.extend = self._data.append, self._data.extend

    def __len__(self) -> int:
        return len(self._data)

    def __bytes__(self) -> bytes:
        return bytes(self._data)

    def count(self, value: int) -> None:
        while value >= 128:
            self.append(value & 127 | 128)
            value >>= 7
        self.append(value)

    def integer(self, value: int) -> None:
        self.count(2 * value if value >= 0 else -2 * value - 1)

    def real(self, value: float) -> None:
        self.extend(struct.pack("<d", value))

    def blob(self, data: bytes | memoryview) -> None:
        self.count(len(data))
        self.extend(data)

    def text(self, value: str) -> None:
        self.blob(value.encode(errors="surrogatepass"))

    def squeezed(self, data: bytes, level: int) -> None:
        smaller = zstandard.compress(data, level) if len(data) > 32 else data
        self.count(len(data))
        if data:
            self.blob(min(data, smaller, key=len))

    def array(self, values: np.ndarray, noise: bool = False) -> None:
        """A 1-D array whose length and type the reader will know. In `noise`, no pattern is sought."""
        if len(values) >= FEW:
            self.blob(
                standalone.simple_compress(
                    np.require(values, None, ["C", "A", "W"]), _NOISE if noise else _ANY
                )
            )
        else:
            for value in values.view(f"i{values.itemsize}").tolist():
                self.integer(value)

    def sparse(self, values: np.ndarray, present: np.ndarray, noise: bool = False) -> None:
        """Some of an array's values, with their rows."""
        rows = np.flatnonzero(present)
        self.count(len(rows))
        if len(rows):
            self.array(rows - np.append(-1, rows[:-1]), noise)
            self.array(values[rows], noise)


class Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = bytes(data), 0

    @property
    def finished(self) -> bool:
        return self._at == len(self._data)

    def take(self, size: int) -> bytes:
        check(size <= len(self._data) - self._at, "length")
        self._at += size
        return self._data[self._at - size : self._at]

    def remaining(self) -> bytes:
        return self.take(len(self._data) - self._at)

    def count(self, most: int) -> int:
        value = shift = 0
        for byte in self._data[self._at : self._at + 10]:
            self._at += 1
            value |= (byte & 127) << shift
            if byte < 128 and value <= most:
                return value
            if byte < 128:
                break
            shift += 7
        raise damaged("count")

    def integer(self) -> int:
        value = self.count(2**64 - 1)
        return value >> 1 ^ -(value & 1)

    def real(self) -> float:
        (value,) = struct.unpack("<d", self.take(8))
        return value

    def blob(self) -> bytes:
        return self.take(self.count(len(self._data)))

    def text(self) -> str:
        try:
            return self.blob().decode(errors="surrogatepass")
        except UnicodeError:
            raise damaged("name") from None

    def squeezed(self, most: int) -> bytes:
        size = self.count(most)
        data = self.blob() if size else b""
        if len(data) == size:
            return data
        # In pieces, so that memory follows what is really there and not what is claimed.
        source, whole = zstandard.ZstdDecompressor().stream_reader(data), bytearray()
        try:
            while len(whole) <= size and (piece := source.read(min(size + 1, _PIECE))):
                whole += piece
        except zstandard.ZstdError:
            whole.clear()
        check(size and len(whole) == size, "zstd frame")
        return bytes(whole)

    def array(self, length: int, dtype: np.dtype | type = np.int64) -> np.ndarray:
        return self.fill(np.empty(length, dtype))

    def fill(self, values: np.ndarray) -> np.ndarray:
        """Read an array into contiguous `values`."""
        if len(values) < FEW:
            few = np.array([self.integer() for _ in range(len(values))], np.int64)
            values.view(f"i{values.itemsize}")[:] = few
            return values
        data = self.blob()
        try:
            filled = standalone.simple_decompress_into(data, values).n_processed
        except (RuntimeError, TypeError):
            filled = 0
        check(filled == len(values), "pcodec stream")
        return values

    def sparse(self, length: int, dtype: np.dtype | type = np.int64) -> tuple[np.ndarray, np.ndarray]:
        """Increasing rows below `length`, and their values."""
        if not (count := self.count(length)):
            return np.empty(0, np.int64), np.empty(0, dtype)
        gaps = self.array(count)
        check(((gaps > 0) & (gaps <= length)).all() and gaps.sum() <= length, "row")
        return np.cumsum(gaps) - 1, self.array(len(gaps), dtype)
