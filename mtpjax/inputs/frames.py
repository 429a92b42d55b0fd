"""Frames and series of any library, through narwhals. Nothing else knows one from another."""

import functools
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mtpjax.core.names import Labelled, Names, as_text
from mtpjax.inputs.column import Column, place_in
from mtpjax.inputs.sparse import is_sparse_matrix

_WITHOUT_COLUMNS = (np.ndarray, jax.Array, list, tuple, numbers.Number, Labelled, type(None))


def _narwhals() -> Any:
    import narwhals.stable.v2  # here, so that a script without frames does not wait for it

    return narwhals.stable.v2


def is_frame(given: Any) -> bool:
    """Whether `given` has named columns, as pandas, Polars and Arrow tables do."""
    found = Frame.of(given, "The frame")
    return found is not None and not found.is_series


def rows_of(given: Any) -> Names:
    """The labels of the rows of a frame or a series, and None for what has none."""
    found = Frame.of(given, "The frame")
    return None if found is None else found.rows


class Frame:
    """A data frame, or a series as its one column."""

    def __init__(self, wrapped: Any, argument: str) -> None:
        self._wrapped, self._argument = wrapped, argument
        self.is_series = isinstance(wrapped, _narwhals().Series)
        self.labels = (wrapped.name,) if self.is_series else tuple(wrapped.columns)
        self.names = as_text(self.labels)
        self.rows = _narwhals().maybe_get_index(wrapped)  # None unless the library labels its rows
        self.length = len(wrapped)
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"{argument} has two columns of the same name; rename one.")

    @classmethod
    def of(cls, given: Any, argument: str) -> "Frame | None":
        """The user's `argument` as a frame, or None if it is not one."""
        if isinstance(given, _WITHOUT_COLUMNS) or is_sparse_matrix(given):
            return None
        nw = _narwhals()
        if hasattr(given, "to_pandas") and hasattr(given, "dims") and 0 < len(given.shape) < 3:
            given = given.to_pandas()  # from xarray, which narwhals does not know
        try:
            wrapped = nw.from_native(given, pass_through=True, allow_series=True)
        except nw.exceptions.DuplicateError as error:
            raise ValueError(f"{argument} has two columns of the same name. {error}") from None
        if isinstance(wrapped, nw.LazyFrame):
            wrapped = wrapped.collect()
        elif wrapped is given and hasattr(given, "column_names"):  # a batch of Arrow records
            wrapped = nw.from_arrow(given, backend="pyarrow")
        if isinstance(wrapped, nw.DataFrame):  # Arrow keeps an unnamed pandas index as a column
            index = [name for name in wrapped.columns if str(name).startswith("__index_level_")]
            wrapped = wrapped.drop(index) if index else wrapped
        return cls(wrapped, argument) if isinstance(wrapped, nw.DataFrame | nw.Series) else None

    @functools.cached_property
    def plain_numbers(self) -> np.ndarray | None:
        """All columns in one step, if they are floats or integers. A wide frame needs the speed."""
        if self.is_series or not self.labels:
            return None
        dtypes = set(self._wrapped.schema.values())
        if not all(dtype.is_float() or dtype.is_integer() for dtype in dtypes):
            return None
        array = self._wrapped.to_numpy()
        return array if array.dtype.kind in "fiu" else None

    def column(self, position: int) -> Column:
        """One column, with nullable floats and truth values as plain floats."""
        nw, name = _narwhals(), self.names[position]
        series = (
            self._wrapped if self.is_series else self._wrapped.get_column(self.labels[position])
        )
        place = place_in(self._argument if self.is_series else f"{self._argument}: column {name!r}")
        dtype, native = series.dtype, series.to_native()
        is_category = dtype in (nw.Categorical, nw.Enum)
        if self.rows is not None and (
            is_category or (dtype == nw.String and native.dtype != object)
        ):
            codes, cells = native.factorize(use_na_sentinel=False)  # without an object for each row
            return Column(name, np.fromiter(cells.tolist(), object), place, codes, is_category)
        if is_category:
            cells = np.fromiter(series.to_list(), object)
            return Column.of(name, cells, place)._replace(is_category=True)
        if dtype.is_float() or dtype == nw.Boolean:
            series = series.cast(nw.Float64)
        return Column.of(name, series.to_numpy(), place)

    def categories(self, position: int) -> list[Any] | None:
        """The categories that a column's type lists, in their order."""
        nw = _narwhals()
        series = (
            self._wrapped if self.is_series else self._wrapped.get_column(self.labels[position])
        )
        if self.rows is not None and series.dtype in (nw.Categorical, nw.Enum):
            return series.to_native().dtype.categories.tolist()
        return list(series.dtype.categories) if series.dtype == nw.Enum else None

    def like(self, values: np.ndarray, labels: Sequence[Any] | None) -> Any:
        """(n, columns) values as a frame of this one's library, with its row labels.

        (k, n, columns) values are k such frames, one below the other, numbered by "draw".
        """
        nw, library = _narwhals(), self._namespace
        if self.rows is not None:
            columns = _pandas_axis(labels)
            each = [
                library.DataFrame(table, self.rows, columns)
                for table in values.reshape(-1, *values.shape[-2:])
            ]
            return (
                each[0]
                if values.ndim == 2
                else library.concat(dict(enumerate(each)), names=["draw"])
            )
        names = as_text(labels or [f"column_{k}" for k in range(values.shape[-1])])
        table = dict(zip(names, values.reshape(-1, len(names)).T, strict=True))
        if values.ndim == 3:
            draw = "draw" + "_" * sum(name.rstrip("_") == "draw" for name in names)
            table = {draw: np.arange(len(values)).repeat(values.shape[1])} | table
        return nw.from_dict(table, backend=library).to_native()

    def with_classes(self, table: Any, classes: Sequence[Any]) -> Any:
        """A frame of codes from `like`, with categories where `classes` has a target's names."""
        nw = _narwhals()
        wrapped = nw.from_native(table)
        for label, names in zip(wrapped.columns[-len(classes) :], classes, strict=True):
            if names is None:
                continue
            codes = np.nan_to_num(wrapped.get_column(label).to_numpy(), nan=-1).astype(int)
            if self.rows is not None:
                table[label] = self._namespace.Categorical.from_codes(codes, list(names))
            else:
                cells = np.array([*as_text(names), None], object)[codes].tolist()
                texts = nw.new_series(label, cells, nw.String, backend=self._namespace)
                table = (wrapped := wrapped.with_columns(texts)).to_native()
        return table

    def series(self, values: np.ndarray, labels: Sequence[Any]) -> Any:
        """A vector as a labelled series of this one's library, or None if it has no such thing."""
        return None if self.rows is None else self._namespace.Series(values, _pandas_axis(labels))

    @property
    def _namespace(self) -> Any:
        return _narwhals().get_native_namespace(self._wrapped)


def _pandas_axis(labels: Sequence[Any] | None) -> Any:
    """Labels in the form from which pandas builds an index, with several levels for tuples."""
    if labels is not None and all(isinstance(label, tuple) for label in labels):
        return [list(level) for level in zip(*labels, strict=True)]
    return None if labels is None else list(labels)
