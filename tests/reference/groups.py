"""Columns with method 15, from "The column" of docs/format-values.md."""

from reference import values as network
from reference.columns import Known, wrap, zeros
from reference.neighbours import scaled_points


def from_zero(index, ignored, bits):
    least = min(index[:-1])
    return [((own - least) >> ignored) % 2**bits for own in index[:-1]]


class Groups:
    """One tile's. Each of its `payloads` takes a `values.Group` and gives the members' values."""

    def __init__(self, payloads, raster=None):
        self.payloads, self.raster, self.decoded = iter(payloads), raster, {}

    def column(self, source, number, count, values, known):
        if number not in self.decoded:
            members = [source.count() for _ in range(source.count())]
            guides = [
                from_zero(known[source.count()].index, source.count(), 22) for _ in range(source.count())
            ]
            search, chained, pitch = (source.count() for _ in range(3))
            cells = self.cells(search, pitch, count, values, known)
            group = network.Group(len(members), search, chained, cells, guides)
            self.decoded |= dict(zip(members, next(self.payloads)(group).tolist(), strict=True))
        origin, dropped = source.integer(), source.count()
        pairs = zip(self.decoded[number], source.raw_bits([dropped] * count), strict=True)
        return Known(
            [*(wrap(origin + (value << dropped) + low) for value, low in pairs), 0], zeros(count).errors
        )

    def cells(self, search, pitch, count, values, known):
        if search == network.VOXELS:
            return list(zip(*(from_zero(known[axis].index, 0, 21) for axis in range(3)), strict=True))
        if search == network.RASTER:
            lines, ticks = (own.tolist() for own in self.raster(values[0], values[1]))
            return network.shots([line % 2**16 for line in lines], [tick % 2**32 for tick in ticks], pitch)
        if search == network.NEAREST:
            return [point.tolist() for point in scaled_points([values[a] for a in range(3) if a in values])]
        return [(0, 0, 0)] * count
