"""Passing over a candidate that was fitted in every fold, yet fails on all the rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.runtime.branching import everywhere, jvp_of_moving
from mtpjax.runtime.precision import precise
from mtpjax.runtime.work import expecting
from mtpjax.select.choice import best_candidate

# (inputs, the candidate or each target's) -> (the models, whether each of those fits passed)
Fit = Callable[[Any, Array], tuple[Any, Array]]


def best_that_fits(fit: Fit, inputs: Any, losses: Array) -> tuple[Array, Any]:
    """The `losses` with NaN for the candidates that failed, and the models of the best other one.

    If all fail, the models are those of the last to be tried.
    """
    fit = jax.jit(fit)

    @jax.custom_jvp
    def attempts(inputs: Any, losses: Array) -> tuple[Array, Any]:
        def attempt(state: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
            losses, best = state[0], best_candidate(state[0])
            models, passed = fit(inputs, best)
            has_failed = jnp.zeros(len(losses), bool).at[best].max(~passed)
            others = jnp.where(has_failed, jnp.nan, losses.T).T
            is_final = jnp.isnan(others).all() | (jnp.isnan(others) == jnp.isnan(losses)).all()
            return jnp.where(is_final, losses, others), models, is_final

        form = jax.eval_shape(fit, inputs, best_candidate(losses))[0]
        start = losses, jax.tree.map(jnp.zeros_like, form), jnp.array(False)
        with expecting(steps=1):
            return lax.while_loop(lambda state: ~everywhere(state[2]), attempt, start)[:2]

    @precise
    def derivative(primals: Any, tangents: Any) -> Any:
        """A loop has no reverse derivative, so the winner is fitted once more."""
        losses, _ = attempts(*lax.stop_gradient(primals))

        def of_winner(inputs: Any, _: Array) -> tuple[Array, Any]:
            return losses, fit(inputs, best_candidate(losses))[0]

        return jvp_of_moving(of_winner, primals, tangents)

    attempts.defjvp(derivative, symbolic_zeros=True)
    return attempts(inputs, losses)
