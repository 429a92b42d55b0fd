"""Metrics for predicted sets of labels, with and without a hierarchy."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.kinds import as_indicators, class_counts, for_indicators, indicator_columns
from mtpjax.core.names import Names, is_numbered
from mtpjax.core.values import is_traced
from mtpjax.hierarchy import Hierarchy
from mtpjax.inputs.arrays import for_each_target
from mtpjax.inputs.labels import check_labels, is_other
from mtpjax.metrics.cells import LinedUp, grouped, grouping, lined_up, measured
from mtpjax.metrics.listening import announce
from mtpjax.numerics.moments import row_weight, safe_divide
from mtpjax.runtime.precision import cast
from mtpjax.runtime.programs import compiled


def _checked_labels(
    y: Any, y_hat: Any, weight: Any, names: Names = None, as_labels: Any = None
) -> LinedUp:
    """`as_labels` turns lined-up classes into labels, for a metric that takes them."""
    announce("labels")
    cells = lined_up(y, y_hat, weight, names, takes_classes=as_labels is not None)
    cells = as_labels(cells) if as_labels and cells.kinds else cells
    advice = "Declare classes with Targets, and score them beside numbers with mixed_error."
    check_labels(cells.y, "y", cells.weight, advice)
    check_labels(cells.y_hat, "y_hat", cells.weight, "Decode or threshold probabilities first.")
    return cells


def _as_errors(cells: LinedUp) -> LinedUp:
    """Each class as the label 0, and its prediction as whether that is wrong."""
    xp: Any = jnp if is_traced((cells.y, cells.y_hat)) else np
    is_class, y, y_hat = class_counts(cells.kinds or ()) > 0, cells.y, cells.y_hat
    is_code = is_class & (y_hat % 1 == 0)
    return cells._replace(
        y=xp.where(is_class, 0 * y, y), y_hat=xp.where(is_code, y != y_hat, y_hat)
    )


def _as_indicators(cells: LinedUp) -> LinedUp:
    """A label for each class. One that is neither true nor predicted anywhere has no weight."""
    kinds, xp = cells.kinds or (), jnp if is_traced(cells[:3]) else np
    if cells.is_of_text and 2 in kinds:
        raise ValueError(
            "f1 scores two classes as a label, but these may be two of more. Give y or y_hat a "
            "category type that lists them all, with the positive one of two last."
        )
    y, y_hat = as_indicators(kinds, cells.y), as_indicators(kinds, cells.y_hat)
    (target, code), weight = indicator_columns(kinds), for_indicators(kinds, cells.weight)
    counts = (code < 0) | ((y + y_hat != 0) & (y == y) & (weight > 0)).any(0)
    names = cells.names and tuple(
        cells.names[own] if k < 0 else f"{cells.names[own]}, class {k}"
        for own, k in zip(target, code, strict=True)
    )
    return cells._replace(y=y, y_hat=y_hat, weight=xp.where(counts, weight, 0), names=names)


def _measured(y: Array, y_hat: Array, weight: Array) -> tuple[Array, Array, Array, Array]:
    """As `measured`, with a factor for the score: 1, or NaN unless all cells hold labels."""
    y, y_hat, weight = measured(y, y_hat, weight)
    failed = (is_other(y) | is_other(y_hat) | jnp.isnan(y_hat)).any()
    return y, y_hat, weight, jnp.where(failed, jnp.nan, 1)


def _mean_over_rows(losses: Array, weight: Array) -> Array:
    rows = row_weight(weight)[:, 0]
    return (losses * rows).sum() / rows.sum()


def subset_zero_one(y: Any, y_hat: Any, *, weight: Any = None) -> Array:
    """The subset 0/1 loss: the share of rows with any wrong label or class.

    Args:
        y: (n, L) or (n,) true labels, 0 or 1, with NaN where unmeasured.
        y_hat: Predicted labels, 0 or 1, in the shape of y.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.

    Returns:
        A scalar from 0 to 1. Lower is better.

    Example:
        >>> float(subset_zero_one([[1, 0], [1, 1]], [[1, 0], [1, 0]]))
        0.5
    """
    return _subset_zero_one(*_checked_labels(y, y_hat, weight, as_labels=_as_errors).cast())


@compiled
def _subset_zero_one(y: Array, y_hat: Array, weight: Array) -> Array:
    y, y_hat, weight, one_or_nan = _measured(y, y_hat, weight)
    return one_or_nan * _mean_over_rows(jnp.abs(y - y_hat).max(1), weight)


def hamming(y: Any, y_hat: Any, *, weight: Any = None, per_target: bool = False) -> Any:
    """The Hamming loss: the share of cells that are wrong, be they labels or classes.

    Args:
        y: (n, L) or (n,) true labels, 0 or 1, with NaN where unmeasured.
        y_hat: Predicted labels, 0 or 1, in the shape of y.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar from 0 to 1. Lower is better.

    Example:
        >>> float(hamming([[1, 0], [1, 1]], [[1, 0], [1, 0]]))
        0.25
    """
    cells = _checked_labels(y, y_hat, weight, as_labels=_as_errors)
    return cells.named(_hamming(*cells.cast(), per_target))


@functools.partial(compiled, static=(3,))
def _hamming(y: Array, y_hat: Array, weight: Array, per_target: bool) -> Array:
    y, y_hat, weight, one_or_nan = _measured(y, y_hat, weight)
    axis = 0 if per_target else None
    return one_or_nan * (weight * jnp.abs(y - y_hat)).sum(axis) / weight.sum(axis)


def f1(
    y: Any, y_hat: Any, average: str | None = None, *, weight: Any = None, per_target: bool = False
) -> Any:
    """The F1 score, 2 |y ∩ ŷ| / (|y| + |ŷ|).

    Two empty sets score 1, as with scikit-learn's `zero_division=1`. A target with more than two
    classes counts as a label for each that occurs. Of two classes, the second is the label.

    Args:
        y: (n, L) or (n,) true labels, 0 or 1, with NaN where unmeasured.
        y_hat: Predicted labels, 0 or 1, in the shape of y.
        average: "micro" pools all cells, "example" takes the mean over rows, and "macro" the mean
            over targets. It must be given, unless `per_target` is.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar from 0 to 1. Higher is better.

    Example:
        >>> float(f1([[1, 1, 1], [0, 0, 0]], [[1, 0, 0], [0, 0, 0]], "example"))
        0.75
    """
    cells = _checked_labels(y, y_hat, weight, as_labels=_as_indicators)
    return cells.named(_overlap(*cells.cast(), 0.5, grouping(average, per_target), None))


@functools.partial(compiled, static=(4,))
def _overlap(
    y: Array, y_hat: Array, weight: Array, alpha: Array, by: str, hierarchy: Hierarchy | None
) -> Array:
    """The Tversky index |y ∩ ŷ| / (alpha |y| + (1 − alpha) |ŷ|).

    It is precision at alpha = 0, F1 at ½ and recall at 1.
    """
    if hierarchy is not None:
        y = jnp.where(jnp.isnan(y), y, hierarchy.close(jnp.where(weight > 0, y, 0)))
        y_hat = jnp.where(jnp.isnan(y_hat), y_hat, hierarchy.close(y_hat))
    y, y_hat, weight, one_or_nan = _measured(y, y_hat, weight)
    y, y_hat, weight = (grouped(a, by) for a in (y, y_hat, weight))
    both, true, predicted = ((weight * a).sum(1) for a in (y * y_hat, y, y_hat))
    scores = safe_divide(both, alpha * true + (1 - alpha) * predicted)
    scores = jnp.where(true + predicted == 0, 1, scores)
    if by == "each":
        return one_or_nan * jnp.where(weight.any(1), scores, jnp.nan)
    # A row counts by its weight, but all the targets that are measured count alike.
    group_weight = weight if by == "row" else jnp.sign(weight)
    return one_or_nan * _mean_over_rows(scores, group_weight)


def _with_hierarchy(
    hierarchy: Hierarchy, y: Any, y_hat: Any, weight: Any, cost: Any = None
) -> tuple[LinedUp, Hierarchy, Any]:
    """The checked cells, and the hierarchy and its costs in the order of y's columns."""
    cells = _checked_labels(
        y, y_hat, weight, None if is_numbered(hierarchy.names) else hierarchy.names
    )
    hierarchy = hierarchy.for_targets(cells.names)
    hierarchy.check_columns(cells.y.shape[1])
    cost = None if cost is None else cast(for_each_target(cost, "cost", hierarchy.names))
    return cells, hierarchy, cost


