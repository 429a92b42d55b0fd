"""Predicting the mode of a forest's neighbours, with the smoothing chosen out of bag.

A node of a tree is a range of slots, so stopping the descent early gives larger leaves for free.
One forest thus offers every neighbourhood, from a few rows to all of them.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.protocols import Key, ShiftEquivariant
from mtpjax.core.values import number, value
from mtpjax.distributions.points import Points
from mtpjax.learners.trees.forest import Forest
from mtpjax.learners.trees.model import ForestModel
from mtpjax.learners.trees.structure import leaves
from mtpjax.losses.of_predictions import SoftUCF
from mtpjax.losses.totals import total_loss
from mtpjax.models.questions import prediction_of
from mtpjax.numerics.hashing import mix, uniform
from mtpjax.numerics.modes import soft_mode
from mtpjax.numerics.moments import row_weight, safe_divide
from mtpjax.numerics.resampling import spaced_rows
from mtpjax.numerics.segments import take
from mtpjax.numerics.training import without_gradient
from mtpjax.runtime.batching import map_batches, map_rows

# The candidates: neighbourhoods of at least these powers of a tree's rows, and the forest's mean.
POWERS = np.array([0, 0.3, 0.55, 0.7, 0.85, 1.1])
TRIAL_POINTS, FINAL_POINTS = 128, 512

Ranges = tuple[Array, Array]  # each node's first slot, and the one after its last


def _temperature(leaf_size: Array) -> Array:
    """How soft the ball's edge is, as a share of its radius: a bandwidth that falls as n^(−1/5)."""
    return 0.35 * jnp.minimum(30 / leaf_size, 1) ** 0.2


def _cloud(
    forest: ForestModel, whole_rows: Any, ranges: Ranges, trees: Array
) -> tuple[Array, Array]:
    """Points (L, m) and weights for one row: a neighbour from its range in each of `trees` (m,)."""
    low, high = (take(end, trees) for end in ranges)
    # `trees` repeats in cycles. Successive draws from one tree step by the golden ratio, which
    # spaces them evenly over its range.
    draw = jnp.arange(len(trees))
    cycle_length = 1 + (trees[1:] != trees[0]).cumprod().sum()
    cycle = draw // cycle_length
    share = (uniform(mix(jnp.uint32(0), trees)) + 0.618034 * cycle) % 1
    offset = (share * (high - low)).astype(jnp.int32)
    slot = low + jnp.minimum(offset, jnp.maximum(high - low - 1, 0))
    rows = take(forest.structure.rows.ravel(), trees * forest.times.shape[1] + slot)
    points, weight = (take(column, rows) for column in whole_rows)
    return points.T, weight


@value
class ModalModel:
    """A forest with the smoothing that did best out of bag."""

    forest: ForestModel
    delta: Array
    leaf_size: Array  # the fewest rows in a neighbourhood; 0 stands for the forest's mean
    scores: Array  # each candidate's out-of-bag soft UCF, the mean's first

    def distribution(self, x: Array, given: Array | None, key: Key) -> Points:
        return self.forest.distribution(x, given, key, self.leaf_size)

    def condition(self, x: Array, given: Array | None, key: Key) -> Array:
        ranges = leaves(self.forest.structure, x, self.leaf_size)
        trees = jnp.arange(FINAL_POINTS, dtype=jnp.int32) % len(self.forest.times)
        clouds = jax.vmap(_cloud, (None, None, 1, None))
        points, weights = clouds(self.forest, self.forest.whole_rows(), ranges, trees)
        cloud, radius = Points.of(points.swapaxes(1, 2), weights), self.delta / 2
        cloud = cloud if given is None else cloud.given(given)
        mean = self.forest.predict(x) if given is None else cloud.mean()
        points = ((cloud.points - mean[:, None]) / radius).swapaxes(1, 2)
        temperature = _temperature(jnp.maximum(self.leaf_size, 1))

        def mode_of(points: Array, weights: Array) -> Array:
            return soft_mode(points, weights, temperature, candidates=48, steps=12)

        modes = jax.vmap(mode_of)(points, cloud.weights)
        return mean + jnp.where(self.leaf_size > 0, modes * radius, 0)

    def marginals(self, x: Array, given: Array | None, key: Key) -> Array:
        return prediction_of(self.forest, x, given, key)

    def predict(self, x: Array) -> Array:
        return self.condition(x, None, None)


