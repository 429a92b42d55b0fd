"""Metrics of the k labels that score highest in each row.

Labels that tie share their places: each place gets their mean, which is its expected value if ties
are broken at random (McSherry and Najork 2008). So the order of the columns never matters.
"""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.scope import names_in_scope
from mtpjax.core.top_labels import TopLabels
from mtpjax.core.values import is_traced
from mtpjax.inputs.arrays import as_array, read
from mtpjax.inputs.checks import refuse
from mtpjax.inputs.encoded import Encoded
from mtpjax.inputs.labels import is_other
from mtpjax.inputs.weights import as_weight
from mtpjax.metrics.cells import lined_up, measured
from mtpjax.metrics.listening import announce
from mtpjax.metrics.ranking import cast_keeping_order
from mtpjax.numerics.moments import safe_divide
from mtpjax.numerics.segments import sort_keys
from mtpjax.runtime.precision import cast
from mtpjax.runtime.programs import compiled


def precision_at_k(y: Any, scores: Any, k: int, *, weight: Any = None) -> Array:
    """The mean over rows of the share of the k best-scored labels that are on.

    Unmeasured labels take no place, so a row with fewer than k measured ones is scored on those.

    Args:
        y: (n, L) true labels, 0 or 1, with NaN where unmeasured. It may be a SciPy sparse matrix.
        scores: Scores in the shape of y, of which only the order matters. Or the `TopLabels` of
            each row, which must list k measured labels; with a sparse y, no (n, L) array is formed.
        k: The number of places, from 1 to L.
        weight: (n,) for rows or (n, L) for cells, which makes the share a weighted one. By default
            all count alike.

    Returns:
        A scalar from 0 to 1. Higher is better.

    Example:
        >>> float(precision_at_k([[1, 0, 0, 1]], [[0.9, 0.6, 0.4, 0.1]], 2))
        0.5
        >>> float(precision_at_k([[1, 0, 0, 1]], [[0.9, 0.1, 0.4, 0.4]], 2))  # (1 + ½) / 2
        0.75
    """
    return _at_k(_PRECISION, y, scores, k, weight)


def ndcg_at_k(y: Any, scores: Any, k: int, *, weight: Any = None) -> Array:
    """The normalised discounted cumulative gain of the k best-scored labels, as a mean over rows.

    A row's gain is Σ y / log₂(1 + place) over the first k places, divided by that of the best
    order. Unmeasured labels take no place. As in scikit-learn, a row with no label on scores 0.

    Args:
        y: (n, L) true labels, or any relevances of at least 0, with NaN where unmeasured. It may
            be a SciPy sparse matrix.
        scores: Scores in the shape of y, of which only the order matters. Or the `TopLabels` of
            each row, which must list k measured labels; with a sparse y, no (n, L) array is formed.
        k: The number of places, from 1 to L.
        weight: (n,) for rows or (n, L) for cells, which multiplies their y. By default all count
            alike.

    Returns:
        A scalar from 0 to 1. Higher is better.

    Example:
        >>> round(float(ndcg_at_k([[0, 1, 0]], [[0.9, 0.6, 0.4]], 2)), 3)  # 1 / log₂ 3
        0.631
    """
    return _at_k(_NDCG, y, scores, k, weight)


class _Metric(NamedTuple):
    """A row's score, and the values of y for which it is defined."""

    # (n, k) each: the gain and the weight at each place, and the largest gains -> (n,)
    of_rows: Callable[[Array, Array, Array], Array]
    is_bad: Callable[[Any], Any]
    problem: str
    advice: str


def _precision(gain: Array, weight: Array, best: Array) -> Array:
    return safe_divide(gain.sum(1), weight.sum(1))


def _ndcg(gain: Array, weight: Array, best: Array) -> Array:
    discount = 1 / jnp.log2(2 + jnp.arange(gain.shape[1], dtype=gain.dtype))
    return safe_divide((gain * discount).sum(1), (best * discount).sum(1))


def _is_no_relevance(y: Any) -> Any:
    return (y < 0) | (y == np.inf)


_PRECISION = _Metric(_precision, is_other, "a label other than 0 or 1", "Use ndcg_at_k for grades.")
_NDCG = _Metric(_ndcg, _is_no_relevance, "a negative or infinite value", "Write 0 for irrelevant.")


