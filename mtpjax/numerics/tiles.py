"""A large Cholesky factorisation, tile by tile.

On a CPU, JAX factorises on one core. In tiles, most of the work is in matrix products, which
use every core.
"""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core import linalg
from mtpjax.runtime.platforms import by_platform
from mtpjax.runtime.work import expecting

TILE = 512
FEWEST_TILES = 4  # along a side; with fewer, compiling the loops takes longer than they save


def cholesky_solver(matrix: Array) -> Callable[[Array], Array]:
    """A function that solves matrix u = b, with no gradient for the symmetric matrix (n, n).

    It gives NaN if the matrix is not positive definite.
    """
    matrix = lax.stop_gradient(matrix)

    def at_once() -> Array:
        return linalg.cholesky(matrix, symmetrize_input=False).T

    is_large = len(matrix) >= FEWEST_TILES * TILE
    upper = (
        by_platform(cpu=lambda: _in_tiles(matrix), accelerator=at_once) if is_large else at_once()
    )
    # LAPACK reads column by column, so Uᵀ is laid out as it needs.
    return lambda b: linalg.cho_solve((upper.T, True), b)


def _in_tiles(matrix: Array) -> Array:
    """(n, n) whose upper triangle is U with UᵀU = matrix. The rest means nothing."""
    n, count = len(matrix), math.ceil(len(matrix) / TILE)
    size = math.ceil(n / count)
    filling = jnp.arange(n, count * size)  # the identity fills up the last tile
    matrix = jnp.pad(matrix, (0, len(filling))).at[filling, filling].set(1)

    # A loop that is known to be long is run from the host, where each step would copy the matrix.
    as_one_piece = functools.partial(expecting, steps=1)

    def tile(upper: Array, i: Array, j: Array) -> Array:
        return lax.dynamic_slice(upper, (i * size, j * size), (size, size))

    def remainder(upper: Array, i: Array, j: Array) -> Array:
        """Tile (i, j), less what the finished rows of tiles account for."""

        def subtract(k: Array, left: Array) -> Array:
            return left - tile(upper, k, i).T @ tile(upper, k, j)

        with as_one_piece():
            return lax.fori_loop(0, i, subtract, tile(upper, i, j))

    def finish_row(i: Array, upper: Array) -> Array:
        corner = linalg.cholesky(remainder(upper, i, i), symmetrize_input=False)

        def finish_tile(j: Array, upper: Array) -> Array:
            found = linalg.solve_triangular(corner, remainder(upper, i, j), lower=True)
            return lax.dynamic_update_slice(upper, found, (i * size, j * size))

        upper = lax.dynamic_update_slice(upper, corner.T, (i * size, i * size))
        with as_one_piece():
            return lax.fori_loop(i + 1, count, finish_tile, upper)

    return lax.fori_loop(0, count, finish_row, matrix)[:n, :n]
