"""Penalised logistic regression by Newton's method, with conjugate gradients for each step.

It is written for one target: a label, or one with several classes. Mapped over many, every
product with the shared features becomes one matrix product, and none needs a Hessian of its own.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core import linalg
from mtpjax.core.linalg import solve_triangular
from mtpjax.core.sparse import is_sparse
from mtpjax.numerics.iterative import Operator, conjugate_gradient, dot
from mtpjax.numerics.moments import column_totals, safe_divide
from mtpjax.runtime.work import expecting

MOST_STEPS = 100
_MOST_FACTORED = 2048
DIAGONAL_SHARE = 0.1


class LogisticBasis(NamedTuple):
    """Coordinates in which a typical Hessian, Zᵀ diag(curvature) Z + diag(penalty), is white.

    The triangle whitens every leading block of the features too, so it serves all of a chain.
    """

    unit: Array  # (p,) one over the root of that Hessian's diagonal
    triangle: Array | None  # (p, p) upper triangular in `order`; None for wide or sparse data
    order: Array
    penalized: Array  # (p,) the penalty's share of each coordinate's curvature
    total_curvature: Array  # the sum of the typical curvature over the rows

    @classmethod
    def of(cls, z: Array, curvature: Array, penalty: Array, order: Array) -> "LogisticBasis":
        z, curvature, penalty = lax.stop_gradient((z, curvature, penalty))
        (n, p), squares = z.shape, column_totals(jnp.square, z, curvature[:, None])
        diagonal = squares + penalty
        unit = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
        share = penalty * jnp.square(unit)
        if is_sparse(z) or p > min(max(n, 256), _MOST_FACTORED):
            return cls(unit, None, order, share, curvature.sum())
        scaled = z * jnp.sqrt(curvature)[:, None] * unit
        gram = scaled.T @ scaled + jnp.diag(share + 100 * jnp.finfo(z.dtype).eps)
        factor = linalg.cholesky(gram[order][:, order], upper=True)
        triangle = solve_triangular(factor, jnp.eye(p))[jnp.argsort(order)]
        usable = jnp.isfinite(triangle).all()  # rounding can make a singular matrix indefinite
        triangle = jnp.where(usable, triangle, jnp.eye(p)[:, order])
        return cls(unit, triangle, order, share @ jnp.square(triangle), curvature.sum())

    def inverse(self, total: Array, free: Array) -> Operator:
        """Roughly the inverse Hessian on the `free` features, for a curvature of sum `total`."""
        penalized = jnp.minimum(self.penalized, 1)
        # The loss's share of the curvature grows or shrinks with the total; the penalty's stays.
        from_loss = 1 - penalized
        from_loss = from_loss * jnp.maximum(safe_divide(total, self.total_curvature), 1e-6)
        gain = 1 / (penalized + from_loss)
        if (triangle := self.triangle) is None:
            # The full diagonal would spread the many curvatures that the penalty alone sets.
            share = jnp.full(len(penalized), DIAGONAL_SHARE).at[-1].set(1)
            gain = 1 / (penalized + share * from_loss)
            return lambda r: r * jnp.square(self.unit) * gain * free
        gain = gain * free[..., self.order]
        return lambda r: self.unit * ((gain * ((r * self.unit) @ triangle)) @ triangle.T)


class Binary(NamedTuple):
    """The log loss of one label, whose logits are (n,)."""

    y: Array
    weight: Array

    def loss(self, logits: Array) -> Array:
        return (self.weight * jax.nn.softplus((1 - 2 * self.y) * logits)).sum()

    def slope(self, logits: Array) -> Array:
        sign = 1 - 2 * self.y
        return self.weight * sign * jax.nn.sigmoid(sign * logits)

    def curvature(self, logits: Array) -> tuple[Operator, Array]:
        """The Hessian with respect to the logits, and its diagonal."""
        p_wrong = jax.nn.sigmoid((1 - 2 * self.y) * logits)
        diagonal = self.weight * p_wrong * (1 - p_wrong)
        return lambda move: diagonal * move, diagonal

    def balanced(self, coef: Array) -> Array:
        return coef


class Multinomial(NamedTuple):
    """The log loss of one target with K classes, whose logits and indicators `y` are (K, n)."""

    y: Array
    weight: Array
    occurs: Array  # (K, 1) the other classes take no part

    def loss(self, logits: Array) -> Array:
        log_shares = jax.nn.log_softmax(logits, 0, self.occurs)
        return -(self.weight * jnp.where(self.y * self.occurs > 0, log_shares, 0)).sum()

    def slope(self, logits: Array) -> Array:
        others = jax.nn.softmax(logits, 0, self.occurs) * (1 - self.y)
        return self.weight * (others - self.y * others.sum(0))  # 1 − p would lose its digits

    def curvature(self, logits: Array) -> tuple[Operator, Array]:
        """The Hessian with respect to the logits, and its diagonal."""
        shares = jax.nn.softmax(logits, 0, self.occurs)

        def times(move: Array) -> Array:
            move = move - (self.y * move).sum(0)
            return self.weight * shares * (move - (shares * move).sum(0))

        return times, self.weight * shares * (1 - shares)

    def balanced(self, coef: Array) -> Array:
        """Coefficients (K, p) less what all classes share, which changes no probability."""
        return self.occurs * (coef - safe_divide((self.occurs * coef).sum(0), self.occurs.sum()))


def _recentred(inverse: Operator, means: Array) -> Operator:
    """The preconditioner for features that are centred at their `means` under the curvature.

    A rare label's curvature lies on few rows, whose mean is far from that of all. This halves the
    steps. The last feature is the constant, and is 0 if there is no intercept.
    """
    shift = (means * means[..., -1:]).at[..., -1].set(0)

    def apply(residual: Array) -> Array:
        found = inverse(residual - shift * residual[..., -1:])
        return found.at[..., -1].add(-jnp.vectorize(dot, signature="(p),(p)->()")(shift, found))

    return apply


class _Newton(NamedTuple):
    """The state of Newton's method."""

    coef: Array  # (p,), or (K, p) for classes
    logits: Array  # (n,) or (K, n)
    loss: Array
    steps: Array
    step_size: Array  # of the last step, as a share of the tolerance


