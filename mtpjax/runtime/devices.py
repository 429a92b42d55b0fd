"""Dividing work among the devices of the user's mesh.

The outermost members, folds, grid points or rows take all the mesh's axes. Inside that, and
without a mesh, everything here runs on one device.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import AxisType, get_abstract_mesh, reshard, use_abstract_mesh
from jax.sharding import PartitionSpec as P

from mtpjax.core.hooks import hook
from mtpjax.runtime.batching import map_batches
from mtpjax.runtime.precision import precise

# (what all items share, items) -> results that lead with the items
Work = Callable[[Any, Any], Any]


def device_count() -> int:
    """How many devices the work at hand may be divided among."""
    mesh = get_abstract_mesh()
    return 1 if mesh.empty or mesh.manual_axes else mesh.size


def _split() -> P:
    return P(get_abstract_mesh().axis_names)


def is_split(array: Any) -> bool:
    """Whether this is a concrete array of which each device holds a part."""
    is_concrete = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
    return is_concrete and not array.is_fully_replicated


def on_host(array: Any) -> np.ndarray:
    """The whole array. If other processes hold parts of it, they must all ask for it too."""
    if is_split(array) and not array.is_fully_addressable:
        return process_allgather(array, tiled=True)
    return np.asarray(array)


def across(work: Work, shared: Any, items: Any) -> Any:
    """`work(shared, items)`, with each device working on its share of the items.

    `work` must not close over traced arrays, whose types would name the mesh as it is outside.
    """
    devices, total = device_count(), len(jax.tree.leaves(items)[0])
    if devices == 1 or total <= 1:
        return work(shared, items)
    if total % devices:  # the last item fills the last share
        index = jnp.minimum(jnp.arange(total + -total % devices), total - 1)
        items = jax.tree.map(lambda leaf: leaf[index], items)
    divided = jax.shard_map(work, in_specs=(P(), _split()), out_specs=_split(), check_vma=False)
    return jax.tree.map(lambda leaf: leaf[:total], divided(shared, items))


def map_across(work: Work, shared: Any, items: Any, batch_size: int | None = None) -> Any:
    """`work(shared, item)` for each item: over the devices, and in batches on each."""

    def on_a_device(shared: Any, items: Any) -> Any:
        return map_batches(functools.partial(work, shared), items, batch_size)

    return across(on_a_device, shared, items)


def by_rows(arrays: Any) -> Any:
    """The arrays with their rows divided among the devices. What is computed from them follows."""
    return arrays if device_count() == 1 else lax.with_sharding_constraint(arrays, _split())


def under_any_mesh(
    function: Callable[..., Any], static: tuple[int, ...], rows: int | None
) -> Callable[..., Any]:
    """`precise(function)`, to be traced under any mesh that the context or an argument has.

    Results lead with the rows of the argument numbered `rows`, and are divided if it is. Otherwise
    every device gets them whole, but for the fields that a model names in `stacks`.
    """

    @precise
    @functools.wraps(function)
    def on_mesh(*arguments: Any) -> Any:
        arrays = [None if k in static else given for k, given in enumerate(arguments)]
        types = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arrays)]
        mesh = next((mesh for mesh in (get_abstract_mesh(), *types) if not mesh.empty), None)
        if mesh is None or mesh.manual_axes:
            return function(*arguments)
        # Explicit axes would ask every operation inside to say how its result is divided.
        with use_abstract_mesh(
            mesh.update_axis_types(dict.fromkeys(mesh.axis_names, AxisType.Auto))
        ):
            inside = jax.tree.map(_without_explicit_axes, arrays)
            result = function(*(arguments[k] if k in static else a for k, a in enumerate(inside)))
            if rows is None:
                specs = _homes(result)
                result = lax.with_sharding_constraint(result, specs)
            else:
                specs = P(*jax.typeof(jax.tree.leaves(arguments[rows])[0]).sharding.spec[:1])
        with use_abstract_mesh(mesh):
            return reshard(result, specs) if mesh.explicit_axes else result

    return on_mesh


def _without_explicit_axes(array: Any) -> Any:
    return reshard(array, P()) if jax.typeof(array).sharding.mesh.explicit_axes else array


def _homes(tree: Any) -> Any:
    def has_stacks(part: Any) -> bool:
        return hook(type(part), "stacks") is not None

    def of_part(part: Any) -> Any:
        def of_leaf(path: Any, leaf: Any) -> P:
            is_stack = has_stacks(part) and path[0].name in hook(part, "stacks")
            return _split() if is_stack and len(leaf) % device_count() == 0 else P()

        return jax.tree.map_with_path(of_leaf, part)

    return jax.tree.map(of_part, tree, is_leaf=has_stacks)
