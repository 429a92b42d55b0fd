"""What every metric does first: line up the truth, the prediction and the weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.kinds import Kinds, as_indicators, class_counts, for_indicators
from mtpjax.core.named_array import NamedArray
from mtpjax.core.names import Names, check_row_order
from mtpjax.core.scope import names_in_scope
from mtpjax.core.values import is_traced
from mtpjax.inputs.frames import Frame
from mtpjax.inputs.rounding import (
    cast_targets,
    counted_cells,
    magnitudes,
    origin_of,
    rounding_loss,
    sample_of,
)
from mtpjax.inputs.units import unit_of
from mtpjax.inputs.weights import as_weight
from mtpjax.metrics.classes import paired
from mtpjax.metrics.listening import announce
from mtpjax.runtime.precision import cast, float_dtype, precise

# How cells are grouped: all pooled, by row, or by target.
_GROUPS = {"micro": "pooled", "example": "row", "samples": "row", "macro": "target"}


def grouping(average: str | None, per_target: bool = False) -> str:
    """One of "pooled", "row" and "target", also from their names in the multi-label literature.

    With `per_target` it is "each": by target, without the mean.
    """
    by = _GROUPS.get(average or "", average)
    if per_target and by in (None, "pooled", "target"):
        return "each"
    if per_target or by not in _GROUPS.values():
        raise ValueError(
            "average must be 'micro' (or 'pooled'), 'example' (or 'row') or 'macro' (or 'target'), "
            f"and per_target=True takes no mean over rows; got {average!r}."
        )
    return str(by)


def grouped(array: Array, by: str) -> Array:
    """An (n, L) array with one group in each row."""
    return {"pooled": array.reshape(1, -1), "row": array, "target": array.T, "each": array.T}[by]


class LinedUp(NamedTuple):
    """The truth and the prediction (n, L) at their own precision, and their weight (n, 1 or L)."""

    y: Any
    y_hat: Any
    weight: Any
    names: Names  # those of the targets
    frame: Frame | None  # y, if it came as one
    kinds: Kinds | None = None  # if some targets are known to be classes
    is_of_text: bool = False  # as in `Pair`

    def cast(self) -> tuple[Any, Any, Any]:
        """The three arrays for a compiled program."""
        y = cast_targets(self.y, counted_cells(self.y, self.weight), self.names)
        return y, cast(self.y_hat), self.weight

    def recentred(self) -> tuple["LinedUp", Any]:
        """Both less an origin, where y lies far from zero; and that origin, which may be 0."""
        counted = counted_cells(self.y, self.weight)
        origin = origin_of(counted, rounding_loss(counted))
        if origin is None:
            return self, 0
        if is_traced(self.y_hat):  # it will be cast before it is taken from the prediction
            origin = cast(origin).astype(float)
        return self._replace(y=self.y - origin, y_hat=self.y_hat - origin[None]), origin

    def as_residuals(self) -> "LinedUp":
        """For a metric of y − y_hat alone. If the cast would blur that, y moves to 0 in every cell.

        Arrival times over three years, predicted to the second, are such a case.
        """
        if is_traced((self.y, self.y_hat)) or float_dtype() == np.float64:
            return self.recentred()[0]
        with np.errstate(all="ignore"):
            y = sample_of(self.y)
            is_close = np.abs(y - sample_of(self.y_hat)) < 1e-3 * np.abs(y)
            if (4 * is_close.sum(0) < np.isfinite(y).sum(0)).all():
                return self.recentred()[0]
            origin = np.where(np.isfinite(self.y), self.y, 0).astype(float)
            return self._replace(y=self.y - origin, y_hat=self.y_hat - origin)

    def rescaled(self, shared: bool = False) -> tuple["LinedUp", Any]:
        """Both in units in which their squares stay in range, and those units; None if all are 1.

        `shared` asks for one unit for all the targets.
        """
        if is_traced(self.y):
            largest = _largest(self.y, self.weight)
        else:
            largest = magnitudes(counted := counted_cells(self.y, self.weight))
            if not (largest.any() or is_traced(self.y_hat)):
                largest = magnitudes(self.y_hat - counted)
        unit = unit_of(largest.max() if shared else largest)
        if not is_traced(unit) and (unit == 1).all():
            return self, None
        each = unit.reshape(1, -1)
        return self._replace(y=self.y / each, y_hat=self.y_hat / each), unit

    def named(self, scores: Any) -> Any:
        """A score for each target with their names, if they have any; a single score as it is."""
        if self.names is None or is_traced(scores) or not scores.ndim:
            return scores
        series = self.frame and self.frame.series(np.array(scores), self.names)
        return NamedArray(scores, [("target", self.names)]) if series is None else series


@jax.jit
@precise
def _largest(y: Array, weight: Array) -> Array:
    return jnp.where((weight > 0) & ~jnp.isnan(y), jnp.abs(y), 0).max(0)


def lined_up(
    y: Any, y_hat: Any, weight: Any = None, names: Names = None, takes_classes: bool = False
) -> LinedUp:
    """Read a metric's arguments. `names` are the targets' if nothing else names them.

    Classes become codes, if the metric `takes_classes`; or indicators, beside their probabilities.
    """
    announce("values")
    y, y_hat, truth, predicted, kinds, is_of_text = paired(y, y_hat)
    if kinds and y.shape != y_hat.shape and y_hat.shape == as_indicators(kinds, y).shape:
        if np.ndim(weight) == 2:
            weight = for_indicators(kinds, as_weight(weight, y.shape, truth.labels))
        y, truth, kinds = as_indicators(kinds, y), truth._replace(labels=None), None
    if kinds and class_counts(kinds).max() > 2 and not takes_classes:
        raise ValueError(
            "y has classes, which this metric would read as numbers. Use hamming, subset_zero_one, "
            "f1 or mixed_error; or give this one the result of marginals, as cross_validate does "
            "with output=marginals."
        )
    if y.shape != y_hat.shape or y.ndim not in (1, 2) or y.size == 0:
        raise ValueError(
            f"y and y_hat need the same shape, (n,) or (n, L); got {y.shape} and {y_hat.shape}."
        )
    rows = {"y": truth.rows, "y_hat": predicted.rows}
    check_row_order(rows)
    y, y_hat = y.reshape(len(y), -1), y_hat.reshape(len(y), -1)
    names = truth.labels or predicted.labels or names_in_scope(y.shape[1]) or names
    weight = as_weight(weight, y.shape, names, rows)
    return LinedUp(y, y_hat, weight, names, truth.frame or predicted.frame, kinds, is_of_text)


def measured(y: Array, y_hat: Array, weight: Array) -> tuple[Array, Array, Array]:
    """The three arrays as (n, L), all zero at the cells that are unmeasured or of weight 0."""
    is_scored = ~jnp.isnan(y) & (weight > 0)
    return jax.tree.map(lambda array: jnp.where(is_scored, array, 0), (y, y_hat, weight))
