"""NumPy's .npy: [N, C], [C, N] or [H, W, C] numbers with x, y and z first, or records that name them."""

import io
import math
import tokenize
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from msgspec import msgpack
from numpy.lib import format as npy_format
from numpy.lib.recfunctions import repack_fields

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import evidence, structs
from hybridinr_jax.files.cloud import Buffer, Cloud, Extras, Holds, Layout, NotACloud, Reading, ReadOptions

HOLDS = Holds(("?", *structs.NUMBER_TYPES), colours="either")
MAX_UNNAMED = 64  # a wider array is more likely an image or a table of features


def _is_numeric(dtype: np.dtype) -> bool:
    return dtype.base.kind in "biuf" and dtype.base.itemsize <= 8


class Details(NamedTuple):
    header: bytes
    names: list[str]
    after: bytes


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    size: int

    @property
    def transposed(self) -> bool:
        return len(self.shape) == 2 and self.shape[1] > MAX_UNNAMED >= self.shape[0] >= 3

    @property
    def planar(self) -> bool:
        """Whether each column is contiguous."""
        return not self.dtype.names and self.fortran_order != self.transposed

    @property
    def width(self) -> int:
        return 1 if self.dtype.names else self.shape[0 if self.transposed else -1]

    @property
    def count(self) -> int:
        return math.prod(self.shape) // self.width

    @property
    def organised(self) -> bool:
        return len(self.shape) > (1 if self.dtype.names else 2)

    def record(self, names: Sequence[str]) -> np.dtype:
        """Fields that are not numbers, and padding, take a column for each byte."""
        if not self.dtype.names:
            return structs.flat((name, self.dtype) for name in names)
        fields = []
        for name, kind, *shape in self.dtype.descr:
            dtype = np.dtype([("", kind, *shape)])[0]
            fields.append(
                (name or "_", dtype if _is_numeric(dtype) else np.dtype((np.uint8, (dtype.itemsize,))))
            )
        return structs.flat(fields)


def _header(data: Buffer) -> Header:
    stream = io.BytesIO(data[: structs.CHUNK_BYTES])
    try:
        old = npy_format.read_magic(stream) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        return Header(*read_header(stream, max_header_size=structs.CHUNK_BYTES), stream.tell())
    except (SyntaxError, TypeError, ValueError, tokenize.TokenError):
        raise CodecError("its header is not that of a .npy file") from None


def _parse(data: Buffer) -> Header:
    header = _header(data)
    numbers = header.dtype.kind in "iuf" and len(header.shape) in (2, 3) and header.width >= 3
    if header.dtype.hasobject or min(header.shape, default=0) < 0 or not (numbers or header.dtype.names):
        raise NotACloud(f"it holds {header.dtype.name} of shape {header.shape}, and not rows of x, y and z")
    return header


def names_for(data: Buffer, options: ReadOptions) -> tuple[str, ...]:
    header = _parse(data)
    structs.check_width(header.width)
    return () if header.dtype.names else tuple(structs.numbered(options.names or "xyz", header.width))


def row_count(start: Buffer) -> int:
    """The rows of any array, given the start of its file."""
    header = _header(start)
    return header.shape[header.transposed] if header.shape else 0


def settle(data: Buffer, format: str, options: ReadOptions) -> Reading:
    header = _parse(data)
    if header.dtype.names:
        return Reading(titled=True)
    if header.width > MAX_UNNAMED and not options.names:
        raise options.denial(
            f"it has {header.width} columns, as an image or a table of features may", "x,y,z"
        )
    if not options.names and 3 <= header.count <= 4 < header.width - 4:
        raise options.doubt(f"in its shape {header.shape}, rows or columns may be the points", "x,y,z")
    if header.dtype == np.uint8 and header.width <= 4 and evidence.among_others(options):
        raise options.doubt("it holds bytes, which may be colours", "x,y,z")
    evidence.check_shape(header.shape[::-1] if header.transposed else header.shape, options)
    values = structs.view(data, header.size, header.count, np.dtype((header.dtype, header.width))).ravel()
    rows = values.reshape(header.count, header.width, order="F" if header.planar else "C")
    evidence.check_values(evidence.sample(rows), options)
    return Reading(names_for(data, options))


