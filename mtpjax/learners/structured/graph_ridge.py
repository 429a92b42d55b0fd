"""Ridge regression with a graph over the targets."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from mtpjax import graphs
from mtpjax.core.cells import Cells
from mtpjax.core.info import info_of
from mtpjax.core.protocols import Key, ShiftEquivariant
from mtpjax.core.values import number, static, value
from mtpjax.learners.ridge import linear_model
from mtpjax.learners.structured.models import GraphModel, with_neighbours
from mtpjax.learners.structured.observed import Observed, Rows, has_many_rows, reduced_rows
from mtpjax.learners.structured.spaces import row_span
from mtpjax.numerics.iterative import solve_symmetric
from mtpjax.numerics.least_squares import rounding_floor
from mtpjax.numerics.spectral import gram_spectrum, spectrum
from mtpjax.penalties import Graph
from mtpjax.runtime.branching import everywhere
from mtpjax.runtime.precision import USE_X64

MOST_FACTORED = 2048  # targets; a larger sparse graph never becomes an L × L matrix
_UNSOLVED = f"GraphRidge did not converge. Raise alpha, lower strength, or {USE_X64} (x64)."


@value
class GraphRidge(ShiftEquivariant):
    """Least squares with the penalties `L2(alpha)` and `Graph(graph, strength)`.

    Targets that the graph joins get similar coefficients. With the graph's Laplacian Λ, they solve
    (xᵀx + alpha) coef + 2 strength coef Λ = xᵀy. A target without data is predicted from its
    neighbours. The model shows `coef` (p, L) and `intercept` (L,).

    Args:
        graph: A graph over the L targets: one from `mtpjax.graphs`, a `Hierarchy`, or an (L, L)
            matrix of edge weights.
        strength: How strongly neighbours are drawn together, a number of at least 0. Mapping over
            it or over `alpha` shares the factorisations.
        alpha: The strength of the ridge penalty, a number of at least 0.
        intercept: Whether to fit an unpenalised intercept for each target.

    Example:
        >>> model = mtp.fit(mtp.GraphRidge(mtp.graphs.sequence(3), strength=1e4), x, y)
        >>> np.allclose(model.coef[:, 0], model.coef[:, 2], atol=0.02)
        True
    """

    graph: Any
    strength: float | Array = number(1.0, least=0)
    alpha: float | Array = number(1.0, least=0)
    intercept: bool = static(True)
    sums_over_rows = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "graph", graphs.as_graph(self.graph))

    @property
    def shift_invariant(self) -> bool:
        return self.intercept

    def is_equivariant(self) -> bool:
        return self.intercept

    def fit(self, x: Array, y: Array | Cells, weight: Array, key: Key) -> GraphModel:
        """Solve in the eigenvectors of xᵀx and of Λ, neither of which depends on alpha or strength.

        That solve preconditions conjugate gradients, which mend its rounding and allow for missing
        cells.
        """
        if has_many_rows(x, y, weight):
            reduced, means = reduced_rows(x, y, weight, self.intercept)
            fitted = dataclasses.replace(self, intercept=False).fit(*reduced, key)
            return GraphModel(dataclasses.replace(fitted.base, **means), fitted.measured)
        data = Observed.of(x, y, weight)
        graph, coupling = graphs.resolved(self.graph, data.count), 2 * self.strength
        center, mean = data.center * self.intercept, data.moments()[0] * self.intercept
        x, target = data.rows.features - center, data.y - data.rows.each(mean)
        basis, floor = _principal_axes(*lax.stop_gradient((x, data.row_share, self.alpha)))
        rows = Rows(x @ basis, data.rows.targets)
        ridge = self.alpha + lax.stop_gradient(jnp.maximum(floor - self.alpha, 0))

        def offset(fitted: Array) -> Array:  # of each target's own mean of x from the center
            return data.mean(fitted) * self.intercept

        # The unknown is (L, k): a row for each target, in the principal axes of x.
        gram = rows.features.T @ (data.row_share * rows.features)

        def system(theta: Array) -> Array:
            if data.is_shared:
                image = theta @ gram
            else:
                fitted = rows.times(theta.T)
                fitted -= rows.each(offset(fitted))
                image = rows.transposed_times(data.weight * fitted, data.count).T
            return image + ridge * theta + coupling * graph.times(theta)

        rhs = rows.transposed_times(data.weight * target, data.count).T
        inverse = _preconditioner(*lax.stop_gradient((graph, coupling, jnp.diagonal(gram) + ridge)))
        theta, info = solve_symmetric(
            lambda theta: system(theta) + coupling * graph.change(theta), rhs, inverse, system
        )
        coef, level = basis @ theta.T, mean
        if not data.is_shared:
            level -= offset(rows.times(theta.T))
        if basis.shape[1] < len(basis):
            residual = data.y - rows.each(level) - rows.times(theta.T)
            coef += self._leaving_the_span(x, basis, residual, data, graph)
        model = linear_model(coef, center, level)
        info = dataclasses.replace(info, checks={_UNSOLVED: info.converged})
        model = dataclasses.replace(model, info=info_of(model, info))
        terms = [Graph(self.graph, self.strength)]
        return GraphModel(*with_neighbours(model, terms, data, self.intercept))

    fit_cells = fit

    def _leaving_the_span(
        self, x: Array, basis: Array, residual: Array, data: Observed, graph: graphs.TargetGraph
    ) -> Array:
        """Zero, but its gradient is that of the solution leaving the span of a wide x's rows."""
        gradient = Rows(x, data.rows.targets).transposed_times(
            data.weight * lax.stop_gradient(residual), data.count
        )
        gradient -= lax.stop_gradient(gradient)
        gradient = (gradient - basis @ (basis.T @ gradient)).T * (self.alpha > 0)
        change, _ = solve_symmetric(
            lambda theta: self.alpha * theta + 2 * self.strength * graph.times(theta), gradient
        )
        return change.T


