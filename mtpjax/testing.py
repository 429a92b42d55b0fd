"""The contract that every learner keeps, as checks that you can run on your own."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from mtpjax.core.fitting import fit
from mtpjax.core.predicting import predict
from mtpjax.core.protocols import is_random
from mtpjax.core.values import parts

ROWS, FEATURES, TARGETS = 40, 3, 3


def check(
    learner: Any, *, labels: bool = False, gradients: bool = True, tolerance: float = 1e-3
) -> None:
    """Raise `AssertionError` unless the learner keeps the contract in docs/extending.md.

    The data has three features and three targets, which are 0 or 1 if `labels`. Set `gradients`
    to False for a learner that refuses them. `tolerance` is a share of the targets' spread.
    """
    x, y, weight = _data(labels, TARGETS)
    _check_value(learner)
    _check_program(learner, labels)
    expected = _check_weights(learner, x, y, weight, tolerance)
    _check_transforms(learner, x, y, weight, expected, tolerance)
    if gradients:
        check_gradients(learner, labels=labels)


def _data(labels: bool, targets: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, FEATURES))
    y = np.sin(x @ rng.normal(size=(FEATURES, targets))) + 0.5 * rng.normal(size=(ROWS, targets))
    weight = (rng.random(y.shape) > 0.15).astype(float)
    return x, (y > 0).astype(float) if labels else y, weight


def _fit_and_predict(learner: Any, x: Any, y: Any, weight: Any, x_new: Any = None) -> Any:
    model = fit(learner, x, y, weight=weight, key=jax.random.key(0))
    return predict(model, _data(False, 1)[0][:16] + 0.1 if x_new is None else x_new)


def _same(found: Any, expected: Any, tolerance: float, rule: str) -> None:
    np.testing.assert_allclose(found, expected, 0, tolerance, equal_nan=False, err_msg=rule)


def _check_value(learner: Any) -> None:
    assert type(learner).__dataclass_params__.frozen, "A learner is frozen."
    rebuilt = dataclasses.replace(learner)
    chex.assert_trees_all_equal_structs(rebuilt, learner)
    hash(jax.tree.structure(rebuilt))


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _check_program(learner: Any, labels: bool) -> None:
    program = jax.make_jaxpr(_fit_and_predict)(learner, *_data(labels, TARGETS))
    for equation in _equations(program.jaxpr):
        assert "callback" not in equation.primitive.name, "No host callbacks."
        if equation.primitive.name == "dot_general":
            precision = equation.params["precision"]
            assert precision == (jax.lax.Precision.HIGHEST,) * 2, "Products are exact everywhere."


def _check_weights(learner: Any, x: Any, y: Any, weight: Any, tolerance: float) -> Any:
    expected = _fit_and_predict(learner, x, y, weight)
    chex.assert_shape(expected, (16, TARGETS))
    chex.assert_type(expected, jnp.result_type(float))
    _same(_fit_and_predict(learner, x, y, weight), expected, 0, "The same key, the same model.")
    for changed, counts, rule in (
        (np.where(weight > 0, y, 1e30), weight, "A target of weight 0 changes nothing."),
        (np.where(weight > 0, y, np.nan), None, "NaN in y is a cell of weight 0."),
    ):
        _same(_fit_and_predict(learner, x, changed, counts), expected, 0, rule)
    # Copies of a row would fall into different inner folds.
    has_folds = any(getattr(part, "has_inner_folds", False) for part in parts(learner))
    if not (is_random(learner) or has_folds):
        times = np.r_[[0] * 5, [2] * 5, [1] * (ROWS - 10)]
        rows = np.repeat(np.arange(ROWS), times)
        _same(
            _fit_and_predict(learner, x, y, weight * times[:, None]),
            _fit_and_predict(learner, x[rows], y[rows], weight[rows]),
            tolerance,
            "Weight 0 equals deleting a row, and weight 2 equals repeating it.",
        )
    return expected


def _check_transforms(
    learner: Any, x: Any, y: Any, weight: Any, expected: Any, tolerance: float
) -> None:
    @jax.jit
    def transformed(learner: Any, ys: Any) -> Any:
        def step(_: None, ys: Any) -> tuple[None, Any]:
            return None, jax.vmap(lambda y: _fit_and_predict(learner, x, y, weight))(ys)

        return jax.lax.scan(step, None, ys[None])[1][0]

    good, bad = transformed(learner, np.stack([y, y + np.inf]))
    _same(good, expected, tolerance, "Inside jit, scan and vmap, a fit is the eager one.")
    assert np.isnan(bad).all(), "Under a transform, a fit on bad values predicts NaN."


def check_gradients(learner: Any, *, labels: bool = False, output: Any = predict) -> None:
    """Compare the gradients of a fit, in float64, with finite differences.

    They are taken with respect to the hyper-parameters, x, the weights and, unless `labels`, y.
    """
    x, y, weight = _data(labels, TARGETS)
    rng = np.random.default_rng(1)
    probe, uneven = rng.normal(size=(16, TARGETS)), weight * rng.uniform(0.5, 1.5, weight.shape)
    leaves, structure = jax.tree.flatten(learner)

    def total(numbers: dict[int, Any], x: Any, y: Any, weight: Any) -> Any:
        rebuilt = jax.tree.unflatten(structure, [numbers.get(i, a) for i, a in enumerate(leaves)])
        model = fit(rebuilt, x, y, weight=weight, key=jax.random.key(0))
        return (output(model, _data(False, 1)[0][:16] + 0.1) * probe).sum()

    numbers = {i: np.float64(leaf) for i, leaf in enumerate(leaves) if isinstance(leaf, float)}
    with jax.enable_x64():
        function = jax.jit(jax.value_and_grad(lambda point: total(*point)))
        point = (numbers, x, y, uneven)
        for part, name in enumerate(("hyper-parameters", "x", "y", "weight")):
            if not (labels and name == "y"):
                _check_direction(function, point, part, rng, name)


def _check_direction(
    function: Callable[[Any], Any], point: tuple[Any, ...], part: int, rng: Any, name: str
) -> None:
    step = jax.tree.map(lambda a: 1e-5 * a * rng.uniform(-1, 1, np.shape(a)), point[part])

    def value_at(sign: int) -> Any:
        moved = jax.tree.map(lambda a, b: a + sign * b, point[part], step)
        return function((*point[:part], moved, *point[part + 1 :]))[0]

    slopes = jax.tree.map(np.vdot, function(point)[1][part], step)
    np.testing.assert_allclose(
        sum(jax.tree.leaves(slopes)) / 1e-5,
        (value_at(1) - value_at(-1)) / 2e-5,
        rtol=2e-3,
        atol=2e-3,
        equal_nan=False,
        err_msg=f"The gradient with respect to {name} matches finite differences.",
    )
