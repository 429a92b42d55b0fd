"""Penalties: `penalty(coef)` maps a (p, L) matrix of coefficients to a number.

A penalty may also have `on_factors(left, right)`, its value at `left @ right` without forming that.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mtpjax import graphs
from mtpjax.core import linalg
from mtpjax.core.values import number, value
from mtpjax.numerics.moments import safe_sqrt
from mtpjax.runtime.precision import precise

__all__ = ["L2", "Graph", "Group", "TraceNorm"]


@value
class L2:
    """The ridge penalty, alpha ‖coef‖².

    Args:
        alpha: The weight of the penalty.

    Example:
        >>> float(L2(2.0)(jnp.array([[3.0, 4.0]])))
        50.0
    """

    alpha: float | Array = number(1.0, least=0)

    @precise
    def __call__(self, coef: Array) -> Array:
        return self.alpha * jnp.square(coef).sum()

    def on_factors(self, left: Array, right: Array) -> Array:
        return self.alpha * ((left.T @ left) * (right @ right.T)).sum()


@value
class Graph:
    """strength Σ_m Σ_m′ W_mm′ ‖θ_m − θ_m′‖² over the columns θ of coef: each edge counts twice.

    Args:
        graph: An (L, L) matrix W, a `Hierarchy`, or a graph from `mtpjax.graphs`.
        strength: The weight of the penalty.

    Example:
        >>> float(Graph(mtp.graphs.sequence(2))(jnp.array([[1.0, 4.0]])))
        18.0
    """

    graph: Any
    strength: float | Array = number(1.0, least=0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "graph", graphs.as_graph(self.graph))

    def _laplacian_times(self, columns: Array) -> Array:
        """The Laplacian times `columns` (L, k), scaled so that the penalty is a quadratic form."""
        return 2 * self.strength * graphs.over(self.graph, len(columns)).times(columns)

    @precise
    def __call__(self, coef: Array) -> Array:
        return (coef.T * self._laplacian_times(coef.T)).sum()

    def on_factors(self, left: Array, right: Array) -> Array:
        return ((left.T @ left) * (right @ self._laplacian_times(right.T))).sum()


@value
class TraceNorm:
    """strength times the sum of the singular values of coef. It makes the rank low.

    Args:
        strength: The weight of the penalty.

    Example:
        >>> round(float(TraceNorm()(jnp.array([[3.0, 0.0], [0.0, -4.0]]))), 3)
        7.0
    """

    strength: float | Array = number(1.0, least=0)

    @precise
    def __call__(self, coef: Array) -> Array:
        return self.strength * linalg.svd(coef, compute_uv=False).sum()

    def on_factors(self, left: Array, right: Array) -> Array:
        """An upper bound, which the best factors of a matrix attain."""
        sizes = safe_sqrt(jnp.square(left).sum(0)) * safe_sqrt(jnp.square(right).sum(1))
        return self.strength * sizes.sum()


@value
class Group:
    """The group lasso: strength times the sum of the norms of coef's rows. It drops features.

    Args:
        strength: The weight of the penalty.

    Example:
        >>> float(Group()(jnp.array([[3.0, 4.0], [0.0, 0.0]])))
        5.0
    """

    strength: float | Array = number(1.0, least=0)

    @precise
    def __call__(self, coef: Array) -> Array:
        return self.strength * safe_sqrt(jnp.square(coef).sum(1)).sum()

    def on_factors(self, left: Array, right: Array) -> Array:
        squares = (left @ (right @ right.T) * left).sum(1)
        return self.strength * safe_sqrt(jnp.maximum(squares, 0)).sum()


NON_SMOOTH = (TraceNorm, Group)


def terms(penalty: Any) -> tuple[Any, ...]:
    """None, one penalty or a tuple of them, as the tuple whose sum it means."""
    if penalty is None:
        return ()
    found = penalty if isinstance(penalty, tuple | list) else (penalty,)
    if not all(callable(term) and not isinstance(term, type) for term in found):
        raise TypeError(f"penalty must be a penalty, such as L2(1.0), or a tuple; got {penalty!r}.")
    return tuple(found)


def of_kind(found: tuple[Any, ...], kind: Any) -> tuple[Any, ...]:
    """The terms of one class, or of any in a tuple of classes."""
    return tuple(term for term in found if isinstance(term, kind))
