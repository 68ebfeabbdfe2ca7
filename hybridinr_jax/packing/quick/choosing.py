"""The encoder's choice among the quick methods, by rules and by estimates from small samples."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from types import ModuleType

import numpy as np

from hybridinr_jax.packing.columns import AXES, NONE, KnownColumns, Method, Plan
from hybridinr_jax.packing.grid import is_constant
from hybridinr_jax.packing.quantise import Quantised, distinct_values, spaced, spaced_rows
from hybridinr_jax.packing.quick import clocks, copies, differences, successors
from hybridinr_jax.packing.quick.sampling import some_runs
from hybridinr_jax.packing.side_information import GUIDES, Known
from hybridinr_jax.packing.wire import Writer

FEW_ROWS = 256  # With fewer, the fields of a quick method cost about what it saves.
_RARE = 1 / 24  # Runs suit a column in which at most this share of the rows starts one.
_LONGEST_LAG = 2100  # Images and organised sweeps are up to 2,048 points wide.
_SLOWER = 0.1  # The bits a row that a loop must save on pcodec alone, which decodes four times as fast.
_GUIDANCE = 1.0  # The bits a row that the next column may lose if pcodec, which leaves no errors, codes this.
_KEYS = 2
_FEW_CATEGORIES = 16


def usual_lag(axes: Sequence[np.ndarray]) -> int:
    """How many rows back, beyond the last, a point's nearest neighbour tends to be."""
    longest = min(_LONGEST_LAG, len(axes[0]) // 4)
    rows = longest + spaced_rows(len(axes[0]) - longest, 24)
    jumps = np.ones((len(rows), longest + 1), np.float32)
    for axis in axes:
        windows = np.lib.stride_tricks.sliding_window_view(axis, longest + 1)[rows - longest]
        jumps += np.abs((windows - axis[rows, None]).astype(np.float32))
    return 2 + int(np.argmin(np.log2(jumps).sum(axis=0)[-3::-1]))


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


def clock_plan(quantised: Quantised, key: int) -> Plan:
    width = 4 if quantised.grid.narrow else quantised.values.itemsize
    return Plan(Method.CLOCK, width * quantised.grid.ordered, key=key)


class Chooser:
    """Plans each column from those that `table` holds by then."""

    def __init__(
        self, table: KnownColumns, columns: Sequence[Quantised], keys: Sequence[int], clocks: Sequence[int]
    ) -> None:
        """Rows that agree in one of the `keys` may be alike, and the `clocks` may step by habit."""
        self._table, self._columns, self._keys, self._clocks = table, columns, keys, clocks
        self._guides = (NONE,) * GUIDES

    @cached_property
    def _lag(self) -> int:
        return usual_lag([column.index for column in self._columns[:AXES]])

    def plan(self, column: int) -> Plan:
        quantised, table = self._columns[column], self._table
        if is_constant(quantised.values):
            return Plan(Method.CONSTANT)
        if table.rows < FEW_ROWS:
            return Plan(Method.PCODEC)
        keys = [key for key in self._keys if key in table.known][:_KEYS]
        if exact := next(exact_plans(table, quantised, keys), None):
            return exact
        known, plain = Known.of(quantised.index), self._plain_bits(quantised) - _SLOWER
        bits = {Plan(Method.PCODEC): plain + _GUIDANCE * self._guides_next(column)}
        for method, plan in self._candidates(column, keys):
            bits[plan] = method.estimate(known, table.side_information(column, plan))
        best = min(bits, key=bits.__getitem__)
        if best.method != Method.PCODEC:
            self._guides = column, *self._guides[:-1]
        return best

    def _candidates(self, column: int, keys: Sequence[int]) -> Iterator[tuple[ModuleType, Plan]]:
        if column in self._clocks:
            yield clocks, clock_plan(self._columns[column], keys[0] if keys else NONE)
        elif self._is_categories(column):
            yield successors, Plan(Method.SUCCESSOR, key=keys[0] if keys else NONE)
            return
        for lag in 1, self._lag:
            yield differences, Plan(Method.DIFFERENCE, lag, guides=self._guides)
        for key in keys:
            yield differences, Plan(Method.DIFFERENCE, key=key, guides=self._guides)

    def _is_categories(self, column: int) -> bool:
        index = self._columns[column].index
        few = column >= AXES and len(distinct_values(spaced(index, 256))) <= _FEW_CATEGORIES
        return (few or column in self._keys) and int(index.max()) - int(index.min()) < successors.CATEGORIES

    def _guides_next(self, column: int) -> bool:
        """Does the next attribute rise and fall with this one, as the channels of a colour do?"""
        if not AXES <= column < len(self._columns) - 1:
            return False
        rows = spaced_rows(self._table.rows, 256)
        own, other = (np.sign(c.index[rows] - c.index[rows - 1]) for c in self._columns[column : column + 2])
        return bool(abs(own @ other) > len(rows) / 3)

    def _plain_bits(self, quantised: Quantised) -> float:
        out, sample = Writer(), quantised.values[some_runs(self._table.rows, 16, 128).rows]
        out.array(sample)
        return 8 * len(out) / len(sample)
