"""Label thresholds chosen for F1 on held-out probabilities."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.hooks import INHERITED
from mtpjax.core.info import Info, info_of
from mtpjax.core.kinds import Kinds, ReadsKinds, are_labels, refusal
from mtpjax.core.protocols import Key, Learner, check_learner
from mtpjax.core.sparse import ReadsSparse
from mtpjax.core.values import choice, static, value
from mtpjax.distributions.labels import FLOOR
from mtpjax.held_out.nesting import InnerFolds
from mtpjax.held_out.outputs import probabilities
from mtpjax.held_out.predictions import held_out
from mtpjax.inputs.labels import binary_info
from mtpjax.models.abilities import Abilities, abilities
from mtpjax.models.wrapper import Wrapper
from mtpjax.numerics.moments import safe_divide
from mtpjax.select.choice import anything_held_out
from mtpjax.verbs.problem import Problem


def best_threshold(probability: Array, y: Array, weight: Array) -> Array:
    """The cut of 1-D probabilities with the highest weighted F1; ½ if none finds a positive.

    A fold that trained on no positive calls them all impossible. A cut that low would win by
    turning the label on everywhere, so it is not tried.
    """
    keys = jnp.where(weight > 0, -probability, jnp.inf)
    negated, y, weight = lax.sort((keys, y, weight), num_keys=1)
    probability = -negated
    next_lower = jnp.append(probability[1:], -jnp.inf)
    hits = (weight * y).cumsum()
    is_cut = (probability > next_lower) & (probability > 2 * FLOOR)
    f1 = jnp.where(is_cut, safe_divide(2 * hits, weight.cumsum() + hits[-1]), 0)
    last = f1.argmax()
    middle = (probability[last] + jnp.maximum(next_lower[last], 0)) / 2
    return jnp.where(f1[last] > 0, middle, 0.5)


@value
class ThresholdedModel(Wrapper):
    """A classifier whose prediction is its marginals cut at `thresholds` (L,)."""

    base: Any
    thresholds: Array
    info: Info

    def abilities(self) -> Abilities:
        able, of_base = super().abilities().refusing("new_targets"), abilities(self.base)
        if not (of_base.label_sets or of_base.can("condition")):
            able = able.refusing("condition", advice=of_base.refused["condition"])
        return dataclasses.replace(able, classifier=True)

    def condition(self, x: Array, given: Array | None, key: Key) -> Array:
        on = self.marginals(x, given, key)
        return jnp.where(jnp.isnan(on), jnp.nan, on >= self.thresholds)

    def predict(self, x: Array) -> Array:
        return self.condition(x, None, None)


@value
class Thresholded(InnerFolds, ReadsSparse, ReadsKinds):
    """Cut a classifier's marginals where the held-out F1 is highest.

    `marginals` still gives the probabilities, and the model shows its `thresholds` (L,).

    Args:
        base: A classifier, or a regressor whose predictions are read as probabilities.
        average: "micro" for one threshold that all labels share, or "macro" for one each.
        folds: As in `Tuned`.
        setting: As in `Tuned`.

    Example:
        >>> mtp.fit(mtp.Thresholded(mtp.Logistic(), "macro"), x, labels).thresholds.shape
        (3,)
    """

    base: Learner
    average: str = choice("micro", "macro")
    folds: Any = None
    setting: str | None = static(None)
    shift_invariant = fills_missing = sums_over_rows = INHERITED

    def __post_init__(self) -> None:
        check_learner(self.base, "Thresholded")
        self.check_folds()

    def for_kinds(self, kinds: Kinds) -> "Thresholded":
        if not are_labels(kinds):
            raise refusal(self)
        return super().for_kinds(kinds)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> ThresholdedModel:
        problem = Problem(self.nested(self.base), x, y, weight, key)
        found = held_out(lax.stop_gradient(problem), self.scheme(problem), probabilities)
        tested_weight = jnp.broadcast_to(weight * found.tested, y.shape)
        cells = lax.stop_gradient((found.or_mean(y, weight), y, tested_weight))
        if self.average == "micro":
            thresholds = jnp.full(y.shape[1], best_threshold(*(array.ravel() for array in cells)))
        else:
            thresholds = jax.vmap(best_threshold, 1)(*cells)
        info = info_of(
            found.info, binary_info(y), anything_held_out("Thresholded", problem, found.tested)
        )
        return ThresholdedModel(problem.learner.fit(x, y, weight, key), thresholds, info)
