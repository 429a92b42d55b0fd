"""Matching by label: the one rule for everything that carries the names of targets or rows."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

# The labels along one axis, or None where it has none. They are compared as text.
Names = Sequence[Any] | None


def as_text(labels: Iterable[Any]) -> tuple[str, ...]:
    """Labels as they are compared, so that 7 from one library meets "7" from another."""
    return tuple(map(str, labels))


def plain_names(labels: Iterable[Any]) -> tuple[Any, ...]:
    """Labels in a form that can be saved. Numbers stay numbers, so that frames of results align."""

    def plain(label: Any) -> Any:
        label = label.item() if isinstance(label, np.number | np.bool_) else label
        if isinstance(label, tuple):
            return plain_names(label)
        return label if type(label) in (int, float, bool) else str(label)

    return tuple(map(plain, labels))


def listed(labels: Iterable[Any]) -> str:
    """The first few labels, for a message."""
    labels = list(labels)
    return repr(labels) if len(labels) <= 8 else f"{repr(labels[:8])[:-1]}, ...]"


def is_numbered(labels: Iterable[Any]) -> bool:
    """Whether the labels are only the numbering that pandas and Polars give by default."""
    return all(str(label) in (str(k), f"column_{k}") for k, label in enumerate(labels))


def positions(labels: Names, targets: Names, name: str, *, whole: bool = False) -> list[int] | None:
    """Where each of the `targets` is among the `labels` of the argument `name`.

    None means that they go by position: the order is right already, or one side has no labels or
    only a default numbering. Surplus labels are left out, unless the `whole` must be used.
    """
    if labels is None or targets is None:
        return None
    labels, targets = as_text(labels), as_text(targets)
    if labels == targets:
        return None
    place, wanted = {label: k for k, label in enumerate(labels)}, set(targets)
    absent = [target for target in targets if target not in place]
    surplus = [label for label in labels if label not in wanted]
    if absent or (whole and surplus):
        if is_numbered(labels) or is_numbered(targets):
            return None
        raise ValueError(
            f"{name} is matched to the targets by name, but "
            + (f"it lacks {listed(absent)}" if absent else "y needs a column for each")
            + (f", and y has no {listed(surplus)}" if surplus else "")
            + ". Give both the same labels, or pass an array to go by position."
        )
    if twice := [label for label, n in Counter(labels).items() if n > 1 and label in wanted]:
        raise ValueError(f"{name} has the labels {listed(twice)} more than once.")
    return [place[target] for target in targets]


def are_same_set(first: Names, second: Names) -> bool:
    """Whether two axes have the same labels, in any order."""
    if first is None or second is None or len(first) != len(second):
        return False
    return set(as_text(first)) == set(as_text(second))


def check_row_order(rows: dict[str, Any]) -> None:
    """Refuse two arguments that have the same row labels in different orders.

    Rows go by position, so such a pair would silently put each row beside another's values.
    """
    labelled = [(name, labels) for name, labels in rows.items() if labels is not None]
    for k, (name, labels) in enumerate(labelled):
        for other_name, other in labelled[:k]:
            if labels is other or len(labels) != len(other):
                continue
            if hasattr(labels, "equals") and labels.equals(other):
                continue
            mine, theirs = as_text(labels), as_text(other)
            if mine != theirs and set(mine) == set(theirs):
                row = next(k for k in range(len(mine)) if mine[k] != theirs[k])
                raise ValueError(
                    f"{name} has the same row labels as {other_name}, but in another order: row "
                    f"{row} is {mine[row]!r} in one and {theirs[row]!r} in the other. Rows go by "
                    "position. Give both one index order, as with .loc[other.index], or pass an "
                    "array if the positions are right."
                )


class ByName:
    """The base class of settings that have an entry for each target, and may know their names."""

    names: Any
    of_items = False  # it labels what a splitter divides, which may be the rows or the targets

    def for_targets(self, names: Names) -> Any:
        """The setting in the order of the targets' `names`."""
        raise NotImplementedError


