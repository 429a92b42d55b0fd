"""Reduced-rank regression."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.cells import Cells
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Key, ShiftEquivariant
from mtpjax.core.values import number, static, value
from mtpjax.learners.structured.models import FactoredModel
from mtpjax.learners.structured.observed import Observed, has_many_rows, reduced_rows
from mtpjax.learners.structured.solver import Solution, model_of, solve
from mtpjax.learners.structured.spaces import Factors, LinearSpace, linear_space
from mtpjax.losses.of_predictions import Squared
from mtpjax.losses.totals import total_loss
from mtpjax.numerics.proximal import right_vectors
from mtpjax.penalties import L2
from mtpjax.runtime.branching import if_shared


@value
class ReducedRank(ShiftEquivariant):
    """Minimise Σ weight (y − ŷ)² + alpha ‖coef‖² + rank_penalty rank(coef), up to a `rank`.

    It needs a `rank`, a `rank_penalty` or both. The model shows `coef` (p, L), `intercept` (L,),
    the effective `rank`, and the `factors` (p, rank) and (rank, L).

    Args:
        rank: The highest rank of coef, at most min(p, L). It is a number like the others, so
            mapping over it shares one factorisation.
        rank_penalty: The fall in the objective that each further direction must bring.
        alpha: The strength of the ridge penalty, a number of at least 0.
        intercept: Whether to fit an unpenalised intercept for each target.

    References:
        Izenman 1975; Bunea, She and Wegkamp 2011.

    Example:
        >>> model = mtp.fit(mtp.ReducedRank(rank=2), x, y)
        >>> [factor.shape for factor in model.factors]
        [(4, 2), (2, 3)]
    """

    rank: float | Array | None = number(None, least=0)
    rank_penalty: float | Array | None = number(None, least=0)
    alpha: float | Array = number(0.0, least=0)
    intercept: bool = static(True)
    sums_over_rows = True

    def __post_init__(self) -> None:
        if self.rank is None and self.rank_penalty is None:
            raise ValueError("ReducedRank needs a rank, a rank_penalty that picks one, or both.")
        if isinstance(self.rank, float) and not self.rank.is_integer():
            raise ValueError(f"ReducedRank: rank must be a whole number; got {self.rank}.")

    @property
    def shift_invariant(self) -> bool:
        return self.intercept

    def is_equivariant(self) -> bool:
        return self.intercept

    def fit(self, x: Array, y: Array | Cells, weight: Array, key: Key) -> FactoredModel:
        """Keep the leading directions of the ridge fit, where the targets share their weights.

        Otherwise there is no closed form, and it iterates to a local minimum.
        """
        if has_many_rows(x, y, weight):
            reduced, means = reduced_rows(x, y, weight, self.intercept)
            fitted = dataclasses.replace(self, intercept=False).fit(*reduced, key)
            return dataclasses.replace(fitted, **means)
        data = Observed.of(x, y, weight)
        most = min(x.shape[1], data.count)
        rank = jnp.round(most if self.rank is None else self.rank)
        space = linear_space(data, Squared(), (L2(self.alpha),), self.intercept, low_rank=True)
        fixed = lax.stop_gradient((space, data, rank, self.rank_penalty))
        if data.rows.targets is None:
            _, fixed_data, _, _ = fixed
            factors, info = if_shared(
                fixed_data.weight, lambda _: _truncated(*fixed), lambda: _iterated(*fixed)
            )
        else:
            factors, info = _iterated(*fixed)
        model = model_of(space, Solution(None, factors, info), Squared(), data)
        advice = f"ReducedRank: rank must be at most min(features, targets), which is {most} here."
        return dataclasses.replace(model, info=info_of(info, model, Info({advice: rank <= most})))

    fit_cells = fit


def _truncated(
    space: LinearSpace, data: Observed, rank: Array, rank_penalty: Array | float | None
) -> tuple[Factors, Info]:
    """In white coordinates, the objective is the squared distance from the ridge fit."""
    weight = data.weight[:, :1]
    features = space.scaled(data.rows.features)
    ridge = (weight * features).T @ (data.y - space.level) / (weight.sum() * space.spread)
    right = right_vectors(ridge)
    left = ridge @ right.T
    gains = jnp.square(left).sum(0)
    is_within_rank = jnp.arange(len(right)) < rank
    is_above_rounding = gains > 1e3 * jnp.finfo(left.dtype).eps ** 2 * gains[0]
    kept = is_within_rank & is_above_rounding
    if rank_penalty is not None:
        kept &= gains * weight.sum() * jnp.square(space.spread[0]) > rank_penalty
    return Factors(left * kept, right, jnp.zeros(data.count)), _info(True, 0, 0)


class _RankSearch(NamedTuple):
    """The state of the search that raises the rank by one at a time."""

    best: Solution
    objective: Array | float  # at the last rank tried, without the rank's penalty
    next_rank: Array
    goes_on: Array


def _iterated(
    space: LinearSpace, data: Observed, rank: Array, rank_penalty: Array | float | None
) -> tuple[Any, Info]:
    """Projected gradient descent. Under a `rank_penalty`, the rank grows while that pays."""
    features = space.features(data.rows)

    def at_rank(limit: Array, start: Array) -> tuple[Solution, Array]:
        found = solve(space, Squared(), data, start, limit)
        error = total_loss(Squared(), data.y, space.apply(found.params, features), data.weight)
        info = _info(found.info.converged, found.info.iterations, found.info.residual)
        return found._replace(info=info), error + space.penalty(found.params)

    zero = jnp.zeros((space.width + 1, data.count))
    if rank_penalty is None:
        solution, _ = at_rank(rank, zero)
        return solution.factors, solution.info

    def grow(state: _RankSearch) -> _RankSearch:
        found, objective = at_rank(state.next_rank, state.best.params)
        pays = objective + rank_penalty < state.objective
        best = jax.tree.map(lambda new, old: jnp.where(pays, new, old), found, state.best)
        return _RankSearch(best, objective, state.next_rank + 1, pays & (state.next_rank < rank))

    width = min(space.width, data.count)
    zero_factors = Factors(zero[:-1, :width], jnp.zeros((width, data.count)), zero[-1])
    unsolved = Solution(zero, zero_factors, _info(False, 0, 0))
    start = _RankSearch(unsolved, jnp.inf, jnp.zeros(()), jnp.array(True))
    best = lax.while_loop(lambda state: state.goes_on, grow, start).best
    return best.factors, best.info


def _info(converged: Any, steps: Any, residual: Any) -> Info:
    advice = (
        "ReducedRank did not converge on the unmeasured or weighted cells. Raise alpha, without "
        "which there may be no optimum, or lower the rank."
    )
    return Info({advice: jnp.array(converged)}, jnp.int32(steps), jnp.asarray(residual, float))
