"""Growing one tree of a fixed depth on histograms, and sending rows down such trees."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from mtpjax.core import linalg
from mtpjax.learners.boosting.bins import Bins
from mtpjax.numerics.correlation import normal_numbers
from mtpjax.numerics.hashing import mix
from mtpjax.numerics.moments import safe_divide
from mtpjax.numerics.resampling import spaced_rows
from mtpjax.numerics.segments import stored, take
from mtpjax.runtime import batching
from mtpjax.runtime.platforms import by_platform
from mtpjax.runtime.precision import precise
from mtpjax.runtime.work import expecting

# A CPU adds a row of eight numbers to a histogram as quickly as one number. Two of the eight are
# the curvature and the count.
DIRECTIONS = 6
SKETCHED_ROWS = 1024
MOST_DEPTH = 12


class Splits(NamedTuple):
    """A complete tree. The root is node 1, and node k has the children 2k and 2k + 1.

    A node that does not split has an infinite threshold, and sends every row left.
    """

    feature: Array  # (2^depth,)
    threshold: Array  # a row goes right if its feature is above this
    missing_goes_right: Array


class Rules(NamedTuple):
    depth: int
    features: int  # how many are drawn for each level
    leaf_size: Any
    ridge: Any  # what is added to each side's curvature


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which on a CPU runs in a loop under `vmap`, where its scatters would be slow."""
    return lambda *arrays: by_platform(
        cpu=lambda: sequential_vmap(precise(function))(*arrays),
        accelerator=lambda: function(*arrays),
    )


def sketch(slopes: Array, weight: Array, seed: Array) -> Array:
    """(n, at most 6) the slopes (n, m) in a few directions, on which splits are as good.

    One step of the power method on some rows turns random directions towards the leading ones.
    The others keep a chance, so an output that resembles no other is served too.
    """
    if slopes.shape[1] <= DIRECTIONS:
        return slopes
    random = normal_numbers(mix(seed, jnp.arange(slopes.shape[1])), DIRECTIONS)
    rows, is_real = spaced_rows(weight, min(len(weight), SKETCHED_ROWS))
    some = take(slopes, rows) * is_real[:, None]
    turned = some.T @ (some @ random)
    return slopes @ linalg.qr(turned + 1e-6 * jnp.abs(turned).max() * random)[0]


def _add(table: Array, index: Array, values: Array) -> Array:
    return table.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def leaf_sums(leaf: Array, values: Array, depth: int) -> Array:
    """(2^depth, k) the sum of values (n, k) in each leaf."""
    return _add(jnp.zeros((2**depth, values.shape[1])), leaf, values)


