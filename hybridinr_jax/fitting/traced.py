"""Keep the objective's traced code in the user's cache, so that a later run needs no Flax and no tracing."""

import json
from collections.abc import Callable
from typing import Any

import jax
import xxhash
from jax import export

from hybridinr_jax.fitting import devices
from hybridinr_jax.kernels.jit import cache_folder, keep_compiled_code, recall, remember, source_hash
from hybridinr_jax.models import FAMILIES
from hybridinr_jax.models.products import has_bfloat16

_loaded: dict[str, Callable[..., Any]] = {}


def traced(objective: str, method: str, *arguments: Any) -> Any:
    """Call a method of the `Objective` whose arguments are the JSON array `objective`."""
    shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), arguments)
    key = repr((objective, method, jax.tree.map(lambda s: (s.shape, s.dtype.name), shapes)))
    if key not in _loaded:
        keep_compiled_code()
        _loaded[key] = devices.jit(_function(objective, method, shapes, key))
    return _loaded[key](*arguments)


def _function(objective: str, method: str, shapes: Any, key: str) -> Callable[..., Any]:
    def fresh() -> Callable[..., Any]:
        from hybridinr_jax.fitting.objective import Objective

        return getattr(Objective(*json.loads(objective)), method)

    # A family from outside the package may change unseen, and an accelerator chooses kernels as it traces.
    if json.loads(objective)[0]["family"] not in FAMILIES or not devices.is_one_cpu():
        return fresh()
    sources = source_hash("fitting.objective", *(f"models.{family}" for family in FAMILIES))
    name = xxhash.xxh3_128_hexdigest(repr((key, sources, jax.__version__, has_bfloat16())).encode())
    path = cache_folder() / "traced" / name
    if (code := recall(path)) is None:
        checks = [export.DisabledSafetyCheck.custom_call("LayoutConstraint")]  # the name holds JAX's version
        code = bytes(export.export(jax.jit(fresh()), disabled_checks=checks)(*shapes).serialize())
        remember(path, code)
    return export.deserialize(bytearray(code)).call
