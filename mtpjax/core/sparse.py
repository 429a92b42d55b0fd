"""Sparse features, with the operations of an array that a linear model needs.

So `(x - center) @ coef` is written once, and means the same for both kinds of x.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.core.protocols import inner_learners
from mtpjax.core.sparse_product import Compressed, product
from mtpjax.core.values import static, value

# Up to this many cells, a direct solver on a dense copy is quicker than an iterative one.
FEW_CELLS = 2**20


class ReadsSparse:
    """The base class of the learners that take a `Sparse` x. Any other gets a dense copy.

    A wrapper takes one if the learners in it do. A class overrides `reads_sparse` to say when.
    """

    def reads_sparse(self, cells: int) -> bool:
        return all(reads_sparse(inner, cells) for inner in inner_learners(self))


def reads_sparse(learner: object, cells: int) -> bool:
    """Whether the learner wants a sparse x of so many cells as it is."""
    return isinstance(learner, ReadsSparse) and learner.reads_sparse(cells)


@value
class Sparse:
    """The matrix [stored − shift, beside], with each stored row repeated `times`.

    Centring only changes `shift`. A chain puts its targets `beside` the stored columns, and
    repeats a row for each prefix.
    """

    stored: Compressed
    transposed: Compressed | None  # the same entries by column, which only a fit needs
    shift: Any  # (p,)
    beside: Any  # (n, q)
    longest: int = static()  # at least the most entries that one row has
    times: int = static(1)
    ndim = 2
    __array_ufunc__ = None  # so that NumPy leaves `array @ sparse` to this class

    @property
    def shape(self) -> tuple[int, int]:
        return self.beside.shape[-2], self.shift.shape[-1] + self.beside.shape[-1]

    @property
    def dtype(self) -> Any:
        return self.shift.dtype

    @property
    def T(self) -> "_Transposed":
        return _Transposed(self)

    def __len__(self) -> int:
        return self.shape[0]

    def _split(self, by_column: Array) -> list[Array]:
        """What belongs to the stored columns, and to those beside them."""
        return jnp.split(by_column, [len(self.shift)])

    def __matmul__(self, coef: Array) -> Array:
        own, rest = self._split(coef.reshape(len(coef), -1))
        # Fused with the sums below, these two would take scratch memory and most of the time.
        offset, beside = lax.optimization_barrier((self.shift @ own, self.beside @ rest))
        found = (product(self.stored, self.transposed, own) - offset).repeat(self.times, 0) + beside
        return found.reshape(len(self), *coef.shape[1:])

    def __rmatmul__(self, by_row: Array) -> Array:
        each = by_row.reshape(-1, len(self))
        summed = each.T.reshape(-1, self.times, len(each)).sum(1)
        own = product(self._by_column(), self.stored, summed).T - each.sum(1)[:, None] * self.shift
        return jnp.hstack([own, each @ self.beside]).reshape(*by_row.shape[:-1], -1)

    def __sub__(self, center: Array) -> "Sparse":
        own, rest = self._split(center)
        return dataclasses.replace(self, shift=self.shift + own, beside=self.beside - rest)

    def __mul__(self, scale: Array) -> "Sparse":
        own, rest = self._split(scale)
        scaled = self._with_values(lambda values, columns: values * own[columns])
        return dataclasses.replace(scaled, shift=self.shift * own, beside=self.beside * rest)

    def __truediv__(self, scale: Array) -> "Sparse":
        return self * (1 / scale)

    def __getitem__(self, rows: Any) -> "Sparse":
        """The rows at a slice or at a vector of indices."""
        rows = jnp.arange(len(self))[rows] if isinstance(rows, slice) else rows
        values, columns, starts = map(jnp.asarray, self.stored)
        own = rows // self.times
        lengths = starts[own + 1] - starts[own]
        new_starts = jnp.pad(lengths.cumsum(dtype=jnp.int32), (1, 0))
        # Rows are seldom drawn so unevenly that they need more room. If they do, they are NaN.
        room = min(len(rows) * self.longest, (len(rows) // (len(starts) - 1) + 2) * len(values))
        row = Compressed(values, jnp.zeros(room, jnp.int32), new_starts).rows()
        source = jnp.arange(room) + (starts[own] - new_starts[:-1]).at[row].get(mode="clip")
        source = jnp.where(row < len(rows), source, len(values))
        values, columns = (a.at[source].get(mode="fill", fill_value=0) for a in (values, columns))
        is_cut = (new_starts[1:] > room).at[row].get(mode="fill", fill_value=False)
        stored = Compressed(jnp.where(is_cut, jnp.nan, values), columns, new_starts.clip(max=room))
        return Sparse(stored, None, self.shift, jnp.asarray(self.beside)[rows], self.longest)

    def repeat(self, times: int, axis: int) -> "Sparse":
        """Each row so many times over, as `Array.repeat` along the `axis` 0."""
        beside = self.beside.repeat(times, axis)
        return dataclasses.replace(self, beside=beside, times=self.times * times)

    def filled(self, fill: Array) -> "Sparse":
        """The matrix with each column's `fill` in place of NaN."""
        own, rest = self._split(fill)
        own += self.shift
        filled = self._with_values(lambda values, at: jnp.where(jnp.isnan(values), own[at], values))
        return dataclasses.replace(
            filled, beside=jnp.where(jnp.isnan(self.beside), rest, self.beside)
        )

    def totals(self, term: Callable[[Array], Array], weight: Array) -> Array:
        """(p,) each column's sum of weight × term(cell), for weight (n, 1)."""
        by_column, own = self._by_column(), weight.reshape(-1, self.times).sum(1, keepdims=True)

        def of_stored(values: Array, weight: Array) -> Array:
            return product(by_column._replace(values=values), None, weight)[:, 0]

        ones, is_live = jnp.ones_like(by_column.values), (own > 0).astype(self.dtype)
        # Counting shows exactly where a column has no zeros. Subtracting weights would not.
        has_zeros = of_stored(ones, is_live) < is_live.sum()
        of_zeros = jnp.where(has_zeros, (own.sum() - of_stored(ones, own)) * term(-self.shift), 0)
        terms = term(by_column.values - self.shift.at[by_column.rows()].get(mode="clip"))
        found = of_stored(terms.astype(self.dtype), own) + of_zeros
        return jnp.concatenate([found, (weight * term(self.beside)).sum(0)])

    def dense(self) -> Array:
        """The same matrix as an array."""
        values, columns, starts = self.stored
        zeros = jnp.zeros((len(starts) - 1, len(self.shift)), self.dtype)
        own = zeros.at[self.stored.rows(), columns].add(values, mode="drop") - self.shift
        return jnp.hstack([own.repeat(self.times, 0), self.beside])

    def _by_column(self) -> Compressed:
        return self.transposed or self.stored.transposed(len(self.shift))

    def _with_values(self, change: Callable[[Array, Array], Array]) -> "Sparse":
        """The matrix whose stored values are `change(values, their columns)`."""
        stored, transposed = self.stored, self.transposed
        stored = stored._replace(values=change(stored.values, stored.columns))
        if transposed is not None:
            transposed = transposed._replace(values=change(transposed.values, transposed.rows()))
        return dataclasses.replace(self, stored=stored, transposed=transposed)


