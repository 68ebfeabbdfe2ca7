"""The least and greatest coordinates of some points, stored in the fewest bytes that change none of them."""

import struct
from collections.abc import Iterable
from contextlib import suppress

from hybridinr_jax.packing.types import Box

LAYOUTS = {layout.size: layout for layout in (struct.Struct(f"<6{code}") for code in "Bhfd")}


def pack(box: Box | None) -> bytes | None:
    if box is None:
        return None
    values = tuple(int(v) if float(v).is_integer() else v for corner in box for v in corner)
    *narrow, widest = LAYOUTS.values()
    for layout in narrow:
        with suppress(struct.error, OverflowError):
            if layout.unpack(data := layout.pack(*values)) == values:
                return data
    return widest.pack(*values)


def unpack(data: bytes) -> Box:
    x0, y0, z0, x1, y1, z1 = map(float, LAYOUTS[len(data)].unpack(data))
    return (x0, y0, z0), (x1, y1, z1)


def union(boxes: Iterable[Box | None]) -> Box | None:
    if not (corners := [corner for box in boxes if box for corner in box]):
        return None
    x, y, z = zip(*corners, strict=True)
    return (min(x), min(y), min(z)), (max(x), max(y), max(z))
