"""The CART split of every node in the pool at once."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.learners.trees.by_node import NodeList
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
            deviation = y - stored(take(y, nodes.start))
        else:
            pivot = segment_max(jnp.where(weight > 0, y, -jnp.inf), nodes.start)
            deviation = jnp.where(weight > 0, y - pivot, 0)
        size = nodes.size if leaf_size > 1 else None
        terms = weight * deviation, weight, (deviation != 0).any(1).astype(y.dtype), size
        sums = running_sums(terms, nodes.first)
        moment, total, impurity, total_size = jax.tree.map(lambda a: take(a, nodes.last), sums)
        total = jnp.where(total > 0, total, 1)
        residual = weight * (deviation - stored(moment) / total)
        if not shared:  # each target has its own W, so it cannot be left out as a common factor
            residual *= lax.rsqrt(total)
        share = weight / total
        return cls(residual, share[:, 0] if shared else share, size, total_size, impurity > 0)

    def tables(self, parts: int) -> Sums:
        """What is summed over the left of a split, with the residuals in so many tables."""
        is_single = self.residual.shape[1] == 1
        residuals = [self.residual[:, 0]] if is_single else jnp.array_split(self.residual, parts, 1)
        return Sums(residuals, self.share, self.size)

    def gain(self, left: Sums, targets_axis: int = -1) -> tuple[Array, Array | None]:
        """From each feature's sums on the left: the fall in error, and the size."""
        balance = jnp.maximum(left.share * (1 - left.share), jnp.finfo(left.share.dtype).eps)
        squares = [jnp.square(part) for part in left.residuals]
        if self.share.ndim > 1:
            return (squares[0] / balance).sum(targets_axis), left.size
        total = sum(part if part.ndim == 1 else part.sum(targets_axis) for part in squares)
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
        column = _sampled_features(nodes, x, rules.features)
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


def random_splits(nodes: Nodes, x: Array, row: Array, rules: Rules) -> Split:
    """Choose the best of one uniform threshold for each feature, which needs no sort.

    `row` (C,) is the row of x (n, p) at each position.
    """
    p, listed = x.shape[1], NodeList.of(nodes.start, nodes.last)
    position, column = jnp.arange(len(row), dtype=jnp.int32), jnp.arange(p, dtype=jnp.int32)
    errors, seeds = _Errors.of(nodes, rules.leaf_size), take(nodes.seed, listed.start)

    def features(position: Array) -> Array:
        return _entry(x, _entry(row, position))

    def drawn(node: Array, ends: tuple[Array, Array]) -> Array:
        """A threshold for each feature; NaN for those that are not tried."""
        (lowest, highest), seed = ends, _entry(seeds, node)
        threshold = lowest + uniform(mix(mix(seed, 2), column)) * (highest - lowest)
        is_tried = lowest < highest
        if rules.features is not None:
            is_tried = _is_sampled(is_tried, seed, rules.features)
        return jnp.where(is_tried, jnp.where(threshold < highest, threshold, lowest), jnp.nan)

    thresholds = listed.reduce(
        lambda _, position: (features(position),) * 2,
        lambda a, b: (jnp.minimum(a[0], b[0]), jnp.maximum(a[1], b[1])),
        drawn,
    )
    tables = errors.tables(1)

    def on_the_left(node: Array, position: Array) -> Sums:
        """One row's terms, with the features last: zero where it is right of the threshold."""
        is_left = features(position) <= _entry(thresholds, node)
        return jax.tree.map(lambda a: jnp.where(is_left, _entry(a, position)[..., None], 0), tables)

    def chosen(node: Array, left: Sums) -> tuple[Array, Array, Array]:
        start, tried = _entry(listed.start, node), _entry(thresholds, node)
        gain, left_size = errors.gain(left, targets_axis=0)
        allowed = _entry(errors.is_impure, start) & ~jnp.isnan(tried)
        if left_size is not None:
            right_size = _entry(errors.total_size, start) - left_size
            allowed &= jnp.minimum(left_size, right_size) >= rules.leaf_size
        gain = jnp.where(allowed, gain, -1)
        feature = _feature_of(_priorities(gain, gain.max(), _entry(seeds, node), column, p), p)
        return gain.max() >= 0, feature, _entry(tried, feature)

    choices = listed.reduce(on_the_left, functools.partial(jax.tree.map, jnp.add), chosen)
    found, feature, threshold = (take(table, listed.number) for table in choices)
    goes_left = (take(x.ravel(), row * p + feature) <= threshold).astype(jnp.int32)
    left_count = running_count(goes_left, nodes.start)
    cut = nodes.start + take(left_count, nodes.last)
    place = jnp.where(
        goes_left > 0, nodes.start + left_count - 1, cut + position - nodes.start - left_count
    )
    found &= nodes.last > nodes.start
    return Split(found, feature, threshold, cut, source=put(position, place, position))


def _entry(table: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)


def _is_sampled(varying: Array, seed: Array, features: int | float) -> Array:
    """(p,) a uniform subset of the features that vary in a node, by selection sampling."""
    remaining = varying.sum(dtype=jnp.int32)
    if isinstance(features, int):
        wanted = jnp.full_like(remaining, features)
    else:
        wanted = jnp.maximum((features * remaining + 1e-3).astype(jnp.int32), 1)

    def consider(
        state: tuple[Array, Array], inputs: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        (wanted, remaining), (chance, varies) = state, inputs
        chosen = varies & (chance * remaining < wanted)
        return (wanted - chosen, remaining - varies), chosen

    chances = uniform(mix(mix(seed, 3), jnp.arange(len(varying))))
    return lax.scan(consider, (wanted, remaining), (chances, varying))[1]


def _sampled_features(nodes: Nodes, x: Array, features: int | float) -> Array:
    """(k, C) the subset of `_is_sampled` as a list, filled up with p, for sorted x (p, C)."""
    p, listed = len(x), NodeList.of(nodes.start, nodes.last)
    most = min(features if isinstance(features, int) else max(int(features * p + 2e-3), 1), p)

    def of_node(node: Array) -> Array:
        start, last = _entry(listed.start, node), _entry(listed.last, node)
        lowest, highest = (lax.dynamic_slice_in_dim(x, at, 1, 1)[:, 0] for at in (start, last))
        is_sampled = _is_sampled(lowest < highest, _entry(nodes.seed, start), features)

        # Entry j of the list is the number of features that pass before j + 1 have been chosen.
        def count(state: tuple[Array, Array], is_chosen: Array) -> tuple[tuple[Array, Array], None]:
            so_far = state[0] + is_chosen
            return (so_far, state[1] + (so_far <= jnp.arange(most))), None

        return lax.scan(count, (jnp.int32(0), jnp.zeros(most, jnp.int32)), is_sampled)[0][1]

    return stored(take(listed.map(of_node), listed.number).T)
