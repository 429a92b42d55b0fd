"""Conformal prediction: how unusual held-out targets were, and the intervals that follow.

Every score is unchanged by a change of units, so it may be used outside `Standardized`.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.names import unlabelled
from mtpjax.core.values import value
from mtpjax.distributions.points import Points
from mtpjax.numerics.correlation import ellipsoid_widening, share_of_pairs
from mtpjax.numerics.leverage import typical_weight
from mtpjax.numerics.moments import length, safe_divide
from mtpjax.numerics.quantiles import weighted_quantiles


@value
class Calibration:
    """The scores of m held-out rows, with their weights. Labels have only the rows' scores."""

    row_scores: Array  # (m,) of all targets together
    row_weight: Array  # (m,)
    is_whole: Array  # (m,) whether the row had no holes to be drawn
    cell_scores: Any = None  # (m, L) of each target
    cell_weight: Any = None  # (m, L)
    floor: Any = None  # (L,) as in `deviation`
    smoothing: Any = None  # the `Smoothing` of the rows' scores

    def for_new_groups(self, groups: Any, rows_too: bool = True) -> "Calibration":
        """The calibration for a row of an unseen group, if the m rows came in `groups`."""
        if groups is None:
            return self
        groups, rows, cells = jnp.asarray(unlabelled(groups)), self.row_weight, self.cell_weight
        groups = jnp.unique(groups, return_inverse=True, size=len(groups))[1]
        if rows_too:
            rows = _allowing_for(groups, self.row_scores, rows)
        if cells is not None:
            cells = jax.vmap(_allowing_for, (None, 1, 1), 1)(groups, self.cell_scores, cells)
        return dataclasses.replace(self, row_weight=rows, cell_weight=cells)


def threshold(scores: Array, weight: Array, coverage: Array) -> Array:
    """The ⌈(m + 1) coverage⌉-th smallest of the scores (m,), or infinity if they are too few.

    Under weights, the new row counts as one of the `typical_weight`.
    """
    share = coverage * (1 + typical_weight(weight) / weight.sum())
    scores = jnp.where(weight > 0, jnp.nan_to_num(scores, nan=jnp.inf, posinf=jnp.inf), 0)
    found = weighted_quantiles(scores[None, :, None], weight[None], share.reshape(1, 1))
    return jnp.where(share <= 1 + 1e-6, found.reshape(()), jnp.inf)


def _allowing_for(groups: Array, scores: Array, weight: Array) -> Array:
    """The weight (m,), with more on the highest score as far as the scores of a group are alike.

    A `threshold` leaves room for one new row. A new group needs room for as many rows as move
    together, which is Kish's design effect. `groups` (m,) are numbers below m.
    """
    fixed, counts = lax.stop_gradient((jnp.where(weight > 0, scores, 0), weight))
    fixed = jnp.minimum(fixed, threshold(fixed, counts, jnp.array(0.95)))  # against outliers
    gaps = counts * (fixed - safe_divide(counts @ fixed, counts.sum()))
    by_group = jax.ops.segment_sum(gaps, groups, len(groups))
    effect = jnp.nan_to_num(safe_divide(jnp.square(by_group).sum(), jnp.square(gaps).sum()))
    highest = jnp.where(weight > 0, scores, -jnp.inf).argmax()
    return weight.at[highest].add(jnp.maximum(effect - 1, 0) * typical_weight(weight))


def row_threshold(found: Calibration, coverage: Array) -> Array:
    """That of the whole rows, which is valid for any model; if they are too few, of all rows."""
    whole = threshold(found.row_scores, found.row_weight * found.is_whole, coverage)
    every = threshold(found.row_scores, found.row_weight, coverage)
    if found.cell_weight is not None:
        # A hole is drawn by the same estimated covariance that scores it, so it fits too well.
        targets = found.cell_weight.shape[1]
        pairs = (found.row_weight > 0).sum() * share_of_pairs(found.cell_weight)
        widening = ellipsoid_widening(targets, pairs)
        every = jnp.where(jnp.isinf(widening), jnp.inf, every * widening)
    return jnp.where(jnp.isinf(whole), every, whole)


def rounding(values: Array, unit: Array) -> Array:
    """How far casting and standardising can have moved a point from the target that it copies.

    Counts and ratings fall exactly on an interval's end, and would be lost to that.
    """
    was_rescaled = unit != 1
    return jnp.finfo(values.dtype).eps * (4 * jnp.abs(values) + 64 * unit * was_rescaled)


def central(forecast: Any, coverage: Any) -> tuple[Array, Array]:
    """(n, L) twice: the ends of a distribution's central interval."""
    low, high = forecast.quantile(0.5 + coverage * jnp.array([-0.5, 0.5]))
    return _outward(forecast, low, high) if isinstance(forecast, Points) else (low, high)


def _outward(cloud: Points, low: Array, high: Array) -> tuple[Array, Array]:
    below, above = (jnp.nan_to_num(rounding(end, cloud.unit), posinf=0) for end in (low, high))
    return low - below, high + above


def deviation(cloud: Points, floor: Array) -> Array:
    """(n, L) each target's deviation. The `floor`, in the cloud's units, keeps it from 0."""
    mean = cloud.mean()
    own = length(jnp.sqrt(cloud.weights)[..., None] * (cloud.points - mean[:, None]), 1)
    return jnp.maximum(jnp.hypot(own, floor * cloud.unit), _least_deviation(cloud))


def _least_deviation(cloud: Points) -> Array:
    """Rounding must not make a cloud of equal points miss their own value."""
    return 10 * rounding(cloud.mean(), cloud.unit) + 1e-30


def floor_of(cloud: Points, spread: Array) -> Array:
    """(L,) a fifth of these rows' usual deviation; or of a target's `spread`, if none has any."""
    own = deviation(cloud, jnp.zeros(()))
    own = jnp.where((own <= _least_deviation(cloud)).all(0), jnp.maximum(own, spread), own)
    return 0.2 * length(own / cloud.unit, 0) / len(own) ** 0.5


def cell_scores(cloud: Points, y: Array, floor: Array) -> Array:
    """(n, L) half the mass of the least central interval that holds y.

    Beyond the last point it goes on from ½, by the distance in deviations.
    """
    weights, gaps = cloud.weights[..., None], cloud.points - y[:, None]
    gaps = jnp.where(jnp.abs(gaps) < rounding(y, cloud.unit)[:, None], 0, gaps)
    tail = jnp.minimum((weights * (gaps <= 0)).sum(1), (weights * (gaps >= 0)).sum(1))
    nearest = jnp.abs(gaps).min(1, where=weights > 0, initial=jnp.inf)
    beyond = jnp.where(tail > 0, 0, nearest / deviation(cloud, floor))
    return jnp.maximum(0.5 - tail, 0) + beyond


def bounds(cloud: Points, most: Array, floor: Array) -> tuple[Array, Array]:
    """(n, L) twice: the ends of the values whose `cell_scores` are at `most` (L,)."""
    tail = jnp.maximum(0.5 - most - 1e-5, 0)[None]  # a tie must not be lost to rounding
    low, high = (s * weighted_quantiles(s * cloud.points, cloud.weights, tail)[0] for s in (1, -1))
    margin = jnp.where(most > 0.5, (most - 0.5) * deviation(cloud, floor), 0)
    is_unbounded = jnp.isinf(most) | jnp.isinf(low) | jnp.isinf(high)
    low, high = _outward(cloud, low - margin, high + margin)
    return jnp.where(is_unbounded, -jnp.inf, low), jnp.where(is_unbounded, jnp.inf, high)