@jax.tree_util.register_pytree_node_class
class Labelled(ByName):
    """A vector that came with labels, such as a series of scales. A verb turns it into an array."""

    def __init__(self, values: Any, names: Iterable[Any], of_items: bool = False) -> None:
        self.values, self.names, self.of_items = values, tuple(names), of_items

    def __repr__(self) -> str:
        return f"{self.values} for {listed(self.names)}"

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Labelled) and self.names == other.names
        return is_alike and np.array_equal(self.values, unlabelled(other))

    def __hash__(self) -> int:
        return hash(self.names)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.values, dtype)

    def tree_flatten(self) -> tuple[tuple[Any], tuple[Any, bool]]:
        return (self.values,), (self.names, self.of_items)

    @classmethod
    def tree_unflatten(cls, labels: tuple[Any, bool], leaves: tuple[Any]) -> "Labelled":
        return cls(leaves[0], *labels)

    def for_targets(self, names: Names, name: str = "A setting for each target") -> Any:
        order = positions(self.names, names, name)
        return self.values if order is None else self.values[..., np.array(order)]


@jax.tree_util.register_pytree_node_class
class OfFeatures(Labelled):
    """A vector with the labels of features, such as a kernel's widths."""

    def for_features(self, sides: Iterable[Any]) -> Any:
        """The values for the first of these `Columns` that it names. A category's value repeats."""
        place, named = {name: k for k, name in enumerate(as_text(self.names))}, filter(None, sides)
        for columns in named:
            if are_same_set(self.names, columns.names):
                sizes = [len(values or [""]) for values in columns.categories]
                return self.values[..., np.repeat([place[name] for name in columns.names], sizes)]
        if is_numbered(self.names) or not any(sides):
            return self.values
        raise ValueError(
            f"A setting for each feature has the labels {listed(self.names)}, which are not the "
            "features' names. Give both the same labels, or pass an array to go by position."
        )


def labels_of(vector: Any) -> Names:
    """The labels of a series or a dictionary, and None for an array."""
    if isinstance(vector, Labelled):
        return vector.names
    keys = vector.keys() if hasattr(vector, "keys") else None
    return None if keys is None else tuple(keys)


def unlabelled(vector: Any) -> Any:
    """The values of a vector that may have labels, in their own order."""
    if isinstance(vector, Labelled):
        return vector.values
    return list(vector.values()) if isinstance(vector, dict) else vector


def matched(item: Any, targets: Names, rows: Names = None, sides: Sequence[Any] = ()) -> Any:
    """A learner or any setting, with all that has labels in it put in the order of the `targets`.

    It also looks in static fields, since a grid may hold graphs or scales. `sides` are the
    `Columns` of x and t, or None for an array.
    """
    if isinstance(item, OfFeatures):
        return item.for_features(sides)
    if isinstance(item, Labelled) and item.of_items:
        check_row_order({"x": rows, "folds": item.names})
        is_of_targets = len(item.names) == len(targets or ()) and not are_same_set(item.names, rows)
        return item.for_targets(targets if is_of_targets else None, "folds")
    if isinstance(item, ByName):
        return item.for_targets(targets)
    if type(item) in (tuple, list):
        return type(item)(matched(part, targets, rows, sides) for part in item)
    if type(item) is dict:
        return {key: matched(part, targets, rows, sides) for key, part in item.items()}
    if not dataclasses.is_dataclass(item) or isinstance(item, type):
        return item
    new = copy.copy(item)  # its own checks have run already
    for field in dataclasses.fields(item):
        held = matched(getattr(item, field.name), targets, rows, sides)
        vars(new)[field.name] = as_tuples(held) if field.metadata.get("static") else held
    return new


def first_names(item: Any, count: int) -> Names:
    """The names of `count` targets, from the first setting in `item` that has as many."""
    for leaf in jax.tree.leaves(item, is_leaf=lambda part: isinstance(part, ByName)):
        is_of_targets = isinstance(leaf, ByName) and not leaf.of_items
        if is_of_targets and len(leaf.names or ()) == count and not is_numbered(leaf.names):
            return leaf.names
    return None


def as_tuples(item: Any) -> Any:
    """Lists and arrays as nested tuples, which compare by value as a static field must."""
    item = item.tolist() if isinstance(item, np.ndarray | jax.Array) else item
    return tuple(map(as_tuples, item)) if type(item) in (list, tuple) else item
