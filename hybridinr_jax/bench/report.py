"""The picture of a stream: one frame coloured by what each point cost, and bits by scale, part and frame."""

from dataclasses import asdict, dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from hybridinr_jax import api, files
from hybridinr_jax.bench import plots, render
from hybridinr_jax.errors import CodecError
from hybridinr_jax.format import records
from hybridinr_jax.format.names import printable
from hybridinr_jax.format.summary import Info
from hybridinr_jax.jobs.decoder import Decoder
from hybridinr_jax.packing.frame import unpack_alone, unpack_box
from hybridinr_jax.packing.rows import write_repeats
from hybridinr_jax.packing.types import DecodedTile, ValueReader
from hybridinr_jax.packing.wire import Writer
from hybridinr_jax.signals.occupancy import octree
from hybridinr_jax.signals.values.table import Surroundings, Values

MAX_POINTS = 4_000_000  # drawn; a larger frame is thinned
EVERYWHERE = (-np.inf, -np.inf, -np.inf), (np.inf, np.inf, np.inf)
CHEAP_TO_DEAR = "#27489c", "#3f97c9", "#a5d3c4", "#f6d55c", "#ee8433", "#c2203a"  # all show on white
TileCosts = tuple[np.ndarray, np.ndarray, list[np.ndarray]]  # positions, their bits, and the nodes' by scale


@dataclass(frozen=True)
class FrameCosts:
    positions: np.ndarray  # [points, 3]
    bits: np.ndarray  # [points]
    bits_by_scale: list[float]  # from the finest


def point_bits(tree: octree.Octree, node_bits: list[np.ndarray]) -> np.ndarray:
    """Share each node's bits equally among the points below it. Points are in Morton order."""
    below, bits = np.ones(tree.points, np.int64), np.zeros(tree.points)
    for codes, costs in zip(tree.levels[::-1], node_bits[::-1], strict=True):
        children = octree.CHILD_COUNT[codes].astype(np.int64)
        below = np.add.reduceat(below, np.cumsum(children) - children)
        bits += np.repeat(costs / below, below)
    return bits


def add_scales(total: np.ndarray, node_bits: list[np.ndarray]) -> np.ndarray:
    """Add one octree's bits to a total by scale, which counts from the finest."""
    sums = (level.sum(dtype=float) for level in reversed(node_bits))
    return np.array([a + b for a, b in zip_longest(total, sums, fillvalue=0.0)])


def frame_costs(decoder: Decoder, frame: records.Frame, values: bool = False) -> FrameCosts:
    """The bits of each point's position or, with `values`, of what the value networks coded of it."""
    positions, bits, by_scale = [np.empty((0, 3))], [np.empty(0)], np.empty(0)
    rng, share = np.random.default_rng(0), MAX_POINTS / max(frame.points, 1)
    for index, decoded in enumerate(decoder.tiles(frame)):
        points, costs, node_bits = (_value_costs if values else _position_costs)(
            decoder, frame, index, decoded
        )
        by_scale, drawn = add_scales(by_scale, node_bits), rng.random(len(points)) < share
        positions.append(points[drawn])
        bits.append(costs[drawn])
    return FrameCosts(np.concatenate(positions), np.concatenate(bits), by_scale.tolist())


def _position_costs(decoder: Decoder, frame: records.Frame, index: int, decoded: DecodedTile) -> TileCosts:
    """A tile that is coded in the file's order has no octree, so its points share its bits evenly."""
    points = files.plain(unpack_box(decoder.preamble(frame), [decoded], EVERYWHERE)).positions
    if not len(points):
        return points, np.empty(0), []
    costs, node_bits = np.zeros(len(points)), []
    if decoded.cells is not None:
        tree = decoder.octree(frame, index, decoded.cells)
        node_bits = decoder.codec(frame, frame.tiles[index]).bits(tree)
        points, costs = _in_order_of(decoded.cells, points), point_bits(tree, node_bits)
    return points, costs + 8 * len(decoded.parts.positions) / len(points), node_bits


def _value_costs(decoder: Decoder, frame: records.Frame, index: int, decoded: DecodedTile) -> TileCosts:
    groups = []

    def metered(
        read: ValueReader, payload: records.ValuePayload, known: Surroundings, count: int
    ) -> np.ndarray:
        columns = read(known, count)
        groups.append(decoder.codec(frame, payload).value_bits(Values(known, columns)).sum(axis=1))
        return columns

    readers = (
        partial(metered, *pair) for pair in zip(decoded.readers, frame.tiles[index].values, strict=True)
    )
    cloud = unpack_alone(decoder.preamble(frame), decoded._replace(readers=tuple(readers)))
    costs = np.sum(groups, axis=0, dtype=float) if groups else np.zeros(len(cloud))
    if len(costs) < len(cloud):  # Rows that repeat were coded once.
        cloud = write_repeats(Writer(), cloud)
    points = files.plain(cloud).positions
    finite = np.isfinite(points).all(axis=1)
    return points[finite], costs[finite], []


