"""Losses as scores of predictions."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.names import matched
from mtpjax.inputs.arrays import positive
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Loss, SoftUCF, as_loss, is_of_residuals
from mtpjax.losses.totals import total_loss
from mtpjax.metrics.cells import lined_up
from mtpjax.numerics.moments import row_weight
from mtpjax.runtime.precision import cast, precise


def mean_loss(loss: Loss, y: Any, y_hat: Any, *, weight: Any = None) -> Array:
    """The mean of a loss over the rows that have a measured target.

    Args:
        loss: A loss from this module, or a function `loss(y, y_hat)` of two rows (L,).
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        y_hat: Predictions, in the shape of y.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.

    Returns:
        A scalar.

    Example:
        >>> float(mean_loss(mtp.losses.Squared(), [[0, 0], [0, np.nan]], [[1, 1], [2, 50]]))
        3.0
    """
    if isinstance(loss, Likelihood):
        raise TypeError(
            f"{loss!r} reads a model's outputs, and no predictions. Score the model with "
            "mtpjax.log_prob, or its distribution with metrics.crps."
        )
    loss, cells = as_loss(loss), lined_up(y, y_hat, weight)
    cells = cells.recentred()[0] if is_of_residuals(loss) else cells
    return _mean_loss(matched(loss, cells.names), *cells.cast())


@jax.jit
@precise
def _mean_loss(loss: Loss, y: Array, y_hat: Array, weight: Array) -> Array:
    weight = jnp.where(jnp.isnan(y), 0, weight)
    return total_loss(loss, jnp.nan_to_num(y), y_hat, weight) / row_weight(weight).sum()


def soft_ucf(
    y: Any,
    y_hat: Any,
    delta: Any = 1.0,
    temperature: Any = None,
    scale: Any = 1.0,
    *,
    weight: Any = None,
) -> Array:
    """The mean of `SoftUCF` over the rows: a form of `metrics.ucf` that has a gradient.

    Args:
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        y_hat: Predictions, in the shape of y.
        delta: The diameter of the ball around y within which a prediction is right.
        temperature: How soft the ball's edge is; by default a twentieth of `delta`.
        scale: The unit of distance: a number, or (L,) one for each target.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.

    Returns:
        A scalar from 0 to 1. Lower is better.

    Example:
        >>> y_hat = [[0.3, 0.3], [0.4, 0.4]]
        >>> round(float(soft_ucf([[0, 0], [0, 0]], y_hat, temperature=1e-3)), 3)
        0.5
    """
    loss = SoftUCF(cast(positive(delta, "delta")), scale, temperature)
    return mean_loss(loss, y, y_hat, weight=weight)
