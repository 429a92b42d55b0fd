"""A NumPy array that prints as a table, with the names along its axes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mtpjax.core.names import as_text, listed
from mtpjax.extras import require

MOST_ROWS, MOST_COLUMNS = 40, 10  # a table shows no more
Axes = Sequence[tuple[str, Sequence[Any]]]  # for each axis, its title and its labels


class MarkedArray(np.ndarray):
    """The base class of an array whose marks would not hold for the results of arithmetic."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]


class NamedArray(MarkedArray):
    """An array with `axes`. Whatever is computed from it is a plain array.

    Its last axis can also be read by name, as in `scores["yield"]`.
    """

    axes: Axes = ()

    def __new__(cls, values: Any, axes: Axes) -> "NamedArray":
        self = np.array(values).view(cls)
        self.axes = tuple((title, tuple(labels)) for title, labels in axes)
        self.flags.writeable = False  # sorting it in place would part the values from their names
        return self

    def __reduce__(self) -> Any:
        return NamedArray, (np.asarray(self), self.axes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str) and self.axes:
            names = as_text(self.axes[-1][1])
            if index not in names:
                raise KeyError(f"{index!r} is not one of {listed(names)}.")
            index = (slice(None),) * (self.ndim - 1) + (names.index(index),)
        return np.asarray(self)[index]

    def keys(self) -> Sequence[Any] | None:
        """The labels of the last axis."""
        return self.axes[-1][1] if self.axes else None

    def __getattribute__(self, name: str) -> Any:
        # With this beside `keys`, pandas would take the array for a dictionary, and
        # `frame["score"] = array` would fill the column with NaN. The operator `in` still works.
        if name == "__contains__":
            raise AttributeError(name)
        return super().__getattribute__(name)

    def to_frame(self) -> Any:
        """A pandas frame with these labels. The last of several axes runs across."""
        if not self.axes:
            raise ValueError("A reshaped or transposed array has lost its names.")
        pd = require("pandas", "data")
        indexes = [pd.Index(list(labels), name=title) for title, labels in self.axes]
        if len(indexes) == 1:
            return pd.Series(np.array(self), indexes[0]).to_frame()
        *down, across = indexes
        rows = down[0] if len(down) == 1 else pd.MultiIndex.from_product(down)
        return pd.DataFrame(np.array(self).reshape(len(rows), -1), rows, across)

    def __repr__(self) -> str:
        return table(np.asarray(self), self.axes) if self.axes else repr(np.asarray(self))

    def __str__(self) -> str:
        return repr(self) if self.axes else str(np.asarray(self))


def target_axis(names: Sequence[Any] | None, count: int) -> tuple[str, Sequence[Any]]:
    """The axis of the targets, which are numbered if they have no names."""
    return "target", range(count) if names is None else names


def table(values: np.ndarray, axes: Axes) -> str:
    """The values as aligned text. The last of several axes runs across, and the others down."""
    if len(axes) == 1:
        axes = (*axes, ("", [""]))
    *down, (across, columns) = axes
    titles = [title for title, _ in down]
    titles[-1] += f" \\ {across}" if across else ""
    rows = itertools.islice(itertools.product(*(labels for _, labels in down)), MOST_ROWS)
    numbers = values.reshape(-1, len(columns))
    lines = [[*titles, *columns[:MOST_COLUMNS]]]
    lines += [[*labels, *row[:MOST_COLUMNS]] for labels, row in zip(rows, numbers, strict=False)]
    cells = [list(map(_shown, line)) for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    more = "  ..." * (len(columns) > MOST_COLUMNS)
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() + more for line in cells]
    return "\n".join(text + ["..."] * (len(numbers) > MOST_ROWS))


def _shown(item: Any) -> str:
    text = f"{item:.4g}" if isinstance(item, float | np.floating) else " ".join(str(item).split())
    return text if text.isprintable() else repr(text)
