"""Conditioning one row's weighted points on known targets, without resting on a few of them.

A kernel favours the points near the known values. It is widened until enough points count, and a
linear regression among those then moves each to the known values (Beaumont et al., Genetics 2002).
With many known targets the kernel is flat, and this is Gaussian conditioning.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.numerics.correlation import gain
from mtpjax.numerics.moments import length, safe_divide, safe_sqrt

_WIDENINGS = np.append(0.5 ** np.arange(20), 0)[:, None]  # factors of the squared distance


def effective_size(weights: Array) -> Array:
    """The number of equal weights that would be as even as these, which sum to 1."""
    return 1 / jnp.square(weights).sum(-1)


def conditioned(points: Array, weights: Array, known: Array) -> tuple[Array, Array]:
    """New points (m, L) and weights (m,), given `known` (L,), which is NaN where unknown."""
    center = weights @ points
    offsets = jnp.where(weights[:, None] > 0, points - center, 0)
    spread = length(jnp.sqrt(weights)[:, None] * offsets, 0)
    informs = ~jnp.isnan(known) & (spread > 0)
    z = jnp.nan_to_num(safe_divide(offsets, spread))
    gaps = jnp.where(informs, safe_divide(jnp.nan_to_num(known) - center, spread) - z, 0)
    near = _near(gaps, weights, informs.sum())

    mean = near @ z
    covariance = (near[:, None] * (z - mean)).T @ (z - mean)
    share = jnp.minimum(informs.sum() / effective_size(near), 0.5)  # of the points, spent on slopes
    ridge = jnp.square(share) * jnp.diagonal(covariance) + 1e-5
    moved = z + gaps @ gain(covariance + jnp.diag(ridge), informs)
    # Slopes fit their own points better than a new one.
    moved += (safe_sqrt((1 + share) / (1 - share)) - 1) * (moved - near @ moved)
    stays_a_label = ((points == 0) | (points == 1)).all(0)
    floor, ceiling = _floor(points, weights), -_floor(-points, weights)
    points = jnp.where(stays_a_label, points, (points + spread * (moved - z)).clip(floor, ceiling))
    return jnp.where(jnp.isnan(known), points, known), near


def _floor(points: Array, weights: Array) -> Array:
    """(L,) the least value where many points share it, as counts do 0; elsewhere −∞."""
    is_live = weights[:, None] > 0
    least = points.min(0, where=is_live, initial=jnp.inf)
    is_least = is_live & (points == least)
    return jnp.where((is_least.sum(0) >= 3) & (weights @ is_least > 0.05), least, -jnp.inf)


def _near(gaps: Array, weights: Array, dimensions: Array) -> Array:
    """The weights under the narrowest kernel that leaves enough points."""
    size = effective_size(weights)
    # Half the bandwidth of Scott's rule, which is too wide for a cloud with several modes.
    distance = 2 * jnp.square(gaps).sum(1) * size ** (2 / (4 + dimensions))
    log_weights = jnp.log(jnp.where(weights > 0, weights, 1)) - _WIDENINGS * distance
    candidates = jax.nn.softmax(log_weights, 1, where=weights > 0)
    # Points that match exactly, as labels do, need no neighbours unless they are very few.
    matches = (candidates * (distance == 0)).sum(1) > 0.99
    enough = jnp.minimum(jnp.where(matches, 5, 10 + 10 * dimensions), 0.75 * size)
    return candidates[(effective_size(candidates) >= enough).argmax()]
