"""A fitted forest: the values of its leaves, and what it says about new rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.protocols import Key
from mtpjax.core.values import static, value
from mtpjax.distributions.points import Points
from mtpjax.learners.trees.holes import whole_rows
from mtpjax.learners.trees.structure import Structure, descend, leaves
from mtpjax.models.abilities import Abilities, Composite, by_its_methods
from mtpjax.models.noise import Deferred, refusing_noise
from mtpjax.numerics.hashing import mix, uniform
from mtpjax.numerics.moments import safe_divide, weighted_mean
from mtpjax.numerics.segments import running_sums, take

# A split parts rows that differ in y, so small nodes hide some of the noise. Nodes of this size
# show the tails, and a forest of k trees stops 3 √k of them there.
WIDE_ROWS = 60
FEWEST_NEIGHBOURS = 8  # with fewer rows in all its leaves, it is refused a forecast


def merged(rows: Array, weights: Array) -> tuple[Array, Array]:
    """The rows (m,), with all the weight of one that is repeated on its first copy."""
    ordered = rows.sort()
    return ordered, jnp.zeros_like(weights).at[jnp.searchsorted(ordered, rows)].add(weights)


def leaf_values(trees: Structure, times: Array, features: int, y: Array, weight: Array) -> Array:
    """(trees, m, L) the weighted mean of each leaf, at its last slot."""
    overall = weighted_mean(y, weight)
    slot = jnp.arange(times.shape[1], dtype=jnp.int32)
    y, weight = take(y, trees.rows), take(weight, trees.rows) * times[..., None]
    first = ((trees.feature < features) | (slot == 0))[..., None]

    def by_leaf(terms: Any) -> Any:
        sums = running_sums(jax.tree.map(lambda a: a.reshape(times.size, -1), terms), first.ravel())
        return jax.tree.map(lambda a: a.reshape(*times.shape, -1), sums)

    # Measuring from a leaf's first value makes the mean of a pure leaf exact.
    pivot = by_leaf(jnp.where(first, lax.stop_gradient(jnp.where(weight > 0, y, overall)), 0))
    moment, total = by_leaf((weight * (y - pivot), weight))
    means = pivot + safe_divide(moment, total)
    if weight.shape[-1] == 1:
        return means
    above = overall + _nearest_measured_mean(trees, y - overall, weight)
    return jnp.where(total > 0, means, above)


def _nearest_measured_mean(trees: Structure, y: Array, weight: Array) -> Array:
    """For each slot and target, the mean in the deepest node above it that has any weight."""
    count, slots, _ = y.shape
    moment, total, measured = (
        jnp.pad(terms.cumsum(1), ((0, 0), (1, 0), (0, 0)))
        for terms in (weight * y, weight, weight > 0)
    )

    def between(sums: Array, low: Array, high: Array) -> Array:
        return jnp.take_along_axis(sums, high, 1) - jnp.take_along_axis(sums, low, 1)

    def visit(nearest: tuple[Array, Array], low: Array, high: Array) -> tuple[Array, Array]:
        low, high = low[..., None], high[..., None]
        has_weight = between(measured, low, high) > 0
        nearest_low, nearest_high = nearest
        return jnp.where(has_weight, low, nearest_low), jnp.where(has_weight, high, nearest_high)

    slot = jnp.arange(count * slots).reshape(count, slots)
    nowhere = jnp.zeros(y.shape, jnp.int32)
    _, _, nearest = descend(trees, slots, lambda split: slot >= split, visit, (nowhere, nowhere))
    return safe_divide(between(moment, *nearest), between(total, *nearest))


@value
class ForestModel(Deferred, Composite):
    """Stacked trees. Every array but `y` and `weight` leads with the trees; see `Structure`."""

    structure: Structure
    times: Array  # (trees, m) how often the bootstrap drew the row in each slot
    values: Array  # (trees, m, L) see `leaf_values`
    y: Array  # (n, L) the training targets and weights, for the predictive distribution
    weight: Array
    width: int = static()  # the most neighbours that one tree gives a row
    leaf_rows: int = static()  # about the fewest rows in a leaf
    stacks = ("structure", "times", "values")

    def _last_slots(self, x: Array) -> Array:
        _, high = leaves(self.structure, x)
        return jnp.maximum(high - 1, 0)

    def _each_tree(self, x: Array) -> Array:
        return jax.vmap(take)(self.values, self._last_slots(x))

    def predict_members(self, x: Array) -> Array:
        return self._each_tree(x).swapaxes(0, 1)

    def predict(self, x: Array) -> Array:
        (trees, size, targets), slots = self.values.shape, self._last_slots(x)
        slots += size * jnp.arange(trees, dtype=jnp.int32)[:, None]
        values = self.values.reshape(-1, targets)
        first = take(values, slots[0])  # measured from it, the mean is exact where the trees agree

        def add(total: Array, slots: Array) -> tuple[Array, None]:
            return total + (take(values, slots) - first), None

        total, _ = lax.scan(add, jnp.zeros_like(first), slots)
        return first + total / trees

    def missed(self) -> Array:
        """(trees, n) whether each tree's sample left out each training row."""
        tree = jnp.arange(len(self.times))[:, None]
        drawn = jnp.zeros((len(tree), len(self.y)), jnp.uint8)
        return drawn.at[tree, self.structure.rows].max(self.times) == 0

    def out_of_bag(self, x: Array) -> Array:
        """NaN throughout unless x is the training rows, which alone make these held out."""
        if len(x) != len(self.y):
            raise ValueError(f"x must be the {len(self.y)} training rows; got {len(x)} rows.")
        return jnp.where(self._are_training_rows(x), self.mean_over_missed(x), jnp.nan)

    def mean_over_missed(self, x: Array) -> Array:
        """(n, L) for the training rows x, the mean of the trees that did not draw each."""
        return self._each_tree(x).mean(0, where=self.missed()[..., None])

    def _are_training_rows(self, x: Array) -> Array:
        """Whether each row falls in the leaves that hold the training row of its position."""
        rows, slot = self.structure.rows, jnp.arange(self.times.shape[1])
        low, high = (jax.vmap(take)(end, rows) for end in leaves(self.structure, x))
        is_misplaced = (slot < low) | (slot >= high)
        # Features that were computed again may round to the other side of a few thresholds.
        votes = jnp.where(self.times > 0, jnp.where(is_misplaced, 1, -1), 0)
        return (jnp.zeros(len(x), votes.dtype).at[rows].add(votes) <= 0).all()

    def defers(self) -> bool:
        return self.weight.shape[-1] > 1

    def whole_rows(self) -> tuple[Array, Array]:
        """The training targets (n, L) with their holes filled in, and each row's weight (n,)."""
        if not self.defers():
            return self.y, self.weight[:, 0]
        filled = whole_rows(self.structure, self.times, self.y, self.weight, self.weight)
        return filled, self.weight.max(1)

    @property
    def _shows_noise(self) -> bool:
        return self.times.shape[-2] * self.leaf_rows >= FEWEST_NEIGHBOURS

    def abilities(self) -> Abilities:
        able = by_its_methods(self)
        return able if self._shows_noise else refusing_noise(able, "Its leaves hold too few rows.")

    def neighbours(self, x: Array, least: Any, wide: Any = 0) -> tuple[Array, Array]:
        """Training rows near each row and their weights, both (n, trees, width).

        They share its deepest node of at least `least` rows, or in some trees of `wide` rows. Each
        tree's weights sum to 1. A node with more than `width` rows gives evenly spaced ones.
        """
        sizes = jnp.stack(jnp.broadcast_arrays(least, jnp.maximum(least, wide))).reshape(2, 1, -1)
        is_wide = np.arange(len(self.times))[:, None] < 3 * len(self.times) ** 0.5
        ends = leaves(self.structure, x, sizes)
        low, high = (jnp.where(is_wide, end[1], end[0])[..., None] for end in ends)
        size, step = high - low, jnp.arange(self.width, dtype=jnp.int32)
        offset = uniform(mix(jnp.uint32(0), jnp.arange(len(low))))[:, None, None]
        spaced = ((step + offset) * (size / self.width)).astype(jnp.int32)
        within_leaf = jnp.where(size > self.width, spaced, step)
        slot = low + jnp.minimum(within_leaf, size - 1).clip(0)
        rows, times = (jax.vmap(take)(a, slot) for a in (self.structure.rows, self.times))
        weight = jnp.where(size > 0, take(self.weight.max(1), rows) * times * (step < size), 1)
        weight /= weight.sum(-1, keepdims=True)
        return rows.swapaxes(0, 1).astype(jnp.int32), weight.swapaxes(0, 1)

    def neighbours_given(
        self, x: Array, given: Array | None, least: Any, wide: Any = 0
    ) -> tuple[Array, Array]:
        """`neighbours` as (n, m), and enough of them to condition on what is `given`."""
        known = 0 if given is None else (~jnp.isnan(given)).sum(1).clip(0, 3)
        found = self.neighbours(x, jnp.maximum(least, 8 * known), wide)
        rows, weights = (lax.collapse(array, 1) for array in found)
        return (rows, weights) if given is None else jax.vmap(merged)(rows, weights)

    def distribution(self, x: Array, given: Array | None, key: Key, least: Any = 0) -> Points:
        has_tails = ((self.y != 0) & (self.y != 1) & (self.weight > 0)).any()  # labels have none
        wide = WIDE_ROWS * (has_tails & self._shows_noise)
        rows, weights = self.neighbours_given(x, given, least, wide)
        cloud = Points.of(take(self.whole_rows()[0], rows), weights)
        return cloud if given is None else cloud.given(given)

    def condition(self, x: Array, given: Array, key: Key) -> Array:
        is_known = ~jnp.isnan(given).all(1, keepdims=True)
        return jnp.where(is_known, self.distribution(x, given, key).mean(), self.predict(x))
