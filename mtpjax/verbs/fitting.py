"""`fit`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.cells import (
    Cells,
    Sides,
    cell_values,
    in_range,
    row_features,
    target_totals,
    with_values,
)
from mtpjax.core.hooks import fit_either, traits
from mtpjax.core.info import Info, info_of, raise_if_failed
from mtpjax.core.protocols import Key, Learner, outline
from mtpjax.core.sparse import is_sparse
from mtpjax.core.values import is_traced, ranges_hold
from mtpjax.models.abilities import abilities, predictable
from mtpjax.runtime.devices import by_rows
from mtpjax.runtime.precision import float_dtype
from mtpjax.runtime.programs import compiled
from mtpjax.verbs.layout import Layout
from mtpjax.verbs.model import Model, in_user_terms
from mtpjax.verbs.problem import Problem, prepare
from mtpjax.verbs.sizes import advice_on_memory

_BAD_INPUT = (
    "The inputs were invalid: x must be finite, y finite or NaN, weights non-negative and not all "
    "zero, and hyper-parameters within their ranges."
)


def cleaned(problem: Problem, is_clean: bool = False) -> tuple[Problem, Info]:
    """The problem as a learner may see it: holes become weights, and traced values are checked.

    `is_clean` says that the host has done both for the data.
    """
    learner, x, y, weight, _ = problem
    if traits(learner).sums_over_rows and not isinstance(y, Cells) and not is_sparse(x):
        x, y, weight = by_rows((x, y, weight))
    valid = jnp.asarray(ranges_hold(learner))
    if not is_clean:
        y, weight, sound = _checked_data(x, y, weight, traits(learner).fills_missing)
        valid &= sound
    return problem._replace(x=x, y=y, weight=weight), Info({_BAD_INPUT: valid})


def _checked_data(x: Any, y: Any, weight: Array, fills_missing: bool) -> tuple[Any, Array, Array]:
    values = cell_values(y)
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
    return with_values(y, values), weight, valid


def measured_targets(x: Any, y: Array | Cells, weight: Array) -> Array:
    """(L,) whether there is anything to predict each target from."""
    if isinstance(x, Sides):  # a target's features are enough
        return jnp.ones(len(x.t), bool)
    return target_totals(y, weight > 0) > 0


def fit_problem(problem: Problem, is_clean: bool = False) -> Model:
    """Fit a prepared problem. `is_clean` is as in `cleaned`."""
    problem, valid = cleaned(problem, is_clean)
    learner, x, y, weight, key = problem
    fitted = fit_either(learner, x, y, weight, key)
    measured = predictable(fitted, measured_targets(x, y, weight))
    t_layout = Layout(x.t.shape[1], False) if isinstance(x, Sides) else None
    layout = Layout(
        row_features(x).shape[1],
        False,
        t=t_layout,
        sparse=is_sparse(x),
        kinds=abilities(fitted).kinds,
    )
    fills_missing = traits(learner).fills_missing
    info, is_float64 = info_of(fitted, valid), float_dtype() == np.float64
    return Model(fitted, info, measured, fills_missing, layout, outline(learner), is_float64)


_fit = compiled(fit_problem, static=(1,))


def fit(
    learner: Learner, x: Any, y: Any, *, t: Any = None, weight: Any = None, key: Key = None
) -> Model:
    """Fit a learner to features and targets.

    Args:
        learner: Such as `Ridge()` or `Standardized(Chain(SVR()))`.
        x: (n, p) features, as an array, a sparse matrix or a data frame. Rows go by position.
        y: (n, L) or (n,) targets, with NaN where a cell was not measured; or `Cells`. A
            column of categories or of text is a target with classes; see also `Targets`.
        t: (L, q) the targets' features, which a pairwise learner needs. A frame's index is
            matched to y's columns.
        weight: (n,) or (n, L), or one for each of the `Cells`. Weight 0 leaves a cell out.
        key: A JAX random key, which a random learner needs.

    Returns:
        A `Model`, for `predict` and the other verbs.

    Raises:
        FitError: If the fit fails. Under a transformation, the model predicts NaN instead.

    Example:
        >>> model = mtp.fit(mtp.Ridge(alpha=0.1), x, y)
        >>> mtp.predict(model, x).shape
        (60, 3)
    """
    problem, layout, y_origin, _ = prepare(learner, x, y, weight, key, t, keep_cells=True)
    is_clean = isinstance(problem.y, np.ndarray) and not is_traced((problem.x, problem.weight))
    if is_clean and not problem.weight.all():
        problem = problem._replace(y=np.where(problem.weight > 0, problem.y, 0))
    with advice_on_memory(learner):
        model = _fit(problem, is_clean)
    raise_if_failed(model.info)
    return in_user_terms(model, layout, y_origin)