def read(data: Buffer, format: str, reading: Reading) -> Cloud:
    header = _parse(data)
    structs.check_width(header.width)
    names = [] if header.dtype.names else structs.numbered(reading.names, header.width)
    record = header.record(names)
    if header.planar:
        planes = structs.view(data, header.size, header.count, record).view(header.dtype)
        cloud = structs.to_cloud(dict(zip(names, planes.reshape(len(names), header.count), strict=True)))
    else:
        cloud = structs.read(data, header.size, header.count, record)
    details = Details(
        bytes(data[: header.size]), names, bytes(data[header.size + len(cloud) * record.itemsize :])
    )
    return replace(cloud, layout=Layout(format, msgpack.encode(details), pinned=header.organised))


def _details(cloud: Cloud) -> Details | None:
    return msgpack.decode(cloud.layout.data, type=Details) if cloud.layout.data else None


def _new_header(dtype: np.dtype, shape: tuple[int, ...], fortran_order: bool = False) -> bytes:
    stream = io.BytesIO()
    fields = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": fortran_order, "shape": shape}
    npy_format.write_array_header_2_0(stream, fields)
    return stream.getvalue()


def write(cloud: Cloud, format: str) -> Iterator[Buffer]:
    if (details := _details(cloud)) is None:
        yield from export(cloud, format, ())
        return
    header = _parse(details.header)
    whole = header.count == len(cloud)
    shape = (len(cloud),) if header.dtype.names else (len(cloud), header.width)
    yield details.header if whole else _new_header(header.dtype, shape)
    if header.planar and whole:
        columns = structs.to_columns(cloud, details.names)
        yield from (columns[name].astype(header.dtype).view(np.uint8).data for name in details.names)
    else:
        yield from structs.write(cloud, header.record(details.names))
    yield details.after


def is_identical(cloud: Cloud) -> bool:
    return True


def geometry_only(cloud: Cloud) -> Layout:
    return Layout("npy")


def without(cloud: Cloud, names: Set[str]) -> Cloud | None:
    details = _details(cloud)
    if not details or (header := _parse(details.header)).dtype.names:
        return _records_without(cloud, names)
    kept = [name for name in details.names if name not in names]
    shape = (header.count,) if "grid" in names or not header.organised else header.shape[:-1]
    shape = (len(kept), header.count) if header.transposed else (*shape, len(kept))
    start = _new_header(header.dtype, shape, header.fortran_order)
    if _parse(start).transposed != header.transposed or (header.fortran_order and "grid" in names):
        return None
    details = Details(start, kept, b"" if "trailer" in names else details.after)
    layout = Layout("npy", msgpack.encode(details), len(shape) > 2)
    return replace(structs.renamed(cloud, kept, kept), layout=layout)


def _records_without(cloud: Cloud, names: Set[str]) -> Cloud | None:
    if not (details := _details(cloud)) or (header := _parse(details.header)).fortran_order:
        return None
    fields = list(structs.fields(header.dtype).items())
    if (kept := structs.kept_fields(fields, names)) is None:
        return None
    rows = np.frombuffer(b"".join(structs.write(cloud, header.record([]))), header.dtype)
    rows = repack_fields(rows[[fields[index][0] for index in kept]])
    shape = header.shape if header.count == len(rows) and "grid" not in names else rows.shape
    after = b"" if "trailer" in names else details.after
    return read(_new_header(rows.dtype, shape) + rows.tobytes() + after, "npy", Reading())


def plain(cloud: Cloud) -> Cloud:
    """Strings and dates get their types back, and padding goes."""
    details = _details(cloud)
    if not details or not (header := _parse(details.header)).dtype.names:
        return cloud
    rows = np.frombuffer(b"".join(structs.write(cloud, header.record([]))), header.dtype)
    columns: dict[str, np.ndarray] = {}
    for name, dtype in structs.fields(header.dtype).items():
        names = structs.fields(structs.flat([(name, dtype)]))
        columns |= dict(zip(names, rows[name].reshape(len(rows), len(names)).T, strict=True))
    return structs.to_cloud(columns)


def extras(cloud: Cloud) -> Extras:
    details = _details(cloud)
    return Extras(others=("grid",) * cloud.layout.pinned + structs.trailer(details.after if details else b""))


def export(cloud: Cloud, format: str, comments: Sequence[bytes]) -> Iterator[Buffer]:
    """Positions alone are an [N, 3] array; with attributes they are records, which keep names and types."""
    record = structs.record_of(cloud)
    if not "".join(cloud.attributes).isascii():
        raise CodecError(".npy is written with ASCII names only; choose another format, or --drop the others")
    yield (
        _new_header(record, (len(cloud),)) if cloud.attributes else _new_header(record["x"], (len(cloud), 3))
    )
    yield from structs.write(cloud, record)
