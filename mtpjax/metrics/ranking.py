"""Metrics of the order that scores put the cells in. Each takes O(n log n).

`average` pools all cells ("micro" or "pooled"), or takes the mean over rows ("example" or "row")
or over targets ("macro" or "target"). A row or target on which the metric is undefined is left
out; if all are, the result is NaN.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.values import is_traced
from mtpjax.inputs.labels import check_labels, is_other
from mtpjax.metrics.cells import grouped, grouping, lined_up, measured
from mtpjax.metrics.listening import announce
from mtpjax.numerics.moments import safe_divide
from mtpjax.numerics.segments import put, running_sums, sort_keys
from mtpjax.runtime.precision import cast
from mtpjax.runtime.programs import compiled

# One group's (y, scores, weight) -> its score as a numerator and a denominator
Ratio = Callable[[Array, Array, Array], tuple[Array, Array]]


def c_index(
    y: Any, y_hat: Any, average: str = "micro", *, weight: Any = None, per_target: bool = False
) -> Any:
    """The concordance index: of the pairs of cells that differ in y, the share ordered alike.

    A tie in y_hat counts ½.

    Args:
        y: (n, L) or (n,) true targets, with NaN where unmeasured.
        y_hat: Scores in the shape of y. Only their order matters.
        average: "micro" pools all cells, "example" takes the mean over rows, and "macro" the mean
            over targets.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar from 0 to 1, where chance is ½. It is NaN if no pair differs.

    Example:
        >>> float(c_index([1, 2, 3, 4, 4], [0, 2, 1, 2, 5]) * 9)
        7.5
    """
    announce("ranking")
    cells, by = lined_up(y, y_hat, weight), grouping(average, per_target)
    y, y_hat = cast_keeping_order(cells.y), cast_keeping_order(cells.y_hat)
    return cells.named(_averaged(_concordance, by, y, y_hat, cells.weight))


def auc(
    y: Any, y_hat: Any, average: str = "micro", *, weight: Any = None, per_target: bool = False
) -> Any:
    """The area under the ROC curve: the `c_index` of labels that are 0 or 1.

    Args:
        y: (n, L) or (n,) true labels, 0 or 1, with NaN where unmeasured.
        y_hat: Scores in the shape of y. Only their order matters.
        average: "micro" pools all cells, "example" takes the mean over rows, and "macro" the mean
            over targets.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar from 0 to 1, where chance is ½. It is NaN if no group has both kinds of label.

    Example:
        >>> float(auc([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9]))
        0.75
    """
    return _of_labels(_area, grouping(average, per_target), y, y_hat, weight)


def average_precision(
    y: Any, y_hat: Any, average: str = "micro", *, weight: Any = None, per_target: bool = False
) -> Any:
    """The mean, over the positive cells, of the precision among the cells scored as high.

    Args:
        y: (n, L) or (n,) true labels, 0 or 1, with NaN where unmeasured.
        y_hat: Scores in the shape of y. Only their order matters.
        average: "micro" pools all cells, "example" takes the mean over rows, and "macro" the mean
            over targets.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.
        per_target: Whether to give (L,) a score for each target, with their names if y has any.

    Returns:
        A scalar from 0 to 1. Higher is better. It is NaN if no cell is positive.

    Example:
        >>> float(average_precision([1, 0, 0, 1], [0.9, 0.6, 0.4, 0.1]))  # (1/1 + 2/4) / 2
        0.75
    """
    return _of_labels(_precision, grouping(average, per_target), y, y_hat, weight)


def rank_loss(y: Any, y_hat: Any, *, weight: Any = None) -> Array:
    """The mean over rows of the share of (on, off) pairs of labels where on is not scored higher.

    As in scikit-learn, a tie is an error, and a row without such a pair scores 0.

    Args:
        y: (n, L) or (n,) true labels, 0 or 1, with NaN where unmeasured.
        y_hat: Scores in the shape of y. Only their order matters.
        weight: (n,) for rows or (n, L) for cells. By default all count alike.

    Returns:
        A scalar from 0 to 1. Lower is better.

    Example:
        >>> float(rank_loss([[1, 0, 0]], [[0.5, 0.9, 0.1]]))
        0.5
    """
    return _of_labels(_misranked, "row", y, y_hat, weight)


def _of_labels(ratio: Ratio, by: str, y: Any, y_hat: Any, weight: Any) -> Any:
    """`_averaged`, for a y that must hold labels."""
    announce("ranking")
    cells = lined_up(y, y_hat, weight)
    check_labels(cells.y, "y", cells.weight, "Use c_index for real values.")
    scores = cast_keeping_order(cells.y_hat)
    return cells.named(_averaged(ratio, by, cast(cells.y), scores, cells.weight))


def cast_keeping_order(values: Any) -> Any:
    """The values cast, or their ranks where the cast would tie some that differ."""
    rounded = cast(values)
    if is_traced(values) or rounded.itemsize >= values.itemsize:
        return rounded
    if len(np.unique(rounded)) == len(np.unique(values)):
        return rounded
    ranks = np.unique(values, return_inverse=True)[1].reshape(values.shape)
    # Consecutive floats from 1 upwards, since float32 holds whole numbers only up to 2^24.
    floats = (ranks.astype(np.int32) + np.float32(1).view(np.int32)).view(np.float32)
    return np.where(np.isnan(values), rounded, floats)


@functools.partial(compiled, static=(0, 1))
def _averaged(ratio: Ratio, by: str, y: Array, y_hat: Array, weight: Array) -> Array:
    """The mean of a `ratio` over the groups of cells on which it is defined."""
    y, y_hat, weight = lax.stop_gradient(measured(y, y_hat, weight))
    failed = jnp.isnan(y_hat).any() | (is_other(y).any() & (ratio is not _concordance))
    y, y_hat, weight = (grouped(a, by) for a in (y, y_hat, weight))
    heaviest = weight.max(1)
    numerator, denominator = jax.vmap(ratio)(y, y_hat, safe_divide(weight, heaviest[:, None]))
    if by == "each":
        return jnp.where(failed | (denominator == 0), jnp.nan, safe_divide(numerator, denominator))
    group_weight = jnp.where(denominator > 0, heaviest if by == "row" else 1.0, 0)
    mean = (group_weight * safe_divide(numerator, denominator)).sum() / group_weight.sum()
    return jnp.where(failed, jnp.nan, mean)


def _run_starts(keys: Array) -> Array:
    """Where each run of equal keys begins."""
    return jnp.concatenate([jnp.ones(1, bool), keys[1:] != keys[:-1]])


def _cumsum(weight: Array, first: Array | None = None) -> Array:
    """The cumulative sum, which starts again wherever `first` is True."""
    return running_sums(weight, jnp.zeros(len(weight), bool) if first is None else first)


def _blocked_sum(terms: Array) -> Array:
    """A sum in two stages. In one, 200,000 terms were off by 4e-6 in float32."""
    block = math.isqrt(len(terms))
    return jnp.pad(terms, (0, -len(terms) % block)).reshape(-1, block).sum(0).sum()


def _by_score(y: Array, scores: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Positive and negative weight from the top score down, and where each tie begins."""
    signed = jnp.where(y > 0, weight, -weight)
    keys, signed = lax.sort((sort_keys(-scores), signed), num_keys=1, is_stable=False)
    return jnp.maximum(signed, 0), jnp.maximum(-signed, 0), _run_starts(keys)


