"""The residuals of a quick method, in a few arrays by how large they are likely to be.

pcodec has no contexts, but it fits a distribution to each array. A decoder unpacks all the arrays at once,
and then takes each row's residual from the array that the row's context names.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.quantise import spaced_rows
from hybridinr_jax.packing.wire import Reader, Writer, check

MOST_GROUPS = 64
NOTHING = np.empty(0, np.int64)
_GROUP_ROWS = 2000  # An array's header takes up to 100 bytes, which fewer rows seldom repay.
_SHAPELY = 3.5  # Above this mean level, all kinds of residuals look alike.
_TYPES = tuple(map(np.dtype, ("i1", "i2", "i4", "i8")))
_THIN = 1 / 16
_SAMPLE = 1 << 14
_LEVELS = 128
U = np.uint64


@compiled
def _sort(
    values: np.ndarray, contexts: np.ndarray, groups: np.ndarray, ends: np.ndarray, out: np.ndarray
) -> None:
    """Put the values in the order of their groups, whose `ends` are zero at first."""
    for context in contexts:
        ends[groups[context]] += 1
    start = 0
    for group in range(len(ends)):
        ends[group], start = start, start + ends[group]
    for i in range(len(contexts)):
        group = groups[contexts[U(i)]]
        out[U(ends[group])] = values[U(i)]
        ends[group] += 1


def _write_group(out: Writer, members: np.ndarray) -> None:
    """In the narrowest type, since pcodec's header has a number of that type for each of its bins."""
    largest = max(int(members.max(initial=0)), ~int(members.min(initial=0)))
    width = next(width for width, kind in enumerate(_TYPES) if largest >> (8 * kind.itemsize - 1) == 0)
    members = members.astype(_TYPES[width], copy=False)
    sparse = int(np.count_nonzero(members) < len(members) * _THIN)
    out.count(len(members))
    out.count(2 * width + sparse)
    if sparse:
        out.sparse(members, members != 0, noise=True)
    else:
        out.array(members, noise=True)


def _read_group(source: Reader, members: np.ndarray) -> None:
    width, sparse = divmod(source.count(2 * len(_TYPES) - 1), 2)
    if sparse:
        places, values = source.sparse(len(members), _TYPES[width])
        members[:] = 0
        members[places] = values
    else:
        members[:] = source.array(len(members), _TYPES[width])


def _read_fixed_group(source: Reader, members: np.ndarray) -> None:
    members[:] = source.array(len(members), np.int32)


