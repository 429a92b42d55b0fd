"""Graphs over the targets, from what users have. A sparse one never forms an L × L matrix.

Wherever a graph is asked for, an (L, L) matrix of edge weights or a `Hierarchy` will do as well.
"""

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.cells import as_indices
from mtpjax.core.names import ByName, Names, as_text, listed, positions
from mtpjax.core.values import count, is_traced, number, static, value
from mtpjax.hierarchy import Hierarchy
from mtpjax.inputs.arrays import Data, as_array, read_square, read_target_features
from mtpjax.inputs.checks import check_finite, refuse
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.precision import cast, precise

__all__ = [
    "TargetGraph",
    "alike",
    "from_edges",
    "from_hierarchy",
    "from_matrix",
    "nearest",
    "normalized",
    "sequence",
]

_DENSE_ABOVE = 16  # edges for each target, past which a matrix product is the faster


@value
class TargetGraph(ByName):
    """An undirected graph with weights W, whose Laplacian is diag(degree) − W.

    The functions of this module build one, and check their input.

    Args:
        size: The number of targets, L.
        weights: (E,) the weight of each edge; or, without `ends`, the symmetric (L, L) matrix W.
        ends: (E, 2) the two targets of each edge.
        hub: (L,) 1 for the targets that are each tied to one more node, which is no target, and
            else 0. That is a clique with W = 1 / members, at the cost of a star.
        normalized: Whether the Laplacian is I − D^−½ W D^−½ instead.
        component: (L,) each target's connected component, once `resolved` has found them.
        names: The names of the L targets, if they are known. y's columns are then matched to them.

    Example:
        >>> TargetGraph(2, jnp.array([[0.0, 3.0], [3.0, 0.0]])).laplacian().tolist()
        [[3.0, -3.0], [-3.0, 3.0]]
    """

    size: int = count()
    weights: Any = number(least=0, each=True)
    ends: Any = None
    hub: Any = None
    normalized: bool = static(False)
    component: Any = None
    names: tuple[str, ...] | None = static(None)

    def for_targets(self, names: Names) -> "TargetGraph":
        """The graph with its nodes in the order of `names`, which must name them all.

        It then goes by position, so that other names are no reason to compile again.
        """
        found = positions(self.names, names, "The graph", whole=True)
        graph = self if self.names is None else dataclasses.replace(self, names=None)
        if found is None:
            return graph
        order, xp = np.array(found), jnp if is_traced(self) else np
        hub = None if self.hub is None else self.hub[order]
        if self.ends is None:
            return dataclasses.replace(graph, weights=self.weights[order][:, order], hub=hub)
        return dataclasses.replace(
            graph, ends=xp.asarray(order.argsort(), "int32")[self.ends], hub=hub
        )

    @property
    def _degree(self) -> Array:
        if self.ends is None:
            degree = jnp.asarray(self.weights).sum(1)
        else:
            degree = jnp.zeros(self.size).at[self.ends].add(self.weights[:, None])
        if self.hub is None:
            return degree
        return degree + self.hub * (1 - 1 / self.hub.sum())

    @property
    def _null_vector(self) -> Array:
        """(L, 1) the vector that the Laplacian maps to zero."""
        degree = self._degree if self.normalized else jnp.ones(self.size)
        return jnp.sqrt(jnp.where(degree > 0, degree, 1))[:, None]

    @property
    def diagonal(self) -> Array:
        """(L,) the diagonal of the Laplacian."""
        return self._degree / jnp.square(self._null_vector[:, 0])

    def shared(self, values: Array) -> Array:
        """Project `values` (L, k) on the Laplacian's null space: each component's mean."""
        null = self._null_vector
        # One scatter gives each component's products with the null vector, and its squared norm.
        both = jnp.concatenate([null * values, null * null], 1)
        totals = jnp.zeros_like(both).at[self.component].add(both)[self.component]
        return null * totals[:, :-1] / totals[:, -1:]

    def times(self, values: Array) -> Array:
        """The Laplacian times `values` (L, k)."""
        # The null space may have no other penalty, so rounding must not leak into or out of it.
        if self.component is None:
            return self._times(values)
        fixed = lax.stop_gradient(self)
        image = fixed._times(values - fixed.shared(values))
        return image - fixed.shared(image)

    def change(self, values: Array) -> Array:
        """Zero, with the derivative by the weights that `times` lacks once it has `component`s.

        An absent edge has one too, though it would join two components.
        """
        return self._times(values) - lax.stop_gradient(self)._times(values)

    def _times(self, values: Array) -> Array:
        values = values / self._null_vector
        if self.ends is None:
            image = self.weights.sum(1)[:, None] * values - self.weights @ values
        else:
            first, second = self.ends.T
            flow = self.weights[:, None] * (values[first] - values[second])
            image = jnp.zeros_like(values).at[first].add(flow).at[second].add(-flow)
        if self.hub is not None:
            image += self.hub[:, None] * (values - self.hub @ values / self.hub.sum())
        return image / self._null_vector

    def laplacian(self) -> Array:
        """The (L, L) Laplacian, as a dense matrix."""
        return self._times(jnp.eye(self.size))

    def _lowest_neighbour(self, labels: Array) -> Array:
        """(L,) the lowest of `labels` (L,) among each target and its neighbours."""
        if self.ends is None:
            labels = jnp.where(self.weights > 0, labels, labels[:, None]).min(1)
        else:
            offered = jnp.where(self.weights > 0, labels[self.ends].min(1), self.size)
            labels = labels.at[self.ends].min(offered[:, None])
        if self.hub is None:
            return labels
        return jnp.where(self.hub > 0, jnp.where(self.hub > 0, labels, self.size).min(), labels)


