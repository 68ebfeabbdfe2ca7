"""A trained model as the codec sees it, its file, and the models that the package ships."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import zstandard

from hybridinr_jax.errors import CodecError
from hybridinr_jax.kernels import program
from hybridinr_jax.kernels.program import Program
from hybridinr_jax.limits import MAX_MODEL_BYTES
from hybridinr_jax.signals.groups import CONTEXT_VERSION, check_schedule
from hybridinr_jax.signals.values.groups import SCHEDULE

SHIPPED = Path(__file__).parent.parent / "weights"
SUFFIX = ".hpm"
_OPS: dict[str, Any] = {
    op.__name__: op for op in (program.Input, program.Earlier, program.Conv, program.Mul, program.Emit)
}


def refined(tensors: dict[str, Any]) -> dict[str, Any]:
    """The base layer, in the order of its names: the DAR or, in a model of one network, that network."""
    dar = {name: tensor for name, tensor in tensors.items() if name.startswith("dar/")}
    return dict(sorted((dar or tensors).items()))


@dataclass(frozen=True)
class _Description:
    name: str
    context_version: int
    architecture: dict[str, Any]
    ops: list[tuple[str, dict[str, Any]]]
    shapes: dict[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class Model:
    """Decoding needs the program and the schedule. Overfitting rebuilds the network from `architecture`."""

    name: str
    architecture: dict[str, Any]
    program: Program

    @property
    def schedule(self) -> str:
        return self.architecture["schedule"]

    @property
    def codes_values(self) -> bool:
        """Or else it codes occupancy."""
        return self.schedule == SCHEDULE

    @property
    def refined(self) -> dict[str, np.ndarray]:
        return refined(self.program.tensors)

    @cached_property
    def _plain(self) -> bytes:
        tensors = dict(sorted(self.program.tensors.items()))
        ops = [(type(op).__name__, vars(op)) for op in self.program.ops]
        shapes: Any = {name: tensor.shape for name, tensor in tensors.items()}
        line = json.dumps(
            vars(_Description(self.name, CONTEXT_VERSION, self.architecture, ops, shapes)), sort_keys=True
        )
        values = np.concatenate([tensor.ravel() for tensor in tensors.values()]).astype("<i2")
        # Low bytes, then high bytes, compress better than the two in turn.
        return line.encode() + b"\n" + (values + np.int16(128)).view(np.uint8).reshape(-1, 2).T.tobytes()

    @cached_property
    def hash(self) -> bytes:
        return _hash(self._plain)

    def to_bytes(self) -> bytes:
        return zstandard.compress(self._plain, 19)

    def save(self, folder: Path) -> Path:
        path = folder / f"model{SUFFIX}"
        path.with_suffix(".part").write_bytes(self.to_bytes())
        return path.with_suffix(".part").replace(path)

    @staticmethod
    def from_bytes(data: bytes) -> "Model":
        """Read a model that nobody vouches for."""
        try:
            if not 0 <= zstandard.frame_content_size(data) <= MAX_MODEL_BYTES:
                raise ValueError(f"it is larger than {MAX_MODEL_BYTES >> 20} MiB")
            content = zstandard.decompress(data)
            line, _, planes = content.partition(b"\n")
            model = _assemble(msgspec.json.decode(line, type=_Description), planes)
            vars(model)["_plain"] = content  # its hash is that of these bytes, however we would write it now
            return model
        except (ValueError, RecursionError, zstandard.ZstdError, msgspec.MsgspecError) as error:
            raise CodecError(f"the model cannot be used: {error}") from error


def _assemble(description: _Description, planes: bytes) -> Model:
    if not 0 < description.context_version <= CONTEXT_VERSION:
        raise ValueError("it is from a newer version; upgrade hybridinr")
    if any(kind not in _OPS for kind, _ in description.ops):
        raise ValueError("it has an unknown op; upgrade hybridinr")
    shapes = dict(sorted(description.shapes.items()))
    if any(len(shape) not in (1, 2) or min(shape) < 1 for shape in shapes.values()) or 2 * sum(
        map(prod, shapes.values())
    ) != len(planes):
        raise ValueError("its weights do not match their shapes")
    values = np.frombuffer(planes, np.uint8).reshape(2, -1).T.ravel().view("<i2") - np.int16(128)
    parts = np.split(values, np.cumsum([prod(shape) for shape in shapes.values()], dtype=np.int64))
    tensors = {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=False)}
    ops = tuple(msgspec.convert(fields, _OPS[kind]) for kind, fields in description.ops)
    model = Model(description.name, description.architecture, Program(ops, tensors))
    check_schedule(model.architecture.get("schedule"), model.program)
    return model


def load(path: PathLike[str] | str | Model) -> Model:
    """The model in a training run's folder or in a model file, or else the shipped one of that name."""
    if isinstance(path, Model):
        return path
    file = Path(path) / f"model{SUFFIX}" if Path(path).is_dir() else Path(path)
    if file.is_file():
        return Model.from_bytes(file.read_bytes())
    if str(path) in shipped_names():
        return named(str(path))
    raise CodecError(f"{file}: there is no model here; name the output folder of a training run")


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob(f"*{SUFFIX}"))


@cache
def named(name: str) -> Model:
    """A shipped model."""
    if name not in shipped_names():
        raise CodecError(f"no shipped model is named {name!r}; choose among {', '.join(shipped_names())}")
    return load(SHIPPED / f"{name}{SUFFIX}")


@cache
def _shipped_hashes() -> dict[bytes, str]:
    return {_hash(zstandard.decompress(path.read_bytes())): path.stem for path in SHIPPED.glob(f"*{SUFFIX}")}


def shipped(hash: bytes) -> Model | None:
    name = _shipped_hashes().get(hash)
    return named(name) if name else None


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]
