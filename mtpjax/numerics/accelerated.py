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
    memory: Any  # what the proximal step kept from its last call
    last_params: Any
    last_gradient: Any
    curvature: Array  # an estimate of the gradient's Lipschitz constant; the step is its inverse
    since_restart: Array  # steps since the momentum was last restarted
    residual: Array  # the norm of the proximal gradient
    spare_steps: Array  # steps that may still be spent on going below the tolerance


def accelerated(
    tolerance: float,
    prox: Prox | None = None,
    memory: Any = None,
    spare_steps: float = 4,
    unit: Array | float = 1.0,
) -> optax.GradientTransformation:
    """Nesterov's accelerated proximal gradient, with the restarts of O'Donoghue and Candès.

    The step comes from the curvature between successive gradients. It uses no function values,
    whose differences float32 cannot resolve near an optimum. Without a proximal step, the
    residual is the gradient's norm in multiples of `unit`.
    """

    def init(params: Any) -> AcceleratedState:
        one, zeros = jnp.ones(()), tree.tree_zeros_like(params)
        return AcceleratedState(
            solution=params,
            memory=memory,
            last_params=params,
            last_gradient=zeros,
            curvature=2 * one,
            since_restart=0 * one,
            residual=one * jnp.inf,
            spare_steps=spare_steps * one,
        )

    def update(gradient: Any, state: AcceleratedState, params: Any) -> tuple[Any, AcceleratedState]:
        distance = tree.tree_norm(tree.tree_sub(params, state.last_params))
        gradient_change = tree.tree_norm(tree.tree_sub(gradient, state.last_gradient))
        secant = gradient_change / jnp.where(distance > 0, distance, jnp.inf)
        # The estimate rises at once, so that no step overshoots twice, and falls slowly.
        curvature = jnp.maximum(jnp.maximum(1.3 * secant, 0.9 * state.curvature), 1e-12)
        solution = tree.tree_add_scale(params, -1 / curvature, gradient)
        if prox is None:
            kept, residual = None, tree.tree_norm(jax.tree.map(lambda a: a / unit, gradient))
        else:
            solution, kept, error = prox(solution, 1 / curvature, state.memory)
            residual = curvature * (tree.tree_norm(tree.tree_sub(solution, params)) + error)
        descent, progress = tree.tree_sub(solution, params), tree.tree_sub(solution, state.solution)
        is_uphill = tree.tree_vdot(descent, progress) < 0
        since_restart = jnp.where(is_uphill, 0, state.since_restart + 1)

        def with_momentum(descent: Array, progress: Array) -> Array:
            return descent + since_restart / (since_restart + 3) * progress

        updates = jax.tree.map(with_momentum, descent, progress)
        # Every two steps above the tolerance earn one step below it.
        spare = state.spare_steps + jnp.where(residual > tolerance, 0.5, -1)
        return updates, AcceleratedState(
            solution, kept, params, gradient, curvature, since_restart, residual, spare
        )

    return optax.GradientTransformation(init, update)


def is_solved(state: AcceleratedState, tolerance: float) -> Array:
    """Whether the residual is well within the tolerance, or within it after a fair try for more."""
    return state.residual <= tolerance * jnp.where(state.spare_steps > 0, 0.1, 1)
