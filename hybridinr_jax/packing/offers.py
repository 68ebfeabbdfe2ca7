"""The encoder's choice of the columns to leave to the value networks, by a trial on the planner's sample."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from hybridinr_jax.packing.columns import AXES, Method, Plan
from hybridinr_jax.packing.learned import PITCH_ONE, Group, Learned, Member, along_lines, narrowest
from hybridinr_jax.packing.planner import Choice, Planner
from hybridinr_jax.packing.rows import PACKED_COLOURS
from hybridinr_jax.packing.types import Effort, Offered
from hybridinr_jax.signals.values.table import COLUMNS, GUIDES, VALUE_BITS, Search, Values

FEWEST_ROWS = 4096
_FEWEST_BITS = 0.5  # a row; a cheaper column is a category, which the adaptive model learns better
_NOISE_BITS = 11  # a row; the bits below so many are stored raw
_PRICE = 0.05  # the bits that the networks must save on a row to be worth their time
_MARGIN = 0.01  # and the share of the columns' bytes
_STRENGTH = re.compile("intens|reflect|amplitude|signal|^i$", re.IGNORECASE)
_ECHO = re.compile("^bit_fields|return_n", re.IGNORECASE)
_TIME = re.compile("time|^t$", re.IGNORECASE)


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
        self.names, self.planner, self.search, self.learned, self.effort = (
            names,
            planner,
            search,
            learned,
            effort,
        )
        self.choices, self.rows = {choice.column: choice for choice in choices}, planner.table.rows
        self.turns = {column: turn for turn, column in enumerate(self.choices)}
        # The bytes of each column's indices, which is all that the networks would take over.
        self.sizes = {
            column: choice.size - planner.remainder(column)
            for column, choice in self.choices.items()
            if choice.plan.method != Method.CONSTANT and column < len(names)
        }

    def candidates(self) -> Iterator[list[list[Group]]]:
        """For each set of related columns, the ways in which the networks could code them."""
        names, search = self.names, self.search
        known = max(self.turns.get(axis, -1) for axis in range(AXES))
        left = [
            column
            for column, size in self.sizes.items()
            if self.turns[column] > known and 8 * size > _FEWEST_BITS * self.rows
        ]
        strength = [column for column in left if _STRENGTH.search(names[column])][:1]
        if search == Search.RASTER and AXES - 1 in self.sizes:
            ranges, strengths = Group((AXES - 1,), search), [Group((own,), search) for own in strength]
            yield [[ranges, *strengths], *([Group((AXES - 1, own), search)] for own in strength)]
            left = [column for column in left if column not in strength]
        elif all(axis in self.sizes for axis in range(AXES)):
            yield [[Group(tuple(sorted(range(AXES), key=self.turns.__getitem__)), Search.CHAIN)]]
        colours = colour_columns(names)
        if (
            colours
            and any(column in left for column in colours)
            and min(map(self.turns.get, colours)) > known
        ):
            yield [[Group(colours, search, chained=True)]]
        others = (column for column in left if column not in colours and not _TIME.search(names[column]))
        for _, related in groupby(others, lambda column: _family(names[column])):
            members = list(related)
            for start in range(0, len(members), COLUMNS):
                group = Group(tuple(members[start : start + COLUMNS]), search)
                listed = search == Search.NEAREST and known >= 0  # The file's order may say more than place.
                yield [[group], *[[replace(group, search=Search.CHAIN)]] * listed]

    def take_best(self, rivals: list[list[Group]]) -> None:
        tried = [[self._try(self._completed(group)) for group in groups] for groups in rivals]
        for saved, members in max(tried, key=lambda way: sum(max(saved, 0) for saved, _ in way)):
            for column, member in members.items() if saved > 0 else ():
                plan = Plan(Method.NETWORK, member=member)
                self.choices[column] = replace(self.choices[column], plan=plan)

    def _completed(self, group: Group) -> Group:
        """With the guides that are known before its first column, and a raster's pitch."""
        first = min(self.turns[column] for column in group.members)
        earlier = [
            column
            for column, choice in self.choices.items()
            if self.turns[column] < first and column in self.sizes and (choice.known or choice.plan.member)
        ]
        if group.members[0] < AXES:
            wanted = (_TIME, _ECHO) if group.search == Search.CHAIN else ()
        else:
            wanted = () if group.search == Search.VOXELS else (_STRENGTH, _ECHO)
        guides = [column for own in wanted for column in earlier if own.search(self.names[column])]
        if group.members[0] >= AXES and group.search != Search.VOXELS:
            height = AXES - 1  # or a sensor's range
            guides.insert(len(guides) * (group.search != Search.RASTER), height)
            guides = [guide for guide in guides if guide in earlier or guide not in self.turns]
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
        values, indices = (
            {n: getattr(c, part) for n, c in enumerate(columns)} for part in ("values", "index")
        )
        splits = [self._split(column) for column in group.members]
        numbers = [
            (indices[n] - origin) >> low for n, (origin, low) in zip(group.members, splits, strict=True)
        ]
        if any(not 0 <= own.min() <= own.max() < 1 << VALUE_BITS for own in numbers):
            return 0, {}  # Its span overflows 64 bits.
        role = " ".join([group.search.name, *(_family(self.names[column]) for column in group.members)])
        surroundings = self.learned.surroundings(group, self.rows, values, indices)
        candidate = Values(surroundings, narrowest(np.stack(numbers)), role)
        offered = Offered(candidate, self.effort.network_bytes(candidate, self.planner.sample))
        before = sum(self.sizes.get(column, 0) for column in group.members)
        price = _PRICE * self.rows / 8 + _MARGIN * sum(self.choices[column].size for column in group.members)
        saved = before - offered.size - sum(low for _, low in splits) * self.rows / 8 - price
        return saved, {
            n: Member(group, offered, *split) for n, split in zip(group.members, splits, strict=True)
        }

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
