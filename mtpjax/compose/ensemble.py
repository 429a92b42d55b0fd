"""Ensembles: one learner fitted with many keys, and a decoder that merges the members."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.compose.mixture import Mixture
from mtpjax.core.batching import map_batches
from mtpjax.core.devices import spread
from mtpjax.core.hashing import mix, seed_of
from mtpjax.core.labels import labels_of
from mtpjax.core.points import Points
from mtpjax.core.protocols import Decoder, Key, Learner, check_learner, is_random, method, split_key
from mtpjax.core.values import count, static, value
from mtpjax.numerics.resampling import bootstrap_counts


@value
class EnsembleModel:
    """The members' models, stacked."""

    members: Any
    decoder: Decoder | None
    stacks = ("members",)

    def predict_members(self, x: Array) -> Array:
        return map_batches(lambda member: member.predict(x), self.members).swapaxes(0, 1)

    def distribution(self, x: Array, given: Any, key: Key) -> Points | Mixture:
        labels = map_batches(lambda member: labels_of(member, x), self.members)
        if labels is not None:
            return Mixture(labels, given, key)
        if given is None:
            return Points.of(self.predict_members(x))
        each = map_batches(lambda member: method(member, "condition")(x, given, key), self.members)
        return Points.of(each.swapaxes(0, 1))

    def condition(self, x: Array, given: Any, key: Key) -> Array:
        found = self.distribution(x, given, key)
        if self.decoder is not None:
            return self.decoder(found)
        return found.decide() if isinstance(found, Mixture) else found.mean()

    def predict(self, x: Array) -> Array:
        return self.condition(x, None, None)


@value
class Ensemble:
    """Fit `base` `size` times, each with its own key and, if asked, its own bootstrap sample.

    Without a `decoder`, it predicts the members' mean. Models of labels form a mixture instead,
    which is decoded as a member would be.
    """

    base: Learner
    size: int = count(10)
    decoder: Decoder | None = None
    bootstrap: bool = static(False)
    random = True
    sums_over_rows = False

    def __post_init__(self) -> None:
        check_learner(self.base, "Ensemble")
        if self.size > 1 and not (self.bootstrap or is_random(self.base)):
            raise ValueError(
                "Ensemble: the members would be identical. Use Chain(base, order='random') or "
                "bootstrap=True. Your own learner that draws from its key says `random = True`."
            )

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> EnsembleModel:
        members = spread(_fit_member, (self, x, y, weight), split_key(key, self.size))
        return EnsembleModel(members, self.decoder)


def _fit_member(problem: tuple[Ensemble, Array, Array, Array], key: Key) -> Any:
    ensemble, x, y, weight = problem
    if ensemble.bootstrap:
        weight = weight * bootstrap_counts(mix(seed_of(key), jnp.array([-1])), weight).T
    return ensemble.base.fit(x, y, weight, key)
