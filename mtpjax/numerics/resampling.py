"""Bootstraps and folds as weights. Rows of weight 0 take no part, as if they were deleted."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.numerics.hashing import mix, uniform
from mtpjax.numerics.moments import row_weight, safe_divide
from mtpjax.numerics.segments import running_count


def live_rank(weight: Array) -> tuple[Array, Array]:
    """Whether each row has any weight, and how many such rows come before it."""
    live = (weight > 0).any(1)
    return live, running_count(live) - live


def bootstrap_counts(seeds: Array, weight: Array) -> Array:
    """(len(seeds), n) how often each row is drawn, in as many draws as there are live rows."""
    live, rank = live_rank(weight)
    total, draw = live.sum(dtype=jnp.uint32), jnp.arange(len(live), dtype=jnp.uint32)
    drawn = mix(seeds[:, None], draw) % jnp.maximum(total, 1)
    counts = jnp.zeros(drawn.shape, jnp.uint8)
    counts = counts.at[jnp.arange(len(seeds))[:, None], drawn].add((draw < total).astype(jnp.uint8))
    return jnp.where(live, counts[:, rank], 0)


def live_first(weight: Array) -> tuple[Array, Array]:
    """(n,) the rows that have any weight, in their order and then zeros; and their number."""
    live, rank = live_rank(weight)
    # A row without weight is sent past the end, where the scatter drops it.
    zeros, destination = jnp.zeros_like(rank), jnp.where(live, rank, len(rank))
    rows = zeros.at[destination].set(jnp.arange(len(rank), dtype=rank.dtype), mode="drop")
    return rows, live.sum()


def spaced_rows(weight: Array, count: int) -> tuple[Array, Array]:
    """`count` evenly spaced live rows, and which of them are real and not padding."""
    (row_of_rank, total), place = live_first(weight), jnp.arange(count)
    wanted = (place * jnp.maximum(total / count, 1)).astype(jnp.int32)
    return row_of_rank[jnp.minimum(wanted, total - 1)], place < total


def rough_quantiles(y: Array, weight: Array, levels: tuple[float, ...]) -> Array:
    """(levels, L) from the measured cells of at most 1,024 rows; NaN for a target without any."""
    rows, is_real = spaced_rows(weight, min(len(y), 1024))
    some = jnp.where(is_real[:, None] & (weight[rows] > 0), y[rows], jnp.nan)
    return jnp.nanquantile(some, jnp.array(levels), 0)


def sample_of_rows(weight: Array, count: int) -> tuple[Array, Array]:
    """At most `count` rows, and how many rows each stands for, which is 0 for padding.

    A row's chance follows its share of a target's weight. So rows that hardly count take no room,
    and a target that few rows measure gets its part.
    """
    if len(weight) <= count:
        return jnp.arange(len(weight)), (weight > 0).any(1).astype(float)
    weight = lax.stop_gradient(weight)
    need = safe_divide(weight, weight.sum(0)).max(1)
    chance = need
    for _ in range(3):  # what a certain row cannot use goes to the others
        chance = jnp.minimum(chance * safe_divide(count, chance.sum()), 1)
    chance = jnp.where((need > 0).sum() <= count, need > 0, chance)
    is_drawn = (jnp.diff(jnp.floor(chance.cumsum() + 0.5), prepend=0) > 0) & (chance > 0)
    rows, is_real = spaced_rows(is_drawn[:, None], count)
    return rows, safe_divide(is_real.astype(float), chance[rows])


def drawn_from_measured(y: Array, weight: Array, seed: Array) -> Array:
    """y (n, L), with each cell of weight 0 drawn from its column's other cells, or else 0."""
    measured = jnp.broadcast_to(weight > 0, y.shape)
    counts = measured.cumsum(0)
    bits = mix(mix(seed, live_rank(weight)[1])[:, None], jnp.arange(y.shape[1]))
    wanted = (uniform(bits) * counts[-1]).astype(counts.dtype) + 1
    donors = jax.vmap(jnp.searchsorted, 1, 1)(counts, wanted)
    drawn = jnp.take_along_axis(jnp.where(measured, y, 0), donors, 0, mode="clip")
    return jnp.where(measured, y, drawn)


def drawn_rows(seed: Array, weight: Array, shape: tuple[int, ...]) -> Array:
    """Row indices, drawn in proportion to the rows' weights."""
    cumulative = row_weight(weight)[:, 0].cumsum()
    counters = jnp.arange(jnp.zeros(shape).size).reshape(shape)
    draws = uniform(mix(seed, counters)) * cumulative[-1]
    return jnp.searchsorted(cumulative, draws, side="right").clip(0, len(cumulative) - 1)
