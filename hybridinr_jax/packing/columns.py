"""A tile's columns, coded one after another so that each may be predicted from those before it."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from hybridinr_jax.packing import model, neighbours
from hybridinr_jax.packing.grid import bits_of, read_remainder, write_remainder
from hybridinr_jax.packing.model import GUIDES, MEMORIES, Evidence, Known, References
from hybridinr_jax.packing.quantise import Quantised
from hybridinr_jax.packing.wire import Reader, Writer, check

AXES = 3  # Columns 0 to 2 are the positions.
NONE = -1  # A column of zeros.


class Method(IntEnum):
    CONSTANT = 0
    PCODEC = 1
    ZSTD = 2
    # The model, with references to:
    CHAIN = 3  # the rows `argument` apart,
    ALIKE = 4  # the rows that agree in column `argument`,
    NEAREST = 5  # the rows nearest along the known axes.


@dataclass(frozen=True)
class Plan:
    method: Method
    argument: int = 0
    memory: int = 0
    key: int = NONE
    guides: tuple[int, ...] = (NONE,) * GUIDES


@dataclass(eq=False)
class Table:
    """The columns known so far. Encoder, decoder and trials all draw their evidence from one of these."""

    rows: int
    values: dict[int, np.ndarray] = field(default_factory=dict)
    known: dict[int, Known] = field(default_factory=dict)
    _references: dict[tuple[Method, int], References] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.known[NONE] = Known.of(np.zeros(self.rows, np.int64))

    @property
    def axes(self) -> list[int]:
        return [axis for axis in range(AXES) if axis in self.values]

    def emptied(self) -> "Table":
        """A table for the same rows that knows no column yet, but need not search for references again."""
        return Table(self.rows, _references=self._references)

    def add(self, column: int, values: np.ndarray, known: Known | None) -> None:
        self.values[column] = values
        if known:
            self.known[column] = known

    def evidence(self, column: int, plan: Plan) -> Evidence:
        distance = np.empty(0)
        if column < AXES and self.axes:
            with np.errstate(all="ignore"):
                squares = sum(self.values[axis].astype(np.float64) ** 2 for axis in self.axes)
                distance = np.sqrt(np.append(squares, 0)).clip(1e-30, 1e30)
                distance[np.isnan(distance)] = 1
        guides = tuple(self.known[guide] for guide in plan.guides)
        return Evidence(self.references(plan), plan.memory, guides, self.known[plan.key].index, distance)

    def references(self, plan: Plan) -> References:
        name = plan.method, len(self.axes) if plan.method == Method.NEAREST else plan.argument
        if name not in self._references:
            if len(self._references) == 4:
                del self._references[next(iter(self._references))]
            if plan.method == Method.CHAIN:
                self._references[name] = model.chain(self.rows, plan.argument)
            elif plan.method == Method.ALIKE:
                self._references[name] = neighbours.alike(self.known[plan.argument].index[:-1])
            else:
                self._references[name] = neighbours.nearest([self.values[axis] for axis in self.axes])
        return self._references[name]


def write_column(out: Writer, table: Table, column: int, quantised: Quantised, plan: Plan) -> None:
    values, known = quantised.values, None
    out.count(plan.method)
    if plan.method == Method.CONSTANT:
        out.array(values[:1])
    elif plan.method == Method.PCODEC:
        out.array(values)
    elif plan.method == Method.ZSTD:
        out.squeezed(values.astype(values.dtype.newbyteorder("<")).tobytes(), 12)
    else:
        for number in plan.argument, plan.memory, plan.key + 1, *(guide + 1 for guide in plan.guides):
            out.count(number)
        known = Known.of(quantised.index)
        out.blob(model.encode(known, table.evidence(column, plan)))
        write_remainder(out, quantised.grid, quantised.index, values)
    table.add(column, values, known)


def read_column(source: Reader, table: Table, column: int, dtype: np.dtype) -> None:
    method, known = Method(source.count(max(Method))), None
    if method == Method.CONSTANT:
        values = np.repeat(source.array(1, dtype), table.rows)
    elif method == Method.PCODEC:
        values = source.array(table.rows, dtype)
    elif method == Method.ZSTD:
        data = source.squeezed(table.rows * dtype.itemsize)
        check(len(data) == table.rows * dtype.itemsize, "column")
        values = np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)
    else:
        argument, memory = source.count(1 << 20), source.count(len(MEMORIES) - 1)
        key, *guides = (source.count(1 << 20) - 1 for _ in range(1 + GUIDES))
        usable = {
            Method.CHAIN: argument > 0,
            Method.ALIKE: argument in table.known,
            Method.NEAREST: table.axes,
        }
        check(usable[method] and all(other in table.known for other in (key, *guides)), "prediction")
        plan = Plan(method, argument, memory, key, tuple(guides))
        known = model.decode(source.blob(), table.rows, table.evidence(column, plan))
        values = read_remainder(source, known.index[:-1], dtype)
    table.add(column, values, known)


def is_constant(values: np.ndarray) -> bool:
    return bool((bits_of(values) == bits_of(values)[0]).all())
