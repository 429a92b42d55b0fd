"""The check of a fit's gradients against finite differences."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from mtpjax.core.protocols import Learner
from mtpjax.held_out.predictions import Output
from mtpjax.testing.trial import NEW_ROWS, Trial
from mtpjax.verbs.predicting import predict

_STEP = 1e-5


def check_gradients(
    learner: Learner, *, labels: bool = False, t: Any = None, output: Output = predict
) -> None:
    """Compare the gradients of a fit, in float64, with finite differences.

    They are taken with respect to the hyper-parameters, x, the weights and, unless `labels`, y.

    Args:
        learner: The learner.
        labels: Whether it needs targets of 0 or 1.
        t: (L, q) the targets' features, for a pairwise learner.
        output: The function `output(model, x)` to differentiate, such as `marginals`.

    Example:
        >>> mtp.testing.check_gradients(mtp.Ridge())
    """
    trial, rng = Trial.of(learner, labels, t), np.random.default_rng(1)
    probe = rng.normal(size=(NEW_ROWS, trial.y.shape[1]))
    leaves, structure = jax.tree.flatten(learner)
    point = {
        "hyper-parameters": {
            k: np.float64(a) for k, a in enumerate(leaves) if isinstance(a, float)
        },
        "x": trial.x,
        "y": trial.y,
        "weight": trial.weight * rng.uniform(0.5, 1.5, trial.weight.shape),
    }

    def total(point: dict[str, Any]) -> Array:
        numbers = [point["hyper-parameters"].get(k, leaf) for k, leaf in enumerate(leaves)]
        rebuilt = jax.tree.unflatten(structure, numbers)
        moved = trial._replace(learner=rebuilt, x=point["x"], y=point["y"], weight=point["weight"])
        return (output(moved.fit(), trial.x_new) * probe).sum()

    with jax.enable_x64():
        function = jax.jit(jax.value_and_grad(total))
        for name in point:
            if not (labels and name == "y"):
                _check_direction(function, point, name, rng)


def _check_direction(
    function: Callable[[Any], Any], point: dict[str, Any], name: str, rng: np.random.Generator
) -> None:
    step = jax.tree.map(lambda a: _STEP * a * rng.uniform(-1, 1, np.shape(a)), point[name])

    def value_at(sign: int) -> Array:
        moved = jax.tree.map(lambda start, change: start + sign * change, point[name], step)
        return function(point | {name: moved})[0]

    slopes = jax.tree.map(np.vdot, function(point)[1][name], step)
    np.testing.assert_allclose(
        sum(jax.tree.leaves(slopes)) / _STEP,
        (value_at(1) - value_at(-1)) / (2 * _STEP),
        rtol=2e-3,
        atol=2e-3,
        equal_nan=False,
        err_msg=f"The gradient with respect to {name} matches finite differences.",
    )