@dataclass(frozen=True, eq=False)
class Residuals:
    """What a method's loop fills when it encodes, or draws on when it decodes."""

    values: np.ndarray  # int64 [n]: by row in the encoder, by group in the decoder
    contexts: np.ndarray  # uint16: the encoder's context of each row, or the decoder's group of each context
    cursors: np.ndarray  # int64: the next residual of each group. Empty in the encoder.
    ends: np.ndarray

    @staticmethod
    def blank(rows: int) -> "Residuals":
        return Residuals(np.empty(rows, np.int64), np.empty(rows, np.uint16), NOTHING, NOTHING)

    @staticmethod
    def read(source: Reader, rows: int, contexts: int) -> "Residuals":
        count = source.count(MOST_GROUPS)
        groups = np.frombuffer(source.squeezed(contexts) if count > 1 else bytes(contexts), np.uint8)
        check(len(groups) == contexts and groups.max() < count, "group")
        return Residuals._gathered(source, rows, groups, count, _read_group)

    @staticmethod
    def read_fixed(source: Reader, rows: int, contexts: int) -> "Residuals":
        """As format 1 has them: a group of int32 for each context."""
        return Residuals._gathered(source, rows, np.arange(contexts), contexts, _read_fixed_group)

    @staticmethod
    def _gathered(
        source: Reader, rows: int, groups: np.ndarray, count: int, read: Callable[[Reader, np.ndarray], None]
    ) -> "Residuals":
        # A damaged stream may ask the last group for every row, which is noticed only after the loop.
        values, bounds = np.empty(2 * rows, np.int64), [0]
        for _ in range(count):
            bounds.append(bounds[-1] + source.count(rows - bounds[-1]))
            read(source, values[bounds[-2] : bounds[-1]])
        check(bounds[-1] == rows, "column")
        return Residuals(values, groups.astype(np.uint16), np.array(bounds[:-1]), np.array(bounds[1:]))

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.values, self.contexts, self.cursors

    def check_used(self) -> None:
        check(np.array_equal(self.cursors, self.ends), "column")

    def write(self, out: Writer, contexts: int, kinds: int = 1, thorough: bool = False) -> None:
        """Of so many `contexts`, those share a group whose residuals are alike in size, finely if `thorough`.

        The contexts fall into `kinds` equal ranges, whose small residuals differ in shape and so stay apart.
        """
        rows = len(self.values)
        sample = spaced_rows(rows, 16 * _SAMPLE if thorough else _SAMPLE)
        fineness = 1.2 if thorough else 0.8  # groups for each level
        groups = _group(_levels(self.values[sample]), self.contexts[sample], contexts, kinds, rows, fineness)
        out.count(count := int(groups.max()) + 1)
        if count > 1:
            out.squeezed(groups.tobytes(), 3)
        ends, ordered = np.zeros(count, np.int64), np.empty(rows, np.int64)
        _sort(self.values, self.contexts, groups, ends, ordered)
        for start, end in pairwise([0, *ends.tolist()]):
            _write_group(out, ordered[start:end])


@inlined
def next_residual(values: np.ndarray, cursors: np.ndarray, group: int) -> int:
    at = cursors[U(group)]
    cursors[U(group)] = at + 1
    return values[U(at)]


def _levels(residuals: np.ndarray) -> np.ndarray:
    """Twice the logarithm of each magnitude plus one, read off the bits of a float."""
    return ((np.abs(residuals.astype(np.float32)) + 1).view(np.int32) >> 22) - 254


def _group(
    levels: np.ndarray, contexts: np.ndarray, count: int, kinds: int, rows: int, fineness: float
) -> np.ndarray:
    """The group (uint8) of each of `count` contexts, from a sample of a column of so many `rows`."""
    seen = np.bincount(contexts, minlength=count)
    means = np.bincount(contexts, levels, count) / seen.clip(1)
    # Where most residuals are zero, it is the share of the others that matters, on a scale of ratios.
    classes = (fineness * means + 0.6 * np.log2(256 * means + 1)).astype(np.int64)
    classes = kinds * classes + (means < _SHAPELY) * (np.arange(count) * kinds // count)
    groups, group, members = [], 0, 0.0
    for size in np.bincount(classes, seen).tolist():
        if members >= _GROUP_ROWS and size and group < MOST_GROUPS - 1:
            group, members = group + 1, 0.0
        groups.append(group)
        members += size * rows / len(levels)
    # A context that the sample lacks is rare, so it joins the one before it, which keeps the table small.
    nearest_seen = np.maximum.accumulate(np.where(seen > 0, np.arange(count), 0))
    return np.array(groups, np.uint8)[classes[nearest_seen]]


def estimated_bits(residuals: np.ndarray, contexts: np.ndarray) -> float:
    """About how many bits a row will take, from a sample of residuals and their contexts, which are few."""
    levels = _levels(residuals).clip(max=_LEVELS - 1)
    symbols = (contexts.astype(np.int64) * _LEVELS + levels) * 2 + (residuals < 0)
    joint, apart = (counts[counts > 0] for counts in map(np.bincount, (symbols, contexts)))
    entropy = (apart @ np.log2(apart) - joint @ np.log2(joint) + len(joint)) / len(levels)
    return float(entropy + (levels // 2 - 1).clip(0).mean())
