"""Picking the best candidate, and checking that the search had grounds to."""

import jax.numpy as jnp
from jax import Array

from mtpjax.core.cells import Sides, cell_values, row_maxima
from mtpjax.core.info import Info, info_of
from mtpjax.select.search import Scored
from mtpjax.verbs.problem import Problem

# With fewer scored rows, as in one link of a chain with a rare target, a tie is to be expected.
FEWEST_ROWS_TO_DIFFER = 5
_NOTHING_HELD_OUT = (
    "no fold has both cells to train on and cells to test. Use fewer folds or a smaller gap, or "
    "give it more data."
)
_NO_CANDIDATE = (
    "Tuned: every candidate failed or had a score of NaN. Fit one of them alone to see why, and "
    "check that the folds leave enough data for the metric. A metric of your own must leave out "
    "the cells where y is NaN, as jnp.nanmean does: those are not scored."
)
_TIED = (
    "Tuned: every candidate has the same score, so the search cannot tell them apart. Check that "
    "the grid changes the fit, and use a metric that sees the change. On rare labels, one of hard "
    "predictions may not; the default does."
)


def best_candidate(losses: Array) -> Array:
    """The candidate with the least of `losses` (candidates,), or each target's, from (·, L).

    A target that cannot tell them apart takes the candidate that most of the others chose.
    """
    best = jnp.where(jnp.isnan(losses), jnp.inf, losses).argmin(0).astype(jnp.int32)
    if losses.ndim == 1:
        return best
    has_choice = ~_are_alike(losses)
    votes = jnp.zeros(len(losses)).at[best].add(has_choice.astype(float))
    return jnp.where(has_choice, best, votes.argmax().astype(jnp.int32))


def anything_held_out(name: str, problem: Problem, tested: Array) -> Info:
    """Whether the folds of the learner `name` tested any cell that has weight."""
    passed = (tested & (problem.weight > 0)).any() | ~_has_something_to_learn(problem)
    return Info({f"{name}: {_NOTHING_HELD_OUT}": passed})


def grounds_for_choice(problem: Problem, losses: Array, found: Scored) -> Info:
    """Whether a search had grounds for its choice."""
    y, tested = cell_values(problem.y), found.tested[0, 0]
    is_scored = tested & (problem.weight > 0)
    has_score = ~jnp.isnan(losses).all(0)
    if losses.ndim == 2:  # the other targets choose for one that has too few cells
        has_score = has_score.any() & (has_score | ~_varies(y, is_scored)).all()
    is_perfect = ((found.predictions[0, 0] == y) | ~is_scored).all()
    has_rows = is_scored.reshape(len(y), -1).any(1).sum() >= FEWEST_ROWS_TO_DIFFER
    should_differ = has_rows & _varies(y, is_scored).any() & ~is_perfect & (len(losses) > 1)
    is_tied = should_differ & _are_alike(losses).all() & has_score
    matters = _has_something_to_learn(problem) & is_scored.any()
    own = Info({_NO_CANDIDATE: has_score | ~matters, _TIED: ~(is_tied & matters)})
    return info_of(own, anything_held_out("Tuned", problem, tested))


def _are_alike(losses: Array) -> Array:
    """Whether all the candidates have the same loss, or none has any."""
    return (losses == losses[0]).all(0) | jnp.isnan(losses).all(0)


def _has_something_to_learn(problem: Problem) -> Array:
    """False if every target or every feature is constant, as a label may be in a chain's link."""
    _, x, y, weight, _ = problem
    targets_vary = _varies(cell_values(y), weight > 0).any()
    if isinstance(x, Sides):
        return targets_vary
    return targets_vary & _varies(x, row_maxima(y, weight, len(x)) > 0).any()


def _varies(values: Array, live: Array) -> Array:
    """For each column, whether its `live` values differ."""
    live = live & ~jnp.isnan(values)
    return values.max(0, where=live, initial=-jnp.inf) > values.min(0, where=live, initial=jnp.inf)
