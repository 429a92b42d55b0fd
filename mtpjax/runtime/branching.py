"""Branches that stay cheap under `vmap` and right under `grad`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.refusal import refusing_derivatives


def over_maps(reduce: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The identity on a scalar, but inside `vmap`s its `reduce` over them all, unmapped."""
    reduced = custom_vmap(lambda scalar: scalar)
    reduced.def_vmap(lambda size, mapped, scalars: (reduced(reduce(scalars)), False))
    return reduced


# A `cond` on the result runs one branch, where a mapped `cond` would run both.
everywhere = over_maps(jnp.all)


def if_shared(weight: Array, shared: Callable[[Array], Any], general: Callable[[], Any]) -> Any:
    """`shared(weight[:, :1])` where all targets have the same weights, and else `general()`.

    The two must agree in value where both apply. A derivative with respect to the weights is that
    of `general`, since the shortcut would credit the first column with all of it.
    """
    if weight.shape[1] == 1:
        return shared(weight)
    shortcut, shortcut_inputs = _with_explicit_inputs(lambda: shared(weight[:, :1]))
    full, full_inputs = _with_explicit_inputs(general)

    def either(weight: Array, shortcut_inputs: list[Any], full_inputs: list[Any]) -> Any:
        same = everywhere(jnp.all(lax.stop_gradient(weight == weight[:, :1])))
        return lax.cond(same, lambda: shortcut(shortcut_inputs), lambda: full(full_inputs))

    def derivative(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        if isinstance(tangents[0], SymbolicZero):
            return jvp_of_moving(
                lambda weight, *rest: either(_held_fixed(weight), *rest), primals, tangents
            )
        return jvp_of_moving(lambda weight, _, full_inputs: full(full_inputs), primals, tangents)

    differentiable = jax.custom_jvp(either)
    differentiable.defjvp(derivative, symbolic_zeros=True)
    return differentiable(weight, shortcut_inputs, full_inputs)


_held_fixed = refusing_derivatives(
    "A mixed second derivative must take the weights first: write grad with respect to the weights "
    "on the inside, or differentiate with respect to both at once."
)


def _with_explicit_inputs(function: Callable[[], Any]) -> tuple[Callable[[Any], Any], list[Any]]:
    """`function` as a function of the arrays that it closes over, and those arrays."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    structure, jaxpr = jax.tree.structure(shapes), closed.jaxpr

    def run(inputs: list[Any]) -> Any:
        return jax.tree.unflatten(structure, jax.core.eval_jaxpr(jaxpr, inputs))

    return run, list(closed.consts)


def jvp_of_moving(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp`, with respect to just the inputs whose tangents are not symbolic zeros."""
    inputs, structure = jax.tree.flatten(primals)
    changes = jax.tree.leaves(tangents, is_leaf=lambda leaf: isinstance(leaf, SymbolicZero))
    moving = [k for k, change in enumerate(changes) if not isinstance(change, SymbolicZero)]

    def of_moving(*moved: Array) -> Any:
        new = dict(zip(moving, moved, strict=True))
        arguments = [new.get(k, old) for k, old in enumerate(inputs)]
        return function(*jax.tree.unflatten(structure, arguments))

    return jax.jvp(of_moving, [inputs[k] for k in moving], [changes[k] for k in moving])


def by_weight_column(solve: Callable[..., Any], y: Array, weight: Array, *numbers: Array) -> Any:
    """`solve(y, weight, *numbers)` for a solver that takes one weight column and puts targets last.

    It runs once where the targets share their weights and numbers, and else once for each target.
    """
    if any(map(jnp.ndim, numbers)):
        return for_each_column(solve, y, weight, *numbers)
    return if_shared(
        weight,
        lambda shared: solve(y, shared, *numbers),
        lambda: for_each_column(lambda *column: solve(*column, *numbers), y, weight),
    )


def for_each_column(solve: Callable[..., Any], y: Array, weight: Array, *numbers: Array) -> Any:
    """`solve` for each target under its own weights and `numbers` (L,), side by side."""

    @jax.checkpoint  # or a gradient would store every target's steps, even in a branch not taken
    def one(item: tuple[Array, Any, Any]) -> Any:
        return solve(item[0], weight if item[1] is None else item[1], *item[2])

    own_weights = weight.T[..., None] if weight.shape[1] > 1 else None
    results = map_batches(one, (y.T[..., None], own_weights, numbers))
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf[..., 0], 0, -1), results)