def from_matrix(matrix: Any) -> TargetGraph:
    """The graph of a matrix of edge weights. W and Wᵀ are averaged, and loops are dropped.

    Args:
        matrix: (L, L) weights of at least 0, dense or SciPy sparse. A frame's labels name the
            targets, and its columns are matched to its index.

    Returns:
        A graph over L targets.

    Example:
        >>> from_matrix([[5, 2], [0, 5]]).laplacian().tolist()
        [[1.0, -1.0], [-1.0, 1.0]]
    """
    sparse = hasattr(matrix, "tocoo")
    found = Data(matrix.tocoo()) if sparse else read_square(matrix, "graph")
    matrix, names = found.values, None if found.rows is None else as_text(found.rows)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"graph must be a square matrix of edge weights; got shape {matrix.shape}. "
            "For a list of edges, use graphs.from_edges."
        )
    size = matrix.shape[0]
    if sparse:
        return from_edges(np.c_[matrix.row, matrix.col], size, matrix.data / 2)
    _check_weights(matrix)
    matrix = (matrix + matrix.T) / 2 * ~np.eye(size, dtype=bool)
    if is_traced(matrix) or np.count_nonzero(matrix) > 2 * _DENSE_ABOVE * size:
        return TargetGraph(size, matrix, names=names)
    ends = np.argwhere(np.triu(matrix))
    return dataclasses.replace(from_edges(ends, size, matrix[tuple(ends.T)]), names=names)


def from_edges(edges: Any, size: int | Sequence[Any], weights: Any = 1.0) -> TargetGraph:
    """The graph of a list of edges. An edge that is listed twice adds up.

    Args:
        edges: (E, 2) pairs of columns of y, or of names.
        size: The number of targets, or their names.
        weights: A number, or (E,) one for each edge.

    Returns:
        A graph over `size` targets.

    Example:
        >>> from_edges([(0, 2)], size=3, weights=2.0).diagonal.tolist()
        [2.0, 0.0, 2.0]
    """
    if not isinstance(size, numbers.Integral | int):
        names = as_text(size)
        column, labels = {name: k for k, name in enumerate(names)}, as_text(np.ravel(edges))
        if unknown := [label for label in labels if label not in column]:
            raise ValueError(f"graph: the edges name {listed(unknown)}, which are no targets.")
        ends = [column[label] for label in labels]
        graph = from_edges(np.reshape(ends, (-1, 2)), len(names), weights)
        return dataclasses.replace(graph, names=names)
    edges = edges if is_traced(edges) else np.asarray(edges if len(edges) else np.zeros((0, 2)))
    weights = as_array(weights, "graph: weights")
    if edges.shape[1:] != (2,) or weights.shape not in ((), edges.shape[:1]):
        raise ValueError(
            "graph: edges must have shape (E, 2), and weights be a number or have shape (E,); "
            f"got {edges.shape} and {weights.shape}."
        )
    _check_weights(weights.reshape(-1))
    ends = as_indices(edges.reshape(-1), "graph: edges", size).reshape(-1, 2)
    return TargetGraph(size, weights * (ends[:, 0] != ends[:, 1]), ends)


def from_hierarchy(hierarchy: Hierarchy) -> TargetGraph:
    """Each label tied to its parents, and the top labels to a root that has no column.

    Args:
        hierarchy: A tree or DAG over the L labels.

    Returns:
        A graph over L targets, whose edges weigh 1.

    Example:
        >>> tree = mtp.Hierarchy.from_paths(["animal/cat", "animal/dog"])
        >>> from_hierarchy(tree).diagonal.tolist()
        [2.0, 1.0, 1.0]
    """
    top = cast(np.array([not parents for parents in hierarchy.parents]))
    graph = from_edges(hierarchy.edges, len(hierarchy))
    return dataclasses.replace(graph, hub=top, names=hierarchy.names)


