"""`fit`, and the model that it returns."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.info import Info, info_of, raise_if_failed
from mtpjax.core.inputs import Layout, Problem, prepare
from mtpjax.core.protocols import Key, Learner, has_trait
from mtpjax.core.values import describe, ranges_hold, static, value

_BAD_INPUT = (
    "The inputs were invalid: x must be finite, y finite or NaN, weights non-negative and not all "
    "zero, and hyper-parameters within their ranges."
)


def precise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Ask for full-precision products, which accelerators otherwise round to 10 bits or fewer."""

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


@value
class Model:
    """A learner's own model, `fitted`, with what the verbs need to know about its data.

    The attributes of `fitted`, such as `coef`, can be read from this model directly.
    """

    fitted: Any
    info: Info
    measured: Array  # (L,) whether there is anything to predict each target from
    fills_missing: bool = static()
    layout: Layout = static()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "fitted" not in self.__dict__:
            raise AttributeError(name)
        found = getattr(self.fitted, name)
        if callable(found) and hasattr(found, "__self__"):  # it would bypass the verbs' checks
            raise AttributeError(
                "Models have no methods: use a verb, as in mtpjax.predict(model, x)."
            )
        if name == "intercept" and self.layout.origin is not None:
            return found - jnp.array(self.layout.origin) @ self.fitted.coef
        return found

    def __repr__(self) -> str:
        return describe(self.fitted)


@precise
def fit_problem(problem: Problem) -> Model:
    """Fit a prepared problem: holes become weights, and traced values are checked."""
    learner, x, y, weight, key = problem
    fills_missing = has_trait(learner, "fills_missing")
    valid = ranges_hold(learner) & jnp.all((weight >= 0) & (weight < jnp.inf))
    valid &= ~jnp.isinf(x).any() if fills_missing else jnp.isfinite(x).all()
    counted = (weight > 0) & ~jnp.isnan(y)
    valid &= counted.any() & ~(jnp.isinf(y) & counted).any()
    # A weight with one column is zero wherever its row has a hole.
    weight = jnp.where(counted[:, : weight.shape[1]], weight, 0)
    fitted = learner.fit(x, jnp.where(counted, y, 0), weight, key)
    info = info_of(fitted, Info({_BAD_INPUT: valid}))
    measured = getattr(fitted, "measured", counted.any(0))
    return Model(fitted, info, measured, fills_missing, Layout(x.shape[1], False))


_fit = jax.jit(fit_problem)


def fit(learner: Learner, x: Any, y: Any, *, weight: Any = None, key: Key = None) -> Model:
    """Fit a learner to features x (n, p) and targets y (n, L) or (n,).

    NaN in `y` is an unmeasured cell. `weight` is (n,) or (n, L). A random learner needs a `key`.
    A failed fit raises `FitError`; under a transformation it gives a model that predicts NaN.
    """
    problem, layout = prepare(learner, x, y, weight, key)
    model = _fit(problem)
    raise_if_failed(model.info)
    return dataclasses.replace(model, layout=layout)
