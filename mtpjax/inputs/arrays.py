"""Any container as an array of real numbers, with the labels that it came with."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mtpjax.core.names import (
    Names,
    are_same_set,
    as_text,
    is_numbered,
    labels_of,
    listed,
    positions,
    unlabelled,
)
from mtpjax.core.values import is_traced
from mtpjax.inputs.column import Column, place_in
from mtpjax.inputs.column_types import holds_different_words, numbers_of
from mtpjax.inputs.columns import Columns
from mtpjax.inputs.frames import Frame
from mtpjax.inputs.sparse import dense_copy, is_sparse_matrix, read_sparse
from mtpjax.runtime.devices import is_split, on_host
from mtpjax.runtime.precision import float_dtype


class Data(NamedTuple):
    """One argument as numbers, at their own precision."""

    values: Any
    rows: Names = None  # the labels of the rows
    labels: Names = None  # those of the columns; a series has none
    columns: Columns | None = None  # how a frame of features was encoded
    frame: Frame | None = None


def as_array(given: Any, name: str) -> Any:
    """A NumPy array of real numbers at its own precision, or a traced array as floats."""
    return read(given, name).values


def read(given: Any, name: str, targets: Names = None) -> Data:
    """An argument that holds only numbers. A frame's columns come in the order of `targets`."""
    frame = Frame.of(given, name)
    if frame is None:
        return Data(_numbers(unlabelled(given), name))
    if frame.is_series:
        return Data(numbers_of(frame.column(0)), frame.rows, frame=frame)
    order = positions(frame.labels, targets, name) or range(len(frame.labels))
    labels = tuple(frame.labels[k] for k in order)
    values = Columns.numeric(as_text(labels)).encode_frame(frame, name)
    return Data(_numbers(values, name), frame.rows, labels, frame=frame)


def read_features(given: Any, name: str, columns: Columns | None = None) -> Data:
    """A matrix of features, encoded by `columns` or else as the types of its own columns say.

    One that is divided among devices stays there, and one that is sparse stays so.
    """
    frame = Frame.of(given, name)
    if is_sparse_matrix(given):
        found = Data(read_sparse(given, name))
    elif is_split(given) and given.dtype == float_dtype():
        found = Data(given)
    elif frame is None or frame.is_series:
        found = read(given, name)
    else:
        if columns is None and frame.plain_numbers is not None:
            columns = Columns.numeric(frame.names)
        columns = columns or Columns.of([frame.column(k) for k in range(len(frame.names))])
        values = _numbers(columns.encode_frame(frame, name), name)
        found = Data(values, frame.rows, columns.names, columns, frame)
    if found.values.ndim != 2 or found.values.shape[1] == 0:
        one_feature = f"{name}.to_frame()" if frame else f"{name}[:, None]"
        raise ValueError(
            f"{name} must have shape (rows, features), with at least one feature; got "
            f"{found.values.shape}. Use {one_feature} for one feature, or {name}[None] for one row."
        )
    return found


def read_target_features(given: Any, targets: Names = None) -> Data:
    """`t`, whose rows are named by its index, or without one by a column of different texts.

    If the `targets` have names, that column must hold one of them, or else it is a feature.
    """
    frame = Frame.of(given, "t")
    if frame is None or len(frame.names) < 2 or not (frame.rows is None or is_numbered(frame.rows)):
        return read_features(given, "t")
    columns = [frame.column(k) for k in range(len(frame.names))]
    for column in columns:
        texts = as_text(list(column.by_row())) if holds_different_words(column) else ()
        if texts and (not targets or is_numbered(targets) or set(texts) & set(as_text(targets))):
            features = Columns.of([other for other in columns if other is not column])
            return read_features(given, "t", features)._replace(rows=texts)
    return read_features(given, "t")


def read_square(given: Any, name: str) -> Data:
    """A matrix between some items and themselves, with its columns in the order of its rows."""
    found = read(given, name)
    values, rows, labels = found[:3]
    if labels is None or len(values) != len(labels):
        return found
    if rows is None or (is_numbered(rows) and not are_same_set(rows, labels)):
        return found._replace(rows=labels, columns=Columns.numeric(as_text(labels)))
    if not is_numbered(labels) and not are_same_set(rows, labels):
        differing = sorted(set(as_text(rows)) ^ set(as_text(labels)))
        raise ValueError(
            f"{name} must have the same labels on both axes, but {listed(differing)} are on one "
            "only. Correct them, or pass an array to go by position."
        )
    if (order := positions(labels, rows, name)) is not None:
        values, labels = values[:, order], [labels[k] for k in order]
    return found._replace(values=values, labels=labels, columns=Columns.numeric(as_text(labels)))


def _numbers(given: Any, name: str) -> Any:
    """What has no labels as an array of floats."""
    if isinstance(given, jax.core.Tracer):
        return jnp.asarray(given, float)
    if isinstance(given, list | tuple) and given and isinstance(given[0], jax.core.Tracer):
        return jnp.asarray(given, float)
    if is_sparse_matrix(given):
        if len(given.shape) == 1:
            return _numbers(given.reshape((1, -1)), name)[0]
        return dense_copy(read_sparse(given, name), name)
    if np.ma.isMaskedArray(given):
        values = np.full(given.shape, np.nan)
        values[~np.ma.getmaskarray(given)] = _numbers(given.compressed(), name)
        return values
    try:
        array = on_host(given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    if array.dtype in (np.float32, np.float64):
        return array
    if array.dtype.names:
        raise ValueError(f"{name} is an array of records. Make it a data frame.")
    if array.ndim == 2 and array.dtype.kind in "OUST" and array.size:  # each has its own type
        each = [_numbers(cells, f"{name}: column {k}") for k, cells in enumerate(array.T)]
        return np.stack(each, 1)
    return numbers_of(Column.of(name, array.ravel(), place_in(name))).reshape(array.shape)


def for_each_target(given: Any, name: str, targets: Names) -> Any:
    """A number or an array. A series or a dictionary comes in the order of the `targets`."""
    found = read(given, name, targets)
    if found.values.ndim != 1:
        return found.values
    order = positions(labels_of(given), targets, name)
    return found.values if order is None else found.values[np.array(order)]


def positive(given: Any, name: str, count: int = 1, targets: Names = None) -> Any:
    """A positive number, or one for each of `count` targets, at its own precision."""
    given = for_each_target(given, name, targets)
    if given.shape not in ((), (1,), (count,)):
        raise ValueError(f"{name} must be a number or have shape ({count},); got {given.shape}.")
    if not is_traced(given) and not np.all(given > 0):
        raise ValueError(f"{name} must be above 0; got {given}.")
    return given
