"""Trees and DAGs over the labels, in which a label implies its ancestors."""

import collections
import functools
import graphlib
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mtpjax.core.names import ByName, Labelled, Names, as_text, is_numbered, listed, positions
from mtpjax.core.values import static, value
from mtpjax.inputs.arrays import read
from mtpjax.inputs.frames import Frame
from mtpjax.inputs.spelling import text_of
from mtpjax.runtime.platforms import by_platform
from mtpjax.runtime.precision import cast, precise


@value
class Hierarchy(ByName):
    """A tree or DAG over the labels, in which label i is column i of y.

    Labels without parents hang from a root that is always on and has no column. `from_paths`,
    `from_edges` and `from_parents` build one from the usual forms.

    Args:
        parents: For each of the L labels, the columns of its parents.
        names: The name of each label. By default it is the number of its column.

    Example:
        >>> tree = Hierarchy(((), (0,), (0,)), ("animal", "cat", "dog"))
        >>> tree.edges.tolist()
        [[0, 1], [0, 2]]
    """

    parents: tuple[tuple[int, ...], ...] = static()
    names: tuple[str, ...] = static(())

    def __post_init__(self) -> None:
        names = tuple(map(_label, self.names if len(self.names) else range(len(self.parents))))
        parents = tuple(tuple(sorted(set(map(int, _as_list(each))))) for each in self.parents)
        if not names or len(names) != len(parents):
            raise ValueError(
                f"Hierarchy needs a label or more, with one name each; got {len(names)} names "
                f"for {len(parents)} labels."
            )
        if twice := [name for name, times in collections.Counter(names).items() if times > 1]:
            raise ValueError(f"Hierarchy: the label {twice[0]!r} is named twice.")
        if unknown := [i for each in parents for i in each if not 0 <= i < len(names)]:
            raise ValueError(f"Hierarchy: parent {unknown[0]} is not one of {len(names)} labels.")
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "parents", parents)
        _ = self.order  # refuses a cycle

    @classmethod
    def from_parents(cls, parents: Any, names: Sequence[Any] | None = None) -> "Hierarchy":
        """Build a hierarchy from each label's parents.

        Args:
            parents: A mapping of each label to its parent, its list of parents, or None. Or a
                sequence that gives each column's parents by name or by position, with −1 for none.
                A series with labels is a mapping, and so is a table of the labels and their
                parents. An empty parent, such as None or NaN, means none.
            names: The labels in the order of the columns. By default, a mapping's keys come first,
                and then the other parents.

        Returns:
            The hierarchy. A cycle is refused.

        Example:
            >>> Hierarchy.from_parents({"pet": None, "feline": None, "cat": ["pet", "feline"]})
            Hierarchy(DAG of 3 labels, depth 2)
        """
        if (pairs := _labels_with_parents(parents)) is not None:
            edges = [(parent, label) for label, above in pairs for parent in _as_list(above)]
            found = [*(label for label, _ in pairs), *(parent for parent, _ in edges)]
            found = list(dict.fromkeys(map(_label, found)))
            return cls.from_edges(edges, found if names is None else names)
        labels = list(range(len(parents)) if names is None else names)
        index = {_label(name): i for i, name in enumerate(labels)}
        parents = [_as_list(above) for above in parents]
        # In a table of IDs and their parents' IDs, a number is a name.
        are_ids = all(isinstance(label, numbers.Real) for label in labels) and all(
            _label(parent) in index for above in parents for parent in above
        )

        def column(parent: str | int) -> int:
            return _column_of(parent, index) if are_ids or isinstance(parent, str) else parent

        return cls(
            tuple(tuple(map(column, above)) for above in parents), tuple(map(_label, labels))
        )

    @classmethod
    def from_edges(cls, edges: Iterable[Any], names: Sequence[Any] | None = None) -> "Hierarchy":
        """Build a hierarchy from its edges.

        Args:
            edges: (parent, child) pairs of labels, or a table of them. An empty parent means none.
                A table's column whose name has "parent" in it holds the parents, wherever it is.
            names: The labels in the order of the columns. Without it, whole numbers are columns,
                and other labels go in order of appearance.

        Returns:
            The hierarchy. A cycle is refused.

        Example:
            >>> Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")]).parents
            ((), (0,), (0,))
        """
        table = Frame.of(edges, "edges")
        edges = zip(*_parents_and_children(table, 0), strict=True) if table else edges
        edges = [(_as_list([parent]), child) for parent, child in edges]
        if names is None:
            found = [label for above, child in edges for label in (*above, child)]
            names = list(dict.fromkeys(map(_label, found)))
            are_numbers = all(isinstance(label, numbers.Real) for label in found)
            # A table lists IDs, which need not start from 0.
            if found and are_numbers and not (table and len(names) <= max(found)):
                names = range(int(max(found)) + 1)
        index = {_label(name): i for i, name in enumerate(names)}
        parents: list[list[int]] = [[] for _ in names]
        for above, child in edges:
            parents[_column_of(child, index)] += [_column_of(parent, index) for parent in above]
        return cls(tuple(map(tuple, parents)), tuple(map(_label, names)))

    @classmethod
    def from_paths(
        cls, paths: Iterable[str], names: Sequence[str] | None = None, separator: str = "/"
    ) -> "Hierarchy":
        """Build a tree from paths. Every beginning of a path is a label: "a", "a/b", "a/b/c".

        Args:
            paths: Strings such as "a/b/c".
            names: The labels in the order of the columns. By default they go in order of
                appearance.
            separator: What stands between the steps of a path.

        Returns:
            The tree.

        Example:
            >>> Hierarchy.from_paths(["animal/cat", "animal/dog", "plant"]).names
            ('animal', 'animal/cat', 'animal/dog', 'plant')
        """
        found: dict[str, str | None] = {}
        for path in paths:
            steps = path.split(separator)
            for depth in range(1, len(steps) + 1):
                label, parent = separator.join(steps[:depth]), separator.join(steps[: depth - 1])
                found[label] = parent or None
        tree = cls.from_parents(found)
        return tree if names is None else tree.for_targets(names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        kind = "tree" if self.is_tree else "DAG"
        return f"Hierarchy({kind} of {len(self)} labels, depth {self.depth})"

    @property
    def is_tree(self) -> bool:
        """Whether no label has two parents."""
        return all(len(each) < 2 for each in self.parents)

    @property
    def edges(self) -> np.ndarray:
        """(E, 2) the columns of each parent and child."""
        pairs = [(parent, child) for child, each in enumerate(self.parents) for parent in each]
        return np.array(pairs, np.int32).reshape(-1, 2)

    @functools.cached_property
    def order(self) -> list[int]:
        """The columns, with every parent before its children."""
        try:
            return list(graphlib.TopologicalSorter(dict(enumerate(self.parents))).static_order())
        except graphlib.CycleError as error:
            cycle = " → ".join(self.names[i] for i in error.args[1])
            raise ValueError(f"Hierarchy has a cycle: {cycle}. Remove one of its edges.") from None

    @functools.cached_property
    def ancestors(self) -> list[set[int]]:
        """For each label, the columns of all the labels above it."""
        found: list[set[int]] = [set(each) for each in self.parents]
        for i in self.order:
            found[i].update(*(found[parent] for parent in self.parents[i]))
        return found

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """(L,) the number of labels on the longest path down to each."""
        level = [0] * len(self)
        for i in self.order:
            level[i] = 1 + max((level[parent] for parent in self.parents[i]), default=0)
        return np.array(level)

    @property
    def depth(self) -> int:
        """The number of labels on the longest path."""
        return int(self.levels.max())

    def costs(self, cost: Any = None) -> Any:
        """(L,) `cost`; by default the root costs 1, and each node shares out its cost equally."""
        if cost is not None:
            cost = cost.for_targets(self.names, "cost") if isinstance(cost, Labelled) else cost
            if np.shape(cost) not in ((), (len(self),)):
                raise ValueError(f"cost must be a number or have shape ({len(self)},).")
            return jnp.broadcast_to(jnp.asarray(cost, float), (len(self),))
        children = np.bincount(self.edges[:, 0], minlength=len(self))
        shares = np.full(len(self), 1 / self.parents.count(()))
        for i in self.order:
            if self.parents[i]:
                shares[i] = sum(shares[parent] / children[parent] for parent in self.parents[i])
        return cast(shares)

    def for_targets(self, names: Names) -> "Hierarchy":
        """The hierarchy with its labels in the order of `names`, which must name them all.

        Labels that were never named go by position.
        """
        order = positions(self.names, names, "The hierarchy", whole=True)
        if order is None:
            takes_names = names is not None and len(names) == len(self) and is_numbered(self.names)
            return (
                Hierarchy(self.parents, as_text(() if names is None else names))
                if takes_names
                else self
            )
        column = {old: new for new, old in enumerate(order)}
        parents = tuple(tuple(column[parent] for parent in self.parents[old]) for old in order)
        return Hierarchy(parents, tuple(self.names[old] for old in order))

    def check_columns(self, columns: int) -> None:
        """Refuse another number of columns than there are labels."""
        if columns != len(self):
            raise ValueError(
                f"The hierarchy has {len(self)} labels, but y has {columns} columns. "
                "Every node, inner ones too, needs one column."
            )

    def close(self, y: Any) -> Array:
        """Turn on the ancestors of every label that is on.

        Args:
            y: (n, L) labels or probabilities. A data frame's columns are matched by name.

        Returns:
            (n, L) y with every label raised to the largest of its descendants. NaN counts as 0, and
            stays NaN unless it is raised.

        Example:
            >>> Hierarchy.from_paths(["animal/cat", "plant"]).close([[0, 1, 0]]).tolist()
            [[1.0, 1.0, 0.0]]
        """
        found = read(y, "y")
        y, ordered = jnp.asarray(cast(found.values)), self.for_targets(found.labels)
        self.check_columns(y.shape[-1])
        raised = _propagated(ordered, jnp.nan_to_num(y), "raise")
        return jnp.where(raised > 0, raised, y)

    def capped(self, y: Array) -> Array:
        """y (n, L) with every label lowered to the smallest of its ancestors."""
        return _propagated(self, y, "lower")

    def best_subtree(self, gain: Array) -> Array:
        """(n, L) of a tree's ancestor-closed sets, the smallest with the largest total gain."""
        return self.capped(_propagated(self, gain, "gather") > 0)

    def of_parents(self, y: Array) -> Array:
        """(n, L) the smallest value of y among each label's parents; 1 where it has none."""
        parent, child = self.edges.T
        return jnp.ones_like(y.T).at[child].min(y.T[parent]).T


@functools.partial(jax.jit, static_argnums=2)
@precise
def _propagated(hierarchy: Hierarchy, values: Array, action: str) -> Array:
    """Pass values (..., L) along every edge, one level at a time.

    "lower" goes down and caps each child at its parent. "raise" goes up and lifts each parent to
    its child. "gather" goes up and adds each child's value to its parent's, if it is positive.
    """
    edges, labels = hierarchy.edges, len(hierarchy)
    if not len(edges):
        return values
    level = hierarchy.levels[edges[:, 1]]
    groups = [edges[level == k] for k in range(2, hierarchy.depth + 1)]

    def step(values: Array, block: Any) -> tuple[Array, None]:
        parent, child = block.T.squeeze()
        if action == "lower":
            return values.at[child].min(values[parent], mode="drop"), None
        if action == "raise":
            return values.at[parent].max(values[child], mode="drop"), None
        return values.at[parent].add(jnp.maximum(values[child], 0), mode="drop"), None

    def in_blocks_of(size: int) -> Array:
        # The padding points past the last label, so the updates drop it.
        padded = [
            np.pad(group, ((0, -len(group) % size), (0, 0)), constant_values=labels)
            for group in groups
        ]
        blocks = np.concatenate(padded).reshape(-1, size, 2)
        by_label, _ = lax.scan(step, values.T, blocks, reverse=action != "lower")
        return by_label.T

    # The edges into one level can go at once, but a CPU is quicker with one at a time.
    mean_level = math.ceil(len(edges) / len(groups))
    return by_platform(cpu=lambda: in_blocks_of(1), accelerator=lambda: in_blocks_of(mean_level))


def _as_list(parents: Any) -> list[Any]:
    several = isinstance(parents, Iterable) and not isinstance(parents, str)
    each = parents if several else [parents]
    return [parent for parent in each if text_of(parent) and parent != -1]


def _column_of(label: Any, index: dict[str, int]) -> int:
    if _label(label) not in index:
        some = ", ".join(list(index)[:8]) + ", ..." * (len(index) > 8)
        raise ValueError(
            f"Hierarchy: {_label(label)!r} is an unknown label. The labels are: {some}."
        )
    return index[_label(label)]


def _label(label: Any) -> str:
    """A label as text. pandas turns whole numbers into floats when their column has a gap."""
    return text_of(label) if isinstance(label, float) else str(label)


def _labels_with_parents(parents: Any) -> list[tuple[Any, Any]] | None:
    """The (label, parents) pairs of a mapping, a series or a table; None for a plain sequence."""
    if isinstance(parents, Mapping):
        return list(parents.items())
    table = Frame.of(parents, "parents")
    if table is None or (table.is_series and (table.rows is None or is_numbered(table.rows))):
        return None
    if len(table.labels) == 1 and table.rows is not None:
        return list(zip(table.rows, table.column(0).by_row(), strict=True))
    above, labels = _parents_and_children(table, 1)
    return list(zip(labels, above, strict=True))


def _parents_and_children(table: Frame, by_default: int) -> tuple[np.ndarray, np.ndarray]:
    """The two columns of a table. The parents are in the one so named, or else in `by_default`."""
    if len(table.names) != 2:
        raise ValueError(
            "Hierarchy: a table needs two columns, the labels and their parents; got "
            f"{listed(table.names)}."
        )
    named = [k for k, name in enumerate(table.names) if "parent" in name.lower()]
    parent = named[0] if len(named) == 1 else by_default
    return table.column(parent).by_row(), table.column(1 - parent).by_row()
