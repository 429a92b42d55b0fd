"""Giving a target without data the values of its neighbours in a graph."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from mtpjax import graphs
from mtpjax.core.info import Info
from mtpjax.graphs import TargetGraph
from mtpjax.numerics.iterative import solve_symmetric


def from_neighbours(
    ties: Sequence[tuple[TargetGraph, Array | float]], values: Array, known: Array
) -> tuple[Array, Array, Info]:
    """Fill in `values` (L,) so that each unknown one is the weighted mean of its neighbours'.

    `ties` are graphs with their strengths. Returns the values, which targets are `known` or joined
    to one that is, and the solver's check. The other targets get 0.
    """
    count, strengths = len(values), [strength for _, strength in ties]
    plain = [
        TargetGraph(count, graph.weights, graph.ends, graph.hub)
        for graph in (graphs.over(graph, count) for graph, _ in ties)
    ]
    component = graphs.components(plain, [strength > 0 for strength in strengths])
    reached = jnp.zeros(count, bool).at[component].max(known)[component]
    is_filled, values = reached & ~known, jnp.where(known, values, 0)

    def laplacian(values: Array) -> Array:
        pairs = zip(strengths, plain, strict=True)
        each = (strength * graph.times(values[:, None]) for strength, graph in pairs)
        return is_filled * sum(each, jnp.zeros(()))[:, 0]

    # Solving for the offset from the mean keeps the digits of values that lie far from zero.
    values += is_filled * values.sum() / known.sum()
    offset, solved = solve_symmetric(
        lambda offset: laplacian(is_filled * offset), -laplacian(values)
    )
    return values + offset, reached, Info(solved.checks, advice=solved.advice)
