"""The system (G ⊗ K + alpha I) vec A = vec Y in the eigenbases of K and G.

With Q and P the columns of the two bases, the coefficients are B = (Qᵀ Y P) / (s r + alpha), and
the fit is Q (lift ∘ B) Pᵀ.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.numerics.basis import Basis
from mtpjax.numerics.iterative import Operator, conjugate_gradient
from mtpjax.numerics.moments import length, safe_divide
from mtpjax.numerics.spectral import Gain, diagonal, filtered


def separated(alpha: Array | float, s_max: Array, r_max: Array) -> tuple[Gain, Gain]:
    """f and g with f(s) g(r)ᵀ = alpha / (s r + alpha) to rounding, in 82 or 194 terms.

    With m = alpha / r, that is ∫ m exp(−t m) exp(−t s) dt, here by the trapezoid rule in log t.
    Every entry has a small relative error, since no term of the rule is negative.
    """
    double = s_max.dtype == jnp.float64
    terms, digits = (192, 28.0) if double else (80, 14.0)
    s_max = jnp.where(s_max > 0, s_max, 1)
    low = -digits - jnp.log(s_max)
    high = math.log(digits + 6) + jnp.log(jnp.maximum(r_max / alpha, 1 / s_max))
    step = lax.stop_gradient((high - low) / (terms - 1))
    t = lax.stop_gradient(jnp.exp(low + step * jnp.arange(terms)))

    def f(s: Array) -> Array:
        return jnp.concatenate([jnp.exp(-s * t), jnp.ones_like(s), -s / s_max], 1)

    def g(r: Array) -> Array:
        inverse = r / alpha
        scaled = t / jnp.maximum(inverse, t / 100)
        nodes = jnp.where(inverse > t / 100, step * scaled * jnp.exp(-scaled), 0)
        # Below the first node, exp(−t s) is 1 − t s. That stretch matters only if m is large.
        rest = [1 - nodes.sum(1, keepdims=True), (inverse - nodes @ t[:, None]) * s_max]
        return jnp.concatenate([nodes, *(jnp.where(inverse * s_max < 1, a, 0) for a in rest)], 1)

    return f, g


class Kronecker:
    """The fit H y of targets y (n, L) that were multiplied by the roots of both bases."""

    def __init__(self, left: Basis, right: Basis, alpha: Array | float) -> None:
        self.left, self.right, self.alpha = left, right, alpha
        self.square = left.square and right.square

    def _filtered(self, gain: Callable[[Array, Array], Array], z: Array) -> Array:
        return filtered(gain, z, self.left.spectrum, self.right.spectrum)

    def project(self, y: Array) -> Array:
        """z = Qᵀ y P."""
        return jnp.linalg.multi_dot([self.left.columns.T, y, self.right.columns])

    def expand(self, z: Array) -> Array:
        """Q z Pᵀ."""
        return jnp.linalg.multi_dot([self.left.columns, z, self.right.columns.T])

    def lifted(self, coef: Array) -> Array:
        """What `expand` turns into the fit."""
        return self._filtered(lambda s, r: self.left.lift(s) * self.right.lift(r), coef)

    def solve(self, z: Array) -> Array:
        """The coefficients."""
        return self._filtered(lambda s, r: 1 / (s * r + self.alpha), z)

    def solve_weighted(
        self, z: Array, weigh: Callable[[Array], Array], density: Array
    ) -> tuple[Array, Array]:
        """The B with alpha B + weigh(lifted(B)) = z, and the record of the iteration.

        `weigh` is `project(weight * expand(·))`, for weights whose mean is `density`. Even weights
        are the preconditioner, which is diagonal here.
        """
        s, r = self.left.spectrum.values[:, None], self.right.spectrum.values
        even = density * self.left.norm(s) * self.right.norm(r)
        eigenvalues = self.alpha + density * s * r
        scale = jnp.sqrt(self.left.lift(s) * self.right.lift(r) / eigenvalues)
        even, eigenvalues, scale = lax.stop_gradient((even, eigenvalues, scale))

        def fit_of(z: Array) -> tuple[Array, Array]:
            """The lifted solution, whose system is symmetric."""
            found, record = conjugate_gradient(
                lambda u: self.alpha / eigenvalues * u + scale * weigh(scale * u), scale * z
            )
            return scale * found, record

        def solve(_: Operator, z: Array) -> tuple[Array, Array]:
            fit, record = fit_of(z)
            return (z + even * fit - weigh(fit)) / eigenvalues, record

        def solve_transposed(_: Operator, z: Array) -> tuple[Array, Array]:
            fit, record = fit_of(even * z / eigenvalues - weigh(z / eigenvalues))
            return z / eigenvalues + fit, record

        def matvec(coef: Array) -> Array:
            return self.alpha * coef + weigh(self.lifted(coef))

        return lax.custom_linear_solve(matvec, z, solve, solve_transposed, has_aux=True)

    def error(self, coef: Array) -> Array:
        """The estimated length of the error in the fit."""
        s, r = self.left.spectrum.values.max(), self.right.spectrum.values.max()
        size, noise = map(jnp.sqrt, self.left.sizes(safe_divide(self.alpha, r)))
        other_size, other_noise = map(jnp.sqrt, self.right.sizes(safe_divide(self.alpha, s)))
        errors = coef * (noise[:, None] * other_size + size[:, None] * other_noise)
        return length(errors)

    @functools.cached_property
    def constant(self) -> tuple[Array, Array]:
        """The two columns whose outer product is the projection of a constant y."""
        return self.left.columns.T @ self.left.root, self.right.columns.T @ self.right.root

    def intercept_terms(
        self,
        coefs: Array | Sequence[Array],
        ys: Sequence[Array],
        weight: Array | float,
        expand: Callable[[Array], Array],
    ) -> tuple[Array, Array]:
        """The intercept as a ratio. `coefs` and `ys` each hold one for y and one for a constant."""
        if self.square:  # the dual coefficients sum to 0
            a, b = self.constant
            numerator, denominator = (self.alpha * (a * coef * b.T).sum() for coef in coefs)
            return numerator, denominator
        # As inner products of residuals, which lose no digits when features nearly span a constant.
        residuals = [y - expand(self.lifted(coef)) for y, coef in zip(ys, coefs, strict=True)]
        numerator, denominator = (
            (weight * rest * residuals[1]).sum() + self.alpha * (coef * self.lifted(coefs[1])).sum()
            for rest, coef in zip(residuals, coefs, strict=True)
        )
        # This keeps the ratio finite where the features do span a constant.
        rounding = 1e3 * jnp.finfo(numerator.dtype).eps ** 2 * (weight * ys[1] ** 2).sum()
        return numerator, denominator + rounding

    def residual(self, y: Array, coef: Array) -> Array:
        """(I − H) y, given the coefficients of y."""
        return self.expand(self.alpha * coef) if self.square else y - self.expand(self.lifted(coef))

    @functools.cached_property
    def _terms(self) -> tuple[Gain, Gain]:
        """I − H, or where a basis is thin H, as a short sum of Kronecker products."""
        most = (lax.stop_gradient(side.spectrum.values.max()) for side in (self.left, self.right))
        f, g = separated(self.alpha, *most)
        if self.square:
            return f, g
        return lambda s: f(s) * self.left.lift(s) / self.alpha, lambda r: g(r) * self.right.lift(r)

    def constant_residual(self, ones: Array, coef: Array) -> Array:
        """`residual` for a constant y, which between square bases needs no full product."""
        if not self.square:
            return self.residual(ones, coef)
        sides = zip(self._terms, self.constant, (self.left, self.right), strict=True)
        a, b = (
            side.columns @ filtered(gain, z * jnp.ones_like(gain(z[:1])), side.spectrum)
            for gain, z, side in sides
        )
        return a @ b.T

    def one_minus_leverage(self) -> Array:
        """(n, L) the diagonal of I − H."""
        sides = zip(self._terms, (self.left, self.right), strict=True)
        a, b = (diagonal(gain, side.columns, side.spectrum) for gain, side in sides)
        return a @ b.T if self.square else 1 - a @ b.T

    def mirror(self) -> Array:
        """(n, n) the entries of I − H between each cell and its mirror, in a network."""
        q, eigen = self.left.columns, self.left.spectrum

        def add(total: Array, k: Array) -> tuple[Array, None]:
            a, b = (q @ filtered(lambda s, f=f: f(s)[:, k, None], q.T, eigen) for f in self._terms)
            return total + a * b, None

        left_gain, _ = self._terms
        terms = jnp.arange(left_gain(eigen.values[:1, None]).shape[1])
        total = lax.scan(jax.checkpoint(add), jnp.zeros((len(q), len(q))), terms)[0]
        return total if self.square else -total

    def without_rows(self, y: Array) -> tuple[Array, Array]:
        """Each row's fit from the other rows, and its coefficients of the targets' coordinates.

        Each eigenvector of G has a ridge regression of its own, with the usual formula.
        """
        left, right, alpha = self.left, self.right, self.alpha
        most = lax.stop_gradient(left.spectrum.values.max())

        def hat(s: Array, r: Array) -> Array:
            if not left.square:
                return 1 / (s * r + alpha)
            # s / (s r + alpha), less a constant that only the diagonal sees but rounding would.
            return alpha / (s * r + alpha) * (s - most) / (most * r + alpha)

        def diagonal_of(gain: Callable[[Array, Array], Array], r: Array) -> Array:
            return diagonal(lambda s: gain(s, r.T), left.columns, left.spectrum).T

        def one_minus_leverage(r: Array) -> Array:
            if left.square:
                return diagonal_of(lambda s, r: alpha / (s * r + alpha), r)
            return 1 - r * diagonal_of(hat, r)

        z = y @ right.columns
        others = (left.columns @ self._filtered(hat, left.columns.T @ z)).T
        others -= filtered(lambda r: diagonal_of(hat, r), z.T, right.spectrum)
        coef = filtered(lambda r: 1 / one_minus_leverage(r), others, right.spectrum)
        return (right.columns @ filtered(right.lift, coef, right.spectrum)).T, coef.T

    def variance(
        self, left: Array, k: Array, right: Array, g: Array, product: Callable[..., Array]
    ) -> Array:
        """The posterior variance over alpha, without an intercept.

        `left` and `right` are the new rows' and targets' coordinates, `k` and `g` their own kernel
        values, and `product(a, b, c)` gives the wanted cells of a b cᵀ.
        """
        s, r = self.left.spectrum.values[:, None], self.right.spectrum.values
        gains, left, right = 1 / (s * r + self.alpha), jnp.square(left), jnp.square(right)
        if not (self.left.square or self.right.square):  # the coordinates are all there is
            return product(left, gains, right)
        explained = product(left, gains * self.left.norm(s) * self.right.norm(r), right)
        return jnp.maximum(product(k, jnp.ones((1, 1)), g) - explained, 0) / self.alpha

    def variance_without_row(self) -> Array:
        """(n, L) that variance at each training cell, had its row been left out."""
        left, right = self.left, self.right
        s, r = left.spectrum.values[:, None], right.spectrum.values
        squares = jnp.square(left.columns)
        leverage = squares @ (left.lift(s) * r / (s * r + self.alpha))  # for each eigenvector of G
        slack = squares @ (self.alpha / (s * r + self.alpha)) if left.square else 1 - leverage
        odds = leverage / jnp.maximum(slack, jnp.finfo(slack.dtype).eps ** 2)
        total = safe_divide(odds, right.norm(r)) @ jnp.square(right.columns).T
        return safe_divide(total, jnp.square(left.root * right.root.T))