def _at_k(metric: _Metric, y: Any, scores: Any, k: int, weight: Any) -> Array:
    announce("ranking")
    if not isinstance(scores, TopLabels):
        y, scores, weight = lined_up(y, scores, weight)[:3]
        k, indices, scores = _checked_k(k, y.shape), None, cast_keeping_order(scores)
    elif hasattr(y, "tocsr") and np.shape(weight)[1:] in ((), (1,)):
        return _of_sparse_y(metric, y, scores, k, weight)
    else:
        is_named = isinstance(scores.indices, Encoded)
        truth = read(y, "y", scores.indices.encoding if is_named else None)
        y, k = truth.values, _checked_k(k, truth.values.shape)
        indices, scores = _checked_top(scores, y.shape, k)
        names = truth.labels or names_in_scope(y.shape[1])
        weight = as_weight(weight, y.shape, names, {"y": truth.rows})
    if not is_traced((y, weight)):
        refuse(metric.is_bad(y) & (weight > 0), "y", metric.problem, metric.advice)
    return _reported(k, *_of_dense(metric, k, cast(y), indices, scores, weight))


def _checked_k(k: Any, shape: tuple[int, ...]) -> int:
    if len(shape) != 2 or shape[0] == 0 or shape[1] < 2:
        raise ValueError(
            f"y must have shape (n, L), with at least two labels to rank in each row; got {shape}. "
            "Use y[None] for one row."
        )
    if isinstance(k, bool) or not isinstance(k, numbers.Integral) or not 1 <= int(k) <= shape[1]:
        raise ValueError(
            f"k must be a whole number from 1 to the {shape[1]} labels, and static under jit; "
            f"got {k!r}."
        )
    return int(k)


def _checked_top(top: TopLabels, shape: tuple[int, ...], k: int) -> TopLabels:
    """The indices and scores for a compiled program."""
    indices = top.indices if is_traced(top.indices) else np.asarray(top.indices)
    scores = as_array(top.scores, "scores")
    rows, labels = shape
    is_listed = indices.ndim == 2 and len(indices) == rows and indices.shape[1] >= k
    if not is_listed or indices.shape != scores.shape or indices.dtype.kind not in "iu":
        raise ValueError(
            f"TopLabels needs whole indices and their scores, both of shape ({rows}, at least "
            f"{k}); got {indices.dtype} {indices.shape} and {scores.shape}."
        )
    if not is_traced(indices):
        advice = f"List different columns of y, from 0 to {labels - 1}."
        refuse(_is_misplaced(indices, labels), "TopLabels", "a repeated or unknown index", advice)
    if not is_traced(scores):
        refuse(scores[:, 1:] > scores[:, :-1], "TopLabels", "a rising score", "Put the best first.")
    return TopLabels(indices.astype(np.int32), cast_keeping_order(scores))


def _is_misplaced(indices: Any, labels: Any) -> Any:
    """Where an index names no label. All of a row is marked if it names one twice."""
    ordered = indices.__array_namespace__().sort(indices, axis=1)
    repeats = (ordered[:, 1:] == ordered[:, :-1]).any(1, keepdims=True)
    return (indices < 0) | (indices >= labels) | repeats


def _reported(k: int, mean: Array, is_short: Array) -> Array:
    """The mean, unless the lists end before it is known which labels take the k places."""
    if not is_traced(is_short) and (rows := np.flatnonzero(np.asarray(is_short))).size:
        raise ValueError(
            f"TopLabels lists fewer than {k} measured labels in {rows.size} rows, first in row "
            f"{rows[0]}. Unmeasured labels take no place, so list more, or pass all the scores."
        )
    return mean


class _Rows(NamedTuple):
    """What a metric needs to know of each row's labels, listed or not."""

    best: Array  # (n, k) the largest gains, in order
    known: Array  # (n,) the number of measured labels
    weight: Array  # (n,)


@functools.partial(compiled, static=(0, 1))
def _of_dense(
    metric: _Metric, k: int, y: Array, indices: Array | None, scores: Array, weight: Array
) -> tuple[Array, Array]:
    y, _, weight = lax.stop_gradient(measured(y, y, weight))
    heaviest, failed = weight.max(1), metric.is_bad(y).any()
    weight = safe_divide(weight, heaviest[:, None])
    rows = _Rows(lax.top_k(weight * y, k)[0], (weight > 0).sum(1), heaviest)
    if indices is not None:
        failed |= _is_misplaced(indices, y.shape[1]).any()
        y, weight = (jnp.take_along_axis(cells, indices, 1) for cells in (y, weight))
    return _mean(metric, y, scores, weight, rows, failed)


