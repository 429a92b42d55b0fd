"""A convex blend of models, with shares for each target."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.info import Info
from mtpjax.core.named_array import NamedArray, target_axis
from mtpjax.core.names import Names
from mtpjax.core.values import static, value
from mtpjax.distributions.labels import FLOOR, above
from mtpjax.distributions.stepwise import IndependentLabels
from mtpjax.inputs.units import unit_of
from mtpjax.models.abilities import Abilities, common_abilities, predictable
from mtpjax.models.questions import Question, ask
from mtpjax.models.tables import HasTables
from mtpjax.models.wrapper import Wrapper
from mtpjax.numerics.moments import safe_divide

# Each target's blend borrows from the other targets as much as this many rows of its own tell it.
POOLED_ROWS = 100


def simplex_minimum(gram: Array) -> Array:
    """The non-negative shares, summing to 1, that minimise sharesᵀ gram shares."""

    def exchange(_: int, shares: Array) -> Array:
        slope = gram @ shares
        to, away = slope.argmin(), jnp.where(shares > 0, slope, -jnp.inf).argmax()
        curvature = gram[to, to] + gram[away, away] - 2 * gram[to, away]
        moved = jnp.clip(safe_divide(slope[away] - slope[to], curvature), 0, shares[away])
        return shares.at[to].add(moved).at[away].add(-moved)

    return lax.fori_loop(0, 50 * len(gram), exchange, jnp.full(len(gram), 1 / len(gram)))


def blend_shares(predictions: Array, y: Array, weight: Array) -> Array:
    """(learners, L) for each target, the convex blend of predictions with least squared error."""
    errors = jnp.where(weight > 0, predictions - y, 0)
    errors /= unit_of(jnp.abs(errors).max((0, 1)))
    grams = jnp.einsum("anl,bnl->lab", errors * weight, errors)
    grams = safe_divide(grams, jnp.trace(grams, axis1=1, axis2=2)[:, None, None])
    rows = jnp.broadcast_to(weight > 0, y.shape).sum(0)[:, None, None]
    return jax.vmap(simplex_minimum)(rows * grams + POOLED_ROWS * grams.mean(0)).T


def among(has_vote: Array, shares: Array) -> Array:
    """The shares (learners, L), less those of the learners that cannot predict a target."""
    kept = jnp.where(has_vote, shares + jnp.finfo(shares.dtype).tiny ** 0.5, 0)
    return jnp.where(has_vote.all(0) | ~has_vote.any(0), shares, safe_divide(kept, kept.sum(0)))


@value
class BlendModel(Wrapper, HasTables):
    """The sum of the `models`, each with its `shares` (models, L)."""

    models: tuple[Any, ...]
    shares: Array
    info: Info
    of_probabilities: bool = static()  # it blends classifiers' probabilities, and predicts labels
    learner_names: tuple[str, ...] = static()

    def tables(self, targets: Names) -> dict[str, NamedArray]:
        learners = [f"{k} {name}" for k, name in enumerate(self.learner_names)]
        axes = ("learner", learners), target_axis(targets, self.shares.shape[1])
        return {"shares": NamedArray(self.shares, axes)}

    def abilities(self) -> Abilities:
        able = common_abilities(self.models)
        able = able.refusing("predict_members", "out_of_bag", "new_targets")
        able = dataclasses.replace(able, classifier=self.of_probabilities)
        if able.independent and self.of_probabilities:
            return able
        advice = (
            "A blend mixes each target in other shares. Wrap it in Calibrated, or give Stacked a "
            "`final` that has a distribution, as in final=Ridge()."
        )
        return able.refusing("distribution", advice=advice)

    def predictable(self, measured: Array) -> Array:
        return jnp.stack([predictable(model, measured) for model in self.models]).any(0)

    def answer(self, question: Question) -> Any:
        name, x, given, key = question
        if name == "distribution":
            on = jnp.clip(self._blended(Question("marginals", x)), FLOOR, 1 - FLOOR)
            return IndependentLabels(jax.scipy.special.logit(on), given, key)
        if name == "marginals" or not self.of_probabilities:
            return self._blended(question)
        if self.abilities().own_decoder:  # each votes by its own rule, such as its thresholds
            return above(self._blended(question), 0.5)
        return above(self._blended(Question("marginals", x, given, key)), 0.5)

    def _blended(self, question: Question) -> Array:
        each = jnp.stack([ask(model, question) for model in self.models])
        # Measured from the first, the blend is exact where the models agree.
        return each[0] + (self.shares[:, None] * (each - each[0])).sum(0)