def hierarchical_precision(
    y: Any,
    y_hat: Any,
    hierarchy: Hierarchy,
    average: str = "micro",
    *,
    weight: Any = None,
    per_target: bool = False,
) -> Any:
    """|y ∩ ŷ| / |ŷ|, once both sets include their ancestors.

    Args:
        y: (n, L) or (n,) true labels, 0 or 1, with NaN where unmeasured.
        y_hat: Predicted labels, 0 or 1, in the shape of y.
        hierarchy: The tree or DAG over the L labels.
        average: "micro" pools all cells, "example" takes the mean over rows, and "macro" the mean
            over targets.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar from 0 to 1. Higher is better.

    Example:
        >>> tree = mtp.Hierarchy.from_paths(["animal/cat", "animal/dog"])
        >>> float(hierarchical_precision([[0, 1, 0]], [[0, 0, 1]], tree))  # "animal" is right
        0.5
    """
    cells, hierarchy, _ = _with_hierarchy(hierarchy, y, y_hat, weight)
    return cells.named(_overlap(*cells.cast(), 0.0, grouping(average, per_target), hierarchy))


def hierarchical_recall(
    y: Any,
    y_hat: Any,
    hierarchy: Hierarchy,
    average: str = "micro",
    *,
    weight: Any = None,
    per_target: bool = False,
) -> Any:
    """|y ∩ ŷ| / |y|, once both sets include their ancestors.

    Args:
        y: (n, L) or (n,) true labels, 0 or 1, with NaN where unmeasured.
        y_hat: Predicted labels, 0 or 1, in the shape of y.
        hierarchy: The tree or DAG over the L labels.
        average: "micro" pools all cells, "example" takes the mean over rows, and "macro" the mean
            over targets.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar from 0 to 1. Higher is better.

    Example:
        >>> tree = mtp.Hierarchy.from_paths(["animal/cat", "animal/dog"])
        >>> float(hierarchical_recall([[0, 1, 0]], [[1, 0, 0]], tree))  # "cat" is missed
        0.5
    """
    cells, hierarchy, _ = _with_hierarchy(hierarchy, y, y_hat, weight)
    return cells.named(_overlap(*cells.cast(), 1.0, grouping(average, per_target), hierarchy))


