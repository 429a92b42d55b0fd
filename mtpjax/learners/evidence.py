"""What `Ridge` and `KernelRidge` keep of their data, and the variances that they get from it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.values import static, value
from mtpjax.distributions.gaussian import Noise
from mtpjax.kernels.diagonal import own_values
from mtpjax.models.noise import Evidence
from mtpjax.numerics import leverage
from mtpjax.numerics.copies import first_alike, gathered, owners, without_copies
from mtpjax.numerics.hashing import row_hashes
from mtpjax.numerics.kernel_solve import positive_part
from mtpjax.numerics.least_squares import Centered, gram_of
from mtpjax.numerics.moments import row_weight, safe_divide, safe_sqrt, weighted_mean
from mtpjax.numerics.resampling import sample_of_rows
from mtpjax.numerics.spectral import filtered, spectrum
from mtpjax.runtime.branching import by_weight_column

MOST_EXAMPLES = 1024


class Totals(NamedTuple):
    """Sums over all the training rows."""

    center: Array  # (p,) the mean of x, or zeros without an intercept
    gram: Array  # (p, p) about that centre, under each row's largest weight
    row_weight: Array
    weight: Array  # (1 or L,)
    stands_for: Array  # (kept, 1) how many of all the rows each one that was kept represents


def examples_to_keep(features: int) -> int:
    """How many rows a ridge fit keeps. Beyond that, their Gram matrix is the smaller."""
    return max(MOST_EXAMPLES, 2 * features)


def keeps_all_rows(x: Array) -> bool:
    return len(x) <= examples_to_keep(x.shape[1])


def can_be_held_out(weight: Array, intercept: bool) -> Array:
    """The weight, but 0 for a target's only cell, from which no error can be told."""
    return weight * ((weight > 0).sum(0) > intercept)


def _by_target(solve: Any, y: Array, weight: Array, alpha: Array) -> tuple[Array, Array]:
    """The errors and the factors of the deviation that `solve` gives for one weight and alpha."""

    def for_all_columns(y: Array, weight: Array, alpha: Array) -> tuple[Array, Array]:
        errors, factor = solve(y, weight, alpha)
        return errors, jnp.broadcast_to(safe_sqrt(factor), (len(factor), y.shape[1]))

    return by_weight_column(for_all_columns, y, weight, alpha)


@value
class RidgeEvidence(Evidence):
    """The training rows; or if they are many, some of them and the `totals` of all."""

    x: Array
    y: Array
    weight: Array
    alpha: Array
    totals: Totals | None
    intercept: bool = static()

    @classmethod
    def of(
        cls, ridge: Any, x: Array, y: Array, weight: Array, center: Array, gram: Array | None
    ) -> "RidgeEvidence":
        """`center` and `gram` are those of `Totals`. The second is formed here if it is None."""
        totals = None
        if not keeps_all_rows(x):
            gram = gram_of(Centered(x, center), row_weight(weight), gram)
            rows, stands_for = sample_of_rows(weight, examples_to_keep(x.shape[1]))
            stands_for = stands_for[:, None]
            totals = Totals(center, gram, row_weight(weight).sum(), weight.sum(0), stands_for)
            x, y, weight = x[rows], y[rows], weight[rows] * (stands_for > 0)
        x, y = jnp.where(row_weight(weight) > 0, x, center), jnp.where(weight > 0, y, 0)
        return cls(x, y, weight, jnp.asarray(ridge.alpha, float), totals, ridge.intercept)

    def noise(self, model: Any, x: Array) -> tuple[Noise, Array]:
        kept, rows, y, weight = len(self.x), self.x, self.y, self.weight
        stands_for = 1 if self.totals is None else self.totals.stands_for
        if self.totals is None:
            weight = without_copies(rows, y, weight)
        else:  # no refit could give the residuals, and none is needed
            others, their_weight = self._stand_ins(self.totals)
            y = y - model.predict(rows)
            rows, weight = jnp.vstack([rows, others]), jnp.vstack([weight, their_weight])

        def solve(y: Array, weight: Array, alpha: Array) -> tuple[Array, Array]:
            typical = leverage.typical_weight(weight[:kept], stands_for)
            fit, factor = leverage.of_features(rows, weight, alpha, self.intercept, typical, x)
            if self.totals is None:  # a subtraction would lose the residuals of a near-exact fit
                root, level = fit.basis.root, weighted_mean(y, weight) * self.intercept
                y = safe_divide(fit.residual(root * (y - level)), root)
            slack = fit.one_minus_leverage()[:kept]
            return leverage.standardised_errors(y, slack, weight[:kept], typical), factor

        errors, factor = _by_target(solve, y, weight, self.alpha)
        return Noise.of(errors, can_be_held_out(weight, self.intercept)[:kept] * stands_for), factor

    def _stand_ins(self, totals: Totals) -> tuple[Array, Array]:
        """2p rows with the mean and the scatter of the rows that were not kept, and their weight.

        With holes, every target is taken to have those rows' scatter, at its own total weight.
        """
        kept, weight, p = self.x - totals.center, row_weight(self.weight), len(totals.center)
        rest = jnp.maximum(totals.row_weight - weight.sum(), 0)
        rest *= rest > 1e-4 * totals.row_weight  # and not just rounding
        mean = -safe_divide((weight * kept).sum(0), rest) * self.intercept * (rest > 0)
        scatter = totals.gram - (weight * kept).T @ kept - rest * mean * mean[:, None]
        unit = jax.lax.stop_gradient(safe_sqrt(jnp.diagonal(totals.gram)))
        eigen = spectrum(safe_divide(safe_divide(scatter, unit), unit[:, None]), 1.0)
        root = eigen.vectors @ filtered(safe_sqrt, eigen.vectors.T, eigen) * unit
        steps = root * safe_sqrt(safe_divide(p * (rest > 0), rest))
        share = jnp.maximum(totals.weight - self.weight.sum(0), 0) * (rest > 0) / (2 * p)
        return totals.center + mean + jnp.vstack([steps, -steps]), jnp.tile(share, (2 * p, 1))


def _copies(x: Array, residuals: Array, weight: Array) -> Array:
    """(n,) each row's first copy. A kernel model keeps no y, so its residuals have to show them."""
    first = first_alike(row_hashes(x), weight[:, 0] > 0)
    gap, size = (jnp.square(a) for a in (residuals - residuals[first], residuals))
    return owners(first, (gap > 1e-4 * weighted_mean(size, weight)).any(1))


@value
class KernelEvidence(Evidence):
    """What a kernel model's rows and dual coefficients leave out."""

    weight: Array
    alpha: Array
    matrix: Array | None  # a precomputed kernel's
    intercept: bool = static()

    def noise(self, model: Any, x: Array) -> tuple[Noise, Array]:
        matrix = model.kernel(model.rows, model.rows) if self.matrix is None else self.matrix
        features = model.rows if self.matrix is None else matrix
        own = own_values(model.kernel, x, matrix, row_weight(self.weight))

        def readings(x: Array) -> Array:
            return model.kernel(x, model.rows)

        def solve(dual: Array, weight: Array, alpha: Array) -> tuple[Array, Array]:
            positive = matrix if self.matrix is None else positive_part(matrix, weight)[0]
            owner = _copies(features, safe_divide(dual, weight), weight)
            problem = gathered(dual, owner), gathered(weight, owner), alpha, self.intercept
            errors, factor = leverage.of_kernel(positive, *problem, readings, x, own)
            return errors[owner], factor

        errors, factor = _by_target(solve, model.dual, self.weight, self.alpha)
        return Noise.of(errors, can_be_held_out(self.weight, self.intercept)), factor