def _histograms(bins: Bins, features: Array, node: Array, stats: Array, nodes: int) -> Array:
    """(features, nodes, bins, k) the sums of the rows' `stats` (n, k)."""
    size, width = bins.edges.shape[1], stats.shape[1]
    table = jnp.zeros((len(features) * nodes * size, width))
    first = jnp.arange(len(features), dtype=jnp.uint32) * (nodes * size)

    def feature_by_feature() -> Array:
        """Each feature's part of the table then stays in cache."""

        def add(table: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
            return _add(table, item[0] + node * size + take(bins.codes, item[1]), stats), None

        return lax.scan(add, table, (first, features))[0]

    def all_at_once() -> Array:
        """Neighbouring threads write to different features, so few wait for one another."""
        index = first + (node * size)[:, None] + take(bins.codes, features).T
        return _add(table, index, jnp.broadcast_to(stats[:, None], (*index.shape, width)))

    def by_products() -> Array:
        """A TPU multiplies far faster than it scatters."""
        by_node = jax.nn.one_hot(node, nodes)[..., None] * stats[:, None]

        def of_feature(feature: Array) -> Array:
            in_bin = jax.nn.one_hot(take(bins.codes, feature), size)
            return jnp.einsum("nak,nb->abk", by_node, in_bin)

        return lax.map(of_feature, features).reshape(table.shape)

    found = by_platform(cpu=feature_by_feature, accelerator=all_at_once, tpu=by_products)
    return found.reshape(len(features), nodes, size, width)


def _best_split(histogram: Array, missing_goes_right: Array, rules: Rules) -> Array:
    """[gain, feature's place, last bin on the left, where NaN goes] from (features, bins, k).

    The gain is Σ G² / (H + ridge) over both sides, where G is measured from the node's own mean.
    """
    by_bin = histogram.transpose(1, 2, 0)  # so that the features fill a CPU's vectors
    total = histogram[0].sum(0)
    mean = safe_divide(total[:-2], total[-2])

    def with_next_bin(left: Array, own: Array) -> tuple[Array, Array]:
        left = left + own
        weight, count = left[-2], left[-1]
        squares = sum(jnp.square(left[k] - weight * mean[k]) for k in range(len(mean)))
        sides = (weight + rules.ridge) * (total[-2] - weight + rules.ridge)
        is_allowed = (jnp.minimum(count, total[-1] - count) >= rules.leaf_size) & (sides > 0)
        return left, jnp.where(is_allowed, squares / sides, 0)

    def one_pass() -> Array:
        return lax.scan(with_next_bin, start, by_bin)[1]

    def in_parallel() -> Array:
        return jax.vmap(with_next_bin, (None, 0))(start, by_bin.cumsum(0))[1]

    start = -by_bin[0] * missing_goes_right
    gains = by_platform(cpu=one_pass, accelerator=in_parallel)
    # Features that part the rows alike must tie, or rounding would choose among them.
    best = lax.reduce_precision(gains.max(0), jnp.finfo(gains.dtype).nexp, 15)
    place = best.argmax()
    last = gains[:, place].argmax()
    # Where no row was missing, a new one goes with the larger side.
    counts = histogram[place, :, -1]
    is_larger = 2 * (counts * (jnp.arange(len(counts)) > last)).sum() > total[-1]
    side = jnp.where(counts[0] > 0, missing_goes_right, is_larger)
    return jnp.stack([best[place], place, last, side]).astype(float)


def _best_splits(bins: Bins, histograms: Array, live: Array, rules: Rules) -> Array:
    """(nodes, 4) `_best_split` for each of the first `live` nodes."""
    nodes = histograms.shape[1]

    def better(old: Array, new: Array) -> Array:
        return jnp.where(new[..., :1] > old[..., :1], new, old)

    def node_by_node() -> Array:
        def visit(number: Array, found: Array) -> Array:
            side, node = jnp.divmod(number, live)
            new = _best_split(histograms[:, node], side, rules)
            return found.at[node].set(better(found[node], new))

        with expecting(steps=nodes / 3):
            return lax.fori_loop(0, live * (1 + bins.has_missing), visit, jnp.zeros((nodes, 4)))

    def all_at_once() -> Array:
        of_side = jax.vmap(functools.partial(_best_split, rules=rules), (1, None))
        return better(of_side(histograms, jnp.array(0)), of_side(histograms, jnp.array(1)))

    return by_platform(cpu=node_by_node, accelerator=all_at_once)


def grow(
    bins: Bins,
    slopes: Array,
    curvature: Array,
    count: Array,
    seed: Array,
    rules: Rules,
    cores: bool,
    always: Array | int = -1,
) -> tuple[Splits, Array]:
    """A tree, and each row's leaf (n,).

    `slopes` (n, at most 6), `curvature` (n,) and `count` (n,) are weighted already. With `cores`,
    large data has its features parted among the cores. The feature `always` is in every draw.
    """
    (p, n), nodes, size = bins.codes.shape, 2 ** (rules.depth - 1), bins.edges.shape[1]
    width = 4 if slopes.shape[1] <= 2 else 8
    slopes = jnp.pad(slopes, ((0, 0), (0, width - 2 - slopes.shape[1])))
    stats = stored(jnp.concatenate([slopes, curvature[:, None], count[:, None]], 1))
    groups = min(batching.shares(4 * n * rules.features), rules.features) if cores else 1
    drawn = groups * math.ceil(rules.features / groups)

    def level(state: tuple[Array, Array], depth: Array) -> tuple[tuple[Array, Array], None]:
        (node, tree), live = state, 1 << depth
        order = jnp.arange(p, dtype=jnp.int32)
        if rules.features < p:  # those that vary come first
            bits = (mix(mix(seed, depth), order) >> 1) * (order != always)
            bits = jnp.where(bins.varies, bits, jnp.uint32(2**31))
            order = jnp.argsort(bits).astype(jnp.int32)

        def best_among(features: Array) -> Array:
            found = _best_splits(bins, _histograms(bins, features, node, stats, nodes), live, rules)
            return found.at[:, 1].set(take(features, found[:, 1].astype(jnp.int32)).astype(float))

        # The last feature fills the last group, so that the cores change no tree.
        features = order[jnp.minimum(jnp.arange(drawn), rules.features - 1)]
        if groups == 1:
            found = best_among(features)
        else:
            each = lax.map(best_among, features.reshape(groups, -1))
            found = each[each[..., 0].argmax(0), jnp.arange(nodes)]
        found = jnp.where(found[:, :1] > 0, found[:, 1:], jnp.array([0.0, size - 1, 0]))
        found = found.astype(jnp.uint32)
        feature, last, missing = (take(column, node) for column in found.T)
        code = bins.codes.at[feature, jnp.arange(n, dtype=jnp.uint32)].get(mode="promise_in_bounds")
        node = 2 * node + jnp.where(code == 0, missing, code > last)
        # What this writes past the live nodes, the next levels overwrite.
        return (node, lax.dynamic_update_slice_in_dim(tree, found, live, 0)), None

    start = jnp.zeros(n, jnp.uint32), jnp.zeros((2 * nodes, 3), jnp.uint32)
    leaf, tree = lax.scan(level, start, jnp.arange(rules.depth, dtype=jnp.int32))[0]
    feature, last, missing = tree.T
    return Splits(feature, bins.edges[feature, last], missing > 0), leaf


def leaves(trees: Splits, x: Array) -> Array:
    """(trees, n) the leaf that each row of x falls in, for a stack of trees."""
    (count, size), (n, p) = trees.feature.shape, x.shape
    first = size * jnp.arange(count, dtype=jnp.uint32)[:, None]
    flat, cells = jax.tree.map(jnp.ravel, trees), lax.stop_gradient(x).ravel()

    def step(_: int, node: Array) -> Array:
        split = jax.tree.map(lambda leaf: take(leaf, first + node), flat)
        own = take(cells, stored(p * jnp.arange(n, dtype=jnp.uint32) + split.feature))
        return 2 * node + jnp.where(jnp.isnan(own), split.missing_goes_right, own > split.threshold)

    return lax.fori_loop(0, size.bit_length() - 1, step, jnp.ones((count, n), jnp.uint32)) - size