def sequence(size: int) -> TargetGraph:
    """Each target tied to the next, as for times or places along a line.

    Args:
        size: The number of targets.

    Returns:
        The path graph, whose edges weigh 1.

    Example:
        >>> sequence(3).laplacian().tolist()
        [[1.0, -1.0, 0.0], [-1.0, 2.0, -1.0], [0.0, -1.0, 1.0]]
    """
    return from_edges(np.c_[np.arange(size - 1), np.arange(1, size)], size)


def alike(size: int) -> TargetGraph:
    """Every target tied to the mean of all: W = 1 / size, which is mean regularisation.

    Args:
        size: The number of targets.

    Returns:
        The complete graph, stored as a star.

    Example:
        >>> alike(2).laplacian().tolist()
        [[0.5, -0.5], [-0.5, 0.5]]
    """
    return dataclasses.replace(from_edges([], size), hub=cast(np.ones(size)))


def nearest(t: Any, neighbours: int) -> TargetGraph:
    """Each target tied to its nearest neighbours, by the Euclidean distance of their features.

    Args:
        t: (L, q) the features of the targets. A frame's index, or its column of names, names them.
        neighbours: How many each target chooses, from 1 to L − 1.

    Returns:
        A graph over L targets. An edge weighs 1 if both its ends chose it, and else ½.

    Example:
        >>> nearest([[0.0], [1.0], [5.0]], neighbours=1).diagonal.tolist()
        [1.0, 1.5, 0.5]
    """
    t, rows = read_target_features(t)[:2]
    check_finite(t, "t", allow_missing=False)
    if not 0 < neighbours < len(t):
        raise ValueError(f"neighbours must be from 1 to {len(t) - 1}; got {neighbours}.")
    graph = from_edges(_nearest_pairs(cast(t - t.mean(0)), neighbours), len(t), 0.5)
    return dataclasses.replace(graph, names=None if rows is None else as_text(rows))


@functools.partial(jax.jit, static_argnums=1)
@precise
def _nearest_pairs(t: Array, neighbours: int) -> Array:
    def pairs(target: Array) -> Array:
        distance = jnp.square(t - t[target]).sum(1).at[target].set(jnp.inf)
        return jnp.stack(jnp.broadcast_arrays(target, lax.top_k(-distance, neighbours)[1]), 1)

    return map_batches(pairs, jnp.arange(len(t))).reshape(-1, 2)


def normalized(graph: Any) -> TargetGraph:
    """The graph with the normalised Laplacian, I − D^−½ W D^−½, where D holds the degrees.

    Args:
        graph: A graph, an (L, L) matrix of edge weights or a `Hierarchy`.

    Returns:
        A graph with the same edges. An isolated target stays unpenalised.

    Example:
        >>> normalized([[0, 4], [4, 0]]).laplacian().tolist()
        [[1.0, -1.0], [-1.0, 1.0]]
    """
    return dataclasses.replace(as_graph(graph), normalized=True)


def _check_weights(weights: Any) -> None:
    if not is_traced(weights):
        bad = ~(np.isfinite(weights) & (weights >= 0))
        advice = "Pass similarities of at least 0, not a Laplacian or signed correlations."
        refuse(bad, "graph", "a negative or non-finite weight", advice)


def as_graph(graph: Any) -> TargetGraph:
    """A matrix, a `Hierarchy` or a graph, as a checked graph."""
    if isinstance(graph, Hierarchy):
        return from_hierarchy(graph)
    return graph if isinstance(graph, TargetGraph) else from_matrix(graph)


def over(graph: TargetGraph, targets: int) -> TargetGraph:
    """The graph as JAX arrays, if it is over this many targets."""
    if graph.size != targets:
        raise ValueError(
            f"graph has {graph.size} nodes, but y has {targets} targets here. Give every node a "
            "column of y, all NaN if it has no data."
        )
    return jax.tree.map(jnp.asarray, graph)


def resolved(graph: TargetGraph, targets: int) -> TargetGraph:
    """`over`, with the components found."""
    graph = over(graph, targets)
    return over(dataclasses.replace(graph, component=components([graph], [True])), targets)


class _Propagation(NamedTuple):
    labels: Array  # (L,) the lowest target that each is known to be joined to
    changed: Array


def components(graphs: Sequence[TargetGraph], counts: Sequence[Any]) -> Array:
    """(L,) for each target, the lowest one that it is joined to, found by label propagation.

    `counts` has a flag for each graph, which says whether its edges are used.
    """

    def propagate(state: _Propagation) -> _Propagation:
        labels = state.labels
        for graph, counted in zip(lax.stop_gradient(graphs), counts, strict=True):
            labels = jnp.where(counted, graph._lowest_neighbour(labels), labels)
        # Pointer jumping: taking the label's own label shortens long paths.
        return _Propagation(labels[labels], changed=(labels != state.labels).any())

    start = _Propagation(jnp.arange(graphs[0].size), changed=jnp.array(True))
    return lax.while_loop(lambda state: state.changed, propagate, start).labels
