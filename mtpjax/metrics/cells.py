"""What every metric does first: line up the truth, the prediction and the weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.inputs.arrays import as_array, as_weight, cast_targets
from mtpjax.inputs.columns import Columns, is_frame
from mtpjax.metrics.listening import announce
from mtpjax.runtime.precision import cast

# How cells are grouped: all pooled, by row, or by target.
_GROUPS = {"micro": "pooled", "example": "row", "samples": "row", "macro": "target"}


def grouping(average: str) -> str:
    """One of "pooled", "row" and "target", also from their names in the multi-label literature."""
    if _GROUPS.get(average, average) not in _GROUPS.values():
        raise ValueError(
            "average must be 'micro' (or 'pooled'), 'example' (or 'row') or 'macro' (or 'target'); "
            f"got {average!r}."
        )
    return _GROUPS.get(average, average)


def grouped(array: Array, by: str) -> Array:
    """An (n, L) array with one group in each row."""
    return {"pooled": array.reshape(1, -1), "row": array, "target": array.T}[by]


def lined_up(y: Any, y_hat: Any, weight: Any) -> tuple[Any, Any, Any]:
    """(n, L) truth and prediction at their own precision, and their weight (n, 1) or (n, L)."""
    announce("values")
    columns = Columns.of(y, "y") if is_frame(y) else None
    y, y_hat = as_array(y, "y", columns), as_array(y_hat, "y_hat", columns)
    if y.shape != y_hat.shape or y.ndim not in (1, 2) or y.size == 0:
        raise ValueError(
            f"y and y_hat need the same shape, (n,) or (n, L); got {y.shape} and {y_hat.shape}."
        )
    y, y_hat = y.reshape(len(y), -1), y_hat.reshape(len(y), -1)
    return y, y_hat, as_weight(weight, y.shape)


def aligned(y: Any, y_hat: Any, weight: Any) -> tuple[Any, Any, Any]:
    """(n, L) truth and prediction, and their weight (n, 1) or (n, L)."""
    y, y_hat, weight = lined_up(y, y_hat, weight)
    return cast_targets(y, weight), cast(y_hat), weight


def measured(y: Array, y_hat: Array, weight: Array) -> tuple[Array, Array, Array]:
    """The three arrays as (n, L), all zero at the cells that are unmeasured or of weight 0."""
    is_scored = ~jnp.isnan(y) & (weight > 0)
    return jax.tree.map(lambda array: jnp.where(is_scored, array, 0), (y, y_hat, weight))
