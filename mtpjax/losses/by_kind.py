"""Likelihoods for classes, and for targets of several kinds in one y."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.kinds import (
    FOR_CLASSES,
    NOT_OF_KIND,
    Kinds,
    OfStatedKinds,
    class_counts,
    is_class,
    is_outside,
)
from mtpjax.core.names import as_tuples
from mtpjax.core.protocols import Unsupported
from mtpjax.core.values import static, value
from mtpjax.distributions.families import of_each, width_of
from mtpjax.distributions.labels import FLOOR
from mtpjax.losses.likelihoods import LEAST_DEVIATION, Likelihood
from mtpjax.numerics.moments import weighted_mean

LEAST_DISPERSION = 1e-3  # of a count, as 1 / r. Below it, float32 cannot tell it from Poisson's


def output_places(kinds: Kinds) -> tuple[np.ndarray, np.ndarray]:
    """(m,) each output's target, and its place among that target's parameters.

    A class has an output for each log-odds, but a yes or no only that of yes. Others have two.
    """
    each = [[1] if size == 2 else range(size or 2) for size in class_counts(kinds)]
    return np.repeat(range(len(each)), list(map(len, each))), np.concatenate(each)


def parameters_of(kinds: Kinds, output: Array) -> Array:
    """(..., L, width) each family's parameters, from the outputs (..., m)."""
    sizes, width, (target, place) = class_counts(kinds), width_of(kinds), output_places(kinds)
    source = np.full((len(kinds), width), len(target))
    source[target, place] = range(len(target))
    raw = jnp.concatenate([output, jnp.zeros_like(output[..., :1])], -1)[..., source]
    of_class = jax.nn.log_softmax(raw, -1, np.arange(width) < np.maximum(sizes, 2)[:, None])
    if sizes.all():
        return of_class
    is_count = np.array([kind == "count" for kind in kinds])[:, None]
    spread = jnp.exp(raw.clip(-20, 15))
    second = jnp.where(
        is_count, -jnp.log(LEAST_DISPERSION + spread), jnp.log(LEAST_DEVIATION + spread)
    )
    first = jnp.where(is_count, raw.clip(-30, 30), raw)
    return jnp.where(sizes[:, None] > 0, of_class, jnp.where(np.arange(width) == 0, first, second))


@value
class ByTarget(Likelihood, OfStatedKinds):
    """A likelihood for each target, by its kind. The targets are independent; a `Chain` links them.

    A class is categorical, a yes or no Bernoulli, a count negative binomial, and a number
    Gaussian. `predict` gives the likeliest class, or the mean.

    Args:
        kinds: An entry for each target, as in `Targets`. By default, or where an entry is None,
            they come from y: categories and text are classes, 0 and 1 are a yes or no, other whole
            numbers from 0 with a median below 100 are counts, and the rest are numbers.

    Example:
        >>> mixed = mtp.Targets(np.c_[y[:, 0], np.digitize(y[:, 1], [-1, 1])], ["number", 3])
        >>> model = mtp.fit(mtp.Linear(mtp.losses.ByTarget()), x, mixed)
        >>> mtp.predict(model, x).shape, mtp.marginals(model, x).shape
        ((60, 2), (60, 4))
    """

    kinds: Any = static(None)
    standardized = False  # but for the numbers

    def __post_init__(self) -> None:
        object.__setattr__(self, "kinds", as_tuples(self.kinds))

    def stated(self) -> Any:
        return self.kinds

    def for_kinds(self, kinds: Kinds) -> "ByTarget":
        return dataclasses.replace(self, kinds=kinds)

    def outputs(self, targets: int) -> int:
        if not isinstance(self.kinds, tuple) or len(self.kinds) != targets:
            raise Unsupported(
                f"{self!r} was not told the kinds of its {targets} targets. State them."
            )
        return len(output_places(self.kinds)[0])

    def __call__(self, y: Array, output: Array, measured: Array) -> Array:
        return -of_each(self.kinds, "log_prob", parameters_of(self.kinds, output), y)

    def starts(self, y: Array, weight: Array, seed: Array) -> Array:
        """The classes' frequencies and the counts' means. The numbers are standardised."""
        (target, place), sizes = output_places(self.kinds), class_counts(self.kinds)
        weight = weight if weight.shape[1] == 1 else weight[:, target]
        mean = weighted_mean(
            jnp.where(sizes[target] > 0, y[:, target] == place, y[:, target]), weight
        )
        log_mean, is_count = (
            jnp.log(mean.clip(FLOOR)),
            np.array(self.kinds, object)[target] == "count",
        )
        of_class = log_mean - (sizes[target] == 2) * jnp.log((1 - mean).clip(FLOOR))
        of_others = is_count * jnp.where(place == 0, log_mean, -1)
        return jnp.where(sizes[target] > 0, of_class, of_others)[None]

    def _is_spread(self, targets: int) -> np.ndarray:
        target, place = output_places(self.kinds)
        return (class_counts(self.kinds)[target] == 0) & (place == 1)

    def _needs(self, y: Array) -> dict[str, Array]:
        return {NOT_OF_KIND: ~is_outside(self.kinds, y)}


@value
class Categorical(ByTarget):
    """The log loss of targets that are all classes, with an output for each class.

    It declares that y holds classes, so it also takes a plain array of integers.

    Args:
        kinds: The number of classes, for all targets or for each. By default they come from y.

    Example:
        >>> loss, grade = mtp.losses.Categorical(), np.digitize(y[:, 0], [-1, 1])
        >>> mtp.marginals(mtp.fit(mtp.Linear(loss, mtp.penalties.L2(1.0)), x, grade), x).shape
        (60, 3)
    """

    convex = True

    def stated(self) -> Any:
        return self.kinds or "class"

    def for_kinds(self, kinds: Kinds) -> ByTarget:
        if not all(map(is_class, kinds)):
            raise Unsupported(f"Some targets are numbers or counts, not classes. {FOR_CLASSES}")
        return super().for_kinds(kinds)
