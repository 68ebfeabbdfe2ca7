"""A point cloud file in memory: its points as arrays, and everything else as opaque bytes."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hybridinr_jax.errors import CodecError

Buffer = bytes | bytearray | memoryview
Triple = tuple[float, float, float]


class NotACloud(CodecError):
    """The file is something else, such as a calibration or a README, and not a damaged cloud."""


@dataclass(frozen=True)
class Layout:
    """All that a format's writer needs besides the points: header, faces, VLRs, separators."""

    format: str = ""  # a key of `files.FORMATS`; empty for arrays that came from no file
    data: bytes = b""
    pinned: bool = False  # faces or an image grid refer to the rows, so they may not be reordered


@dataclass(frozen=True, eq=False)
class Cloud:
    """Arrays have native byte order, and may be read-only, strided or unaligned views of the file.

    A coordinate is `positions * scale + offset`. Only integer positions have a scale: that of a LAS
    file, or a power of ten for text. Attributes are stored columns, which may be packed bits, scaled
    integers or a record of how a row was spelled; `files.plain` turns them into what they mean.
    """

    positions: np.ndarray  # [N, 3], any integer or float type
    attributes: dict[str, np.ndarray] = field(default_factory=dict)  # each [N], integer or float
    layout: Layout = Layout()
    scale: Triple = (1.0, 1.0, 1.0)
    offset: Triple = (0.0, 0.0, 0.0)

    def __len__(self) -> int:
        return len(self.positions)


@dataclass(frozen=True)
class ReadOptions:
    """What settles a file that can be read in more than one way."""

    columns: str | None = None  # a count ("5") or names ("id,x,y,z"), for .bin, .npy and text
    decimal: Literal["point", "comma"] | None = None  # the decimal mark of a text file
    strict: bool = False  # refuse to guess, because the caller will discard something
