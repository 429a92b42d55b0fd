"""One model for each target."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.core.cells import column
from mtpjax.core.hooks import INHERITED
from mtpjax.core.keys import split_key
from mtpjax.core.kinds import Kinds, PassesKinds, refusal
from mtpjax.core.protocols import Key, Learner, Predictor, ShiftEquivariant, check_learner
from mtpjax.core.sparse import ReadsSparse
from mtpjax.core.values import value
from mtpjax.distributions.stepwise import IndependentLabels
from mtpjax.learners.logistic import Logistic
from mtpjax.models.abilities import Abilities, abilities
from mtpjax.models.noise import without_evidence
from mtpjax.models.questions import Question, ask, logits_of
from mtpjax.models.wrapper import Wrapper
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.devices import map_across


@value
class IndependentModel(Wrapper):
    """The targets' models, stacked. Each answers for its own column."""

    models: Any
    stacks = ("models",)

    def abilities(self) -> Abilities:
        able = abilities(self.models)
        if able.classifier and able.can("marginals"):
            able = able.allowing("distribution", "condition")
            return dataclasses.replace(able, label_sets=True, independent=True)
        advice = "Its targets are fitted apart. Wrap it in Calibrated, or fit its base alone."
        return able.refusing("distribution", advice=advice)

    def predictable(self, measured: Array) -> Array:
        return measured

    def answer(self, question: Question) -> Any:
        name, x, given, key = question
        if name == "distribution":
            return IndependentLabels(self._by_column(lambda model: logits_of(model, x)), given, key)
        # A known target says nothing about the others.
        alone = Question("predict" if name == "condition" else name, x, None, key)
        return self._by_column(lambda model: ask(model, alone))

    def _by_column(self, answer: Callable[[Any], Array]) -> Array:
        return jnp.moveaxis(map_batches(lambda model: answer(model)[..., 0], self.models), 0, -1)


@value
class Independent(ShiftEquivariant, ReadsSparse, PassesKinds):
    """Fit `base` to each target on its own: ŷ_j = h_j(x). For labels, this is binary relevance.

    Args:
        base: The learner for each target.

    Example:
        >>> mtp.predict(mtp.fit(mtp.Independent(mtp.KernelRidge()), x, y), x).shape
        (60, 3)
    """

    base: Learner
    shift_invariant = fills_missing = INHERITED

    def __post_init__(self) -> None:
        check_learner(self.base, "Independent")

    def for_kinds(self, kinds: Kinds) -> Learner:
        if not isinstance(self.base, Logistic):
            raise refusal(self)
        return Independent(self.base.for_kinds(kinds))

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Predictor:
        if isinstance(self.base, Logistic):  # it does just this itself, and shares the work
            return self.base.fit(x, y, weight, key)
        targets = jnp.arange(y.shape[1]), split_key(key, y.shape[1])
        return IndependentModel(map_across(_fit_target, (self.base, x, y, weight), targets))


def _fit_target(problem: tuple[Learner, Array, Array, Array], item: tuple[Array, Key]) -> Predictor:
    (base, x, y, weight), (target, key) = problem, item
    return without_evidence(base.fit(x, column(y, target), column(weight, target), key))
