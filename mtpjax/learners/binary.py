"""Models of binary labels."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.core.label_steps import IndependentLabels, LinearChainLabels
from mtpjax.core.labels import LabelModel, above
from mtpjax.core.protocols import Key
from mtpjax.core.values import value
from mtpjax.learners.ridge import LinearModel


@value
class LogitModel(LabelModel):
    """Independent labels whose log-odds are the predictions of `base`."""

    base: Any

    @property
    def coef(self) -> Any:
        """(p, L) of a linear model's log-odds."""
        return self.base.coef

    @property
    def intercept(self) -> Any:
        """(L,) a linear model's log-odds at x = 0."""
        return self.base.intercept

    def logits(self, x: Array) -> Array:
        return self.base.predict(x)

    def predict(self, x: Array) -> Array:
        return above(self.logits(x), 0)

    def distribution(self, x: Array, given: Any, key: Key) -> IndependentLabels:
        return IndependentLabels(self.logits(x), given, key)

    def chain_labels(self, x: Array, order: Array) -> LinearChainLabels | None:
        """For the stacked links of a chain, if linear: each part of the log-odds, computed once."""
        if not isinstance(self.base, LinearModel):
            return None
        p, coef, centers = x.shape[1], self.base.coef[..., 0].T, self.base.center
        start = centers[0].at[p:].set(0)
        level = self.base.level[:, 0] + ((start - centers).T * coef).sum(0)
        seen = jnp.argsort(order)[:, None] < jnp.arange(len(order))
        return LinearChainLabels((x - start[:p]) @ coef[:p] + level, coef[p:] * seen, order)
