"""Kernels that the user has evaluated already."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mtpjax.core.protocols import Learner
from mtpjax.core.values import is_traced, map_values, parts, value
from mtpjax.kernels.functions import Algebra
from mtpjax.numerics.hashing import row_hashes

# Entries that differ from their mirror by less than this share of the largest are symmetric.
_SYMMETRY = 1e-5


@value
class Precomputed(Algebra):
    """A kernel whose matrix is passed in place of the features.

    To fit, x is (n, n) between the training rows. To predict, it is (m, n) between the new rows and
    the training rows.

    Example:
        >>> gram = mtp.kernels.RBF(0.1)(x, x)
        >>> model = mtp.fit(mtp.KernelRidge(mtp.kernels.Precomputed()), gram[:50, :50], y[:50])
        >>> mtp.predict(model, gram[50:, :50]).shape
        (10, 3)
    """

    def __call__(self, a: Array, b: Array) -> Array:
        if a.shape[1] != len(b):
            raise ValueError(
                f"A Precomputed kernel needs one column for each of the {len(b)} training rows, so "
                f"it is square in training; got shape {a.shape}."
            )
        return jnp.asarray(a)


@value
class Asymmetric(Precomputed):
    """`Precomputed`, for a training matrix that may differ from its transpose.

    A fit uses the mean of the matrix and its transpose. So that a training row means the same at
    prediction, this kernel recognises the row and reads it in the same way.
    """

    matrix: Array | None = None  # (n, n) as it was given
    is_changed: Array | None = None  # (n,) the rows with weight that symmetrising changes

    def adapt(self, x: Array, weight: Array) -> "Asymmetric":
        matrix, live = super().__call__(x, x), weight[:, 0] > 0
        gap = jnp.where(live & live[:, None], jnp.abs(matrix - matrix.T), 0).max(1)
        return Asymmetric(matrix, gap > _SYMMETRY * jnp.abs(matrix).max())

    def __call__(self, a: Array, b: Array) -> Array:
        a = super().__call__(a, b)
        if self.matrix is None or self.is_changed is None:
            return a
        is_match = (row_hashes(a)[:, None] == row_hashes(self.matrix)) & self.is_changed
        row = is_match.argmax(1)
        is_training_row = is_match.any(1) & (a == self.matrix[row]).all(1)
        return jnp.where(is_training_row[:, None], (a + self.matrix.T[row]) / 2, a)


def is_precomputed(item: object) -> bool:
    """Whether a learner or a kernel reads x as a kernel matrix and not as features."""
    return any(isinstance(part, Precomputed) for part in parts(item))


def for_matrices(learner: Learner, x: Any) -> Learner:
    """The learner, with its precomputed kernels set to allow for asymmetry if x may have some.

    Allowing for it keeps a copy of the matrix in the model.
    """

    def may_be_asymmetric(matrix: Any) -> bool:
        if matrix.shape[0] != matrix.shape[1]:
            return False
        return is_traced(matrix) or abs(matrix - matrix.T).max() > _SYMMETRY * abs(matrix).max()

    if is_precomputed(learner) and any(map(may_be_asymmetric, jax.tree.leaves(x))):
        return map_values(lambda _: Asymmetric(), Precomputed, learner)
    return learner
