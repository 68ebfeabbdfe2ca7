"""The bytes of one tile's geometry: how its octree is laid out, then its substreams."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import msgspec

from hybridinr_jax.errors import CodecError
from hybridinr_jax.limits import MAX_DEPTH, MAX_SUBSTREAMS
from hybridinr_jax.signals.occupancy.viewpoint import Viewpoint

DAMAGED = "the geometry is damaged"
_MORE = 128  # added to the depth if anything but one substream follows


class _Layout(NamedTuple):
    tail: int
    viewpoint: Viewpoint
    sizes: list[int]  # of all substreams but the last
    by_planes: int = 0


@dataclass(frozen=True)
class Payload:
    depth: int
    tail: int
    viewpoint: Viewpoint
    substreams: list[bytes]
    by_planes: int = 0

    def to_bytes(self) -> bytes:
        if not self.tail and self.viewpoint is None and len(self.substreams) == 1:
            return bytes([self.depth]) + self.substreams[0]
        sizes = [len(substream) for substream in self.substreams[:-1]]
        layout = _Layout(self.tail, self.viewpoint, sizes, self.by_planes)
        more = msgspec.msgpack.encode(layout if self.by_planes else layout[:-1])
        return bytes([self.depth + _MORE, len(more)]) + more + b"".join(self.substreams)

    @staticmethod
    def from_bytes(data: bytes) -> "Payload":
        layout = _Layout(0, None, [])
        try:
            depth, start = data[0] % _MORE, 1
            if data[0] >= _MORE:
                start = 2 + data[1]
                layout = msgspec.msgpack.decode(data[2:start], type=_Layout)
        except (IndexError, msgspec.MsgspecError) as error:
            raise CodecError(DAMAGED) from error
        tail, viewpoint, sizes, by_planes = layout
        bounds = [*accumulate(sizes, initial=start), len(data)]
        if not (
            0 <= tail < depth <= MAX_DEPTH
            and 0 <= by_planes < 1 << tail
            and len(sizes) < MAX_SUBSTREAMS
            and bounds == sorted(bounds)
            and all(abs(number) < 1 << 40 for number in viewpoint or ())
        ):
            raise CodecError(DAMAGED)
        return Payload(depth, tail, viewpoint, [data[a:b] for a, b in pairwise(bounds)], by_planes)
