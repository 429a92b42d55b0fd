"""What a loss asks of any model: the targets that it sees, the outputs, and how those are read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.hooks import hook, traits
from mtpjax.core.protocols import Key
from mtpjax.core.values import value
from mtpjax.distributions.compound_laws import Rescaled
from mtpjax.distributions.parametric import Parametric
from mtpjax.learners.binary import LogitModel
from mtpjax.learners.of_kinds import KindsModel
from mtpjax.losses.by_kind import ByTarget
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Loss, is_of_residuals
from mtpjax.losses.totals import first_outputs
from mtpjax.models.abilities import Abilities, Composite, by_its_methods
from mtpjax.models.wrapper import ShowsAttributes
from mtpjax.numerics.moments import safe_divide, weighted_moments
from mtpjax.numerics.resampling import drawn_rows
from mtpjax.runtime.batching import map_batches

MODE_STARTS = 4


def seeks_modes(loss: Loss) -> bool:
    """Whether a loss can be blurred, which means that it is flat far away and has local minima."""
    return hook(loss, "blurred") is not None


def is_standardized(loss: Loss) -> bool:
    """Whether the loss sees each target with mean 0 and deviation 1."""
    return isinstance(loss, Likelihood) and loss.standardized


def moves_with_targets(loss: Loss) -> bool:
    """Whether adding a constant to a target only adds it to the best prediction."""
    return is_of_residuals(loss) or is_standardized(loss)


@value
class LikelihoodModel(Composite, ShowsAttributes):
    """A model of `outputs`, from which the `likelihood` gives the law of (y − center) / scale."""

    outputs: Any
    likelihood: Any
    center: Array
    scale: Array
    has_data: Array  # (L,)

    def _inner_attribute(self, name: str) -> Any:
        if name in ("coef", "intercept", "level") and self.likelihood.standardized:
            raise AttributeError(f"Read outputs.{name}, which is in the likelihood's own units.")
        return getattr(self.outputs, name)

    def abilities(self) -> Abilities:
        able = by_its_methods(self)
        if self.likelihood._has_distribution:
            return able
        advice = "Give its loss a method sample or more levels, or wrap it in Calibrated."
        return able.refusing("distribution", "condition", advice=advice)

    def predict(self, x: Array) -> Array:
        outputs, mean = self.outputs.predict(x), self.likelihood.mean
        means = map_batches(mean, outputs) if len(x) else jax.vmap(mean)(outputs)
        return self.center + self.scale * means

    def distribution(self, x: Array, given: Array | None, key: Key) -> Parametric:
        def law(output: Array) -> tuple[Any, Array]:
            found = self.likelihood.law(output)
            if self.likelihood.standardized:
                found = Rescaled(found, self.center, self.scale)
            return found, jnp.ones_like(self.scale)

        given = None if given is None else jnp.where(self.has_data, given, jnp.nan)
        return Parametric(*jax.vmap(law)(self.outputs.predict(x)), given)

    def condition(self, x: Array, given: Array, key: Key) -> Array:
        knows_any = ~jnp.isnan(given).all(1, keepdims=True)
        return jnp.where(knows_any, self.distribution(x, given, key).mean(), self.predict(x))


def as_the_loss_sees(loss: Loss, y: Any, weight: Array) -> tuple[Any, Callable[[Any], Any]]:
    """The targets to train on, and what turns a model of the outputs into the user's model."""
    if not isinstance(loss, Likelihood):
        return y, LogitModel if traits(loss).takes_logits else lambda model: model
    outputs, is_scaled = jnp.zeros(loss.outputs(y.shape[1])), np.full(y.shape[1], loss.standardized)
    if isinstance(loss, ByTarget):
        is_scaled = np.array([kind == "number" for kind in loss.kinds])
    else:
        jax.eval_shape(type(loss).mean, loss, outputs)  # so that it fails before training
    center, scale = jnp.zeros(y.shape[1]), jnp.ones(y.shape[1])
    if is_scaled.any():
        center, spread = weighted_moments(y, weight)
        # A constant target keeps a density, which is as narrow as its rounding.
        scale = jnp.where(spread > 0, spread, jnp.finfo(y.dtype).eps * jnp.abs(center) + 1e-15)
        center, scale = jnp.where(is_scaled, center, 0), jnp.where(is_scaled, scale, 1)
    has_data = jnp.broadcast_to((weight > 0).any(0), center.shape)
    # A hole holds a value at which the likelihood is defined, as it may not be at 0.
    largest = jnp.where(has_data, jnp.where(weight > 0, y, -jnp.inf).max(0), 1)
    seen = jnp.where(weight > 0, (y - center) / scale, jnp.where(is_scaled, 0, largest))
    if isinstance(loss, ByTarget):
        return seen, lambda model: KindsModel(model, center, scale, loss.kinds)
    return seen, lambda model: LikelihoodModel(model, loss, center, scale, has_data)


class Outputs(NamedTuple):
    """A model puts out `level + spread * z`, where z is of order 1 and starts at an offset."""

    level: Array  # (m,)
    spread: Array  # (m,)
    offsets: Array  # (starts, m), of which the first is zero

    @classmethod
    def of(cls, loss: Loss, y: Array, weight: Array, seed: Array) -> "Outputs":
        """The first start predicts the mean. For modes, each other one predicts some row."""
        if isinstance(loss, Likelihood):
            starts = first_outputs(loss, y, weight, seed)
            return cls(starts[0], jnp.ones_like(starts[0]), starts - starts[0])
        level, spread = weighted_moments(y, weight)
        if traits(loss).takes_logits:
            level, spread = jax.scipy.special.logit(level.clip(1e-6, 1 - 1e-6)), 1 + 0 * level
        rows = drawn_rows(seed, weight, (MODE_STARTS if seeks_modes(loss) else 1,))
        offsets = safe_divide(jnp.where(weight[rows] > 0, y[rows] - level, 0), spread)
        return cls(level, spread, offsets.at[0].set(0))
