"""How far each leaf of a tree steps, under any loss."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.hooks import traits
from mtpjax.learners.outputs import seeks_modes
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Squared, is_of_residuals
from mtpjax.numerics.moments import row_weight, safe_divide
from mtpjax.runtime.work import expecting

MOST_TRIES = 8  # of a step's length
# Crossing a kink changes a slope by twice as much as reaching the optimum does. A common length
# that allows for more is not held back by kinks. One that is tiny belongs to a loss that explodes.
OVERSHOOT, TINY_LENGTH = 4, 0.01


def leaf_steps(pull: Array, stiffness: Array, ridge: Array, noise: Array) -> Array:
    """(leaves, m) Newton's step, in which each output follows a split as far as it gains from it.

    A split that gains `noise` (m,) is followed half-way. Otherwise one that was made for one target
    would add noise to all that are unrelated to it.
    """
    size, depth = len(pull), len(pull).bit_length() - 1
    node = np.arange(2 * size).clip(1)
    width = size >> np.log2(node).astype(int)
    first = node * width - size

    def by_node(leaves: Array) -> Array:
        running = jnp.pad(leaves.cumsum(0), ((1, 0), (0, 0)))
        return running[first + width] - running[first]

    total = jnp.maximum(by_node(stiffness), 0)
    newton = -safe_divide(by_node(pull), total + ridge) * (total > 0)
    change = newton - newton[node // 2] * (node > 1)[:, None]
    gain = (total * jnp.square(change)).reshape(size, 2, -1).sum(1).repeat(2, 0)
    trust = 1 / (1 + jnp.square(noise / jnp.maximum(gain, 1e-15 * noise + 1e-30)))
    path = (size + np.arange(size)) >> np.arange(depth + 1)[:, None]
    return (trust * change)[path].sum(0)


def curvature_of(
    loss: Any, slopes_at: Any, outputs: Array, slopes: Array, weight: Array, spread: Array
) -> Array:
    """(n, m or 1) a positive curvature: the Hessian's, Fisher's, or enough to bound the step."""
    if isinstance(loss, Squared):
        return 2 * weight
    found = jnp.abs(slopes)  # with this alone, no leaf moves further than the spread
    if traits(loss).convex:
        exact = jax.jvp(slopes_at, (outputs,), (jnp.broadcast_to(spread, outputs.shape),))[1]
        if is_of_residuals(loss):  # a bend far narrower than the spread is a kink, not a curvature
            exact = jnp.minimum(exact, 10 * weight * safe_divide(found.sum(0), weight.sum(0)))
        return jnp.maximum(exact, found / 4)
    if isinstance(loss, Likelihood):  # which makes the step the natural gradient
        return jnp.maximum(safe_divide(jnp.square(slopes), row_weight(weight)), found / 4)
    return found


def lengths(
    loss: Any,
    scale: Array,
    step: Array,
    sums: tuple[Array, Array],
    pull_after: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """The share of `step` that suits each output (m,), and the share (leaves or 1, m) to take.

    `scale` (m,) is the last round's. `sums` are the leaves' slopes and curvatures, and `pull_after`
    gives their slopes after a step.
    """
    pull, stiffness = sums
    before, after = ((a * step).sum(0) for a in (pull, pull_after(step * scale)))
    # A likelihood's outputs move together, and no leaf can find its length alone.
    if isinstance(loss, Likelihood) or traits(loss).takes_logits or seeks_modes(loss):
        scale = _by_secant(scale, before, after)
        return scale, scale[None]
    is_tame = scale > TINY_LENGTH
    slack = (OVERSHOOT - 1) * before * is_tame
    scale = _by_secant(scale, before + slack, after + slack)
    own = _own_lengths(step * is_tame, pull, stiffness, pull_after, scale)
    return scale, jnp.where(is_tame, own, scale)


def _by_secant(scale: Array, before: Array, after: Array) -> Array:
    """(m,) where each output's slope along the step would be zero, from that at 0 and `scale`."""
    factor = jnp.where(after > before, safe_divide(before, before - after), 2)
    factor = jnp.where(jnp.isfinite(after), factor, 0).clip(1 / 16, 2)
    return jnp.where(before < 0, jnp.clip(scale * factor, 1e-6, 1), scale)


def _own_lengths(
    step: Array, pull: Array, stiffness: Array, pull_after: Callable[[Array], Array], longest: Array
) -> Array:
    """(leaves, m) the share of its step that each leaf takes, at most `longest` (m,).

    It is cut back while the slope along the step changes by more than expected. A leaf whose rows
    lie at a kink, as zeros do under an absolute error, then holds back no other.
    """
    expected = jnp.maximum(stiffness * jnp.square(step), -pull * step)

    def cut_back(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        share, _, tries = state
        found = (pull_after(share * step) - pull) * step
        ratio = jnp.where(found <= expected, 1, jnp.nan_to_num(expected / found))
        is_far = ratio < 2 / 3  # then the secant cannot be trusted, since it cannot see a kink
        share *= jnp.where(is_far, (ratio / 2).clip(1 / 16), ratio)
        return share, ((expected * is_far).sum(0) > expected.sum(0) / 10).any(), tries + 1

    start = jnp.broadcast_to(longest, step.shape), jnp.array(True), jnp.int32(0)
    with expecting(steps=2):
        return lax.while_loop(lambda state: state[1] & (state[2] < MOST_TRIES), cut_back, start)[0]
