"""Decoders for losses over a hierarchy. They need only marginals, from any model or as an array."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.values import number, value
from mtpjax.hierarchy import Hierarchy
from mtpjax.numerics.closure import best_closure


def _marginals(distribution: Any, hierarchy: Hierarchy) -> Array:
    is_array = hasattr(distribution, "__array__") or isinstance(distribution, list)
    marginals = jnp.asarray(distribution if is_array else distribution.mean(), float)
    if marginals.ndim != 2:
        raise ValueError(f"The marginals must have shape (n, L); got {marginals.shape}.")
    hierarchy.check_columns(marginals.shape[1])
    return lax.stop_gradient(marginals)


def _unless_failed(labels: Array, marginals: Array) -> Array:
    return jnp.where(jnp.isnan(marginals).any(1, keepdims=True), jnp.nan, labels)


@value
class HLoss:
    """The best ancestor-closed set for `metrics.h_loss` on a tree (Cesa-Bianchi et al., 2006).

    With marginals q, the least risk below node i, given that its parent is predicted on, is
    G_i = min(c_i q_i, c_i (q_parent − q_i) + Σ_children G_j). A marginal above its parent's is
    first lowered to it.
    """

    hierarchy: Hierarchy
    cost: Any = number(None, least=0, each=True)

    def __post_init__(self) -> None:
        if not self.hierarchy.is_tree:
            raise ValueError("HLoss needs a tree, but a label has two parents. Use HMCLoss.")

    def __call__(self, distribution: Any) -> Array:
        tree, (parent, child) = self.hierarchy, self.hierarchy.edges.T
        marginals, cost = _marginals(distribution, tree), tree.costs(self.cost)
        q = tree.capped(marginals)
        if_off, own_error = (cost * q).T, (cost * (tree.of_parents(q) - q)).T
        if_on = lax.fori_loop(
            1,
            tree.depth,
            lambda _, if_on: own_error.at[parent].add(jnp.minimum(if_off, if_on)[child]),
            own_error,
        )
        return _unless_failed(tree.capped((if_on < if_off).T.astype(float)), marginals)


@value
class HMCLoss:
    """The best ancestor-closed set for `metrics.hmc_loss` on a tree or DAG (Bi and Kwok, 2014).

    It maximises Σ ŷ_i c_i (alpha q_i − beta (1 − q_i)) exactly, also where the marginals q put a
    child above its parent. `alpha` prices a missed label, and `beta` a false one.
    """

    hierarchy: Hierarchy
    alpha: float | Array = number(1.0, least=0)
    beta: float | Array = number(1.0, least=0)
    cost: Any = number(None, least=0, each=True)

    def __call__(self, distribution: Any) -> Array:
        q = _marginals(distribution, self.hierarchy)
        gain = self.hierarchy.costs(self.cost) * (self.alpha * q - self.beta * (1 - q))
        return _unless_failed(best_closure(jnp.nan_to_num(gain), self.hierarchy.edges), q)
