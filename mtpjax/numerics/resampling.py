"""Bootstraps and folds as weights. Rows of weight 0 take no part, as if they were deleted."""

import jax.numpy as jnp
from jax import Array

from mtpjax.numerics.hashing import mix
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


def spaced_rows(weight: Array, count: int) -> tuple[Array, Array]:
    """`count` evenly spaced live rows, and which of them are real and not padding."""
    live, rank = live_rank(weight)
    total, place = live.sum(), jnp.arange(count)
    wanted = (place * jnp.maximum(total / count, 1)).astype(jnp.int32)
    # A row without weight is sent past the end, where the scatter drops it.
    zeros, destination = jnp.zeros_like(rank), jnp.where(live, rank, len(rank))
    row_of_rank = zeros.at[destination].set(jnp.arange(len(rank), dtype=rank.dtype), mode="drop")
    return row_of_rank[jnp.minimum(wanted, total - 1)], place < total
