"""The encoder's choice of the columns to leave to the value networks, by a trial on the planner's sample."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np

from hybridinr_jax.packing.columns import AXES, Method, Plan
from hybridinr_jax.packing.learned import PITCH_ONE, Group, Learned, Member, along_lines, narrowest
from hybridinr_jax.packing.planner import Choice, Planner
from hybridinr_jax.packing.rows import PACKED_COLOURS
from hybridinr_jax.packing.scanner import TIME
from hybridinr_jax.packing.types import Effort, Offered
from hybridinr_jax.signals.values.table import COLUMNS, GUIDES, VALUE_BITS, Search, Values

Ways = list[list[Group]]  # to code some columns, of which one is taken
FEWEST_ROWS = 4096
_RANGE = 2  # the column, in a tile with a sensor
_LONG_RUN, _LONG_STRIDE = 4096, 6  # A long trial takes every sixth run of rows.
_FEWEST_BITS = 0.5  # a row; a cheaper column is a category, which the adaptive model learns better
_NOISE_BITS = 11  # a row; the bits below so many are stored raw
_PRICE = 0.05  # the bits that the networks must save on a row to be worth their time
_MARGIN = 0.01  # and the share of the columns' bytes
_STRENGTH = re.compile("intens|reflect|amplitude|signal|^i$", re.IGNORECASE)
_ECHO = re.compile("^bit_fields|return_n", re.IGNORECASE)


def colour_columns(names: Sequence[str]) -> tuple[int, ...]:
    """Green, red and blue, if a table has them. Green says most about the other two."""
    for packed in PACKED_COLOURS:
        if names.count(packed) == 4:
            return tuple(names.index(packed) + byte for byte in (1, 2, 0))
    patterns = (f"(.*[^a-z])?{word[0]}({word[1:]})?" for word in ("green", "red", "blue"))
    found = [[n for n, name in enumerate(names) if re.fullmatch(own, name.lower())] for own in patterns]
    return tuple(numbers[0] for numbers in found) if all(found) else ()


def with_networks(
    names: Sequence[str],
    planner: Planner,
    choices: Sequence[Choice],
    search: Search,
    learned: Learned,
    effort: Effort,
) -> list[Choice]:
    """The choices, which are in the order of coding, but with the networks wherever they do better."""
    if effort.network_bytes is None or planner.table.rows < FEWEST_ROWS:
        return list(choices)
    offers = _Offers(names, planner, choices, search, learned, effort)
    for rivals in offers.candidates():
        offers.take_best(rivals)
    return list(offers.choices.values())


class _Offers:
    def __init__(
        self,
        names: Sequence[str],
        planner: Planner,
        choices: Sequence[Choice],
        search: Search,
        learned: Learned,
        effort: Effort,
    ) -> None:
        self.names, self.planner, self.search = names, planner, search
        self.learned, self.effort = learned, effort
        self.choices, self.rows = {choice.column: choice for choice in choices}, planner.table.rows
        # An octree's axes have no choice, and come before every column.
        self.turns = dict.fromkeys(range(AXES), -1) | {column: i for i, column in enumerate(self.choices)}
        # The bytes of each column's indices, which is all that the networks would take over.
        self.sizes = {
            column: choice.size - planner.remainder(column)
            for column, choice in self.choices.items()
            if choice.plan.method != Method.CONSTANT and column < len(names)
        }

    def candidates(self) -> Iterator[Ways]:
        """For each set of related columns, the ways in which the networks could code them."""
        names, search, last_axis = self.names, self.search, max(self.turns[axis] for axis in range(AXES))
        after = [column for column in self.choices if self.turns[column] > last_axis]
        left = [column for column in after if 8 * self.sizes.get(column, 0) > _FEWEST_BITS * self.rows]
        if search == Search.RASTER and _RANGE in self.sizes:
            strength = [column for column in left if _STRENGTH.search(names[column])][:1]
            apart = [Group((column,), search) for column in (_RANGE, *strength)]
            yield [apart, *([Group((_RANGE, column), search)] for column in strength)]
            left = [column for column in left if column not in strength]
        elif all(axis in self.sizes for axis in range(AXES)):
            axes = tuple(sorted(range(AXES), key=self.turns.__getitem__))
            yield [[Group(axes, Search.CHAIN)], [Group(axes[:2], Search.CHAIN)]]
        colours = colour_columns(names)
        if set(colours) <= set(after) and set(colours) & set(left):
            yield [[Group(colours, search, chained=True)]]
        others = (column for column in left if column not in colours and not TIME.search(names[column]))
        for _, related in groupby(others, lambda column: _family(names[column])):
            members = list(related)
            for start in range(0, len(members), COLUMNS):
                yield [[Group(tuple(members[start : start + COLUMNS]), search)]]

    def take_best(self, ways: Ways) -> None:
        tried = [[self._try(self._completed(group)) for group in groups] for groups in ways]
        for saved, members in max(tried, key=lambda way: sum(max(saved, 0) for saved, _ in way)):
            for column, member in members.items() if saved > 0 else ():
                plan = Plan(Method.NETWORK, member=member)
                self.choices[column] = replace(self.choices[column], plan=plan)

    def _before(self, group: Group) -> list[int]:
        first = min(self.turns[column] for column in group.members)
        return [column for column, turn in self.turns.items() if turn < first]

    def _can_guide(self, column: int) -> bool:
        if not (choice := self.choices.get(column)):
            return True  # an octree's axis
        return column in self.sizes and bool(choice.known or choice.plan.member)

    def _completed(self, group: Group) -> Group:
        """With the likeliest guides among the columns before it, and a raster's pitch."""
        usable = list(filter(self._can_guide, self._before(group)))

        def named(*patterns: re.Pattern[str]) -> list[int]:
            return [column for own in patterns for column in usable if own.search(self.names[column])]

        third = [_RANGE] * (_RANGE in usable)  # or, without a sensor, the height
        if group.search == Search.VOXELS:
            guides = []
        elif group.members[0] < AXES:
            guides = named(TIME, _ECHO) if group.search == Search.CHAIN else []
        elif group.search == Search.RASTER:
            guides = third + named(_STRENGTH, _ECHO)
        else:
            guides = named(_STRENGTH, _ECHO) + third
        group = replace(group, guides=tuple((guide, self._fineness(guide)) for guide in guides[:GUIDES]))
        return replace(group, pitch=self._pitch()) if group.search == Search.RASTER else group

    def _fineness(self, guide: int) -> int:
        """The low bits of a guide that are far below its usual step."""
        steps = abs(np.diff(self.planner.columns[guide].index[self.planner.sample].astype(float)))
        return max(int(np.median(steps[steps > 0]) if steps.any() else 0).bit_length() - 10, 0)

    def _pitch(self) -> int:
        assert self.learned.raster
        sample = self.planner.sample
        _, keys = along_lines(*self.learned.raster(*(own.values[sample] for own in self.planner.columns[:2])))
        steps = np.diff(keys)
        steps = steps[(steps > 0) & (steps < 1 << 20)]
        return round(PITCH_ONE * steps[steps < 1.6 * np.median(steps)].mean()) if len(steps) else PITCH_ONE

    def _try(self, group: Group) -> tuple[float, dict[int, Member]]:
        """The bytes that the networks would save beyond their price, and how each column would go to them."""
        assert self.effort.network_bytes
        columns = self.planner.columns
        values = {number: columns[number].values for number in self._before(group)}
        indices = {number: column.index for number, column in enumerate(columns)}
        splits = [self._split(column) for column in group.members]
        numbers = [
            (indices[n] - origin) >> low for n, (origin, low) in zip(group.members, splits, strict=True)
        ]
        if any(not 0 <= own.min() <= own.max() < 1 << VALUE_BITS for own in numbers):
            return 0, {}  # Its span overflows 64 bits.
        role = " ".join([group.search.name, *(_family(self.names[column]) for column in group.members)])
        surroundings = self.learned.surroundings(group, self.rows, values, indices)
        candidate = Values(surroundings, narrowest(np.stack(numbers)), role)
        rows, sizes = self._long_trial if group.search == Search.CHAIN else (self.planner.sample, self.sizes)
        offered = Offered(candidate, self.effort.network_bytes(candidate, rows, self._share(group)))
        before = sum(sizes.get(column, 0) for column in group.members)
        price = _PRICE * self.rows / 8 + _MARGIN * sum(self.choices[column].size for column in group.members)
        saved = before - offered.size - sum(low for _, low in splits) * self.rows / 8 - price
        return saved, {
            n: Member(group, offered, *split) for n, split in zip(group.members, splits, strict=True)
        }

    def _share(self, group: Group) -> float:
        """Of the tile's bytes, for all the columns that will share this group's enhancement."""
        own = {_family(self.names[column]) for column in group.members}
        return sum(self._family_sizes[family] for family in own) / max(sum(self._family_sizes.values()), 1)

    @cached_property
    def _family_sizes(self) -> dict[str, float]:
        sizes: dict[str, float] = defaultdict(float)
        for column, size in self.sizes.items():
            sizes[_family(self.names[column])] += size
        return sizes

    @cached_property
    def _long_trial(self) -> tuple[np.ndarray, dict[int, float]]:
        """More rows, and the sizes that they suggest. A short sample misjudges a list's axes by a seventh."""
        rows = np.flatnonzero(np.arange(self.rows) // _LONG_RUN % _LONG_STRIDE == 0)
        first = list(self.choices.values())[: 1 + max(self.turns[axis] for axis in range(AXES))]
        return rows, self.sizes | self.planner.sizes_on(rows, first)

    def _split(self, column: int) -> tuple[int, int]:
        """A column's origin, and how many of its low bits stay with packing."""
        index = self.planner.columns[column].index
        low, high = int(index.min()), int(index.max())
        origin = 0 if 0 <= low <= high < 256 else low  # Colours keep their levels.
        noise = int(8 * self.sizes.get(column, 0) / self.rows) - _NOISE_BITS
        return origin, max((high - origin).bit_length() - VALUE_BITS, noise, 0)


def _family(name: str) -> str:
    """What `nx`, `normal_y` or `f_rest_12` shares with its siblings."""
    return re.sub(r"_?\d+$|(?<=^n)[xyz]$|_[xyz]$", "", name.lower())
