"""Regression trees, random forests and extra-trees."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.protocols import Key, ShiftEquivariant
from mtpjax.core.values import choice, count, describe_fields, static, value
from mtpjax.learners.boosting.bins import MOST_BINS
from mtpjax.learners.boosting.forest import binned_forest
from mtpjax.learners.boosting.tree import MOST_DEPTH
from mtpjax.learners.trees.grow import Samples, grow
from mtpjax.learners.trees.model import ForestModel, leaf_values
from mtpjax.learners.trees.split import Rules
from mtpjax.learners.trees.structure import Structure
from mtpjax.numerics.hashing import mix, seed_of
from mtpjax.numerics.moments import row_weight
from mtpjax.numerics.resampling import bootstrap_counts
from mtpjax.numerics.segments import argsort
from mtpjax.runtime import batching
from mtpjax.runtime.branching import if_shared
from mtpjax.runtime.devices import across
from mtpjax.runtime.platforms import has_accelerator


@value
class Forest(ShiftEquivariant):
    """The mean of CART trees, each split chosen for the squared error summed over the targets.

    The model shows the trees as arrays: `structure`, with each split's `feature` and `threshold`
    (trees, m), and the leaves' `values` (trees, m, L). Here m is the most rows that a tree can
    hold. Its predictive distribution is the training rows that share a row's leaves, and in
    some trees a larger node, which shows the tails.

    Args:
        trees: The number of trees.
        depth: The most splits from the root to a leaf. None grows trees until their leaves are
            pure.
        leaf_size: The fewest rows in a leaf. A row of weight k counts as ⌊k⌋ rows, and at least
            one.
        features: How many of the features that vary in a node it may choose from: a count, a
            share such as 0.3, or None for all.
        bootstrap: Whether each tree draws its rows with replacement.
        splits: "best" tries every threshold. "random" tries one uniform threshold for each
            feature; with `bootstrap=False`, that gives extra-trees.
        bins: With a number, such as 64, it tries only so many thresholds, on histograms. That suits
            large data, and needs a `depth` of at most 12. Features are then drawn for each level,
            and x may hold NaN. The model keeps no rows, so a distribution needs `Calibrated`.

    Example:
        >>> model = mtp.fit(mtp.Forest(trees=10), x, y, key=key)
        >>> np.allclose(mtp.predict(model, x), mtp.predict_members(model, x).mean(0), atol=1e-5)
        True
    """

    trees: int = count(100)
    depth: int | None = count(None, least=0)
    leaf_size: int = count(1)
    features: int | float | None = static(None)
    bootstrap: bool = static(True)
    splits: str = choice("best", "random")
    bins: int | None = count(None, least=3)
    shift_invariant = True

    def __post_init__(self) -> None:
        has_depth = self.depth is not None and 1 <= self.depth <= MOST_DEPTH
        if self.bins and not (has_depth and self.bins <= MOST_BINS and self.splits == "best"):
            raise ValueError(
                f"Forest: bins, at most {MOST_BINS}, need a depth from 1 to {MOST_DEPTH} and "
                "splits='best'."
            )
        features: Any = self.features
        if isinstance(features, int | np.integer) and features > 0:
            object.__setattr__(self, "features", int(features))
        elif isinstance(features, float | np.floating) and 0 < features <= 1:
            object.__setattr__(self, "features", None if features == 1 else float(features))
        elif features is not None:
            raise ValueError(
                f"Forest: features must be a count, a share in (0, 1] or None; got {features!r}."
            )
        if self.trees > 1 and not self.random:
            raise ValueError(
                "Forest: these trees would be identical. Set bootstrap=True, features or "
                "splits='random', or use Tree()."
            )

    def __repr__(self) -> str:
        if self.trees > 1 or self.bootstrap:
            return describe_fields(self)
        return describe_fields(self, "Tree", without=("trees", "bootstrap"))

    @property
    def has_out_of_bag(self) -> bool:
        # Fewer trees leave many rows in every bag.
        return self.bootstrap and self.trees >= 20 and not self.bins

    @property
    def fills_missing(self) -> bool:
        return self.bins is not None

    @property
    def random(self) -> bool:
        return self.bootstrap or self.features is not None or self.splits == "random"

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Any:
        """Grow the trees level by level, many at once, and then average y in each leaf."""
        if self.bins:
            return binned_forest(self, x, y, weight, key)
        seeds = mix(seed_of(key), jnp.arange(self.trees))
        structure, times, values = across(self._trees, (x, y, weight), seeds)
        slots = times.shape[1]
        # A tree gives a row enough neighbours for a typical leaf, within a budget for the forest.
        leaf_at_depth = 0 if self.depth is None else 2 * slots >> self.depth
        typical_leaf = max(2 * self.leaf_size, leaf_at_depth)
        width = min(slots, max(2, 512 // self.trees, min(typical_leaf, 4096 // self.trees)))
        return ForestModel(structure, times, values, y, weight, width, typical_leaf // 2)

    def _trees(self, data: tuple[Array, ...], seeds: Array) -> tuple[Structure, Array, Array]:
        x, y, weight = data
        columns = lax.stop_gradient(x.T[:0] if self.splits == "random" else x.T)
        order = argsort(columns).T

        def of_group(weight: Array, seeds: Array) -> tuple[Structure, Array, Array]:
            draws = self._draws(weight, seeds)
            structure = self._grow(order, *lax.stop_gradient((x, y, weight)), draws, seeds)
            times = jnp.take_along_axis(draws, structure.rows.astype(jnp.int32), 1, mode="clip")
            times *= jnp.arange(times.shape[1]) < structure.filled[:, None]

            def values_of(batch: tuple[Structure, Array]) -> Array:
                trees, times = batch
                return leaf_values(trees, times, x.shape[1], y, weight)

            return structure, times, batching.map_rows(values_of, (structure, times), fewest=1)

        def fit_with(weight: Array) -> tuple[Structure, Array, Array]:
            at_once = _group_size(len(seeds), len(x), x.shape[1], y.shape[1])
            return batching.in_batches(functools.partial(of_group, weight), seeds, at_once)

        return if_shared(weight, fit_with, lambda: fit_with(weight))

    def _draws(self, weight: Array, seeds: Array) -> Array:
        """(trees, n) how often each tree holds each row."""
        if self.bootstrap:
            return bootstrap_counts(mix(seeds, 4), weight)
        return jnp.broadcast_to((weight > 0).any(1), (len(seeds), len(weight))).astype(jnp.uint8)

    def _grow(
        self,
        order: Array,
        x: Array,
        y: Array,
        weight: Array,
        draws: Array,
        seeds: Array,
    ) -> Structure:
        n = len(x)
        # The chance that a bootstrap holds more rows than this is below 1e-13.
        slots = min(n, math.ceil(0.6322 * n + 4 * math.sqrt(n))) if self.bootstrap else n
        size = jnp.clip(jnp.floor(row_weight(weight)[:, 0]), 1, self.leaf_size)
        # Scaling by powers of two keeps the squares in range and rounds nothing.
        y, weight = (a * _binary_scale(jnp.abs(a).max()) for a in (y, weight))
        rules = Rules(self.depth, self.leaf_size, self.features, self.splits == "random")
        return grow(Samples(order, x, y, weight, size, draws, seeds), slots, rules)


def _group_size(trees: int, rows: int, features: int, targets: int) -> int:
    """How many trees grow in one pool, which changes their gains by rounding at most."""
    if has_accelerator():
        return trees
    of_one_tree = rows * math.log2(rows + 1) * features * (8 + targets)  # nanoseconds
    # A pool runs half empty while its last trees finish, so there is one for each core, or
    # more where a pool would hold the machine for seconds.
    groups = batching.shares(trees * of_one_tree / 4)
    groups *= math.ceil(trees / groups / max(1e9 / of_one_tree, 10))
    return math.ceil(trees / groups)


def _binary_scale(largest: Array) -> Array:
    """The power of two that scales `largest` to lie between ½ and 1."""
    return jnp.ldexp(jnp.ones_like(largest), -jnp.frexp(largest)[1])


def Tree(
    depth: int | None = None,
    leaf_size: int = 1,
    features: int | float | None = None,
    splits: str = "best",
) -> Forest:
    """One CART tree on all the rows.

    Args:
        depth: The most splits from the root to a leaf. None grows it until its leaves are pure.
        leaf_size: The fewest rows in a leaf.
        features: How many of the features that vary in a node it may choose from: a count, a
            share such as 0.3, or None for all.
        splits: "best" tries every threshold, and "random" one uniform threshold for each feature.

    Returns:
        A `Forest` of one tree, without the bootstrap.

    Example:
        >>> model = mtp.fit(mtp.Tree(depth=2), x, y)
        >>> len(np.unique(mtp.predict(model, x), axis=0))  # one prediction for each leaf
        4
    """
    return Forest(1, depth, leaf_size, features, False, splits)
