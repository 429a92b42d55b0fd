"""Filling the holes of a forest's training rows, so that each can serve as a whole neighbour."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.learners.trees.structure import Structure
from mtpjax.numerics.hashing import mix, uniform
from mtpjax.numerics.moments import safe_divide, weighted_moments
from mtpjax.numerics.resampling import drawn_from_measured, live_rank
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.branching import everywhere

TREES, CANDIDATES = 8, 96


def whole_rows(trees: Structure, times: Array, y: Array, weight: Array, rows: Array) -> Array:
    """y (n, L), with its cells of weight 0 filled in for every row that has weight in `rows`."""
    y = jnp.where(weight > 0, y, 0)
    is_whole = everywhere(((weight > 0) | ~(rows > 0).any(1, keepdims=True)).all())
    filled = functools.partial(_with_donors, trees, times, y, jnp.broadcast_to(weight, y.shape))
    return lax.cond(is_whole, lambda: y, filled)


def _with_donors(trees: Structure, times: Array, y: Array, weight: Array) -> Array:
    """y (n, L), with each hole taken from a row that measured it (hot-deck imputation).

    The candidates lie beside the row in the trees. The one that agrees best in the row's other
    targets gives its value, so the spread and the dependence between targets are both kept.
    """
    trees, times = jax.tree.map(lambda leaf: leaf[:TREES], (trees, times))
    (count, slots), (mean, deviation) = times.shape, weighted_moments(y, weight)
    tree, window = jnp.arange(count)[:, None], CANDIDATES // count
    slot_of_row = jnp.full((count, len(y)), -1, jnp.int32)
    own_slots = jnp.where(times > 0, jnp.arange(slots, dtype=jnp.int32), -1)
    slot_of_row = slot_of_row.at[tree, trees.rows].max(own_slots, mode="drop")
    z, measured = lax.stop_gradient(safe_divide(y - mean, deviation)), weight > 0

    def of_row(item: tuple[Array, Array, Array, Array]) -> Array:
        row, rank, slot, anywhere = item
        beside = slot[:, None] + jnp.arange(window) - window // 2
        is_real = (slot[:, None] >= 0) & (beside >= 0) & (beside < trees.filled[:, None])
        donors = trees.rows[tree, beside.clip(0, slots - 1)].ravel()
        has = measured[donors] & is_real.reshape(-1, 1)

        def gaps(values: Array, target: Array | slice) -> Array:
            """A donor that lacks the target is as far off as an unrelated one."""
            return jnp.where(has[:, target], jnp.square(z[donors][:, target] - values), 2)

        def fill(distance: Array, target: Array) -> tuple[Array, Array]:
            donor = donors[jnp.where(has[:, target], distance, jnp.inf).argmin()]
            is_filled = has[:, target].any() & ~measured[row, target]
            distance += jnp.where(is_filled, gaps(z[donor, target], target), 0)
            return distance, jnp.where(is_filled, y[donor, target], anywhere[target])

        tie_breakers = 1e-3 * uniform(mix(mix(jnp.uint32(2), rank), jnp.arange(len(donors))))
        start = (gaps(z[row], slice(None)) * measured[row]).sum(1) + tie_breakers
        return lax.scan(fill, start, jnp.arange(y.shape[1]))[1]

    anywhere = drawn_from_measured(y, weight, jnp.uint32(0))
    return map_batches(of_row, (jnp.arange(len(y)), live_rank(weight)[1], slot_of_row.T, anywhere))
