"""The CART split of every node in the pool at once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.learners.trees.by_node import NodeList
from mtpjax.numerics.hashing import mix, uniform
from mtpjax.numerics.segments import (
    entry,
    gather_rows,
    put,
    running_count,
    running_sums,
    segment_max,
    stored,
    take,
)


class Sums(NamedTuple):
    """What is summed over the left of a split."""

    residual: Array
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
            deviation = y - gather_rows(y, nodes.start)
        else:
            pivot = segment_max(jnp.where(weight > 0, y, -jnp.inf), nodes.start)
            deviation = jnp.where(weight > 0, y - pivot, 0)
        size = nodes.size if leaf_size > 1 else None
        terms = weight * deviation, weight, (deviation != 0).any(1).astype(y.dtype), size
        sums = running_sums(terms, nodes.first)
        moment = gather_rows(sums[0], nodes.last)
        total, impurity, total_size = jax.tree.map(lambda a: take(a, nodes.last), sums[1:])
        total = jnp.where(total > 0, total, 1)
        residual = weight * (deviation - moment / total)
        if not shared:  # each target has its own W, so it cannot be left out as a common factor
            residual *= lax.rsqrt(total)
        share = weight / total
        return cls(residual, share[:, 0] if shared else share, size, total_size, impurity > 0)

    def tables(self) -> Sums:
        """What is summed over the left of a split, at each position."""
        is_single = self.residual.shape[1] == 1
        return Sums(self.residual[:, 0] if is_single else self.residual, self.share, self.size)

    def gain(self, left: Sums, position: Array, leaf_size: int, targets_axis: int = -1) -> Array:
        """The fall in error for each feature's sums on the left, in the node at `position`.

        It is -1 where a side would be too small.
        """
        balance = jnp.maximum(left.share * (1 - left.share), jnp.finfo(left.share.dtype).eps)
        squares = jnp.square(left.residual)
        if self.share.ndim > 1:
            gain = (squares / balance).sum(targets_axis)
        else:
            gain = (squares if squares.ndim == 1 else squares.sum(targets_axis)) / balance
        if left.size is None:
            return gain
        smaller = jnp.minimum(left.size, entry(self.total_size, position) - left.size)
        return jnp.where(smaller >= leaf_size, gain, -1)


def _is_tied(gain: Array, best: Array) -> Array:
    """Gains that differ by rounding alone are tied."""
    return gain >= best * (1 - 16 * jnp.finfo(gain.dtype).eps)


def _winner(gain: Array, seed: Array, feature: Array, p: int) -> Array:
    """The feature with the best gain (k,), and among tied ones a random one.

    A priority has a random tie-breaker in its high bits and the feature in its lowest, so one
    maximum both breaks the tie and names the winner.
    """
    tie_breaker = ((seed | 1) * mix(jnp.uint32(0), feature) >> 8).astype(jnp.int32)
    priority = (tie_breaker & -(1 << p.bit_length())) | feature
    highest = jnp.where(_is_tied(gain, gain.max()), priority, -1).max()
    return jnp.minimum(highest & ((1 << p.bit_length()) - 1), p - 1)


def best_splits(nodes: Nodes, x: Array, row: Array, order: Array, rules: Rules) -> Split:
    """Choose the allowed cut that lowers the weighted squared error most, summed over targets.

    `row` (C,) is the row of x (n, p) at each position, and `order` (C, p) holds each node's
    positions sorted by each feature.
    """
    (capacity, p), listed = order.shape, NodeList.of(nodes.start, nodes.last)
    position, column = jnp.arange(capacity, dtype=jnp.int32), jnp.arange(p, dtype=jnp.int32)
    errors, first_cell = _Errors.of(nodes, rules.leaf_size), stored(row * p)

    def value(position: Array, feature: Array) -> Array:
        return take(x.ravel(), take(first_cell, position) + feature)

    def sorted_at(position: Array, feature: Array) -> Array:
        return take(order.ravel(), position * p + feature)

    tried, features, subsets = order, column, None
    if rules.features is not None:
        subsets = _sampled_features(
            nodes, listed, lambda at: value(entry(order, at), column), p, rules.features
        )
        features = gather_rows(jnp.minimum(subsets, p - 1), listed.number)
        tried = stored(sorted_at(position[:, None], features))
    values, gains = stored(value(tried, features)), _gains(nodes, errors, tried, rules.leaf_size)

    def gain_after(node: Array, position: Array) -> Array:
        # The pool's last position is always spare, so every other has a successor.
        is_gap = entry(values, position) < entry(values, position + 1)
        return jnp.where(is_gap & (position < entry(listed.last, node)), entry(gains, position), -1)

    def chosen(node: Array, gain: Array) -> tuple[Array, Array, Array]:
        """The node's best gain, its feature, and that feature's place among those tried."""
        own = column if subsets is None else entry(subsets, node)
        gain = jnp.where(own < p, gain, -1)
        feature = _winner(gain, entry(nodes.seed, entry(listed.start, node)), own, p)
        return gain.max(), feature, jnp.minimum((own < feature).sum(dtype=jnp.int32), len(own) - 1)

    choices = listed.reduce(gain_after, jnp.maximum, chosen)
    best, feature, place = (take(table, listed.number) for table in choices)
    gain, ordered = (take(a.ravel(), position * a.shape[1] + place) for a in (gains, values))
    cut, threshold = _first_cut(_is_tied(gain, best), ordered, nodes.start)
    found = (best >= 0) & errors.is_impure & (nodes.last > nodes.start)
    return Split(found, feature, threshold, cut, sorted_at(position, feature))


def _first_cut(is_best: Array, ordered: Array, start: Array) -> tuple[Array, Array]:
    """(C,) the cut after each node's first best position, and a threshold between its values."""
    capacity = len(ordered)
    is_cut = is_best & (ordered < jnp.append(ordered[1:], ordered[-1:]))
    from_end = jnp.where(is_cut, capacity - 1 - jnp.arange(capacity, dtype=jnp.int32), 1)
    cut = jnp.minimum(capacity - segment_max(from_end, start), capacity - 1)
    left, right = take(ordered, cut - 1), take(ordered, cut)
    middle = left / 2 + right / 2
    return cut, jnp.where(middle < right, middle, left)


