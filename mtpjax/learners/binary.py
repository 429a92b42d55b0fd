"""Models of binary labels."""

from typing import Any

from jax import Array

from mtpjax.core.values import value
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
