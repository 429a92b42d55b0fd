"""The product of a sparse matrix and a dense one, as a primitive of JAX.

JAX's own `BCSR @ dense` has a quick kernel, but its transpose and its `vmap` fall back on forms
that are ten times slower. Here the transpose is the same kernel on a stored transposed matrix, and
a mapped axis becomes more columns of the dense one.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


class Compressed(NamedTuple):
    """Compressed rows. Row i has the entries from `starts[i]` to `starts[i + 1]`.

    Entries after the last row are padding, and hold 0.
    """

    values: Any  # (entries,)
    columns: Any  # (entries,)
    starts: Any  # (rows + 1,)

    def rows(self) -> Array:
        """(entries,) the row of each entry. Padding lies in the row after the last."""
        starts = lax.optimization_barrier(self.starts)  # XLA is slow to fold large constants
        return jnp.zeros_like(self.columns).at[starts[1:]].add(1, mode="drop").cumsum()

    def transposed(self, width: int) -> "Compressed":
        """The compressed rows of the transpose of a matrix with `width` columns."""
        rows = self.rows()
        return compressed(
            self.values, jnp.where(rows < len(self.starts) - 1, self.columns, width), rows, width
        )


def compressed(values: Array, rows: Array, columns: Array, height: int) -> Compressed:
    """A list of entries in any order. Those in the row `height` become padding."""
    order, is_real = jnp.argsort(rows), rows < height
    starts = jnp.zeros(height + 1, jnp.int32).at[rows + 1].add(1, mode="drop").cumsum()
    values, columns = jnp.where(is_real, values, 0), jnp.where(is_real, columns, 0)
    return Compressed(values[order], columns[order].astype(jnp.int32), starts.astype(jnp.int32))


def product(matrix: Compressed, transposed: Compressed | None, dense: Array) -> Array:
    """`matrix @ dense`, for dense (p, k). Without `transposed`, a gradient sorts the entries."""
    return _product.bind(jnp.asarray(dense, matrix.values.dtype), *matrix, *(transposed or ()))


# Its arguments are the dense matrix, the three arrays of the sparse one, and perhaps three more.
_product = Primitive("sparse_product")


def _by_bcsr(dense: Array, values: Array, columns: Array, starts: Array, *_: Array) -> Array:
    from jax.experimental.sparse import BCSR  # here, so that only sparse data waits for it

    return BCSR((values, columns, starts), shape=(len(starts) - 1, len(dense))) @ dense


def _shape(dense: Any, values: Any, columns: Any, starts: Any, *_: Any) -> Any:
    return dense.update(shape=(starts.shape[0] - 1, dense.shape[1]))


def _derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The product is linear in the dense matrix, and in the stored values."""
    (dense, *sparse), terms = primals, []
    if not isinstance(tangents[0], ad.Zero):
        terms.append(_product.bind(tangents[0], *sparse))
    if not isinstance(tangents[1], ad.Zero):
        terms.append(_product.bind(dense, tangents[1], *sparse[1:3]))
    result = _product.bind(*primals)
    return result, functools.reduce(jnp.add, terms) if terms else jnp.zeros_like(result)


def _transpose(cotangent: Any, dense: Any, *sparse: Any) -> list[Any]:
    cotangent, matrix = ad.instantiate_zeros(cotangent), Compressed(*sparse[:3])
    found: list[Any] = [None] * (1 + len(sparse))
    if ad.is_undefined_primal(dense):
        transposed = sparse[3:] or matrix.transposed(dense.aval.shape[0])
        found[0] = _product.bind(cotangent, *transposed, *matrix)
    else:
        rows = matrix.rows()

        def add_column(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
            of_row = pair[0].at[rows].get(mode="fill", fill_value=0)
            return total + of_row * pair[1][matrix.columns], None

        found[1] = lax.scan(add_column, jnp.zeros(rows.shape, dense.dtype), (cotangent.T, dense.T))[
            0
        ]
    return found


def _mapped(arguments: Any, axes: Any) -> tuple[Array, int]:
    if all(axis is None for axis in axes[1:]):
        dense = jnp.moveaxis(arguments[0], axes[0], 2)
        found = _product.bind(lax.collapse(dense, 1), *arguments[1:])
        return found.reshape(len(found), *dense.shape[1:]), 2
    mapped = {
        k: jnp.moveaxis(arguments[k], axis, 0) for k, axis in enumerate(axes) if axis is not None
    }

    def of_item(own: dict[int, Array]) -> Array:
        return _product.bind(*(own.get(k, shared) for k, shared in enumerate(arguments)))

    return lax.map(of_item, mapped), 0


_product.def_impl(jax.jit(_by_bcsr))
_product.def_abstract_eval(_shape)
mlir.register_lowering(_product, mlir.lower_fun(_by_bcsr, multiple_results=False))
ad.primitive_jvps[_product] = _derivative
ad.primitive_transposes[_product] = _transpose
batching.fancy_primitive_batchers[_product] = lambda _, arguments, axes: _mapped(arguments, axes)
