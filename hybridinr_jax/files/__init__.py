"""Point cloud files of every format, read into a `Cloud` and written back. See docs/files.md."""

import importlib
import itertools
import mmap
import os
import struct
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Protocol, cast

import numpy as np
from msgspec import DecodeError

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import colours, convert, evidence, text_reading
from hybridinr_jax.files.cloud import (
    Buffer,
    Cloud,
    Doubtful,
    Extras,
    Holds,
    Layout,
    NotACloud,
    Reading,
    ReadOptions,
)

__all__ = ["Cloud", "Doubtful", "Layout", "NotACloud", "ReadOptions", "Reading"]

# The module of each format. A format is named for its suffix, but for COPC, which ends in .laz.
FORMATS = {
    "ply": "ply",
    "pcd": "pcd",
    "las": "las",
    "laz": "las",
    "copc": "las",
    "bin": "kitti",
    "npy": "npy",
    "pts": "pts",
}
FORMATS |= dict.fromkeys(("xyz", "csv", "txt"), "text")
SUFFIXES = tuple(f".{name}" for name in FORMATS if name != "copc")
COPC_SUFFIX = ".copc.laz"


class Format(Protocol):
    """What the module of a format provides.

    One whose files have no header adds `settle`, and one that may be text adds `for_step`. Both are as below.
    """

    HOLDS: Holds

    def read(self, data: Buffer, format: str, reading: Reading) -> Cloud: ...
    def write(self, cloud: Cloud, format: str) -> Iterator[Buffer]: ...
    def is_identical(self, cloud: Cloud) -> bool: ...
    def geometry_only(self, cloud: Cloud) -> Layout: ...
    def without(self, cloud: Cloud, names: Set[str]) -> Cloud | None: ...  # None has it written anew
    def plain(self, cloud: Cloud) -> Cloud: ...
    def extras(self, cloud: Cloud) -> Extras: ...
    def export(self, cloud: Cloud, format: str, comments: Sequence[bytes]) -> Iterator[Buffer]: ...


def _module(format: str) -> Format:
    return cast(Format, importlib.import_module(f"{__name__}.{FORMATS[format]}"))


def _format(suffix: str, error: type[CodecError]) -> str:
    format = suffix.lower().rpartition(".")[2]
    if f".{format}" not in SUFFIXES:
        raise error(f"{suffix!r} is not a point cloud format; those are {', '.join(SUFFIXES)}")
    return format


@contextmanager
def _distrusting_layout() -> Iterator[None]:
    """A layout comes out of a stream, and so may be anything."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        DecodeError,
        LookupError,
        TypeError,
        ValueError,
        struct.error,
    ) as error:
        raise CodecError("the stored description of the file is damaged") from error


def has_cloud_suffix(path: PurePath) -> bool:
    is_apple_double = path.name.startswith("._")  # what a Mac leaves beside each file that it copies
    return path.suffix.lower() in SUFFIXES and not is_apple_double


def holds_points(path: PurePath) -> bool:
    """Whether a file found in a folder is likely to be a cloud, judging by its name alone."""
    return has_cloud_suffix(path) and not evidence.may_be_companion(path)


def _content(source: Buffer, suffix: str) -> tuple[memoryview, str]:
    format = _format(suffix, NotACloud)
    if len(source) == 0 and format != "bin":
        raise NotACloud("it is empty")
    return memoryview(source).cast("B"), format


def settle(source: Buffer, suffix: str, options: ReadOptions) -> Reading:
    """The one way to read a file. Raises Doubtful if there may be another, and NotACloud if there is none."""
    data, format = _content(source, suffix)
    find = getattr(_module(format), "settle", None)
    return evidence.weigh(partial(find, data, format), options) if find else Reading()


def read(source: Path | Buffer, suffix: str | None = None, how: ReadOptions | Reading | None = None) -> Cloud:
    """Read a file, which is mapped into memory, or its bytes. Errors do not name the file."""
    if isinstance(source, Path):
        suffix = suffix or source.suffix
        with source.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            source = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)) if size else b""
    data, format = _content(source, suffix or "")
    reading = how if isinstance(how, Reading) else settle(data, format, how or ReadOptions())
    return _module(format).read(data, format, reading)


def passed_over(data: bytes, suffix: str, reading: Reading) -> int:
    """How many lines of a text file would be points, were they not comments or totals."""
    is_text = FORMATS[_format(suffix, NotACloud)] in ("text", "pts")
    return text_reading.passed_over(data, reading) if is_text else 0


def for_step(cloud: Cloud, step: float) -> Cloud:
    """The same cloud, in a layout whose text has the digits for every multiple of `step`."""
    refine = getattr(_module(cloud.layout.format), "for_step", None)
    return refine(cloud, step) if refine and 0 < step < np.inf else cloud


def write(cloud: Cloud, suffix: str | None = None, drop: Collection[str] = ()) -> Iterator[Buffer]:
    """The pieces of the file that the cloud came from, or of its conversion to the format of `suffix`.

    It leaves out what `drop` names, and is refused at once if it would lose anything else.
    """
    source = cloud.layout.format
    own = source.replace("copc", "laz") or "ply"
    target = own if suffix is None else target_format(suffix or ".ply", source)

    def pieces() -> Iterator[Buffer]:
        with _distrusting_layout():
            akin = source == target or (is_las(source) and is_las(target))
            if akin and (kept := without(cloud, drop)) is not None:
                yield from _module(source).write(kept, target)
            else:
                yield from export(to_convert(cloud, target), other_contents(cloud), target, drop)

    rest = pieces()
    return itertools.chain([next(rest, b"")], rest)


def is_las(format: str) -> bool:
    return FORMATS.get(format) == "las"


def target_format(suffix: str, source: str = "") -> str:
    """The format that a file's extension asks for, given the one that its cloud came from."""
    if not suffix.lower().endswith(COPC_SUFFIX):
        return _format(suffix, CodecError)
    if source != "copc":
        raise CodecError("only a file that was COPC can be written as COPC; end the name in plain .laz")
    return source


