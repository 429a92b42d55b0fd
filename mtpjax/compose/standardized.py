"""Scaling features and targets inside the fit, so that no fold leaks into another."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.core.protocols import Key, Learner, check_learner, method
from mtpjax.core.values import static, value
from mtpjax.numerics.moments import row_weight, weighted_moments


@value
class Scaler:
    """(values − center) / scale. A constant column has scale 1."""

    center: Array
    scale: Array

    @classmethod
    def of(cls, values: Array, weight: Array) -> "Scaler":
        center, spread = weighted_moments(values, weight, gaps=True)
        return cls(center, jnp.where(spread > 0, spread, 1))

    def __call__(self, values: Array, missing: float = 0) -> Array:
        known = ~jnp.isnan(values)
        scaled = (jnp.where(known, values, self.center) - self.center) / self.scale
        return jnp.where(known, scaled, missing)


@value
class StandardizedModel:
    """A model of scaled data that is asked, and answers, in the user's units."""

    base: Any
    x_scaler: Scaler
    y_scaler: Scaler | None

    def _restored(self, y: Array) -> Array:
        return y if self.y_scaler is None else y * self.y_scaler.scale + self.y_scaler.center

    def _given(self, given: Any) -> Any:
        return given if given is None or self.y_scaler is None else self.y_scaler(given, jnp.nan)

    def predict(self, x: Array) -> Array:
        return self._restored(self.base.predict(self.x_scaler(x)))

    def predict_members(self, x: Array) -> Array:
        return self._restored(method(self.base, "predict_members")(self.x_scaler(x)))

    def out_of_bag(self, x: Array) -> Array:
        return self._restored(method(self.base, "out_of_bag")(self.x_scaler(x)))

    def condition(self, x: Array, given: Array, key: Key) -> Array:
        condition = method(self.base, "condition")
        return self._restored(condition(self.x_scaler(x), self._given(given), key))

    def _rescaled(self, found: Any) -> Any:
        scaler = self.y_scaler
        return found if scaler is None else found.rescaled(scaler.scale, scaler.center)

    def distribution(self, x: Array, given: Any, key: Key) -> Any:
        distribution = method(self.base, "distribution")
        return self._rescaled(distribution(self.x_scaler(x), self._given(given), key))

    def outcomes(self, x: Array) -> Any:
        return self._rescaled(method(self.base, "outcomes")(self.x_scaler(x)))


@value
class Standardized:
    """Give `base` features, and with `targets` also targets, of mean 0 and deviation 1.

    A missing feature is filled with its training mean. Predictions are in the user's units.
    """

    base: Learner
    targets: bool = static(False)
    fills_missing = True
    shift_invariant = True

    def __post_init__(self) -> None:
        check_learner(self.base, "Standardized", alters_x=True)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> StandardizedModel:
        x_scaler = Scaler.of(x, row_weight(weight))
        y_scaler = Scaler.of(y, weight) if self.targets else None
        if y_scaler is not None:
            y = jnp.where(weight > 0, y_scaler(y), 0)
        return StandardizedModel(self.base.fit(x_scaler(x), y, weight, key), x_scaler, y_scaler)