def _in_order_of(cells: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The coordinates of each cell. Cells rise with coordinates on each axis, so their ranks agree."""
    distinct = points if len(points) == len(cells) else np.unique(points, axis=0)
    ranks, result = np.linspace(0, len(distinct) - 1, len(cells)).round().astype(int), np.empty(cells.shape)
    for axis in range(3):
        result[np.argsort(cells[:, axis]), axis] = np.sort(distinct[:, axis])[ranks]
    return result


def report(stream: Path, output: Path, frame: int = 0, values: bool = False) -> None:
    """The suffix of `output` gives the picture's format."""
    formats = Figure().canvas.get_supported_filetypes()
    if output.suffix[1:].lower() not in formats:
        raise CodecError(f"{output.suffix} is not a picture format; use .png, .pdf or .svg")
    info = api.info(stream)
    if not -info.frames <= frame < info.frames:
        raise CodecError(f"{stream} has no frame {frame}; choose --frame from 0 to {info.frames - 1}")
    with api.open(stream) as frames:
        reader, name = frames.decoder.reader, printable(frames.names[frame])
        with reader.blame(slot := reader.frames[frame]):
            if not isinstance(record := reader.record(slot.number, records.Entry), records.Frame):
                raise CodecError("it is stored as bytes, so its points have no cost; choose another --frame")
            if values and not any(tile.values for tile in record.tiles):
                raise CodecError("the value networks coded none of its columns; leave out --values")
            costs = frame_costs(frames.decoder, record, values)
            if not len(costs.bits):
                raise CodecError("it has no finite point to draw; choose another --frame")
    with plots.drawing(output, 13, 7.6) as figure:
        figure.set_layout_engine("constrained", h_pad=0.09, w_pad=0.12)
        count = f"{info.frames:,} frames, " * (info.frames > 1) + f"{info.points:,} points"
        size = f"{info.bytes:,} bytes, {info.bits_per_point:.3f} bits a point"
        figure.suptitle(
            f"{printable(stream.name)}: {count} in {size}", x=0.01, ha="left", size=14, weight="bold"
        )
        halves = figure.add_gridspec(1, 2, width_ratios=(2.15, 1))
        left, right = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
        _draw_cloud(left.add_subplot(), costs, _caption(name, record, values))
        charts = right.subplots(1 + bool(costs.bits_by_scale) + (info.frames > 1), squeeze=False)[:, 0]
        if costs.bits_by_scale:
            _draw_scales(charts[0], np.divide(costs.bits_by_scale, record.points))
        _draw_parts(charts[int(bool(costs.bits_by_scale))], info)
        if info.frames > 1:
            _draw_frames(charts[-1], info, frame)


def _caption(name: str, frame: records.Frame, values: bool) -> str:
    if values:
        return f"Bits that each point's colour and other values cost in {name}"
    even = "\nIt has no octree, so only the mean is known; try --geometry-only."
    return f"Bits that each position cost in {name}" + even * (not any(tile.cells for tile in frame.tiles))


def _draw_cloud(axes: Any, costs: FrameCosts, caption: str) -> None:
    bits, light = render.picture(costs.positions, costs.bits)
    low, high = np.nanpercentile(bits, (1, 98))
    scale = Normalize(low, high) if high > 1.01 * low else Normalize(0, 2 * high or 1)
    colours = LinearSegmentedColormap.from_list("cost", CHEAP_TO_DEAR)
    image = np.where(
        np.isnan(bits)[..., None], 1, colours(scale(np.nan_to_num(bits)))[..., :3] * light[..., None]
    )
    axes.imshow(image)
    axes.set_axis_off()
    bar = axes.figure.colorbar(
        ScalarMappable(scale, colours), ax=axes, location="bottom", shrink=0.5, aspect=35, pad=0.01
    )
    bar.set_label(caption)
    bar.outline.set_visible(False)


def _draw_scales(axes: Any, bpp: np.ndarray) -> None:
    shares = bpp / max(bpp.sum(), 1e-9)
    labelled = [f"{share:.0%}" * int(share >= 0.01 and len(bpp) <= 13) for share in shares]
    axes.bar_label(axes.bar(range(len(bpp)), bpp), labelled, size=8, padding=1)
    axes.set(title="This frame's octree, by scale", xlabel="scale, from the finest", ylabel="bits a point")
    axes.locator_params(axis="x", integer=True)
    axes.margins(x=0.02, y=0.12)


def _draw_parts(axes: Any, info: Info) -> None:
    parts = {
        part: size for part, size in sorted(asdict(info.parts).items(), key=lambda item: item[1]) if size
    }
    bars = axes.barh(list(parts), list(parts.values()), 0.7)
    axes.bar_label(
        bars, [f"{size:,}  ({size / info.bytes:.1%})" for size in parts.values()], padding=4, size=8.5
    )
    axes.set(title="The stream's bytes, by part", xticks=[], xlim=(0, 1.7 * max(parts.values())))
    axes.set_ylim(
        min(len(parts) - 16 // len(axes.figure.axes), 0) - 0.6, len(parts) - 0.4
    )  # A few bars stay thin.
    axes.spines[:].set_visible(False)
    axes.tick_params(left=False)


def _draw_frames(axes: Any, info: Info, chosen: int) -> None:
    bpp = [8 * e.bytes / e.points if e.points else np.nan for e in info.entries if e.kind == "frame"]
    axes.plot(bpp, ".-" if len(bpp) < 100 else "-", lw=1)
    axes.plot(chosen % len(bpp), bpp[chosen], "o", label="the frame drawn")
    axes.set(title="By frame", xlabel="frame", ylabel="bits a point", ylim=(0, 1.3 * np.nanmax(bpp)))
    axes.locator_params(axis="x", integer=True)
    axes.grid(axis="y")
    axes.legend(loc="lower right")
