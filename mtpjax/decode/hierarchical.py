"""Decoders for losses over a hierarchy. They need only marginals, from any model or as an array."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.names import matched
from mtpjax.core.values import number, value
from mtpjax.decode.labels import LabelDecoder
from mtpjax.hierarchy import Hierarchy
from mtpjax.inputs.arrays import read
from mtpjax.numerics.closure import best_closure
from mtpjax.runtime.batching import map_rows
from mtpjax.runtime.precision import cast, precise


def _decoded(decoder: "HLoss | HMCLoss", distribution: Any) -> Array:
    """The decoder's best sets, for a distribution or for an (n, L) array of marginals."""
    is_array = hasattr(distribution, "__array__") or isinstance(distribution, list)
    found = read(distribution if is_array else distribution.mean(), "The marginals")
    marginals, decoder = (
        cast(found.values),
        matched(decoder, found.labels or decoder.hierarchy.names),
    )
    if marginals.ndim != 2:
        raise ValueError(f"The marginals must have shape (n, L); got {marginals.shape}.")
    decoder.hierarchy.check_columns(marginals.shape[1])
    return _in_batches(decoder, marginals)


@jax.jit
@precise
def _in_batches(decoder: "HLoss | HMCLoss", marginals: Array) -> Array:
    def of_rows(q: Array) -> Array:
        return jnp.where(jnp.isnan(q).any(1, keepdims=True), jnp.nan, decoder.best(q))

    return map_rows(of_rows, lax.stop_gradient(marginals))


@value
class HLoss(LabelDecoder):
    """The best ancestor-closed set for `metrics.h_loss` on a tree (Cesa-Bianchi et al., 2006).

    With marginals q, the least risk below node i, given that its parent is predicted on, is
    G_i = min(c_i q_i, c_i (q_parent − q_i) + Σ_children G_j). A marginal above its parent's is
    first lowered to it.

    Args:
        hierarchy: The tree over the L labels.
        cost: The costs c: a number, or (L,). See `Hierarchy.costs` for the default.

    Example:
        >>> tree = mtp.Hierarchy.from_paths(["animal/cat", "animal/dog"])
        >>> mtp.decode.HLoss(tree)([[0.9, 0.7, 0.1]]).astype(int).tolist()
        [[1, 1, 0]]
    """

    hierarchy: Hierarchy
    cost: Any = number(None, least=0, each=True)

    def __post_init__(self) -> None:
        if not self.hierarchy.is_tree:
            raise ValueError("HLoss needs a tree, but a label has two parents. Use HMCLoss.")

    def __call__(self, distribution: Any) -> Array:
        return _decoded(self, distribution)

    def best(self, marginals: Array) -> Array:
        """(n, L) the best sets for the marginals (n, L)."""
        tree = self.hierarchy
        parent, child = tree.edges.T
        q, cost = tree.capped(marginals), tree.costs(self.cost)
        # Turning a label on saves c_i q_i, risks c_i (q_parent − q_i) if it is false, and makes
        # a miss of any of its children count.
        children_risk = jnp.zeros_like(q.T).at[parent].add((cost * q).T[child]).T
        gain = cost * (2 * q - tree.of_parents(q)) - children_risk
        return tree.best_subtree(gain)


@value
class HMCLoss(LabelDecoder):
    """The best ancestor-closed set for `metrics.hmc_loss` on a tree or DAG (Bi and Kwok, 2014).

    It maximises Σ ŷ_i c_i (alpha q_i − beta (1 − q_i)) exactly, also where the marginals q put a
    child above its parent.

    Args:
        hierarchy: The tree or DAG over the L labels.
        alpha: The price of a missed label.
        beta: The price of a false label.
        cost: The costs c: a number, or (L,). See `Hierarchy.costs` for the default.

    Example:
        >>> tree = mtp.Hierarchy.from_paths(["animal/cat", "animal/dog"])
        >>> mtp.decode.HMCLoss(tree, alpha=3.0)([[0.9, 0.3, 0.1]]).astype(int).tolist()
        [[1, 1, 0]]
    """

    hierarchy: Hierarchy
    alpha: float | Array = number(1.0, least=0)
    beta: float | Array = number(1.0, least=0)
    cost: Any = number(None, least=0, each=True)

    def __call__(self, distribution: Any) -> Array:
        return _decoded(self, distribution)

    def best(self, q: Array) -> Array:
        """(n, L) the best sets for the marginals q (n, L)."""
        gain = self.hierarchy.costs(self.cost) * (self.alpha * q - self.beta * (1 - q))
        if self.hierarchy.is_tree:
            return self.hierarchy.best_subtree(gain)
        return best_closure(jnp.nan_to_num(gain), self.hierarchy.edges)
