"""A point cloud file in memory: its points as arrays, and everything else as opaque bytes."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Annotated, Literal

import msgspec
import numpy as np

from hybridinr_jax.errors import CodecError

Buffer = bytes | bytearray | memoryview
Triple = tuple[float, float, float]
Delimiter = Literal[";", "\t", "|", " ", ","]
Mark = Literal[".", ","]


class NotACloud(CodecError):
    """The file is something else, such as a calibration or a README, and not a damaged cloud."""


class Doubtful(CodecError):
    """The file may be a sound cloud, but nothing shows how to read it. The message says what would."""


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

    def to_array(self) -> np.ndarray:
        """One [N, C] array of x, y, z and then the attributes, in a type that changes none of them."""
        columns = [*self.positions.T, *self.attributes.values()]
        array = np.stack(columns, axis=1)
        with np.errstate(invalid="ignore"):
            pairs = (pair for pair in zip(columns, array.T, strict=True) if pair[0].dtype != array.dtype)
            exact = all(
                np.array_equal(own, cast.astype(own.dtype), own.dtype.kind == "f") for own, cast in pairs
            )
        if not exact or array.dtype.kind not in "iuf":
            raise CodecError("no one type of number holds all the columns; use `positions` and `attributes`")
        return array


@dataclass(frozen=True)
class Extras:
    """What a file holds besides its points, which a conversion must carry over or be told to drop."""

    comments: tuple[bytes, ...] = ()
    others: tuple[str, ...] = ()  # names, such as "face" or "crs"


@dataclass(frozen=True)
class Holds:
    """What a format can take from another."""

    types: tuple[str, ...]  # of columns, by preference; the last is the one to round to
    names: tuple[str, ...] | None = None  # of attributes, if not any
    comments: bool = False
    labels: bool = False  # columns of text
    # What its readers expect: three columns of any type, of 8 bits or of 16; one packed number; or either.
    colours: Literal["apart", "bytes", "words", "packed", "either"] = "apart"
    gridded: bool = False  # positions must be 32-bit integers with a scale and an offset


class Reading(msgspec.Struct, array_like=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How one file is read. Nothing is left to work out, so a stream records it for the decoder."""

    names: tuple[str, ...] = ()  # of the columns of a file without a header; "" if one has none
    start: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] = 0  # of the first row of text
    delimiter: Delimiter = " "
    mark: Mark = "."
    titled: bool = False  # the file names its axes
    counted: bool = False  # as .pts has it, a line above the rows gives their number
    hash_names: bool = False  # a line that starts with # and no blank may be a row with such a name
    quotes_span_lines: bool = False
    format1: bool = False  # as release 1.0 read it, with its faults

    def to_bytes(self) -> bytes:
        return b"" if self == Reading() else msgspec.msgpack.encode(self)

    @staticmethod
    def from_bytes(data: bytes) -> "Reading":
        try:
            return msgspec.msgpack.decode(data, type=Reading) if data else Reading()
        except (msgspec.DecodeError, UnicodeError):
            raise CodecError("the stored description of the file is damaged") from None

    @property
    def declared(self) -> bool:
        """Whether the file itself says which columns are the axes."""
        return self.titled or self.counted


@dataclass(frozen=True)
class Company:
    """Where a file stands among several inputs."""

    path: PurePath
    name: str  # in the stream
    named: bool = False  # by the user, and not found in a folder
    siblings: Sequence[tuple[Path, int]] = ()  # the files of its series with their sizes, largest first


@dataclass(frozen=True)
class ReadOptions:
    """What settles a file that can be read in more than one way."""

    columns: str | None = None  # a count ("5") or names ("id,x,y,z"), for .bin, .npy and text
    decimal: Literal["point", "comma"] | None = None  # the decimal mark of a text file
    company: Company | None = None  # None if the user speaks of this very file

    @property
    def names(self) -> list[str]:
        """The column names, if `columns` gives names and not a count."""
        if self.columns is None or self.columns.isdecimal():
            return []
        names = [name.strip() for name in self.columns.split(",")]
        if not {"x", "y", "z"} <= {name.lower() for name in names}:
            raise CodecError("--columns takes a count, or names that include x, y and z, as in id,x,y,z")
        return names

    def doubt(self, cause: str, *examples: str) -> Doubtful:
        """With the option that settles it, and leaves other files alone."""
        file = f"{self.company.name}=" if self.company else ""
        remedy = " or ".join(f"--columns={shlex.quote(file + example)}" for example in examples)
        return Doubtful(f"{cause}; to read it as a cloud, give its columns, as in {remedy}")

    def denial(self, cause: str, example: str) -> CodecError:
        """For numbers that are not positions. If the user named the file, that is a doubt and no more."""
        return NotACloud(cause) if self.company and not self.company.named else self.doubt(cause, example)
