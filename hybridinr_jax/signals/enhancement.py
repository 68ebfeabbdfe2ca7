"""The enhancement layer in a stream: its bytes, and its sum with the base layer, all in integers.

A tensor's change is `(step * q + 128) >> 8`. The integers `q` are coded in unary, with the chances that
SMC's entropy bottleneck ended on: one each for |q| > 0, 1 and 2, and one for every larger size.
"""

from dataclasses import dataclass

import numpy as np

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels.coder import Coder
from hybridinr_jax.kernels.program import LOGIT_ONE, Program, limit_of
from hybridinr_jax.signals.model import Model

STEP_ONE = 256  # the step that changes a weight by one for each unit of q
STEP_GRAIN = 32  # steps are multiples of this
MAX_STEP = 255 * STEP_GRAIN
MAX_SIZE = 255
CHANCES = 4
LOGIT_GRAIN = 8  # the chances are logits, in multiples of this
_HEADER = np.dtype([("step", np.uint8), ("logits", np.int8, CHANCES)])


@dataclass(frozen=True, eq=False)
class Change:
    """Of one tensor."""

    step: int
    logits: np.ndarray  # [CHANCES], in LOGIT_GRAIN
    integers: np.ndarray

    @staticmethod
    def of(step: int, integers: np.ndarray) -> "Change":
        """With the chances that suit these integers best, which is where the bottleneck converges."""
        at_least = np.bincount(abs(integers).ravel(), minlength=CHANCES + 1)[::-1].cumsum()[::-1]
        asked, larger = (
            np.append(a[: CHANCES - 1], a[CHANCES - 1 :].sum()) for a in (at_least, at_least[1:])
        )
        logits = np.log((larger + 0.5) / (asked - larger + 0.5)) * LOGIT_ONE / LOGIT_GRAIN
        return Change(step, logits.round().clip(-95, 95).astype(np.int8), integers)

    def added_to(self, base: np.ndarray) -> np.ndarray:
        added = base + (self.step * self.integers + STEP_ONE // 2) // STEP_ONE
        return added.clip(-limit_of(base), limit_of(base))


def encode(changes: dict[str, Change]) -> bytes:
    """The bytes for a change to each of `Model.refined`."""
    ordered = [change for _, change in sorted(changes.items())]
    headers = np.array([(c.step // STEP_GRAIN * c.integers.any(), c.logits) for c in ordered], _HEADER)
    coder = Coder()
    for header, change in zip(headers, ordered, strict=True):
        _code(coder, header, change.integers.ravel())
    return headers.tobytes() + coder.finish()


def decode(model: Model, data: bytes) -> dict[str, Change]:
    base = model.refined
    start = len(base) * _HEADER.itemsize
    if len(data) < start or not base:
        raise CodecError("the enhancement is damaged")
    coder, changes = Coder(data[start:]), {}
    for header, (name, tensor) in zip(np.frombuffer(data[:start], _HEADER), base.items(), strict=True):
        integers = _code(coder, header, np.zeros(tensor.size, np.int32)).reshape(tensor.shape)
        changes[name] = Change(int(header["step"]) * STEP_GRAIN, header["logits"], integers)
    return changes


def apply(model: Model, data: bytes) -> Program:
    """The model's program with the enhancement added to its base layer. Empty data changes nothing."""
    if not data:
        return model.program
    tensors = dict(model.program.tensors)
    for name, change in decode(model, data).items():
        tensors[name] = change.added_to(tensors[name]).astype(np.int16)
    return Program(model.program.ops, tensors)


def _code(coder: Coder, header: np.void, integers: np.ndarray) -> np.ndarray:
    """Code one tensor, in either direction: a decoder passes zeros. A step of zero means no change."""

    def flags(truth: np.ndarray, logit: int) -> np.ndarray:
        bits = truth.astype(np.uint8)
        coder.code(np.full(len(bits), logit), bits, 0)
        return bits.view(bool)

    sizes, larger = np.zeros(len(integers), np.int32), np.arange(len(integers) if header["step"] else 0)
    for size in range(MAX_SIZE):
        if not len(larger):
            break
        larger = larger[
            flags(abs(integers[larger]) > size, LOGIT_GRAIN * int(header["logits"][min(size, CHANCES - 1)]))
        ]
        sizes[larger] += 1
    changed = np.flatnonzero(sizes)
    sizes[changed[flags(integers[changed] < 0, 0)]] *= -1
    return sizes
