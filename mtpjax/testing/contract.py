"""The checks of a learner's fit: as a value, under weights, by its shortcuts, under transforms."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxprs_in_params

from mtpjax.compose.chain import Chain
from mtpjax.core.cells import Cells
from mtpjax.core.hooks import hook, takes_cells, traits
from mtpjax.core.protocols import Learner
from mtpjax.core.values import parts
from mtpjax.held_out.nesting import InnerFolds
from mtpjax.held_out.outputs import soft_predictions
from mtpjax.kernels.functions import has_default_width
from mtpjax.runtime.precision import cast
from mtpjax.runtime.programs import compiled
from mtpjax.select.leave_one_out import leave_one_out
from mtpjax.select.validation import cross_predict
from mtpjax.testing.gradients import check_gradients
from mtpjax.testing.trial import NEW_ROWS, ROWS, Trial, assert_close
from mtpjax.testing.verbs import check_verbs
from mtpjax.verbs.fitting import fit_problem
from mtpjax.verbs.problem import Problem, prepare


def check(
    learner: Learner,
    *,
    labels: bool = False,
    t: Any = None,
    gradients: bool = True,
    tolerance: float = 1e-3,
) -> None:
    """Raise `AssertionError` unless the learner keeps the contract in docs/extending.md.

    It fits 40 rows of three features and three targets, and tries every verb, shortcut and trait
    that the learner offers.

    Args:
        learner: The learner.
        labels: Whether it needs targets of 0 or 1.
        t: (L, q) the targets' features, for a pairwise learner. The data then has L targets.
        gradients: Whether to run `check_gradients`. Set it to False if the learner refuses them.
        tolerance: The differences to allow, as a share of the targets' spread.

    Example:
        >>> mtp.testing.check(mtp.Ridge(), gradients=False)
    """
    trial = Trial.of(learner, labels, t)
    _check_value(learner)
    _check_program(trial)
    expected = trial.outputs()
    chex.assert_shape(expected, (NEW_ROWS, trial.y.shape[1]))
    chex.assert_type(expected, jnp.result_type(float))
    assert_close(trial.outputs(), expected, 0, "The same key, the same model.")
    _check_weights(trial, labels, tolerance)
    _check_traits(trial, expected, tolerance)
    _check_shortcuts(trial, expected, tolerance)
    check_verbs(trial, tolerance)
    _check_transforms(trial, expected, tolerance)
    if gradients:
        check_gradients(learner, labels=labels, t=t, output=soft_predictions)


def _check_value(learner: Any) -> None:
    assert type(learner).__dataclass_params__.frozen, "A learner is frozen."
    rebuilt = dataclasses.replace(learner)
    chex.assert_trees_all_equal_structs(rebuilt, learner)
    hash(jax.tree.structure(rebuilt))


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every operation of a traced program, also inside its loops and branches."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def _check_program(trial: Trial) -> None:
    for equation in equations(jax.make_jaxpr(Trial.outputs)(trial).jaxpr):
        assert "callback" not in equation.primitive.name, "No host callbacks."
        if equation.primitive.name == "dot_general":
            precision = equation.params["precision"]
            assert precision == (jax.lax.Precision.HIGHEST,) * 2, "Products are exact everywhere."


@compiled
def _outputs_of_inner_fit(problem: Problem, x_new: Array) -> Array:
    """As a fold or a bootstrap fits: `fit` blanks the cells of weight 0, but they do not."""
    return soft_predictions(fit_problem(problem, is_clean=True), x_new)


def _check_weights(trial: Trial, labels: bool, tolerance: float) -> None:
    def of_inner_fit(x: Any, y: Any, weight: Any) -> Array:
        problem, *_ = prepare(trial.learner, x, y, trial.weight, jax.random.key(0), trial.t)
        return _outputs_of_inner_fit(problem._replace(weight=cast(weight)), trial.x_new)

    x, y, is_left_out = trial.x, trial.y, np.arange(ROWS)[:, None] % 8 == 0
    weight, other_y = trial.weight * ~is_left_out, 1 - y if labels else 3 - y
    expected = of_inner_fit(x, y, weight)
    found = of_inner_fit(x, np.where(weight > 0, y, other_y), weight)
    assert_close(found, expected, tolerance, "A target of weight 0 changes nothing.")
    found = of_inner_fit(np.where(is_left_out, 2 - x, x), y, weight)
    assert_close(found, expected, tolerance, "The features of a row of weight 0 change nothing.")

    # Each row comes twice, with targets that disagree. Under one key, a random learner that reads
    # only whether a weight is 0 gives the same model whichever copy is the heavier.
    half, is_first = ROWS // 2, np.arange(ROWS)[:, None] < ROWS // 2
    twice = trial._replace(x=np.tile(x[:half], (2, 1)), y=np.r_[y[:half], other_y[:half]])
    first, second = (
        twice._replace(weight=trial.weight * np.where(is_heavy, 1, 0.05)).outputs()
        for is_heavy in (is_first, ~is_first)
    )
    assert np.abs(first - second).max() > tolerance, "The size of a weight changes the fit."

    if _is_deterministic(trial.learner):
        times = np.r_[[0] * 5, [2] * 5, [1] * (ROWS - 10)]
        rows = np.repeat(np.arange(ROWS), times)
        assert_close(
            trial._replace(weight=trial.weight * times[:, None]).outputs(),
            trial._replace(x=x[rows], y=y[rows], weight=trial.weight[rows]).outputs(),
            tolerance,
            "Weight 0 equals deleting a row, and weight 2 equals repeating it.",
        )


def _is_deterministic(learner: Learner) -> bool:
    """Whether it neither draws nor deals rows into folds, which would part the copies of one."""
    has_folds = any(
        isinstance(part, InnerFolds) or (isinstance(part, Chain) and part.inputs == "cv")
        for part in parts(learner)
    )
    return not (traits(learner).random or has_folds)


def _check_traits(trial: Trial, expected: Array, tolerance: float) -> None:
    promises = traits(trial.learner)
    if promises.shift_invariant and not promises.random:
        shifted = trial._replace(x=trial.x + 2, x_new=trial.x_new + 2).outputs()
        assert_close(
            shifted, expected, tolerance, "It says shift_invariant, so a shift is harmless."
        )
    if promises.fills_missing:
        x, x_new = (np.where(np.eye(*a.shape) > 0, np.nan, a) for a in (trial.x, trial.x_new))
        found = trial._replace(x=x, x_new=x_new).outputs()
        assert jnp.isfinite(found).all(), "It says fills_missing, so it takes NaN in x."


def _check_shortcuts(trial: Trial, expected: Array, tolerance: float) -> None:
    learner, x, y, weight, t, _ = trial
    if takes_cells(learner):
        rows, targets = np.nonzero(weight)
        listed = trial._replace(y=Cells(rows, targets, y[rows, targets]), weight=None)
        assert_close(listed.outputs(), expected, tolerance, "Cells give the fit of their grid.")
    # A kernel width left to default is set once for leave-one-out, and anew by each refit.
    if hook(learner, "leave_one_out") is not None and not has_default_width(learner):
        found = leave_one_out(learner, x, y, t=t)
        refits = cross_predict(learner, x, y, t=t, folds="loo", key=jax.random.key(0))
        assert_close(found, refits, tolerance, "leave_one_out gives what refits give.")


def _check_transforms(trial: Trial, expected: Array, tolerance: float) -> None:
    @jax.jit
    def transformed(trial: Trial, ys: Array) -> Array:
        def step(_: None, ys: Array) -> tuple[None, Array]:
            return None, jax.vmap(lambda y: trial._replace(y=y).outputs())(ys)

        return jax.lax.scan(step, None, ys[None])[1][0]

    with_holes = np.where(trial.weight > 0, trial.y, np.nan)
    ys = np.stack([with_holes, trial.y + np.inf])
    good, bad = transformed(trial._replace(weight=None), ys)
    assert_close(good, expected, tolerance, "Inside jit, scan and vmap, a fit is the eager one.")
    assert np.isnan(bad).all(), "Under a transform, a fit on bad values predicts NaN."
