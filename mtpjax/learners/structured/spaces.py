"""Coordinates in which a linear model is trained, so that the scale of the data is harmless."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax import graphs, penalties
from mtpjax.core import linalg
from mtpjax.core.hooks import hook, traits
from mtpjax.core.sparse import is_sparse, with_constant
from mtpjax.core.values import static, value
from mtpjax.distributions.labels import FLOOR
from mtpjax.learners.descent import Space
from mtpjax.learners.ridge import LinearModel, linear_model
from mtpjax.learners.structured.models import FactoredModel
from mtpjax.learners.structured.observed import Observed, Rows
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Loss, Squared
from mtpjax.losses.totals import first_outputs, total_loss
from mtpjax.numerics.least_squares import Centered, rounding_floor, span_of_rows, whiten
from mtpjax.numerics.moments import column_totals, safe_divide, usual_size
from mtpjax.penalties import L2, NON_SMOOTH, Graph


class _OfLinear(Space):
    """What both linear spaces share: they have no state, and `apply` and `penalty` say it all."""

    states = None

    def outputs(self: Any, params: Any, state: None, features: Rows, seed: Any) -> tuple[Any, None]:
        return self.apply(params, features), None

    def penalised(self: Any, losses: Array, params: Any, unit: Array) -> tuple[Array, Array]:
        total = losses.sum() + self.penalty(params)
        return total / unit.mean(), total


@value
class LinearSpace(_OfLinear):
    """See `Space`. The parameters are (k + 1, L), the intercept last."""

    center: Array
    basis: Array | None  # (p, k) whitens the features
    feature_scale: Array  # (p,) multiplies each feature where there is no `basis`
    floor: Array  # (p,) a ridge so slight that it only keeps rounding from being fitted
    level: Array
    spread: Array
    curvature: Array  # (L,) the curvature of the loss summed over the rows, for one parameter
    terms: tuple[Any, ...]
    intercept: bool = static()
    damping: Array | None = None  # (k + 1,) scales what a graph charges for, but not the rest
    starts: Any = None

    @property
    def width(self) -> int:
        return len(self.feature_scale) if self.basis is None else self.basis.shape[1]

    def scaled(self, x: Array) -> Array:
        """(n, k) the features that the parameters multiply."""
        x = x - self.center
        return x * self.feature_scale if self.basis is None else x @ self.basis

    def unscaled(self, params: Array) -> Array:
        """(k, m) coefficients of the scaled features as (p, m) coefficients of x."""
        return self.feature_scale[:, None] * params if self.basis is None else self.basis @ params

    def features(self, x: Array | Rows) -> Rows:
        x, targets = x if isinstance(x, Rows) else Rows(x)
        return Rows(with_constant(self.scaled(x), self.intercept), targets)

    def _parts(self, params: Array) -> tuple[Array, Array]:
        """`matrix`, and as much of it as a graph charges for."""
        params = params * self.spread
        if self.damping is None:
            return params, params
        graph = lax.stop_gradient(penalties.of_kind(self.terms, Graph)[0].graph)
        shared = graph.shared(params.T).T
        own = self.damping[:, None] * (params - shared)
        return shared + own, own

    def matrix(self, params: Array) -> Array:
        """What multiplies `features`."""
        return self._parts(params)[0]

    def apply(self, params: Array, features: Rows) -> Array:
        return features.times(self.matrix(params)) + features.each(self.level)

    def penalty(self, params: Array) -> Array:
        # Under a strong graph, the targets differ by less than the rounding of what they share.
        coef, own = (self.unscaled(part[:-1]) for part in self._parts(params))
        each = (term(own if isinstance(term, Graph) else coef) for term in self.terms)
        return sum(each, (self.floor[:, None] * coef**2).sum())

    def penalised(self, losses: Array, params: Array, unit: Array) -> tuple[Array, Array]:
        if len(unit) != params.shape[1] or not all(isinstance(term, L2) for term in self.terms):
            return super().penalised(losses, params, unit)
        # Each target is a problem of its own, so its own unit moves no optimum.
        ridge = self.floor + sum(term.alpha for term in self.terms)
        each = losses + ridge @ jnp.square(self.unscaled(self.matrix(params)[:-1]))
        return (each / unit).sum(), each.sum()

    def model(self, params: Array, state: None = None) -> LinearModel:
        matrix = self.matrix(params)
        level = self.level + matrix[-1] * self.intercept
        return linear_model(self.unscaled(matrix[:-1]), self.center, level)


class Factors(NamedTuple):
    left: Array  # (k, m)
    right: Array  # (m, L)
    bias: Array  # (L,)


@value
class FactoredSpace(_OfLinear):
    """See `Space`. The parameters are `Factors` of those of `full`, which are never formed."""

    full: LinearSpace
    gain: Array  # (m,) one over each direction's size, which gives all the same curvature
    starts: Any = None

    @property
    def spread(self) -> Array:  # type: ignore[override]
        return self.full.spread

    def features(self, x: Array | Rows) -> Rows:
        x, targets = x if isinstance(x, Rows) else Rows(x)
        return Rows(self.full.scaled(x), targets)

    def _level(self, params: Factors) -> Array:
        return self.full.level + params.bias * self.spread * self.full.intercept

    def _factors(self, params: Factors) -> tuple[Array, Array]:
        return self.full.unscaled(params.left * self.gain), params.right * self.spread

    def apply(self, params: Factors, features: Rows) -> Array:
        hidden = features._replace(features=features.features @ (params.left * self.gain))
        return hidden.times(params.right * self.spread) + features.each(self._level(params))

    def penalty(self, params: Factors) -> Array:
        left, right = self._factors(params)
        total = L2().on_factors(jnp.sqrt(self.full.floor)[:, None] * left, right)
        for term in self.full.terms:
            on_factors = hook(term, "on_factors")
            total += term(left @ right) if on_factors is None else on_factors(left, right)
        return total

    def model(self, params: Factors, state: None = None) -> FactoredModel:
        left, right = self._factors(params)
        # Only its check that the numbers are finite is wanted from this model.
        info = linear_model(jnp.concatenate([left, right.T]), left, left).info
        return FactoredModel(left, right, self.full.center, self._level(params), info)


def factored(full: LinearSpace, factors: Factors) -> tuple[FactoredSpace, Factors]:
    """A space and its parameters for `factors`, whose right one has orthonormal rows."""
    sizes = jnp.linalg.norm(factors.left, axis=0)
    # A direction that starts small may have to grow.
    scale = jnp.maximum(sizes, 0.03 * jnp.maximum(sizes.max(), 0.1))
    right = factors.right * jnp.where(sizes > 0, scale, 0)[:, None]
    return FactoredSpace(full, 1 / scale), factors._replace(right=right)


def row_span(x: Array, weight: Array) -> Array | None:
    """The `span_of_rows` of a wide x, or None."""
    return span_of_rows(x, weight) if x.shape[1] > len(x) else None


def linear_space(
    data: Observed, loss: Loss, terms: tuple[Any, ...], intercept: bool, low_rank: bool
) -> LinearSpace:
    """The coordinates for a loss and penalties. Only the penalties in it carry a gradient."""
    terms = tuple(
        Graph(graphs.resolved(t.graph, data.count), t.strength) if isinstance(t, Graph) else t
        for t in terms
    )
    data, loss, fixed = lax.stop_gradient((data, loss, terms))
    separable = not low_rank and all(isinstance(term, L2) for term in terms)
    level, spread = _target_scale(data, loss, intercept, separable)
    curvature = _curvature(data, loss, level, spread)
    share, graph_terms = data.row_share, penalties.of_kind(fixed, Graph)
    total = share.sum()
    # The penalties are weighed against the loss as if that were the squared one.
    penalty_scale = 2 * total / (curvature / jnp.square(spread)).mean()
    ridge = penalty_scale * sum(term.alpha for term in penalties.of_kind(fixed, L2))
    graph_ridge = penalty_scale * sum(
        2 * term.strength * term.graph.diagonal.mean() for term in graph_terms
    )
    center = data.center * intercept
    x = data.rows.features
    squares = column_totals(jnp.square, x - center, share)
    diagonal = squares + ridge + graph_ridge
    diagonal = jnp.where(diagonal > 0, diagonal, jnp.maximum(diagonal.max(), 1))
    if is_sparse(x) and not penalties.of_kind(terms, NON_SMOOTH):
        # A slight penalty cannot pull back what unequal scales push out of the span of the rows.
        usual = usual_size(squares)
        diagonal = jnp.where(ridge < usual / 10, jnp.sqrt(usual * squares.max()), diagonal)
    feature_scale = jnp.sqrt(total / diagonal)
    curvature = (
        curvature
        if separable and not data.has_own_outputs
        else jnp.full_like(curvature, curvature.mean())
    )
    floor = jnp.maximum(rounding_floor(squares) - ridge, 0) / penalty_scale
    space = LinearSpace(
        center, None, feature_scale, floor, level, spread, curvature, terms, intercept
    )
    is_rotation_invariant = all(isinstance(term, L2 | Graph) for term in terms)
    if penalties.of_kind(terms, NON_SMOOTH) or is_sparse(x):  # a rotation would lose their zeros
        return space
    span = row_span(x - center, share)
    if span is not None and not is_rotation_invariant:
        return space
    damps_graph = len(graph_terms) == 1 and not low_rank
    z = Centered(x, center) if span is None else Centered((x - center) @ span)
    basis = whiten(z, share, ridge if damps_graph else ridge + graph_ridge).white()
    basis = basis if span is None else span @ basis
    damping = None
    if damps_graph:  # in these directions the graph's curvature is diagonal too
        _, _, rotation = linalg.svd(basis, full_matrices=False)
        basis = basis @ rotation.T
        damping = lax.rsqrt(1 + graph_ridge * jnp.pad(jnp.square(basis).sum(0), (0, 1)))
    return dataclasses.replace(space, basis=basis * jnp.sqrt(total), damping=damping)


def _target_scale(
    data: Observed, loss: Loss, intercept: bool, separable: bool
) -> tuple[Array, Array]:
    if isinstance(loss, Likelihood):
        level = first_outputs(loss, data.y, data.weight, jnp.uint32(0))[0]
        return level * intercept, jnp.ones(data.count)
    if traits(loss).takes_logits:
        return jnp.zeros(data.count), jnp.ones(data.count)
    level, spread = data.moments()
    spread = jnp.hypot(spread, level * (not intercept))
    if not separable:  # a penalty that joins the targets needs them on one scale
        unit = spread.max()
        spread = 0 * spread + unit * jnp.sqrt(jnp.square(safe_divide(spread, unit)).mean())
    return level * intercept, jnp.where(spread > 0, spread, 1)


def _curvature(data: Observed, loss: Loss, level: Array, spread: Array) -> Array:
    """(L,) a convex loss's mean curvature within a spread of the level; else the squared loss's."""
    totals = jnp.full(data.count, data.row_share.sum()) if data.has_own_outputs else data.totals()
    if traits(loss).convex and not isinstance(loss, Squared):

        def total(shift: Array) -> Array:
            y_hat = jnp.broadcast_to(data.rows.each(level + shift * spread), data.output_shape)
            return total_loss(loss, data.y, y_hat, data.weight)

        # A central difference of slopes also measures a loss with kinks, as a Hessian would not.
        shifts = jnp.ones(data.count) * jnp.array([[1], [-1]])
        slope_above, slope_below = jax.vmap(jax.grad(total))(shifts)
        found = (slope_above - slope_below) / 2
    else:
        found = 2 * totals * jnp.square(spread)
    return jnp.where(found > 0, found, 2 * totals.mean() * jnp.square(spread))


def with_constant_labels_fixed(space: Any, data: Observed) -> tuple[Any, Observed]:
    """The space and the data, with an optimum at the start for each label that never varies.

    Its log-odds would otherwise run off to infinity. It gets the probability 1e-6, or 1 − 1e-6.
    """
    if isinstance(space, FactoredSpace):
        full, data = with_constant_labels_fixed(space.full, data)
        return dataclasses.replace(space, full=full), data
    never_on, never_off = data.totals(data.y) == 0, data.totals(1 - data.y) == 0
    is_constant, share_on = never_on | never_off, jnp.where(never_on, FLOOR, 1 - FLOOR)
    level = jnp.where(is_constant, jax.scipy.special.logit(share_on), space.level)
    y = jnp.where(data.rows.each(is_constant), data.rows.each(share_on), data.y)
    return dataclasses.replace(space, level=level), dataclasses.replace(data, y=y)
