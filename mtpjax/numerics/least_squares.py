"""Penalised least squares that is accurate in float32 and differentiable everywhere.

Forming ZᵀWZ squares the condition number. Where that costs too many digits, its Cholesky factor
gives a better basis to form it in, and so on until it is well conditioned (the shifted CholeskyQR
of Fukaya et al., 2020). The rows enter only through sums of products, which suit every device.
What is solved does not depend on the basis, so the basis need not be differentiated.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core import linalg
from mtpjax.core.linalg import cho_solve, solve_triangular
from mtpjax.numerics.moments import safe_divide, safe_sqrt
from mtpjax.numerics.row_sums import over_live_rows, over_rows
from mtpjax.numerics.spectral import wide_svd
from mtpjax.runtime.branching import everywhere
from mtpjax.runtime.precision import precise
from mtpjax.runtime.work import expecting

MOST_ROUNDS = 8


class Centered(NamedTuple):
    """`values` (n, columns) less `center`, which is never formed for all rows at once."""

    values: Array
    center: Array | float = 0.0


class Whitened(NamedTuple):
    """M = ZᵀWZ + diag(penalty), in a basis where it is well conditioned."""

    basis: Array  # (p, p) upper triangular, unless it leaves directions out
    gram: Array  # basisᵀ ZᵀWZ basis
    cross: Array  # (p, L) basisᵀ ZᵀW y
    penalty: Array
    lower: Array  # the Cholesky factor of basisᵀ M basis, without its gradient
    plain_gram: Array  # ZᵀWZ as it was first formed, without its gradient

    def _times(self, vectors: Array) -> Array:
        return self.gram @ vectors + self.basis.T @ (self.penalty[:, None] * (self.basis @ vectors))

    def solve(self) -> Array:
        """M⁻¹ ZᵀW y."""
        return self.basis @ _solved(self._times, self.lower, self.cross)

    def reduced(self) -> tuple[Array, Array]:
        """p rows that stand for all: the upper triangular R with RᵀR = M, and R⁻ᵀ ZᵀW y."""
        lower = linalg.cholesky(_system(self.basis, self.gram, self.penalty))
        triangle = solve_triangular(self.basis, lower, trans="T").T
        return triangle, solve_triangular(lower, self.cross, lower=True)

    def white(self) -> Array:
        """B with Bᵀ M B = I, without its gradient."""
        return solve_triangular(self.lower, self.basis.T, lower=True).T


class _Refinement(NamedTuple):
    """The state of `whiten`. All is in `basis`, which each round conditions better."""

    basis: Array
    products: tuple[Array, Array]  # the `gram` and `cross` of `Whitened`
    system: Array
    lower: Array  # the Cholesky factor of the system
    is_accurate: Array
    rounds: Array | int


def rounding_floor(squares: Array) -> Array:
    """For columns with these sums of squares, the ridge that keeps rounding from being fitted."""
    return jnp.square(16 * jnp.finfo(squares.dtype).eps) * squares


def span_of_rows(x: Array, weight: Array) -> Array:
    """(p, n) orthonormal columns that span the rows with weight of a wide x, and zero ones.

    The coefficients lie in this span. A direction that only rounding gave it would be fitted with
    a large coefficient, which new rows do not cancel.
    """
    rooted = lax.stop_gradient(x * jnp.sqrt(weight))
    _, singular, span = wide_svd(rooted)
    noise = rounding_floor(jnp.square(jnp.linalg.norm(rooted, axis=0) @ jnp.abs(span)))
    return span * (jnp.square(singular) > noise)


def leaving_the_span(
    x: Array, weight: Array, span: Array, residual: Array, alpha: Array | float
) -> Array:
    """Zero, but its gradient is that of a ridge solution leaving the span as the rows change."""
    gradient = (weight * x - lax.stop_gradient(weight * x)).T @ residual
    return (gradient - span @ (span.T @ gradient)) / jnp.where(alpha > 0, alpha, jnp.inf)


def unless_swamped(white: Whitened, weight: Array, alpha: Array | float) -> Array:
    """1, or NaN where the rows that have weight leave it to an alpha that rounding outweighs."""
    is_swamped = (alpha > 0) & (white.penalty.max() > alpha)
    return jnp.where(is_swamped & ((weight > 0).sum() <= len(white.penalty)), jnp.nan, 1)


def _solved(times: Callable[[Array], Array], lower: Array, rhs: Array) -> Array:
    return lax.custom_linear_solve(
        times, rhs, lambda _, b: cho_solve((lower, True), b), symmetric=True
    )


def _factored(system: Array) -> tuple[Array, Array]:
    """The Cholesky factor, and whether a solve with it keeps two thirds of the digits."""
    lower = linalg.cholesky(system, symmetrize_input=False)
    # Random vectors estimate the norm of the inverse, with the diagonal scaled to 1.
    probes = np.random.default_rng(0).normal(size=(len(system), 6)).astype(system.dtype)
    root = jnp.sqrt(jnp.diagonal(system))[:, None]
    norm = jnp.square(root * cho_solve((lower, True), root * probes)).sum() / 6
    return lower, norm < jnp.finfo(system.dtype).eps ** (-2 / 3)


def _system(basis: Array, gram: Array, penalty: Array) -> Array:
    return gram + basis.T @ (penalty[:, None] * basis)


def _products(
    basis: Array | None, z: Centered, y: Centered, weight: Array, *, is_fixed: bool = True
) -> tuple[Array, Array]:
    """ZᵀWZ and ZᵀW y, in a basis. `is_fixed` says that they will not be differentiated."""

    def of_rows(weight: Array, features: Array, targets: Array) -> Array:
        features = features - z.center
        features = features if basis is None else features @ basis
        # XLA's product is slower if it transposes for itself, and much slower for one column.
        weighted = lax.optimization_barrier((weight * features).T)
        return weighted @ jnp.hstack([features, targets - y.center])

    both = (over_live_rows if is_fixed else over_rows)(of_rows, weight, z.values, y.values)
    return both[:, : len(both)], both[:, len(both) :]


@jax.custom_jvp
def _as_products(known: Any, basis: Array, data: tuple[Centered, Centered, Array]) -> Any:
    """`known`, differentiated as the `_products` that it equals."""
    return known


@_as_products.defjvp
@precise
def _change_of_products(primals: Any, tangents: Any) -> tuple[Any, Any]:
    (_, basis, data), (_, _, data_change) = primals, tangents
    _, change = jax.jvp(
        lambda data: _products(basis, *data, is_fixed=False), (data,), (data_change,)
    )
    return _as_products(*primals), change


def whiten(
    z: Centered,
    weight: Array,
    penalty: Array | float,
    y: Centered | None = None,
    shortest: bool = True,
) -> Whitened:
    """Factor ZᵀWZ + diag(penalty), for z (n, p), weight (n, 1) and a scalar or (p,) penalty.

    Where columns depend on one another, `shortest` keeps to the shortest solution. `reduced` needs
    it off.
    """
    data = z, y or Centered(z.values[:, :0]), weight
    fixed = lax.stop_gradient(data)
    gram, cross = _products(None, *fixed)
    squares = jnp.diagonal(gram)
    floor = jnp.where((squares == 0) & (penalty == 0), 1, rounding_floor(squares))
    penalty = penalty + lax.stop_gradient(jnp.maximum(floor - penalty, 0))
    ridge, eye = lax.stop_gradient(penalty), jnp.eye(len(squares), dtype=squares.dtype)

    def improved(state: _Refinement) -> _Refinement:
        # The shift outweighs the rounding of the products, which could make them indefinite.
        shift = (4 * len(eye) + 16) * jnp.finfo(eye.dtype).eps
        lower = linalg.cholesky(state.system * (1 + shift * eye), symmetrize_input=False)
        basis = solve_triangular(lower, state.basis.T, lower=True).T
        gram, cross = _products(basis, *fixed)
        system = _system(basis, gram, ridge)
        lower, is_accurate = _factored(system)
        return _Refinement(basis, (gram, cross), system, lower, is_accurate, state.rounds + 1)

    def shortened(state: _Refinement) -> _Refinement:
        basis, left_out = _without_null_directions(state, squares)
        gram, cross = _products(basis, *fixed)
        gram += left_out  # whose coefficients then come to 0
        lower = linalg.cholesky(_system(basis, gram, ridge), symmetrize_input=False)
        return state._replace(basis=basis, products=(gram, cross), lower=lower)

    def unfinished(state: _Refinement) -> Array:
        # No further round can mend a system that has overflowed.
        is_final = state.is_accurate | ~jnp.isfinite(jnp.trace(state.system))
        return ~everywhere(is_final) & (state.rounds < MOST_ROUNDS)

    system = gram + jnp.diag(ridge)
    start = _Refinement(eye, (gram, cross), system, *_factored(system), rounds=0)
    with expecting(steps=0):
        last = lax.while_loop(unfinished, improved, start)
    if shortest:
        last = lax.cond(everywhere(jnp.equal(last.rounds, 0)), lambda state: state, shortened, last)
    products = _as_products(last.products, last.basis, data)
    return Whitened(last.basis, products[0], products[1], penalty, last.lower, gram)


def _without_null_directions(last: _Refinement, squares: Array) -> tuple[Array, Array]:
    """The basis less the sums of columns that are zero but for rounding, and their part of M.

    One-hot columns have one, and so do fewer weighted rows than columns. Its coefficient would be
    large and arbitrary, and show in any new row that does not cancel it.
    """
    to_white = solve_triangular(last.lower, jnp.eye(len(squares)), lower=True).T
    white = last.basis @ to_white
    # A direction is null where the rows give it less curvature than rounding could.
    surplus = 4 * white.T @ (rounding_floor(squares)[:, None] * white)
    sizes, directions = linalg.eigh(to_white.T @ last.products[0] @ to_white - surplus)
    is_null = sizes < -100 * jnp.finfo(sizes.dtype).eps
    null = directions * is_null
    basis = (white - white @ null @ null.T) @ last.lower.T
    # The shortest solution is at right angles to them. Tiny columns have huge coefficients, so
    # they count for less in that length, or its rounding would change the fit.
    unit = jnp.where(squares > 0, jnp.sqrt(jnp.minimum(1e6 * squares / squares.max(), 1)), 1)[
        :, None
    ]
    across = linalg.qr(unit * (white @ null))[0] * is_null
    basis -= across @ (across.T @ (unit * basis)) / unit
    left_out = last.lower @ null
    return jnp.where(is_null.any(), basis, last.basis), left_out @ left_out.T


def gram_of(x: Centered, weight: Array, known: Array | None = None) -> Array:
    """XᵀWX. If its value is `known`, only its derivative is computed."""
    data = x, Centered(x.values[:, :0]), weight
    if known is None:
        known = _products(None, *lax.stop_gradient(data))[0]
    return _as_products((known, known[:, :0]), jnp.eye(len(known)), data)[0]


def ridge_coefficients(
    x: Centered, y: Centered, weight: Array, alpha: Array, centered: bool
) -> tuple[Array, Array | None]:
    """(p, L) the minimiser of Σ weight (y − x coef)² + alpha ‖coef‖², for weight (n, 1).

    `centered` says that the centres are the weighted means. The second result is XᵀWX without its
    gradient, if that was formed.
    """
    n, p = x.values.shape
    if p < n:
        white = whiten(x, weight, alpha, y)
        return white.solve() * unless_swamped(white, weight, alpha), white.plain_gram
    # With more features than rows, the system between the rows is the smaller one.
    root = safe_sqrt(weight)
    z = root * (x.values - x.center)
    system = z @ z.T
    # Centring leaves a null direction, which y lacks too, so any eigenvalue will do there.
    level = lax.stop_gradient(safe_divide(jnp.trace(system), n * weight.sum())) * centered
    system += level * root * root.T + jnp.diag(jnp.where(weight[:, 0] > 0, alpha, 1))
    lower, is_accurate = _factored(lax.stop_gradient(system))

    def by_cholesky() -> Array:
        return z.T @ _solved(lambda dual: system @ dual, lower, root * (y.values - y.center))

    by_svd = jax.checkpoint(lambda: _in_span(x.values - x.center, y, weight, alpha))
    return lax.cond(everywhere(is_accurate), by_cholesky, by_svd), None


def _in_span(x: Array, y: Centered, weight: Array, alpha: Array) -> Array:
    span = span_of_rows(x, weight)
    coef = span @ whiten(Centered(x @ span), weight, alpha, y).solve()
    return coef + leaving_the_span(x, weight, span, y.values - y.center - x @ coef, alpha)


def sequential_regressions(triangle: Array) -> Array:
    """From R with RᵀR = M: column j holds the coefficients of column j on those before it."""
    unit = triangle / jnp.diag(triangle)[:, None]
    return solve_triangular(unit, jnp.triu(unit, 1), unit_diagonal=True)
