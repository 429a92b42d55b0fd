"""Arrays that remember what they encode: a file's features, classes' probabilities, or labels."""

from typing import Any

import numpy as np

from mtpjax.core.named_array import MarkedArray
from mtpjax.core.names import is_numbered, listed
from mtpjax.inputs.columns import Columns
from mtpjax.inputs.frames import Frame


class Encoded(MarkedArray):
    """An (n, p) array with the `encoding` that made it.

    Its rows, taken by indexing, keep that. Anything else that is computed from it is plain.
    """

    encoding: Any = None

    def __new__(cls, values: np.ndarray, encoding: Any) -> "Encoded":
        self = np.asarray(values).view(cls)
        self.encoding = encoding
        return self

    def __reduce__(self) -> Any:
        return Encoded, (np.asarray(self), self.encoding)

    def __getitem__(self, index: Any) -> Any:
        found, rest = np.asarray(self)[index], index[1:] if isinstance(index, tuple) else ()
        keeps_columns = all(part is Ellipsis or _is_whole(part) for part in rest)
        is_of_rows = keeps_columns and found.shape[1:] == self.shape[1:] and found.ndim == self.ndim
        starts_with_all = isinstance(index, tuple) and index[:1] and index[0] is Ellipsis
        return Encoded(found, self.encoding) if is_of_rows and not starts_with_all else found


def _is_whole(part: Any) -> bool:
    return isinstance(part, slice) and part == slice(None)


def encoding_of(given: Any) -> Columns | None:
    """The encoding of features that come from a file, and None for any others."""
    is_of_file = isinstance(given, Encoded) and isinstance(given.encoding, Columns)
    return given.encoding if is_of_file else None


def of_same_file(given: Any, trained: Columns | None) -> Columns | None:
    """How to encode a frame for a model of a file's features; None to go by position."""
    if trained is None or (frame := Frame.of(given, "x")) is None or is_numbered(frame.names):
        return None
    is_encoded = set(trained.encoded_names) <= set(frame.names)
    return Columns.numeric(trained.encoded_names) if is_encoded else trained


def encoded_as(given: Any, trained: Columns | None, name: str) -> Any:
    """A file's features in the columns of the `trained` file. Anything else stays as it is.

    As in a frame, a category that training did not see has all its indicators at 0.
    """
    own = encoding_of(given)
    if own is None or trained is None or own == trained:
        return given
    widths = [len(values or [""]) for values in own.categories]
    blocks = dict(
        zip(own.names, np.split(np.asarray(given), np.cumsum(widths)[:-1], 1), strict=True)
    )
    values_of, found = dict(zip(own.names, own.categories, strict=True)), []
    if absent := [column for column in trained.names if column not in blocks]:
        raise ValueError(
            f"{name} lacks the columns {listed(absent)} that the model was fitted on. "
            f"To go by position, pass np.asarray({name})."
        )
    for column, wanted in zip(trained.names, trained.categories, strict=True):
        block, values = blocks[column], values_of[column]
        if wanted is None and values is None:
            found.append(block)
        elif np.isnan(block).all():
            found.append(np.full((len(block), len(wanted or [""])), np.nan))
        elif wanted is None or values is None:
            raise ValueError(
                f"{name}: {column!r} holds numbers in one file, and words in the other."
            )
        else:
            found.append(block @ (np.array(values, object)[:, None] == np.array(wanted, object)))
    return np.hstack(found)
