"""Solving a linear model under a convex loss to convergence, and the gradient of the solution."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from mtpjax import penalties
from mtpjax.core.info import Info
from mtpjax.core.sparse import is_sparse
from mtpjax.core.values import value
from mtpjax.learners.structured.observed import Observed, Rows
from mtpjax.learners.structured.spaces import FactoredSpace, Factors, LinearSpace, factored
from mtpjax.losses.of_predictions import Huber, Loss, Squared
from mtpjax.losses.totals import total_loss
from mtpjax.numerics.accelerated import AcceleratedState, Prox, accelerated, is_solved
from mtpjax.numerics.implicit import as_minimiser
from mtpjax.numerics.moments import row_weight, safe_divide
from mtpjax.numerics.proximal import LowRank, shrink_rows, shrink_spectrum
from mtpjax.numerics.training import Run, Train, minimize, plain
from mtpjax.penalties import NON_SMOOTH, Graph, Group, TraceNorm
from mtpjax.runtime.precision import USE_X64

MOST_STEPS = 10_000
_UNSOLVED = (
    "The linear fit did not converge. Add or raise a penalty such as L2(1.0), without which there "
    f"may be no optimum; or wrap the learner in Standardized; or {USE_X64} (x64); or pass "
    "optimizer=Train(steps=...) to accept a fixed budget."
)


class _ProxMemory(NamedTuple):
    """What the proximal step for a low rank keeps from one call to the next."""

    low_rank: LowRank
    correction: Array | None = None  # (k, L) Dykstra's, where there is a `Group` penalty too


class Solution(NamedTuple):
    params: Any
    factors: Factors | None  # the same parameters, where a proximal step made them low in rank
    info: Info


def solve(
    space: Any,
    loss: Loss,
    data: Observed,
    start: Any,
    rank: Array | int | None = None,
    steps: int = MOST_STEPS,
) -> Solution:
    """Minimise from `start`. In a `LinearSpace`, the rank may be limited to `rank`, even traced."""
    space, loss, data, start, rank = lax.stop_gradient((space, loss, data, start, rank))
    full = space.full if isinstance(space, FactoredSpace) else space
    total, mean_curvature = row_weight(data.weight).sum(), full.curvature.mean()
    # These units give each target a curvature near 1, and the tolerance its meaning.
    unit = jnp.sqrt(full.curvature / mean_curvature) if space is full else jnp.ones(())
    tolerance = (2e-5 if data.y.dtype == jnp.float32 else 1e-10) * data.count**0.5
    is_proximal = space is full and (rank is not None or penalties.of_kind(full.terms, NON_SMOOTH))
    if is_proximal:
        smooth = tuple(term for term in full.terms if not isinstance(term, NON_SMOOTH))
        space = dataclasses.replace(full, terms=smooth)
    objective = _objective(space, loss, data)

    def scaled(params: Any) -> Array:
        return objective(jax.tree.map(lambda leaf: leaf / unit, params)) * total / mean_curvature

    def descent(
        start: Any,
        optimizer: optax.GradientTransformation,
        steps: int,
        stops_early: Callable[[AcceleratedState], Array | bool] = lambda state: False,
    ) -> Run:
        return minimize(
            plain(scaled),
            start,
            Train(optimizer, steps=steps),
            solved=lambda state: is_solved(state, tolerance) | stops_early(state),
        )

    start, spare_steps = jax.tree.map(lambda a: a * unit, start), 4
    prox, memory = _proximal_step(full, rank, mean_curvature) if is_proximal else (None, None)
    full_width = 0 if memory is None else len(memory.low_rank.right)
    if rank is None and full_width >= 128:
        # The rank is usually far below its limit, so most steps need only a few directions.
        def should_widen(state: AcceleratedState) -> Array:
            uses_last_direction = state.memory.low_rank.left[:, -1].any()
            is_too_narrow = uses_last_direction & (state.spare_steps > 6)
            return is_too_narrow | (state.residual <= tolerance / 8)

        # The first full step only finds the exact directions, so its residual proves nothing.
        last_memory, spare_steps = None, 3
        for width in (full_width // 12, full_width // 3):
            narrow_prox, narrow_memory = _proximal_step(full, width, mean_curvature, rough=True)
            narrow_memory = _widened(last_memory, narrow_memory)
            optimizer = accelerated(tolerance, narrow_prox, narrow_memory, spare_steps=0)
            state = descent(start, optimizer, 300, should_widen).optimizer.own
            start, last_memory = state.solution, state.memory
        memory = _widened(last_memory, memory)
    run = descent(start, accelerated(tolerance, prox, memory, spare_steps, unit), steps)
    state = run.optimizer.own
    params, residual = jax.tree.map(lambda a: a / unit, state.solution), state.residual
    factors = None
    if memory is not None:
        left, right = state.memory.low_rank
        factors = Factors(params[:-1] @ right.T * left.any(0), right, params[-1])
    checks = {_UNSOLVED: residual <= tolerance}
    history = run.history * mean_curvature / total
    return Solution(params, factors, Info(checks, run.steps, residual, history))


def _widened(memory: _ProxMemory | None, zeros: _ProxMemory | None) -> _ProxMemory | None:
    """`memory` in the top left corner of the wider `zeros`."""
    if memory is None:
        return zeros
    return jax.tree.map(lambda a, b: lax.dynamic_update_slice(a, b, (0, 0)), zeros, memory)


def _mean_loss(space: Any, loss: Loss, rows: Rows, data: Observed, params: Any) -> Array:
    """The penalised loss for each unit of weight."""
    summed = total_loss(loss, data.y, space.apply(params, rows), data.weight)
    return safe_divide(summed + space.penalty(params), row_weight(data.weight).sum())


def _objective(space: Any, loss: Loss, data: Observed) -> Callable[[Any], Array]:
    rows = space.features(data.rows)
    if isinstance(loss, Squared | Huber):  # adding a large level back would round the residuals
        data, space = _centered(data, space)
    features = rows.features
    is_least_squares = isinstance(space, LinearSpace) and isinstance(loss, Squared)
    if not (is_least_squares and data.is_shared and len(features) > features.shape[1]) or is_sparse(
        features
    ):
        return functools.partial(_mean_loss, space, loss, rows, data)
    # Here the rows matter only through their moments, which makes a step independent of n.
    share = data.weight / data.weight.sum()
    target, weighted = data.y - space.level, (share * features).T
    gram, cross = weighted @ features, weighted @ target
    constant = (share * target * target).sum()

    def objective(params: Array) -> Array:
        matrix = space.matrix(params)
        fixed = lax.stop_gradient(matrix)
        half = gram @ fixed - cross  # half the gradient, so that one product serves for both
        error = ((2 * matrix - fixed) * half - fixed * cross).sum() + constant
        return error + space.penalty(params) / data.weight.sum()

    return objective


def _centered(data: Observed, space: Any) -> tuple[Observed, Any]:
    if isinstance(space, FactoredSpace):
        data, full = _centered(data, space.full)
        return data, dataclasses.replace(space, full=full)
    data = dataclasses.replace(data, y=data.y - data.rows.each(space.level))
    return data, dataclasses.replace(space, level=jnp.zeros_like(space.level))


def _proximal_step(
    space: LinearSpace, rank: Array | int | None, mean_curvature: Array, rough: bool = False
) -> tuple[Prox, _ProxMemory | None]:
    """The step for the non-smooth penalties and the limit on the rank, and its first memory."""
    group, trace = (penalties.of_kind(space.terms, kind) for kind in (Group, TraceNorm))
    group_strength, trace_strength = (
        sum(term.strength for term in terms) * space.spread[0] / mean_curvature
        for terms in (group, trace)
    )
    # A limit on the rank alone means the same in any coordinates.
    feature_scale, shape = space.feature_scale[:, None], (space.width, len(space.spread))
    spectral_scale = feature_scale if trace else jnp.ones((space.width, 1))
    width = rank if isinstance(rank, int) else min(shape)

    def spectral(point: Array, step: Array, last: LowRank) -> LowRank:
        limit = width if rank is None else rank
        return shrink_spectrum(point, spectral_scale, step * trace_strength, limit, last, rough)

    def prox(
        params: Array, step: Array, memory: _ProxMemory | None
    ) -> tuple[Array, _ProxMemory | None, Array]:
        point, error = params[:-1], jnp.zeros(())
        if memory is None:
            point = shrink_rows(point, feature_scale, step * group_strength)
        elif not group:
            low_rank = spectral(point, step, memory.low_rank)
            memory, point = _ProxMemory(low_rank), low_rank.left @ low_rank.right
        else:  # Dykstra's alternation, which goes on from where the last step left it

            def alternate(_: int, state: Any) -> tuple[_ProxMemory, Array, Array]:
                (low_rank, correction), _point, _gap = state
                low_rank = spectral(params[:-1] - step * correction, step, low_rank)
                corrected = low_rank.left @ low_rank.right + step * correction
                sparse = shrink_rows(corrected, feature_scale, step * group_strength)
                gap = jnp.linalg.norm(sparse - low_rank.left @ low_rank.right)
                return _ProxMemory(low_rank, (corrected - sparse) / step), sparse, gap

            memory, point, error = lax.fori_loop(0, 4, alternate, (memory, point, error))
        return jnp.concatenate([point, params[-1:]]), memory, error

    if not trace and rank is None:
        return prox, None
    return prox, _ProxMemory(LowRank.zero(*shape, width), jnp.zeros(shape) if group else None)


def model_of(
    space: Any, solution: Solution, loss: Loss | None = None, data: Observed | None = None
) -> Any:
    """The model of a solution. Given the loss and the data, it has the gradient of their optimum.

    Zero rows and unused directions stay zero under a small change, and in the rest the objective
    is smooth.
    """
    params = solution.params
    if solution.factors is not None:
        space, params = factored(space, solution.factors)
    if data is not None:
        space, params = _free_to_move(space, params)
        (rows, width), is_grid = data.rows.features.shape, data.rows.targets is None
        is_tall = (
            isinstance(loss, Squared)
            and is_grid
            and rows > 4 * width
            and not is_sparse(data.rows.features)
        )
        params = as_minimiser(
            _whole_objective, _from_moments if is_tall else None, params, (space, loss, data)
        )
    return space.model(params)


def _whole_objective(params: Any, problem: tuple[Any, Loss, Observed]) -> Array:
    space, loss, data = problem
    return _mean_loss(space, loss, space.features(data.rows), data, params)


def _from_moments(problem: tuple[Any, Loss, Observed]) -> tuple[Array, Callable[[Any], Array]]:
    """Whether the targets share their weights; and if so, the objective without the rows."""
    data, space = _centered(problem[2], problem[0])
    weight, features = row_weight(data.weight), space.features(data.rows).features
    features = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
    weighted = (weight * features).T
    gram, cross = weighted @ features, weighted @ data.y
    # The predictions at each unit vector and at zero give the coefficients and the intercept.
    corners = Rows(jnp.eye(len(gram), len(gram) - 1))

    def objective(params: Any) -> Array:
        found = space.apply(params, corners)
        matrix = jnp.vstack([found[:-1] - found[-1], found[-1:]])
        return ((matrix * (gram @ matrix - 2 * cross)).sum() + space.penalty(params)) / weight.sum()

    return (data.weight == weight).all(), objective


def _free_to_move(space: Any, params: Any) -> tuple[Any, Any]:
    """The same model, in a space of just the directions in which a change of data can move it."""
    is_factored = isinstance(space, FactoredSpace)
    full = space.full if is_factored else space
    rows = params.left if is_factored else params[:-1]
    if penalties.of_kind(full.terms, Group):
        full = dataclasses.replace(full, feature_scale=full.feature_scale * rows.any(1))
    elif full.width < len(full.feature_scale):  # the span of the rows turns with x
        if is_factored:
            params = params._replace(left=full.unscaled(rows) / full.feature_scale[:, None])
        else:
            matrix = lax.stop_gradient(full.matrix(params)) / full.spread
            coef = full.unscaled(matrix[:-1]) / full.feature_scale[:, None]
            params = jnp.concatenate([coef, matrix[-1:]])
        full = dataclasses.replace(full, basis=None, damping=None)
    changes = tuple(_GraphChange(term) for term in penalties.of_kind(full.terms, Graph))
    full = dataclasses.replace(full, terms=full.terms + changes)
    return (dataclasses.replace(space, full=full) if is_factored else full), params


@value
class _GraphChange:
    """A penalty of zero, which has the derivative of a `Graph` penalty by its edges' weights."""

    term: Graph

    def __call__(self, coef: Array) -> Array:
        return 2 * self.term.strength * (coef.T * self.term.graph.change(coef.T)).sum()

    def on_factors(self, left: Array, right: Array) -> Array:
        image = right @ self.term.graph.change(right.T)
        return 2 * self.term.strength * ((left.T @ left) * image).sum()