class _Transposed(NamedTuple):
    matrix: Sparse

    def __matmul__(self, by_row: Array) -> Array:
        return (by_row.T @ self.matrix).T


def rounded_up(count: int) -> int:
    """The next power of two, so that matrices of about one size share a compiled program."""
    return 2 ** math.ceil(math.log2(max(count, 1)))


# The functions below take an array or a `Sparse` matrix.


def is_sparse(x: Any) -> bool:
    return isinstance(x, Sparse)


def dense(x: Any) -> Any:
    """x as an array."""
    return x.dense() if is_sparse(x) else x


def with_columns(x: Any, more: Array) -> Any:
    """[x, more], for more (n, q)."""
    if is_sparse(x):
        return dataclasses.replace(x, beside=jnp.hstack([x.beside, more]))
    return jnp.hstack([x, more])


def with_constant(x: Any, constant: float) -> Any:
    """x with one more column, which holds the `constant`."""
    return with_columns(x, jnp.full((len(x), 1), constant, x.dtype))


def take_rows(tree: Any, rows: Array) -> Any:
    """These rows of every matrix in a pytree."""
    return jax.tree.map(lambda matrix: matrix[rows], tree, is_leaf=is_sparse)


def row_has(test: Callable[[Array], Array], x: Any) -> Array:
    """(n,) whether any cell of a row passes a `test` that zeros do not pass."""
    if not is_sparse(x):
        return test(x).any(1)
    flags = x.stored._replace(values=lax.stop_gradient(test(x.stored.values).astype(x.dtype)))
    own = product(flags, None, jnp.ones((len(x.shift), 1)))[:, 0] > 0
    return own.repeat(x.times) | test(x.beside).any(1)
