"""The model file and the enhancement, as the format page defines them."""

import hashlib
import json
import math
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import zstandard
from reference.arithmetic import clip, wrap
from reference.coder import MAX_LOGIT, RangeDecoder

WEIGHTS = Path(__file__).parents[2] / "hybridinr_jax" / "weights"


@dataclass(frozen=True)
class Model:
    hash: bytes
    schedule: str
    ops: list
    tensors: dict[str, np.ndarray]  # in the order of their names


def read_model(file: bytes) -> Model:
    content = zstandard.decompress(file)
    line, weights = content.split(b"\n", 1)
    header = json.loads(line)
    assert header["context_version"] == 1
    low, high = np.frombuffer(weights, np.uint8).astype(np.int64).reshape(2, -1)
    values = wrap(low + 256 * high, 16) - 128
    tensors = {}
    for name, shape in sorted(header["shapes"].items()):
        tensor, values = np.split(values, [math.prod(shape)])
        tensors[name] = tensor.reshape(shape)
    assert len(values) == 0
    digest = hashlib.sha256(content).digest()
    return Model(digest[:8], header["architecture"]["schedule"], header["ops"], tensors)


@cache
def shipped_models() -> dict[bytes, Model]:
    """By hash."""
    models = [read_model(path.read_bytes()) for path in WEIGHTS.glob("*.hpm")]
    return {model.hash: model for model in models}


def enhanced(model: Model, enhancement: bytes) -> Model:
    if not enhancement:
        return model
    names = [name for name in model.tensors if name.startswith("dar/")] or list(model.tensors)
    decoder = RangeDecoder(enhancement[5 * len(names) :])
    tensors = dict(model.tensors)
    for i, name in enumerate(names):
        step, *c = enhancement[5 * i : 5 * i + 5]
        if step == 0:
            continue
        base = tensors[name]
        q = np.zeros(base.shape, np.int64)
        for k in range(255):
            logit = clip(8 * wrap(c[min(k, 3)], 8), MAX_LOGIT)
            q[q == k] += decoder.bits(np.full(np.sum(q == k), logit))
        q[q != 0] *= 1 - 2 * decoder.bits(np.full(np.sum(q != 0), 0))
        tensors[name] = clip(base + ((32 * step * q + 128) >> 8), 127 if base.ndim == 2 else 2047)
    return replace(model, tensors=tensors)
