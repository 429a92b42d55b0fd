"""Picking the best candidate, and checking that the search had grounds to."""

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.cells import Sides, cell_values, row_maxima
from mtpjax.core.info import Info
from mtpjax.core.sparse import is_sparse
from mtpjax.numerics.moments import weighted_moments
from mtpjax.runtime.branching import everywhere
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
    is_scored = tested & (problem.weight > 0)
    return _unless_nothing_to_learn(problem, {f"{name}: {_NOTHING_HELD_OUT}": is_scored.any()})


def grounds_for_choice(problem: Problem, losses: Array, found: Scored) -> Info:
    """Whether a search had grounds for its choice."""
    y, tested = cell_values(problem.y), found.tested[0, 0]
    is_scored = tested & (problem.weight > 0)
    has_score = ~jnp.isnan(losses).all(0)
    if losses.ndim == 2:  # the other targets choose for one that has too few cells
        has_score = has_score.any() & (has_score | ~_varies(y, is_scored)).all()
    is_perfect = found.is_perfect[0, 0]
    has_rows = is_scored.reshape(len(y), -1).any(1).sum() >= FEWEST_ROWS_TO_DIFFER
    should_differ = has_rows & _varies(y, is_scored).any() & ~is_perfect & (len(losses) > 1)
    is_tied = should_differ & _are_alike(losses).all() & has_score
    checks = {
        f"Tuned: {_NOTHING_HELD_OUT}": is_scored.any(),
        _NO_CANDIDATE: has_score | ~is_scored.any(),
        _TIED: ~is_tied,
    }
    return _unless_nothing_to_learn(problem, checks)


def _are_alike(losses: Array) -> Array:
    """Whether all the candidates have the same loss, or none has any."""
    return (losses == losses[0]).all(0) | jnp.isnan(losses).all(0)


def _unless_nothing_to_learn(problem: Problem, checks: dict[str, Array]) -> Info:
    """The checks, waived if every target or every feature is constant, as in some links."""
    x, y, weight = lax.stop_gradient((problem.x, problem.y, problem.weight))

    def is_constant() -> Array:
        varies = _varies(cell_values(y), weight > 0).any()
        if is_sparse(x):
            varies &= weighted_moments(x, row_maxima(y, weight, len(x)), gaps=True)[1].any()
        elif not isinstance(x, Sides):
            varies &= _varies(x, row_maxima(y, weight, len(x)) > 0).any()
        return ~varies

    # The pass over the data is made only if a check has failed.
    waived = lax.cond(everywhere(Info(checks).converged), lambda: jnp.array(False), is_constant)
    return Info({advice: passed | waived for advice, passed in checks.items()})


def _varies(values: Array, live: Array) -> Array:
    """For each column, whether its `live` values differ."""
    live = live & ~jnp.isnan(values)
    return values.max(0, where=live, initial=-jnp.inf) > values.min(0, where=live, initial=jnp.inf)
