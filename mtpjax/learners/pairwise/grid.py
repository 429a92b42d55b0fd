"""The training grid of a pairwise learner: its two sides, and its weights in three factors."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from mtpjax import kernels
from mtpjax.core.cells import Cells, Sides
from mtpjax.core.info import Info, info_of
from mtpjax.core.protocols import Kernel, Pairwise
from mtpjax.kernels.precomputed import is_precomputed
from mtpjax.learners.kernel_ridge import held_out_kernel, training_kernel
from mtpjax.learners.pairwise.model import Embedding, PairModel, on_grid
from mtpjax.numerics.basis import Basis, feature_basis, kernel_basis
from mtpjax.numerics.moments import safe_divide, safe_sqrt, weighted_mean
from mtpjax.numerics.smoother import accuracy, level_and_spread
from mtpjax.runtime.branching import if_shared

_ASYMMETRIC = "With symmetric=True, y must equal its transpose. Use (y + y.T) / 2."
_UNEVEN = (
    "Leave-one-out has a closed form only if every cell is measured and its weight is a row's "
    "weight times a target's. Use cross_predict, or folds in Tuned."
)


def check_kernels(learner: Pairwise) -> None:
    """Refuse what is not a kernel, and a second kernel for a network."""
    name = type(learner).__name__
    kernels.check_kernel(learner.x_kernel, f"{name}: x_kernel")
    if learner.t_kernel is not None:
        kernels.check_kernel(learner.t_kernel, f"{name}: t_kernel")
        if learner.symmetric:
            raise ValueError(f"{name}: with symmetric=True, x_kernel serves both sides.")


class Side:
    """The training rows or targets under their kernel and weight (n, 1)."""

    def __init__(self, kernel: Kernel, x: Array, weight: Array, name: str, centered: bool) -> None:
        if is_precomputed(kernel) and x.shape[1] != len(x):
            raise ValueError(
                f"{name} has shape {x.shape}, but a Precomputed kernel is square in training, "
                f"here {len(x)} × {len(x)}."
            )
        self.weight, self.centered = weight, centered
        self.kernel: Kernel | None = None
        if isinstance(kernel, kernels.Linear):  # its matrix would lose half the digits
            self.anchor = weighted_mean(x, weight) if centered else jnp.zeros_like(x[0])
            self.raw = x - self.anchor
            self.size = (weight * jnp.square(self.raw)).sum()
        else:
            self.kernel, self.anchor, self.matrix = training_kernel(kernel, x, weight)
            self.raw = held_out_kernel(self.kernel, x, self.matrix, weight)
            self.size = jnp.sqrt((weight * jnp.square(self.matrix) * weight.T).sum())

    def basis(self, resolution: Array | float, weight: Array | None = None) -> Basis:
        """The eigenbasis, whose eigenvalues are at most `size`; or that under another weight."""
        weight = self.weight if weight is None else weight
        if self.kernel is None:
            return feature_basis(self.raw, weight, resolution, centered=self.centered)
        return kernel_basis(self.matrix, weight, resolution)


class Grid:
    """Targets with weight = row weight × target weight × `uneven`.

    The first two go into the eigenbases, as do folds of rows and targets. What is `uneven` needs
    iteration. `y` is centred, and it and `ones` are multiplied by the roots of the first two.
    All three are (n, L), or (m,) for `Cells`.
    """

    def __init__(self, learner: Any, x: Sides, y: Array | Cells, weight: Array) -> None:
        self.x, self.info, self.symmetric = x, info_of(), learner.symmetric
        self.pairs = (y.rows, y.targets) if isinstance(y, Cells) else None
        values = y.values if isinstance(y, Cells) else y
        if self.pairs is None and values.shape[1] != len(x.t):
            raise ValueError(
                f"{'x' if self.symmetric else 't'} has {len(x.t)} rows, but it needs one for each "
                f"of the {values.shape[1]} columns of y. A pairwise learner fits all targets "
                "together, so it cannot go inside Independent."
            )
        if self.symmetric:  # so that whatever holds out a cell holds out its mirror
            weight = jnp.minimum(weight, weight.T)
        self._by_row = self.pairs is None and weight.shape[1] == 1
        product = self._factor(weight)
        flat = values.reshape(-1, 1), jnp.broadcast_to(weight, values.shape).reshape(-1, 1)
        mean, spread = level_and_spread(*flat, learner.intercept)
        total = self.row_weight.sum() * self.target_weight.sum()  # errors cover the whole grid
        self.mean, self.unit = mean[0], spread[0] * jnp.sqrt(total)
        self.live = jnp.broadcast_to(product > 0, values.shape)
        self.ones = jnp.broadcast_to(safe_sqrt(product), values.shape)
        self.y = jnp.where(weight > 0, self.ones * (values - self.mean), 0)
        ratio = safe_divide(weight, product)
        # A ratio within rounding of 1 becomes exactly 1, and keeps its gradient.
        is_one = jnp.abs(ratio - 1) < 8 * jnp.finfo(ratio.dtype).eps
        ratio = jnp.where(is_one, 1 + (ratio - lax.stop_gradient(ratio)), ratio)
        self.uneven = jnp.broadcast_to(ratio, values.shape)
        if self.symmetric:
            gap = jnp.where(weight > 0, jnp.abs(values - values.T), 0).max()
            self.info = Info({_ASYMMETRIC: gap <= 1e-4 * spread[0]})

    def _factor(self, weight: Array) -> Array:
        """Set `row_weight` and `target_weight`, and return their product at each cell."""
        if self._by_row:
            self.row_weight, self.target_weight = weight, jnp.ones((len(self.x.t), 1))
            return weight
        if self.pairs is not None:
            rows, targets = self.pairs
            u = jnp.zeros(len(self.x)).at[rows].max(weight)
            v = jnp.zeros(len(self.x.t)).at[targets].max(safe_divide(weight, u[rows]))
            self.row_weight, self.target_weight = u[:, None], v[:, None]
            return u[rows] * v[targets]
        u = weight.max(1, keepdims=True)
        v = safe_divide(weight, u).max(0)[:, None]
        if self.symmetric:
            u = v = safe_divide(u, jnp.sqrt(u.max()))
        self.row_weight, self.target_weight = u, v
        return u * v.T

    def sides(
        self, x_kernel: Kernel, t_kernel: Kernel | None, centered: bool = False
    ) -> tuple[Side, Side]:
        """The rows and the targets. In a network they are one object."""
        rows = Side(x_kernel, self.x.x, self.row_weight, "x", centered)
        if self.symmetric:
            return rows, rows
        return rows, Side(t_kernel or x_kernel, self.x.t, self.target_weight, "t", centered)

    def if_even(self, direct: Callable[[], Any], iterate: Callable[[], Any]) -> Any:
        """`direct()` if the weights are a product, and else `iterate()`."""
        if self._by_row:
            return direct()
        if self.pairs is not None:
            return iterate()
        both = jnp.stack([self.uneven.ravel(), self.live.ravel()], 1)
        return if_shared(both, lambda _: direct(), iterate)

    def evenness(self) -> Info:
        """The check that leave-one-out needs."""
        return Info({_UNEVEN: jnp.array(self._by_row) | (self.uneven == self.live).all()})

    def checked(self, error: Array, *infos: Info) -> Info:
        """All checks, given the estimated length of the error in the fit of `y`."""
        return info_of(self.info, accuracy(safe_divide(error, self.unit)), infos)

    def restored(self, fit: Array) -> Array:
        """A fit of `y` in the user's units; the mean at cells of weight 0."""
        return jnp.where(self.live, safe_divide(fit, self.ones), 0) + self.mean

    def model(
        self, sides: tuple[Side, Side], bases: tuple[Basis, Basis], coefficients: Array, info: Info
    ) -> PairModel:
        """The model of a fit of `y`, whose last row and column of coefficients meet constants."""
        (row_side, target_side), (row_basis, target_basis) = sides, bases
        # The rows' loadings join the coefficients once, and not in every prediction.
        coefficients = jnp.vstack([row_basis.loadings @ coefficients[:-1], coefficients[-1:]])
        rows = Embedding(row_side.kernel, row_side.anchor, None)
        return self.model_of(rows, target_side, target_basis, coefficients, info)

    def model_of(
        self, rows: Embedding, side: Side, basis: Basis, coefficients: Array, info: Info
    ) -> PairModel:
        """As `model`, with coefficients for the rows as they are and the targets' `basis`."""
        targets = Embedding(side.kernel, side.anchor, basis.loadings)
        coefficients = coefficients.at[-1, -1].add(self.mean)
        return PairModel(rows, targets, targets.of_raw(side.raw), coefficients, info)

    def fitted(
        self, sides: tuple[Side, Side], bases: tuple[Basis, Basis], coefficients: Array, info: Info
    ) -> tuple[Array, Info]:
        """That model's prediction of the whole grid, cells of weight 0 too."""
        model = self.model(sides, bases, coefficients, info)
        row_side, _ = sides
        return on_grid(model.rows.of_raw(row_side.raw), model.coefficients, model.trained), info
