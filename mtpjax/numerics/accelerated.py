"""The default solver for convex fits, as an optax transformation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from optax import tree_utils as tree

# (point, step, what it kept from its last call) -> (proximal point, what to keep, its own error)
Prox = Callable[[Any, Array, Any], tuple[Any, Any, Any]]


class AcceleratedState(NamedTuple):
    solution: Any  # the last proximal point; the parameters run ahead of it by the momentum
    memory: Any  # the proximal step's
    asked_at: Any  # the last parameters, and their gradient
    gradient: Any
    curvature: Array
    age: Array  # steps since the momentum was last restarted
    residual: Array  # the norm of the proximal gradient
    credit: Array  # steps that may still be spent on going below the tolerance


def accelerated(
    tolerance: Any, prox: Prox | None = None, memory: Any = None, credit: float = 4, unit: Any = 1.0
) -> Any:
    """Nesterov's accelerated proximal gradient, with the restarts of O'Donoghue and Candès.

    The step comes from the curvature between successive gradients. It uses no function values,
    whose differences float32 cannot resolve near an optimum. Without a proximal step, the
    residual is the gradient's norm in multiples of `unit`.
    """

    def init(params: Any) -> AcceleratedState:
        one, zeros = jnp.ones(()), tree.tree_zeros_like(params)
        return AcceleratedState(
            params, memory, params, zeros, 2 * one, 0 * one, one * jnp.inf, credit * one
        )

    def update(gradient: Any, state: AcceleratedState, params: Any) -> tuple[Any, AcceleratedState]:
        moved = tree.tree_norm(tree.tree_sub(params, state.asked_at))
        seen = tree.tree_norm(tree.tree_sub(gradient, state.gradient)) / jnp.where(
            moved > 0, moved, jnp.inf
        )
        curvature = jnp.maximum(jnp.maximum(1.3 * seen, 0.9 * state.curvature), 1e-12)
        solution = tree.tree_add_scale(params, -1 / curvature, gradient)
        if prox is None:
            kept, residual = None, tree.tree_norm(jax.tree.map(lambda a: a / unit, gradient))
        else:
            solution, kept, error = prox(solution, 1 / curvature, state.memory)
            residual = curvature * (tree.tree_norm(tree.tree_sub(solution, params)) + error)
        descent, progress = tree.tree_sub(solution, params), tree.tree_sub(solution, state.solution)
        age = jnp.where(tree.tree_vdot(descent, progress) < 0, 0, state.age + 1)
        updates = jax.tree.map(lambda a, b: a + age / (age + 3) * b, descent, progress)
        left = state.credit + jnp.where(residual > tolerance, 0.5, -1)
        return updates, AcceleratedState(
            solution, kept, params, gradient, curvature, age, residual, left
        )

    return optax.GradientTransformation(init, update)


def is_solved(state: AcceleratedState, tolerance: Any) -> Array:
    """Whether the residual is well within the tolerance, or within it after a fair try for more."""
    return state.residual <= tolerance * jnp.where(state.credit > 0, 0.1, 1)