def _pair_weights(y: Array, scores: Array, weight: Array) -> tuple[Array, Array, Array]:
    """The weight of the (on, off) pairs: in the right order, tied, and in all."""
    on, off, first = _by_score(y, scores, weight)
    on_in_tie, off_in_tie = running_sums((on, off), first)
    on_so_far = _cumsum(on)
    right = _blocked_sum(off * (on_so_far - on_in_tie))
    tied = _blocked_sum(off * on_in_tie + on * off_in_tie)
    return right, tied, on_so_far[-1] * _blocked_sum(off)


def _area(y: Array, scores: Array, weight: Array) -> tuple[Array, Array]:
    right, tied, pairs = _pair_weights(y, scores, weight)
    return right + tied / 2, pairs


def _misranked(y: Array, scores: Array, weight: Array) -> tuple[Array, Array]:
    right, _, pairs = _pair_weights(y, scores, weight)
    return jnp.maximum(pairs - right, 0), jnp.where(pairs > 0, pairs, 1)


def _precision(y: Array, scores: Array, weight: Array) -> tuple[Array, Array]:
    on, off, first = _by_score(y, scores, weight)
    on_in_tie = _cumsum(on, first)
    precision = safe_divide(_cumsum(on), _cumsum(on + off))
    # All the positive cells of a tie share the precision at its end.
    ends_tie = jnp.roll(first, -1)
    return _blocked_sum(jnp.where(ends_tie, on_in_tie * precision, 0)), _blocked_sum(on)


def _concordance(y: Array, scores: Array, weight: Array) -> tuple[Array, Array]:
    """Count the discordant pairs as the inversions between the order by score and that by y."""
    scores, y, weight = lax.sort(
        (sort_keys(scores), sort_keys(y), weight), num_keys=2, is_stable=False
    )
    first = _run_starts(scores)
    # Each cell pairs with the earlier cells that have the same score but a lower y.
    tied_below = _cumsum(weight, first) - _cumsum(weight, first | _run_starts(y))
    tied = _blocked_sum(weight * tied_below)
    y, rank = lax.sort((y, jnp.arange(len(y), dtype=jnp.int32)), num_keys=2, is_stable=False)
    weight = weight[rank]
    below = _cumsum(weight) - _cumsum(weight, _run_starts(y))
    pairs = _blocked_sum(weight * below)
    return pairs - _inversions(rank, weight) - tied / 2, pairs


def _inversions(rank: Array, weight: Array) -> Array:
    """The weight of the pairs that a permutation has out of order.

    A pair is counted at the highest bit in which its ranks differ. A stable partition on that bit
    then keeps together the ranks that still agree.
    """

    def at_bit(state: tuple[Array, Array], bit: Array) -> tuple[tuple[Array, Array], Array]:
        rank, weight = state
        high = (rank >> bit) & 1
        above = _cumsum(jnp.where(high > 0, weight, 0), _run_starts(rank >> (bit + 1)))
        highs = _cumsum(high)
        low_place = jnp.arange(len(rank), dtype=jnp.int32) - highs
        place = jnp.where(high > 0, len(rank) - highs[-1] + highs - 1, low_place)
        moved = put(rank, place, rank), put(weight, place, weight)
        return moved, _blocked_sum(jnp.where(high > 0, 0, weight * above))

    bits = jnp.arange((len(rank) - 1).bit_length(), dtype=jnp.int32)[::-1]
    _, inversions_by_bit = lax.scan(at_bit, (rank, weight), bits)
    return inversions_by_bit.sum()