def _gains(nodes: Nodes, errors: _Errors, order: Array, leaf_size: int) -> Array:
    """(C, features) the fall in error from cutting after each position of `order`."""
    tables, position = errors.tables(), jnp.arange(len(order), dtype=jnp.int32)

    def gain(left: Sums, item: tuple[Any, Array]) -> Array:
        return errors.gain(left, item[1], leaf_size)

    def terms(index: Array) -> Sums:
        return jax.tree.map(lambda table: take(table, index), tables)

    targets = nodes.y.shape[1]
    if targets == 1 or order.shape[1] * targets <= 16:  # quicker, but it takes p × C × L memory
        tables = jax.tree.map(stored, tables)
        return running_sums((terms(order), position), nodes.first, lambda item: item[0], gain)
    return running_sums((order, position), nodes.first, lambda item: terms(item[0]), gain)


def random_splits(nodes: Nodes, x: Array, row: Array, rules: Rules) -> Split:
    """Choose the best of one uniform threshold for each feature, which needs no sort.

    `row` (C,) is the row of x (n, p) at each position.
    """
    p, listed = x.shape[1], NodeList.of(nodes.start, nodes.last)
    position, column = jnp.arange(len(row), dtype=jnp.int32), jnp.arange(p, dtype=jnp.int32)
    errors, seeds = _Errors.of(nodes, rules.leaf_size), take(nodes.seed, listed.start)

    def features(position: Array) -> Array:
        return entry(x, entry(row, position))

    def drawn(node: Array, ends: tuple[Array, Array]) -> Array:
        """A threshold for each feature; NaN for those that are not tried."""
        (lowest, highest), seed = ends, entry(seeds, node)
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
    tables = errors.tables()

    def on_the_left(node: Array, position: Array) -> Sums:
        """One row's terms, with the features last: zero where it is right of the threshold."""
        is_left = features(position) <= entry(thresholds, node)
        return jax.tree.map(lambda a: jnp.where(is_left, entry(a, position)[..., None], 0), tables)

    def chosen(node: Array, left: Sums) -> tuple[Array, Array, Array]:
        start, tried = entry(listed.start, node), entry(thresholds, node)
        gain = errors.gain(left, start, rules.leaf_size, targets_axis=0)
        gain = jnp.where(entry(errors.is_impure, start) & ~jnp.isnan(tried), gain, -1)
        feature = _winner(gain, entry(seeds, node), column, p)
        return gain.max() >= 0, feature, entry(tried, feature)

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


def _sampled_features(
    nodes: Nodes,
    listed: NodeList,
    sorted_x: Callable[[Array], Array],
    p: int,
    features: int | float,
) -> Array:
    """(nodes, k) the subset of `_is_sampled` as a list, filled up with p.

    `sorted_x` gives the features (p,) at a position, with each one sorted within the nodes.
    """
    most = min(features if isinstance(features, int) else max(int(features * p + 2e-3), 1), p)

    def of_node(node: Array) -> Array:
        start, last = entry(listed.start, node), entry(listed.last, node)
        is_sampled = _is_sampled(
            sorted_x(start) < sorted_x(last), entry(nodes.seed, start), features
        )

        # Entry j of the list is the number of features that pass before j + 1 have been chosen.
        def count(state: tuple[Array, Array], is_chosen: Array) -> tuple[tuple[Array, Array], None]:
            so_far = state[0] + is_chosen
            return (so_far, state[1] + (so_far <= jnp.arange(most))), None

        return lax.scan(count, (jnp.int32(0), jnp.zeros(most, jnp.int32)), is_sampled)[0][1]

    return listed.map(of_node)
