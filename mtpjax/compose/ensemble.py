"""Ensembles: one learner fitted with many keys, and a decoder that merges the members."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.cells import Cells, of_rows, of_targets, row_maxima, target_totals
from mtpjax.core.hooks import INHERITED, fit_either, traits
from mtpjax.core.keys import split_key
from mtpjax.core.kinds import Kinds, PassesKinds, check_decoder
from mtpjax.core.protocols import (
    Decoder,
    Key,
    Learner,
    Predictor,
    ShiftEquivariant,
    check_learner,
    is_equivariant,
)
from mtpjax.core.sparse import ReadsSparse
from mtpjax.core.values import count, parts, static, value
from mtpjax.decode.cluster import LargestCluster
from mtpjax.decode.labels import LabelDecoder
from mtpjax.decode.mean import Mean
from mtpjax.decode.mode import Mode
from mtpjax.distributions.labels import above
from mtpjax.distributions.mixture import Mixture
from mtpjax.distributions.parametric import Parametric
from mtpjax.distributions.points import Points
from mtpjax.learners.outputs import LikelihoodModel
from mtpjax.models.abilities import Abilities, Composite, abilities, predictable
from mtpjax.models.noise import has_noise, refusing_noise
from mtpjax.models.questions import Question, ask, mean_of, prediction_of
from mtpjax.numerics.hashing import mix, seed_of
from mtpjax.numerics.resampling import bootstrap_counts
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.devices import map_across


@value
class EnsembleModel(Composite):
    """The members' models, stacked."""

    members: Any
    decoder: Decoder | None
    stacks = ("members",)

    def abilities(self) -> Abilities:
        able = abilities(self.members).allowing("predict_members").refusing("out_of_bag")
        if not (able.classifier or able.can("distribution")):
            reason = "Its members have no distributions, and their predictions vary too little."
            able = refusing_noise(able.allowing("distribution"), reason)
        return dataclasses.replace(
            able,
            classifier=able.classifier or isinstance(self.decoder, LabelDecoder),
            independent=False,  # the member is a cause that the labels share
            own_decoder=able.own_decoder or self.decoder is not None,
        )

    def predictable(self, measured: Array) -> Array:
        return jax.vmap(predictable, (0, None))(self.members, measured).all(0)

    def _each(self, answer: Callable[..., Any], *question: Any) -> Any:
        return map_batches(lambda member: answer(member, *question), self.members)

    def predict_members(self, x: Array) -> Array:
        return self._each(prediction_of, x).swapaxes(0, 1)

    def distribution(self, x: Array, given: Array | None, key: Key) -> Any:
        able = abilities(self.members)
        if able.label_sets:
            return Mixture(self._each(ask, Question("distribution", x)), given, key)
        if given is not None:
            able.require("condition", "This Ensemble")
        if not (able.classifier or has_noise(self.members)):
            return self._predictions(x, given, key)
        able.require("distribution", "This Ensemble")
        has_likelihood = any(isinstance(part, LikelihoodModel) for part in parts(self.members))
        if has_likelihood and isinstance(jax.eval_shape(self._each_distribution, x), Parametric):
            return Parametric.pooled(self._each_distribution(x)).given(given)
        clouds = self._each(lambda member: member.distribution(x, given, key).as_points())
        points, weights = (
            lax.collapse(a.swapaxes(0, 1), 1, 3) for a in (clouds.points, clouds.weights)
        )
        return Points.of(points, weights)

    def _each_distribution(self, x: Array) -> Any:
        return self._each(ask, Question("distribution", x))

    def _predictions(self, x: Array, given: Array | None, key: Key) -> Points:
        return Points.of(self._each(prediction_of, x, given, key).swapaxes(0, 1))

    def marginals(self, x: Array, given: Array | None, key: Key) -> Array:
        if abilities(self.members).label_sets:
            return self.distribution(x, given, key).mean()
        return self._each(mean_of, x, given, key).mean(0)

    def condition(self, x: Array, given: Array | None, key: Key) -> Array:
        able = abilities(self.members)
        if not able.classifier:
            return (self.decoder or Mean())(self._predictions(x, given, key))
        if self.decoder is not None:
            return self.decoder(self.distribution(x, given, key))
        if able.own_decoder or not able.label_sets:
            # Each member votes by its own rule, such as its thresholds. A tie turns a label on.
            return 1 - above(1 - self._each(prediction_of, x, given, key).mean(0), 0.5)
        return self.distribution(x, given, key).decide()

    def predict(self, x: Array) -> Array:
        return self.condition(x, None, None)


@value
class Ensemble(ShiftEquivariant, ReadsSparse, PassesKinds):
    """Fit `base` several times, each with its own key and, if asked, its own bootstrap sample.

    Without a `decoder`, it predicts the members' mean. Classifiers form a mixture instead, which
    is decoded as a member would be. If they have thresholds of their own, they vote. Its
    `distribution` is the mixture of the members' distributions.

    Args:
        base: The learner of each member. It must be random, unless `bootstrap` is set.
        size: The number of members.
        decoder: A rule from `mtpjax.decode` that merges the members' predictions.
        bootstrap: Whether each member draws its rows with replacement. A member that drew no
            cell of some target also gets the rows that measure it, so none predicts blindly.

    Example:
        >>> learner = mtp.Ensemble(mtp.Chain(mtp.Ridge(), "random"), size=4)
        >>> mtp.predict_members(mtp.fit(learner, x, y, key=key), x).shape
        (4, 60, 3)
    """

    base: Learner
    size: int = count(10)
    decoder: Decoder | None = None
    bootstrap: bool = static(False)
    random = True
    shift_invariant = fills_missing = INHERITED

    def __post_init__(self) -> None:
        check_learner(self.base, "Ensemble")
        if self.size > 1 and not (self.bootstrap or traits(self.base).random):
            raise ValueError(
                "Ensemble: the members would be identical. Use Chain(base, order='random') or "
                "bootstrap=True. Your own learner that draws from its key says `random = True`."
            )

    def is_equivariant(self) -> bool:
        moves_along = isinstance(self.decoder, Mean | Mode | LargestCluster | None)
        return moves_along and is_equivariant(self.base)

    def for_kinds(self, kinds: Kinds) -> "Ensemble":
        check_decoder(self.decoder, kinds)
        return super().for_kinds(kinds)

    def fit(self, x: Any, y: Array | Cells, weight: Array, key: Key) -> EnsembleModel:
        members = map_across(_fit_member, (self, x, y, weight), split_key(key, self.size))
        return EnsembleModel(members, self.decoder)

    fit_cells = fit


def _fit_member(problem: tuple[Ensemble, Any, Any, Array], key: Key) -> Predictor:
    ensemble, x, y, weight = problem
    if ensemble.bootstrap:
        weight = weight * of_rows(y, _drawn_counts(len(x), y, weight, key))
    return fit_either(ensemble.base, x, y, weight, key)


def _drawn_counts(rows: int, y: Array | Cells, weight: Array, key: Key) -> Array:
    """(n,) how often a member holds each row."""
    seed = mix(seed_of(key), jnp.array([-1]))
    counts = bootstrap_counts(seed, row_maxima(y, weight, rows))[0]
    if weight.shape[1:] == (1,):  # every row measures every target
        return counts
    is_missed = target_totals(y, weight * of_rows(y, counts)) == 0
    measures_a_missed_target = row_maxima(y, weight * of_targets(y, is_missed), rows)[:, 0] > 0
    return jnp.where(measures_a_missed_target, 1, counts)
