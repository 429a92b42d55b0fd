"""Picking the best candidate, and checking that the search had grounds to."""

import jax.numpy as jnp
from jax import Array

from mtpjax.core.cells import Sides, cell_values, row_maxima
from mtpjax.core.info import Info
from mtpjax.select.search import Scored
from mtpjax.verbs.problem import Problem

_NOTHING_HELD_OUT = (
    "Tuned: no fold has both cells to train on and cells to test. Use fewer folds or a smaller "
    "gap, or give it more data."
)
_NO_CANDIDATE = (
    "Tuned: every candidate failed or had a score of NaN. Fit one of them alone to see why, and "
    "check that the folds leave enough data for the metric."
)
_TIED = (
    "Tuned: every candidate has the same score, so the search cannot tell them apart. Check that "
    "the grid changes the fit, and use a metric that sees the change. On rare labels, one of hard "
    "predictions may not; the default does."
)


def best_candidate(losses: Array) -> Array:
    """The candidate with the least of `losses` (candidates,), or each target's, from (·, L).

    A target that could not be scored takes the candidate that most of the others chose.
    """
    best = jnp.where(jnp.isnan(losses), jnp.inf, losses).argmin(0).astype(jnp.int32)
    if losses.ndim == 1:
        return best
    is_scored = ~jnp.isnan(losses).all(0)
    votes = jnp.zeros(len(losses)).at[best].add(is_scored.astype(float))
    return jnp.where(is_scored, best, votes.argmax().astype(jnp.int32))


def grounds_for_choice(problem: Problem, losses: Array, found: Scored) -> Info:
    """Whether the search had grounds for its choice.

    Data with nothing to learn, such as a constant label in one link of a chain, needs none.
    """
    y = cell_values(problem.y)
    live = jnp.broadcast_to(problem.weight > 0, y.shape)
    is_scored = found.tested[0, 0] & live
    matters = _varies(y, live).any()
    if not isinstance(problem.x, Sides):
        matters &= _varies(
            problem.x, row_maxima(problem.y, problem.weight, len(problem.x)) > 0
        ).any()
    has_score = ~jnp.isnan(losses).all(0)
    if losses.ndim == 2:  # the other targets choose for one that has too few cells
        has_score = has_score.any() & (has_score | ~_varies(y, is_scored)).all()
    is_perfect = ((found.predictions[0, 0] == y) | ~is_scored).all()
    is_tied = (len(losses) > 1) & ((losses == losses[0]) | jnp.isnan(losses).all(0)).all()
    is_tied &= ~jnp.isnan(losses).all() & _varies(y, is_scored).any() & ~is_perfect
    checks = {
        _NOTHING_HELD_OUT: is_scored.any(),
        _NO_CANDIDATE: has_score | ~is_scored.any(),
        _TIED: ~is_tied,
    }
    return Info({advice: passed | ~matters for advice, passed in checks.items()})


def _varies(values: Array, live: Array) -> Array:
    """For each column, whether its `live` values differ."""
    live = live & ~jnp.isnan(values)
    return values.max(0, where=live, initial=-jnp.inf) > values.min(0, where=live, initial=jnp.inf)
