"""`as_frame`."""

from typing import Any

import numpy as np

from mtpjax.core.names import Names
from mtpjax.extras import require
from mtpjax.inputs.arrays import read
from mtpjax.inputs.classes import Declared, as_codes
from mtpjax.inputs.frames import Frame, is_frame, rows_of
from mtpjax.inputs.targets import indicator_names
from mtpjax.runtime.devices import on_host
from mtpjax.verbs.model import Model


def as_frame(model: Model, result: Any, like: Any = None, *, t: Any = None) -> Any:
    """Put a result in a data frame, with the names of the model's targets.

    Args:
        model: The result of `fit`.
        result: (n, L) such as predictions or marginals, or (n,) if y had one axis. Or (k, n, L),
            such as samples, members or quantiles, whose k tables are stacked and numbered by a
            first level of the index, or else by a first column, "draw". Or (L,), as one row.
        like: The x of that result. If it is a frame, the result is one of the same library, with
            its index. Otherwise it is a pandas frame.
        t: The `t` that was given to `predict`, whose index then names the targets.

    Returns:
        A frame with a column for each target, in which classes have their names. For `marginals`,
        it has a column such as "colour=red" for each class.

    Example:
        >>> import pandas as pd
        >>> rows = pd.DataFrame(x, index=range(100, 160))
        >>> model = mtp.fit(mtp.Ridge(), rows, pd.DataFrame(y, rows.index, list("abc")))
        >>> frame = mtp.as_frame(model, mtp.predict(model, rows[:2]), like=rows[:2])
        >>> frame.index.tolist(), frame.columns.tolist()
        ([100, 101], ['a', 'b', 'c'])
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be the result of mtpjax.fit; got {type(model).__name__}.")
    names: Names = model.layout.targets
    count = model.measured.shape[-1]
    if t is not None:
        targets = Frame.of(t, "t")
        names, count = rows_of(t), targets.length if targets else len(t)
    values = np.array(read(result, "result", names).values if is_frame(result) else on_host(result))
    frame = Frame.of(like, "like")
    rows = frame.length if frame else None if like is None else np.shape(like)[0]
    is_by_class = (model.layout.kinds or (0,))[0] == values.shape[-1] > 2 and (values % 1 > 0).any()
    if (
        model.layout.flat
        and t is None
        and not (is_by_class or _has_target_axis(values.shape, rows))
    ):
        values = values[..., None]
    elif values.ndim == 1 and like is None:
        values = values[None]
    classes = model.layout.classes if t is None else None
    codes = _as_codes(values, classes) if classes else None
    if classes and codes is None:  # they are probabilities
        names = indicator_names(names or range(count), classes)
        count = len(names)
    if (
        values.ndim not in (2, 3)
        or values.shape[-1] != count
        or rows not in (None, values.shape[-2])
    ):
        raise ValueError(
            f"result must have shape ({rows or 'n'}, {count}), or one more axis before that; got "
            f"{np.shape(result)}. `like` must be the rows that it was computed for."
        )
    if frame is None:
        frame = Frame.of(require("pandas", "data").DataFrame(index=range(values.shape[-2])), "like")
    assert frame is not None
    table = frame.like(values if codes is None else codes, None if names is None else list(names))
    return table if codes is None else frame.with_classes(table, classes or ())


def _as_codes(values: np.ndarray, classes: Declared) -> np.ndarray | None:
    """A result (..., L) with codes for its classes; None if it holds anything else there."""
    if values.shape[-1] != len(classes):
        return None
    codes = as_codes(values.reshape(-1, len(classes)), classes, "result", unseen="last")
    sizes = [len(names) if names else np.inf for names in classes]
    return None if (codes >= sizes).any() else codes.reshape(values.shape)


def _has_target_axis(shape: tuple[int, ...], rows: int | None) -> bool:
    """Whether a result for a y of one axis ends with its one target, as a distribution's does."""
    return len(shape) == 3 or (len(shape) == 2 and shape[1] == 1 and rows in (None, shape[0]))
