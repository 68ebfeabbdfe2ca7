"""A tile's columns, coded one after another so that each may be predicted from those before it."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from hybridinr_jax.packing import neighbours, predictor, space
from hybridinr_jax.packing.grid import bits_of, read_remainder, write_remainder
from hybridinr_jax.packing.learned import Learned, Member
from hybridinr_jax.packing.predictor import MEMORIES
from hybridinr_jax.packing.quantise import Quantised
from hybridinr_jax.packing.quick import (
    adjacent,
    clocks,
    copies,
    differences,
    indices,
    runs,
    slopes,
    successors,
)
from hybridinr_jax.packing.side_information import GUIDES, Known, References, SideInformation
from hybridinr_jax.packing.wire import Reader, Writer, check

AXES = 3  # Columns 0 to 2 are the positions.
NONE = -1  # A column of zeros.
_KEPT_REFERENCES = 4


class Method(IntEnum):
    CONSTANT = 0
    PCODEC = 1
    ZSTD = 2
    # The model, with references to:
    CHAIN = 3  # the rows `argument` apart,
    ALIKE = 4  # the rows that agree in column `argument`,
    NEAREST = 5  # the rows nearest along the known axes.
    # The quick methods, which predict a row from:
    ADJACENT = 6  # the rows in touching cells,
    DIFFERENCE = 7  # the row `argument` back or, if that is 0, the last that agrees in the key,
    SUCCESSOR = 8  # what followed the last row's category before,
    CLOCK = 9  # the usual step from the last row's key to its own,
    RUNS = 10  # the last row, which it seldom leaves,
    COPY = 11  # its key,
    SLOPES = 12  # the steps of its guides,
    INDICES = 13  # whatever pcodec finds.
    NETWORK = 15  # The value networks, which code a few columns together.


_NUMBERS = frozenset(Method)
_QUICK = {
    Method.ADJACENT: adjacent,
    Method.DIFFERENCE: differences,
    Method.SUCCESSOR: successors,
    Method.CLOCK: clocks,
    Method.RUNS: runs,
    Method.COPY: copies,
    Method.SLOPES: slopes,
    Method.INDICES: indices,
}
_NO_REFERENCES = References(np.empty((0, 4), np.int32), np.empty((0, 4), np.uint8))


@dataclass(frozen=True)
class Plan:
    method: Method
    argument: int = 0
    memory: int = 0
    key: int = NONE
    guides: tuple[int, ...] = (NONE,) * GUIDES
    member: Member | None = None  # for the networks


@dataclass(eq=False)
class KnownColumns:
    """The columns known so far: the encoder, the decoder and trials draw side information from them."""

    rows: int
    values: dict[int, np.ndarray] = field(default_factory=dict)
    known: dict[int, Known] = field(default_factory=dict)
    references: dict[tuple[int, ...], References] = field(default_factory=dict)
    learned: Learned = field(default_factory=Learned)

    def __post_init__(self) -> None:
        self.known.setdefault(NONE, Known.nothing(self.rows))

    @property
    def axes(self) -> list[int]:
        return [axis for axis in range(AXES) if axis in self.values]

    def copy(self) -> "KnownColumns":
        """A table that learns columns on its own, but need not search for the same references again."""
        return KnownColumns(self.rows, dict(self.values), dict(self.known), self.references)

    def add(self, column: int, values: np.ndarray, known: Known | None) -> None:
        self.values[column] = values
        if known:
            self.known[column] = known
        else:
            self.known.pop(column, None)

    def side_information(self, column: int, plan: Plan) -> SideInformation:
        distance = np.empty(0, np.int64)
        if column < AXES and self.axes and plan.memory:
            distance = space.distances([self.values[axis] for axis in self.axes])
        guides = tuple(self.known[guide] for guide in plan.guides)
        key = self.known[plan.key].index
        return SideInformation(self.referred(plan), plan.memory, guides, key, distance, plan.argument)

    def referred(self, plan: Plan) -> References:
        if plan.method in (Method.SUCCESSOR, Method.CLOCK, Method.RUNS, Method.COPY, Method.INDICES):
            return _NO_REFERENCES
        name = (
            plan.method,
            sum(1 << axis for axis in self.axes) if plan.method == Method.NEAREST else plan.argument,
            plan.key if plan.method == Method.DIFFERENCE else NONE,
        )
        if name not in self.references:
            if len(self.references) == _KEPT_REFERENCES:
                del self.references[next(iter(self.references))]
            self.references[name] = self._search(plan)
        return self.references[name]

    def _search(self, plan: Plan) -> References:
        if plan.method == Method.CHAIN:
            return predictor.chain(self.rows, plan.argument)
        if plan.method == Method.ALIKE:
            return neighbours.alike(self.known[plan.argument].index[:-1])
        if plan.method == Method.NEAREST:
            return neighbours.nearest([self.values[axis] for axis in self.axes])
        if plan.method == Method.DIFFERENCE:
            return neighbours.single(self.rows, plan.argument, self.known[plan.key].index[:-1])
        if plan.method == Method.SLOPES:
            return neighbours.single(self.rows, 1, self.known[NONE].index)
        return adjacent.touching([self.known[axis].index[:-1] for axis in range(AXES)])


def write_column(out: Writer, table: KnownColumns, column: int, quantised: Quantised, plan: Plan) -> None:
    values, known = quantised.values, None
    out.count(plan.method)
    if plan.method == Method.CONSTANT:
        out.array(values[:1])
    elif plan.method == Method.PCODEC:
        out.array(values)
    elif plan.method == Method.ZSTD:
        out.squeezed(values.astype(values.dtype.newbyteorder("<")).tobytes(), 12)
    elif plan.member:
        known = Known.of(quantised.index)
        table.learned.write(out, plan.member, known.index[:-1])
        write_remainder(out, quantised.grid, quantised.index, values)
    else:
        for number in plan.argument, plan.memory, plan.key + 1, *(guide + 1 for guide in plan.guides):
            out.count(number)
        known = Known.of(quantised.index)
        if plan.method in _QUICK:
            _QUICK[plan.method].write(out, known, table.side_information(column, plan))
        else:
            out.blob(predictor.encode(known, table.side_information(column, plan)))
        write_remainder(out, quantised.grid, quantised.index, values)
    table.add(column, values, known)


def read_column(source: Reader, table: KnownColumns, column: int, dtype: np.dtype) -> None:
    number = source.count(127)
    check(number in _NUMBERS, "method")
    method, known = Method(number), None
    if method == Method.CONSTANT:
        values = np.full(table.rows, bits_of(source.array(1, dtype))[0]).view(dtype)
    elif method == Method.PCODEC:
        values = source.array(table.rows, dtype)
    elif method == Method.ZSTD:
        data = source.squeezed(table.rows * dtype.itemsize)
        check(len(data) == table.rows * dtype.itemsize, "column")
        values = np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)
    elif method == Method.NETWORK:
        earlier = {number: own.index for number, own in table.known.items()}
        known = Known.of(table.learned.read(source, column, table.rows, table.values, earlier))
        values = read_remainder(source, known.index[:-1], dtype)
    else:
        argument, memory = source.count(1 << 20), source.count(len(MEMORIES) - 1)
        key, *guides = (source.count(1 << 20) - 1 for _ in range(1 + GUIDES))
        usable = {
            Method.CHAIN: argument > 0,
            Method.ALIKE: argument in table.known,
            Method.NEAREST: table.axes,
            Method.ADJACENT: all(axis in table.known for axis in range(AXES)),
        }
        check(
            usable.get(method, True) and all(other in table.known for other in (key, *guides)), "prediction"
        )
        side = table.side_information(column, Plan(method, argument, memory, key, tuple(guides)))
        known = (
            _QUICK[method].read(source, side) if method in _QUICK else predictor.decode(source.blob(), side)
        )
        values = read_remainder(source, known.index[:-1], dtype)
    table.add(column, values, known)