def hierarchical_f1(
    y: Any,
    y_hat: Any,
    hierarchy: Hierarchy,
    average: str = "micro",
    *,
    weight: Any = None,
    per_target: bool = False,
) -> Any:
    """`f1`, once both sets include their ancestors.

    Args:
        y: (n, L) or (n,) true labels, 0 or 1, with NaN where unmeasured.
        y_hat: Predicted labels, 0 or 1, in the shape of y.
        hierarchy: The tree or DAG over the L labels.
        average: "micro" pools all cells, "example" takes the mean over rows, and "macro" the mean
            over targets.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar from 0 to 1. Higher is better.

    Example:
        >>> tree = mtp.Hierarchy.from_paths(["animal/cat", "animal/dog"])
        >>> round(float(hierarchical_f1([[0, 1, 0]], [[1, 0, 0]], tree)), 3)
        0.667
    """
    cells, hierarchy, _ = _with_hierarchy(hierarchy, y, y_hat, weight)
    return cells.named(_overlap(*cells.cast(), 0.5, grouping(average, per_target), hierarchy))


def h_loss(
    y: Any,
    y_hat: Any,
    hierarchy: Hierarchy,
    cost: Any = None,
    *,
    weight: Any = None,
    per_target: bool = False,
) -> Any:
    """The H-loss: the mean over rows of the cost of the wrong labels whose ancestors are right.

    Args:
        y: (n, L) or (n,) true labels, 0 or 1, with NaN where unmeasured.
        y_hat: Predicted labels, 0 or 1, in the shape of y.
        hierarchy: The tree or DAG over the L labels.
        cost: A number, or (L,) one for each column. See `Hierarchy.costs` for the default.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) each label's part of the sum, with their names.

    Returns:
        A scalar. Lower is better.

    Example:
        >>> tree = mtp.Hierarchy.from_paths(["animal/cat", "animal/dog"])
        >>> float(h_loss([[1, 1, 0]], [[0, 0, 0]], tree, cost=1.0))  # only "animal" counts
        1.0
    """
    cells, hierarchy, cost = _with_hierarchy(hierarchy, y, y_hat, weight, cost)
    return cells.named(_h_loss(*cells.cast(), hierarchy, cost, per_target))


