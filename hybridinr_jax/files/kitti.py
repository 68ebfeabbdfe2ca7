"""Headerless float32 scans: four columns in KITTI, and five in nuScenes."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import structs, widths
from hybridinr_jax.files.cloud import Buffer, Cloud, Extras, Holds, Layout, Reading, ReadOptions

HOLDS = Holds(("f4",), names=("intensity", "ring"))
KITTI = ["x", "y", "z", "intensity"]
NUSCENES = [*KITTI, "ring"]


def _record(names: Sequence[str]) -> np.dtype:
    return structs.flat((name, "<f4") for name in names)


def names_for(width: int) -> tuple[str, ...]:
    return tuple(structs.numbered(NUSCENES if width in widths.USUAL else "xyz", width))


def _check_size(data: Buffer, width: int) -> None:
    structs.check_width(width)
    if width < 3 or len(data) % (4 * width):
        raise CodecError(
            f"its {len(data):,} bytes are not rows of {width} float32 with x, y, z; check --columns"
        )


def given(data: Buffer, options: ReadOptions) -> tuple[str, ...]:
    """The columns that the user gave, if any."""
    if options.columns is None:
        return ()
    _check_size(data, width := len(options.names) or int(options.columns))
    return tuple(options.names) or names_for(width)


def settle(data: Buffer, format: str, options: ReadOptions) -> Reading:
    return Reading(given(data, options) or names_for(widths.find(data, options)))


def read(data: Buffer, format: str, reading: Reading) -> Cloud:
    _check_size(data, len(reading.names))
    record = _record(reading.names)
    cloud = structs.read(data, 0, len(data) // record.itemsize, record)
    names = list(structs.fields(record))
    return replace(cloud, layout=Layout(format, b"" if names == KITTI else ",".join(names).encode()))


def write(cloud: Cloud, format: str) -> Iterator[Buffer]:
    return structs.write(
        cloud, _record(cloud.layout.data.decode().split(",") if cloud.layout.data else KITTI)
    )


def is_identical(cloud: Cloud) -> bool:
    return True


def geometry_only(cloud: Cloud) -> Layout:
    """The columns stay, as zeros, because nothing else tells a reader how many there are."""
    return cloud.layout


def without(cloud: Cloud, names: Set[str]) -> Cloud | None:
    """Columns after the fourth can go from the end. Any other becomes zeros, so that the rest stay put."""
    columns = cloud.layout.data.decode().split(",")
    while len(columns) > len(KITTI) and columns[-1] in names:
        columns.pop()
    attributes = {name: column for name, column in cloud.attributes.items() if name not in names}
    return replace(cloud, attributes=attributes, layout=Layout("bin", ",".join(columns).encode()))


def plain(cloud: Cloud) -> Cloud:
    return cloud


def extras(cloud: Cloud) -> Extras:
    return Extras()


def export(cloud: Cloud, format: str, comments: Sequence[bytes]) -> Iterator[Buffer]:
    cloud = replace(cloud, attributes={name.lower(): column for name, column in cloud.attributes.items()})
    return structs.write(cloud, _record(NUSCENES if "ring" in cloud.attributes else KITTI))
