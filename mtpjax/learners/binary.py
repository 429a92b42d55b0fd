"""Models of binary labels."""

import dataclasses
from typing import Any

from jax import Array

from mtpjax.core.protocols import Key
from mtpjax.core.values import value
from mtpjax.distributions.stepwise import IndependentLabels
from mtpjax.models.abilities import Abilities
from mtpjax.models.classifier import LabelModel


@value
class LogitModel(LabelModel):
    """Independent labels whose log-odds are the predictions of `base`."""

    base: Any

    @property
    def coef(self) -> Array:
        """(p, L) of a linear model's log-odds."""
        return self.base.coef

    @property
    def intercept(self) -> Array:
        """(L,) a linear model's log-odds at x = 0."""
        return self.base.intercept

    def logits(self, x: Array) -> Array:
        return self.base.predict(x)

    def abilities(self) -> Abilities:
        return dataclasses.replace(super().abilities(), independent=True)

    def condition(self, x: Array, given: Array | None, key: Key) -> Array:
        return self.distribution(x, given, key).mode()

    def distribution(self, x: Array, given: Array | None, key: Key) -> IndependentLabels:
        return IndependentLabels(self.logits(x), given, key)
