"""The encoder's choice of how to code each column, by trials on a sample of a tile's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from hybridinr_jax.packing import model, neighbours
from hybridinr_jax.packing.columns import AXES, NONE, Method, Plan, Table, is_constant, write_column
from hybridinr_jax.packing.grid import write_remainder
from hybridinr_jax.packing.model import GUIDES, Known
from hybridinr_jax.packing.quantise import Quantised, spaced
from hybridinr_jax.packing.wire import Writer

_BLOCKS, _BLOCK_ROWS = 8, 512
_CATEGORIES = 256
_MOST_CANDIDATES = 64  # Guides are sought among so many of the latest columns.
_LAGS = np.array([*range(1, 17), 20, 32, 40, 48, 64, 128])
_MODEL_COST = 1.01  # The model is slower than the libraries, so it must be this much better.


@dataclass(frozen=True, eq=False)
class Choice:
    column: int
    plan: Plan
    size: float  # Estimated bytes for the whole tile.
    known: Known | None = None


class Planner:
    def __init__(self, columns: Sequence[Quantised], leading: Sequence[int]) -> None:
        """`leading` columns, such as times and return numbers, tell where the next point will be."""
        self.columns, self.table = columns, Table(len(columns[0].values))
        count = self.table.rows
        self.sample = np.arange(count)
        if count > _BLOCKS * _BLOCK_ROWS:
            block = max(_BLOCK_ROWS, count // 64 // _BLOCKS)
            self.sample = (spaced(np.arange(count - block), _BLOCKS)[:, None] + np.arange(block)).ravel()
        self.chain = self._best_chain(leading)
        self._traits: dict[tuple[int, Method], np.ndarray] = {}

    def _best_chain(self, leading: Sequence[int]) -> Plan:
        """Which earlier row is usually nearest in space: a fixed number back, or the same beam's last?"""

        def remoteness(before: np.ndarray) -> float:
            jumps = sum(
                np.abs(c.index[self.sample] - c.index[before].astype(float)) for c in self.columns[:AXES]
            )
            return np.log2(1 + jumps).mean()

        costs = {
            Plan(Method.CHAIN, lag): remoteness((self.sample - lag).clip(0)) + (lag > 1) / 2
            for lag in _LAGS.tolist()
        }
        for column in leading:
            if 0 < np.ptp(self.columns[column].index) < _CATEGORIES:
                before = neighbours.alike(self.columns[column].index).rows[self.sample, 0]
                costs[Plan(Method.ALIKE, column)] = remoteness(before % self.table.rows) + 1 / 2
        return min(costs, key=costs.__getitem__)

    def assume(self, choice: Choice) -> Choice:
        self.table.add(choice.column, self.columns[choice.column].values, choice.known)
        return choice

    def given_axes(self) -> None:
        for axis in range(AXES):
            self.table.add(axis, self.columns[axis].values, Known.of(self.columns[axis].index))

    def plan_axes(self) -> list[Choice]:
        """The three axes, in the order that predicts them best."""
        trials: dict[tuple[frozenset[int], int], Choice] = {}
        totals = {}
        for order in permutations(range(AXES)):
            for at, axis in enumerate(order):
                if (name := (frozenset(order[:at]), axis)) not in trials:
                    trials[name] = self._try(axis, self._informed(axis, replace(self._chain(), memory=2)))
                totals[order] = totals.get(order, 0.0) + self.assume(trials[name]).size
            for axis in order:
                del self.table.values[axis], self.table.known[axis]
        self._traits.clear()
        return [self.plan(axis) for axis in min(totals, key=totals.__getitem__)]

    def _chain(self) -> Plan:
        usable = self.chain.method == Method.CHAIN or self.chain.argument in self.table.known
        return self.chain if usable else Plan(Method.CHAIN, 1)

    def plan(self, column: int) -> Choice:
        quantised = self.columns[column]
        if is_constant(quantised.values):
            return self.assume(Choice(column, Plan(Method.CONSTANT), 4))
        plans = {self._chain(), Plan(Method.CHAIN, 1)}
        if len(self.table.axes) >= 2:
            plans.add(Plan(Method.NEAREST))
        informed = [
            self._informed(column, plan) for plan in sorted(plans, key=lambda p: (p.method, p.argument))
        ]
        best = min(
            (self._try(column, replace(plan, memory=m)) for plan in informed for m in (0, 3)), key=_size
        )
        while (
            best.plan.memory > 1
            and (quicker := self._try(column, replace(best.plan, memory=best.plan.memory - 1))).size
            < best.size
        ):
            best = quicker
        out, sample = Writer(), quantised.take(self.sample)
        write_remainder(out, replace(sample.grid), sample.index, sample.values)
        fixed = min(len(out), 2 * len(sample.grid.table) + 16)
        best = replace(best, size=best.size + fixed + self._scaled(len(out) - fixed))
        for method in Method.PCODEC, Method.ZSTD:
            out = Writer()
            write_column(out, Table(0), column, sample, Plan(method))
            if self._scaled(len(out)) < best.size * (_MODEL_COST if best.known else 1):
                best = Choice(column, Plan(method), self._scaled(len(out)))
        return self.assume(best)

    def _scaled(self, size: int) -> float:
        return size * self.table.rows / len(self.sample)

    def _try(self, column: int, plan: Plan) -> Choice:
        known = Known.of(self.columns[column].index)
        size = len(model.encode(known, self.table.evidence(column, plan), self.sample)) + 6
        return Choice(column, plan, self._scaled(size), known)

    def _informed(self, column: int, plan: Plan) -> Plan:
        """The plan with the known columns that change most as this one does."""
        others = list(self.table.known)[1:][-_MOST_CANDIDATES:]
        before = self.table.references(plan).rows[self.sample, 0] % self.table.rows
        own = self._changes(column, plan, before)
        likeness = {
            other: np.square((self._changes(other, plan, before) * own).sum(axis=1)).sum() for other in others
        }
        if column < AXES:
            likeness |= {other: likeness[other] + 2 for other in self.table.axes if other in likeness}
        guides = sorted(others, key=lambda other: -likeness[other])
        telling = {}
        for other in others:
            index = self.columns[other].index
            if (
                np.ptp(here := index[self.sample]) < _CATEGORIES
                and here.max() - int(here.min()) < _CATEGORIES
            ):
                groups = (here - here.min()) * 3 + np.sign(here - index[before]) + 1
                counts = np.bincount(groups)
                explained = sum((np.bincount(groups, trait) ** 2 / counts.clip(1)).sum() for trait in own)
                telling[other] = explained - 4 * np.count_nonzero(counts) / len(groups)
        key = max(telling, key=telling.__getitem__, default=NONE)
        return replace(plan, key=key, guides=(*guides, *[NONE] * GUIDES)[:GUIDES])

    def _changes(self, column: int, plan: Plan, before: np.ndarray) -> np.ndarray:
        """The signed and unsigned sizes of a column's changes, each of mean zero and length one."""
        if (column, plan.method) not in self._traits:
            index = self.columns[column].index
            change = index[self.sample] - index[before].astype(float)
            size = np.log2(1 + np.abs(change))
            traits = np.stack([size * np.sign(change), size])
            traits -= traits.mean(axis=1, keepdims=True)
            self._traits[column, plan.method] = traits / (
                np.linalg.norm(traits, axis=1, keepdims=True) + 1e-9
            )
        return self._traits[column, plan.method]


def _size(choice: Choice) -> float:
    return choice.size
