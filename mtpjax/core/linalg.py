"""Matrix factorisations that are safe under `vmap` on a CPU. Use these, not JAX's own.

jaxlib hands a batch of LAPACK calls to the thread pool that it is itself running on, and waits.
When as many such batches are under way as there are cores, it waits for ever. Here a mapped
factorisation becomes a loop, unless it is too small for jaxlib to hand out.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, lax
from jax.custom_batching import custom_vmap

# jaxlib splits a batch from 200,000 operations on, and a factorisation takes up to about 20 n³.
_SMALL = 10_000


def _looped(function: Callable[..., Any], work: int) -> Callable[..., Any]:
    looped = custom_vmap(function)

    @looped.def_vmap
    def mapped(size: int, is_mapped: list[bool], *arrays: Array) -> tuple[Any, Any]:
        all_at_once = jax.vmap(function, tuple(0 if flag else None for flag in is_mapped))

        def one_by_one(*arrays: Array) -> Any:
            def of_item(index: Array) -> Any:
                pairs = zip(arrays, is_mapped, strict=True)
                return looped(*(array[index] if flag else array for array, flag in pairs))

            return lax.map(of_item, jnp.arange(size))

        if size * work < _SMALL or not is_mapped[0]:  # one matrix takes all right sides at once
            result = _looped(all_at_once, size * work)(*arrays)
        else:
            result = lax.platform_dependent(*arrays, cpu=one_by_one, default=all_at_once)
        return result, jax.tree.map(lambda _: True, result)

    differentiable = jax.custom_jvp(lambda *arrays: looped(*arrays))
    differentiable.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return differentiable


def looped_when_mapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` of a matrix, and perhaps its right sides, with keyword options."""

    def safe(*arrays: Array, **options: Any) -> Any:
        def call(*arrays: Array) -> Any:
            result = function(*arrays, **options)
            return tuple(result) if isinstance(result, tuple) else result

        work = min(arrays[0].shape[-2:]) * max(array.size for array in arrays)
        return _looped(call, work)(*arrays)

    return functools.wraps(function)(safe)


cholesky = looped_when_mapped(jnp.linalg.cholesky)
eigh = looped_when_mapped(jnp.linalg.eigh)
qr = looped_when_mapped(jnp.linalg.qr)
solve = looped_when_mapped(jnp.linalg.solve)
solve_triangular = looped_when_mapped(jax.scipy.linalg.solve_triangular)
svd = looped_when_mapped(jnp.linalg.svd)
_cho_solve = looped_when_mapped(lambda a, b, lower: jax.scipy.linalg.cho_solve((a, lower), b))


def cho_solve(factor_and_lower: tuple[Array, bool], b: Array) -> Array:
    """As `jax.scipy.linalg.cho_solve`."""
    return _cho_solve(factor_and_lower[0], b, lower=factor_and_lower[1])
