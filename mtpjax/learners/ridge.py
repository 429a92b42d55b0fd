"""Ridge regression, and the linear model that every linear learner returns."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.info import Info, info_of
from mtpjax.core.linalg import solve_triangular
from mtpjax.core.protocols import Key, Predictor, ShiftEquivariant
from mtpjax.core.sparse import FEW_CELLS, ReadsSparse, is_sparse
from mtpjax.core.values import number, static, value
from mtpjax.learners.evidence import RidgeEvidence, keeps_all_rows
from mtpjax.learners.shortcuts import RidgePath, path_weight
from mtpjax.models.noise import GaussianModel
from mtpjax.numerics.basis import Basis, feature_basis
from mtpjax.numerics.least_squares import (
    Centered,
    gram_of,
    leaving_the_span,
    ridge_coefficients,
    sequential_regressions,
    span_of_rows,
    unless_swamped,
    whiten,
)
from mtpjax.numerics.moments import row_weight, weighted_mean
from mtpjax.numerics.products import ridge_by_products
from mtpjax.numerics.ridge_paths import ridge_path
from mtpjax.runtime.branching import everywhere, for_each_column, if_shared
from mtpjax.runtime.precision import USE_X64

_NOT_FINITE = (
    "A linear fit overflowed, or the features are too large for its alpha. Wrap the learner in "
    f"Standardized, with targets=True if y is very large or small, or {USE_X64} (x64)."
)


@value
class LinearModel:
    """ŷ = (x − center) coef + level, which loses no digits when x lies far from zero."""

    coef: Array  # (p, L)
    center: Array  # (p,)
    level: Array  # (L,)
    info: Info

    @property
    def intercept(self) -> Array:
        """(L,) the prediction at x = 0."""
        return self.level - (self.center[..., None] * self.coef).sum(-2)

    def predict(self, x: Array) -> Array:
        return (x - self.center) @ self.coef + self.level


def linear_model(coef: Array, center: Array, level: Array) -> LinearModel:
    """A linear model that counts as failed unless its numbers are finite."""
    return LinearModel(coef, center, level, Info({_NOT_FINITE: jnp.isfinite(coef).all()}))


@value
class Ridge(RidgePath, ShiftEquivariant, ReadsSparse):
    """Least squares with the penalty alpha ‖coef‖², and an unpenalised intercept.

    It minimises Σ weight (y − x coef − intercept)² + alpha ‖coef‖², in closed form.
    The model shows `coef` (p, L) and `intercept` (L,). For its Gaussian `distribution`, it keeps
    up to 1,024 training rows, or twice as many as it has features. A sparse x of more than a
    million cells is solved by conjugate gradients, and gives no distribution.

    Args:
        alpha: The strength of the penalty, at least 0: a number, or (L,) one for each target.
        intercept: Whether to fit an intercept for each target.

    Example:
        >>> model = mtp.fit(mtp.Ridge(alpha=2.0, intercept=False), x, y)
        >>> np.allclose(model.coef, np.linalg.solve(x.T @ x + 2 * np.eye(4), x.T @ y), atol=1e-4)
        True
    """

    alpha: float | Array = number(1.0, least=0, each=True)
    intercept: bool = static(True)
    sums_over_rows = True

    @property
    def shift_invariant(self) -> bool:
        return self.intercept

    def is_equivariant(self) -> bool:
        return self.intercept

    def reads_sparse(self, cells: int) -> bool:
        return cells > FEW_CELLS

    def _mean(self, values: Array, weight: Array) -> Array:
        return weighted_mean(values, weight) if self.intercept else jnp.zeros(values.shape[1])

    def center(self, x: Array, weight: Array) -> Array:
        return self._mean(x, row_weight(weight))

    def gram_to_keep(self, x: Array, weight: Array) -> Array | None:
        """The Gram matrix that `RidgeEvidence` needs, for a fit that has not formed it."""
        if keeps_all_rows(x):
            return None
        return lax.stop_gradient(gram_of(Centered(x, self.center(x, weight)), row_weight(weight)))

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> Predictor:
        """Solve by Cholesky: once if the targets share their weights, and else for each."""
        center, alpha = self.center(x, weight), self.alpha_for(y)
        if is_sparse(x):  # its Gram matrix may be too large to form
            coef, level, info = ridge_by_products(x - center, y, weight, alpha, self.intercept)
            return LinearModel(coef, center, level, info)

        def solve(y: Array, weight: Array, alpha: Array, x_mean: Array) -> tuple[Array, Array, Any]:
            y_mean = self._mean(y, weight)
            data = Centered(x, x_mean), Centered(y, y_mean), weight
            coef, gram = ridge_coefficients(*data, alpha, self.intercept)
            return coef, y_mean, None if keeps_all_rows(x) else gram

        def of_target(y: Array, weight: Array, alpha: Array) -> tuple[Array, Array]:
            x_mean = self._mean(x, weight)
            coef, y_mean, _ = solve(y, weight, alpha, x_mean)
            return coef, y_mean + (center - x_mean) @ coef

        def one_by_one() -> tuple[Array, Array, Array | None]:
            alphas = jnp.broadcast_to(alpha, y.shape[1:])
            coef, level = for_each_column(of_target, y, weight, alphas)
            return coef, level, self.gram_to_keep(x, weight)

        if alpha.ndim:
            coef, level, gram = one_by_one()
        else:
            coef, level, gram = if_shared(weight, lambda w: solve(y, w, alpha, center), one_by_one)
        evidence = RidgeEvidence.of(self, x, y, weight, center, gram)
        return GaussianModel(linear_model(coef, center, level), evidence, allows_for_few=True)

    def leave_one_out(self, x: Array, y: Array, weight: Array, setting: str) -> tuple[Array, Info]:
        if not self.alpha_for(y).ndim:
            return super().leave_one_out(x, y, weight, setting)

        def of_target(y: Array, weight: Array, alpha: Array) -> tuple[Array, Info]:
            found, info = Ridge(alpha, self.intercept).leave_one_out(x, y, weight, setting)
            return found, jax.tree.map(lambda leaf: jnp.asarray(leaf)[..., None], info)

        predictions, info = for_each_column(of_target, y, weight, self.alpha_for(y))
        return predictions, info_of(info)

    def held_out_path(
        self, x: Array, y: Array, weight: Array, alphas: Array, train: Array | None, setting: str
    ) -> tuple[Array, Info]:
        """The hook of that name, from one singular value decomposition of x."""
        (n, p), leaves_one_out = x.shape, train is None
        # With barely more rows than features, most rows nearly fit themselves. Columns of zeros
        # then make the basis square, in which that costs no digits.
        more_columns = n - p if leaves_one_out and p < n <= 1.25 * (p + 1) else 0

        def refit(y: Array, weight: Array, alpha: Array, row: Array) -> Array:
            return Ridge(alpha, self.intercept).fit(x, y, weight, None).predict(x[row])

        def factor(weight: Array) -> tuple[Basis, Array]:
            centered = jnp.pad(x - self._mean(x, weight), ((0, 0), (0, more_columns)))
            return feature_basis(centered, weight, alphas.min(), centered=self.intercept), centered

        weight = path_weight(self, weight, train, setting)
        return ridge_path(factor, y, weight, alphas, self.intercept, leaves_one_out, refit)

    def fit_links(self, x: Array, y: Array, weight: Array, order: Array) -> LinearModel:
        """Every link of a chain from one factorisation of [x, y], for weight (n, 1)."""
        return self.links_and_gram(x, y, weight, order)[0]

    def links_and_gram(
        self, x: Array, y: Array, weight: Array, order: Array
    ) -> tuple[LinearModel, Array | None]:
        """`fit_links`, with the `gram_to_keep` that it forms on the way.

        Only an L × L block depends on the order, so an ensemble's members share the rest.
        """
        self.alpha_for(y[:, :1])
        targets, center = y.shape[1], self._mean(jnp.hstack([x, y]), weight)
        x, y = jnp.split(jnp.hstack([x, y]) - center, [x.shape[1]], 1)
        span = span_of_rows(x, weight) if x.shape[1] >= len(x) else None
        z = jnp.hstack([x if span is None else x @ span, y])
        white, p = whiten(Centered(z), weight, self.alpha, shortest=False), z.shape[1] - targets
        triangle = white.reduced()[0]
        on_x_alone = lax.cond(
            everywhere(jnp.all(lax.stop_gradient(white.basis) == jnp.eye(len(triangle)))),
            lambda: solve_triangular(triangle[:p, :p], triangle[:p, p:]),
            # It had to be refined, so its columns may depend on one another.
            lambda: whiten(Centered(z[:, :p]), weight, self.alpha, Centered(y)).solve(),
        )[:, order]
        rest = whiten(
            Centered(triangle[p:, p:][:, order]), jnp.ones((targets, 1)), 0.0, shortest=False
        )
        on_earlier = sequential_regressions(rest.reduced()[0])
        on_x = on_x_alone - on_x_alone @ on_earlier
        if span is None:
            on_x *= unless_swamped(white, weight, self.alpha)
        else:
            on_x, p = span @ on_x, len(span)
            residual = y[:, order] - x @ on_x - y[:, order] @ on_earlier
            on_x += leaving_the_span(x, weight, span, residual, self.alpha)
        place = jnp.argsort(order)
        coef = jnp.concatenate([on_x, on_earlier[place]]).T[..., None]
        seen = jnp.concatenate([jnp.full(p, -1), place]) < jnp.arange(targets)[:, None]
        links = jax.vmap(linear_model)(coef, center * seen, center[p:][order, None])
        return links, None if keeps_all_rows(x) else white.plain_gram[:p, :p]
