"""The residuals of a quick method, in a few arrays by how large they are likely to be.

pcodec has no contexts, but it fits a distribution to each array. A decoder unpacks all the arrays at once,
and then takes each row's residual from the array that the row's context names.
"""

from dataclasses import dataclass

import numpy as np

from hybridinr_jax.kernels.jit import compiled, inlined
from hybridinr_jax.packing.quantise import spaced_rows
from hybridinr_jax.packing.wire import Reader, Writer, check

MOST_GROUPS = 64
NOTHING = np.empty(0, np.int64)
_GROUP_ROWS = 1500  # An array's header takes up to 100 bytes, which fewer rows seldom repay.
_THIN = 1 / 16
_SAMPLE = 1 << 14
_LEVELS = 128
U = np.uint64


def write_groups(
    out: Writer, residuals: np.ndarray, groups: np.ndarray, count: int, thin: bool = False
) -> None:
    """`groups` (uint8) are the rows', below `count`. `thin` lets one of mostly zeros be sparse."""
    ends, ordered = np.zeros(count, np.int64), np.empty(len(residuals), np.int64)
    _sort(residuals.astype(np.int64, copy=False), groups, ends, ordered)
    for members in np.split(ordered.astype(residuals.dtype, copy=False), ends[:-1]):
        out.count(len(members))
        sparse = thin and np.count_nonzero(members) < len(members) * _THIN
        if thin:
            out.count(int(sparse))
        if sparse:
            out.sparse(members, members != 0, noise=True)
        else:
            out.array(members, noise=True)


@compiled
def _sort(residuals: np.ndarray, groups: np.ndarray, ends: np.ndarray, ordered: np.ndarray) -> None:
    for group in groups:
        ends[group] += 1
    start = 0
    for group in range(len(ends)):
        ends[group], start = start, start + ends[group]
    for i in range(len(groups)):
        ordered[U(ends[groups[i]])] = residuals[i]
        ends[groups[i]] += 1


def read_groups(
    source: Reader, rows: int, count: int, dtype: type, thin: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """All the arrays end to end, and the `count + 1` bounds between them.

    A damaged stream may ask a group for too many, which is noticed afterwards. There is room for that.
    """
    residuals, bounds = np.empty(2 * rows, dtype), [0]
    for _ in range(count):
        bounds.append(bounds[-1] + source.count(rows - bounds[-1]))
        members = residuals[bounds[-2] : bounds[-1]]
        if thin and source.count(1):
            places, values = source.sparse(len(members))
            members[:] = 0
            members[places] = values
        else:
            source.fill(members)
    check(bounds[-1] == rows, "column")
    return residuals, np.array(bounds, np.int64)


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
        values, bounds = read_groups(source, rows, count, np.int64, thin=True)
        return Residuals(values, groups.astype(np.uint16), bounds[:-1].copy(), bounds[1:])

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.values, self.contexts, self.cursors

    def check_used(self) -> None:
        check(np.array_equal(self.cursors, self.ends), "column")

    def write(self, out: Writer, contexts: int) -> None:
        """`contexts` is how many the method has. Those with residuals of like size share a group."""
        rows = len(self.values)
        sample = spaced_rows(rows, _SAMPLE)
        groups = _group(_levels(self.values[sample]), self.contexts[sample], contexts, rows)
        out.count(count := int(groups.max()) + 1)
        if count > 1:
            out.squeezed(groups.tobytes(), 3)
        write_groups(out, self.values, groups.take(self.contexts), count, thin=True)


@inlined
def next_residual(values: np.ndarray, cursors: np.ndarray, group: int) -> int:
    at = cursors[U(group)]
    cursors[U(group)] = at + 1
    return values[U(at)]


def _levels(residuals: np.ndarray) -> np.ndarray:
    """Twice the logarithm of each magnitude plus one, read off the bits of a float."""
    return ((np.abs(residuals.astype(np.float32)) + 1).view(np.int32) >> 22) - 254


def _group(levels: np.ndarray, contexts: np.ndarray, count: int, rows: int) -> np.ndarray:
    """The group (uint8) of each of `count` contexts, from a sample of a column of so many `rows`."""
    seen = np.bincount(contexts, minlength=count)
    means = np.bincount(contexts, levels, count) / seen.clip(1)
    # Where most residuals are zero, it is the share of the others that matters, on a scale of ratios.
    classes = (0.8 * means + 0.6 * np.log2(256 * means + 1)).astype(np.int64)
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
