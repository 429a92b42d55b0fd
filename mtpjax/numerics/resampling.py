"""Bootstraps and folds as weights. Rows of weight 0 take no part, as if they were deleted."""

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.numerics.hashing import mix, uniform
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


def sample_of_rows(weight: Array, count: int) -> tuple[Array, Array]:
    """As `spaced_rows`, but a target that few rows measure gets its fair share of them."""
    if len(weight) <= count:
        return jnp.arange(len(weight)), (weight > 0).any(1)
    if weight.shape[1] == 1:
        return spaced_rows(weight, count)
    measured = weight > 0
    need = (measured / jnp.maximum(measured.sum(0), 1)).max(1)
    chance = jnp.minimum(need * (count / jnp.maximum(need.sum(), 1e-9)), 1)
    is_drawn = jnp.diff(jnp.floor(chance.cumsum() + 0.5), prepend=0) > 0
    has_holes = (measured != measured.any(1, keepdims=True)).any()
    is_needed = jnp.where(has_holes & ((need > 0).sum() > count), is_drawn, True) & (need > 0)
    return spaced_rows(is_needed[:, None], count)


def drawn_from_measured(y: Array, weight: Array, seed: Array) -> Array:
    """y (n, L), with each cell of weight 0 drawn from its column's other cells, or else 0."""
    measured = jnp.broadcast_to(weight > 0, y.shape)
    counts = measured.cumsum(0)
    bits = mix(mix(seed, live_rank(weight)[1])[:, None], jnp.arange(y.shape[1]))
    wanted = (uniform(bits) * counts[-1]).astype(counts.dtype) + 1
    donors = jax.vmap(jnp.searchsorted, 1, 1)(counts, wanted)
    drawn = jnp.take_along_axis(jnp.where(measured, y, 0), donors, 0, mode="clip")
    return jnp.where(measured, y, drawn)
