"""The encoder's choice of how to code each column, by trials on a sample of a tile's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, permutations

import numpy as np

from hybridinr_jax.packing import neighbours, predictor, scanner
from hybridinr_jax.packing.columns import AXES, NONE, KnownColumns, Method, Plan, write_column
from hybridinr_jax.packing.grid import is_constant, write_remainder
from hybridinr_jax.packing.quantise import Quantised, spaced, without_raw_bits
from hybridinr_jax.packing.quick import adjacent
from hybridinr_jax.packing.quick.choosing import FEW_ROWS, clock_plan, exact_plans, fits_successors
from hybridinr_jax.packing.side_information import GUIDES, Known
from hybridinr_jax.packing.wire import Writer

_BLOCKS, _BLOCK_ROWS = 8, 512
_CATEGORIES = 256
_MOST_CANDIDATES = 64  # Guides are sought among so many of the latest columns.
_LAGS = (*range(1, 17), 20, 32, 40, 48, 64, 128)
_GUIDANCE = 1 / 16  # The bytes a row that a leading column may cost, so as to guide the axes.
_FREE_BITS = 0.02  # A column that a quick method codes in so few bits a row needs no more trials.
_SAMPLE_BIAS = (
    0.75  # The model keeps learning, so it takes as little as this share of what a sample suggests.
)
_TWIN_SHARE = 0.1  # of the rows: so many more must equal their twin than the row before
_QUICK_ROWS = 1 << 14  # With fewer, the headers of its arrays cost more than the quick method saves.
_TOUCHING = 0.9  # The share of rows that must touch an earlier one, for the quick method to do well.


@dataclass(frozen=True, eq=False)
class Choice:
    column: int
    plan: Plan
    size: float  # Estimated bytes for the whole tile.
    known: Known | None = None


def _size(choice: Choice) -> float:
    return choice.size


def _sample(count: int) -> np.ndarray:
    """A few runs of rows."""
    if count <= _BLOCKS * _BLOCK_ROWS:
        return np.arange(count)
    block = max(_BLOCK_ROWS, count // 64 // _BLOCKS)
    return (spaced(np.arange(count - block), _BLOCKS)[:, None] + np.arange(block)).ravel()


def _unpredicted(column: int, quantised: Quantised, sample: np.ndarray) -> Choice:
    """The best of the methods that look at no other column."""
    if is_constant(quantised.values):
        return Choice(column, Plan(Method.CONSTANT), 4)
    choices = []
    for method in Method.PCODEC, Method.ZSTD:
        out = Writer()
        write_column(out, KnownColumns(0), column, quantised.take(sample), Plan(method))
        choices.append(Choice(column, Plan(method), len(out) * len(quantised.values) / len(sample)))
    return min(choices, key=_size)


def write_quickly(out: Writer, table: KnownColumns, columns: Sequence[Quantised]) -> bool:
    """Write the attributes of a dense tile, unless it is small or too few of its rows touch earlier ones."""
    plan, sample = Plan(Method.ADJACENT, adjacent.FITTED_GROUPS), _sample(table.rows)
    if table.rows < _QUICK_ROWS:
        return False
    if np.count_nonzero(table.referred(plan).shares[sample, 0]) < _TOUCHING * len(sample):
        return False
    for column, quantised in list(enumerate(columns))[AXES:]:
        other, trial = _unpredicted(column, quantised, sample), Writer()
        if (
            other.plan.method != Method.CONSTANT
            and -(2**31) <= quantised.index.min() <= quantised.index.max() < 2**31
        ):
            write_column(trial, table, column, quantised, plan)
        if 0 < len(trial) < other.size:
            out.extend(bytes(trial))
            plan = replace(plan, guides=(column, *plan.guides[:-1]))
        else:
            write_column(out, table, column, quantised, other.plan)
    return True


class Planner:
    """Plans one column after another. `table` holds those that are given or planned."""

    def __init__(
        self, columns: Sequence[Quantised], table: KnownColumns | None = None, names: Sequence[str] = ()
    ) -> None:
        """`names` tell beams and clocks. A clock may get another grid, in `self.columns`."""
        self.columns, self.table = list(columns), table or KnownColumns(len(columns[0].values))
        self._keys, self._clocks = scanner.key_columns(names), scanner.clock_columns(names)
        self.sample = _sample(self.table.rows)
        self._last_alike: dict[int, np.ndarray] = {}
        self._traits: dict[tuple[int, Plan], np.ndarray] = {}
        # How far each kind of earlier row usually is. The plain chain needs no second row, hence the half.
        self._chains = {
            Plan(Method.CHAIN, lag): self._remoteness((self.sample - lag).clip(0)) + (lag > 1) / 2
            for lag in _LAGS
        }

    def _remoteness(self, before: np.ndarray) -> float:
        jumps = sum(np.abs(c.index[self.sample] - c.index[before].astype(float)) for c in self.columns[:AXES])
        return np.log2(1 + jumps).mean()

    @property
    def _chain(self) -> Plan:
        return min(self._chains, key=self._chains.__getitem__)

    def plan_leading(self, column: int) -> Choice:
        """A column that goes before others to guide them, such as a beam's number or a clock."""
        choice = self.plan(column, _GUIDANCE * self.table.rows)
        if choice.known and int(choice.known.index.max()) - int(choice.known.index.min()) < _CATEGORIES:
            before = neighbours.alike(choice.known.index[:-1]).rows[self.sample, 0] % self.table.rows
            self._chains[Plan(Method.ALIKE, column)] = self._remoteness(before) + 1 / 2
        return choice

    def plan_positions(self, leading: Sequence[int]) -> list[Choice]:
        """The `leading` columns, and then the three axes in the order that predicts them best."""
        choices = [self.plan_leading(column) for column in leading]
        trials: dict[tuple[frozenset[int], int], Choice] = {}
        totals = dict.fromkeys(permutations(range(AXES)), 0.0)
        for order in totals:
            for at, axis in enumerate(order):
                if (name := (frozenset(order[:at]), axis)) not in trials:
                    trials[name] = self._try(axis, replace(self._informed(axis, self._chain), memory=2))
                totals[order] += self._assume(trials[name]).size
            for axis in order:
                del self.table.values[axis], self.table.known[axis]
        return choices + [self.plan(axis) for axis in min(totals, key=totals.__getitem__)]

    def plan(self, column: int, worth: float = 0) -> Choice:
        """Only a modelled column can guide later ones, which may be `worth` some bytes."""
        other = _unpredicted(column, self.columns[column], self.sample)
        if other.plan.method == Method.CONSTANT:
            return self._assume(other)
        quick, regridded = self._by_habit(column)
        if quick and 8 * quick.size < _FREE_BITS * self.table.rows:
            self.columns[column] = regridded
            return self._assume(quick)
        plans = [self._chain, Plan(Method.CHAIN, 1), *[Plan(Method.NEAREST)] * (len(self.table.axes) >= 2)]
        plans += [Plan(Method.ALIKE, other) for other in self._twins(column)]
        informed = [self._informed(column, plan) for plan in dict.fromkeys(plans)]
        best = min(
            (self._try(column, replace(plan, memory=m)) for plan in informed for m in (0, 3)), key=_size
        )
        for memory in 2, 1:
            if best.plan.memory == memory + 1:
                best = min(best, self._try(column, replace(best.plan, memory=memory)), key=_size)
        best = replace(best, size=best.size + self.remainder(column))
        if quick and quick.size < min(_SAMPLE_BIAS * best.size, other.size + worth):
            self.columns[column] = regridded
            return self._assume(quick)
        # The model is slower than the libraries, so it must gain more the more columns there are.
        margin = 1 + min(max(len(self.columns), 10), 100) / 1000
        return self._assume(best if best.size * margin < other.size + worth else other)

    def _twins(self, column: int) -> list[int]:
        """The axis, if any, whose equal rows tend to agree in this attribute, as on a symmetrical shape."""
        index, shares = self.columns[column].index, {}
        for axis in (axis for axis in range(AXES) if column >= AXES and axis in self.table.known):
            if axis not in self._last_alike:
                self._last_alike[axis] = neighbours.last_alike(self.table.known[axis].index[:-1])[self.sample]
            shares[axis] = np.mean(index[self.sample] == index[self._last_alike[axis] % self.table.rows])
        enough = np.mean(index[self.sample] == index[self.sample - 1]) + _TWIN_SHARE
        return [axis for axis in sorted(shares, key=shares.__getitem__)[-1:] if shares[axis] > enough]

    def _by_habit(self, column: int) -> tuple[Choice | None, Quantised]:
        """The best quick method for a column that repeats itself or another, and its form for that."""
        quantised, keys = self.columns[column], [key for key in self._keys if key in self.table.known]
        if self.table.rows < FEW_ROWS:
            return None, quantised
        first_key, trials = keys[0] if keys else NONE, []
        ways = [(plan, quantised) for plan in islice(exact_plans(self.table, quantised, keys), 2)]
        if column in self._clocks:
            ways.append((clock_plan(exact := without_raw_bits(quantised), first_key), exact))
        elif column in self._keys and fits_successors(quantised):
            ways.append((Plan(Method.SUCCESSOR, key=first_key), quantised))
        for plan, own in ways:
            write_column(out := Writer(), table := self.table.copy(), column, own, plan)
            trials.append((Choice(column, plan, len(out), table.known[column]), own))
        return min(trials, key=lambda trial: trial[0].size, default=(None, quantised))

    def _assume(self, choice: Choice) -> Choice:
        self.table.add(choice.column, self.columns[choice.column].values, choice.known)
        return choice

    def _scaled(self, size: int) -> float:
        return size * self.table.rows / len(self.sample)

    def sizes_on(self, rows: np.ndarray, choices: Sequence[Choice]) -> dict[int, float]:
        """What the adaptive model takes for a list's first columns, judging by these rows."""
        table, sizes = KnownColumns(self.table.rows, references=self.table.references), {}
        for choice in choices:
            if choice.known and choice.plan.method in (Method.CHAIN, Method.ALIKE, Method.NEAREST):
                coded = predictor.encode(
                    choice.known, table.side_information(choice.column, choice.plan), rows
                )
                sizes[choice.column] = len(coded) * table.rows / len(rows)
            table.add(choice.column, self.columns[choice.column].values, choice.known)
        return sizes

    def remainder(self, column: int) -> float:
        """The bytes that a column needs besides its indices."""
        out, sample = Writer(), self.columns[column].take(self.sample)
        write_remainder(out, sample.grid, sample.index, sample.values)
        fixed = Writer()
        write_remainder(fixed, sample.grid, sample.index[:0], sample.values[:0])
        return len(fixed) + self._scaled(len(out) - len(fixed))

    def _try(self, column: int, plan: Plan) -> Choice:
        known = Known.of(self.columns[column].index)
        size = len(predictor.encode(known, self.table.side_information(column, plan), self.sample))
        return Choice(column, plan, self._scaled(size) + 8, known)

    def _informed(self, column: int, plan: Plan) -> Plan:
        """The plan with the known columns that change most as this one does, and tell most about it."""
        others = list(self.table.known)[1:][-_MOST_CANDIDATES:]
        before = self.table.referred(plan).rows[self.sample, 0] % self.table.rows
        own = self._changes(column, plan, before)
        likeness, telling = {}, {}
        for other in others:
            correlations = (self._changes(other, plan, before) * own).sum(axis=1)
            likeness[other] = np.square(correlations).sum() + 2 * (max(column, other) < AXES)
            index = self.columns[other].index
            here, there = (index[rows].astype(np.int64) for rows in (self.sample, before))
            if int(here.max()) - int(here.min()) < _CATEGORIES:
                groups = (here - here.min()) * 3 + np.sign(here - there) + 1
                counts = np.bincount(groups)
                explained = sum((np.bincount(groups, trait) ** 2 / counts.clip(1)).sum() for trait in own)
                telling[other] = explained - 4 * np.count_nonzero(counts) / len(groups)
        guides = sorted(others, key=lambda other: -likeness[other])
        key = max(telling, key=telling.__getitem__, default=NONE)
        return replace(plan, key=key, guides=(*guides, *[NONE] * GUIDES)[:GUIDES])

    def _changes(self, column: int, plan: Plan, before: np.ndarray) -> np.ndarray:
        """The signed and unsigned sizes of a column's changes, each of mean zero and length one."""
        if (column, plan) not in self._traits:
            index = self.columns[column].index
            change = index[self.sample] - index[before].astype(float)
            size = np.log2(1 + np.abs(change))
            traits = np.stack([size * np.sign(change), size])
            traits -= traits.mean(axis=1, keepdims=True)
            self._traits[column, plan] = traits / (np.linalg.norm(traits, axis=1, keepdims=True) + 1e-9)
        return self._traits[column, plan]