@functools.partial(compiled, static=(5,))
def _h_loss(
    y: Array, y_hat: Array, weight: Array, hierarchy: Hierarchy, cost: Any, per_target: bool
) -> Array:
    y, y_hat, weight, one_or_nan = _measured(y, y_hat, weight)
    wrong = jnp.abs(y - y_hat)
    ancestors_are_right = hierarchy.of_parents(hierarchy.capped(1 - wrong))
    first_errors = wrong * ancestors_are_right
    total = (weight * first_errors * hierarchy.costs(cost)).sum(0 if per_target else None)
    return one_or_nan * total / row_weight(weight).sum()


def hmc_loss(
    y: Any,
    y_hat: Any,
    hierarchy: Hierarchy,
    alpha: Any = 1.0,
    beta: Any = 1.0,
    cost: Any = None,
    *,
    weight: Any = None,
    per_target: bool = False,
) -> Any:
    """The mean over rows of alpha × the cost of missed labels + beta × that of false ones.

    Args:
        y: (n, L) or (n,) true labels, 0 or 1, with NaN where unmeasured.
        y_hat: Predicted labels, 0 or 1, in the shape of y.
        hierarchy: The tree or DAG over the L labels.
        alpha: The price of a missed label.
        beta: The price of a false label.
        cost: A number, or (L,) one for each column. See `Hierarchy.costs` for the default.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) each label's part of the sum, with their names.

    Returns:
        A scalar. Lower is better.

    Example:
        >>> tree = mtp.Hierarchy.from_paths(["animal/cat", "animal/dog"])
        >>> float(hmc_loss([[1, 1, 0]], [[1, 0, 1]], tree, alpha=3.0, cost=1.0))
        4.0
    """
    cells, hierarchy, cost = _with_hierarchy(hierarchy, y, y_hat, weight, cost)
    return cells.named(_hmc_loss(*cells.cast(), hierarchy, cost, alpha, beta, per_target))


@functools.partial(compiled, static=(7,))
def _hmc_loss(
    y: Array,
    y_hat: Array,
    weight: Array,
    hierarchy: Hierarchy,
    cost: Any,
    alpha: Any,
    beta: Any,
    per_target: bool,
) -> Array:
    y, y_hat, weight, one_or_nan = _measured(y, y_hat, weight)
    errors = alpha * y * (1 - y_hat) + beta * (1 - y) * y_hat
    total = (weight * errors * hierarchy.costs(cost)).sum(0 if per_target else None)
    return one_or_nan * total / row_weight(weight).sum()
