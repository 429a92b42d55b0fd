"""The distribution of `auto()`: the neighbours' targets, their residuals, or a blend of the two.

A neighbour i gives the point (1 − λ) yᵢ + λ (ŷ(x) + its held-out residual). Targets that take few
values suit λ = 0, and smooth ones λ = 1. A large neighbourhood gives one noise for all rows.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.protocols import Key
from mtpjax.core.values import static, value
from mtpjax.distributions.points import Points
from mtpjax.held_out.predictions import HeldOut
from mtpjax.learners.trees.holes import whole_rows
from mtpjax.learners.trees.model import ForestModel
from mtpjax.models.noise import Deferred
from mtpjax.models.wrapper import ShowsAttributes, Wrapper
from mtpjax.numerics.moments import safe_divide
from mtpjax.numerics.resampling import sample_of_rows
from mtpjax.numerics.segments import take

SIZES = np.array([1, 4, 12, 40, 150, 1e9])  # the fewest rows in a neighbourhood
SHARES = np.array([1, 0.75, 0.5, 0.25, 0])  # λ
MOST_TRIALS = 512
HANDICAP, ROWS_SPENT = 0.5, 6  # both fade as 1 / rows; set on generated data of 30 to 120 rows


@value
class LocalNoiseModel(Wrapper, ShowsAttributes, Deferred):
    """A blend, `base`, whose last model is a forest, with the blend's held-out residuals."""

    base: Any
    residuals: Array  # (n, L)
    tested: Array  # (n, 1 or L) where there is one
    trial_rows: Array  # the training rows on which the size and λ are chosen, when first needed
    trial_x: Array
    trial_weight: Array
    trusts_the_bag: bool = static()  # False under folds, where a row's neighbours may be its kin

    def __repr__(self) -> str:
        return repr(self.base)

    @classmethod
    def of(
        cls, blend: Any, found: HeldOut, x: Array, y: Array, weight: Array, trusts_the_bag: bool
    ) -> "LocalNoiseModel":
        weight = weight * found.tested
        rows, stands_for = sample_of_rows(weight, MOST_TRIALS)
        residuals = jnp.where(weight > 0, y - found.predictions, 0)
        trial = rows, x[rows] * weight[rows].any(1)[:, None], weight[rows] * stands_for[:, None]
        return cls(blend, residuals, weight > 0, *trial, trusts_the_bag)

    @property
    def _forest(self) -> ForestModel:
        return self.base.models[-1]

    @property
    def _count(self) -> Array:
        """(1 or L,) the number of residuals."""
        return jnp.maximum(self.tested.sum(0), 1)

    def _choice(self, y: Array, residuals: Array) -> tuple[Array, Array]:
        """The neighbourhood's size, and λ (L,), with the least `_score` out of bag."""
        forest, rows = self._forest, self.trial_rows
        missed = forest.missed()[:, rows].T[..., None]
        sizes = SIZES if self.trusts_the_bag else SIZES[-1:]
        shares = jnp.asarray(SHARES if self.trusts_the_bag else SHARES[:1])

        def at_size(size: Array) -> Array:
            neighbours, weights = forest.neighbours(self.trial_x, size)

            def of_row(item: tuple[Array, Array, Array]) -> Array:
                row, neighbours, weights = jax.tree.map(jnp.ravel, item)
                of_y, of_residuals = (
                    take(y, neighbours) - y[row],
                    take(residuals, neighbours) - residuals[row],
                )
                errors = of_y + shares[:, None, None] * (of_residuals - of_y)
                return _score(errors, weights)

            scores = lax.map(of_row, (rows, neighbours, weights * missed), batch_size=16)
            return (self.trial_weight[:, None] * scores).sum(0)

        scores = lax.map(at_size, jnp.asarray(sizes))  # (sizes, shares, L)
        # Few rows favour some small neighbourhood by chance, and that would hide the tails.
        handicap = 1 + HANDICAP * np.arange(len(sizes))[::-1] / self._count.max()
        # A target has a say as far as it was measured.
        relative = safe_divide(scores.min(1), scores.min((0, 1))) * self._count
        best = (relative.sum(1) * handicap).argmin()
        return jnp.asarray(sizes)[best], shares[scores[best].argmin(0)]

    def distribution(self, x: Array, given: Array | None, key: Key) -> Points:
        forest = self._forest
        y = forest.whole_rows()[0]
        residuals = whole_rows(
            forest.structure, forest.times, self.residuals, 1.0 * self.tested, forest.weight
        )
        size, share = self._choice(*lax.stop_gradient((y, residuals)))
        rows, weights = forest.neighbours_given(x, given, size)
        # The blend was tuned to these residuals, and a few of them do not reach the tails.
        widening = 1 + ROWS_SPENT / self._count
        offsets = take((1 - share) * y + share * widening * residuals, rows)
        cloud = Points.of(offsets + share * self.base.predict(x)[:, None], weights)
        return cloud if given is None else cloud.given(given)

    def condition(self, x: Array, given: Array, key: Key) -> Array:
        is_known = ~jnp.isnan(given).all(1, keepdims=True)
        return jnp.where(is_known, self.distribution(x, given, key).mean(), self.predict(x))

    def marginals(self, x: Array, given: Array | None, key: Key) -> Array:
        return self.predict(x) if given is None else self.condition(x, given, key)


def _score(errors: Array, weights: Array) -> Array:
    """(k, L) E√|Y − y| − ½ E√|Y − Y′| from errors (k, m, L), with Y and Y′ from different trees.

    Without the roots this is the CRPS, which hardly notices when residuals blur narrow modes.
    """

    def weighted_sum(weights: Array, gaps: Array) -> Array:
        return jnp.einsum("m,kml->kl", weights, jnp.sqrt(jnp.abs(gaps)))

    shifts = [len(weights) * k // 7 for k in (1, 2, 3)]
    pairs = [weights * jnp.roll(weights, shift) for shift in shifts]
    spread = sum(
        weighted_sum(pair, errors - jnp.roll(errors, shift, 1))
        for pair, shift in zip(pairs, shifts, strict=True)
    )
    distance = safe_divide(weighted_sum(weights, errors), weights.sum())
    return distance - safe_divide(spread, 2 * jnp.stack(pairs).sum())
