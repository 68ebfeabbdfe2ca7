"""A frame's preamble: the names and types of its columns, its scale and offset, and its file's layout."""

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import Cloud, Layout
from hybridinr_jax.packing.wire import Reader, Writer, check

TYPES = tuple(np.dtype(code) for code in "f4 f8 f2 i1 u1 i2 u2 i4 u4 i8 u8 ?".split())  # noqa: SIM905
MAX_ATTRIBUTES = 4096
MAX_NAME_BYTES = 1 << 20  # All names and types together.
MAX_LAYOUT_BYTES = 1 << 32
_PLACED, _SCALED, _PINNED, _ATTRIBUTES = 16, 32, 64, 128


def refuse_unstorable(cloud: Cloud) -> None:
    positions = cloud.positions
    if positions.shape[1:] != (3,) or positions.dtype not in TYPES[:-1]:
        raise CodecError(
            f"positions are {positions.dtype} of shape {positions.shape}; give real numbers of shape (N, 3)"
        )
    for name, column in cloud.attributes.items():
        if column.shape != (len(cloud),) or column.dtype not in TYPES:
            raise CodecError(
                f"attribute {name!r} is {column.dtype} of shape {column.shape}; give one number a point"
            )
    if len(cloud.attributes) > MAX_ATTRIBUTES or len(_names(cloud)) > MAX_NAME_BYTES:
        raise CodecError(
            f"there are over {MAX_ATTRIBUTES} attributes, or 1 MiB of their names; leave some out"
        )
    if len(cloud) >= 2**32 or len(cloud.layout.data) > MAX_LAYOUT_BYTES:
        raise CodecError("the cloud has over 2^32 points, or 4 GiB of faces and headers; split it")


def _names(cloud: Cloud) -> bytes:
    out = Writer()
    for name, column in cloud.attributes.items():
        out.count(TYPES.index(column.dtype))
        out.text(name)
    return bytes(out)


def write_preamble(cloud: Cloud, placed: bool) -> bytes:
    """`placed` says that each tile tells where its rows go. Otherwise the tiles follow one another."""
    layout, out = cloud.layout, Writer()
    transform = np.array([cloud.scale, cloud.offset], "<f8").tobytes()
    scaled = transform != np.array([Cloud.scale, Cloud.offset], "<f8").tobytes()
    flags = (
        placed * _PLACED | scaled * _SCALED | layout.pinned * _PINNED | bool(cloud.attributes) * _ATTRIBUTES
    )
    out.append(TYPES.index(cloud.positions.dtype) | flags)
    if scaled:
        out.extend(transform)
    if cloud.attributes:
        out.squeezed(_names(cloud), 19)
    out.text(layout.format)
    out.squeezed(bytes(layout.data), 19 if len(layout.data) < 1 << 21 else 9)
    return bytes(out)


def read_preamble(data: bytes) -> tuple[Cloud, bool]:
    """The cloud without its rows, and whether its tiles are placed."""
    source = Reader(data)
    (flags,) = source.take(1)
    check(flags & 15 < len(TYPES) - 1, "type")
    scale, offset = Cloud.scale, Cloud.offset
    if flags & _SCALED:
        scale, offset = ((source.real(), source.real(), source.real()) for _ in range(2))
    attributes: dict[str, np.ndarray] = {}
    names = Reader(source.squeezed(MAX_NAME_BYTES) if flags & _ATTRIBUTES else b"")
    while not names.finished:
        dtype, name = TYPES[names.count(len(TYPES) - 1)], names.text()
        check(name not in attributes and len(attributes) < MAX_ATTRIBUTES, "attribute")
        attributes[name] = np.empty(0, dtype)
    layout = Layout(source.text(), source.squeezed(MAX_LAYOUT_BYTES), bool(flags & _PINNED))
    check(source.finished, "preamble")
    return Cloud(np.empty((0, 3), TYPES[flags & 15]), attributes, layout, scale, offset), bool(
        flags & _PLACED
    )
