"""Sparse matrices from SciPy and from JAX.

Known ones are SciPy's `csr_array`, at their own precision, until they are cast to `Sparse`.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mtpjax.core.sparse import Sparse, rounded_up
from mtpjax.core.sparse_product import Compressed, compressed
from mtpjax.core.values import is_traced
from mtpjax.runtime.precision import cast, float_dtype

MOST_DENSE_CELLS = 2**30


def _scipy() -> Any:
    import scipy.sparse  # here, so that only sparse data waits for it

    return scipy.sparse


def _is_from_jax(given: Any) -> bool:
    module = sys.modules.get("jax.experimental.sparse")
    return module is not None and isinstance(given, module.JAXSparse)


def is_from_scipy(given: Any) -> bool:
    """Whether `given` is a sparse matrix on the host."""
    return hasattr(given, "tocoo")


def is_sparse_matrix(given: Any) -> bool:
    """Whether `given` is sparse, in any library's form."""
    return isinstance(given, Sparse) or _is_from_jax(given) or is_from_scipy(given)


def read_sparse(given: Any, name: str) -> Any:
    """A `csr_array` of floats; or if its numbers are traced, `Sparse`."""
    if isinstance(given, Sparse):
        return given
    if len(given.shape) != 2 or np.dtype(given.dtype).kind == "c":
        raise ValueError(
            f"{name} must be a real matrix; got {given.dtype}{list(given.shape)}. "
            "For one row, write x[[i]]."
        )
    if _is_from_jax(given):
        with jax.ensure_compile_time_eval():  # one that a jitted function closes over is known
            values, rows, columns = _entries(given)
        if is_traced(given):
            return _of_traced_entries(values.astype(float), rows, columns, given.shape)
        values, rows, columns = map(np.asarray, (values, rows, columns))
        is_real = (rows < given.shape[0]) & (columns < given.shape[1])  # JAX pads out of bounds
        given = _scipy().coo_array(
            (values[is_real], (rows[is_real], columns[is_real])), given.shape
        )
    is_exact = np.can_cast(given.dtype, np.float32)
    matrix = _scipy().csr_array(given, dtype=np.float32 if is_exact else np.float64, copy=True)
    matrix.sum_duplicates()
    if matrix.nnz >= 2**31:
        raise ValueError(f"{name} has {matrix.nnz:,} stored values, and the limit is 2³¹ − 1.")
    return matrix


def _entries(given: Any) -> tuple[Any, Any, Any]:
    """The values, rows and columns of one of JAX's sparse matrices."""
    from jax.experimental import sparse

    if isinstance(given, sparse.COO):
        return given.data, given.row, given.col
    if isinstance(given, sparse.CSR | sparse.CSC):
        major = Compressed(given.data, jnp.asarray(given.indices), given.indptr).rows()
        pair = major, given.indices
        return given.data, *(pair if isinstance(given, sparse.CSR) else pair[::-1])
    given = given.to_bcoo() if isinstance(given, sparse.BCSR) else given
    if given.n_batch or given.n_dense:
        given = given.update_layout(n_batch=0, n_dense=0)
    return given.data, given.indices[:, 0], given.indices[:, 1]


def _of_traced_entries(values: Any, rows: Any, columns: Any, shape: tuple[int, int]) -> Sparse:
    (n, p), count = shape, len(values)
    rows = jnp.where((rows < n) & (columns < p), rows, n).astype(jnp.int32)
    order = jnp.lexsort((columns, rows))
    values, rows, columns = (jnp.asarray(array)[order] for array in (values, rows, columns))
    # A cell that is listed twice holds the sum, which the moments need in one entry.
    is_new = (
        jnp.ones(count, bool).at[1:].set((rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1]))
    )
    place = is_new.cumsum() - 1
    values = jnp.zeros_like(values).at[place].add(values)[place]
    stored = compressed(values, jnp.where(is_new, rows, n), columns, n)
    return Sparse(stored, stored.transposed(p), jnp.zeros(p), jnp.zeros((n, 0)), min(p, count))


def dense_copy(matrix: Any, name: str, reason: str = "") -> Any:
    """What `read_sparse` gave, as an array. `reason` says who needs that, and what to do."""
    n, p = matrix.shape
    if n * p > MOST_DENSE_CELLS:
        raise ValueError(
            f"{name} is sparse with shape {matrix.shape}. A dense copy would take "
            f"{n * p * 4 / 1e9:,.1f} GB, and is limited to {MOST_DENSE_CELLS:,} cells. "
            + (reason or "Reduce it first, for example with a truncated SVD.")
        )
    return matrix.dense() if isinstance(matrix, Sparse) else matrix.toarray()


def full_columns(matrix: Any) -> tuple[np.ndarray, np.ndarray]:
    """The columns without zeros, and their values. Only they can lie far from zero."""
    counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    columns = np.flatnonzero(counts == matrix.shape[0])
    return columns, matrix[:, columns].toarray()


def less_in_each_row(matrix: Any, origin: np.ndarray) -> Any:
    """matrix − origin, for an origin (p,) that is mostly zeros."""
    ones = _scipy().csr_array(np.ones((matrix.shape[0], 1)))
    return matrix - ones @ _scipy().csr_array(origin[None])


def cast_features(x: Any, to_fit: bool = False) -> Any:
    """Features in JAX's float type, and a sparse matrix as `Sparse`."""
    if not is_from_scipy(x):
        return cast(x)
    room = max(x.nnz, 1) if to_fit else rounded_up(x.nnz)

    def arrays(matrix: Any) -> Compressed:
        values, columns = (np.pad(a, (0, room - x.nnz)) for a in (matrix.data, matrix.indices))
        return Compressed(cast(values), columns.astype(np.int32), matrix.indptr.astype(np.int32))

    (n, p), longest = x.shape, rounded_up(np.diff(x.indptr).max(initial=0))
    zeros = np.zeros(p, float_dtype()), np.zeros((n, 0), float_dtype())
    return Sparse(arrays(x), arrays(x.tocsc()) if to_fit else None, *zeros, longest)
