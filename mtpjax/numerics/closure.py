"""The ancestor-closed set with the largest total gain, as a minimum cut (Picard, 1976).

A node with a gain can pay the losses of its ancestors. Once no more can be paid, the best set is
the nodes that have gain left, and all that they could still send it to. Payments move by push and
relabel, for all nodes and rows at once.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


class _Preflow(NamedTuple):
    """The state of push and relabel, for L nodes and n rows."""

    excess: Array  # (L, n) the gain that a node has left, or if negative its unpaid loss
    flow: Array  # (edges, n) what has gone from each child up to its parent
    has_pushed: Array


def _steps_to(goal: Array, tail: Array, head: Array, is_open: Array) -> Array:
    """(L, n) the fewest open arcs that lead to a goal; L where none do."""
    unreachable = len(goal)

    def relax(state: tuple[Array, Array]) -> tuple[Array, Array]:
        steps, _ = state
        fewer = steps.at[tail].min(jnp.where(is_open, steps[head] + 1, unreachable))
        return fewer, (fewer != steps).any()

    def has_changed(state: tuple[Array, Array]) -> Array:
        _, changed = state
        return changed

    start = jnp.where(goal, 0, unreachable).astype(jnp.int32), jnp.array(True)
    steps, _ = lax.while_loop(has_changed, relax, start)
    return steps


def best_closure(gain: Array, edges: np.ndarray) -> Array:
    """(n, L) the smallest best set, for gains (n, L) and (parent, child) `edges`."""
    if not len(edges):
        return gain > 0
    # Any amount may go up an edge, and what went up may come back down.
    tail, head = (jnp.asarray(np.concatenate(ends)) for ends in (edges.T[::-1], edges.T))
    arc = jnp.arange(len(tail), dtype=jnp.int32)[:, None]

    def capacity(flow: Array) -> Array:
        return jnp.concatenate([jnp.full_like(flow, jnp.inf), flow])

    def push(state: _Preflow) -> _Preflow:
        excess, flow, _ = state
        steps = _steps_to(excess < 0, tail, head, capacity(flow) > 0)
        downhill = (capacity(flow) > 0) & (steps[tail] == steps[head] + 1)
        downhill &= steps[tail] < len(steps)
        usable = downhill & (excess[tail] > 0)
        # A node pushes along its first usable arc only, so that it sends its excess just once.
        first = jnp.full_like(steps, len(arc)).at[tail].min(jnp.where(usable, arc, len(arc)))
        sent = jnp.where(first[tail] == arc, jnp.minimum(excess[tail], capacity(flow)), 0)
        up, down = jnp.split(sent, 2)
        excess = excess.at[tail].add(-sent).at[head].add(sent)
        return _Preflow(excess, flow - down + up, usable.any())

    start = _Preflow(lax.stop_gradient(gain.T), jnp.zeros((len(edges), len(gain))), jnp.array(True))
    excess, flow, _ = lax.while_loop(lambda state: state.has_pushed, push, start)
    steps_from_gain = _steps_to(excess > 0, head, tail, capacity(flow) > 0)
    return (steps_from_gain < len(excess)).T
