"""Quantiles of weighted points."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.runtime.batching import in_batches

# A search reads the points 32 times. From about so many searches on, one sort is quicker.
MOST_SEARCHES = 8


def weighted_quantiles(points: Array, weights: Array, shares: Array) -> Array:
    """(k, n, L) the lowest of points (n, m, L) with each of `shares` (k, L or 1) at or below it."""
    shares = jnp.broadcast_to(shares * (1 - 1e-6), (len(shares), points.shape[2]))
    find = _by_search if len(shares) <= MOST_SEARCHES else _by_sorting

    def of_row(row: tuple[Array, Array]) -> Array:
        values, weights = lax.stop_gradient((row[0].T, row[1]))
        # XLA may compute the points anew for each comparison, and round them differently each time.
        values = lax.optimization_barrier(values)
        index = find(values, weights, shares * weights.sum())
        return jnp.take_along_axis(row[0], index, 0, mode="clip")

    rows_in_cache = max(2**16 // points[:1].size, 1) if len(points) else 1
    return in_batches(jax.vmap(of_row), (points, weights), rows_in_cache).swapaxes(0, 1)


def _by_sorting(values: Array, weights: Array, needed: Array) -> Array:
    order = values.argsort(1)
    reached = (weights[order].cumsum(1) >= needed[..., None]) & (weights[order] > 0)
    return jnp.take_along_axis(order, reached.argmax(2).T, 1).T


def _by_search(values: Array, weights: Array, needed: Array) -> Array:
    """Find the answer's bits one by one, from the highest. Floats are ordered as those are."""
    width = 8 * values.dtype.itemsize
    bits = lax.bitcast_convert_type(values, f"uint{width}")
    top = jnp.ones((), bits.dtype) << (width - 1)
    keys = jnp.where(bits >= top, ~bits, bits | top)

    def with_next_bit(place: Array, found: Array) -> Array:
        trial = found | (top >> jnp.asarray(place, top.dtype))
        below = jnp.where(keys < trial[..., None], weights, 0).sum(2)
        return jnp.where((below < needed) | (below == 0), trial, found)

    found = lax.fori_loop(0, width, with_next_bit, jnp.zeros(needed.shape, bits.dtype))
    return jnp.where(keys == found[..., None], jnp.arange(len(weights)), 0).max(2)
