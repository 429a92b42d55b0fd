"""The variances of a pairwise model: their shape in closed form, their size by held-out errors."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.cells import Cells, Sides, as_clean_grid
from mtpjax.core.values import value
from mtpjax.distributions.gaussian import Noise
from mtpjax.kernels.diagonal import own_values
from mtpjax.learners.pairwise.grid import Grid, Side
from mtpjax.learners.pairwise.model import at_pairs, on_grid
from mtpjax.learners.shortcuts import RidgePath
from mtpjax.models.noise import Evidence
from mtpjax.numerics.basis import Basis
from mtpjax.numerics.correlation import correlation_of
from mtpjax.numerics.moments import safe_divide, safe_sqrt
from mtpjax.numerics.resampling import live_rank
from mtpjax.runtime.branching import if_shared

FOLDS = 5


def readings(side: Side, basis: Basis, x: Array | None) -> tuple[Array, Array]:
    """The coordinates (n, r) of new items, or of the training ones, and k(x, x) as (n, 1)."""
    if side.kernel is None:
        raw = side.raw if x is None else x - side.anchor
        return raw @ basis.loadings, jnp.square(raw).sum(1, keepdims=True)
    if x is None:
        return side.raw @ basis.loadings, jnp.diagonal(side.matrix)[:, None]
    own = own_values(side.kernel, x, side.matrix, side.weight)
    return side.kernel(x, side.anchor) @ basis.loadings, own


def product(left: Array, middle: Array, right: Array, pairs: Any) -> Array:
    """left middle rightᵀ, or as (m, 1) just its entries at the `pairs`."""
    if pairs is None:
        return on_grid(left, middle, right)
    return at_pairs(left, middle, right, pairs, batched=True)[:, None]


@value
class PairEvidence(Evidence):
    """A pairwise learner with its data. It gives the variances by its method `variances`."""

    learner: Any
    x: Sides
    y: Any
    weight: Array

    def noise(self, model: Any, x: Array | Sides) -> tuple[Noise, Array]:
        new = x if isinstance(x, Sides) else Sides(x, None)
        y, weight = self.y, self.weight
        if isinstance(y, Cells):
            y, weight = as_clean_grid(y, weight, len(self.x))
        grid = Grid(self.learner, self.x, y, weight)
        at_new, held_out = self.learner.variances(grid, new)

        def errors(setting: str) -> tuple[Array, Array]:
            others = (weight > 0).any(1).sum() if setting == "row" else y.shape[1]
            found = (y - self._held_out(y, weight, setting)) / safe_sqrt(held_out(setting))
            return found, weight * (others > 1)

        if new.t is None and new.pairs is None:
            return _by_target(*errors("row")), safe_sqrt(at_new)
        noise = _by_target(*errors("row"))
        if new.t is None:
            size, correlation = noise.size, None
        else:  # the cell may be new on either side, so the larger errors count
            size = jnp.maximum(*(_pooled(*errors(setting)) for setting in ("row", "target")))
            size = jnp.full(len(new.t), size)
            correlation = None if new.pairs else self._between(noise, new.t)
        if new.pairs is not None:  # each cell is a row with one target
            at_new, size = at_new * jnp.square(size[new.pairs[1], None]), jnp.ones(1)
        correlation = jnp.ones((1, 1)) if correlation is None else correlation
        unseen = Noise(size, size[None], jnp.ones(1), correlation, noise.evidence)
        return unseen, safe_sqrt(at_new)

    def _held_out(self, y: Array, weight: Array, setting: str) -> Array:
        """(n, L) each cell's prediction without its row or its target.

        This is not `held_out`, which is built on the learners, and has no default for networks.
        """
        learner = self.learner

        def by_folds() -> Array:
            rank = live_rank(weight)[1][:, None] if setting == "row" else jnp.arange(y.shape[1])

            def add(found: Array, fold: Array) -> tuple[Array, None]:
                test = rank % FOLDS == fold
                model = learner.fit(self.x, y, weight * ~test, None)
                return jnp.where(test, model.predict(self.x.x), found), None

            return lax.scan(add, y, jnp.arange(FOLDS))[0]

        if not (isinstance(learner, RidgePath) and learner.has_leave_one_out(y[:, :1], setting)):
            return by_folds()
        return if_shared(
            weight, lambda w: learner.leave_one_out(self.x, y, w, setting)[0], by_folds
        )

    def _between(self, noise: Noise, t: Array) -> Array:
        """The correlation of new targets' errors: as much of the old ones' as t can predict."""
        weight = jnp.ones((len(self.x.t), 1))
        side = Side(self.learner.t_kernel or self.learner.x_kernel, self.x.t, weight, "t", False)
        basis = side.basis(0.0)
        values = basis.spectrum.values
        coordinates, _ = readings(side, basis, t)
        z = safe_divide(noise.z @ basis.columns, values + 0.1 * values.mean()) @ coordinates.T
        explained = safe_sqrt(noise.shares @ jnp.square(z) / noise.shares.sum())
        shape, _ = correlation_of(safe_divide(z, explained), noise.shares[:, None])
        explained = jnp.minimum(explained, 0.99)
        return lax.stop_gradient(
            jnp.where(jnp.eye(len(t), dtype=bool), 1, explained * shape * explained[:, None])
        )


def _pooled(errors: Array, weight: Array) -> Array:
    """The size of all the errors together."""
    weight = jnp.broadcast_to(weight, errors.shape)
    return Noise.of(errors.reshape(-1, 1), weight.reshape(-1, 1)).size[0]


def _by_target(errors: Array, weight: Array) -> Noise:
    """The noise of each target. One with few cells, or none, borrows from all the others."""
    noise, pooled = Noise.of(errors, weight), _pooled(errors, weight)
    cells = (weight > 0).sum(0)
    own = jnp.minimum(cells / 20, 1)
    ratio = jnp.where(cells > 0, safe_divide(noise.size, pooled), 0)
    size = pooled * safe_sqrt(own * jnp.square(ratio) + 1 - own)
    return Noise(size, noise.z, noise.shares, noise.correlation, noise.evidence)
