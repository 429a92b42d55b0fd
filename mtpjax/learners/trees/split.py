"""The CART split of every node in the pool at once."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.numerics.hashing import mix, uniform
from mtpjax.numerics.segments import put, running_count, running_sums, segment_max, stored, take


class Sums(NamedTuple):
    """What is summed over the left of a split."""

    residuals: list[Array]  # the targets, parted into one or more tables
    share: Array  # of the node's weight
    size: Array | None  # the rows; None if a leaf may have any size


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
    y: Array  # (C, L)
    weight: Array  # (C, 1) or (C, L)
    size: Array  # (C,) the number of rows that each position counts as

    @property
    def first(self) -> Array:
        return jnp.arange(len(self.start), dtype=jnp.int32) == self.start


class Split(NamedTuple):
    """Each position's view of its node's split. Where `found` is false the rest means nothing."""

    found: Array
    feature: Array
    threshold: Array
    cut: Array  # the first position of the right child
    source: Array  # the position whose row comes here, so that the left child's rows come first


class _Errors(NamedTuple):
    """With residuals centred on their node, a split lowers the error by Σ S² W / (W_left W_right).

    That sum is over the targets, and S is the sum of the weighted residuals on the left.
    """

    residual: Array  # (C, L)
    share: Array  # (C,) or (C, L) of the node's weight
    size: Array | None
    total_size: Any
    is_impure: Array

    @classmethod
    def of(cls, nodes: Nodes, leaf_size: int) -> "_Errors":
        y, weight, shared = nodes.y, nodes.weight, nodes.weight.shape[1] == 1
        # Measuring from one of the node's own values keeps small nodes accurate, pure ones exact.
        if shared:
            deviation = y - take(y, nodes.start)
        else:
            pivot = segment_max(jnp.where(weight > 0, y, -jnp.inf), nodes.start)
            deviation = jnp.where(weight > 0, y - pivot, 0)
        size = nodes.size if leaf_size > 1 else None
        terms = weight * deviation, weight, jnp.abs(deviation).sum(1), size
        sums = running_sums(terms, nodes.first)
        moment, total, impurity, total_size = jax.tree.map(lambda a: take(a, nodes.last), sums)
        total = jnp.where(total > 0, total, 1)
        residual = weight * (deviation - moment / total)
        if not shared:  # each target has its own W, so it cannot be left out as a common factor
            residual *= lax.rsqrt(total)
        share = weight / total
        return cls(residual, share[:, 0] if shared else share, size, total_size, impurity > 0)

    def tables(self, parts: int) -> Sums:
        """What is summed over the left of a split, with the residuals in so many tables."""
        is_single = self.residual.shape[1] == 1
        residuals = [self.residual[:, 0]] if is_single else jnp.array_split(self.residual, parts, 1)
        return Sums(residuals, self.share, self.size)

    def gain(self, left: Sums) -> tuple[Array, Array | None]:
        """From each feature's sums on the left: the fall in error, and the size."""
        balance = jnp.maximum(left.share * (1 - left.share), jnp.finfo(left.share.dtype).eps)
        squares = [jnp.square(part) for part in left.residuals]
        if self.share.ndim > 1:
            return (squares[0] / balance).sum(-1), left.size
        total = sum(part if part.ndim == 1 else part.sum(-1) for part in squares)
        return total / balance, left.size

    def allowed(self, found: tuple[Array, Array | None], leaf_size: int) -> Array:
        """The `gain` (C, features) as (features, C), with -1 where a node may not be split so."""
        (gain, left_size), allowed = found, self.is_impure
        if left_size is not None:
            allowed &= jnp.minimum(left_size.T, self.total_size - left_size.T) >= leaf_size
        return jnp.where(allowed, gain.T, -1)


def _priorities(gain: Array, best: Array, seed: Array, column: Array, p: int) -> Array:
    """(C,) the highest priority among the features whose gain is tied with `best`, or else -1.

    Gains that differ by rounding alone are tied. A priority has a random tie-breaker in its high
    bits and the feature in its lowest, so one maximum both breaks the tie and names the winner.
    """
    tied = gain >= best * (1 - 16 * jnp.finfo(gain.dtype).eps)
    # 24 bits are as many as float32 holds exactly.
    tie_breaker = ((seed | 1) * mix(jnp.uint32(0), column) >> 8).astype(jnp.int32)
    priority = (tie_breaker & -(1 << p.bit_length())) | column
    return jnp.where(tied, priority, -1).astype(gain.dtype).max(0)


def _feature_of(priority: Array, p: int) -> Array:
    return jnp.minimum(priority.astype(jnp.int32) & ((1 << p.bit_length()) - 1), p - 1)


