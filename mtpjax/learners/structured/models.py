"""The models of the structured linear learners."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.core.info import Info, info_of
from mtpjax.core.sparse import is_sparse
from mtpjax.core.values import is_traced, value
from mtpjax.learners.ridge import LinearModel
from mtpjax.learners.structured.neighbours import from_neighbours
from mtpjax.learners.structured.observed import Observed
from mtpjax.models.wrapper import ShowsAttributes, Wrapper
from mtpjax.penalties import Graph


@value
class FactoredModel:
    """ŷ = (x − center) left right + level. Past the effective rank, both factors are zero."""

    left: Array  # (p, m)
    right: Array  # (m, L)
    center: Array
    level: Array
    info: Info

    @property
    def rank(self) -> Array:
        """The effective rank."""
        return ((self.left != 0).any(-2) & (self.right != 0).any(-1)).sum(-1)

    @property
    def factors(self) -> tuple[Array, Array]:
        """(p, rank) and (rank, L). Under a transformation, or in a stack, they keep their zeros."""
        if is_traced(self) or self.left.ndim > 2:
            return self.left, self.right
        used = np.any(self.left, 0) & np.any(self.right, 1)
        return self.left[:, used], self.right[used]

    @property
    def coef(self) -> Array:
        """(p, L), formed only when asked for."""
        return jnp.matmul(self.left, self.right, precision="highest")

    @property
    def intercept(self) -> Array:
        """(L,) the prediction at x = 0."""
        hidden = (self.center[..., None] * self.left).sum(-2)
        return self.level - (hidden[..., None] * self.right).sum(-2)

    def predict(self, x: Array) -> Array:
        if is_sparse(x):
            return (x - self.center) @ self.left @ self.right + self.level
        return jnp.linalg.multi_dot([x - self.center, self.left, self.right]) + self.level


@value
class GraphModel(Wrapper, ShowsAttributes):
    """A model, `base`, that also predicts the targets that a graph joins to measured ones."""

    base: Any
    measured: Array  # (L,)

    def predictable(self, measured: Array) -> Array:
        return self.measured


def with_neighbours(
    model: LinearModel | FactoredModel, terms: Sequence[Graph], data: Observed, intercept: bool
) -> tuple[LinearModel | FactoredModel, Array]:
    """The model with levels for the targets that have no data, and which targets it can predict.

    At the mean of x, such a target gets the weighted mean of its neighbours' predictions.
    """
    known = data.totals() > 0
    if data.is_shared:
        return model, known
    center = data.center
    weighted_graphs = [(term.graph, term.strength) for term in terms]
    at_center = model.predict(center[None])[0]
    level, reached, solved = from_neighbours(weighted_graphs, at_center, known)
    if not intercept:
        return model, reached
    info = info_of(model.info, solved)
    return dataclasses.replace(model, center=center, level=level, info=info), reached