class _Trial(NamedTuple):
    """A step length that the line search has tried, and the objective there."""

    length: Array
    loss: Array


def logistic_coefficients(
    z: Any,
    target: Binary | Multinomial,
    penalty: Array,
    free: Array,
    start: Array,
    basis: LogisticBasis,
) -> tuple[Array, Array, Array]:
    """Minimise the target's loss at z coef, plus ½ Σ penalty coef² over the `free` coefficients.

    Returns them, the number of steps, and the last step's size as a share of the tolerance.
    """
    eps = jnp.finfo(z.dtype).eps
    tolerance = 2e-3 if z.dtype == jnp.float32 else 1e-7  # a step this small leaves a tenth of it

    def logits_of(coef: Array) -> Array:
        return (z @ coef.T).T

    # Without the triangle a step takes many products, so it pays to choose it with more care.
    steps_are_dear = basis.triangle is None

    def preconditioner(diagonal: Array) -> Operator:
        total = diagonal.sum(-1, keepdims=True)
        inverse = basis.inverse(total, free)
        if steps_are_dear:
            inverse = _recentred(inverse, free * safe_divide(diagonal @ z, total))
        return lambda residual: target.balanced(inverse(target.balanced(residual)))

    def stationarity(coef: Array) -> Array:
        errors = target.slope(logits_of(jnp.where(free, coef, start)))
        return jnp.where(free, errors @ z + penalty * coef, coef - start)

    def objective(coef: Array, logits: Array) -> Array:
        return target.loss(logits) + dot(penalty * coef, coef) / 2

    def newton(state: _Newton) -> _Newton:
        coef, logits, loss, steps, _ = state
        curvature, diagonal = target.curvature(logits)
        gradient = free * (target.slope(logits) @ z + penalty * coef)
        move, _ = conjugate_gradient(
            lambda v: free * (curvature(logits_of(v)) @ z + penalty * v),
            -gradient,
            preconditioner(diagonal),
            tolerance=0.1,
            most_steps=50 + 2 * coef.size,
            slack=None,  # the line search judges the step
        )
        logit_move, decrement = logits_of(move), -dot(gradient, move)

        def halved(trial: _Trial) -> _Trial:
            length = trial.length / 2
            return _Trial(length, objective(coef + length * move, logits + length * logit_move))

        def is_too_long(trial: _Trial) -> Array:
            """Armijo's rule, with an allowance for the rounding of the loss."""
            required = loss * (1 + 100 * eps) - 1e-4 * trial.length * decrement
            return (trial.loss > required) & (trial.length > 1e-9)

        def refined(_: int, length: Array) -> Array:
            """Newton's step in the length. The first moves are usually too short."""
            there = logits + length * logit_move
            slope = dot(target.slope(there), logit_move) + dot(penalty * move, coef + length * move)
            bend = dot(target.curvature(there)[0](logit_move), logit_move) + dot(
                penalty * move, move
            )
            return (length - safe_divide(slope, bend)).clip(length / 3, 2 * length)

        first = jnp.ones((), z.dtype)
        first = lax.fori_loop(0, 2, refined, first) if steps_are_dear else first
        untried = _Trial(2 * first, jnp.full((), jnp.inf, z.dtype))
        with expecting(steps=1):
            length, new_loss = lax.while_loop(is_too_long, halved, untried)
        # In log-odds. Directions that move no training row are as exact as rounding lets them be.
        moved = jnp.minimum(jnp.abs(decrement), 100 * (curvature(logit_move) * logit_move).sum())
        step_size = jnp.sqrt(safe_divide(jnp.abs(moved), diagonal.sum())) / tolerance
        coef, logits = coef + length * move, logits + length * logit_move
        return _Newton(coef, logits, new_loss, steps + 1, step_size)

    def unfinished(state: _Newton) -> Array:
        return (state.step_size > 1) & (state.steps < MOST_STEPS)

    def solve(_: Operator, coef: Array) -> tuple[Array, tuple[Array, Array]]:
        logits = logits_of(coef)
        loss = objective(coef, logits)
        first = _Newton(coef, logits, loss, jnp.zeros(()), jnp.full((), 2, z.dtype))
        with expecting(steps=8):
            last = lax.while_loop(unfinished, newton, first)
        return last.coef, (last.steps, last.step_size)

    def tangent_solve(hessian: Operator, rhs: Array) -> Array:
        def inverse(residual: Array) -> Array:
            typical = basis.inverse(basis.total_curvature, free)
            return target.balanced(typical(target.balanced(residual)))

        def solve(matrix: Operator, rhs: Array) -> Array:
            found, _ = conjugate_gradient(lambda v: matrix(v) * free, rhs * free, inverse)
            return found + rhs * ~free

        return lax.custom_linear_solve(hessian, rhs, solve, symmetric=True)

    coef, (steps, size) = lax.custom_root(stationarity, start, solve, tangent_solve, has_aux=True)
    return coef, steps, size
