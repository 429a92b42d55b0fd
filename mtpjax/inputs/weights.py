"""The weights of rows, of targets or of cells."""

from typing import Any

import numpy as np

from mtpjax.core.names import Names, are_same_set, check_row_order, is_numbered, labels_of
from mtpjax.core.values import is_traced
from mtpjax.inputs.arrays import Data, for_each_target, read
from mtpjax.inputs.checks import refuse
from mtpjax.runtime.precision import cast, float_dtype


def as_weight(
    given: Any, shape: tuple[int, ...], targets: Names = None, rows: dict[str, Names] | None = None
) -> Any:
    """Checked weights as (n, 1) or (n, L). `rows` has the row labels of the other arguments."""
    if given is None:
        return np.ones((shape[0], 1), float_dtype())
    rows = rows or {}
    if _is_by_target(given, targets, rows):
        found = Data(np.broadcast_to(for_each_target(given, "weight", targets), shape))
    else:
        found = read(given, "weight")
    # One column that is named after no target weighs the rows.
    if found.labels is not None and (len(found.labels) > 1 or found.labels[0] in (targets or ())):
        found = read(given, "weight", targets)
    check_row_order(rows | {"weight": found.rows})
    weight = cast(found.values)
    if weight.ndim == 0:
        weight = weight * np.ones(shape[0], float_dtype())
    if weight.shape not in (shape[:1], shape, (shape[0], 1)):
        raise ValueError(f"weight must have shape {shape[:1]} or {shape}; got {weight.shape}.")
    if not is_traced(weight):
        bad = ~(np.isfinite(weight) & (weight >= 0))
        refuse(bad, "weight", "a negative or non-finite value", "Use 0 to leave a cell out.")
    return weight.reshape(shape[0], -1)


def _is_by_target(given: Any, targets: Names, rows: dict[str, Names]) -> bool:
    """Whether `given` is a series or a dictionary whose labels are the targets, not the rows."""
    if isinstance(given, dict):
        if targets is None:
            raise ValueError("weight: a dictionary names the targets, so y must be a data frame.")
        return True
    if targets is None or is_numbered(targets) or getattr(given, "shape", ()) != (len(targets),):
        return False
    labels = labels_of(given)
    return are_same_set(labels, targets) and not any(are_same_set(labels, r) for r in rows.values())
