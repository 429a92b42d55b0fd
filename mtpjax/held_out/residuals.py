"""A model with its held-out residuals as its noise."""

import dataclasses
from typing import Any

import jax
from jax import Array

from mtpjax.core.cells import row_features
from mtpjax.core.protocols import Key
from mtpjax.core.values import static, value
from mtpjax.distributions.gaussian import Gaussian, Noise
from mtpjax.distributions.points import Points
from mtpjax.models.abilities import Abilities
from mtpjax.models.noise import has_noise
from mtpjax.models.wrapper import ShowsAttributes, Wrapper
from mtpjax.numerics.resampling import sample_of_rows


@value
class ResidualModel(Wrapper, ShowsAttributes):
    """The predictions of `base` plus each of some held-out residual vectors."""

    base: Any
    noise: Noise
    is_scaled: bool = static()  # the residuals are in units of the base's Gaussian deviation

    def abilities(self) -> Abilities:
        advice = "Its residuals are those of the training targets. Fit its base alone."
        able = super().abilities().refusing("new_targets", advice=advice).with_points()
        return dataclasses.replace(able, classifier=False)

    def _gaussian(self, x: Array, given: Array | None) -> Gaussian:
        if not self.is_scaled:
            return self.noise.gaussian(self.base.predict(x)).given(given)
        own = self.base.distribution(x, None, None)
        found = self.noise.gaussian(own.center, own.scale)
        return dataclasses.replace(found, unit=own.unit).given(given)

    def distribution(self, x: Array, given: Array | None, key: Key) -> Points:
        return self._gaussian(x, given).with_draws(self.noise.z, self.noise.shares)

    def condition(self, x: Array, given: Array, key: Key) -> Array:
        return self._gaussian(x, given).mean()

    def marginals(self, x: Array, given: Array | None, key: Key) -> Array:
        return self.base.predict(x) if given is None else self.condition(x, given, key)


def noise_of(errors: Array, weight: Array, most: int) -> tuple[Noise, Array]:
    """The noise that at `most` so many rows of held-out errors show, and which rows those are."""
    rows, stands_for = sample_of_rows(weight, most)
    return Noise.of(errors[rows], weight[rows] * stands_for[:, None]), rows


def form_of_noise(model: Any, x: Any) -> Any:
    """The shapes of the model's own predictive distribution, or None if it has none."""
    if not has_noise(model):
        return None
    return jax.eval_shape(lambda x: model.distribution(x, None, None), row_features(x)[:1])
