"""Scaling features and targets inside the fit, so that no fold leaks into another."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.compose.checks import check_reads_features
from mtpjax.core.cells import Cells, cell_values, of_targets, row_maxima, target_totals, with_values
from mtpjax.core.hooks import INHERITED, fit_either
from mtpjax.core.kinds import Kinds, PassesKinds, for_kinds
from mtpjax.core.protocols import Key, Learner, ShiftEquivariant, is_equivariant
from mtpjax.core.sparse import ReadsSparse, Sparse
from mtpjax.core.values import parts, static, value
from mtpjax.graphs import TargetGraph
from mtpjax.learners.structured.neighbours import from_neighbours
from mtpjax.models.wrapper import Wrapper
from mtpjax.numerics.moments import safe_divide, safe_sqrt, weighted_moments


@value
class Scaler:
    """(values − center) / scale. A constant column has scale 1."""

    center: Array
    scale: Array

    @classmethod
    def of(cls, values: Array, weight: Array) -> "Scaler":
        center, deviation = weighted_moments(values, weight, gaps=True)
        return cls(center, jnp.where(deviation > 0, deviation, 1))

    @classmethod
    def of_cells(cls, y: Cells, weight: Array) -> "Scaler":
        def mean(values: Array) -> Array:
            return safe_divide(target_totals(y, weight * values), target_totals(y, weight))

        rough = mean(y.values)
        center = rough + mean(y.values - of_targets(y, rough))
        deviations = jnp.where(weight > 0, y.values - of_targets(y, center), 0)
        unit = lax.stop_gradient(mean(jnp.abs(deviations)))  # in which no square is out of range
        deviation = unit * safe_sqrt(mean(jnp.square(safe_divide(deviations, of_targets(y, unit)))))
        return cls(center, jnp.where(deviation > 0, deviation, 1))

    def __call__(self, values: Array, missing: float = 0) -> Array:
        if isinstance(values, Sparse):
            return (values.filled(self.center) - self.center) / self.scale
        known = ~jnp.isnan(values)
        scaled = (jnp.where(known, values, self.center) - self.center) / self.scale
        return jnp.where(known, scaled, missing)


@value
class StandardizedModel(Wrapper):
    """A model of scaled data that is asked, and answers, in the user's units."""

    base: Any
    x_scaler: Scaler
    y_scaler: Any  # None where the targets were left as they are
    _is_affine = True

    def x_in(self, x: Array) -> Array:
        return self.x_scaler(x)

    def y_in(self, y: Array) -> Array:
        return self.y_scaler(y, jnp.nan)

    def y_out(self, y: Array) -> Array:
        return y * self.y_scaler.scale + self.y_scaler.center

    @property
    def _changes_targets(self) -> bool:
        return self.y_scaler is not None


@value
class Standardized(ShiftEquivariant, ReadsSparse, PassesKinds):
    """Give `base` features, and if asked also targets, of mean 0 and standard deviation 1.

    A missing feature is filled with its training mean. Predictions are in the user's units. Sparse
    features are centred implicitly, and stay sparse.

    Args:
        base: The learner.
        targets: Whether to scale the targets too. One without data, which a graph in `base`
            fills in, takes the mean and the deviation of its neighbours.

    Example:
        >>> model = mtp.fit(mtp.Standardized(mtp.Ridge(), targets=True), 1e6 * x, y + 100)
        >>> round(mtp.predict(model, 1e6 * x).mean().item())
        100
    """

    base: Learner
    targets: bool = static(False)
    fills_missing = shift_invariant = True
    sums_over_rows = INHERITED

    def __post_init__(self) -> None:
        check_reads_features(self.base, "Standardized")

    def is_equivariant(self) -> bool:
        return self.targets or is_equivariant(self.base)

    def for_kinds(self, kinds: Kinds) -> "Standardized":
        return Standardized(for_kinds(self.base, kinds))  # `ByTarget` scales the numbers itself

    def fit(self, x: Array, y: Array | Cells, weight: Array, key: Key) -> StandardizedModel:
        x_scaler, y_scaler = Scaler.of(x, row_maxima(y, weight, x.shape[0])), None
        if self.targets:
            y_scaler = self._target_scaler(y, weight)
            by_cell = jax.tree.map(functools.partial(of_targets, y), y_scaler)
            y = with_values(y, jnp.where(weight > 0, by_cell(cell_values(y)), 0))
        base = fit_either(self.base, x_scaler(x), y, weight, key)
        return StandardizedModel(base, x_scaler, y_scaler)

    fit_cells = fit

    def _target_scaler(self, y: Array | Cells, weight: Array) -> Scaler:
        scaler = Scaler.of_cells(y, weight) if isinstance(y, Cells) else Scaler.of(y, weight)
        ties = [(part, 1.0) for part in parts(self.base) if isinstance(part, TargetGraph)]
        if not ties or weight.shape[1:] == (1,):
            return scaler
        known = target_totals(y, weight) > 0
        center, reached, _ = from_neighbours(ties, scaler.center, known)
        scale = from_neighbours(ties, scaler.scale, known)[0]
        return Scaler(center, jnp.where(reached, scale, 1))
