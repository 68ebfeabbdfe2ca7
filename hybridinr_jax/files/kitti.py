"""Headerless float32 scans: four columns in KITTI, and five in nuScenes."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files import structs
from hybridinr_jax.files.cloud import Buffer, Cloud, Extras, Holds, Layout, NotACloud, ReadOptions

HOLDS = Holds(("f4",), names=("intensity", "ring"))
KITTI = ["x", "y", "z", "intensity"]
NUSCENES = [*KITTI, "ring"]


def _record(names: Sequence[str]) -> np.dtype:
    return structs.flat((name, "<f4") for name in names)


def _names(data: Buffer, options: ReadOptions) -> list[str]:
    if options.columns is not None:
        width = len(options.names) or int(options.columns)
        structs.check_width(width)
        if width < 3 or len(data) % (4 * width):
            raise CodecError(
                f"its {len(data):,} bytes are not rows of {width} float32 with x, y, z; check --columns"
            )
        return options.names or structs.numbered(NUSCENES if width in (4, 5) else "xyz", width)
    fits = [names for names in (KITTI, NUSCENES) if len(data) % (4 * len(names)) == 0]
    if not fits:
        raise NotACloud("its size fits neither 4 float32 a point (KITTI) nor 5 (nuScenes); give --columns=N")
    if len(fits) == 1 or not data:
        return fits[0]
    if options.strict:
        raise CodecError("its size fits both KITTI and nuScenes; give --columns=4 or --columns=5")
    with np.errstate(invalid="ignore"):
        rings = np.frombuffer(data, "<f4")[4:50_000:5]
        return NUSCENES if np.array_equal(rings, np.rint(rings).clip(0, 255)) else KITTI


def read(data: Buffer, format: str, options: ReadOptions) -> Cloud:
    record = _record(_names(data, options))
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
