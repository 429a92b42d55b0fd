"""The model of every pairwise learner: a bilinear form in the coordinates of a row and a target."""

import jax.numpy as jnp
from jax import Array

from mtpjax.core.cells import Sides
from mtpjax.core.info import Info
from mtpjax.core.protocols import Kernel
from mtpjax.core.values import value
from mtpjax.runtime.batching import map_rows


@value
class Embedding:
    """Rows to coordinates, of which the last is always 1."""

    kernel: Kernel | None  # None where the features are used as they are
    anchor: Array  # the kernel's training rows, or the centre of the features
    loadings: Array | None

    def __call__(self, x: Array) -> Array:
        return self.of_raw(x - self.anchor if self.kernel is None else self.kernel(x, self.anchor))

    def of_raw(self, raw: Array) -> Array:
        """The coordinates of rows given by their kernel values or centred features."""
        coordinates = raw if self.loadings is None else raw @ self.loadings
        return jnp.pad(coordinates, ((0, 0), (0, 1)), constant_values=1)


def on_grid(left: Array, coef: Array, right: Array) -> Array:
    """left coef rightᵀ: the vec-trick, in the cheaper order."""
    return jnp.linalg.multi_dot([left, coef, right.T])


def at_pairs(
    left: Array, coef: Array, right: Array, pairs: tuple[Array, Array], batched: bool = False
) -> Array:
    """The entries `pairs` of left coef rightᵀ. The grid is made only if that takes less memory."""
    count = len(pairs[0])
    if len(left) * len(right) <= min(count * min(coef.shape), 2**26):
        return on_grid(left, coef, right)[pairs]
    left, right = (left @ coef, right) if len(coef) > coef.shape[1] else (left, right @ coef.T)

    def entries(pairs: tuple[Array, Array]) -> Array:
        rows, targets = pairs
        return (left[rows] * right[targets]).sum(1)

    return map_rows(entries, pairs) if batched and count else entries(pairs)


@value
class PairModel:
    """ŷ(x, t) = rows(x) coef targets(t)ᵀ."""

    rows: Embedding
    targets: Embedding
    trained: Array  # the coordinates of the training targets
    coefficients: Array
    info: Info

    def predict(self, x: Array | Sides) -> Array:
        if not isinstance(x, Sides):
            return on_grid(self.rows(x), self.coefficients, self.trained)
        left = self.rows(x.x)
        right = self.trained if x.t is None else self.targets(x.t)
        if x.pairs is None:
            return on_grid(left, self.coefficients, right)
        return at_pairs(left, self.coefficients, right, x.pairs, batched=True)[:, None]
