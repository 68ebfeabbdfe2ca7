"""The encoder's choice among the quick methods, by rules and by estimates from small samples."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from types import ModuleType

import numpy as np

from hybridinr_jax.packing import scanner
from hybridinr_jax.packing.columns import AXES, NONE, KnownColumns, Method, Plan
from hybridinr_jax.packing.grid import is_constant
from hybridinr_jax.packing.quantise import Quantised, distinct_values, recurring, spaced, spaced_rows
from hybridinr_jax.packing.quick import clocks, copies, differences, indices, slopes, successors
from hybridinr_jax.packing.quick.sampling import some_runs
from hybridinr_jax.packing.side_information import GUIDES, Known

FEW_ROWS = 256  # With fewer, the fields of a quick method cost about what it saves.
_RARE = 1 / 24  # Runs suit a column in which at most this share of the rows starts one.
_LONGEST_LAG = 2100  # Images and organised sweeps are up to 2,048 points wide.
_LOOP_PRICE = 0.7  # A method with a loop of its own decodes three times as slowly as pcodec alone.
_KEY_PRICE = 0.25  # The loops are quicker on beams and ticks, which they seldom mispredict.
_AXIS_SHARE = 0.1  # An axis need save no more than this share of its bits.
_KEYS = 2  # that are tried
_FEW_CATEGORIES = 16  # With more distinct values in a sample, an attribute is taken for a measurement.


def usual_lag(axes: Sequence[np.ndarray]) -> int:
    """How many rows back a point's nearest neighbour tends to be, apart from the last row."""
    longest = min(_LONGEST_LAG, len(axes[0]) // 4)
    rows = longest + spaced_rows(len(axes[0]) - longest, 24)
    jumps = np.ones((len(rows), longest + 1), np.float32)
    for axis in axes:
        windows = np.lib.stride_tricks.sliding_window_view(axis, longest + 1)[rows - longest]
        jumps += np.abs((windows - axis[rows, None].astype(np.int64)).astype(np.float32))
    lag = 2 + int(np.argmin(np.log2(jumps).sum(axis=0)[-3::-1]))
    return 1 if lag == 2 else lag  # Then the rows are simply in a line.


def plain_plan(values: np.ndarray) -> Plan:
    return Plan(Method.CONSTANT if is_constant(values) else Method.PCODEC)


def cheaper_by_rank(column: Quantised) -> Quantised:
    """The column by rank if that saves more than its table costs, or else as it is."""
    if not (ranked := recurring(column)):
        return column
    table_bits = indices.array_bits(ranked.grid.table) * len(ranked.grid.table) / len(column.index)
    return (
        ranked if indices.array_bits(ranked.index) + table_bits < indices.array_bits(column.index) else column
    )


def exact_plans(table: KnownColumns, quantised: Quantised, keys: Sequence[int]) -> Iterator[Plan]:
    """The plans for a column that is all but free: it has long runs, or another column decides it."""
    index, runs = quantised.index, some_runs(table.rows, 32, 64)
    sample = index[runs.rows].reshape(-1, runs.length)
    changes = [np.count_nonzero(np.diff(sample, order + 1)) / sample.size for order in (0, 1)]
    if not changes[0]:
        yield Plan(Method.RUNS)
    for key in dict.fromkeys([*keys, *(axis for axis in range(AXES) if axis in table.known)]):
        for argument in (copies.SHIFTED, copies.LOOKED_UP)[: 1 + (key in keys)]:
            if changes[0] > _RARE / 8 and copies.fits(index, table.known[key].index, argument):
                yield Plan(Method.COPY, argument, key=key)
    if min(changes) < _RARE:
        yield Plan(Method.RUNS, int(np.argmin(changes)))


def fits_successors(quantised: Quantised) -> bool:
    return int(quantised.index.max()) - int(quantised.index.min()) < successors.CATEGORIES


def clock_plan(quantised: Quantised, key: int) -> Plan:
    width = 4 if quantised.grid.narrow else quantised.values.itemsize
    return Plan(Method.CLOCK, width * quantised.grid.ordered, key=key)


class Chooser:
    """Plans each column from those that `table` holds by then."""

    def __init__(self, table: KnownColumns, names: Sequence[str], columns: Sequence[Quantised]) -> None:
        self._table, self._columns, self._measured = table, columns, bool(names[0])
        self._keys, self._clocks = scanner.key_columns(names), scanner.clock_columns(names)
        self._guides = (NONE,) * GUIDES
        leading = sorted(scanner.leading_columns(names), key=self._clocks.__contains__)
        # In a survey the height explains most of how the other axes move.
        self.first = [*range(AXES)] if self._measured else [*leading, 2, 0, 1]

    @cached_property
    def _lag(self) -> int:
        return usual_lag([column.index for column in self._columns[:AXES]])

    def plan(self, column: int) -> Plan:
        quantised, table = self._columns[column], self._table
        if table.rows < FEW_ROWS or is_constant(quantised.values):
            return plain_plan(quantised.values)
        keys = [key for key in self._keys if key in table.known][:_KEYS]
        if exact := next(exact_plans(table, quantised, keys), None):
            return exact
        known = Known.of(quantised.index)
        bits: dict[Plan, float] = {}
        for method, plan, price in self._candidates(column, keys):
            if bits and column < AXES:  # Finely spaced points take few bits, and LAZ is not far behind.
                price = min(price, max(_AXIS_SHARE * bits[Plan(Method.INDICES)], _KEY_PRICE))
            if not bits or price < min(bits.values()):
                bits[plan] = method.estimate(known, table.side_information(column, plan)) + price
        best = min(bits, key=bits.__getitem__)
        if best.method != Method.SUCCESSOR:
            self._guides = column, *self._guides[:-1]
        return best

    def _candidates(self, column: int, keys: Sequence[int]) -> Iterator[tuple[ModuleType, Plan, float]]:
        """Methods, their plans, and the bits a row that each must save to be worth its time."""
        first_key, guides = keys[0] if keys else NONE, self._guides
        price = _KEY_PRICE if column in self._keys else _LOOP_PRICE
        yield indices, Plan(Method.INDICES), 0
        if column in self._clocks:
            yield clocks, clock_plan(self._columns[column], first_key), price
        elif self._is_categories(column):
            yield successors, Plan(Method.SUCCESSOR, key=first_key), price
            return
        if column < AXES and guides[0] != NONE and not self._measured:
            yield slopes, Plan(Method.SLOPES, guides=guides), _LOOP_PRICE
        for lag in dict.fromkeys((1, self._lag)):
            yield differences, Plan(Method.DIFFERENCE, lag, guides=guides), _LOOP_PRICE
        for key in keys:
            yield differences, Plan(Method.DIFFERENCE, key=key, guides=guides), _LOOP_PRICE

    def _is_categories(self, column: int) -> bool:
        index = self._columns[column].index
        few = column >= AXES and len(distinct_values(spaced(index, 256))) <= _FEW_CATEGORIES
        return (few or column in self._keys) and fits_successors(self._columns[column])
