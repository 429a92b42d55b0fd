"""The default solver for convex fits, as an optax transformation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from optax import tree_utils as tree


class AcceleratedState(NamedTuple):
    solution: Any  # the last proximal point; the parameters run ahead of it by the momentum
    asked_at: Any  # the last parameters, and their gradient
    gradient: Any
    curvature: Array
    age: Array  # steps since the momentum was last restarted
    residual: Array  # the norm of the proximal gradient


def accelerated(prox: Callable[[Any, Array], Any] = lambda params, step: params) -> Any:
    """Nesterov's accelerated proximal gradient, with the restarts of O'Donoghue and Candès.

    The step comes from the curvature between successive gradients. It uses no function values,
    whose differences float32 cannot resolve near an optimum.
    """

    def init(params: Any) -> AcceleratedState:
        one = jnp.ones(())
        return AcceleratedState(
            params, params, tree.tree_zeros_like(params), 4 * one, 0 * one, one * jnp.inf
        )

    def update(gradient: Any, state: AcceleratedState, params: Any) -> tuple[Any, AcceleratedState]:
        moved = tree.tree_norm(tree.tree_sub(params, state.asked_at))
        seen = tree.tree_norm(tree.tree_sub(gradient, state.gradient)) / jnp.where(
            moved > 0, moved, jnp.inf
        )
        curvature = jnp.maximum(jnp.maximum(1.3 * seen, 0.9 * state.curvature), 1e-12)
        solution = prox(tree.tree_add_scale(params, -1 / curvature, gradient), 1 / curvature)
        descent, progress = tree.tree_sub(solution, params), tree.tree_sub(solution, state.solution)
        age = jnp.where(tree.tree_vdot(descent, progress) < 0, 0, state.age + 1)
        updates = jax.tree.map(lambda a, b: a + age / (age + 3) * b, descent, progress)
        residual = curvature * tree.tree_norm(descent)
        return updates, AcceleratedState(solution, params, gradient, curvature, age, residual)

    return optax.GradientTransformation(init, update)