def _of_sparse_y(metric: _Metric, y: Any, top: TopLabels, k: int, weight: Any) -> Array:
    """The metric from the stored values of a SciPy matrix, with a weight for each row."""
    k = _checked_k(k, y.shape)
    top, (count, labels) = _checked_top(top, y.shape, k), y.shape
    weight = as_weight(weight, (count, 1))[:, 0]
    y = y.tocsr().astype(float)  # a copy, since the next line sorts it in place
    y.sum_duplicates()
    row = np.repeat(np.arange(count), np.diff(y.indptr))
    if not is_traced(weight) and (bad := metric.is_bad(y.data) & (weight[row] > 0)).any():
        raise ValueError(
            f"y has {metric.problem} in {bad.sum()} cells, first at "
            f"[{row[bad][0]}, {y.indices[bad][0]}]. {metric.advice}"
        )
    gain = np.where(y.data > 0, y.data, 0)
    gain, place = gain[np.lexsort((-gain, row))], np.arange(y.nnz) - y.indptr[row]
    best = np.zeros((count, k))
    best[row[place < k], place[place < k]] = gain[place < k]
    rows = _Rows(cast(best), labels - np.bincount(row[np.isnan(y.data)], None, count), weight)
    # One more entry, so that there is something to index even if nothing is stored.
    stored = cast(np.r_[y.data, 0]), np.r_[y.indices, 0], np.r_[row, 0], y.indptr
    return _reported(k, *_of_stored(metric, labels, stored, top, rows))


@functools.partial(compiled, static=(0, 1))
def _of_stored(
    metric: _Metric, labels: int, stored: tuple[Array, ...], top: TopLabels, rows: _Rows
) -> tuple[Array, Array]:
    values, columns, row, starts = stored

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = low + (high - low) // 2
        is_above = (middle < high) & (columns[middle] < top.indices)
        return jnp.where(is_above, middle + 1, low), jnp.where(is_above, high, middle)

    # Each listed label is found by bisection among its row's stored columns.
    start, end = (
        jnp.broadcast_to(a[:, None], top.indices.shape) for a in (starts[:-1], starts[1:])
    )
    at, _ = lax.fori_loop(0, labels.bit_length(), halve, (start, end))
    y = jnp.where((at < end) & (columns[at] == top.indices), values[at], 0)
    rows = rows._replace(weight=lax.stop_gradient(jnp.where(rows.known > 0, rows.weight, 0)))
    y, _, weight = measured(y, y, (rows.weight[:, None] > 0).astype(y.dtype))
    failed = (metric.is_bad(values) & (rows.weight[row] > 0)).any()
    failed |= _is_misplaced(top.indices, labels).any()
    return _mean(metric, y, top.scores, weight, rows, failed)


def _mean(
    metric: _Metric, y: Array, scores: Array, weight: Array, rows: _Rows, failed: Array
) -> tuple[Array, Array]:
    """The score from the (n, at least k) listed cells; and (n,) whether a row lists too few."""
    k, is_measured, scores = rows.best.shape[1], weight > 0, lax.stop_gradient(scores)
    is_short = (rows.weight > 0) & (is_measured.sum(1) < jnp.minimum(k, rows.known))
    failed |= (jnp.isnan(scores) & is_measured).any() | is_short.any()
    # Unmeasured labels go last, even after a log-probability of −∞.
    scores = jnp.where(scores == -jnp.inf, jnp.finfo(scores.dtype).min, scores)
    scores = jnp.where(is_measured, scores, -jnp.inf)
    gain, weight = jax.vmap(functools.partial(_by_place, k))(scores, (weight * y, weight))
    share = safe_divide(rows.weight, rows.weight.max())
    each = jnp.where(share > 0, metric.of_rows(gain, weight, rows.best), 0)
    return jnp.where(failed, jnp.nan, (share * each).sum() / share.sum()), is_short


def _by_place(k: int, scores: Array, cells: tuple[Array, ...]) -> tuple[Array, ...]:
    """For one row, the (k,) expected value of each array of `cells` at the first k places."""
    top, index = lax.top_k(scores, k)
    top = sort_keys(top)
    tie = jnp.cumsum(top != jnp.r_[top[:1], top[:-1]])
    size = jnp.bincount(tie, length=k).astype(scores.dtype)
    in_last_tie = sort_keys(scores) == top[-1]  # only this one may reach beyond the k places

    def expected(values: Array) -> Array:
        means = jax.ops.segment_sum(values[index], tie, k)[tie] / size[tie]
        return jnp.where(tie == tie[-1], values.mean(where=in_last_tie), means)

    return tuple(map(expected, cells))