def best_splits(nodes: Nodes, order: Array, x: Array, rules: Rules) -> Split:
    """Choose the allowed cut that lowers the weighted squared error most, summed over targets.

    `order` (p, C) holds each node's positions sorted by each feature, and `x` the features so.
    """
    p, capacity = x.shape
    position = jnp.arange(capacity, dtype=jnp.int32)
    column, tried, values = jnp.arange(p, dtype=jnp.int32)[:, None], order, x
    # The pool's last position is always spare, so it needs no gain and has no successor.
    allowed = (position < nodes.last)[:-1]
    if rules.features is not None:
        lowest, highest = (jax.vmap(take, (0, None))(x, i) for i in (nodes.start, nodes.last))
        column = _sampled_features(lowest < highest, nodes.seed, rules.features)
        cells = stored(jnp.minimum(column, p - 1) * capacity + position)
        tried, values = take(order.ravel(), cells), stored(take(x.ravel(), cells))
        column = column[:, :-1]
        allowed &= column < p
    allowed &= values[:, :-1] < values[:, 1:]
    gain = jnp.where(allowed, _gains(nodes, tried, rules.leaf_size)[:, :-1], -1)

    def node_max(values: Array) -> Array:
        return segment_max(jnp.append(values, -jnp.ones(1, values.dtype)), nodes.start)

    best = node_max(gain.max(0))
    priority = _priorities(gain, best[:-1], nodes.seed[:-1], column, p)
    winner = node_max(priority)
    # The winning feature is cut at its first tied place.
    from_end = jnp.where(priority == winner[:-1], capacity - 1 - position[:-1], 1)
    cut = capacity - node_max(from_end)
    cut, feature = jnp.minimum(cut, capacity - 1), _feature_of(winner, p)
    left, right = (take(x.ravel(), feature * capacity + at) for at in (cut - 1, cut))
    middle = left / 2 + right / 2
    source = take(order.ravel(), feature * capacity + position)
    return Split(best >= 0, feature, jnp.where(middle < right, middle, left), cut, source)


def _gains(nodes: Nodes, order: Array, leaf_size: int) -> Array:
    """(features, C) the fall in error from cutting after each position of `order`."""
    errors, y = _Errors.of(nodes, leaf_size), nodes.y
    # XLA reads a table quickest while it is under half a megabyte, so a few such tables beat one.
    parts = math.ceil(y.size * y.dtype.itemsize / 450_000)
    is_parted = errors.share.ndim == 1 and parts <= min(4, y.shape[1] // 3)
    tables = errors.tables(parts if is_parted else 1)

    def term(index: Array) -> Sums:
        return jax.tree.map(lambda table: take(table, index), tables)

    if y.shape[1] == 1 or len(order) * y.shape[1] <= 16:  # quicker, but it takes p × C × L memory
        tables = jax.tree.map(stored, tables)
        found = running_sums(term(order.T), nodes.first, finish=errors.gain)
    else:
        large_tables = parts > 1 and not is_parted
        found = running_sums(order.T, nodes.first, term, errors.gain, large_tables)
    return errors.allowed(found, leaf_size)


def random_splits(nodes: Nodes, x: Array, rules: Rules) -> Split:
    """Choose the best of one uniform threshold for each feature of x (C, p), which needs no sort.

    A node's sums are complete, and its choice is made, at its last position.
    """
    capacity, p = x.shape
    position, column = jnp.arange(capacity, dtype=jnp.int32), jnp.arange(p, dtype=jnp.int32)
    x, errors = stored(x), _Errors.of(nodes, rules.leaf_size)
    lowest, highest = (running_sums(x, nodes.first, combine=f) for f in (jnp.minimum, jnp.maximum))
    drawn = lowest + uniform(mix(mix(nodes.seed, 2)[:, None], column)) * (highest - lowest)
    drawn = stored(jnp.where(drawn < highest, drawn, lowest))
    is_left = (x <= stored(take(drawn, nodes.last))).astype(x.dtype)

    def term(row: tuple[Array, Sums]) -> Sums:
        """One row's terms for each feature: zero where the row is right of the threshold."""
        is_left, terms = row
        return jax.tree.map(lambda part: is_left.reshape(-1, *(1,) * part.ndim) * part, terms)

    gain = running_sums((is_left, errors.tables(1)), nodes.first, term, errors.gain)
    gain = errors.allowed(gain, rules.leaf_size)
    allowed = (lowest < highest).T
    if rules.features is not None:
        allowed = _is_sampled(allowed, nodes.seed, rules.features)
    gain = stored(jnp.where(allowed, gain, -1))
    best = gain.max(0)
    priority = _priorities(gain, best, nodes.seed, column[:, None], p)
    feature = _feature_of(take(priority, nodes.last), p)
    goes_left = take(is_left.ravel(), position * p + feature).astype(jnp.int32)
    left_count = running_count(goes_left, nodes.start)
    cut = nodes.start + take(left_count, nodes.last)
    place = jnp.where(
        goes_left > 0, nodes.start + left_count - 1, cut + position - nodes.start - left_count
    )
    threshold = take(drawn.ravel(), nodes.last * p + feature)
    found = take(best, nodes.last) >= 0
    return Split(found, feature, threshold, cut, source=put(position, place, position))


def _is_sampled(varying: Array, seed: Array, features: int | float) -> Array:
    """(p, C) a uniform subset of the features that vary in each node, by selection sampling."""
    seed, remaining = mix(seed, 3), varying.sum(0, dtype=jnp.int32)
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

    _, is_sampled = lax.scan(consider, (wanted, remaining), (jnp.arange(len(varying)), varying))
    return is_sampled


def _sampled_features(varying: Array, seed: Array, features: int | float) -> Array:
    """(k, C) the subset of `_is_sampled` as a list, filled up with p."""
    p = len(varying)
    most = min(features if isinstance(features, int) else max(int(features * p + 2e-3), 1), p)
    place = jnp.arange(most, dtype=jnp.int32)[:, None]

    # Entry j of the list is the number of features that pass before j + 1 have been chosen.
    def count(state: tuple[Array, Array], is_chosen: Array) -> tuple[tuple[Array, Array], None]:
        chosen_so_far, columns = state
        chosen_so_far = chosen_so_far + is_chosen
        return (chosen_so_far, columns + (chosen_so_far <= place)), None

    zeros = jnp.zeros((most, len(seed)), jnp.int32)
    (_, columns), _ = lax.scan(count, (zeros[0], zeros), _is_sampled(varying, seed, features))
    return columns
