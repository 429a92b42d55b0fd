"""Models whose distribution comes from held-out errors, now or when it is asked for."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.core.protocols import Key
from mtpjax.core.values import map_values, parts, static, value
from mtpjax.distributions.gaussian import Gaussian, Noise
from mtpjax.models.abilities import Abilities, abilities
from mtpjax.models.wrapper import ShowsAttributes, Wrapper
from mtpjax.numerics.moments import safe_divide


class Deferred:
    """The base class of what puts off the work for a distribution until it is asked for one.

    That work does not depend on the new rows, so the verbs hand it many of them at a time.
    """

    def defers(self) -> bool:
        return True


def defers(model: Any) -> bool:
    """Whether any part of a model is `Deferred`."""
    return any(isinstance(part, Deferred) and part.defers() for part in parts(model))


class Evidence(Deferred):
    """The base class of what a fit keeps of its data, for its noise."""

    weight: Array  # (m, 1 or L) of the cells whose errors show the noise

    def noise(self, model: Any, x: Any) -> tuple[Noise, Array]:
        """The noise, and the factor of its size (n, 1 or L) at the new rows x."""
        raise NotImplementedError


@value
class GaussianModel(Wrapper, ShowsAttributes):
    """The mean of a Gaussian process, `base`, with the `evidence` for its variance."""

    base: Any
    evidence: Evidence
    allows_for_few: bool = static(False)  # a deviation from few errors is widened

    def __repr__(self) -> str:
        return repr(self.base)

    def distribution(self, x: Any, given: Array | None, key: Key) -> Gaussian:
        noise, factor = self.evidence.noise(self.base, x)
        if self.allows_for_few:
            factor *= _student_over_normal(self.evidence.weight)
        return noise.gaussian(self.base.predict(x), factor).given(given)

    def condition(self, x: Any, given: Array, key: Key) -> Array:
        return self.distribution(x, given, key).mean()

    def marginals(self, x: Any, given: Array | None, key: Key) -> Array:
        return self.predict(x) if given is None else self.condition(x, given, key)


def _student_over_normal(weight: Array) -> Array:
    """(1 or L,) about the ratio of the two 95th percentiles, for errors with this weight."""
    errors = safe_divide(1.0, jnp.square(safe_divide(weight, weight.sum(0))).sum(0))
    return 1 + 0.926 / jnp.maximum(errors - 1.85, 0.33)


def without_evidence(model: Any) -> Any:
    """The model without what only its Gaussian distributions need, of which a stack has copies."""
    return map_values(lambda part: part.base, GaussianModel, model)


def has_noise(model: Any) -> bool:
    """Whether a model has a distribution, and one that includes all the noise."""
    able = abilities(model)
    return able.can("distribution") and able.can("noise")


def refusing_noise(able: Abilities, reason: str) -> Abilities:
    """These abilities, for a model whose points leave out some of the noise."""
    return able.refusing("noise", advice=f"{reason} Wrap it in Calibrated.")
