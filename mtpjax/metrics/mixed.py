"""A metric for targets of several kinds."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.kinds import class_counts
from mtpjax.inputs.labels import is_other
from mtpjax.metrics.cells import lined_up, measured
from mtpjax.metrics.listening import announce
from mtpjax.numerics.moments import length, safe_divide, weighted_mean
from mtpjax.runtime.programs import compiled


def mixed_error(y: Any, y_hat: Any, *, weight: Any = None, per_target: bool = False) -> Any:
    """The mean over the targets of an error that suits each kind.

    For a class, or a yes or no, it is the share of wrong predictions. For a number or a count it is
    the root mean squared error over the deviation of y, which is 1 for predicting the mean.

    Args:
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        y_hat: Predictions, in the shape of y.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar from 0. Lower is better. A number that does not vary in y is left out.

    Example:
        >>> truth = mtp.Targets([[0, 1.0], [2, 5.0]], [3, "number"])
        >>> mixed_error(truth, [[1, 2.0], [2, 4.0]], per_target=True).tolist()
        [0.5, 0.5]
    """
    announce("labels")
    cells = lined_up(y, y_hat, weight, takes_classes=True).recentred()[0]
    is_class = class_counts(cells.kinds) > 0 if cells.kinds else np.zeros(cells.y.shape[1], bool)
    each, mean = _errors(*cells.cast(), is_class)
    return cells.named(each) if per_target else mean


@compiled
def _errors(y: Array, y_hat: Array, weight: Array, is_class: Array) -> tuple[Array, Array]:
    y, y_hat, weight = measured(y, y_hat, weight)
    is_class |= ~(is_other(y) | is_other(y_hat)).any(0)
    wrong = weighted_mean(jnp.where(jnp.isnan(y_hat), jnp.nan, y != y_hat), weight)
    error, spread = (
        length(jnp.sqrt(weight) * (y - a), 0) for a in (y_hat, weighted_mean(y, weight))
    )
    is_defined = weight.any(0) & (is_class | (spread > 0))
    each = jnp.where(is_class, wrong, safe_divide(error, spread))
    return jnp.where(is_defined, each, jnp.nan), each.mean(where=is_defined)
