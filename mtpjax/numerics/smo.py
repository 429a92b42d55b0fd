"""The dual of ε-insensitive regression, by sequential minimal optimisation.

Minimise ½ βᵀKβ − yᵀβ + ε ‖β‖₁ subject to Σβ = 0 and |β| ≤ bound. Each step moves mass between
two rows, picked by the second-order rule of Fan, Chen and Lin (JMLR 2005).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.numerics.moments import safe_divide
from mtpjax.numerics.segments import entry, sort_keys
from mtpjax.runtime.branching import everywhere
from mtpjax.runtime.platforms import by_platform
from mtpjax.runtime.work import expecting


class DualSolution(NamedTuple):
    dual: Array  # (n,) β
    bias: Array
    error: Array  # the larger of the violation of optimality and the rounding of a prediction
    steps: Array


class _State(NamedTuple):
    """The state of sequential minimal optimisation."""

    dual: Array  # (n,) β
    residual: Array  # (n,) y − Kβ
    done: Array
    steps: Array


def _slopes(dual: Array, residual: Array, bound: Array, epsilon: Array) -> tuple[Array, Array]:
    """The gain from raising each β and the cost of lowering it. Optimal is up ≤ bias ≤ down."""
    up = jnp.where(dual < bound, residual - jnp.where(dual < 0, -epsilon, epsilon), -jnp.inf)
    down = jnp.where(dual > -bound, residual + jnp.where(dual > 0, -epsilon, epsilon), jnp.inf)
    return up, down


def _smallest(values: Array) -> Array:
    """`values.min()`, by way of integers, whose reductions a CPU vectorises."""
    bits = sort_keys(sort_keys(values).min())  # on bits, it is its own inverse
    return lax.bitcast_convert_type(bits, values.dtype)


def _near_argmax(values: Array) -> tuple[Array, Array]:
    """The largest of some values, or a tiny one if none is positive, and where it is.

    Positive floats order as their bits do. The index rides in the lowest of them, since `max` is
    many times quicker than `argmax`.
    """
    integer = jnp.dtype(f"int{8 * values.dtype.itemsize}")
    low_bits = (1 << len(values).bit_length()) - 1
    bits = lax.bitcast_convert_type(jnp.where(values > 0, values, 0), integer)
    largest = ((bits & ~low_bits) | jnp.arange(len(values), dtype=integer)).max()
    return lax.bitcast_convert_type(largest, values.dtype), largest & low_bits


def _optimise(matrix: Array, y: Array, bound: Array, epsilon: Array, bulk: Array) -> _State:
    diagonal, index = jnp.diagonal(matrix), jnp.arange(len(y))
    # Where most of y is one value, the scale is a share of what one row can move the fit by.
    scale = jnp.minimum(jnp.maximum(bulk, (bound * diagonal).max() / 100), 1)
    tolerance = scale * (2e-4 if y.dtype == jnp.float32 else 1e-10)
    most_steps = 500 * len(y) + 10**9 // (len(y) + 200)  # the second is a few seconds' worth
    least_curvature = 1e-6 * diagonal.max() + 1e-20

    def step(state: _State) -> _State:
        dual, residual, _, steps = state
        up, down = _slopes(dual, residual, bound, epsilon)
        lowest = _smallest(down)
        violation, i = _near_argmax(up - jnp.where(jnp.isfinite(lowest), lowest, jnp.inf))
        row_i, gap = entry(matrix, i), entry(up, i) - down
        curvature = jnp.maximum(entry(diagonal, i) + diagonal - 2 * row_i, least_curvature)
        _, j = _near_argmax(gap * lax.rsqrt(curvature))
        # Each β stops at its bound, or at zero, where the slope of |β| changes.
        top = jnp.where(entry(dual, i) < 0, 0, entry(bound, i))
        bottom = jnp.where(entry(dual, j) > 0, 0, -entry(bound, j))
        room_i, room_j = top - entry(dual, i), entry(dual, j) - bottom
        pair_curvature = entry(diagonal, i) + entry(diagonal, j) - 2 * entry(row_i, j)
        pair_curvature = jnp.maximum(pair_curvature, least_curvature)
        moving = (violation > tolerance) & (steps < most_steps)
        unconstrained = (entry(up, i) - entry(down, j)) / pair_curvature
        move = jnp.clip(unconstrained, 0, jnp.minimum(room_i, room_j))
        move = jnp.where(moving, move, 0)
        raised = jnp.where(move == room_i, top, entry(dual, i) + move)
        lowered = jnp.where(move == room_j, bottom, entry(dual, j) - move)
        # The residual follows the moves as they were rounded, or it would drift under a large c.
        change = (raised - entry(dual, i)) * row_i + (lowered - entry(dual, j)) * entry(matrix, j)
        dual = jnp.where(index == i, raised, jnp.where(index == j, lowered, dual))
        return _State(dual, residual - change, ~moving, steps + moving)

    # A finished problem takes steps of zero, so mapped problems can share one stopping test.
    start = _State(jnp.zeros_like(y), y, jnp.array(False), jnp.zeros((), jnp.int32))

    def advance(state: _State) -> _State:  # an accelerator waits for the host at each test
        return by_platform(
            cpu=lambda: step(state),
            accelerator=lambda: lax.fori_loop(0, 64, lambda _, state: step(state), state),
        )

    with expecting(steps=2 * len(y)):
        return lax.while_loop(lambda state: ~everywhere(state.done), advance, start)


def solve_svr(matrix: Array, y: Array, bound: Array, epsilon: Array, bulk: Array) -> DualSolution:
    """Solve for one target of unit spread. Gradients are those of the optimality conditions.

    `bulk` is the spread of y without its outliers, and sets the tolerance.
    """
    n = len(y)
    fixed_matrix, fixed_y, fixed_bound, fixed_epsilon = lax.stop_gradient(
        (matrix, y, bound, epsilon)
    )
    found, residual, _, steps = _optimise(fixed_matrix, fixed_y, fixed_bound, fixed_epsilon, bulk)
    sign, at_bound = jnp.sign(found), jnp.abs(found) >= fixed_bound
    free = (found != 0) & ~at_bound

    def bias_and_violation(residual: Array) -> tuple[Array, Array]:
        up, down = _slopes(found, residual, fixed_bound, epsilon)
        highest, lowest = up.max(), down.min()
        live = jnp.isfinite(highest) & jnp.isfinite(lowest)
        return jnp.where(live, (highest + lowest) / 2, 0), jnp.maximum(highest - lowest, 0)

    def conditions(unknown: Array) -> Array:
        dual, bias = unknown[:-1], unknown[-1]
        on_tube = matrix @ dual + bias - y + epsilon * sign
        balance = jnp.where(free.any(), dual.sum(), bias)
        return jnp.append(jnp.where(free, on_tube, dual - sign * bound), balance)

    def tangent_solve(_: object, rhs: Array) -> Array:
        # Repeated rows make the free block singular, but only their sum matters.
        jitter = 8 * jnp.finfo(y.dtype).eps * jnp.diagonal(fixed_matrix).max()
        top = jnp.concatenate([fixed_matrix + jitter * jnp.eye(n), jnp.ones((n, 1))], 1)
        system = jnp.concatenate([top, jnp.append(jnp.ones(n), 0)[None]])
        rows = jnp.append(free, free.any())[:, None]
        return jnp.linalg.solve(jnp.where(rows, system, jnp.eye(n + 1)), rhs)

    # The solution is known already. `custom_root` only gives it the derivative of the conditions.
    root = lax.custom_root(conditions, jnp.append(found, 0), lambda _, known: known, tangent_solve)
    dual = root[:-1]
    # A product with a large dual rounds more than the running residual does, so it is no fair test
    # of optimality. Its gap from that residual is the rounding that a prediction will have.
    recomputed, live = y - matrix @ dual, fixed_bound > 0
    rounding = jnp.sqrt(safe_divide((live * jnp.square(recomputed - residual)).sum(), live.sum()))
    _, violation = bias_and_violation(residual)
    error = jnp.maximum(violation, rounding)
    bias, _ = bias_and_violation(recomputed)
    return DualSolution(dual, bias, lax.stop_gradient(error), steps)
