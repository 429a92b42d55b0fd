"""Solving a linear model under a convex loss to convergence, and the gradient of the solution."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax import penalties
from mtpjax.core.info import Info
from mtpjax.learners.descent import mean_objective
from mtpjax.learners.structured.observed import Observed
from mtpjax.learners.structured.spaces import FactoredSpace, Factors, LinearSpace, factored
from mtpjax.losses import Huber, Squared
from mtpjax.numerics.accelerated import Prox, accelerated, is_solved
from mtpjax.numerics.implicit import as_minimiser
from mtpjax.numerics.moments import row_weight
from mtpjax.numerics.proximal import LowRank, shrink_rows, shrink_spectrum
from mtpjax.numerics.training import Objective, Run, Train, minimize
from mtpjax.penalties import NON_SMOOTH, Group, TraceNorm
from mtpjax.runtime.precision import USE_X64

MOST_STEPS = 10_000
_UNSOLVED = (
    "The linear fit did not converge. Add or raise a penalty such as L2(1.0), without which there "
    f"may be no optimum; or wrap the learner in Standardized; or {USE_X64} (x64); or pass "
    "optimizer=Train(steps=...) to accept a fixed budget."
)


class Solution(NamedTuple):
    params: Any
    factors: Factors | None  # the same parameters, where a proximal step made them low in rank
    info: Info


def solve(
    space: Any,
    loss: Any,
    data: Observed,
    start: Any,
    rank: Any = None,
    steps: int = MOST_STEPS,
) -> Solution:
    """Minimise from `start`. In a `LinearSpace`, the rank may be limited to `rank`, even traced."""
    space, loss, data, start, rank = lax.stop_gradient((space, loss, data, start, rank))
    full = space.full if isinstance(space, FactoredSpace) else space
    total, size = row_weight(data.weight).sum(), full.stiffness.mean()
    # These units give each target a curvature near 1, and the tolerance its meaning.
    unit = jnp.sqrt(full.stiffness / size) if space is full else jnp.ones(())
    tolerance = (2e-5 if data.y.dtype == jnp.float32 else 1e-10) * data.count**0.5
    is_proximal = space is full and (rank is not None or penalties.of_kind(full.terms, NON_SMOOTH))
    if is_proximal:
        smooth = tuple(term for term in full.terms if not isinstance(term, NON_SMOOTH))
        space = dataclasses.replace(full, terms=smooth)
    objective = _objective(space, loss, data)

    def scaled(params: Any, rows: Any, progress: Array) -> Array:
        return objective(jax.tree.map(lambda a: a / unit, params), rows, progress) * total / size

    def descent(start: Any, optimizer: Any, steps: int, ends: Any = lambda state: False) -> Run:
        train = Train(optimizer, steps=steps)
        return minimize(
            scaled,
            start,
            train,
            len(data.y),
            jnp.uint32(0),
            solved=lambda state: is_solved(state, tolerance) | ends(state),
        )

    start, credit = jax.tree.map(lambda a: a * unit, start), 4
    prox, memory = _proximal_step(full, rank, size) if is_proximal else (None, None)
    most = 0 if memory is None else len(memory[0].right)
    if rank is None and most >= 128:
        # The rank is usually far below its limit, so most steps need only a few directions.
        def moves_on(state: Any) -> Array:
            is_too_narrow = state.memory[0].left[:, -1].any() & (state.credit > 6)
            return is_too_narrow | (state.residual <= tolerance / 2)

        last, credit = None, 0
        for width in (most // 12, most // 3):
            narrow, few = _proximal_step(full, width, size, rough=True)
            optimizer = accelerated(tolerance, narrow, _widened(last, few), credit)
            start, last = descent(start, optimizer, 300, moves_on).state[:2]
        memory = _widened(last, memory)
    run = descent(start, accelerated(tolerance, prox, memory, credit, unit), steps)
    params, residual = jax.tree.map(lambda a: a / unit, run.state.solution), run.state.residual
    factors = None
    if memory is not None:
        left, right = run.state.memory[0]
        factors = Factors(params[:-1] @ right.T * left.any(0), right, params[-1])
    checks = {_UNSOLVED: residual <= tolerance}
    return Solution(params, factors, Info(checks, run.steps, residual, run.history * size / total))


def _widened(memory: Any, zeros: Any) -> Any:
    if memory is None:
        return zeros
    return jax.tree.map(lambda a, b: lax.dynamic_update_slice(a, b, (0, 0)), zeros, memory)


def _objective(space: Any, loss: Any, data: Observed) -> Objective:
    rows = space.features(data.rows)
    if isinstance(loss, Squared | Huber):  # adding a large level back would round the residuals
        data, space = _less_level(data, space)
    features = rows.features
    tall = len(features) > features.shape[1]
    if not (
        isinstance(space, LinearSpace) and isinstance(loss, Squared) and data.is_shared and tall
    ):
        return mean_objective(space, loss, rows, data.y, data.weight)
    # Here the rows matter only through their moments, which makes a step independent of n.
    share = data.weight / data.weight.sum()
    target, weighted = data.y - space.level, (share * features).T
    gram, cross, rest = weighted @ features, weighted @ target, (share * target * target).sum()

    def objective(params: Array, *_: Any) -> Array:
        matrix = space.matrix(params)
        fixed = lax.stop_gradient(matrix)
        half = gram @ fixed - cross  # half the gradient, so that one product serves for both
        error = ((2 * matrix - fixed) * half - fixed * cross).sum() + rest
        return error + space.penalty(params) / data.weight.sum()

    return objective


def _less_level(data: Observed, space: Any) -> tuple[Observed, Any]:
    if isinstance(space, FactoredSpace):
        data, full = _less_level(data, space.full)
        return data, dataclasses.replace(space, full=full)
    data = dataclasses.replace(data, y=data.y - data.rows.each(space.level))
    return data, dataclasses.replace(space, level=jnp.zeros_like(space.level))


def _proximal_step(
    space: LinearSpace, rank: Any, size: Array, rough: bool = False
) -> tuple[Prox, Any]:
    """The step for the non-smooth penalties and the limit on the rank, and its first memory."""
    group, trace = (penalties.of_kind(space.terms, kind) for kind in (Group, TraceNorm))
    on_rows, on_spectrum = (
        sum(term.strength for term in terms) * space.spread[0] / size for terms in (group, trace)
    )
    # A limit on the rank alone means the same in any coordinates.
    gauge, shape = space.gauge[:, None], (space.width, len(space.spread))
    spectral_gauge = gauge if trace else jnp.ones((space.width, 1))
    width = rank if isinstance(rank, int) else min(shape)

    def spectral(point: Array, step: Array, last: LowRank) -> LowRank:
        limit = width if rank is None else rank
        return shrink_spectrum(point, spectral_gauge, step * on_spectrum, limit, last, rough)

    def prox(params: Array, step: Array, memory: Any) -> tuple[Array, Any, Any]:
        point, error = params[:-1], jnp.zeros(())
        if memory is None:
            point = shrink_rows(point, gauge, step * on_rows)
        elif not group:
            memory = (spectral(point, step, memory[0]),)
            point = memory[0].left @ memory[0].right
        else:  # Dykstra's alternation, which goes on from where the last step left it

            def alternate(_: int, state: Any) -> Any:
                low, pull = state[0]
                low = spectral(params[:-1] - step * pull, step, low)
                pulled = low.left @ low.right + step * pull
                sparse = shrink_rows(pulled, gauge, step * on_rows)
                gap = jnp.linalg.norm(sparse - low.left @ low.right)
                return (low, (pulled - sparse) / step), sparse, gap

            memory, point, error = lax.fori_loop(0, 4, alternate, (memory, point, error))
        return jnp.concatenate([point, params[-1:]]), memory, error

    if not trace and rank is None:
        return prox, None
    return prox, (LowRank.zero(*shape, width), *([jnp.zeros(shape)] if group else []))


def model_of(space: Any, solution: Solution, loss: Any = None, data: Any = None) -> Any:
    """The model of a solution. Given the loss and the data, it has the gradient of their optimum.

    Zero rows and unused directions stay zero under a small change, and in the rest the objective
    is smooth.
    """
    params = solution.params
    if solution.factors is not None:
        space, params = factored(space, solution.factors)
    if data is not None:
        space, params = _free_to_move(space, params)
        params = as_minimiser(_whole_objective, params, (space, loss, data))
    return space.model(params)


def _whole_objective(params: Any, problem: tuple[Any, Any, Observed]) -> Array:
    space, loss, data = problem
    objective = mean_objective(space, loss, space.features(data.rows), data.y, data.weight)
    return objective(params, None, jnp.ones(()))


def _free_to_move(space: Any, params: Any) -> tuple[Any, Any]:
    """The same model, in a space of just the directions in which a change of data can move it."""
    is_factored = isinstance(space, FactoredSpace)
    full = space.full if is_factored else space
    rows = params.left if is_factored else params[:-1]
    if penalties.of_kind(full.terms, Group):
        full = dataclasses.replace(full, gauge=full.gauge * rows.any(1))
    elif full.width < len(full.gauge):  # the span of the rows turns with x
        if is_factored:
            params = params._replace(left=full.unscaled(rows) / full.gauge[:, None])
        else:
            matrix = lax.stop_gradient(full.matrix(params)) / full.spread
            params = jnp.concatenate(
                [full.unscaled(matrix[:-1]) / full.gauge[:, None], matrix[-1:]]
            )
        full = dataclasses.replace(full, basis=None, damping=None)
    return (dataclasses.replace(space, full=full) if is_factored else full), params
