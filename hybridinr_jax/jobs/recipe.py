"""The settings and models that decide a stream's bytes, and each signal's share of them."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from ml_collections import ConfigDict

from hybridinr_jax.fitting.forecast import Forecast
from hybridinr_jax.packing.types import Effort
from hybridinr_jax.signals.model import Model, named

_load_model = lru_cache(maxsize=8)(Model.from_bytes)


class Enhanced(NamedTuple):
    """A model with an enhancement that the caller has fitted, for the parts of one role."""

    role: str
    model: bytes
    data: bytes


@dataclass(frozen=True)
class Recipe:
    """It travels to the workers."""

    config: ConfigDict
    models: tuple[bytes, ...] | None  # the user's own, which replace the config's for the same signal
    time_budget: float | None
    given: dict[str, Enhanced]  # by role; these take the place of choosing and overfitting

    def bank(self, values: bool, minor: bool = False) -> Sequence[Model]:
        """The models to choose from, for values or else for occupancy, which may have few of the bytes."""
        own = [model for model in map(_load_model, self.models or ()) if model.codes_values == values]
        config = self.config
        names = config.columns.models if values else (minor and config.minor_models) or config.models
        return own or [named(name) for name in names]

    def settings(self, values: bool, share: float) -> ConfigDict:
        """For fitting one signal with this share of the overfitting."""
        config = deepcopy(self.config)
        if values:
            config.overfit, config.start = config.columns.overfit, "pretrained"
        for key in "steps", "steps_per_million", "max_steps":
            config.overfit[key] = int(config.overfit[key] * share)
        return config

    def for_role(self, role: str) -> "Recipe":
        """A role whose enhancement is given has its model too, and no time for overfitting."""
        return replace(self, models=(self.given[role].model,), time_budget=0) if role in self.given else self

    @cached_property
    def effort(self) -> Effort:
        if not (bank := self.bank(values=True)):
            return Effort(self.config.quick)
        return Effort(
            self.config.quick, Forecast(bank, self.settings(values=True, share=1), self.time_budget)
        )
