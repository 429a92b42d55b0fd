"""A random forest on histograms, which `Forest(bins=...)` fits."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.values import value
from mtpjax.learners.boosting.bins import Bins
from mtpjax.learners.boosting.tree import (
    Rules,
    Splits,
    grow,
    leaf_sums,
    leaves,
    one_at_a_time,
    sketch,
)
from mtpjax.models.abilities import Abilities, Composite, by_its_methods
from mtpjax.numerics.hashing import mix, seed_of
from mtpjax.numerics.moments import length, safe_divide, weighted_mean
from mtpjax.numerics.resampling import bootstrap_counts
from mtpjax.numerics.segments import take
from mtpjax.runtime.devices import map_across


@value
class BinnedForestModel(Composite):
    """Complete trees, stacked. It keeps no rows, so its size does not follow theirs."""

    splits: Splits  # each (trees, 2^depth)
    values: Array  # (trees, 2^depth, L) less the `level`
    level: Array  # (L,)
    stacks = ("splits", "values")

    def abilities(self) -> Abilities:
        advice = "With bins it keeps no rows. Leave them out, or use cross_predict."
        return by_its_methods(self).refusing("out_of_bag", advice=advice)

    def predict_members(self, x: Array) -> Array:
        return self.level + jax.vmap(take)(self.values, leaves(self.splits, x)).swapaxes(0, 1)

    def predict(self, x: Array) -> Array:
        def add(total: Array, tree: tuple[Splits, Array]) -> tuple[Array, None]:
            return total + take(
                tree[1], leaves(jax.tree.map(lambda a: a[None], tree[0]), x)[0]
            ), None

        total = lax.scan(add, jnp.zeros((len(x), len(self.level))), (self.splits, self.values))[0]
        return self.level + total / len(self.values)


def _leaf_means(leaf: Array, y: Array, weight: Array, depth: int) -> Array:
    """(2^depth, L). A leaf with no weight on a target takes the nearest node above with some."""
    moment, total = leaf_sums(leaf, weight * y, depth), leaf_sums(leaf, weight, depth)
    if weight.shape[1] == 1:
        return safe_divide(moment, total)
    means = jnp.zeros((1, y.shape[1]))
    for level in range(1, depth + 1):
        top, bottom = (a.reshape(2**level, -1, a.shape[1]).sum(1) for a in (moment, total))
        means = jnp.where(bottom > 0, safe_divide(top, bottom), means.repeat(2, 0))
    return means


def binned_forest(forest: Any, x: Array, y: Array, weight: Array, key: Any) -> BinnedForestModel:
    """The trees of a `Forest`, each grown on at most six directions of the targets."""
    level, p, share = weighted_mean(y, weight), x.shape[1], forest.features
    drawn = p if share is None else share if isinstance(share, int) else math.floor(share * p)
    rules = Rules(forest.depth, min(max(drawn, 1), p), forest.leaf_size, 0.0)
    bins = Bins.of(*lax.stop_gradient((x, weight)), forest.bins)
    y = jnp.where(weight > 0, y - level, 0)
    weight = safe_divide(weight, lax.stop_gradient(weight.max()))

    def tree(shared: tuple[Bins, Array, Array], seed: Array) -> tuple[Splits, Array]:
        bins, y, weight = shared
        if forest.bootstrap:
            weight = weight * bootstrap_counts(mix(seed, 4)[None], weight).T
        fixed_y, fixed = lax.stop_gradient((y, weight))
        slopes = sketch(safe_divide(fixed * fixed_y, length(fixed_y)), fixed, mix(seed, -2))
        counts = (fixed > 0).any(1).astype(float)
        splits, leaf = one_at_a_time(functools.partial(grow, rules=rules, cores=False))(
            bins, slopes, fixed.mean(1), counts, seed
        )
        return splits, _leaf_means(leaf, y, weight, forest.depth)

    seeds = mix(seed_of(key), jnp.arange(forest.trees))
    splits, values = map_across(tree, (bins, y, weight), seeds, 1)
    return BinnedForestModel(splits, values, level)
