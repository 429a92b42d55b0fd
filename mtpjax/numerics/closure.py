"""The ancestor-closed set with the largest total gain, as a minimum cut (Picard, 1976).

A node with a gain can pay the losses of its ancestors. Once no more can be paid, the best set is
the nodes that have gain left, and all that they could still send it to. Payments move by push and
relabel, for all nodes and rows at once.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _steps_to(goal: Array, tail: Array, head: Array, is_open: Array) -> Array:
    """(L, n) the fewest open arcs that lead to a goal; L where none do."""
    far = len(goal)

    def relax(state: tuple[Array, Array]) -> tuple[Array, Array]:
        steps = state[0].at[tail].min(jnp.where(is_open, state[0][head] + 1, far))
        return steps, (steps != state[0]).any()

    start = jnp.where(goal, 0, far).astype(jnp.int32), jnp.array(True)
    return lax.while_loop(lambda state: state[1], relax, start)[0]


def best_closure(gain: Array, edges: np.ndarray) -> Array:
    """(n, L) the smallest best set, for gains (n, L) and (parent, child) `edges`."""
    if not len(edges):
        return gain > 0
    # Any amount may go up an edge, and what went up may come back down.
    tail, head = (jnp.asarray(np.concatenate(ends)) for ends in (edges.T[::-1], edges.T))
    arc = jnp.arange(len(tail), dtype=jnp.int32)[:, None]

    def room(flow: Array) -> Array:
        return jnp.concatenate([jnp.full_like(flow, jnp.inf), flow])

    def push(state: Any) -> Any:
        excess, flow, _ = state
        steps = _steps_to(excess < 0, tail, head, room(flow) > 0)
        downhill = (room(flow) > 0) & (steps[tail] == steps[head] + 1) & (steps[tail] < len(steps))
        usable = downhill & (excess[tail] > 0)
        first = jnp.full_like(steps, len(arc)).at[tail].min(jnp.where(usable, arc, len(arc)))
        sent = jnp.where(first[tail] == arc, jnp.minimum(excess[tail], room(flow)), 0)
        up, down = jnp.split(sent, 2)
        return excess.at[tail].add(-sent).at[head].add(sent), flow - down + up, usable.any()

    start = lax.stop_gradient(gain.T), jnp.zeros((len(edges), len(gain))), jnp.array(True)
    excess, flow, _ = lax.while_loop(lambda state: state[2], push, start)
    return (_steps_to(excess > 0, head, tail, room(flow) > 0) < len(excess)).T
