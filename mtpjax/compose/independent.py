"""One model for each target."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.core.batching import map_batches
from mtpjax.core.protocols import Key, Learner, check_learner, column, split_key
from mtpjax.core.values import value


@value
class IndependentModel:
    """The targets' models, stacked."""

    models: Any

    def predict(self, x: Array) -> Array:
        return map_batches(lambda model: model.predict(x)[:, 0], self.models).T


@value
class Independent:
    """Fit `base` to each target on its own: ŷ_j = h_j(x)."""

    base: Learner

    def __post_init__(self) -> None:
        check_learner(self.base, "Independent")

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> IndependentModel:
        def fit_one(item: tuple[Array, Key]) -> Any:
            target, key = item
            return self.base.fit(x, column(y, target), column(weight, target), key)

        targets = y.shape[1]
        return IndependentModel(
            map_batches(fit_one, (jnp.arange(targets), split_key(key, targets)))
        )
