"""One model for each target."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.core.batching import map_batches
from mtpjax.core.devices import spread
from mtpjax.core.label_steps import IndependentLabels
from mtpjax.core.labels import has_labels, logits_of
from mtpjax.core.protocols import Key, Learner, check_learner, column, split_key
from mtpjax.core.values import value


@value
class IndependentModel:
    """The targets' models, stacked."""

    models: Any
    stacks = ("models",)

    def predict(self, x: Array) -> Array:
        return map_batches(lambda model: model.predict(x)[:, 0], self.models).T


@value
class IndependentLabelsModel(IndependentModel):
    """The labels' models, stacked."""

    def distribution(self, x: Array, given: Any, key: Key) -> IndependentLabels:
        logits = map_batches(lambda model: logits_of(model, x)[:, 0], self.models).T
        return IndependentLabels(logits, given, key)

    def condition(self, x: Array, given: Array, key: Key) -> Array:
        return self.predict(x)


@value
class Independent:
    """Fit `base` to each target on its own: ŷ_j = h_j(x). For labels, this is binary relevance."""

    base: Learner
    sums_over_rows = False

    def __post_init__(self) -> None:
        check_learner(self.base, "Independent")

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Any:
        if getattr(self.base, "separable", False):  # it does just this itself, and shares the work
            return self.base.fit(x, y, weight, key)

        def fit_one(problem: tuple[Any, ...], item: tuple[Array, Key]) -> Any:
            (base, x, y, weight), (target, key) = problem, item
            return base.fit(x, column(y, target), column(weight, target), key)

        targets = jnp.arange(y.shape[1]), split_key(key, y.shape[1])
        models = spread(fit_one, (self.base, x, y, weight), targets)
        return (IndependentLabelsModel if has_labels(models) else IndependentModel)(models)