def _principal_axes(x: Array, weight: Array, alpha: Any) -> tuple[Array, Array]:
    """(p, k) the eigenvectors of xᵀ weight x, and for each the least ridge that is safe."""
    span, x = row_span(x, weight), x * jnp.sqrt(weight)
    z = x if span is None else x @ span
    of_gram = spectrum(z.T @ z, 0.0)  # forming zᵀz loses the small axes, if there are any
    is_accurate = everywhere(of_gram.values[0] > 1e-4 * of_gram.values[-1])
    basis = lax.cond(is_accurate, lambda: of_gram.vectors, lambda: gram_spectrum(z, 0.0).vectors)
    basis = basis if span is None else span @ basis
    floor = rounding_floor(jnp.square(x).sum(0))
    floor = floor @ jnp.square(basis)
    # An axis that only rounding gave the rows would get a large coefficient, unless alpha holds it.
    is_null = (jnp.square(x @ basis).sum(0) < 4 * floor) & (alpha < 1e5 * floor)
    return basis * ~is_null, jnp.where(floor > 0, floor, jnp.finfo(x.dtype).eps)


def _preconditioner(
    graph: graphs.TargetGraph, coupling: Array | float, values: Array
) -> Callable[[Array], Array]:
    """Solves coupling Λ θ + θ diag(values) = rhs; only roughly, for a large sparse graph."""
    if graph.ends is None or graph.size <= MOST_FACTORED:
        eigen = spectrum(graph.laplacian(), 0.0)
        # Each component of the graph has one eigenvalue of exactly 0, which rounding would move.
        is_null = jnp.arange(graph.size) < (graph.component == jnp.arange(graph.size)).sum()
        gain = 1 / (values + coupling * jnp.where(is_null, 0, eigen.values)[:, None])
        return lambda rhs: eigen.vectors @ (gain * (eigen.vectors.T @ rhs))

    def inverse(rhs: Array) -> Array:
        shared = graph.shared(rhs)
        rest = (rhs - shared) / (values + coupling * graph.diagonal[:, None])
        return shared / values + rest - graph.shared(rest)

    return inverse
