"""Fitting transformed targets, such as the logarithms of skewed ones."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax.core.hooks import INHERITED
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key, Learner, check_learner
from mtpjax.core.sparse import ReadsSparse
from mtpjax.core.values import static, value
from mtpjax.distributions.parametric import Parametric
from mtpjax.distributions.points import Points
from mtpjax.held_out.nesting import InnerFolds
from mtpjax.held_out.predictions import held_out
from mtpjax.held_out.residuals import ResidualModel, form_of_noise, noise_of
from mtpjax.held_out.schemes import inner_scheme
from mtpjax.models.abilities import Abilities
from mtpjax.models.noise import without_evidence
from mtpjax.models.wrapper import Wrapper
from mtpjax.verbs.problem import Problem

Function = Callable[[Array], Array]
NAMED: dict[str, tuple[Function, Function]] = {
    "log": (jnp.log, jnp.exp),
    "log1p": (jnp.log1p, jnp.expm1),
}
MOST_RESIDUALS = 4096  # the mean of a skewed target rests on its largest residuals
_UNDEFINED = (
    "Transformed: the transform is not defined for every measured target, or its second function "
    "does not undo its first. 'log' needs targets above 0; for counts with zeros, use 'log1p'. "
    "Standardized(targets=True) belongs inside Transformed, not around it."
)


def _functions(transform: Any) -> tuple[Function, Function]:
    return NAMED[transform] if isinstance(transform, str) else transform


@value
class TransformedModel(Wrapper):
    """A model of transformed targets, which predicts the mean in the user's units."""

    base: Any
    info: Info
    least: Array  # 0 if no training target was negative, and else −∞
    transform: Any = static()

    def y_in(self, y: Array) -> Array:
        found = _functions(self.transform)[0](y)
        return jnp.where(jnp.isinf(found), jnp.nan, found)

    def y_out(self, y: Array) -> Array:
        return _functions(self.transform)[1](y)

    def abilities(self) -> Abilities:
        return dataclasses.replace(super().abilities(), own_decoder=False)

    def distribution(self, x: Array, given: Array | None, key: Key) -> Points:
        """A residual can carry the log1p of a count below 0, where no count lies."""
        cloud = super().distribution(x, given, key).as_points()
        points = jnp.maximum(cloud.points, self.least)
        if given is not None:
            points = jnp.where(jnp.isnan(given)[:, None], points, cloud.points)
        return dataclasses.replace(cloud, points=points)

    def marginals(self, x: Array, given: Array | None, key: Key) -> Array:
        return self.distribution(x, given, key).mean()

    condition = marginals

    def predict(self, x: Array) -> Array:
        return self.marginals(x, None, None)


@value
class Transformed(InnerFolds, ReadsSparse):
    """Fit `base` to transformed targets, and answer in the user's units.

    Undoing a logarithm on a prediction gives about the median. This predicts the mean, by undoing
    it on a whole distribution: that of a forest, a chain or a likelihood, or else the held-out
    residuals (Duan's smearing, JASA 1983). For the median, use the distribution's `quantile(0.5)`.

    Args:
        base: The learner.
        transform: "log", "log1p", or a pair of increasing functions: the transform and its inverse.
        folds: As in `Tuned`, for those residuals.
        setting: Leave it out. Whole rows are held out, whatever the learners inside hold out.

    Example:
        >>> model = mtp.fit(mtp.Transformed(mtp.Ridge(), "log"), x, np.exp(y))
        >>> bool(mtp.interval(model, x)[0].min() > 0)
        True
    """

    base: Learner
    transform: Any = static()
    folds: Any = None
    setting: str | None = static(None)
    shift_invariant = fills_missing = INHERITED

    def __post_init__(self) -> None:
        check_learner(self.base, "Transformed")
        self.check_folds()
        given = self.transform
        is_pair = isinstance(given, tuple) and len(given) == 2 and all(map(callable, given))
        if not (is_pair or (isinstance(given, str) and given in NAMED)):
            raise ValueError(
                "Transformed: transform must be 'log', 'log1p' or a pair of functions, such as "
                f"(jnp.arcsinh, jnp.sinh); got {given!r}."
            )

    def fit(self, x: Any, y: Array, weight: Array, key: Key) -> TransformedModel:
        forward, inverse = _functions(self.transform)
        measured = jnp.broadcast_to(weight > 0, y.shape)
        # A hole holds 0, where the transform or its gradient may not be finite.
        y = jnp.where(measured, y, y.max(where=measured, initial=-jnp.inf))
        z = forward(y)
        is_undone = jnp.abs(inverse(z) - y) <= 1e-3 * jnp.abs(y).max(0)
        is_defined = ((jnp.isfinite(z) & is_undone) | ~measured).all()
        problem = Problem(
            self.nested(self.base), x, jnp.where(measured & is_defined, z, 0), weight, key
        )
        model, info = problem.learner.fit(*problem[1:]), Info({_UNDEFINED: is_defined})
        if not isinstance(form_of_noise(model, x), Points | Parametric):
            found = held_out(problem, inner_scheme(problem, self.folds, "row"))
            noise, _ = noise_of(
                problem.y - found.or_mean(*problem[2:4]), weight * found.tested, MOST_RESIDUALS
            )
            model, info = (
                ResidualModel(without_evidence(model), noise, False),
                info_of(info, found.info),
            )
        least = jnp.where((y >= 0).all(), 0.0, -jnp.inf)
        return TransformedModel(model, info, least, self.transform)