@value
class ForestMode(ShiftEquivariant):
    """Predict the centre of the ball of diameter `delta` that holds most of a forest's neighbours.

    The neighbourhood's size is chosen by out-of-bag UCF, with the forest's plain mean among the
    candidates. The model shows the chosen `leaf_size`, which is 0 for the mean; each candidate's
    out-of-bag soft UCF in `scores` (7,), the mean's first; and the fitted `forest`.

    Args:
        delta: The ball's diameter, in the units of y.
        forest: The `Forest` that finds the neighbours. It must have `bootstrap=True`.

    Example:
        A third of these rows are outliers, which would pull a mean to 3.

        >>> skewed = 9.0 * (np.arange(60) % 3 == 0)[:, None] + 0.01 * y
        >>> model = mtp.fit(mtp.ForestMode(1.0, mtp.Forest(20)), x, skewed, key=key)
        >>> bool(np.median(abs(mtp.predict(model, x))) < 0.5)
        True
    """

    delta: float | Array = number(1.0, above=0)
    forest: Forest = Forest()
    shift_invariant = True

    def __post_init__(self) -> None:
        if not isinstance(self.forest, Forest) or not self.forest.bootstrap or self.forest.bins:
            raise ValueError(
                f"ForestMode needs a Forest with bootstrap=True and no bins; got {self.forest!r}."
            )

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> ModalModel:
        """Grow one forest, and score each size of neighbourhood on rows that are out of bag."""
        self, x, y, weight = without_gradient((self, x, y, weight))
        forest, radius = self.forest.fit(x, y, weight, key), self.delta / 2
        sizes = jnp.round(forest.structure.filled.mean() ** POWERS)
        rows, is_real = spaced_rows(weight, min(len(x), max(200, len(x) // 3), 2000))
        missed, whole_rows = forest.missed()[:, rows].T, forest.whole_rows()

        def out_of_bag(batch: tuple[Array, Array]) -> Array:
            """(rows, candidates, L) predictions from the trees that did not draw each row."""
            x, missed = batch
            ranges = leaves(forest.structure, x, sizes[:, None, None])
            _, high = ranges
            # The first size is one row, so its nodes are the leaves.
            by_tree = jax.vmap(take)(forest.values, jnp.maximum(high[0] - 1, 0)).swapaxes(0, 1)
            total = (by_tree * missed[..., None]).sum(1)
            mean = safe_divide(total, missed.sum(1, keepdims=True))
            ranges_by_row = tuple(jnp.moveaxis(end, 2, 0) for end in ranges)
            return map_batches(of_row, (ranges_by_row, missed, mean))

        def of_row(row: tuple[Ranges, Array, Array]) -> Array:
            ranges, missed, mean = row
            usable = jnp.flatnonzero(missed, size=len(missed)).astype(jnp.int32)
            trees = take(usable, jnp.arange(TRIAL_POINTS) % jnp.maximum(missed.sum(), 1))

            def at_size(ranges: Ranges, size: Array) -> Array:
                points, weights = _cloud(forest, whole_rows, ranges, trees)
                points = (points - mean[:, None]) / radius
                return soft_mode(points, weights, _temperature(size), candidates=12, steps=4)

            modes = jax.vmap(at_size)(ranges, sizes)
            return mean + radius * jnp.pad(modes, ((1, 0), (0, 0)))

        counts = weight[rows] * (is_real & missed.any(1))[:, None]
        loss = SoftUCF(self.delta, temperature=self.delta / 20)
        predictions = map_rows(out_of_bag, (x[rows], missed))
        scores = jax.vmap(total_loss, (None, None, 1, None))(loss, y[rows], predictions, counts)
        scores = safe_divide(scores, row_weight(counts).sum())
        best = scores.argmin()  # a tie goes to the mean
        return ModalModel(forest, jnp.asarray(self.delta), jnp.pad(sizes, (1, 0))[best], scores)
