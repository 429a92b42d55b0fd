"""The best CART split of every node in the pool at once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.hashing import mix, uniform
from mtpjax.numerics.segments import running_sums, segment_max, stored, take

Sums = tuple[list[Array], Array, Array | None]  # of the residuals, the weights and the sizes


class Rules(NamedTuple):
    """The static settings of growth; see `Forest`."""

    depth: int | None
    leaf_size: int
    features: int | float | None
    random_thresholds: bool


class Nodes(NamedTuple):
    """The open nodes, position by position. A node is the run of positions `start` to `last`."""

    start: Array  # (C,)
    last: Array  # (C,)
    seed: Array  # (C,) the node's random bits
    order: Array  # (p, C) the node's positions, sorted by each feature
    x: Array  # (p, C) the features in that order
    y: Array  # (C, L)
    weight: Array  # (C, 1) or (C, L)
    size: Array  # (C,) the number of rows that each position counts as


class Split(NamedTuple):
    """Each position's view of its node's split. Where `found` is false the rest means nothing."""

    found: Array
    feature: Array
    threshold: Array
    cut: Array  # the first position of the right child


def best_splits(nodes: Nodes, rules: Rules) -> Split:
    """Choose the allowed cut that lowers the weighted squared error most, summed over targets."""
    p, capacity = nodes.x.shape
    position = jnp.arange(capacity, dtype=jnp.int32)
    column = jnp.arange(p, dtype=jnp.int32)[:, None]
    lowest, highest = (jax.vmap(take, (0, None))(nodes.x, i) for i in (nodes.start, nodes.last))
    # The pool's last position is always spare, so it needs no gain and has no successor.
    below, above = nodes.x[:, :-1], nodes.x[:, 1:]
    allowed = (below < above) & (position < nodes.last)[:-1]
    if rules.random_thresholds:
        drawn = lowest + uniform(mix(mix(nodes.seed, 2), column)) * (highest - lowest)
        drawn = jnp.where(drawn < highest, drawn, lowest)
        allowed &= (below <= drawn[:, :-1]) & (drawn[:, :-1] < above)
    if rules.features is not None:
        allowed &= _sample_features(lowest < highest, nodes, rules.features)[:, :-1]
    gain = jnp.where(allowed, _gains(nodes, rules.leaf_size)[:, :-1], -1)

    def spread(values: Array) -> Array:
        return segment_max(jnp.append(values, -jnp.ones(1, values.dtype)), nodes.start)

    best = spread(gain.max(0))

    # Gains that differ by rounding alone are tied. A random feature wins, at its first such cut.
    tied = gain >= best[:-1] * (1 - 16 * jnp.finfo(gain.dtype).eps)
    low_bits = (1 << p.bit_length()) - 1
    luck = ((nodes.seed[:-1] | 1) * mix(jnp.uint32(0), column) >> 8).astype(jnp.int32)
    ticket = jnp.where(tied, (luck & ~low_bits) | column, -1).astype(gain.dtype).max(0)
    winner = spread(ticket)
    cut = capacity - spread(jnp.where(ticket == winner[:-1], capacity - 1 - position[:-1], 1))
    winner = winner.astype(jnp.int32)
    cut, feature = jnp.minimum(cut, capacity - 1), jnp.minimum(winner & low_bits, p - 1)

    cell = feature * capacity + cut
    if rules.random_thresholds:
        return Split(best >= 0, feature, take(drawn.ravel(), cell - 1), cut)
    left, right = take(nodes.x.ravel(), cell - 1), take(nodes.x.ravel(), cell)
    middle = left / 2 + right / 2
    return Split(best >= 0, feature, jnp.where(middle < right, middle, left), cut)


def _gains(nodes: Nodes, leaf_size: int) -> Array:
    """(p, C) the fall in error from cutting after each position; -1 where that is not allowed.

    With residuals centred on their node, the fall is Σ_targets S² W / (W_left W_right), where S
    is the sum of the weighted residuals on the left.
    """
    y, weight = nodes.y, nodes.weight
    position = jnp.arange(len(y), dtype=jnp.int32)
    first = position == nodes.start
    shared, single = weight.shape[1] == 1, y.shape[1] == 1
    # Measuring from one of the node's own values keeps small nodes accurate and pure ones exact.
    if shared:
        deviation = y - take(y, nodes.start)
    else:
        pivot = segment_max(jnp.where(weight > 0, y, -jnp.inf), nodes.start)
        deviation = jnp.where(weight > 0, y - pivot, 0)
    size = nodes.size if leaf_size > 1 else None
    sums = running_sums((weight * deviation, weight, jnp.abs(deviation).sum(1), size), first)
    moment, total, impurity, total_size = jax.tree.map(lambda a: take(a, nodes.last), sums)
    total = jnp.where(total > 0, total, 1)
    residual = weight * (deviation - moment / total)
    if not shared:  # each target has its own W, so it cannot be left out as a common factor
        residual *= lax.rsqrt(total)
    share = weight / total
    # XLA reads a table quickest while it is under half a megabyte, so a few such tables beat one.
    parts = -(-y.size * y.dtype.itemsize // 450_000)
    is_parted = shared and parts <= min(4, y.shape[1] // 3)
    residuals = (
        [residual[:, 0]] if single else jnp.array_split(residual, parts if is_parted else 1, 1)
    )
    tables = (residuals, share[:, 0] if shared else share, size)

    def term(index: Array) -> Sums:
        return jax.tree.map(lambda table: take(table, index), tables)

    def finish(left: Sums) -> tuple[Array, Array | None]:
        balance = jnp.maximum(left[1] * (1 - left[1]), jnp.finfo(y.dtype).eps)
        squares = [jnp.square(part) for part in left[0]]
        if not shared:
            return (squares[0] / balance).sum(-1), left[2]
        return sum(part if single else part.sum(-1) for part in squares) / balance, left[2]

    if single or nodes.x.shape[0] * y.shape[1] <= 16:  # quicker, but it takes p × C × L memory
        tables = jax.tree.map(stored, tables)
        gain, left_size = running_sums(term(nodes.order.T), first, finish=finish)
    else:
        gain, left_size = running_sums(
            nodes.order.T, first, term, finish, parts > 1 and not is_parted
        )
    allowed = impurity > 0
    if left_size is not None:
        allowed &= jnp.minimum(left_size.T, total_size - left_size.T) >= leaf_size
    return jnp.where(allowed, gain.T, -1)


def _sample_features(varying: Array, nodes: Nodes, features: int | float) -> Array:
    """(p, C) a uniform subset of the features that vary in each node, by selection sampling."""
    seed = mix(nodes.seed, 3)
    remaining = varying.sum(0, dtype=jnp.int32)
    if isinstance(features, int):
        wanted = jnp.full_like(remaining, features)
    else:
        wanted = jnp.maximum((features * remaining + 1e-3).astype(jnp.int32), 1)

    def consider(
        state: tuple[Array, Array], inputs: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        (wanted, remaining), (column, varies) = state, inputs
        chosen = varies & (uniform(mix(seed, column)) * remaining < wanted)
        return (wanted - chosen, remaining - varies), chosen

    return lax.scan(consider, (wanted, remaining), (jnp.arange(len(varying)), varying))[1]
