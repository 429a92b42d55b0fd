"""`fit`, and the model that it returns."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.cells import Cells, Sides, in_range, row_features
from mtpjax.core.devices import by_rows, compiled
from mtpjax.core.info import Info, info_of, raise_if_failed
from mtpjax.core.inputs import Layout, Problem, prepare
from mtpjax.core.protocols import Key, Learner, has_trait
from mtpjax.core.values import describe, is_traced, ranges_hold, static, value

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


def cleaned(problem: Problem, is_clean: bool = False) -> tuple[Problem, Info]:
    """The problem as a learner may see it: holes become weights, and traced values are checked.

    `is_clean` says that the host has done both for the data.
    """
    learner, x, y, weight, _ = problem
    if has_trait(learner, "sums_over_rows") and not isinstance(y, Cells):
        x, y, weight = by_rows((x, y, weight))
    valid = jnp.asarray(ranges_hold(learner))
    if not is_clean:
        y, weight, sound = _checked_data(x, y, weight, has_trait(learner, "fills_missing"))
        valid &= sound
    return problem._replace(x=x, y=y, weight=weight), Info({_BAD_INPUT: valid})


def _checked_data(x: Any, y: Any, weight: Array, fills_missing: bool) -> tuple[Any, Array, Array]:
    values = y.values if isinstance(y, Cells) else y
    valid = jnp.all((weight >= 0) & (weight < jnp.inf))
    for side in jax.tree.leaves(x):
        valid &= ~jnp.isinf(side).any() if fills_missing else jnp.isfinite(side).all()
    counted = (weight > 0) & ~jnp.isnan(values)
    valid &= counted.any() & ~(jnp.isinf(values) & counted).any()
    # A weight with one column is zero wherever its row has a hole.
    weight = jnp.where(counted[..., : weight.shape[-1]], weight, 0)
    values = jnp.where(counted, values, 0)
    if isinstance(y, Cells):
        valid &= in_range(y.rows, y.targets, (len(x), y.target_count)).all()
        values = dataclasses.replace(y, values=values)
    return values, weight, valid


def measured_targets(problem: Problem) -> Array:
    """(L,) whether there is anything to predict each target of a cleaned problem from."""
    _, x, y, weight, _ = problem
    if isinstance(x, Sides):
        return jnp.ones(len(x.t), bool)
    if isinstance(y, Cells):
        return jnp.zeros(y.target_count).at[y.targets].add(weight) > 0
    return jnp.broadcast_to((weight > 0).any(0), y.shape[1:])


@precise
def fit_problem(problem: Problem, is_clean: bool = False) -> Model:
    """Fit a prepared problem."""
    problem, valid = cleaned(problem, is_clean)
    learner, x, y, weight, key = problem
    fitted = (learner.fit_cells if isinstance(y, Cells) else learner.fit)(x, y, weight, key)
    measured = getattr(fitted, "measured", measured_targets(problem))
    t_layout = Layout(x.t.shape[1], False) if isinstance(x, Sides) else None
    layout = Layout(row_features(x).shape[1], False, t=t_layout)
    fills_missing = has_trait(learner, "fills_missing")
    return Model(fitted, info_of(fitted, valid), measured, fills_missing, layout)


_fit = compiled(fit_problem, static=(1,))


def fit(
    learner: Learner, x: Any, y: Any, *, t: Any = None, weight: Any = None, key: Key = None
) -> Model:
    """Fit a learner to features x (n, p) and targets y (n, L), (n,) or `Cells`.

    NaN in `y` is an unmeasured cell. `weight` is (n,) or (n, L), or one for each of the `Cells`.
    A pairwise learner needs `t` (L, q), the targets' features. A random learner needs a `key`.
    A failed fit raises `FitError`; under a transformation it gives a model that predicts NaN.
    """
    problem, layout = prepare(learner, x, y, weight, key, t, keep_cells=True)
    is_clean = isinstance(problem.y, np.ndarray) and not is_traced((problem.x, problem.weight))
    if is_clean and not problem.weight.all():
        problem = problem._replace(y=np.where(problem.weight > 0, problem.y, 0))
    model = _fit(problem, is_clean)
    raise_if_failed(model.info)
    return dataclasses.replace(model, layout=layout)
