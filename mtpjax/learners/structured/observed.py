"""Training data as a grid or as a list of cells, behind the few operations of a linear fit."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.cells import Cells
from mtpjax.core.values import static, value
from mtpjax.numerics.least_squares import Centered, whiten
from mtpjax.numerics.moments import safe_divide, weighted_mean, weighted_moments

MANY_CELLS = 2**18


class Rows(NamedTuple):
    """Features, and for a list of cells the one target that each row is about."""

    features: Array
    targets: Array | None = None

    def times(self, matrix: Array) -> Array:
        """features @ matrix, at the cells that these rows stand for."""
        if self.targets is None:
            return self.features @ matrix
        return (self.features * matrix.T[self.targets]).sum(1, keepdims=True)

    def transposed_times(self, values: Array, count: int) -> Array:
        """(features, count) the transpose of `times`."""
        if self.targets is None:
            return self.features.T @ values
        zeros = jnp.zeros((count, self.features.shape[1]))
        return zeros.at[self.targets].add(self.features * values).T

    def each(self, of_target: Array) -> Array:
        """One number for each target (L,), laid out like y."""
        return of_target if self.targets is None else of_target[self.targets, None]


@value
class Observed:
    """x (n, p) and y (n, L); or for m cells, x (m, p) and y (m, 1)."""

    rows: Rows
    y: Array
    weight: Array
    count: int = static()  # of the outputs, which are the targets unless a likelihood has more

    @classmethod
    def of(cls, x: Array, y: Array | Cells, weight: Array) -> "Observed":
        if isinstance(y, Cells):
            rows = Rows(x[y.rows], y.targets)
            return cls(rows, y.values[:, None], weight[:, None], y.target_count or 0)
        return cls(Rows(x), y, weight, y.shape[1])

    @property
    def output_shape(self) -> tuple[int, int]:
        return len(self.y), self.count if self.rows.targets is None else 1

    @property
    def has_own_outputs(self) -> bool:
        return self.output_shape != self.y.shape

    @property
    def is_shared(self) -> bool:
        """Whether every target is known to have the same rows and weights."""
        return self.rows.targets is None and self.weight.shape[1] == 1

    @property
    def row_share(self) -> Array:
        """(n, 1) the weight of each row, for the average target."""
        if self.rows.targets is None:
            return self.weight.mean(1, keepdims=True)
        return self.weight / self.count

    @property
    def center(self) -> Array:
        """(p,) the mean of x over the measured cells."""
        return weighted_mean(self.rows.features, self.row_share)

    def totals(self, values: Array | float = 1.0) -> Array:
        """(L,) the weighted sum for each target, of values laid out like y."""
        if self.rows.targets is None:
            return jnp.broadcast_to((self.weight * values).sum(0), (self.count,))
        return jnp.zeros(self.count).at[self.rows.targets].add((self.weight * values)[:, 0])

    def mean(self, values: Array) -> Array:
        """(L,) the weighted mean for each target, of values laid out like y."""
        return safe_divide(self.totals(values), self.totals())

    def moments(self) -> tuple[Array, Array]:
        """(L,) each target's mean and standard deviation."""
        if self.rows.targets is None:
            return weighted_moments(self.y, self.weight)
        rough = lax.stop_gradient(self.mean(self.y))
        mean = rough + self.mean(self.y - self.rows.each(rough))
        return mean, jnp.sqrt(self.mean(jnp.square(self.y - self.rows.each(mean))))


def has_many_rows(x: Array, y: Array | Cells, weight: Array) -> bool:
    """Whether `reduced_rows` applies, and saves more than it takes to compile."""
    if isinstance(y, Cells) or weight.shape[1] != 1:
        return False
    return len(x) > 4 * x.shape[1] and x.size + y.size > MANY_CELLS


def reduced_rows(
    x: Array, y: Any, weight: Array, intercept: bool
) -> tuple[tuple[Array, Array, Array], dict[str, Any]]:
    """x, y and weight in p rows, on which any `coef` has the same squared error less a constant.

    They are to be fitted without an intercept. The model then gets the `center` and `level` given.
    """
    center, level = (weighted_mean(values, weight) * intercept for values in (x, y))
    rows = whiten(Centered(x, center), weight, 1e-30, Centered(y, level), shortest=False).reduced()
    return (*rows, jnp.ones((x.shape[1], 1))), {"center": center, "level": level}
