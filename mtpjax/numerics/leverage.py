"""What a ridge fit is unsure of: the variance of a Gaussian process, in units of the noise.

With q(x) = (k(x, x) − kₓᵀ(K + αW⁻¹)⁻¹kₓ) / α, plus a term for the intercept, a new target of
weight w̄ has a variance in proportion to 1 + w̄ q(x). The size of the noise comes from the
training rows' leave-one-out errors, each over the root of its own such factor.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from mtpjax.core import linalg
from mtpjax.numerics.basis import Basis, feature_basis
from mtpjax.numerics.moments import safe_divide, safe_sqrt, weighted_mean
from mtpjax.numerics.smoother import Smoother
from mtpjax.numerics.spectral import diagonal, filtered
from mtpjax.runtime.batching import map_rows


def typical_weight(weight: Array, stands_for: Array | int = 1) -> Array:
    """For each column, the mean weight of a row drawn by weight. A new row counts as such a one."""
    mass = weight * stands_for
    return (weight * safe_divide(mass, mass.sum(0))).sum(0)


def standardised_errors(residual: Array, slack: Array, weight: Array, typical: Array) -> Array:
    """From the residuals of a fit, and `slack`, which is one minus each row's leverage."""
    slack = jnp.maximum(slack, jnp.finfo(slack.dtype).tiny ** 0.5)
    held_out = safe_divide(jnp.maximum(1 - slack, 0), weight * slack)  # q without the row itself
    return residual / slack / jnp.sqrt(1 + typical * held_out)


def feature_variance(basis: Basis, alpha: Array, centered: Array) -> Array:
    """(n, 1) q without an intercept, for new features less the training mean."""
    coordinates = centered @ basis.loadings
    if not basis.square:
        return diagonal(lambda s: 1 / (s + alpha), coordinates, basis.spectrum)
    # As a sum of squares. The usual difference would lose the digits of large features.
    reading = filtered(lambda s: 1 / (s + alpha), coordinates.T, basis.spectrum).T
    unexplained = jnp.square(centered - reading @ basis.loadings.T).sum(1, keepdims=True)
    return jnp.square(reading).sum(1, keepdims=True) + unexplained / alpha


def of_features(
    x: Array, weight: Array, alpha: Array, intercept: bool, typical: Array, x_new: Array
) -> tuple[Smoother, Array]:
    """Ridge regression under weight (m, 1) as a smoother, and its factors (n, 1) at new rows."""
    center = weighted_mean(x, weight) * intercept
    basis = feature_basis(x - center, weight, alpha, centered=intercept)
    smoother = Smoother(basis, alpha, intercept)
    q = feature_variance(basis, smoother.alpha, x_new - center)
    return smoother, 1 + typical * (q + safe_divide(float(intercept), weight.sum()))


def of_kernel(
    matrix: Array,
    dual: Array,
    weight: Array,
    alpha: Array,
    intercept: bool,
    readings: Callable[[Array], Array],
    x_new: Array,
    own: Array,
) -> tuple[Array, Array]:
    """Kernel ridge's standardised errors (m, L), and its factors (n, 1) at new rows.

    `readings(rows)` gives their kernel values (n, m), and `own` (n, 1) is k(x, x).
    """
    root, typical = safe_sqrt(weight), typical_weight(weight)
    system = root * matrix * root.T + jnp.diag(jnp.where(weight[:, 0] > 0, alpha, 1))
    half = linalg.solve_triangular(linalg.cholesky(system), jnp.eye(len(root)), lower=True)
    constant = half @ root * intercept  # the inverse of the system is halfᵀ half
    precision = jnp.square(constant).sum()
    of_intercept = safe_divide(jnp.square(half.T @ constant), precision)
    inverse = jnp.square(half).sum(0)[:, None] - of_intercept

    # All is multiplied by alpha, so that alpha may be 0.
    def variance(rows: tuple[Array, Array]) -> Array:
        values, own = readings(rows[0]), rows[1]
        white = (values * root.T) @ half.T
        unexplained = jnp.maximum(own - jnp.square(white).sum(1, keepdims=True), 0)
        return unexplained + safe_divide(intercept * jnp.square(1 - white @ constant), precision)

    errors = safe_divide(dual, weight * inverse)
    held_out = safe_divide(jnp.maximum(safe_divide(1.0, inverse) - alpha, 0), weight)
    errors = safe_divide(errors, safe_sqrt(alpha + typical * held_out))
    return errors, alpha + typical * map_rows(variance, (x_new, own))