def to_convert(cloud: Cloud, target: str) -> Cloud:
    """The plain cloud, as it is to be exported to `target`."""
    found = plain(cloud)
    if FORMATS.get(cloud.layout.format) in ("text", "pts"):
        from hybridinr_jax.files import digits, text

        found = replace(found, attributes=digits.kept(cloud, text.details(cloud).text, found.attributes))
    return convert.for_las(cloud, found) if is_las(target) else found


def export(cloud: Cloud, others: Extras, target: str, drop: Collection[str]) -> Iterator[Buffer]:
    """A new file of a plain cloud."""
    fitted, comments = convert.fit(cloud, others, _module(target).HOLDS, f".{target}", drop)
    return _module(target).export(fitted, target, comments)


def without(cloud: Cloud, drop: Collection[str]) -> Cloud | None:
    """The same file less what `drop` names, or None if its format can only write it anew."""
    if not drop:
        return cloud
    names = {name for name in extras(cloud) if convert.listed(name, drop)}
    for name, channels in colours.packed(attribute_types(cloud)).items():
        if all(dropped := [convert.listed(channel, drop) for channel in channels]):
            names.add(name)
        elif any(dropped) and name not in names:
            if cloud.layout.format != "pcd":
                return None
            names.update(itertools.compress(channels, dropped))
    with _distrusting_layout():
        return _module(cloud.layout.format).without(cloud, names) if names else cloud


def droppable(cloud: Cloud) -> list[str]:
    """Every name that `drop` would act on."""
    return [*extras(cloud), *itertools.chain(*colours.packed(attribute_types(cloud)).values())]


def is_identical(cloud: Cloud) -> bool:
    """Whether the file comes back byte for byte, and not only with the same values, order and header."""
    with _distrusting_layout():
        return _module(cloud.layout.format).is_identical(cloud)


def matches(cloud: Cloud, data: Buffer) -> bool:
    """Whether writing the cloud gives back the file `data` as promised."""
    try:
        if is_identical(cloud):
            return _same_bytes(write(cloud), data)
        written, suffix = b"".join(write(cloud)), cloud.layout.format.replace("copc", "laz")
        return _same_bytes([written], data) or _same_cloud(*(read(d, suffix) for d in (written, data)))
    except CodecError:
        return False


def _same_bytes(pieces: Iterable[Buffer], data: Buffer) -> bool:
    rest = memoryview(data).cast("B")
    for piece in pieces:
        if not np.array_equal(np.frombuffer(rest[: len(piece)], "u1"), np.frombuffer(piece, "u1")):
            return False
        rest = rest[len(piece) :]
    return not rest


def same_layout(a: Layout, b: Layout) -> bool:
    """Whether two files differ in nothing but their points, and the bytes that those were compressed to."""
    if a == b or not (is_las(a.format) and is_las(b.format)):
        return a == b
    from hybridinr_jax.files import las

    with _distrusting_layout():
        return las.settled(a) == las.settled(b)


def _same_cloud(a: Cloud, b: Cloud) -> bool:
    columns = zip((a.positions, *a.attributes.values()), (b.positions, *b.attributes.values()), strict=True)
    bits = ((x.view(f"u{x.itemsize}"), y.view(f"u{y.itemsize}")) for x, y in columns)
    return same_layout(a.layout, b.layout) and all(np.array_equal(x, y) for x, y in bits)


def geometry_only(cloud: Cloud) -> Cloud:
    """The positions with their type, scale and CRS, and the least layout that can write them."""
    layout = _module(cloud.layout.format).geometry_only(cloud) if cloud.layout.format else Layout()
    return replace(cloud, attributes={}, layout=layout)


def plain(cloud: Cloud) -> Cloud:
    """Real coordinates, and attributes as other readers of the file give them. It has no layout."""
    if not cloud.layout.format:
        return convert.unscaled(cloud)
    with _distrusting_layout():
        return replace(_module(cloud.layout.format).plain(cloud), layout=Layout())


def attribute_types(cloud: Cloud) -> dict[str, np.ndarray]:
    """The plain attributes, for their names and types alone."""
    attributes = {name: column[:0] for name, column in cloud.attributes.items()}
    return plain(replace(cloud, positions=cloud.positions[:0], attributes=attributes)).attributes


def other_contents(cloud: Cloud) -> Extras:
    with _distrusting_layout():
        return _module(cloud.layout.format).extras(cloud) if cloud.layout.format else Extras()


def extras(cloud: Cloud) -> list[str]:
    """The names of all that the file holds besides its positions."""
    found = other_contents(cloud)
    return [*attribute_types(cloud), *found.others, *(["comments"] if found.comments else [])]
