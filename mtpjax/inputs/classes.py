"""Targets that are declared to be classes, and the passage between classes and their codes.

In an array, a class that is named by a number is that number, and any other class is its code.
"""

import numbers
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mtpjax.core.named_array import MarkedArray
from mtpjax.core.names import Names, listed, plain_names
from mtpjax.core.values import is_traced
from mtpjax.inputs.spelling import text_of

MOST_CLASSES = 10_000
# For each target: the names of its classes, "number", "count", or None if nothing was declared.
type Declared = tuple[Any, ...]


class TracedTargets(NamedTuple):
    """What `Targets` gives for a traced array."""

    values: Any
    kinds: Declared


class ByClass(NamedTuple):
    """What the columns of `marginals` stand for."""

    kinds: Declared
    names: Names


class Targets(MarkedArray):
    """An array of targets that knows their kinds. Integers are classes only if declared so.

    Its rows and columns, taken by indexing, keep their kinds; anything else that is computed from
    it is a plain array. `predict` returns one where y had classes, so that metrics can match them.

    Args:
        values: (n, L) or (n,) numbers, with NaN where unmeasured.
        kinds: A list with an entry for each column, or one entry for all. An entry is "class", for
            the values that occur; a count K, for the codes 0 to K − 1; a list of the classes,
            as numbers or as the names of those codes; "label", for 0 or 1; "count"; or "number".

    Example:
        >>> grades = mtp.Targets(np.digitize(y, [-1, 1]) + 1, "class")
        >>> grades.kinds[0]
        (1, 2, 3)
        >>> mtp.marginals(mtp.fit(mtp.Logistic(), x, grades), x).shape
        (60, 9)
    """

    kinds: Declared = ()
    names: Names = None  # of the targets, in a result of a model that knows them

    def __new__(cls, values: Any, kinds: Any = "class") -> Any:
        if is_traced(values):
            return TracedTargets(values, declared(kinds, values))
        self = np.array(values, float).view(cls)
        self.kinds = declared(kinds, np.asarray(self))
        return self

    def __reduce__(self) -> Any:
        return marked, (np.asarray(self), self.kinds, self.names)

    def __getitem__(self, index: Any) -> Any:
        found = np.asarray(self)[index]
        if not self.kinds or not found.ndim or not found.size:
            return found
        # The same index on the columns' numbers shows which targets were taken.
        columns = np.broadcast_to(np.arange(len(self.kinds)), self.shape)[index]
        columns = columns.reshape(-1, columns.shape[-1] if found.ndim > 1 else 1)
        if (columns != columns[0]).any():
            return found
        kinds, names = (
            held and tuple(held[k] for k in columns[0]) for held in (self.kinds, self.names)
        )
        return marked(found, tuple(kinds or ()), names)

    def copy(self, order: Any = "C") -> Any:
        """A copy that keeps the kinds."""
        return marked(np.array(self, order=order), self.kinds, self.names)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()


def marked(values: np.ndarray, kinds: Declared, names: Names = None) -> Targets:
    """An array as `Targets`, without a copy or a check."""
    found = values.view(Targets)
    found.kinds, found.names = kinds, names
    return found


def declared(kinds: Any, y: Any) -> Declared:
    """The user's `kinds` for the array y, with every class spelled out."""
    if y.ndim not in (1, 2):
        raise ValueError(f"Targets must have shape (n, L) or (n,); got {y.shape}.")
    y = y.reshape(len(y), -1)
    is_one = isinstance(kinds, str | numbers.Integral)
    each = [kinds] * y.shape[1] if is_one else list(kinds)
    if len(each) != y.shape[1]:
        raise ValueError(
            f"kinds needs an entry for each of the {y.shape[1]} targets; got {kinds!r}."
        )
    return tuple(_spelled_out(kind, y, column) for column, kind in enumerate(each))


def _spelled_out(kind: Any, y: Any, column: int) -> Any:
    if kind is None or (isinstance(kind, str) and kind in ("number", "count")):
        return kind
    if isinstance(kind, str) and kind == "class":
        if is_traced(y):
            raise ValueError(
                "The classes of a traced y cannot be seen. Give their count, as in Targets(y, 3)."
            )
        kind = np.unique(y[~np.isnan(y[:, column]), column])
        if (kind % 1).any():
            raise ValueError(f"Column {column} is declared a class, but it holds fractions.")
        kind = kind.astype(int).tolist() or [0, 1]
    elif isinstance(kind, numbers.Integral | str):
        if kind != "label" and (isinstance(kind, str) or int(kind) < 2):
            raise ValueError(
                "A kind is 'class', 'label', 'count', 'number', a count of at least 2 classes, or "
                f"a list of them; got {kind!r}."
            )
        kind = range(2 if kind == "label" else int(kind))
    if len(kind) > MOST_CLASSES:
        raise ValueError(
            f"Column {column} has {len(kind):,} classes; the limit is {MOST_CLASSES:,}."
        )
    names = plain_names(kind)
    if len(set(map(text_of, names))) < len(names):
        raise ValueError(f"Column {column} has a class twice among {listed(names)}.")
    return names


def has_names(kind: Any) -> bool:
    return isinstance(kind, tuple)


def are_numbers(names: tuple[Any, ...]) -> bool:
    """Whether these classes stand for themselves in an array, where float32 must hold them."""
    return all(not isinstance(name, str) for name in names) and len(set(np.float32(names))) == len(
        names
    )


def stand_ins(names: tuple[Any, ...]) -> np.ndarray:
    """(K,) what stands for each class in an array."""
    return np.array(names if are_numbers(names) else range(len(names)), float)


def as_codes(y: Any, kinds: Declared, name: str, unseen: str = "refuse") -> Any:
    """An array (n, L) with each class as its code. With unseen="last", any other value is K."""
    xp: Any = jnp if is_traced(y) else np
    columns = [y[:, k] for k in range(len(kinds))]
    for k, names in enumerate(kinds):
        if has_names(names):
            order = np.argsort(table := stand_ins(names))
            values, columns[k] = xp.asarray(table[order], np.float32), columns[k].astype(np.float32)
            place = xp.searchsorted(values, columns[k]).clip(max=len(names) - 1)
            is_unseen = (values[place] != columns[k]) & ~xp.isnan(columns[k])
            if unseen == "refuse" and xp is np and is_unseen.any():
                raise ValueError(
                    f"{name}: column {k} holds {columns[k][is_unseen][0]:g}, but its classes are "
                    f"{listed(table.tolist())}. Write NaN where a class is unknown."
                )
            codes = xp.where(is_unseen, len(names) + (names[1:] == ()), xp.asarray(order)[place])
            columns[k] = xp.where(xp.isnan(columns[k]), np.nan, codes)
    return xp.stack(columns, 1)


def from_codes(codes: Any, kinds: Declared) -> Any:
    """The inverse of `as_codes`, for an array (..., L)."""
    tables = [stand_ins(names) if has_names(names) else np.zeros(1) for names in kinds]
    differs = np.array([(table != range(len(table))).any() for table in tables])
    if not differs.any():
        return codes
    xp: Any = jnp if is_traced(codes) else np
    codes, sizes = xp.asarray(codes), np.array(list(map(len, tables)))
    place = sizes.cumsum() - sizes + xp.nan_to_num(codes).clip(0, sizes - 1).astype(np.int32)
    found = xp.asarray(np.concatenate(tables), codes.dtype)[place]
    return xp.where(differs & (codes == codes), found, codes)
