"""Penalised logistic regression by Newton's method, with conjugate gradients for each step.

It is written for one label. Mapped over many, every product with the shared features becomes one
matrix product, and no label needs a Hessian of its own.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core import linalg
from mtpjax.core.linalg import solve_triangular
from mtpjax.numerics.iterative import Operator, conjugate_gradient
from mtpjax.numerics.moments import safe_divide

MOST_STEPS = 100
_MOST_FACTORED = 2048


class LogisticBasis(NamedTuple):
    """Coordinates in which a typical Hessian, Zᵀ diag(curvature) Z + diag(penalty), is white.

    The triangle whitens every leading block of the features too, so it serves all of a chain.
    """

    unit: Array  # (p,) one over the root of that Hessian's diagonal
    triangle: Array | None  # (p, p) upper triangular in `order`; None for wide data
    order: Array
    penalized: Array  # (p,) the penalty's share of each coordinate's curvature
    mass: Array  # the sum of the typical curvature

    @classmethod
    def of(cls, z: Array, curvature: Array, penalty: Array, order: Array) -> "LogisticBasis":
        z, curvature, penalty = lax.stop_gradient((z, curvature, penalty))
        (n, p), rooted = z.shape, z * jnp.sqrt(curvature)[:, None]
        diagonal = jnp.square(rooted).sum(0) + penalty
        unit = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
        share = penalty * jnp.square(unit)
        if p > min(max(n, 256), _MOST_FACTORED):
            return cls(unit, None, order, share, curvature.sum())
        scaled = rooted * unit
        gram = scaled.T @ scaled + jnp.diag(share + 100 * jnp.finfo(z.dtype).eps)
        factor = linalg.cholesky(gram[order][:, order], upper=True)
        triangle = solve_triangular(factor, jnp.eye(p))[jnp.argsort(order)]
        usable = jnp.isfinite(triangle).all()  # rounding can make a singular matrix indefinite
        triangle = jnp.where(usable, triangle, jnp.eye(p)[:, order])
        return cls(unit, triangle, order, share @ jnp.square(triangle), curvature.sum())

    def inverse(self, mass: Array, free: Array) -> Operator:
        """Roughly the inverse Hessian on the `free` features, for a curvature of sum `mass`."""
        penalized = jnp.minimum(self.penalized, 1)
        gain = 1 / (penalized + (1 - penalized) * jnp.maximum(safe_divide(mass, self.mass), 1e-6))
        if (triangle := self.triangle) is None:
            return lambda r: r * jnp.square(self.unit) * gain * free
        gain *= free[self.order]
        return lambda r: self.unit * (triangle @ (gain * ((r * self.unit) @ triangle)))


def logistic_coefficients(
    z: Array,
    y: Array,
    weight: Array,
    penalty: Array,
    free: Array,
    start: Array,
    basis: LogisticBasis,
) -> tuple[Array, Array, Array]:
    """Minimise Σ weight log(1 + exp(∓z coef)) + ½ Σ penalty coef² over the `free` coefficients.

    Returns them, the number of steps, and the last step's size as a share of the tolerance.
    """
    sign, eps = 1 - 2 * y, jnp.finfo(z.dtype).eps
    tolerance = 2e-3 if z.dtype == jnp.float32 else 1e-7  # a step this small leaves a tenth of it

    def slope(coef: Array) -> Array:
        errors = weight * sign * jax.nn.sigmoid(sign * (z @ jnp.where(free, coef, start)))
        return jnp.where(free, errors @ z + penalty * coef, coef - start)

    def objective(coef: Array, logits: Array) -> Array:
        return (weight * jax.nn.softplus(sign * logits)).sum() + (penalty * coef**2).sum() / 2

    def newton(state: Any) -> Any:
        coef, logits, loss, steps, _ = state
        wrong = jax.nn.sigmoid(sign * logits)
        curvature = weight * wrong * (1 - wrong)
        gradient = free * ((weight * sign * wrong) @ z + penalty * coef)
        move, _ = conjugate_gradient(
            lambda v: free * ((curvature * (z @ v)) @ z + penalty * v),
            -gradient,
            basis.inverse(curvature.sum(), free),
            tolerance=0.1,
            most_steps=50 + 2 * len(coef),
        )
        shift, gain = z @ move, -(gradient * move).sum()

        def halved(trial: tuple[Array, Array]) -> tuple[Array, Array]:
            length = trial[0] / 2
            return length, objective(coef + length * move, logits + length * shift)

        length, lower = lax.while_loop(
            lambda t: (t[1] > loss * (1 + 100 * eps) - 1e-4 * t[0] * gain) & (t[0] > 1e-9),
            halved,
            (jnp.full((), 2, z.dtype), jnp.full((), jnp.inf, z.dtype)),
        )
        # In log-odds. Directions that move no training row are as exact as rounding lets them be.
        moved = jnp.minimum(jnp.abs(gain), 100 * (curvature * shift**2).sum())
        size = jnp.sqrt(safe_divide(moved, curvature.sum())) / tolerance
        return coef + length * move, logits + length * shift, lower, steps + 1, size

    def solve(_: Any, coef: Array) -> tuple[Array, tuple[Array, Array]]:
        logits = z @ coef
        first = coef, logits, objective(coef, logits), jnp.zeros(()), jnp.full((), 2, z.dtype)
        last = lax.while_loop(lambda s: (s[4] > 1) & (s[3] < MOST_STEPS), newton, first)
        return last[0], (last[3], last[4])

    def tangent_solve(hessian: Operator, side: Array) -> Array:
        inverse = basis.inverse(basis.mass, free)

        def solve(matrix: Operator, side: Array) -> Array:
            found, _ = conjugate_gradient(lambda v: matrix(v) * free, side * free, inverse)
            return found + side * ~free

        return lax.custom_linear_solve(hessian, side, solve, symmetric=True)

    coef, (steps, size) = lax.custom_root(slope, start, solve, tangent_solve, has_aux=True)
    return coef, steps, size
